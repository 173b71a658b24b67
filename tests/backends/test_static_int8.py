"""Statically quantised files keep their values in bytes on the CPU, and compute what ONNX Runtime does."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import serrate as sr
from graphs import Graph, load, oracle, planned

BYTES = ["uint8", "int8"]


class Quantised(Graph):
    def __init__(self, dtype="uint8", seed=0):
        super().__init__(21)
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def steps(self, scale=0.03, *shape):
        zero = np.asarray(self.rng.integers(100, 150, shape) + np.iinfo(self.dtype).min, self.dtype)
        return self.weight(np.asarray(self.rng.uniform(0.8, 1.2, shape) * scale, "f")), self.weight(zero)

    def pair(self, x, steps=None):
        steps = steps or self.steps()
        return self.DequantizeLinear(self.QuantizeLinear(x, *steps), *steps)

    def filters(self, *shape, axis=0, dtype="int8"):
        """Seven bits, since without VNNI ONNX Runtime's products of full bytes saturate."""
        middle = 0 if dtype == "int8" else 120
        scales = self.rng.uniform(0.02, 0.03, shape[axis]) / (np.prod(shape) / shape[axis]) ** 0.5
        weights = (self.rng.integers(-60, 60, shape) + middle).astype(dtype)
        return self.DequantizeLinear(weights, scales.astype("f"), np.full(shape[axis], middle, dtype), axis=axis)

    def images(self, channels, spatial=2):
        self.samples = [{"x": self.normal(n, channels, *self.rng.integers(6, 14, spatial))} for n in (1, 1, 2)]
        return self.input("x", ["batch", channels, *"dhw"[:spatial]])


def compare(g, y, step=0.04, share=0.01):
    """All but a few results equal ONNX Runtime's, and those are a step away. `map` gives the bits of `run`."""
    source = g.file(y=y)
    model, reference = load(source), oracle(source)
    mapped = model.map({name: sr.stack([sample[name] for sample in g.samples]) for name in g.samples[0]})["y"]
    for sample, packed in zip(g.samples, mapped, strict=True):
        got, expected = model.run(sample)["y"].numpy(), reference(sample)["y"]
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(packed.numpy(), got)
        difference = np.abs(got.astype(float) - expected)
        assert difference.max() <= step
        assert (difference > 1e-4).mean() <= share
    return model


def operators(model):
    return set(planned(model)) - {"view"}


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("weights", BYTES)
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((20, 3, 5, 5), {"strides": [2, 2], "pads": [2] * 4}),
        ((70, 24, 1, 1), {}),
        ((9, 24, 1, 1), {"strides": [2, 2]}),
        ((70, 1, 3, 3), {"group": 70, "pads": [1] * 4}),
        ((5, 1, 5, 5), {"group": 5, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((12, 1, 3), {"group": 6, "dilations": [2]}),
        ((6, 4, 3, 3, 3), {"group": 2, "pads": [1] * 6}),
        ((2, 1, 3, 3), {"dilations": [50] * 2, "pads": [50] * 4}),
    ],
)
def test_a_convolution_goes_from_bytes_to_bytes(dtype, weights, shape, attributes):
    g = Quantised(dtype)
    x = g.pair(g.images(shape[1] * attributes.get("group", 1), len(shape) - 2))
    y = g.Conv(x, g.filters(*shape, dtype=weights), g.normal(shape[0]), **attributes)
    model = compare(g, g.pair(g.Clip(y, -1.0, 2.0)))
    assert operators(model) - {"transpose"} == {"quantize", "quantized_conv", "dequantize"}
    if shape == (70, 24, 1, 1):
        assert planned(model)["quantized_conv"][0].endswith("# packed")


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("rounds_first", [False, True])
def test_a_residual_sum_is_part_of_its_convolution(dtype, rounds_first):
    g = Quantised(dtype)
    x = g.pair(g.Conv(g.pair(g.images(3)), g.filters(20, 3, 1, 1)))
    y = g.Conv(x, g.filters(20, 20, 3, 3), pads=[1] * 4)
    model = compare(g, g.pair(g.Relu(g.Add(x, g.pair(y) if rounds_first else y))))
    assert operators(model) == {"quantize", "transpose", "quantized_conv", "dequantize"}
    assert len(planned(model)["transpose"]) == 2


@pytest.mark.parametrize("activation", ["LeakyRelu", "Tanh", "HardSwish"])
def test_an_activation_may_come_before_the_rounding(activation):
    g = Quantised()
    y = g.Conv(g.pair(g.images(4)), g.filters(70, 4, 3, 3), g.normal(70))
    assert "quantized_conv" in planned(compare(g, g.pair(getattr(g, activation)(y))))


