"""Quantisation, and products and convolutions of quantised tensors."""

import itertools

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, check, load, planned

rng = np.random.default_rng(0)
BYTES = ["int8", "uint8"]


def integers(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.05, shape), "f")


@pytest.mark.parametrize("dtype", [*BYTES, "int16", "uint16"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((1,), {"axis": 7}),
        ((7,), {}),
        ((37,), {"axis": -1}),
        ((2, 3, 37), {"block_size": 3}),
        ((2, 7, 5), {"axis": 2, "block_size": 8}),
        ((2, 1, 37), {"block_size": 9}),
    ],
)
def test_there_and_back(dtype, shape, attributes):
    g = Graph(21)
    parameters = scales(*shape), integers(dtype, *shape)
    q = g.QuantizeLinear(g.input("x", [2, 7, 37] if len(shape) > 1 else ["n", 7, 37]), *parameters, **attributes)
    samples = [{"x": rng.standard_normal((n, 7, 37), "f") * 9**n} for n in ([2, 2] if len(shape) > 1 else [1, 4, 0])]
    check(g.file(q=q, y=g.DequantizeLinear(q, *parameters, **attributes)), samples)


def test_ties_go_to_even_before_the_zero_point_and_extremes_saturate():
    g = Graph()
    model = load(g.file(y=g.QuantizeLinear(g.input("x", ["n"]), 2.0, np.int8(1))))
    x = np.tile(np.float32([1, 3, -1, -3, 1e30, -1e30, np.inf, -np.inf, np.nan]), 3)
    assert_same(model.run({"x": x})["y"], np.tile(np.int8([1, 3, 1, -1, 127, -128, 127, -128, -128]), 3))


def test_types_follow_the_scale_or_the_attribute():
    g = Graph(23)
    x, wide = g.input("x", ["n"], "float16"), g.input("wide", ["n"], "int32")
    scale = np.float16(0.013)
    outputs = {"q": g.QuantizeLinear(x, scale, output_dtype=5), "half": g.DequantizeLinear(wide, scale)}
    inputs = {"x": rng.uniform(-99, 99, 50).astype("e"), "wide": integers("int16", 50).astype("i")}
    results = load(g.file(**outputs, single=g.DequantizeLinear(wide, scale, output_dtype=1))).run(inputs)
    assert_same(results["q"], np.rint(inputs["x"] / scale).astype("int16"))
    assert_same(results["single"], inputs["wide"].astype("f") * scale)
    assert_same(results["half"], (inputs["wide"].astype("f") * scale).astype("e"))


def test_each_sample_has_its_own_range():
    g = Graph()
    results = g.DynamicQuantizeLinear(g.input("x", ["n", 9]), outputs=3)
    noise = rng.standard_normal((20000, 9), "f")
    samples = [noise[:3], noise * 40, np.abs(noise[:17]), -np.abs(noise[:1]), noise[:2] * 0, noise[:0]]
    check(g.file(**dict(zip(["y", "scale", "zero"], results, strict=True))), [{"x": x} for x in samples])


