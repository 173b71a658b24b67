"""The quick ways for dense tensors and for many short rows, against NumPy and against the general way."""

import operator

import numpy as np
import pytest

import serrate as sr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def both_ways(array):
    """An entry of metadata keeps a tensor off the shortcuts."""
    return sr.asarray(array), sr.asarray(array, meta={"source": "test"})


def assert_same(got, expected):
    np.testing.assert_array_equal(got.numpy(), expected, strict=True)


def random_view(rng, dtype):
    array = (rng.random(rng.integers(1, 12, rng.integers(0, 4))) * 100).astype(dtype)
    array = array[(*(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in array.shape), ...)]
    return array.transpose(rng.permutation(array.ndim))


@pytest.mark.parametrize("dtype", "Bilfd")
def test_dense_views_agree_with_numpy_with_and_without_metadata(dtype):
    rng = np.random.default_rng(0)
    for _ in range(100):
        array = random_view(rng, dtype)
        key = tuple(
            rng.integers(-n, n) if rng.random() < 0.4 else slice(rng.integers(-n, n), None, 2) for n in array.shape
        )
        order = rng.permutation(array.ndim)
        axes = tuple(order[: rng.integers(0, array.ndim + 1)])
        for x in both_ways(array):
            assert_same(x[key], array[key])
            assert_same(x.permute(*order).copy(), array.transpose(order))
            assert_same(x.max(axes, keepdims=True), array.max(axes, keepdims=True))
            assert_same(x.argmin(), array.argmin())
            assert_same(x.argmax(-1), array.argmax(-1))
            assert_same(x - x.min(axes, keepdims=True), array - array.min(axes, keepdims=True))
            if array.ndim > 0:
                assert_same(x[[[0], [-1]]], array[[[0], [-1]]])
            assert_same(x[x > 50], array[array > 50])
            np.testing.assert_allclose(x.sum(axes), array.sum(axes), rtol=1e-5)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shape", [(4, 4), (5, 9), (131, 67), (300, 259), (3, 70, 33)])
def test_transposed_copies_cover_the_edges_of_their_tiles(shape, dtype):
    array = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    assert_same(sr.asarray(array).mT.copy(), array.mT)
    assert_same(sr.asarray(array)[..., ::-1, :].mT.copy(), array[..., ::-1, :].mT)


@pytest.mark.parametrize("dtype", "ilfd")
def test_extremes_and_their_positions_at_every_length_and_place(dtype):
    rng = np.random.default_rng(1)
    for length in [*range(1, 70), 511, 512, 513, 1500, 5000]:
        array = rng.integers(-20, 20, (8, length)).astype(dtype)
        if dtype in "fd":
            array[np.arange(4), rng.integers(length, size=4)] = np.nan
        for name in ["min", "max", "argmin", "argmax"]:
            assert_same(getattr(sr.asarray(array), name)(1), getattr(array, name)(1))


@pytest.mark.parametrize("longest", [3, 33, 40])
def test_many_short_rows_sum_and_average_like_each_alone(longest):
    rng = np.random.default_rng(2)
    lengths = rng.integers(0, longest, 203)
    values = rng.standard_normal(lengths.sum(), np.float32)
    values[::97] = np.nan
    rows = [row.astype("d") for row in np.split(values, lengths.cumsum()[:-1])]
    for key in [slice(None), slice(5, None), slice(None, None, -2)]:
        x = sr.from_lengths(values, lengths)[key]
        np.testing.assert_allclose(x.sum(1), [row.sum() for row in rows[key]], rtol=1e-6)
        np.testing.assert_allclose(x.mean(1), [row.mean() for row in rows[key]], rtol=1e-6)


@pytest.mark.parametrize("count", [1000, 2048, 10**5, 10**6])
def test_long_constant_rows_of_doubles_sum_to_within_a_few_roundings(count):
    for value in [0.1, 1e9 + 0.1, 1 / 3]:
        x = sr.asarray(np.full(count, value))
        assert abs(x.mean().item() - value) <= 4 * np.spacing(value)
        assert x.var().item() <= (4 * np.spacing(value)) ** 2


@pytest.mark.parametrize("dtype", "ifd")
@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul])
def test_in_place_arithmetic_reads_an_overlapping_operand_first(update, dtype):
    for other in [lambda x: 3, lambda x: x, lambda x: x[0], lambda x: x[::-1], lambda x: x.copy()[:, :1]]:
        expected = np.arange(60).reshape(3, 20).astype(dtype)
        memory = expected.copy()
        x = sr.asarray(memory)
        update(x, other(x))
        update(expected, other(expected))
        np.testing.assert_array_equal(memory, expected)


