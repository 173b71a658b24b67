"""Elementwise maths: NumPy's values and types, on each sample alone, with the metadata following."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from nested_lists import elements, map_lists, random_view, record_at

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = "?bhiqBHIQefd"
UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_invert ceil conj cos cosh exp expm1 floor imag isfinite isinf isnan
    log log10 log1p log2 logical_not negative positive real reciprocal round sign signbit sin sinh sqrt square tan
    tanh trunc
"""
BINARY = """
    add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal
    floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor maximum
    minimum multiply nextafter not_equal pow remainder subtract
"""
OPERATORS = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le eq ne gt ge"
X = sr.asarray([[3, 1, 2], [5], [4, 6]])


def values(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 1, -1, 0.5, 2.5, -3.5, 0.1, 7, 1e-3, 100, -3e4, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo("q" if dtype == "?" else dtype)
    return np.array([0, 1, -1, 2, -3, 7, 64, limits.min, limits.max - 1 & 2**63 - 1, limits.max & 2**63 - 1]).astype(
        dtype
    )


def assert_like_numpy(ours, numpys, *arguments):
    try:
        expected = np.asarray(numpys(*arguments))
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(kind for kind in (TypeError, ValueError, OverflowError) if isinstance(error, kind))
        with pytest.raises(kind):
            ours(*arguments)
        return
    got = ours(*arguments).numpy()
    note = f"{[getattr(argument, 'dtype', argument) for argument in arguments]}"
    if expected.dtype.kind != "f" or numpys is np.nextafter:
        np.testing.assert_array_equal(got, expected, note, strict=True)
    else:
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(got, expected, 6 * limits.eps, limits.tiny, err_msg=note, strict=True)


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_functions_equal_numpy_on_every_type(name):
    for dtype in TYPES:
        x = np.tile(values(dtype), 3)
        if name == "reciprocal" and x.dtype.kind != "f":
            x = x[x != 0]  # NumPy's result there depends on the processor.
        for view in (x, x[::-2]):
            assert_like_numpy(getattr(sr, name), getattr(np, name), view)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_functions_equal_numpy_on_every_pair_of_types(name):
    for first, second in itertools.product(TYPES, TYPES):
        a, b = values(first)[:, None], values(second)
        for right in (b, b[b >= 0]):
            assert_like_numpy(getattr(sr, name), getattr(np, name), a, right)


@pytest.mark.parametrize(
    "name", ["add", "subtract", "divide", "floor_divide", "pow", "less", "equal", "atan2", "maximum"]
)
def test_python_numbers_take_the_type_of_the_tensor(name):
    for dtype, number in itertools.product(TYPES, [True, 2, -1, 300, 2**63, 0.5]):
        if dtype == "?" and number == 2**63:
            continue  # NumPy cannot compare these two.
        assert_like_numpy(getattr(sr, name), getattr(np, name), values(dtype), number)
        assert_like_numpy(getattr(sr, name), getattr(np, name), number, values(dtype))


def test_bfloat16_computes_in_float32():
    x = np.array([1, 2.5, -3], ml_dtypes.bfloat16)
    assert np.array_equal((sr.exp(x) * 2 + x).numpy(), np.exp(x) * x.dtype.type(2) + x)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "lshift",
        "rshift",
        "and_",
        "or_",
        "xor",
        "lt",
        "le",
        "eq",
        "ne",
        "gt",
        "ge",
    ],
)
def test_operators_work_from_either_side(name):
    function = getattr(operator, name)
    for other in (2, np.int64(2), np.array([2]), [2]):
        assert function(X, other).tolist() == map_lists(lambda value: function(value, 2), X.tolist())
        assert function(other, X).tolist() == map_lists(lambda value: function(2, value), X.tolist())


def test_unary_operators_and_what_is_no_operand():
    assert [result[1].tolist() for result in (-X, +X, ~X, abs(-X))] == [[-5], [5], [-6], [5]]
    assert (5 in X, 7 in X, X == "text", X != None) == (True, False, False, True)  # noqa: E711
    assert (sr.ones(1, "f") * 10**20).tolist() == [np.float32(1e20)]
    assert [part[0].tolist() for part in (*divmod(X, 2), *divmod(7, X))] == [[1, 0, 1], [1, 1, 0], [2, 7, 3], [1, 0, 1]]
    assert (round(X.mean()), round(X.var(), 1), f"{X.mean():.2f}", f"{X}") == (4, 2.9, "3.50", str(X))
    assert np.clip(X, 2, 4).tolist() == [[3, 2, 2], [4], [4, 4]]
    assert "abcdef"[X.argmax()] == "f"
    with pytest.raises(TypeError):
        X + "text"
    with pytest.raises(TypeError):
        hash(X)