@pytest.mark.parametrize(("left", "right", "constant"), list(itertools.product(BYTES, BYTES, [False, True])))
def test_integer_products_are_exact(left, right, constant):
    for a_shape, b_shape, a_zeros, b_zeros in [
        ((2, 13, 301), (301, 70), (), (70,)),
        ((300, 128), (128, 130), (1,), None),
        ((5, 3), (3, 2), (5,), ()),
        ((2, 1, 4, 9), (3, 9, 5), (2, 1, 4, 1), (3, 1, 5)),
        ((6,), (6, 3), None, (3,)),
        ((2, 6), (6,), None, ()),
        ((2, 0), (0, 3), (), ()),
        ((0, 4), (4, 3), (), ()),
    ]:
        given = {"a": (left, a_shape), "b": (right, b_shape), "za": (left, a_zeros), "zb": (right, b_zeros)}
        values = {name: integers(dtype, *shape) for name, (dtype, shape) in given.items() if shape is not None}
        # The extremes are where a saturating instruction would show.
        values["a"].flat[:200], values["b"].flat[:300] = np.iinfo(left).max, np.iinfo(right).min
        g = Graph()
        inputs = {name: value for name, value in values.items() if name == "a" or not constant}
        names = values | {name: g.input(name, value.shape, value.dtype) for name, value in inputs.items()}
        a, b, za, zb = (np.int64(values.get(name, 0)) for name in given)
        expected = (a - (za[:, None] if za.ndim == 1 else za)) @ (b - zb)
        model = load(g.file(y=g.MatMulInteger(*[names.get(name, "") for name in given])))
        assert_same(model.run(inputs)["y"], expected.astype("i"))


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("columns", [(), (21,)])
def test_quantised_products(dtype, columns, pytestconfig):
    g = Graph(21)
    weights = integers("int8", 40, 21) // 2, scales(*columns), integers("int8", *columns) // 8
    data = g.input("x", ["batch", "n", 40], dtype), scales(), integers(dtype)
    source = g.file(y=g.QLinearMatMul(*data, *weights, scales() * 20, integers(dtype) // 2))
    model = check(source, [{"x": integers(dtype, 1, n, 40)} for n in (3, 1, 50)])
    layer = "quantized_linear" if pytestconfig.getoption("device") == "cpu" else "linear"
    assert "# packed" in planned(model)[layer][0]


@pytest.mark.parametrize("columns", [(), (70,)])
def test_a_dynamically_quantised_layer_is_one_product(columns):
    g = Graph()
    x = g.input("x", ["batch", "n", 70])
    data, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    product = g.MatMulInteger(data, integers("int8", 70, 70) // 2, zero, integers("int8", *columns) // 8)
    scaled = g.Mul(g.Cast(product, to=1), g.Mul(scale, scales(*columns) / 10))
    source = g.file(y=g.Tanh(g.Add(g.Add(scales(70), scaled), x)))
    samples = [{"x": rng.standard_normal((1, n, 70), "f") * n**0.5} for n in (3, 1, 50)]
    assert list(planned(check(source, samples))) == ["quantization_range", "quantize", "integer_linear"]
    check(source, samples, disable="all")


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((6, 4, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((70, 4, 1, 1), {}),
        ((6, 2, 3), {"group": 2, "dilations": [2]}),
        ((4, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER"}),
        ((3, 4, 2, 2, 2), {"pads": [1] * 6}),
    ],
)
def test_quantised_convolutions(dtype, filters, attributes):
    g = Graph()
    spatial = len(filters) - 2
    x, zero = g.input("x", ["batch", 4, *"dhw"[:spatial]], dtype), integers(dtype)
    weights = integers(dtype, *filters) // 2
    parameters = scales(filters[0]), np.full(filters[0], 3, dtype), scales() * 20, integers(dtype) // 2
    bias = integers("int16", filters[0]).astype("i")
    outputs = {"y": g.QLinearConv(x, scales(), zero, weights, *parameters, bias, **attributes)}
    outputs["sums"] = g.ConvInteger(x, weights, zero, integers(dtype), **attributes)
    check(g.file(**outputs), [{"x": integers(dtype, batch, 4, *rng.integers(5, 12, spatial))} for batch in (1, 2, 1)])


def test_geometry_follows_a_quantised_convolution():
    g = Graph()
    x = g.QuantizeLinear(g.input("x", [1, 2, "d", "h", "w"]), 0.1)
    sums = g.ConvInteger(x, integers("uint8", 2, 2, 3, 3, 3), pads=[1] * 6, strides=[2] * 3)
    volume = sr.asarray(rng.random((1, 2, 6, 6, 6), "f"), affine=np.eye(4))
    result = load(g.file(y=g.DequantizeLinear(sums, 0.1))).run({"x": volume})["y"]
    np.testing.assert_allclose(result.affine, np.diag([2, 2, 2, 1]))


def test_a_convolution_keeps_sums_that_float32_would_round():
    g = Graph()
    weights, zeros = np.full((2, 401, 1, 1), 255, "uint8"), np.uint8([0, 2])
    model = load(g.file(y=g.ConvInteger(g.input("x", [1, 401, 1, 1], "uint8"), weights, "", zeros)))
    assert model.run({"x": weights[:1]})["y"].flatten().tolist() == [401 * 255 * 255, 401 * 255 * 253]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x, q: g.QuantizeLinear(x, scales(5)), "5 and 4"),
        (lambda g, x, q: g.QuantizeLinear(x, scales(3, 3), block_size=2), "3 and 2"),
        (lambda g, x, q: g.QuantizeLinear(x, scales(3, 2), block_size=-2), "blocks of -2"),
        (lambda g, x, q: g.QuantizeLinear(x, scales(3, 2)), "block_size"),
        (lambda g, x, q: g.QuantizeLinear(x, 1.0, np.int64(0)), "8 or 16 bits"),
        (lambda g, x, q: g.DequantizeLinear(q, 1.0, np.int8(0)), "zero point of uint8"),
        (lambda g, x, q: g.MatMulInteger(x, integers("int8", 4, 2)), "int8 or uint8"),
        (lambda g, x, q: g.MatMulInteger(q, integers("int8", 4, 2), integers("uint8", 4)), "zero points"),
        (lambda g, x, q: g.MatMulInteger(q, integers("int8", 4, 2), "", integers("int8", 4, 2)), "zero points"),
    ],
)
def test_what_does_not_fit_is_refused(build, message):
    g = Graph(21)
    with pytest.raises(sr.ModelError, match=message):
        load(g.file(y=build(g, g.input("x", [3, 4]), g.input("q", [3, 4], "uint8"))))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"scale": scales(3)}, "scales and of filters"),
        ({"zero": np.uint8([1, 2])}, "result's zero point"),
        ({"zero": np.int16(1)}, "result's zero point"),
        ({"bias": np.int32([1, 2, 3])}, "biases and of filters"),
        ({"bias": scales(2)}, "int32 bias"),
    ],
)
def test_a_quantised_convolution_refuses_what_does_not_fit_its_filters(
    changed: dict[str, np.ndarray], message: str
) -> None:
    g = Graph()
    given = {"scale": scales(2), "zero": np.uint8(0), "bias": np.int32([1, 2])} | changed
    data = g.input("x", [1, 2, "n"], "uint8"), scales(), np.uint8(0)
    weights = integers("int8", 2, 2, 1), given["scale"], np.int8(0)
    with pytest.raises(sr.ModelError, match=message):
        load(g.file(y=g.QLinearConv(*data, *weights, scales(), given["zero"], given["bias"])))
