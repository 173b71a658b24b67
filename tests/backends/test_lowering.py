"""What the CPU makes of a neutral graph: prepared weights, quantised ones, and attention over a whole chunk."""

import ctypes

import numpy as np
import onnx
import pytest
from onnx import helper

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle, planned

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("f")


def quantised(g, *shape):
    return g.DequantizeLinear(rng.integers(-100, 100, shape, "int8"), np.float32(0.01), np.int8(3))


def test_a_weight_can_be_prepared_for_one_node_and_read_by_others():
    g = Graph()
    table, ids = g.weight(normal(12, 12)), g.input("ids", ["batch", "n"], "int64")
    source = g.file(y=g.MatMul(g.Relu(g.MatMul(g.Gather(table, ids), table)), table), table=table)
    model = check(source, [{"ids": rng.integers(0, 12, shape)} for shape in [(1, 4), (2, 9), (1, 0)]])
    assert len(planned(model)["linear"]) == 2


class MallocInfo(ctypes.Structure):
    _fields_ = [(f"field_{index}", ctypes.c_size_t) for index in range(10)]


def allocated_bytes():
    """What glibc has handed out, from its heaps and as mappings of their own."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc")
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return info.field_4 + info.field_7


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_loaded_model_holds_its_weights_once(transposed):
    g, weights = Graph(), normal(1024, 1024)
    source = g.file(y=g.Gemm(g.input("x", ["n", 1024]), weights, transB=transposed))
    before = allocated_bytes()
    model = sr.Model(source)
    model.run({"x": normal(0, 1024)})
    assert allocated_bytes() - before < 1.5 * weights.nbytes


def test_quantised_weights_become_those_of_layers():
    g = Graph(21)
    x = g.Conv(g.input("x", ["batch", 4, "h", 10]), quantised(g, 16, 4, 3, 3), pads=[1] * 4)
    twice = g.DequantizeLinear(g.QuantizeLinear(quantised(g, 7, 10), np.float32(0.02), np.int8(0)), np.float32(0.02))
    model = check(g.file(y=g.MatMul(x, g.Transpose(twice))), [{"x": normal(1, 4, h, 10)} for h in (3, 8)], 1e-4)
    assert set(planned(model)) == {"transpose", "packed_conv", "linear"}


def test_a_quantised_weight_stays_a_weight_in_a_body():
    g = Graph(21)
    x, flag = g.input("x", ["n", 10]), g.input("flag", [], "bool")
    weights = g.Transpose(quantised(g, 10, 10))

    def branch(name, operator):
        return helper.make_graph(
            [helper.make_node(operator, [x, weights][: 2 if operator == "MatMul" else 1], [name])],
            name,
            [],
            [onnx.ValueInfoProto(name=name)],
        )

    source = g.file(y=g.If(flag, then_branch=branch("a", "MatMul"), else_branch=branch("b", "Neg")))
    model = check(source, [{"x": normal(3, 10), "flag": np.array(value)} for value in (True, False)])
    assert "linear" in planned(model)
    assert "dequantize" not in planned(model)


@pytest.mark.parametrize("threads", [1, 2])
def test_attention_over_a_chunk_has_the_bits_of_each_sample_alone(threads):
    g = Graph(23)
    queries, memory = g.input("q", ["batch", "n", 32]), g.input("m", ["batch", "k", 32])
    mask = g.input("mask", ["batch", 1, "n", "k"])
    own = g.Attention(queries, memory, memory, mask, q_num_heads=4, kv_num_heads=4)
    shared = g.weight(normal(1, 6, 32))
    source = g.file(y=g.Attention(own, shared, shared, q_num_heads=4, kv_num_heads=4))
    lengths = rng.integers(1, 40, (30, 2))
    samples = [{"q": normal(1, n, 32), "m": normal(1, k, 32), "mask": normal(1, 1, n, k)} for n, k in lengths]
    model, apart = load(source, threads=threads), load(source, "packing")
    assert [line.endswith("offsets") for line in planned(model)["attention"]] == [True, True]
    assert ["# per sample" in line for line in planned(apart)["attention"]] == [True, True]
    batches = {name: sr.stack([sample[name][0] for sample in samples]) for name in samples[0]}
    reference = oracle(source)
    for sample, got, alone in zip(samples, model.map(batches)["y"], apart.map(batches)["y"], strict=True):
        np.testing.assert_array_equal(got.numpy(), alone.numpy())
        assert_same(got, reference(sample)["y"][0])


def test_a_fault_in_a_packed_node_names_its_sample_and_is_no_fallback():
    g = Graph()
    model = sr.Model(g.file(y=g.Gather(normal(5, 3), g.input("ids", ["batch", "n"], "int64"))), threads=1)
    with pytest.raises(sr.ModelError, match="sample 2.*index 9"):
        model.map({"ids": sr.stack([np.array(ids) for ids in ([0, 1], [2], [3, 9], [4])])})
    assert "Fallback" not in model.explain()
