"""Index arrays, masks and writes, against NumPy and by hand."""

from typing import Any

import numpy as np
import pytest

import serrate as sr
from nested_lists import random_slice

ROWS = [[3, 1, 2], [5], [4, 6]]


def random_key(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Any, ...]:
    common = rng.integers(1, 4, rng.integers(1, 3))
    key: list[Any] = []
    axis = 0
    while axis < len(shape) and rng.random() < 0.9:
        kind, length = rng.integers(6), shape[axis]
        if kind == 0:
            key.append(None)
        elif kind == 1:
            key.append(random_slice(rng))
        elif kind == 2:
            key.append(int(rng.integers(-length, length)))
        elif kind == 3:
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
        else:
            key.append(rng.integers(-length, length, np.where(rng.random(len(common)) < 0.3, 1, common)))
        axis += key[-1].ndim if kind == 3 else kind != 0
    if axis == len(shape) or rng.random() < 0.2:
        key.insert(rng.integers(len(key) + 1), ...)
    return tuple(key)


@pytest.mark.parametrize("seed", range(10))
def test_dense_reads_and_writes_equal_numpy(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(150):
        array = rng.integers(100, size=rng.integers(1, 5, rng.integers(1, 5))).T[::-1]
        x, key = sr.asarray(array.copy(order="K")), random_key(rng, array.shape)
        try:
            expected = array[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[key]
            continue
        if expected.size == 0:
            continue
        np.testing.assert_array_equal(x[key].numpy(), expected, strict=True)
        values = rng.integers(100, size=expected.shape[rng.integers(2) :])
        added = array.copy()
        np.add.at(added, key, np.broadcast_to(values, expected.shape).copy())
        assert np.array_equal(x.index_put(key, values, accumulate=True), added)
        x[key] = array[key] = values
        assert np.array_equal(x, array)


def test_index_arrays_apply_to_each_row() -> None:
    x = sr.asarray(ROWS)
    assert x[[0, 2], [-1, 0]].tolist() == [2, 4]
    assert x[[2, 2, 1]].tolist() == [[4, 6], [4, 6], [5]]
    assert x[:, [-1, 0]].tolist() == [[2, 3], [5, 5], [6, 4]]
    assert x[np.arange(3)[:, None], sr.asarray([[1, 2, 0], [], [-1]])].tolist() == [[1, 2, 3], [], [6]]
    assert x[[]].tolist() == []
    assert x[sr.asarray(2), range(2)].tolist() == [4, 6]
    assert not np.shares_memory(x[[0]][0].numpy(), x[0].numpy())


def test_a_ragged_index_array_gives_a_ragged_result() -> None:
    table = np.arange(8).reshape(4, 2)
    assert sr.asarray(table)[[[3], [0, 1]]].tolist() == [[[6, 7]], [[0, 1], [2, 3]]]


def test_a_mask_merges_its_axes_and_filter_keeps_the_rows() -> None:
    x, mask = sr.asarray(ROWS), sr.asarray([[True, False, False], [True], [True, True]])
    x.meta.set("id", ["a", "b", "c"])
    assert (x[mask].tolist(), list(x[mask].meta["id"])) == ([3, 5, 4, 6], ["a", "b", "c", "c"])
    assert (x.filter(mask).tolist(), list(x.filter(mask).meta["id"])) == ([[3], [5], [4, 6]], ["a", "b", "c"])
    assert x[[False, True, True]].tolist() == x.filter([False, True, True]).tolist() == [[5], [4, 6]]
    assert x[2, [False, True]].tolist() == [6]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (([0, 1], [2, 1]), "index 1 is out of range for axis 1 in row 1, of length 1"),
        ([0, -4], "index -4 is out of range for axis 0 of length 3"),
        (np.array([2**64 - 1], np.uint64), "out of range"),
        (([0, 1], [0, 0, 0]), "lengths 2 and 3"),
        ([0.5], "float64"),
        ([True, False], "mask of length 3 on axis 0, got 2"),
        ([[True, False, False], [False, False], [True, True]], "mask of length 1 on axis 1, got 2"),
        ((slice(None), [True]), "fits every row"),
        (np.ones((3, 1, 1), bool), "at most 2 indices"),
    ],
)
def test_a_bad_index_array_is_refused_and_writes_nothing(key: Any, message: str) -> None:
    x = sr.asarray(ROWS)
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 0
    assert x.tolist() == ROWS


