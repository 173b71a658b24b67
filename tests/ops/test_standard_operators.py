"""The rarer standard operators, at their edges. ONNX Runtime is the oracle, or NumPy where that lacks a case."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from test_operators import WEIGHTS, integers, length, listed, model_file, samples

import serrate as sr
from graphs import Graph, assert_same, check, load
from serrate import backend

rng = np.random.default_rng(1)
TYPES = [*"?bhiqBHIQefd", ml_dtypes.bfloat16]
ACTIVATIONS = "Celu Elu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Softsign ThresholdedRelu".split()  # noqa: SIM905

POINTWISE = {
    **{
        name: lambda g, x, name=name: getattr(g, name)(x) for name in [*ACTIVATIONS, "Atan", "Sinh", "Acosh", "Hardmax"]
    },
    "slopes": lambda g, x: g.PRelu(x, WEIGHTS[:, 0]),
    "bits": lambda g, x: g.BitwiseXor(g.BitwiseNot(integers(g, x)), 5),
    "shift": lambda g, x: g.BitShift(g.Cast(g.Abs(integers(g, x)), to=2), np.uint8(2), direction="LEFT"),
    "log of sum of exponentials": lambda g, x: g.ReduceLogSumExp(g.Mul(x, 100.0), [2], keepdims=0),
    "log of sum": lambda g, x: g.ReduceLogSum(g.Abs(x), [2]),
    "unit vectors": lambda g, x: g.LpNormalization(g.Relu(g.Sub(x, 1.0))),
    "standardised": lambda g, x: g.MeanVarianceNormalization(x, axes=[2]),
    "best channels": lambda g, x: g.TopK(g.Round(x), [4], outputs=2)[1],
    "one hot": lambda g, x: g.OneHot(integers(g, x), 7, [-1.0, 2.0]),
    "more channels": lambda g, x: g.Pad(x, [0, 0, 2, 0, 0, 3], mode="reflect"),
    "einsum": lambda g, x: g.Einsum(x, WEIGHTS, equation="bnc,cd->bnd"),
    "einsum into heads": lambda g, x: g.Einsum(x, WEIGHTS.reshape(6, 7, 10), equation="...c,chd->...hd"),
    "spectrum of each row": lambda g, x: g.DFT(g.Unsqueeze(x, [3]), 8, onesided=1),
    "perceptron": lambda g, x: g.MatMul(g.PRelu(g.Add(g.MatMul(g.Mish(x), WEIGHTS), WEIGHTS[0]), [0.2]), WEIGHTS.T / 9),
}

ROW_MIXING = {
    "nearest": lambda g, x: g.TopK(x, g.Min(listed(g, length(g, x)), [3]), axis=1, largest=0, outputs=2)[1],
    "positive": lambda g, x: g.NonZero(g.Relu(x)),
    "longer": lambda g, x: g.Pad(x, listed(g, 0, length(g, x), -1, 0, 1, 0), 2.0),
    "window": lambda g, x: g.CenterCropPad(x, [4, 3], axes=[-2, 2]),
    "identity": lambda g, x: g.EyeLike(g.Squeeze(x, [0]), k=-1, dtype=7),
    "reversed": lambda g, x: g.ReverseSequence(x, listed(g, g.Div(length(g, x), 2)), batch_axis=0, time_axis=1),
    "kept rows": lambda g, x: g.Compress(x, g.Greater(g.ReduceSum(x, [0, 2], keepdims=0), 0.0), axis=1),
    "frames": lambda g, x: g.STFT(g.Reshape(x, [1, -1, 1]), 2, g.HannWindow(5), 5),
    "loss": lambda g, x: g.SoftmaxCrossEntropyLoss(g.Squeeze(x, [0]), g.ArgMin(g.Squeeze(x, [0]), axis=1, keepdims=0)),
}


def run(operator, *inputs, outputs=1, opset=26, domain="", **attributes):
    """One node, with every length symbolic."""
    g = Graph(opset)
    arrays = {f"x{k}": np.asarray(value) for k, value in enumerate(inputs) if value is not None}
    names = [f"x{k}" if value is not None else "" for k, value in enumerate(inputs)]
    for name, array in arrays.items():
        g.input(name, [None] * array.ndim, array.dtype)
    results = getattr(g, operator)(*names, outputs=outputs, domain=domain, **attributes)
    results = load(g.file(**{f"y{k}": y for k, y in enumerate(np.atleast_1d(results).tolist())})).run(arrays)
    return np.asarray(results["y0"]) if outputs == 1 else [np.asarray(results[f"y{k}"]) for k in range(outputs)]


@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise_layers_run_packed_over_points(name):
    explanation = check(model_file(POINTWISE[name]), samples(), tolerance=1e-4).explain()
    assert "# packed" in explanation and "# per sample" not in explanation


def test_pointwise_layers_run_packed_over_pixels():
    g = Graph(20)
    y = g.HardSwish(g.Add(g.MatMul(g.input("x", ["batch", "h", "w", 6]), WEIGHTS), WEIGHTS[0]))
    y = g.Einsum(g.PRelu(g.LayerNormalization(y, WEIGHTS[1]), WEIGHTS[2]), WEIGHTS, equation="bhwd,cd->bhwc")
    images = [{"x": rng.standard_normal((1, h, w, 6)).astype("f")} for h, w in [(3, 4), (1, 9), (5, 2)]]
    explanation = check(g.file(y=g.LpNormalization(y)), images, tolerance=1e-4).explain()
    assert "# packed" in explanation and "# per sample" not in explanation


@pytest.mark.parametrize("name", ROW_MIXING)
def test_operators_that_mix_rows_see_one_sample_at_a_time(name):
    check(model_file(ROW_MIXING[name]), samples(), tolerance=1e-4)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "Swish"])
def test_activations_keep_their_precision_and_nan(name):
    x = np.concatenate([np.geomspace(1e-4, 60, 600), -np.geomspace(1e-4, 60, 600), [0, np.nan]]).astype("f")
    with np.errstate(invalid="ignore"):
        expected = ReferenceEvaluator(onnx.helper.make_node(name, ["x"], ["y"])).run(None, {"x": x.astype("d")})[0]
    for dtype, tolerance in [("d", 1e-6), ("f", 2e-5), ("e", 4e-2)]:
        got = run(name, x.astype(dtype))
        assert got.dtype == dtype and np.isnan(got[-1]) == (name not in ("Shrink", "ThresholdedRelu"))
        np.testing.assert_allclose(got[:-1], expected[:-1], rtol=tolerance, atol=1e-3 if dtype == "e" else 1e-7)


@pytest.mark.parametrize(("axis", "placement"), [(-1, "# packed"), (1, "# per sample")])
def test_log_cumsum_exp_runs_packed_unless_it_runs_down_the_rows(axis, placement):
    source = model_file(lambda g, x: g.LogCumSumExp(x, axis=axis), opset=29)
    model, reference, batch = load(source), ReferenceEvaluator(source), samples((3, 0, 1, 19))
    assert placement in model.explain()
    mapped = model.map({"x": sr.stack([sample["x"] for sample in batch])})["y"]
    for got, sample in zip(mapped, batch, strict=True):
        assert_same(got, reference.run(None, sample)[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [("d", 1e-14), ("f", 1e-6), ("e", 1e-3), (ml_dtypes.bfloat16, 1e-2)])
def test_log_cumsum_exp_neither_overflows_nor_stalls(dtype, tolerance):
    edges = np.array(list(itertools.product([-np.inf, -1000, 0.5, 1000, np.inf, np.nan], repeat=3))).T
    for x in [edges, np.zeros(5000)]:
        with np.errstate(invalid="ignore"):
            expected = np.logaddexp.accumulate(x)
        got = run("LogCumSumExp", x.astype(dtype), opset=29)
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype("d"), expected, rtol=tolerance)


@pytest.mark.parametrize(("x", "axis", "cause"), [(1.0, 0, "axis"), ([1.0], 1, "axis"), ([1], 0, "expected floats")])
def test_log_cumsum_exp_needs_floats_and_an_axis(x, axis, cause):
    with pytest.raises(sr.ModelError, match=cause):
        run("LogCumSumExp", x, axis=axis, opset=29)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_cut_first_and_may_be_longer_than_the_axis(mode):
    for dtype in TYPES * 4:
        x = rng.integers(0, 99, rng.integers(3, 6, rng.integers(1, 4))).astype(dtype)
        pads = rng.choice([-1, 0, 0, 1, 2, 11], (2, x.ndim))
        kept = x[tuple(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(pads.T, x.shape, strict=True))]
        assert_same(run("Pad", x, pads.ravel(), mode=mode), np.pad(kept, np.maximum(pads.T, 0), mode))


def test_an_empty_axis_takes_only_a_constant_border():
    assert run("Pad", np.zeros((0, 2), "f"), [1, 0, 0, 0], np.float32(3)).tolist() == [[3, 3]]
    with pytest.raises(sr.ModelError, match="no elements to pad with"):
        run("Pad", np.zeros((0, 2), "f"), [1, 0, 0, 0], mode="edge")


@pytest.mark.parametrize("dtype", TYPES)
def test_selections_take_every_type(dtype):
    for shape in [(4, 9, 2), (2, 0, 3)]:
        x = rng.integers(0, 2, shape).astype(dtype)
        assert_same(run("NonZero", x), np.array(np.nonzero(x)))
        for axis in [None, -1]:
            expected = np.unique(x.astype("d"), True, True, True, axis=axis)
            for got, wanted in zip(run("Unique", x, axis=axis, outputs=4), expected, strict=True):
                np.testing.assert_array_equal(got.astype("d").ravel(), wanted.ravel())


def test_unsorted_unique_keeps_the_order_of_arrival():
    results = run("Unique", np.array([2, np.nan, -0.0, 2, 0, np.nan]), sorted=0, outputs=4)
    np.testing.assert_equal(results, [[2, np.nan, 0], [0, 1, 2], [0, 1, 2, 0, 2, 1], [2, 2, 2]])


@pytest.mark.parametrize(
    "equation",
    "ij ji ii ii->i iji->j ij-> ij,jk ij,kl i,i ,i ij,ij->i bij,bjk->kib ijk,kjl->li ij,jk,kl->il i,i,i "  # noqa: SIM905
    "...ij,...jk ...i,i->... i...,j...->j...i iJ,Jk ii,ij->j ijk,jl,lk".split(),
)
def test_einsum_equals_numpy(equation):
    for dtype, smallest in [("f", 2), ("d", 0), ("i", 1)]:
        sizes = {letter: rng.integers(smallest, 4) for letter in "bijJkl."}
        terms = equation.split("->")[0].replace("...", "..").split(",")
        operands = [rng.integers(-3, 4, [sizes[letter] for letter in term]).astype(dtype) for term in terms]
        assert_same(run("Einsum", *operands, equation=equation), np.einsum(equation, *operands).astype(dtype))


def test_einsum_broadcasts_lengths_of_one():
    a, b = rng.standard_normal((1, 2, 1, 3)), rng.standard_normal((4, 1, 5, 3))
    assert_same(run("Einsum", a, b, equation="bijk,bijk->b"), (a * b).sum((1, 2, 3)))


@pytest.mark.parametrize("size", [1, 2, 7, 12, 29, 400, 1009, 100003])
def test_fourier_transforms_of_any_length_equal_numpy(size):
    def parts(z):
        return np.stack([z.real, z.imag], -1)

    z = rng.standard_normal((2, size, 2)) + 1j * rng.standard_normal((2, size, 2))
    for n in [size, size // 2 + 1] if size < 2000 else [size]:
        assert_same(run("DFT", parts(z), n, 1), parts(np.fft.fft(z, n, 1)), 1e-9)
        assert_same(run("DFT", parts(z), n + 3, -3, inverse=1), parts(np.fft.ifft(z, n + 3, 1)), 1e-9)
        assert_same(run("DFT", z.real[..., None], n, 1, onesided=1), parts(np.fft.rfft(z.real, n, 1)), 1e-9)
        assert_same(run("DFT", parts(z), n, 1, onesided=1, inverse=1), np.fft.irfft(z, n, 1)[..., None], 1e-9)


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_equals_onnx_runtime(centred):
    g = Graph()
    boxes, scores = g.input("boxes", [2, "n", 4]), g.input("scores", [2, 3, "n"])
    source = g.file(y=g.NonMaxSuppression(boxes, scores, [9], [0.3], [0.2], center_point_box=centred))
    check(source, [{"boxes": rng.random((2, n, 4), "f"), "scores": rng.random((2, 3, n), "f")} for n in (1, 60, 8)])


def test_grams_are_counted_and_weighed_as_in_onnx_runtime():
    for mode, shortest in itertools.product(["TF", "IDF", "TFIDF"], [1, 2]):
        g = Graph()
        pool = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 1, 0], "ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 3, 2]}
        sizes = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": 2}
        y = g.TfIdfVectorizer(g.input("x", [2, "n"], "int32"), mode=mode, weights=[1.0, 2, 3, 4, 5], **pool, **sizes)
        check(g.file(y=y), [{"x": rng.integers(0, 3, (2, n), "i")} for n in (1, 30)])


def test_labels_match_nan_and_the_last_of_equal_keys():
    table = {"keys_floats": [1.0, np.nan, 1.0], "values_int64s": [5, 6, 7], "domain": "ai.onnx.ml"}
    assert run("LabelEncoder", np.array([np.nan, 1, 2], "f"), **table).tolist() == [6, 7, -1]


def test_a_tree_with_a_cycle_is_an_error():
    tensor = onnx.numpy_helper.from_array
    ways = {f"nodes_{name}": [0] for name in ["featureids", "truenodeids", "trueleafs", "falsenodeids"]}
    tree = {"nodes_splits": tensor(np.ones(1)), "nodes_modes": tensor(np.zeros(1, "B")), "nodes_falseleafs": [1]}
    tree |= {"leaf_weights": tensor(np.full(1, 4.0)), "leaf_targetids": [0], "tree_roots": [0], "n_targets": 1}
    assert run("TreeEnsemble", [[2.0]], domain="ai.onnx.ml", **tree, **ways).tolist() == [[4]]
    with pytest.raises(sr.ModelError, match="cycle"):
        run("TreeEnsemble", [[0.0]], domain="ai.onnx.ml", **tree, **ways)


def test_a_length_wraps_as_an_int32_and_still_folds_where_it_fits():
    g = Graph()
    x = g.input("x", ["n"])
    narrow = g.Cast(g.Shape(x), to=6)
    wrapped = g.Cast(g.Mul(g.Shape(x), 2**31 - 1), to=6), g.Mul(narrow, np.int32(2**30))
    results = {f"y{k}": g.Cast(value, to=7) for k, value in enumerate(wrapped)}
    model = check(g.file(**results, z=g.Expand(1.0, g.Cast(narrow, to=7))), [{"x": np.ones(n, "f")} for n in (1, 3, 6)])
    assert model.outputs[2].shape == ("n",)


def test_an_integer_exponent_is_not_rounded():
    assert run("Pow", np.float32(-1), [2**24 + 1, 2**40]).tolist() == [-1, 1]
    assert run("Pow", np.float16(-1), np.int16(2049)) == -1
    assert run("Pow", np.int32(2), 2**32) == 0


def test_dropout_may_learn_at_run_time_that_it_is_off():
    assert run("Dropout", [1.0, 2.0], 0.5, False).tolist() == [1, 2]


X = np.ones((2, 3), "f")
BAD = [
    ("TopK", [X, [4]], {}, "cannot take 4"),
    ("TopK", [X, [-1]], {}, "expected k"),
    ("Pad", [X, [0, 0, 0]], {}, "number of pads"),
    ("Pad", [X, [0, -2, 0, -2]], {}, "cut off more"),
    ("Pad", [X, [0, 0, 0, 0]], {"mode": "mirror"}, "reflect"),
    ("Einsum", [X, X], {"equation": "ij,jk"}, "broadcast"),
    ("Einsum", [X, X.T], {"equation": "ij,ij"}, "broadcast"),
    ("Einsum", [X], {"equation": "ijk"}, "does not name"),
    ("Einsum", [X], {"equation": "ij->k"}, "each letter"),
    ("Einsum", [X], {"equation": "ii"}, "diagonal"),
    ("PRelu", [X[:1], X], {}, "slopes"),
    ("Clip", [X, X], {}, "reshape"),
    ("Gemm", [X[:1], X.T, X[:, :2]], {}, "reshape"),
    ("OneHot", [[1], -2, [0, 1]], {}, "expected depth"),
    ("Compress", [X, [False, False, True]], {"axis": 0}, "out of range"),
    ("ReverseSequence", [X, [1, 3, 1]], {}, "cannot reverse 3"),
    ("NegativeLogLikelihoodLoss", [X, [0, 3]], {}, "out of range"),
    ("NegativeLogLikelihoodLoss", [X, [0]], {}, "reshape"),
    ("NonMaxSuppression", [X[None], X[None]], {}, "expected boxes"),
    ("STFT", [X[..., None], 1, None, 4], {}, "shorter than a frame"),
    ("DFT", [X], {}, "last axis"),
    ("MelWeightMatrix", [2, 8, 100, 0.0, 90.0], {}, "half the sample rate"),
    ("BitCast", [X], {"to": 7}, "differ in size"),
    ("Dropout", [X, 1.0, True], {}, "ratios that are negative, or 1 or more"),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes", "message"), BAD)
def test_bad_operands_are_errors_that_name_the_node(operator, inputs, attributes, message):
    with pytest.raises(sr.ModelError, match=f"{operator}.*{message}"):
        run(operator, *inputs, **attributes)
    node = onnx.helper.make_node(
        operator, ["" if x is None else f"x{k}" for k, x in enumerate(inputs)], ["y"], **attributes
    )
    with pytest.raises(sr.ModelError, match=message):
        backend.run_node(node, [x for x in inputs if x is not None])
