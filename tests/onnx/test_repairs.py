"""Files that break the standard in ways that ONNX Runtime forgives."""

import numpy as np
import pytest
from onnx import numpy_helper, parser

import serrate as sr
from graphs import assert_same, load, oracle

rng = np.random.default_rng(0)
X = rng.standard_normal((2, 2, 1, 5), np.float32)
WORDS = np.array(["a", "b"], object)


def sloppy(nodes, *weights, opset=18, constants="", inputs=""):
    text = f"""<ir_version: 8, opset_import: ["" : {opset}, "other" : 1]>
        g (float[n, 2, 1, 5] x {inputs}) => (y) {f"<{constants}>" if constants else ""} {{ {nodes} }}"""
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights)
    return model.SerializeToString()


KERNEL = ("w", rng.standard_normal((3, 2, 1, 2), np.float32))
# The file, and a word of its repair.
FORGIVEN = {
    "two initializers": (sloppy("y = Add(x, w)", ("w", np.float32(1)), ("w", np.float32(2))), "defined again"),
    "two defaults": (
        sloppy("y = Add(x, w)", ("w", np.float32(1)), ("w", np.float32(2)), inputs=", float w"),
        "defined again",
    ),
    "a node too": (sloppy("w = Constant<value = float {3}>() y = Add(x, w)", ("w", np.float32(1))), "defined again"),
    "unread strings": (sloppy("y = Neg(x)", ("s", WORDS)), 'weight "s"'),
    "unread default strings": (sloppy("y = Neg(x)", ("s", WORDS), inputs=", string[2] s"), 'weight "s"'),
    "an unread constant": (sloppy('s = Constant<value = string[1] {"a"}>() y = Neg(x)'), "no output needs"),
    "unread nodes": (sloppy("s = Cast<to = 8>(x) t = Identity(s) y = Neg(x)"), "no output needs"),
    "a convolution's auto_pad": (sloppy('y = Conv<auto_pad = "", pads = [0, 1, 0, 1]>(x, w)', KERNEL), "auto_pad"),
    "a pool's auto_pad": (sloppy('y = MaxPool<auto_pad = "", kernel_shape = [1, 2]>(x)'), "auto_pad"),
    "a tool's note": (sloppy("y = Neg<__note = 1>(x)"), "ignored"),
    "reduced twice": (sloppy("y = ReduceSum<keepdims = 0>(x, a)", constants="int64[2] a = {1, -3}"), "twice"),
    "in an attribute": (sloppy("y = ReduceLogSumExp<axes = [3, 0, 3]>(x)", opset=13), "twice"),
    "squeezed twice": (sloppy("y = Squeeze(x, a)", constants="int64[2] a = {2, 2}"), "twice"),
    "an old opset": (sloppy("a = Conv(x, w) y = Relu(a)", KERNEL, opset=6), "opset 6"),
}
WITHDRAWN = [
    "Affine<alpha = 2.0, beta = 1.0>(x)",
    "Crop<border = [1, 0, 2, 0]>(x)",
    "Crop<border = [1, 0, 0, 0], scale = [1, 3]>(x)",
    "DynamicSlice(x, start, end)",
    "ImageScaler<scale = 2.0, bias = [1.0, 2.0]>(x)",
    "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
    "Scale<scale = 2.0>(x)",
    "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
]
BOUNDS = "int64[1] start = {1}, int64[1] end = {2}"
CASES = FORGIVEN | {node: (sloppy(f"y = {node}", opset=8, constants=BOUNDS), "withdrawn") for node in WITHDRAWN}


@pytest.mark.parametrize("name", CASES)
def test_each_gives_what_onnx_runtime_does_and_is_listed(name):
    file, word = CASES[name]
    model = load(file)
    assert_same(model.run({"x": X})["y"], oracle(file)({"x": X})["y"])
    assert [word in repair for repair in model.repairs] == [True]
    with pytest.raises(sr.ModelError, match=f"(?s)strict.*{word}"):
        load(file, strict=True)


@pytest.mark.parametrize("name", FORGIVEN)
def test_a_converted_file_needs_no_repair(name, tmp_path, command):
    (tmp_path / "a.onnx").write_bytes(FORGIVEN[name][0])
    command("convert", "a.onnx", "-o", "b.onnx")
    assert_same(load(tmp_path / "b.onnx", strict=True).run({"x": X})["y"], oracle(FORGIVEN[name][0])({"x": X})["y"])


def test_unknown_nodes_that_nothing_reads_go_from_branches_too():
    file = sloppy(
        """a = other.Levitate(x, s) b = Neg(a)
        y = If(c) <then_branch = t () => (p) { q = other.Levitate(b) p = Neg(x) }, else_branch = e () => (x) {}>""",
        ("s", WORDS),
        inputs=", bool c",
    )
    model = load(file)
    assert len(model.repairs) == 3 and np.array_equal(model.run({"x": X, "c": True})["y"], -X)


@pytest.mark.parametrize("settings", ["across_channels = 0", "across_channels = 1", "normalize_variance = 0"])
def test_the_first_mean_variance_normalization_has_flags(settings):
    file = sloppy(f"y = MeanVarianceNormalization<{settings}>(x)", opset=8)
    assert_same(load(file).run({"x": X})["y"], oracle(file)({"x": X})["y"], 1e-4)


def test_a_batch_norm_that_is_marked_as_not_spatial_may_have_a_number_for_each_channel():
    files = [
        sloppy(f"y = BatchNormalization<spatial = {flag}>(x, p, p, p, p)", ("p", np.float32([1, 2])), opset=8)
        for flag in (0, 1)
    ]
    assert_same(load(files[0]).run({"x": X})["y"], oracle(files[1])({"x": X})["y"])
    assert len(load(files[0]).repairs) == 1


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (sloppy("y = Gather(s, x)", ("s", WORDS)), "weights of element type string"),
        (sloppy('s = Constant<value = string[1] {"a"}>() y = Shape(s)'), "weights of element type string"),
        (sloppy("y = StringNormalizer(x)"), "operator StringNormalizer"),
        (sloppy("y = ai.onnx.ml.TreeEnsembleRegressor(x)"), "operator ai.onnx.ml::TreeEnsembleRegressor"),
        (sloppy("y = ai.onnx.ml.SVMRegressor(x)"), "operator ai.onnx.ml::SVMRegressor"),
        (sloppy("y = Add(x, x)", opset=6), r"opset 6 \(the oldest is 7\)"),
        (sloppy("w = Neg(x) y = Add(x, w)", ("w", np.float32(1))), "defined twice"),
        (sloppy("y = Unsqueeze(x, a)", constants="int64[2] a = {1, 1}"), "given twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_needed_or_ambiguous_is_refused_by_name(file, message):
    with pytest.raises(sr.ModelError, match=message):
        load(file)