@pytest.mark.parametrize("seed", range(8))
def test_random_views_broadcast_and_keep_each_elements_record(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        x = random_view(rng)
        x.meta.set("row", list(range(len(x))))
        per_sample = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
        before = elements(x.tolist())
        results = {
            "own": sr.where(x % 2 == 0, x * 2.5, -x) + per_sample,
            "numpy": np.add(sr.where(x % 2 == 0, np.multiply(x, 2.5), np.negative(x)), per_sample),
        }
        for result in results.values():
            assert elements(result.tolist()) == {at: (-v if v % 2 else v * 2.5) + at[0] for at, v in before.items()}
            assert all(record_at(result, "row", at) == at[0] for at in before)
        assert (x - x.copy()).tolist() == map_lists(lambda _: 0, x.tolist())


def test_rows_of_one_broadcast_and_other_lengths_must_agree():
    assert (X + sr.asarray([[10], [1, 2], [0, 1]])).tolist() == [[13, 11, 12], [6, 7], [4, 7]]
    assert (X - X.max(1, keepdims=True)).tolist() == [[0, -2, -1], [0], [-2, 0]]
    with pytest.raises(ValueError, match=r"2 and 3|3 and 2"):
        X + np.arange(3)


def test_large_and_transposed_operands_equal_numpy():
    rng = np.random.default_rng(0)
    for shape in [(300, 500), (70000, 3), (3, 70000), (9, 130, 67)]:
        a, b = rng.random(shape, "f"), rng.integers(0, 9, shape[::-1], "i2").T
        assert np.array_equal(sr.add(a, b), a + b)
        assert np.array_equal(sr.multiply(a.T, a[..., 0, None].T), a.T * a[..., 0, None].T)
        assert np.array_equal(sr.asarray(a).T[::-1].copy(), a.T[::-1])
        assert np.array_equal(sr.exp(a.T), sr.exp(a).T)


def test_operands_join_their_metadata_and_need_one_grid():
    grid = np.diag([1.0, 2, 3, 1])
    a = sr.asarray(np.ones((2, 2, 2)), meta={"id": 1, "site": "a"}, affine=grid)
    b = sr.asarray(np.ones((2, 2, 2)), meta={"id": 1, "site": "b", "age": 3})
    for result in (a + b, np.hypot(b, a), sr.where(a > 0, 1, b), sr.clip(b, a, 5)):
        assert dict(result.meta) == {"id": 1, "age": 3}
        assert np.array_equal(result.affine, grid)
    (a * 2).meta["id"] = 2
    assert a.meta["id"] == 1
    with pytest.raises(ValueError, match="grid"):
        a + a.flip(0)


def test_operators_in_place_write_through_views_or_change_nothing():
    memory = np.arange(6, dtype="f")
    x = sr.from_lengths(memory, [4, 2])
    x += x.flip(1)
    x[1] *= 2
    assert memory.tolist() == [3, 3, 3, 3, 18, 18]
    whole = sr.asarray([[1], [2, 3]])
    for other, error in [(0.5, TypeError), ([[1, 2], [1, 2]], ValueError), (np.ones((2, 2, 1), int), ValueError)]:
        with pytest.raises(error):
            whole += other
    assert whole.tolist() == [[1], [2, 3]]


def test_numpys_ufuncs_in_their_other_forms():
    assert [part.tolist() for part in np.divmod(X, 2)] == [[[1, 0, 1], [2], [2, 3]], [[1, 1, 0], [1], [0, 0]]]
    assert np.cbrt(X**3, dtype="f")[2].tolist() == pytest.approx([4, 6])
    target = sr.zeros_like(X)
    assert np.negative(X, out=target) is target
    assert target.tolist() == (-X).tolist()
    array = np.ones(3, int)
    array += X[0]
    assert (array.tolist(), np.maximum.accumulate(X[0]).tolist(), (array @ X[0]).item()) == ([4, 2, 3], [3, 3, 3], 20)
    with pytest.raises(ValueError, match="varies"):
        np.add.reduce(X)


def test_clip_takes_open_and_loose_bounds():
    small = np.array([0, 100, 255], "u1")
    for bounds in [(None, 7), (7, None), (-5, 1000), (200, 50), (0.5, 99.5), (None, None)]:
        assert_like_numpy(sr.clip, np.clip, small, *bounds)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("zeros", [(2, 0, 3)]),
        ("ones", [4, "i1"]),
        ("full", [(2, 2), 1.5]),
        ("full", [(2, 2), [1, 2], "f"]),
        ("full", [2, 300, "u1"]),
        ("full_like", [np.ones(2, "i2"), 2.7]),
        ("eye", [3, 4, 1]),
        ("eye", [2, None, -5, "?"]),
        ("arange", [5]),
        ("arange", [7, -3, -4]),
        ("arange", [3, 1]),
        ("arange", [0.1, 1, 0.1]),
        ("linspace", [-1, 2, 7]),
        ("linspace", [3, 9, 1]),
        ("linspace", [0, 1, -1]),
        ("zeros", [-1]),
        ("ones", [(2**40, 2**40)]),
    ],
)
def test_creation_functions_equal_numpy(name, arguments):
    assert_like_numpy(getattr(sr, name), getattr(np, name), *arguments)
