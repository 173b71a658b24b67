"""Maths along axes, against NumPy on each row or matrix alone."""

import collections
import itertools

import numpy as np
import pytest

import serrate as sr
from nested_lists import elements, keeps_parents_first, random_view

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = sr.asarray([[3, 1, 2], [5], [4, 6]])
REDUCTIONS = ["sum", "mean", "prod", "min", "max", "any", "all", "var", "std"]


def softmax(array, axis=-1):
    weights = np.exp(array - array.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


ALONG = {
    "cumsum": (sr.cumsum, np.cumsum),
    "softmax": (sr.softmax, softmax),
    "sort": (sr.sort, np.sort),
    "argsort": (sr.argsort, lambda array, axis=-1: np.argsort(array, axis, stable=True)),
}


@pytest.mark.parametrize("dtype", "?biQefd")
def test_dense_results_and_types_equal_numpy(dtype):
    rng = np.random.default_rng(0)
    tolerance = {"e": 1e-2, "f": 1e-5}.get(dtype, 1e-12)
    for shape in [(1,), (70,), (3, 4, 5), (40, 1, 9)]:
        array = rng.integers(-1, 2, shape).astype("B" if dtype == "Q" else "b").astype(dtype).T
        if dtype in "fd" and array.size > 100:
            array[2, 0, 7] = np.nan
        x = sr.asarray(array)
        for name, axis, keepdims in itertools.product(
            [*REDUCTIONS, "argmin", "argmax"], [None, *range(array.ndim)], [False, True]
        ):
            # NumPy's functions hand a tensor to its own methods.
            got, expected = (getattr(np, name)(given, axis, keepdims=keepdims) for given in (x, array))
            assert isinstance(got, sr.Tensor)
            np.testing.assert_allclose(got.numpy(), expected, tolerance, tolerance, err_msg=name, strict=True)
        for (name, (ours, numpys)), axis in itertools.product(ALONG.items(), range(array.ndim)):
            if name != "softmax" or dtype in "efd":
                np.testing.assert_allclose(ours(x, axis).numpy(), numpys(array, axis), tolerance, strict=True)
        np.testing.assert_allclose(x.cumsum().numpy(), array.cumsum(), tolerance, strict=True)


def rows_of(x, axes):
    """The elements that share their positions on all the other axes."""
    rows = collections.defaultdict(list)
    for position, value in elements(x.tolist()).items():
        rows[tuple(index for axis, index in enumerate(position) if axis not in axes)].append(value)
    return rows


@pytest.mark.parametrize("seed", range(8))
def test_random_views_equal_numpy_on_each_row(seed):
    rng, compared = np.random.default_rng(seed), 0
    for _ in range(60):
        x = random_view(rng)
        x = x if rng.random() < 0.5 else (x % 5).astype("f")[..., ::-1]
        axes = [axis for axis in range(x.ndim) if rng.random() < 0.5] or [x.ndim - 1]
        try:
            x.sum(axes)
        except ValueError:
            assert not keeps_parents_first(x, [axis for axis in range(x.ndim) if axis not in axes])
            continue
        rows = rows_of(x, axes)
        compared += len(rows)
        for name in ["min", "max", "any", "all", "var", "std", *(["argmin", "argmax"] if len(axes) == 1 else [])]:
            got = elements(getattr(x, name)(axes if len(axes) > 1 else axes[0]).tolist())
            assert [got[at] for at in rows] == pytest.approx([getattr(np, name)(row) for row in rows.values()], 1e-5)
        for ours, numpys in ALONG.values() if len(axes) == 1 else []:
            got = rows_of(ours(x, axes[0]), axes)
            assert got.keys() == rows.keys()
            for at, row in rows.items():
                np.testing.assert_allclose(got[at], numpys(np.array(row)), 1e-5, 1e-30)
        if len(axes) == 1:
            values, indices = (rows_of(part, axes) for part in sr.topk(x, 2, axes[0]))
            for at, row in rows.items():
                assert values[at] == sorted(row, reverse=True)[:2] == [row[index] for index in indices[at]]
    assert compared > 50


def test_empty_rows_give_each_reductions_identity():
    x = sr.asarray([[], [2.0]])
    first = {name: getattr(x, name)(1)[0].item() for name in [*REDUCTIONS, "argmin", "argmax"]}
    expected = [0, np.nan, 1, np.inf, -np.inf, False, True, np.nan, np.nan, -1, -1]
    np.testing.assert_array_equal(list(first.values()), expected)
    assert x.astype("i2").max(1).tolist() == [-(2**15), 2]
    assert sr.softmax(x, 1).tolist() == [[], [1]]
    assert sr.zeros((0, 3)).argmax().item() == -1


def test_a_parent_axis_goes_alone_only_with_its_rows_lined_up():
    for call in (X.sum, X.var, X.argmax, X.cumsum, lambda axis: sr.sort(X, axis), lambda axis: sr.softmax(X, axis)):
        with pytest.raises(ValueError, match="parent"):
            call(0)
    assert X.sum(axis=0, align="left").tolist() == [12, 7, 2]
    assert X.argmax(0, align="left").tolist() == [1, 2, 0]
    assert X[::-1].argmin(0, keepdims=True, align="left").tolist() == [[2, 2, 2]]
    deep = sr.stack([np.zeros((1, 2)), np.array([[1, -1], [5, 1]]), np.zeros((0, 2)), np.array([[0, 2], [1, 5]])])
    assert deep.argmax(0, align="left").tolist() == deep.to_padded(-9).numpy().argmax(0).tolist()
    assert X.mean(0, True, align="left").tolist() == [[4, 3.5, 2]]
    assert X.var(0, align="left", ddof=1).tolist()[:2] == [1, 12.5]
    assert sr.stack([[3, 1], [2, 4]], ragged=[1]).cumsum(0).tolist() == [[3, 1], [5, 5]]


def test_entries_on_the_axis_stay_only_where_elements_do():
    x = sr.asarray(np.arange(24.0).reshape(2, 3, 2, 2), meta={"all": 0}, affine=np.eye(4))
    x.meta.set("sample", ["a", "b"])
    x.meta.set("slice", [7, 8, 9], axis=1)
    for result in (x.cumsum(1), sr.softmax(x, 1)):
        assert (list(result.meta), result.spatial_axes) == (["all", "sample", "slice"], (1, 2, 3))
    for result in (sr.sort(x, 1), sr.topk(x, 2, 1)[1], x.argmax(1), x.std(1, ddof=1), x.max(1, keepdims=True)):
        assert (list(result.meta), result.affine) == (["all", "sample"], None)
    assert np.array_equal(x.var(0).affine, np.eye(4))
    assert list(x.argmax().meta) == ["all"]


def test_sorting_is_stable_in_both_directions_with_nan_the_largest():
    x = [0.0, np.nan, -0.0, -np.inf, 1.0, 0.0]
    assert sr.argsort(x).tolist() == [3, 0, 2, 5, 4, 1]
    assert sr.argsort(x, descending=True).tolist() == [1, 4, 0, 2, 5, 3]
    assert sr.topk(x, 2, largest=False)[1].tolist() == [3, 0]
    assert sr.topk(X, 0, 1)[0].tolist() == [[], [], []]
    with pytest.raises(ValueError, match="-1"):
        sr.topk(X, -1, 1)


def test_rows_of_every_length_are_as_accurate_as_numpy():
    lengths = [*range(70), 2048, 2049, 300_000, 5]
    rows = sr.from_lengths(np.random.default_rng(0).normal(1000, 1, sum(lengths)).astype("f"), lengths)
    assert rows.argmin(1).tolist()[1:] == [row.numpy().argmin() for row in rows[1:]]
    sums, variances, shares = rows.sum(1), rows.var(1), sr.softmax(rows, 1)
    for k in range(1, len(lengths)):
        row = rows[k].numpy().astype("d")
        np.testing.assert_allclose(sums[k], row.sum(), 1e-7)
        np.testing.assert_allclose(variances[k], row.var(), 1e-5, 1e-8)
        np.testing.assert_allclose(shares[k], softmax(row), 1e-6)
    constant = sr.full(3_000_000, 0.1, "f")
    assert (constant.var().item(), constant.mean().item()) == (0, np.float32(0.1))
    assert np.isnan(sr.softmax([[1, np.nan], [-np.inf, -np.inf]], 1).astype("f").numpy()).all()


@pytest.mark.parametrize("dtype", "?iefd")
def test_dense_products_equal_numpy(dtype):
    rng = np.random.default_rng(0)
    pairs = [
        ((3,), (3,)),
        ((2, 3), (3,)),
        ((3,), (4, 3, 2)),
        ((5, 1, 2, 3), (4, 3, 1)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 4)),
    ]
    for left, right in [*pairs, ((3, 90, 80), (80, 70))]:
        a, b = rng.integers(0, 3, left).astype(dtype), rng.integers(0, 3, right[::-1]).astype(dtype).T
        np.testing.assert_array_equal(sr.matmul(a, b).numpy(), a @ b, strict=True)