def test_in_place_arithmetic_refuses_what_does_not_fit_and_changes_nothing():
    memory = np.ones((1, 3), "u1")
    for other, error in [(300, OverflowError), (0.5, TypeError), (np.ones((2, 3), "u1"), ValueError)]:
        with pytest.raises(error):
            operator.iadd(sr.asarray(memory), other)
    memory.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        operator.iadd(sr.asarray(memory), 1)
    assert memory.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("dtype", "?bHilQefd")
def test_sorting_is_stable_on_long_rows_of_every_type(dtype):
    array = np.random.default_rng(3).integers(-50, 50, (3, 700)).astype(dtype)
    if dtype in "efd":
        array[0, ::50], array[0, 1::50], array[1, 2::50] = np.nan, -0.0, -np.inf
    order = np.argsort(array, stable=True)
    assert_same(sr.argsort(array), order)
    assert_same(sr.topk(array, 5, largest=False)[1], order[:, :5])
    assert_same(sr.sort(array, descending=True), np.sort(array)[:, ::-1])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 4), (7, 130, 33), (250, 5, 70), (3, 0, 5)])
def test_products_of_doubles_cover_the_edges_of_their_tiles(rows, depth, columns):
    rng = np.random.default_rng(4)
    a, b = rng.standard_normal((rows, depth)), rng.standard_normal((depth, columns))
    np.testing.assert_allclose(sr.matmul(a, b), a @ b, atol=1e-12)


@pytest.mark.parametrize("dtype", "Bhfd")
@pytest.mark.parametrize("count", [1, 700, 40_000])
def test_points_of_ragged_rows_are_those_of_their_values(count, dtype):
    rng = np.random.default_rng(5)
    lengths = rng.integers(1, 9, 300)
    values = rng.integers(0, 200, lengths.sum()).astype(dtype)
    rows = rng.integers(-300, 300, (count, 2))
    columns = rng.integers(-lengths[rows], lengths[rows]).astype("i4")
    expected = values[(lengths.cumsum() - lengths)[rows] + columns % lengths[rows]]
    x = sr.from_lengths(values, lengths)
    x.meta["source"] = "test"
    assert_same(x[rows, columns], expected)
    assert_same(x[::-1, ::-1][~rows.T, ~columns.T], expected.T)
    assert x[rows, columns].meta == {"source": "test"}
    x.meta.set("row", np.arange(300))
    x.meta.set("value", x, axis=1)
    points = x[rows, columns]
    assert points.meta == {"source": "test", "row": rows % 300, "value": expected}
    assert points.meta.axes("row") == (0, 1)

    columns[-1, 1] = lengths[rows[-1, 1]]
    with pytest.raises(IndexError, match=f"in row {rows[-1, 1] % 300}, of length {columns[-1, 1]}"):
        x[rows, columns]


def test_a_point_lacks_the_entries_that_its_sample_lacks():
    x = sr.stack([sr.asarray([1, 2], meta={"id": "a"}), sr.asarray([3])])
    assert [dict(point.meta) for point in x[[1, 0], [0, 1]]] == [{}, {"id": "a"}]


@pytest.mark.parametrize("inner", [(), (1,), (2, 3), (0,)])
@pytest.mark.parametrize(("count", "longest"), [(5, 4), (3, 900), (30_001, 12)])
def test_rows_turn_into_columns_with_their_samples(count, longest, inner):
    lengths = np.random.default_rng(6).integers(0, longest, count)
    filled = np.arange(lengths.max()) < lengths[:, None]
    padded = np.arange(filled.size * np.prod(inner, dtype=int), dtype="f").reshape(*filled.shape, *inner)
    for x in [sr.from_lengths(padded[filled], lengths), sr.from_padded(padded, lengths)]:
        x.meta.set("row", np.arange(count))
        for source in [x, sr.from_lengths(padded[filled], lengths)]:
            columns = source.transpose(0, 1, align="left")
            assert_same(columns.lengths(1), filled.sum(0))
            assert_same(columns.flatten(0, 1), padded.swapaxes(0, 1)[filled.T])
        assert x.transpose(0, 1, align="left").flatten(0, 1).meta["row"].tolist() == filled.T.nonzero()[1].tolist()


@pytest.mark.parametrize("dtype", "hfd")
@pytest.mark.parametrize("shape", [(7, 5), (8, 16), (19, 37), (130, 2051)])
def test_columns_fold_in_groups_of_rows_and_singly(shape, dtype):
    array = np.random.default_rng(7).integers(-9, 9, shape).astype(dtype)
    if dtype != "h":
        array[-1, 0] = array[2, -1] = np.nan
    for name in ["sum", "min", "max"]:
        for view in [array, array[::-1], array[:, ::2]]:
            assert_same(getattr(sr.asarray(view), name)(0), getattr(view, name)(0))
