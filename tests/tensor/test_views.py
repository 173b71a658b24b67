"""Indexing, permuting and reshaping, against nested lists and NumPy."""

import numpy as np
import pytest

import serrate as sr
from nested_lists import index_lists, random_shape, random_slice, random_view, walk

ROWS = [[3, 1, 2], [5], [4, 6]]


@pytest.mark.parametrize("seed", range(5))
def test_lengths_are_those_of_the_rows(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x = random_view(rng)
        for position, row in walk(x.tolist()):
            axis = len(position)
            if 0 < axis < x.ndim:
                over = sorted({0, *x.parents(axis)})
                assert x.lengths(axis)[tuple(position[parent] for parent in over)].item() == len(row)
                assert x.shape[axis] in (None, len(row))


@pytest.mark.parametrize("seed", range(10))
def test_dense_views_equal_numpy_and_share_memory_when_it_does(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(50):
        shape = rng.integers(1, 7, rng.integers(1, 5))
        array = np.arange(shape.prod()).reshape(shape)
        x = sr.asarray(array)
        for _ in range(5):
            before, memory = array, x.numpy()
            choice = rng.integers(3)
            if choice == 0:
                key = (..., *(random_slice(rng) for _ in range(rng.integers(0, array.ndim + 1))))
                array, x = array[key], x[key]
            elif choice == 1:
                order = rng.permutation(array.ndim).tolist()
                array, x = array.transpose(order), x.permute(*order)
            else:
                lengths = random_shape(rng, array.size)
                array, x = array.reshape(lengths), x.reshape(*lengths)
            np.testing.assert_array_equal(x.numpy(), array, strict=True)
            assert np.shares_memory(x.numpy(), memory) == np.shares_memory(array, before)


def test_slices_and_integers_apply_to_each_row() -> None:
    x = sr.asarray(ROWS)
    assert x[:, 1:9].tolist() == [[1, 2], [], [6]]
    assert x[:, -1].tolist() == [2, 5, 6]
    assert x[..., ::-2].tolist() == [[2, 3], [5], [6]]
    assert x[None, np.int8(1), ..., None].tolist() == [[[5]]]
    assert x[::2, 1].tolist() == [1, 6]
    assert x[-(10**30) : 10**30, :: -(10**30)].tolist() == [[2], [5], [6]]
    assert (x[0].shape, x[:1].shape) == ((3,), (1, None))


def test_an_integer_past_a_short_row_names_the_row_and_its_length() -> None:
    with pytest.raises(IndexError, match="axis 1 in row 1, of length 1"):
        sr.asarray(ROWS)[1:, 1]


@pytest.mark.parametrize("key", [3, -4, 10**30, (0, 0, 0), (..., ...), 1.5, "a", (1, 1)])
def test_a_bad_index_is_an_index_error(key: object) -> None:
    with pytest.raises(IndexError):
        sr.asarray(ROWS)[key]


def test_a_step_of_zero_and_too_many_axes_are_refused() -> None:
    with pytest.raises(ValueError, match="step"):
        sr.asarray(ROWS)[::0]
    with pytest.raises(ValueError, match="at most 64 axes"):
        sr.asarray(ROWS)[(None,) * 63]


def test_a_long_chain_of_ragged_slices_stays_right() -> None:
    lists = [[list(range(300 + 7 * i + j)) for j in range(i + 1)] for i in range(3)]
    x = sr.asarray(lists)
    key = (slice(None), slice(None, None, -1), slice(-2, None, -1))
    for _ in range(250):
        x, lists = x[key], index_lists(lists, key)
    assert x.tolist() == lists


def test_a_pyramid_transposes_without_a_copy() -> None:
    levels = [np.random.default_rng(size).random((7, 1, size, size)) for size in (2, 4, 4, 8)]
    noises = sr.stack(levels)
    by_time = noises.transpose(0, 1)
    assert (by_time.shape, by_time.parents(3)) == ((7, 4, 1, None, None), (1,))
    for step, maps in enumerate(by_time):
        for level, noise in enumerate(maps.unbind()):
            assert np.array_equal(noise, levels[level][step])
            assert np.shares_memory(noise.numpy(), noises[level].numpy())


def test_an_axis_cannot_move_before_its_parent() -> None:
    with pytest.raises(ValueError, match="axis 1 varies along axis 0"):
        sr.asarray(ROWS).transpose(0, 1)
    for axes in [(0,), (0, 0)]:
        with pytest.raises(ValueError, match="expected"):
            sr.asarray(ROWS).permute(*axes)
    with pytest.raises(IndexError):
        sr.asarray(ROWS).transpose(0, 2)


def test_no_result_depends_on_the_mark() -> None:
    array = np.arange(24).reshape(2, 3, 4)
    x = sr.from_lengths(sr.from_lengths(array.ravel(), [4] * 6), [3, 3])
    assert (x.shape, x.size(1), x.size(-1)) == ((2, None, None), 3, 4)
    assert np.shares_memory(x.numpy(), array)
    assert np.shares_memory(x.reshape(4, -1).numpy(), array)
    assert np.array_equal(x.permute(2, 1, 0), array.T)
    assert np.array_equal(x.sum(0), array.sum(0))
    assert np.array_equal(x.unbind(2)[1], array[..., 1])


def test_a_parent_along_which_lengths_agree_is_no_obstacle() -> None:
    x = sr.from_lengths(sr.from_lengths(np.arange(8), [1, 1, 3, 3]), [2, 2])
    assert x.parents(2) == (0, 1)
    assert x.transpose(1, 2).tolist() == [[[0, 1]], [[2, 5], [3, 6], [4, 7]]]


def test_what_needs_one_length_refuses_several() -> None:
    x = sr.asarray(ROWS)
    for operation in (lambda: x.size(1), lambda: x.unbind(1), lambda: x.reshape(6), x.numpy, lambda: np.asarray(x)):
        with pytest.raises(ValueError, match="varies"):
            operation()


@pytest.mark.parametrize("shape", [(4,), (-1, -1), (-2, -3), (0, -1), (4, -1), (2**40, 2**40), (2**70,)])
def test_a_shape_that_does_not_fit_is_refused(shape: tuple[int, ...]) -> None:
    with pytest.raises(ValueError, match=r"shape|overflow|fit"):
        sr.asarray(np.zeros(6)).reshape(shape)


def test_a_tensor_without_axes_has_no_length() -> None:
    for operation in (len, iter):
        with pytest.raises(TypeError):
            operation(sr.asarray(1))
