"""Sums and means, against NumPy and nested lists."""

import collections
import itertools
import math
import multiprocessing
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from nested_lists import elements, keeps_parents_first, random_view


@pytest.fixture
def _restore_threads() -> Iterator[None]:
    before = sr.get_threads()
    yield
    sr.set_threads(before)


@pytest.mark.parametrize("dtype", "?bhiqBHIQefd")
def test_dense_results_and_types_equal_numpy(dtype: str) -> None:
    rng = np.random.default_rng(ord(dtype))
    for shape in [(), (9,), (3, 700), (70, 5, 3), (2, 1, 4, 9)]:
        array = rng.integers(0, 4, shape).astype(dtype).transpose(rng.permutation(len(shape)))
        array = array[..., ::-1] if shape and rng.random() < 0.5 else array
        subsets = (axes for count in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), count))
        for axes, name, keepdims in itertools.product([None, *subsets], ["sum", "mean"], [False, True]):
            got = getattr(sr.asarray(array), name)(axes, keepdims).numpy()
            wide = getattr(array.astype("d"), name)(axes, keepdims=keepdims)
            expected = np.asarray(wide, getattr(array, name)().dtype)
            np.testing.assert_allclose(got, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(10))
def test_ragged_results_equal_nested_lists(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(80):
        x = random_view(rng)
        axes = [axis for axis in range(x.ndim) if rng.random() < 0.5]
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        keepdims = bool(rng.integers(2))
        try:
            sums, means = (elements(reduce(axes, keepdims).tolist()) for reduce in (x.sum, x.mean))
        except ValueError:
            assert not keeps_parents_first(x, kept)
            continue
        groups = collections.defaultdict(list)
        for position, value in elements(x.tolist()).items():
            place = [0 if axis in axes else index for axis, index in enumerate(position)]
            groups[tuple(place if keepdims else (place[axis] for axis in kept))].append(value)
        assert set(groups) <= set(sums)
        for result, total in sums.items():
            group = groups[result]
            assert total == sum(group)
            assert means[result] == total / len(group) if group else math.isnan(means[result])


def test_an_empty_row_is_never_dropped() -> None:
    x = sr.stack([np.zeros((0, 2)), np.ones((3, 2))])
    assert x.sum(1).tolist() == [[0, 0], [3, 3]]
    assert np.isnan(x.mean(1)[0]).all()
    assert sr.asarray(np.zeros((2, 0, 3))).sum(1).tolist() == [[0] * 3] * 2
    assert sr.from_lengths(np.zeros(0), []).sum(1).shape == (0,)


@pytest.mark.parametrize(("axis", "error"), [(0, ValueError), ((1, -1), ValueError), (2, IndexError), (1.0, TypeError)])
def test_a_parent_alone_or_a_bad_axis_is_refused(axis: Any, error: type[Exception]) -> None:
    with pytest.raises(error):
        sr.asarray([[3, 1, 2], [5]]).sum(axis)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_constant_rows_stay_accurate(dtype: Any) -> None:
    values = np.full(4_000_000, 0.1, dtype)
    for means in (
        sr.asarray(values).mean(),
        sr.asarray(values.reshape(-1, 8)).mean(0),
        sr.from_lengths(values, [3_999_000, 1000]).mean(1),
        sr.from_lengths(values, np.full(100_000, 40))[:, 1:].mean(),
    ):
        np.testing.assert_allclose(means.numpy(), values[0], rtol=16 * np.finfo(dtype).eps)


def test_half_floats_accumulate_in_more_bits() -> None:
    assert sr.asarray(np.ones(4096, ml_dtypes.bfloat16)).sum().item() == 4096
    assert sr.asarray(np.full(100, 60000, "float16")).mean().item() == 60000


@pytest.mark.usefixtures("_restore_threads")
def test_the_bits_do_not_depend_on_the_thread_count() -> None:
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 30, 40_000)
    values = rng.normal(size=lengths.sum())
    dense, rows = sr.asarray(values[:500_000].reshape(-1, 100)), sr.from_lengths(values, lengths)
    results = set()
    for threads in (1, 2, 5):
        sr.set_threads(threads)
        results.add(tuple(y.numpy().tobytes() for y in (dense.sum(), dense.sum(0), dense.sum(1), rows.sum(1))))
    assert len(results) == 1
    expected = np.bincount(np.repeat(np.arange(len(lengths)), lengths), values, len(lengths))
    np.testing.assert_allclose(rows.sum(1).numpy(), expected, atol=1e-12)


def threaded_total(count: int) -> float:
    return float(sr.asarray(np.ones(count)).sum())


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_survive_a_fork() -> None:
    sr.set_threads(2)
    assert threaded_total(10**6) == 10**6
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(threaded_total, [10**6] * 4).get(60) == [10**6] * 4
    assert threaded_total(10**6) == 10**6
