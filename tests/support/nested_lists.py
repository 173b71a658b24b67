"""Random ragged tensors, and the plain nested lists that serve as their oracle."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import serrate as sr

Position = tuple[int, ...]


def random_lists(rng: np.random.Generator, rank: int) -> Any:
    """Lists of distinct integers. Each axis is regular or depends on some earlier ones, and rows may be empty."""
    parents = [[axis for axis in range(depth) if rng.random() < 0.5] for depth in range(rank)]
    lengths: dict[tuple[int, Position], int] = {}
    counter = itertools.count()

    def build(position: Position) -> Any:
        depth = len(position)
        if depth == rank:
            return next(counter)
        key = (depth, tuple(position[axis] for axis in parents[depth]))
        length = lengths.setdefault(key, int(rng.integers(0 if parents[depth] else 1, 5)))
        return [build((*position, index)) for index in range(length)]

    return build(())


def random_tensor(rng: np.random.Generator) -> sr.Tensor:
    """Distinct int64 elements, in a layout from any of the constructors."""
    kind = rng.integers(4)
    if kind == 0:
        return sr.asarray(random_lists(rng, int(rng.integers(1, 5))), "int64")
    if kind == 1:
        common = rng.integers(1, 4, rng.integers(1, 4))
        varies = rng.random(len(common)) < 0.6
        shapes = [np.where(varies, rng.integers(0, 4, len(common)), common) for _ in range(rng.integers(1, 5))]
        return sr.stack([100 * i + np.arange(shape.prod()).reshape(shape) for i, shape in enumerate(shapes)])
    x = sr.asarray(np.arange(60)[::-1] if kind == 2 else np.arange(60).reshape(2, 30).T)
    for _ in range(rng.integers(1, 4)):
        x = sr.from_offsets(x, np.sort(rng.integers(0, len(x) + 1, len(x) // 3 + 2)))
    return x


def random_slice(rng: np.random.Generator) -> slice:
    start, stop = (None if rng.random() < 0.65 else int(rng.integers(-5, 6)) for _ in range(2))
    return slice(start, stop, int(rng.choice([1, 1, 1, -1, -1, 2, -2, 3])))


def random_shape(rng: np.random.Generator, count: int) -> list[int]:
    shape = []
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([n for n in range(1, count + 1) if count % n == 0] or [0, 2])))
        count //= max(shape[-1], 1)
    return [int(length) for length in rng.permutation([*shape, count])]


def random_index(rng: np.random.Generator, rank: int) -> tuple[Any, ...]:
    key: list[Any] = []
    for _ in range(rng.integers(0, rank + 1)):
        if rng.random() < 0.1:
            key.append(None)
        choice = rng.random()
        key.append(int(rng.integers(-2, 2)) if choice < 0.2 else random_slice(rng) if choice < 0.6 else slice(None))
    return tuple(key)


def random_view(rng: np.random.Generator) -> sr.Tensor:
    """A random tensor after some slices and permutations."""
    x = random_tensor(rng)
    for _ in range(rng.integers(0, 3)):
        x = x[(slice(None),) * rng.integers(x.ndim) + (random_slice(rng),)]
        order = rng.permutation(x.ndim).tolist()
        if keeps_parents_first(x, order):
            x = x.permute(order)
    return x


def keeps_parents_first(x: sr.Tensor, order: list[int]) -> bool:
    return all(set(x.parents(axis)) <= set(order[:place]) for place, axis in enumerate(order))


def index_lists(lists: Any, key: tuple[Any, ...]) -> Any:
    if not key:
        return lists
    if key[0] is None:
        return [index_lists(lists, key[1:])]
    if isinstance(key[0], slice):
        return [index_lists(row, key[1:]) for row in lists[key[0]]]
    return index_lists(lists[key[0]], key[1:])


def map_lists(function: Callable[[Any], Any], lists: Any) -> Any:
    return [map_lists(function, row) for row in lists] if isinstance(lists, list) else function(lists)


def walk(lists: Any, position: Position = ()) -> Iterator[tuple[Position, Any]]:
    """Every list and number, with its position."""
    yield position, lists
    if isinstance(lists, list):
        for index, row in enumerate(lists):
            yield from walk(row, (*position, index))


def elements(lists: Any) -> dict[Position, Any]:
    return {position: item for position, item in walk(lists) if not isinstance(item, list)}


def has_empty_row(lists: Any) -> bool:
    return any(item == [] for _, item in walk(lists))


def record_at(x: sr.Tensor, key: str, position: Position) -> Any:
    """The metadata that belongs to one element."""
    value = x.meta[key]
    for axis in x.meta.axes(key):
        value = value[position[axis]]
    return value
