"""Making tensors: from lists, by stacking, from lengths and offsets, and as copies."""

import itertools
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from nested_lists import elements, map_lists, random_lists, random_view, walk

NUMPY_TYPES = [np.dtype(code) for code in "?bhilBHILefd"]


@pytest.mark.parametrize("seed", range(5))
def test_lists_come_back_and_only_differing_lengths_are_marked(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(100):
        lists = random_lists(rng, int(rng.integers(1, 5)))
        x = sr.asarray(lists)
        assert x.tolist() == lists
        for axis, length in enumerate(x.shape):
            seen = {len(row) for position, row in walk(lists) if len(position) == axis}
            assert length == (seen.pop() if len(seen) == 1 else None)


@pytest.mark.parametrize(
    "data", [True, 3, 2.5, 2**63, np.float16(1), [], [[], []], [1, 2.5], [True, 2], [np.int8(1)], ((1,), [2]), range(3)]
)
def test_even_data_gets_numpys_shape_and_type(data: Any) -> None:
    np.testing.assert_array_equal(sr.asarray(data).numpy(), np.asarray(data), strict=True)


def test_lists_of_arrays_depend_only_on_the_axes_along_which_they_differ() -> None:
    images = [np.ones((3, 2, 5), "f"), np.ones((3, 4, 5), "f")]
    for x in (sr.asarray(images), sr.asarray([image.tolist() for image in images], "float32")):
        assert (x.shape, x.parents(2), x.dtype) == ((2, 3, None, 5), (0,), np.float32)


def test_an_empty_list_takes_the_depth_and_type_of_its_neighbours() -> None:
    x = sr.asarray([[], np.ones((2, 3), "int8")])
    assert (x.shape, x[0].shape, x.dtype) == ((2, None, 3), (0, 3), np.int8)
    y = sr.asarray([[[]], [], [[True]]])
    assert (y.shape, y.dtype) == ((3, None, None), np.bool_)


@pytest.mark.parametrize("data", [[1, [2]], [[], 1], [[1], [[]]], [np.zeros(2), np.zeros((2, 2))]])
def test_lists_of_mixed_depth_are_refused(data: Any) -> None:
    with pytest.raises(ValueError, match="expected"):
        sr.asarray(data)


@pytest.mark.parametrize("data", [None, "ab", ["a"], [None], {}, 1j, [2**70], np.zeros(2, "c8"), np.zeros(2, "M8[s]")])
def test_what_is_no_number_is_a_type_error(data: Any) -> None:
    with pytest.raises(TypeError, match="expected"):
        sr.asarray(data)


@pytest.mark.parametrize("first", [[], np.zeros(1)])
def test_a_list_that_contains_itself_is_refused(first: Any) -> None:
    endless = [first]
    endless += [endless, endless]
    with pytest.raises(ValueError, match="contains itself"):
        sr.asarray(endless)


def test_lists_nest_64_deep_and_no_deeper() -> None:
    lists: Any = [1]
    for _ in range(63):
        lists = [lists, []]
    assert sr.asarray(lists).tolist() == lists
    with pytest.raises(ValueError, match="at most 64"):
        sr.asarray([lists])


@pytest.mark.parametrize("seed", range(5))
def test_a_stack_of_any_views_holds_each(seed: int) -> None:
    rng = np.random.default_rng(seed)
    views = sorted((random_view(rng) for _ in range(150)), key=lambda view: view.ndim)
    for _, group in itertools.groupby(enumerate(views), lambda item: (item[1].ndim, item[0] // 3)):
        samples = [sample for _, sample in group]
        assert sr.stack(samples).tolist() == [sample.tolist() for sample in samples]


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_a_dense_stack_equals_numpy(axis: int) -> None:
    arrays = list(np.arange(200 * 6).reshape(200, 2, 3).transpose(0, 2, 1))
    np.testing.assert_array_equal(sr.stack(arrays, axis).numpy(), np.stack(arrays, axis), strict=True)


def test_a_stack_promotes_as_numpy_does() -> None:
    for a, b in itertools.product(NUMPY_TYPES, repeat=2):
        assert sr.stack([np.ones(1, a), np.ones(2, b)]).dtype == np.promote_types(a, b)


def test_a_stack_on_a_later_axis_needs_equal_lengths_before_it() -> None:
    assert sr.stack([np.zeros((2, 3)), np.zeros((2, 4))], 1).shape == (2, 2, None)
    assert sr.stack([[[1], [2, 3]], [[4], [5, 6]]], -1).tolist() == [[[1, 4]], [[2, 5], [3, 6]]]
    with pytest.raises(ValueError, match="equal lengths"):
        sr.stack([np.zeros(2), np.zeros(3)], 1)


def test_a_stack_marks_more_on_request_and_keeps_an_empty_samples_lengths() -> None:
    assert sr.stack([np.zeros((2, 3))] * 2, ragged=[-1]).shape == (2, 2, None)
    assert sr.stack([np.zeros((0, 3)), np.zeros((2, 4))])[0].shape == (0, 3)
    with pytest.raises(ValueError, match="after the new axis"):
        sr.stack([np.zeros(2)], ragged=[0])
    with pytest.raises(ValueError, match="at least one"):
        sr.stack([])


def test_rows_share_the_values_but_not_the_offsets() -> None:
    values, offsets = np.arange(12).reshape(6, 2), np.array([1, 3, 3, 4], "int64")
    x = sr.from_offsets(values, offsets)
    offsets[1] = 99
    assert x.tolist() == [[[2, 3], [4, 5]], [], [[6, 7]]]
    assert np.shares_memory(x[0].numpy(), values)
    assert sr.from_lengths(np.arange(4), [[1, 2], [1]]).tolist() == [[[0], [1, 2]], [[3]]]
    assert sr.from_lengths(np.zeros((0, 2)), []).shape == (0, None, 2)


@pytest.mark.parametrize("offsets", [[], [-1, 2], [0, 3, 2], [0, 5], [[0, 4]], 0, np.array([0, 2**63], "u8")])
def test_bad_offsets_are_refused(offsets: Any) -> None:
    with pytest.raises(ValueError, match="offset"):
        sr.from_offsets(np.arange(4), offsets)


@pytest.mark.parametrize("lengths", [[], [5, -1], [1, 2], [4, 1], [2**62] * 4 + [4], 4])
def test_bad_lengths_are_refused(lengths: Any) -> None:
    with pytest.raises(ValueError, match=r"lengths|overflow"):
        sr.from_lengths(np.arange(4), lengths)


def test_lengths_must_be_integers() -> None:
    with pytest.raises(TypeError, match="float64"):
        sr.from_lengths(np.arange(4), [2.0, 2.0])


@pytest.mark.parametrize("seed", range(5))
def test_copies_keep_the_structure(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x = random_view(rng)
        lists = x.tolist()
        assert (x.copy().shape, x.copy().tolist()) == (x.shape, lists)
        assert x.astype(bool).tolist() == map_lists(bool, lists)
        assert sr.zeros_like(x).tolist() == map_lists(lambda _: 0, lists)
        assert sr.ones_like(x, ml_dtypes.bfloat16).tolist() == map_lists(lambda _: 1, lists)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_surrounds_each_row(side: str) -> None:
    rng = np.random.default_rng(0)
    for _ in range(200):
        x = random_view(rng)
        padded = x.to_padded(-1, side=side).numpy()
        rows = dict(walk(x.tolist()))
        expected = np.full(padded.shape, -1)
        for position, value in elements(x.tolist()).items():
            gaps = [padded.shape[axis] - len(rows[position[:axis]]) for axis in range(x.ndim)]
            expected[tuple(np.add(position, gaps)) if side == "left" else position] = value
        assert np.array_equal(padded, expected)


def test_padding_takes_a_shape_that_is_never_too_short() -> None:
    x = sr.asarray([[1, 2], [3]])
    assert x.to_padded().tolist() == [[1, 2], [3, 0]]
    assert x.to_padded(2**62 + 1, shape=(None, 3))[1].tolist() == [3, 2**62 + 1, 2**62 + 1]
    assert x.to_padded(shape=(3, None)).shape == (3, 2)
    bad: list[dict[str, Any]] = [{"shape": (2, 1)}, {"shape": (2,)}, {"side": "up"}, {"fill": np.nan}, {"fill": [1, 2]}]
    for options in bad:
        with pytest.raises(ValueError, match="expected"):
            x.to_padded(**options)
    with pytest.raises(ValueError, match=r"overflow|allocate"):
        x.to_padded(shape=(2**40, 2**40))


def test_conversions_equal_numpy() -> None:
    for source, target in itertools.product(NUMPY_TYPES, repeat=2):
        values = [0, 1, 2.75, 100, 127] if source.kind == "f" else [0, 1, -1, 300, -(2**14)]
        array = np.array(values).astype(source)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(sr.asarray(array).astype(target).numpy(), array.astype(target), strict=True)
