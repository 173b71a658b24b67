"""Random chains of operations and writes on tensors whose values show where they came from.

Sample n is 1 at place n of the last axis and 0 elsewhere. No step touches that axis or makes a value negative, so the
places that are not 0 name every sample whose data a row holds. The steps are written to serve Serrate's tensor and
PyTorch's alike.
"""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import serrate as sr

SAMPLES = 5


def sample(number: int, geometry: bool) -> sr.Tensor:
    """Its last three axes are (1, 1, SAMPLES). Its id is `number`, and its voxels are `number + 1` wide."""
    affine = np.diag([number + 1.0, 1, 1, 1]) if geometry else None
    return sr.asarray(np.eye(SAMPLES)[number].reshape(1, 1, -1).copy(), meta={"id": number}, affine=affine)


@dataclass
class Chain:
    """The tensors of one chain. All stay alive, so a write has views and bases to reach."""

    rng: np.random.Generator
    library: Any
    kind: Callable[[sr.Tensor], Any]
    geometry: bool
    tensors: list[Any] = field(default_factory=list)

    def fresh(self, shape: tuple[int, ...]) -> Any:
        def build(rest: tuple[int, ...], number: int | None) -> sr.Tensor:
            if not rest:
                return sample(self.below(SAMPLES) if number is None else number, self.geometry)
            return sr.stack([build(rest[1:], number) for _ in range(rest[0])])

        return self.kind(build(shape, self.below(SAMPLES) if self.rng.random() < 0.2 else None))

    def below(self, limit: int) -> int:
        return int(self.rng.integers(limit))

    def pick(self, least_rank: int = 0) -> Any:
        fitting = [x for x in self.tensors if len(rows_shape(x)) >= least_rank]
        return fitting[self.below(len(fitting))]

    def fitting(self, x: Any) -> Any:
        """A tensor that broadcasts to the shape of `x`."""
        shape = rows_shape(x)
        fitting = [y for y in self.tensors if rows_shape(y) == shape[len(shape) - len(rows_shape(y)) :]]
        return fitting[self.below(len(fitting))] if fitting and self.rng.random() < 0.7 else self.fresh(shape)

    def key(self, x: Any) -> tuple[Any, ...]:
        """An integer or a slice on some of the first axes."""
        choices = [
            [self.below(n), slice(None), slice(self.below(n), None), slice(None, None, 2)] for n in rows_shape(x)
        ]
        return tuple(options[self.below(4)] for options in choices[: self.below(len(choices) + 1)])


def rows_shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape[:-3])


def view(chain: Chain) -> Any:
    x = chain.pick(1)
    return x[chain.key(x)]


def gather(chain: Chain) -> Any:
    x = chain.pick(1)
    return x[[chain.below(len(x)) for _ in range(len(x))]]


def transpose(chain: Chain) -> Any:
    return chain.pick(2).transpose(0, 1)


def merge(chain: Chain) -> Any:
    return chain.pick(2).flatten(0, 1)


def stack(chain: Chain) -> Any:
    x = chain.pick()
    other = chain.fitting(x)
    return chain.library.stack([x, other if other.shape == x.shape else x], chain.below(len(rows_shape(x)) + 1))


def concat(chain: Chain) -> Any:
    x = chain.pick(2)
    other = chain.fitting(x)
    return chain.library.concat([other if other.shape == x.shape else x, x], 0)


def send(chain: Chain) -> Any:
    return pickle.loads(pickle.dumps(chain.pick()))


def scale(chain: Chain) -> Any:
    return chain.pick() * 0.5


def add(chain: Chain) -> Any:
    x = chain.pick()
    return x + chain.fitting(x) if chain.below(2) else chain.fitting(x) + x


def choose(chain: Chain) -> Any:
    x = chain.pick()
    return chain.library.where(x > 0, x, chain.fitting(x))


def reduce(chain: Chain) -> Any:
    x = chain.pick(1)
    return x.sum(chain.below(len(rows_shape(x))))


def run_up(chain: Chain) -> Any:
    x = chain.pick(1)
    return x.cumsum(chain.below(len(rows_shape(x))))


def weigh(chain: Chain) -> Any:
    """A matrix product over the rows. It breaks up the grid."""
    x = chain.pick(1)
    if chain.geometry:
        return None
    weights = chain.kind(sr.asarray(np.ones((2, len(x.flatten(0, -2))))))
    return (weights @ x.flatten(0, -2)).reshape(2, 1, 1, SAMPLES)


def write(chain: Chain) -> None:
    x = chain.pick()
    key = chain.key(x)
    x[key] = chain.fitting(x[key]) * 1


def write_through_view(chain: Chain) -> None:
    x = chain.pick()
    part = x[chain.key(x)]
    part[...] = chain.fitting(part) * 1


def write_at_indices(chain: Chain) -> None:
    x = chain.pick(1)
    key = [chain.below(len(x))]
    x[key] = chain.fitting(x[key]) * 1


def write_number(chain: Chain) -> None:
    x = chain.pick()
    x[chain.key(x)] *= 2


def write_to_buffer(chain: Chain) -> Any:
    x = chain.pick()
    buffer = chain.kind(sr.zeros(x.shape))
    buffer[...][...] = x
    return buffer


def add_in_place(chain: Chain) -> None:
    x = chain.pick()
    x += chain.fitting(x) * 1


def add_into(chain: Chain) -> None:
    out = chain.pick()
    function = np.add if chain.library is sr else chain.library.add
    function(chain.fresh(rows_shape(out)), chain.fitting(out) * 1, out=out)


MOVES = [view, view, gather, transpose, merge, stack, concat, send, scale, write_number]
MIXES = [add, choose, reduce, run_up, weigh, write_to_buffer]
WRITES = [write, write_through_view, write_at_indices, add_in_place, add_into]


def rows_of(x: Any) -> Iterator[tuple[set[int], int | None, int | None]]:
    """For each row: the samples whose data it holds, the one that its id names, and the one that its affine names."""
    for position in np.ndindex(rows_shape(x)):
        row = x[position]
        on_grid = None if row.affine is None else round(row.affine[0, 0]) - 1
        yield set(np.flatnonzero(row.tolist()).tolist()), row.meta.get("id"), on_grid


def check_chains(
    seed: int,
    kind: Callable[[sr.Tensor], Any] = lambda x: x,
    library: Any = sr,
    geometry: bool = False,
    steps: list[Callable[[Chain], Any]] = MOVES + MIXES + WRITES,
) -> float:
    """Asserts that a named row holds only that sample's data.

    Returns the share that still have their name among the rows which hold the data of one sample alone.
    """
    rng, pure, named = np.random.default_rng(seed), 0, 0
    for _ in range(6):
        chain, history = Chain(rng, library, kind, geometry), []
        chain.tensors += [chain.fresh(shape) for shape in [(), (3,), (2, 3)]]
        for _ in range(10):
            step = steps[chain.below(len(steps))]
            history.append(step.__name__)
            try:
                result = step(chain)
            except ValueError as error:
                # Serrate's own tensor refuses arithmetic between grids.
                if "on one grid" not in str(error):
                    raise
                continue
            if result is not None and np.prod(rows_shape(result)) <= 12:
                chain.tensors.append(result)
            # Looking at a tensor brings its records up to date, so some are left behind for several writes.
            for x in chain.tensors:
                for origins, name, on_grid in rows_of(x) if rng.random() < 0.3 else ():
                    assert name is None or origins <= {name}, history
                    assert on_grid is None or origins <= {on_grid}, history
                    pure += len(origins) == 1
                    named += len(origins) == 1 and name is not None and (on_grid is not None or not geometry)
    return named / pure
