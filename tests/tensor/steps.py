"""Random operations. Each checks its own values against nested lists, and returns its result or else its input."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import serrate as sr
from nested_lists import (
    elements,
    has_empty_row,
    index_lists,
    keeps_parents_first,
    map_lists,
    random_index,
    random_shape,
    random_slice,
    walk,
)


def at_depth(function: Callable[..., Any], depth: int, *lists: Any) -> Any:
    """Applies a function to the corresponding rows of one axis."""
    if depth == 0:
        return function(*lists)
    return [at_depth(function, depth - 1, *rows) for rows in zip(*lists, strict=True)]


def merged(lists: Any, levels: int) -> Any:
    """With the first `levels` axes as one."""
    return lists if levels == 1 else [item for row in lists for item in merged(row, levels - 1)]


def checked(result: sr.Tensor, expected: Any) -> sr.Tensor:
    assert result.tolist() == expected
    return result


def try_index(x: sr.Tensor, key: Any, oracle: Callable[[], Any]) -> sr.Tensor:
    try:
        expected = oracle()
    except IndexError:
        with pytest.raises(IndexError):
            x[key]
        return x
    try:
        result = x[key]
    except IndexError:
        # An empty sample keeps its other lengths, which lists cannot show.
        assert has_empty_row(expected)
        return x
    return checked(result, expected)


def index(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    key = random_index(rng, x.ndim)
    return try_index(x, key, lambda: index_lists(x.tolist(), key))


def permute(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    order = rng.permutation(x.ndim).tolist()
    try:
        view = x.permute(order)
    except ValueError:
        assert not keeps_parents_first(x, order)
        return x
    moved = {tuple(position[axis] for axis in order): value for position, value in elements(x.tolist()).items()}
    assert elements(view.tolist()) == moved
    return view


def align_left(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    order = rng.permutation(x.ndim).tolist()
    result = x.permute(order, align="left")
    moved = sorted((tuple(place[axis] for axis in order), value) for place, value in elements(x.tolist()).items())
    found = list(elements(result.tolist()).items())
    assert [value for _, value in found] == [value for _, value in moved]
    for depth in range(1, x.ndim):
        # Two elements share a row exactly if their old coordinates say so.
        pairs = {(old[:depth], new[:depth]) for (old, _), (new, _) in zip(moved, found, strict=True)}
        assert len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
    return result


def gather(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    axis, picks = int(rng.integers(x.ndim)), rng.integers(-2, 2, rng.integers(1, 4))
    key = (slice(None),) * axis + (picks,)
    return try_index(x, key, lambda: at_depth(lambda row: [row[i] for i in picks], axis, x.tolist()))


def random_mask(rng: np.random.Generator, x: sr.Tensor, rank: int) -> sr.Tensor:
    """A mask over the first axes of `x`."""
    rows = x.flatten(rank, -1).sum(-1) if rank < x.ndim else x
    mask = sr.zeros_like(rows, bool)
    mask.flatten()[:] = rng.random(mask.numel()) < 0.7
    return mask


def select(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    rank = int(rng.integers(1, x.ndim + 1))
    mask = random_mask(rng, x, rank)

    def keep(row: Any, flags: Any) -> Any:
        return [item for item, flag in zip(row, flags, strict=True) if flag]

    kept = at_depth(keep, rank - 1, x.tolist(), mask.tolist())
    return checked(x.filter(mask), kept) if rng.random() < 0.5 else checked(x[mask], merged(kept, rank))


def flatten(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    start, end = sorted(rng.integers(x.ndim, size=2).tolist())
    return checked(x.flatten(start, end), at_depth(lambda row: merged(row, end - start + 1), start, x.tolist()))


def flatten_and_back(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    start, end = sorted(rng.integers(x.ndim, size=2).tolist())
    rows = list(walk(x.tolist()))
    sizes = []
    for axis in range(start, end + 1):
        lengths = sr.zeros_like(x.flatten(axis, -1).sum(-1))
        lengths.flatten()[:] = [len(row) for place, row in rows if len(place) == axis]
        sizes.append(lengths)
    return checked(x.flatten(start, end).unflatten(start, sizes), x.tolist())


def reshape(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    if None in x.shape:
        return x
    array, kept = x.numpy(), int(rng.integers(x.ndim))
    shape = [*random_shape(rng, int(np.prod(array.shape[: kept + 1]))), *array.shape[kept + 1 :]]
    return checked(x.reshape(shape), array.reshape(shape).tolist())


def unbind(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    axis = int(rng.integers(x.ndim))
    if not x.shape[axis]:
        return x
    position = int(rng.integers(x.size(axis)))
    return checked(x.unbind(axis)[position], at_depth(lambda row: row[position], axis, x.tolist()))


def flip(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    axis = int(rng.integers(x.ndim))
    return checked(x.flip(axis), at_depth(lambda row: row[::-1], axis, x.tolist()))


def roll(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    axis, shift = int(rng.integers(x.ndim)), int(rng.integers(-5, 6))
    expected = at_depth(lambda row: [row[(i - shift) % len(row)] for i in range(len(row))], axis, x.tolist())
    return checked(x.roll(shift, axis), expected)


def concat(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    axis = int(rng.integers(x.ndim))
    parts = [x[(slice(None),) * axis + (random_slice(rng),)] for _ in range(2)]
    if rng.random() < 0.5:
        parts[1] = pickle.loads(pickle.dumps(parts[1]))
    return checked(sr.concat(parts, axis), at_depth(lambda a, b: a + b, axis, *(part.tolist() for part in parts)))


def restack(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    return checked(sr.stack(x.unbind()[::-1]), x.tolist()[::-1]) if len(x) > 0 else x


def pad_and_back(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    side = "left" if rng.random() < 0.5 else "right"
    lengths = sr.zeros_like(x.sum(-1))
    lengths.flatten()[:] = [len(row) for place, row in walk(x.tolist()) if len(place) == x.ndim - 1]
    return checked(sr.from_padded(x.to_padded(-1, side=side), lengths, side=side), x.tolist())


def send(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    result = pickle.loads(pickle.dumps(x, int(rng.choice([2, 5]))))
    assert (result.shape, result.meta, result.spatial_axes) == (x.shape, x.meta, x.spatial_axes)
    return checked(result, x.tolist())


def write(rng: np.random.Generator, x: sr.Tensor) -> sr.Tensor:
    """Reverses one axis of a part of a numbered twin in place, so the source overlaps the target."""
    twin = sr.zeros_like(x)
    twin.flatten()[:] = np.arange(x.numel())
    key = tuple(random_slice(rng) for _ in range(rng.integers(1, x.ndim + 1)))
    lists, part = twin.tolist(), twin[key]
    swapped = dict(zip(part.flatten().tolist(), part.flip(-1).flatten().tolist(), strict=True))
    twin[key] = part.flip(-1)
    checked(twin, map_lists(lambda value: swapped.get(value, value), lists))
    return x


STEPS = [
    index,
    index,
    permute,
    align_left,
    gather,
    select,
    flatten,
    flatten_and_back,
    reshape,
    unbind,
    flip,
    roll,
    concat,
    restack,
    pad_and_back,
    send,
    write,
]
