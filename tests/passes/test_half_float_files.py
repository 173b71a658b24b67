"""Networks that were saved in 16-bit floats take the plan of their float32 originals, and round where they must."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import serrate as sr
from graphs import Graph, assert_same, load, oracle, planned

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT


def encoder(dtype="float32", words=20):
    """A layer of BERT as PyTorch writes it before opset 17, with a mask of the type's lowest number."""
    rng, g = np.random.default_rng(0), Graph(17)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def weights(*shape):
        return (rng.integers(-8, 8, shape) / 16).astype(dtype)

    def number(value):
        return np.array(value, dtype)

    def heads(x, perm):
        return g.Transpose(g.Reshape(g.Add(g.MatMul(x, weights(8, 8)), weights(8)), [0, 0, 2, 4]), perm=perm)

    def norm(x):
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, number(2)), axes=[-1]), number(1e-5)))
        return g.Add(g.Mul(g.Div(centred, deviation), weights(8)), weights(8))

    ids = g.input("ids", ["batch", "n"], "int64")
    x = g.Add(g.Gather(weights(words, 8), ids), g.input("x", ["batch", "n", 8], dtype))
    mask = g.Mul(g.Unsqueeze(g.Cast(g.Equal(ids, 0), to=code), [1, 2]), number(-65504))
    scores = g.Add(g.Div(g.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), number(2)), mask)
    mixed = g.Transpose(g.MatMul(g.Softmax(scores), heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = norm(g.Add(g.MatMul(g.Reshape(mixed, [0, 0, 8]), weights(8, 8)), x))
    x = g.Add(g.MatMul(x, weights(8, 16)), weights(16))
    model = g.proto(y=g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, number(2**0.5))), number(1))), number(0.5)))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", code, ["batch", "n", 16]))
    return model


def operators(model):
    return {name: len(lines) for name, lines in planned(model).items()}


def check_against_original(source, dtype, tolerance, **options):
    half, original = load(source.SerializeToString(), **options), load(encoder().SerializeToString(), **options)
    assert {"attention", "layer_norm"} <= operators(half).keys()
    assert re.search("Fused: .*", half.explain())[0] == re.search("Fused: .*", original.explain())[0]
    rng = np.random.default_rng(1)
    ids = [rng.integers(0, 20, n) for n in (1, 9, 30)] + [np.zeros(3, "int64")]
    xs = [(rng.integers(-8, 8, (len(row), 8)) / 8).astype("f") for row in ids]
    got = half.map({"ids": sr.stack(ids), "x": sr.stack(xs).astype(dtype)})["y"]
    assert got.dtype == dtype
    for index, (row, x) in enumerate(zip(ids, xs, strict=True)):
        expected = np.asarray(original.run({"ids": row[None], "x": x[None]})["y"])[0]
        assert_same(got[index].astype("float32"), expected, tolerance)
    return operators(half), operators(original)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_a_network_in_16_bits_has_the_plan_of_its_original(dtype, tolerance):
    source = encoder(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    half, original = check_against_original(source, dtype, tolerance, device="cpu")
    assert half == original | {"cast": original["cast"] + 2}


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("blocked", [[], ["Pow", "ReduceMean", "Sqrt", "Add", "Softmax", "Erf"]])
def test_so_has_what_onnx_runtime_converts(keeps, blocked):
    source = convert_float_to_float16(encoder(), keep_io_types=keeps, op_block_list=blocked)
    half, original = check_against_original(source, "float32" if keeps else "float16", 2e-3, device="cpu")
    assert half == original | {"cast": original["cast"] + (0 if keeps else 2)}


def test_a_large_embedding_table_keeps_its_16_bits():
    model = load(encoder("float16", words=10_000).SerializeToString(), device="cpu")
    assert "gather(f16[10000, 8]" in model.explain()


def with_product(g):
    """Makes a file a network in float16, with the output `product`."""
    return {"product": g.MatMul(g.Cast(g.Unsqueeze("x", [1]), to=HALF), np.zeros((1, 2), "float16"))}


def test_casts_there_and_back_still_round_and_overflow():
    g = Graph(20)
    half = g.Cast(g.input("x", ["n"]), to=HALF)
    outputs = {
        "rounded": g.Cast(g.Reshape(half, [-1, 1]), to=FLOAT),
        "whole": g.Cast(g.Cast(g.Min("x", 3001.0), to=HALF), to=TensorProto.INT32),
        "overflows": g.IsInf(g.Mul(half, np.float16(10))),
        "equals": g.Equal(half, np.float16(0.1)),
    }
    x = np.array([0.1, 1.0001, 0.99999, 7e3, 7e4], "f")
    got = load(g.file(**outputs, **with_product(g))).run({"x": x})
    assert_same(got["rounded"], np.array([0.1, 1, 1, 7e3, np.inf], "float16").astype("f")[:, None], 0)
    assert got["whole"].tolist() == [0, 1, 1, 3000, 3000]
    assert got["overflows"].tolist() == [False, False, False, True, True]
    assert got["equals"].tolist() == [True, False, False, False, False]


def test_values_between_layers_are_not_rounded_as_in_onnx_runtime():
    g = Graph()
    large = g.MatMul(g.input("x", ["n", 1], "float16"), np.full((1, 1), 1000, "float16"))
    source, x = g.file(y=g.Div(large, np.float16(1000))), np.array([[100], [0.1]], "float16")
    assert_same(load(source, device="cpu").run({"x": x})["y"], oracle(source)({"x": x})["y"], 0)


def test_a_file_without_products_rounds_at_each_node():
    g = Graph()
    y = g.Sub(g.Add(g.input("x", ["n"], "float16"), np.float16(1024)), np.float16(1024))
    assert load(g.file(y=y), device="cpu").run({"x": np.array([0.3, 1.7], "float16")})["y"].tolist() == [0, 2]


def test_bodies_are_widened_too():
    def declared(name, code=HALF, shape=None):
        return helper.make_tensor_value_info(name, code, shape)

    rng, g = np.random.default_rng(0), Graph()
    g.weights.append(numpy_helper.from_array((rng.normal(size=(4, 4)) / 2).astype("float16"), "w"))
    nodes = [helper.make_node("MatMul", ["h", "w"], ["m"]), helper.make_node("Tanh", ["m"], ["next"])]
    nodes.append(helper.make_node("Identity", ["go"], ["again"]))
    inputs = [declared("i", TensorProto.INT64, []), declared("go", TensorProto.BOOL, []), declared("h")]
    body = helper.make_graph(nodes, "body", inputs, [declared("again", TensorProto.BOOL, []), declared("next")])
    source = g.file(y=g.Loop(3, True, g.input("x", ["n", 4], "float16"), body=body))
    model, x = load(source, device="cpu"), rng.normal(size=(5, 4)).astype("float16")
    assert "linear" in planned(model) and "matmul" not in planned(model)
    assert_same(model.run({"x": x})["y"], oracle(source)({"x": x})["y"], 3e-3)


def test_a_gpu_multiplies_in_the_files_type_and_fuses():
    import simulated_gpu

    simulated_gpu.enable()
    source = encoder("float16").SerializeToString()
    gpu, cpu = load(source, device="cuda"), load(source, device="cpu")
    assert "are float16" in gpu.explain() and "attention" in planned(gpu)
    inputs = {"ids": np.arange(7)[None], "x": np.ones((1, 7, 8), "float16")}
    assert_same(gpu.run(inputs)["y"], np.asarray(cpu.run(inputs)["y"]), 2e-2)
