"""What opsets 27 to 29 add, with the lengths left open, and scikit-learn's numeric operators."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from scipy import special

import serrate as sr
from graphs import Graph, assert_same, check, load, planned

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def attention(g, x):
    part = g.Slice(x, [0], [4], [2])
    decay, beta = g.Neg(g.Abs(g.Slice(x, [0], [2], [2]))), g.Sigmoid(g.Slice(x, [0], [1], [2]))
    return g.LinearAttention(x, part, g.Neg(part), "", decay, beta, q_num_heads=4, kv_num_heads=2, outputs=3)


def experts(g, x):
    rows = g.Squeeze(x, [0])
    return [g.GroupedMatMul(rows, floats(8, 5, 8), g.TopK(rows, [2], outputs=2)[1], floats(8, 5), transB=1)]


LAYERS = {
    "linear attention": attention,
    "experts": experts,
    "causal convolution": lambda g, x: g.CausalConvWithState(
        g.Transpose(x, perm=[0, 2, 1]), floats(8, 1, 3), floats(8), dilation=2, activation="silu", outputs=2
    ),
    "gates": lambda g, x: [g.SwiGLU(x, g.Expm1(x), alpha=0.5), g.GeGLU(x, g.Log1p(g.Abs(x)))],
    "mean": lambda g, x: [
        g.ScatterElements(floats(1, 2, 8), g.Cast(g.Less(x, 0.0), to=7), x, axis=1, reduction="mean")
    ],
}


@pytest.mark.parametrize("name", LAYERS)
def test_map_equals_the_reference_on_each_sample(name):
    g = Graph(29)
    proto = g.proto(**{f"y{k}": y for k, y in enumerate(LAYERS[name](g, g.input("x", ["b", "n", 8])))})
    samples = [floats(1, n, 8) for n in (3, 1, 7)]
    results = load(proto.SerializeToString()).map({"x": sr.stack(samples)})
    for index, x in enumerate(samples):
        for result, expected in zip(results.values(), ReferenceEvaluator(proto).run(None, {"x": x}), strict=True):
            assert_same(result[index], expected, 1e-4)


@pytest.mark.parametrize("group", [-1, 2])
def test_a_group_that_does_not_exist_is_refused(group):
    g = Graph(29)
    model = load(g.file(y=g.GroupedMatMul(g.input("x", [1, 3]), floats(2, 3, 4), [[group]])))
    with pytest.raises(sr.ModelError, match=f"group {group} is out of range"):
        model.run({"x": floats(1, 3)})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_spelt_out", [False, True])
def test_a_log_softmax_near_zero_keeps_its_digits(dtype, is_spelt_out):
    g = Graph()
    x = g.input("x", ["b", "n"], dtype)
    shifted = g.Sub(x, g.ReduceMax(x, [1]))
    model = load(g.file(y=g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), [1]))) if is_spelt_out else g.LogSoftmax(x)))
    assert "log_softmax" in planned(model)
    for length in (1, 2, 16, 17, 1100):
        rows = floats(8, length).astype(dtype) - np.array([5, 10, 15, 20, 30, 60, 30, 30], dtype)[:, None]
        rows[:, length // 2] = 0
        rows[6, 0], rows[7] = 0, rows[7] + 3
        wide = rows.astype("d") - rows.max(1, keepdims=True)
        excess = np.exp(np.sort(wide)[:, :-1]).sum(1, keepdims=True)
        np.testing.assert_allclose(model.run({"x": rows})["y"], wide - np.log1p(excess), rtol=1e-5)
    edges = np.array([[0, -np.inf], [-np.inf, -np.inf], [np.nan, 0], [np.inf, 0]], dtype)
    with np.errstate(invalid="ignore"):
        shifted = edges - edges.max(1, keepdims=True)
    np.testing.assert_array_equal(model.run({"x": edges})["y"], shifted - special.logsumexp(shifted, 1, keepdims=True))


FOUR = [1.0, -2.0, 0.5, 3.0]
LINEAR = {"coefficients": floats(12).tolist(), "intercepts": FOUR[:3]}
ESTIMATORS = [
    ("Scaler", {"offset": FOUR, "scale": FOUR[::-1]}),
    *[("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")],
    ("Imputer", {"imputed_value_floats": FOUR, "replaced_value_float": 0.0}),
    ("Imputer", {"imputed_value_floats": [7.0], "replaced_value_float": np.nan}),
    ("LinearRegressor", {**LINEAR, "targets": 3}),
    *[
        ("LinearClassifier", {**LINEAR, "classlabels_ints": [7, 3, 5], "post_transform": transform, "outputs": 2})
        for transform in ("NONE", "SOFTMAX", "LOGISTIC")
    ],
    ("OneHotEncoder", {"cats_int64s": [2, 0, -1]}),
    *[("FeatureVectorizer", {"inputdimensions": [width]}) for width in (3, 6)],
]


@pytest.mark.parametrize(("operator", "attributes"), ESTIMATORS)
def test_an_estimator_equals_onnx_runtime(operator, attributes):
    g = Graph()
    results = getattr(g, operator)(g.input("x", ["n", 4]), domain="ai.onnx.ml", **attributes)
    proto = g.proto(**dict(zip("yz", [results] if isinstance(results, str) else results, strict=False)))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    samples = [3 * floats(n, 4) for n in (1, 5)]
    samples[1][0], samples[1][1, 1] = 0, np.nan if operator == "Imputer" else -9
    check(proto.SerializeToString(), [{"x": x} for x in samples])