@pytest.mark.parametrize("dtype", BYTES)
def test_a_depthwise_convolution_takes_a_scale_for_each_channel(dtype):
    """NNCF writes this."""
    g = Quantised(dtype)
    x = g.pair(g.Relu(g.Conv(g.pair(g.images(3)), g.filters(20, 3, 1, 1))), g.steps(0.03, 20))
    model = compare(g, g.Conv(x, g.filters(20, 1, 3, 3), g.normal(20), group=20, pads=[1] * 4))
    assert operators(model) == {"quantize", "transpose", "quantized_conv"}


@pytest.mark.parametrize("dtype", BYTES)
def test_a_chain_on_one_byte_is_one_table(dtype):
    g = Quantised(dtype)
    g.samples = [{"x": np.arange(n).astype(dtype)} for n in (256, 1, 1000)]
    x = g.DequantizeLinear(g.input("x", ["n"], dtype), *g.steps())
    swish = g.pair(g.Mul(x, g.pair(g.Sigmoid(x), g.steps(0.01))))
    y = g.QuantizeLinear(g.Where(g.Less(x, -2.0), 1.5, g.HardSwish(swish)), 0.02, np.uint8(30))
    assert operators(compare(g, y, step=0)) == {"look_up"}


@pytest.mark.parametrize("dtype", BYTES)
def test_bytes_are_pooled_split_resized_padded_and_joined_as_they_are(dtype):
    g = Quantised(dtype)
    steps = g.steps()
    x = g.pair(g.Conv(g.pair(g.images(3)), g.filters(40, 3, 1, 1)), steps)
    a, b = (g.pair(piece) for piece in g.Split(x, axis=1, num_outputs=2, outputs=2))
    pooled = g.pair(g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4), steps)
    joined = g.pair(g.Concat(a, pooled, b, axis=1))
    grown = g.Pad(g.Resize(joined, "", [1.0, 1.0, 2.0, 2.0], mode="nearest"), [0, 0, 1, 0, 0, 0, 0, 2])
    model = compare(g, g.pair(g.Conv(g.pair(grown), g.filters(4, 80, 1, 1))))
    assert [len(planned(model)[name]) for name in ("quantize", "dequantize", "transpose")] == [1, 1, 2]


def test_a_pair_that_stays_is_one_pass():
    g = Quantised()
    g.samples = [{"x": g.normal(n, 19) * 3} for n in (1, 7)]
    g.samples[0]["x"][0, :3] = np.inf, -np.inf, 1e30
    assert operators(compare(g, g.Exp(g.pair(g.input("x", ["n", 19]))), step=1e-4)) == {"arithmetic", "exp"}


def test_a_quantised_embedding_is_gathered_as_bytes():
    g = Quantised()
    g.samples = [{"ids": g.rng.integers(0, 50, n)} for n in (3, 9)]
    table = g.DequantizeLinear(g.rng.integers(0, 256, (50, 8), np.uint8), *g.steps())
    assert "u8" in planned(compare(g, g.Gather(table, g.input("ids", ["n"], "int64"))))["gather"][0]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("everywhere", [False, True])
def test_attention_rounds_its_scores_and_weights(dtype, everywhere):
    g = Quantised(dtype)
    g.samples = [{"x": g.normal(1, n, 32), "mask": g.normal(1, 1, 1, n)} for n in (1, 7, 40)]
    x, rounded = g.pair(g.input("x", ["batch", "n", 32])), g.pair if everywhere else lambda x: x

    def heads(order):
        projected = g.Add(g.pair(g.MatMul(x, g.filters(32, 32, axis=1))), g.normal(32))
        return g.pair(g.Transpose(g.Reshape(rounded(projected), [0, 0, 4, 8]), perm=order))

    scores = rounded(g.Div(g.pair(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), g.steps(0.1)), 8**0.5))
    weights = g.Softmax(rounded(g.Add(scores, g.input("mask", ["batch", 1, 1, "n"]))))
    mixed = g.pair(g.MatMul(g.pair(weights, g.steps(0.01)), heads([0, 2, 1, 3])))
    model = compare(g, g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 32]), step=0.12, share=0.03)
    assert "attention" in planned(model)
    assert not operators(model) & {"matmul", "softmax"}
    assert all(line.endswith("# packed") for line in planned(model)["quantized_linear"])