def test_filter_refuses_what_is_no_mask_for_the_tensor() -> None:
    with pytest.raises(TypeError, match="bools"):
        sr.asarray(ROWS).filter([1, 0, 1])
    for mask in ([True], True, np.ones((3, 1, 1), bool)):
        with pytest.raises(IndexError, match="mask"):
            sr.asarray(ROWS).filter(mask)


def test_values_broadcast_to_each_row_and_never_change_a_length() -> None:
    x = sr.asarray(ROWS)
    x[:, 1:] = [[7], [8], [9]]
    assert x.tolist() == [[3, 7, 7], [5], [4, 9]]
    x[...] = [[0], [1], [2, 3]]
    x[0] = np.array([[[4.5, 5.5, 6.5]]])
    assert x.tolist() == [[4, 5, 6], [1], [2, 3]]
    with pytest.raises(ValueError, match="lengths 1 and 2 in row 1"):
        x[:] = [[0], [1, 2], [3]]
    with pytest.raises(ValueError, match="fewer axes"):
        x[0, 0] = [1, 2]
    with pytest.raises(OverflowError):
        sr.asarray([1], "uint8")[0] = 300
    assert x.tolist() == [[4, 5, 6], [1], [2, 3]]


def test_index_put_leaves_its_source_and_takes_a_list_of_arrays() -> None:
    x = sr.asarray(ROWS)
    assert x.index_put([np.array([0, 2]), np.array([-1, 0])], [8, 9]).tolist() == [[3, 1, 8], [5], [9, 6]]
    assert x.index_put([0, 2], 0).tolist() == [[0, 0, 0], [5], [0, 0]]
    assert x.tolist() == ROWS


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_duplicates_give_the_same_bits_on_any_number_of_threads(dtype: str, request: pytest.FixtureRequest) -> None:
    threads = sr.get_threads()
    request.addfinalizer(lambda: sr.set_threads(threads))
    rng = np.random.default_rng(0)
    places, values = rng.integers(5000, size=200_000), (rng.random(200_000) * 3).astype(dtype)
    last, total = np.zeros(5000, dtype), np.zeros(5000, dtype)
    last[places] = values
    np.add.at(total, places, values)
    for count in (1, 3):
        sr.set_threads(count)
        x = sr.asarray(np.zeros(5000, dtype))
        assert np.array_equal(x.index_put(places, values), last)
        assert np.array_equal(x.index_put(places, values, accumulate=True), total)


def test_a_source_that_overlaps_its_target_is_read_first() -> None:
    for key, source in [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1]), (np.s_[[3, 2, 1]], np.s_[1:4])]:
        array, expected = np.arange(9), np.arange(9)
        sr.asarray(array)[key] = array[source]
        expected[key] = expected[source].copy()
        assert np.array_equal(array, expected)
    x = sr.asarray([1, 2, 0])
    x[x] = [7, 8, 9]
    assert x.tolist() == [9, 7, 8]


def test_read_only_and_broadcast_memory_is_refused() -> None:
    for x in (sr.asarray(b"abc"), sr.broadcast_to([1], (3,))):
        with pytest.raises(ValueError, match="read-only"):
            x[0] = 0
        assert x.index_put(0, 0).tolist()[0] == 0
    repeated = sr.asarray(np.lib.stride_tricks.as_strided(np.zeros(2), (3, 2), (0, 8)))
    with pytest.raises(ValueError, match="broadcast along axis 0"):
        repeated[0] = 1


def test_samples_written_to_lose_the_entries_that_clash() -> None:
    x = sr.stack([sr.asarray([i], meta={"id": i, "site": "a"}) for i in range(3)])
    x.meta["source"] = "scanner"
    other_view = x[:]
    x[1] = sr.asarray([9], meta={"id": 7, "site": "a", "new": 1})
    assert (list(x.meta["id"]), list(x.meta["site"]), "new" in x.meta) == ([0, None, 2], ["a"] * 3, False)
    assert x[1].meta == {"site": "a", "source": "scanner"}
    assert list(other_view.meta["id"]) == [0, None, 2]
    x[[0, 2]] = other_view[[0, 1]]
    assert list(x.meta["id"]) == [0, None, None]
    x[0] = sr.asarray(5, meta={"source": "hand"})
    assert "source" not in x.meta
