"""Numbers of under 8 bits and 8-bit floats, and the operators that pack bits, against onnx's reference."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import serrate as sr
from graphs import Graph, assert_same, load, oracle
from quantized_blocks import dequantized, random_bytes, random_codes, random_scales
from serrate import backend

rng = np.random.default_rng(0)
FLOAT = onnx.TensorProto.FLOAT
NUMBERS = {helper.tensor_dtype_to_np_dtype(number).name: number for number in range(17, 29)}
INTEGERS = [name for name in NUMBERS if "int" in name]
FLOATS = [name for name in NUMBERS if "float" in name]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def all_numbers(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name).bits
    return np.arange(2**bits, dtype="uint8").view(name)


def same_as_reference(g, y, inputs, tolerance=0):
    source = g.file(y=y)
    assert_same(load(source).run(inputs)["y"], ReferenceEvaluator(source).run(None, inputs)[0], tolerance)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_weight_is_read_however_it_is_stored(name, tmp_path):
    for shape, way in itertools.product([(), (0, 3), (7,), (131, 5), (3, 5, 7)], ["raw", "listed", "external", "node"]):
        values, g = rng.choice(all_numbers(name), shape), Graph(28)
        tensor = numpy_helper.from_array(np.asarray(values), "w")
        if way == "listed":
            stored = np.asarray(values).view("uint8").ravel() if "float6" in name else list(tensor.raw_data)
            tensor.ClearField("raw_data")
            tensor.int32_data.extend(map(int, stored))
        g.weights += [tensor] * (way != "node")
        model = g.proto(y=g.Cast(g.Constant(value=tensor) if way == "node" else "w", to=FLOAT))
        onnx.save(model, tmp_path / "model.onnx", save_as_external_data=way == "external", size_threshold=0)
        assert_same(load(tmp_path / "model.onnx").run({})["y"], np.asarray(values).astype("f"), 0)


@pytest.mark.parametrize("name", FLOATS)
def test_a_cast_rounds_at_and_around_each_tie(name):
    levels = np.unique(all_numbers(name).astype("float64"))
    levels = levels[np.isfinite(levels)]
    ties = np.r_[levels, (levels[1:] + levels[:-1]) / 2, np.linspace(1, 1.3, 97) * levels[-1]].astype("f")
    x = np.r_[ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.inf, np.nan, 0, 1e-40].astype("f")
    x = abs(x) if "e8m0" in name else np.r_[x, -x]
    for saturate, mode in itertools.product([0, 1], ["up", "down", "nearest"] if "e8m0" in name else ["up"]):
        g = Graph(28)
        narrow = g.Cast(g.input("x", ["n"]), to=NUMBERS[name], saturate=saturate, round_mode=mode)
        # The reference gives NaN for an infinite e8m0, against the standard's table.
        same_as_reference(g, g.Cast(narrow, to=FLOAT), {"x": x[np.isfinite(x)] if "e8m0" in name else x})


@pytest.mark.parametrize("name", INTEGERS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_a_cast_to_few_bits_wraps_as_in_onnx_runtime(name, dtype):
    g = Graph(25)
    source = g.file(y=g.Cast(g.Cast(g.input("x", ["n"], dtype), to=NUMBERS[name]), to=FLOAT))
    x = np.arange(0 if dtype == "uint8" else -40, 40, 0.25).astype(dtype)
    assert_same(load(source).run({"x": x})["y"], oracle(source)({"x": x})["y"], 0)


@pytest.mark.parametrize("name", [name for name in NUMBERS if "e8m0" not in name])
def test_quantising_and_back(name):
    x = (8 * rng.standard_normal((6, 10))).astype("f")
    for shape, settings in [((), {}), ((6,), {"axis": 0}), ((6, 3), {"axis": 1, "block_size": 4})]:
        g, scales = Graph(28), abs(random_scales(rng, 1, *shape))
        zeros = random_codes(rng, name, *shape) if name in INTEGERS else np.zeros(shape, name)
        # The zero point names the type, even after it has been moved.
        moved = g.Reshape(g.Identity(zeros), np.array(shape, "int64"))
        codes = g.QuantizeLinear(g.input("x", [6, "n"]), scales, moved, **settings)
        same_as_reference(g, g.DequantizeLinear(codes, scales, zeros, **settings), {"x": x})


def test_scales_may_be_powers_of_two():
    g, scales = Graph(24), rng.integers(120, 130, (3, 40), "uint8").view("float8_e8m0fnu")
    codes = random_codes(rng, "float4_e2m1fn", 96, 40)
    y = g.MatMul(g.input("x", ["n", 96]), g.DequantizeLinear(codes, scales, axis=0, block_size=32, output_dtype=FLOAT))
    model = load(g.file(y=y))
    assert_same(model.run({"x": np.eye(96, dtype="f")})["y"], codes.astype("f") * scales.astype("f").repeat(32, 0), 0)
    assert "block_linear" in model.explain()


def test_a_function_knows_the_types_of_its_arguments():
    g = Graph(21)
    like = helper.make_node("CastLike", ["a", "b"], ["c"])
    y = g.CastLike(9.0, g.Like(g.input("x", [2]), np.zeros((), "int4"), domain="mine"))
    model = g.proto(y=y, z="Like_0:0")
    model.functions.append(helper.make_function("mine", "Like", ["a", "b"], ["c"], [like], model.opset_import))
    results = load(model.SerializeToString()).run({"x": np.array([7, 8], "f")})
    assert (results["y"].tolist(), results["z"].tolist()) == (-7, [7, -8])


@pytest.mark.parametrize("name", [name for name in FLOATS if "float8" in name])
def test_a_bit_cast_keeps_each_code(name):
    g, codes = Graph(26), np.arange(256, dtype="uint8")
    narrow = g.BitCast(g.input("x", ["n"], "uint8"), to=NUMBERS[name])
    results = load(g.file(y=narrow, z=g.BitCast(narrow, to=onnx.TensorProto.UINT8))).run({"x": codes})
    assert_same(results["y"], codes.view(name).astype("f"), 0)
    assert_same(results["z"], codes)


def test_inputs_and_outputs_have_the_wider_type_but_in_the_backend():
    g = Graph(21)
    model = g.proto(y=g.Cast(g.input("x", ["n"], "int4"), to=NUMBERS["float8_e5m2"]))
    model.graph.output[0].type.tensor_type.elem_type = NUMBERS["float8_e5m2"]
    loaded = load(model.SerializeToString(), strict=True)
    assert_same(loaded.run({"x": np.array([-8, 7], "int8")})["y"], np.array([-8, 7], "f"))
    [y] = backend.run_model(model.SerializeToString(), [np.array([-8, 7], "int4")])
    assert (y.dtype, y.tolist()) == ("float8_e5m2", [-8, 7])


def test_int4_filters_are_widened_once():
    g = Graph(21)
    y = g.Conv(g.input("x", [1, 4, "h", 5]), dequantized(g, rng, (8, 4, 3, 3), block=0, zeros=True))
    same_as_reference(g, y, {"x": rng.standard_normal((1, 4, 6, 5)).astype("f")}, 1e-5)
    assert "dequantize" not in load(g.file(y=y)).explain()


@pytest.mark.parametrize(("radix", "group"), [(2, 1), (3, 5), (5, 27), (200, 8), (256, 7)])
def test_packing_along_any_axis(radix, group):
    x = rng.integers(0, radix, (3, 37, 2), "uint8")
    for axis, words in itertools.product([0, 1, -1], [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32]):
        g, settings = Graph(29), {"radix": radix, "group_size": group, "axis": axis}
        packed = g.Pack(g.input("x", ["a", "b", "c"], "uint8"), output_type=words, **settings)
        same_as_reference(g, packed, {"x": x})
        assert_same(load(g.file(y=g.Unpack(packed, x.shape[axis], **settings))).run({"x": x})["y"], x)


def test_what_cannot_be_packed_or_unpacked_is_refused():
    g = Graph(29)
    x, count = g.input("x", ["n"], "uint8"), g.input("count", [], "int64")
    unpacking, packing = load(g.file(y=g.Unpack(x, count, radix=3, group_size=5))), load(g.file(y=g.Pack(x, bits=3)))
    for model, byte, number, text in [
        (unpacking, 243, 5, "no group of 5"),
        (unpacking, 1, 6, "number of words"),
        (unpacking, 1, -1, "cannot unpack -1"),
        (packing, 8, 0, "below 8"),
    ]:
        with pytest.raises(ValueError, match=text):
            model.run({"x": np.array([byte], "uint8"), "count": np.array(number)})


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_blocks(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    g = Graph(29)
    y = g.DequantizePacked(g.input("x", ["n"], "uint8"), format=name, shape=[8, 2 * elements])
    if name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
        with pytest.raises(sr.ModelError, match=f'"{name}" is not supported'):
            load(g.file(y=y))
        return
    same_as_reference(g, y, {"x": random_bytes(rng, 16 * size)})
    with pytest.raises(ValueError, match="number of bytes"):
        load(g.file(y=y)).run({"x": random_bytes(rng, 16 * size - 1)})


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_the_conversions_of_onnx_runtime_saturate_at_four_bits_too(name):
    g, own = Graph(17), {"domain": "com.microsoft"}
    steps = np.float32(0.5), np.array(2, name)
    y = g.DequantizeLinear(g.QuantizeLinear(g.input("x", [1, "n"]), *steps, **own), *steps, **own)
    weights = g.DequantizeLinear(random_codes(rng, name, 40, 64), *steps, **own)
    source, inputs = g.file(y=y, z=g.MatMul(y, weights)), {"x": np.linspace(-20, 20, 40, dtype="f")[None]}
    model = load(source)
    for output, expected in oracle(source)(inputs).items():
        assert_same(model.run(inputs)[output], expected)
    assert "block_linear" in model.explain()