def small_network(g):
    def conv(x, *shape, **attributes):
        weights = g.normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        return g.Conv(x, weights, g.normal(shape[0]) / 4, pads=[shape[2] // 2] * 4, **attributes)

    x = g.MaxPool(g.Relu(conv(g.input("x", [1, 3, "h", "w"]), 16, 3, 3, 3, strides=[2, 2])), kernel_shape=[2, 2])
    wide = g.Clip(conv(g.Relu(conv(x, 48, 16, 1, 1)), 48, 1, 3, 3, group=48), 0.0, 6.0)
    gated = g.Mul(wide, g.Sigmoid(conv(g.GlobalAveragePool(wide), 48, 48, 1, 1)))
    x = g.Concat(g.Relu(g.Add(x, conv(gated, 16, 48, 1, 1))), g.LeakyRelu(x), axis=1)
    y = g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.normal(30, 32), g.normal(30), transB=1)
    model = g.proto(y=y)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 30]))
    return model


class Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.left = iter(samples)

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_what_onnx_runtime_quantises(tmp_path, form, activations, per_channel):
    g, path, kind = Quantised(), tmp_path / "model.onnx", quantization.QuantType[activations]
    samples = [{"x": g.normal(1, 3, h, 20)} for h in (16, 23, 9)]
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(small_network(g), path, weight_type=kind, **options)
    else:
        options |= {"activation_type": kind, "quant_format": quantization.QuantFormat[form]}
        quantization.quantize_static(small_network(g), path, Samples(samples), **options)
    model, session = load(path), onnxruntime.InferenceSession(path)
    assert len(planned(model)["quantized_conv"]) == 5
    assert len(planned(model)["transpose"]) == 1
    mapped = model.map({"x": sr.stack([sample["x"][0] for sample in samples])})["y"]
    for sample, packed in zip(samples, mapped, strict=True):
        got, (expected,) = model.run(sample)["y"].numpy(), session.run(None, sample)
        np.testing.assert_allclose(packed.numpy(), got[0], atol=1e-5)
        assert np.linalg.norm(got - expected) < 0.01 * np.linalg.norm(expected)


def test_threads_change_no_bit():
    g = Quantised()
    x = g.pair(g.input("x", [1, 32, "h", "w"]))
    y = g.pair(g.Conv(g.pair(g.Conv(x, g.filters(32, 1, 3, 3), group=32, pads=[1] * 4)), g.filters(300, 32, 1, 1)))
    source = g.file(y=g.pair(g.Add(y, g.pair(g.Conv(y, g.filters(300, 300, 3, 3), pads=[1] * 4)))))
    for size in (5, 45):
        sample = {"x": g.normal(1, 32, size, size)}
        alone, shared = (load(source, threads=threads).run(sample)["y"].numpy() for threads in (1, 3))
        np.testing.assert_array_equal(alone, shared)
        assert (np.abs(alone - oracle(source)(sample)["y"]) > 1e-4).mean() < 0.02


def test_geometry_follows_a_quantised_layer():
    g = Quantised()
    y = g.Conv(g.pair(g.images(2, 3)), g.filters(4, 2, 3, 3, 3), pads=[1] * 6, strides=[2] * 3)
    result = load(g.file(y=g.pair(y))).run({"x": sr.asarray(g.normal(1, 2, 6, 6, 6), affine=np.eye(4))})["y"]
    np.testing.assert_allclose(result.affine, np.diag([2, 2, 2, 1]))


@pytest.mark.parametrize("zero", [np.int16(-32768), np.int16(7), np.uint16(0), np.uint16(65535), np.uint16(30001)])
def test_16_bits_round_ties_and_saturate(zero):
    g = Graph(21)
    source = g.file(y=g.QuantizeLinear(g.input("x", ["n"]), np.float32(0.5), zero))
    x = np.concatenate([[-1e9, 1e9, np.inf, -np.inf], np.arange(-40, 40) / 4, np.linspace(-4e4, 4e4, 101)]).astype("f")
    limits = np.iinfo(zero.dtype)
    expected = np.clip(np.rint(2 * x) + zero, limits.min, limits.max).astype(zero.dtype)
    np.testing.assert_array_equal(load(source).run({"x": x})["y"].numpy(), expected)


@pytest.mark.parametrize("opset", [19, 21, 23])
def test_float16_is_divided_by_its_scale_in_float32_before_opset_23(opset):
    g = Graph(opset)
    source = g.file(y=g.QuantizeLinear(g.input("x", ["n"], "float16"), np.float16(0.013), np.int8(0)))
    inputs = {"x": np.linspace(-1.6, 1.6, 5000, dtype="float16")}
    np.testing.assert_array_equal(load(source).run(inputs)["y"].numpy(), oracle(source)(inputs)["y"])