def test_ragged_products_equal_numpy_on_each_sample():
    rng = np.random.default_rng(0)
    samples = [rng.standard_normal((2, n, 4)).astype("f") for n in (3, 0, 1, 40, 3)]
    x, weights = sr.stack(samples), rng.standard_normal((4, 5))
    x.meta.set("id", list("abcde"))
    x.meta.set("feature", list("wxyz"), axis=3)
    cases = [
        lambda x: x @ weights,
        lambda x: x[..., ::-2, :] @ weights[:, 0],
        lambda x: weights.T @ x.mT,
        lambda x: x.mT @ x,
        lambda x: (x @ x[..., :1, :, :].mT) @ (x + 0).astype("d")[..., :2],
    ]
    for case in cases:
        result = case(x)
        assert list(result.meta["id"]) == list("abcde")
        for got, sample in zip(result, samples, strict=True):
            np.testing.assert_allclose(got.numpy(), case(sample), 1e-4, 1e-4, strict=True)
    assert "feature" not in (x @ weights).meta
    with pytest.raises(ValueError, match="lengths 1 and 3"):
        x[2:].mT @ np.ones((3, 2))
    with pytest.raises(ValueError, match="varies"):
        X @ np.ones(3)
    with pytest.raises(ValueError, match="axis"):
        X @ 2
