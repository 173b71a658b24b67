"""Weights that are quantised block by block: they give ONNX Runtime's results, fuse, and stay packed."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle, planned
from quantized_blocks import MICROSOFT, bnb4, dequantized, nbits, random_bytes, random_scales, small_models, table

rng = np.random.default_rng(0)


def tokens(width, lengths=(1, 3, 14), dtype="f"):
    return [{"x": rng.standard_normal((1, length, width)).astype(dtype)} for length in lengths]


def product(build, depth, *arguments, opset=21, **settings):
    g = Graph(opset)
    x = g.input("x", ["batch", "n", depth], settings.get("dtype", "f"))
    return g.file(y=build(g, rng, x, depth, *arguments, **settings))


def check_with_reference(source, samples, tolerance=2e-5):
    model, reference = load(source), ReferenceEvaluator(source)
    for sample in samples:
        assert_same(model.run(sample)["y"], reference.run(None, sample)[0], tolerance)
    return model


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_nbits_equal_onnx_runtime(bits, zeros):
    for depth, columns, block in [(16, 1, 16), (75, 33, 32), (600, 70, 128), (520, 17, 256), (96, 130, 64)]:
        source = product(nbits, depth, columns, bits=bits, block=block, zeros=zeros, bias=columns > 20)
        assert set(planned(check(source, tokens(depth), 2e-5))) == {"block_linear"}


@pytest.mark.parametrize("settings", [{"zeros": "floats"}, {"groups": True}])
def test_float_zero_points_and_groups_in_any_order(settings):
    check(product(nbits, 576, 37, **settings), tokens(576), 2e-5)


def test_groups_choose_packed_zero_points_too():
    """As the operator's text says. ONNX Runtime takes them all for 8."""
    source = product(nbits, 96, 5, groups=True, zeros="packed")
    codes, scales, zeros, groups = map(onnx.numpy_helper.to_array, onnx.load_from_string(source).graph.initializer)
    codes, zeros = (np.stack([x & 15, x >> 4], -1).reshape(5, -1).astype("f") for x in (codes, zeros))
    expected = (codes - zeros[:, groups]) * scales[:, groups]
    assert_same(load(source).run({"x": np.eye(96, dtype="f")[None]})["y"], expected.T[None])


@pytest.mark.parametrize("build", [nbits, bnb4])
def test_float16(build):
    check(product(build, 128, 40, dtype="float16"), tokens(128, dtype="float16"), 5e-3)


@pytest.mark.parametrize(("bits", "zeros"), list(itertools.product([2, 4, 8], [None, "packed"])))
def test_accuracy_level_4_rounds_the_data_as_finely_as_int8_can(bits, zeros):
    for depth, block in [(40, 16), (300, 32), (700, 256)]:
        rounded = onnx.load_from_string(product(nbits, depth, 70, bits=bits, block=block, zeros=zeros, bias=True))
        exact = oracle(rounded.SerializeToString())
        rounded.graph.node[0].attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
        model = load(rounded.SerializeToString())
        for sample in tokens(depth):
            expected = exact(sample)["y"]
            assert np.linalg.norm(model.run(sample)["y"].numpy() - expected) < 0.01 * np.linalg.norm(expected)
        # Whole numbers with 127 in each block lose nothing.
        whole = rng.integers(-127, 128, (1, 5, depth)).astype("f")
        whole[..., ::16] = 127
        assert_same(model.run({"x": whole / 64})["y"], exact({"x": whole / 64})["y"], 2e-5)


def test_the_precision_int8_rounds_the_data_of_any_integer_blocks():
    g = Graph(21)
    source = g.file(y=g.MatMul(g.input("x", [1, "n", 90]), dequantized(g, rng, (90, 37), zeros=True)))
    model, sample = load(source, precision="int8", device="cpu"), tokens(90)[-1]
    assert model.explain().startswith("1 linear layer multiplies in int8")
    expected = ReferenceEvaluator(source).run(None, sample)[0]
    assert 1e-4 < np.linalg.norm(model.run(sample)["y"].numpy() - expected) / np.linalg.norm(expected) < 0.01


@pytest.mark.parametrize("level", [0, 4])
def test_a_row_depends_neither_on_its_neighbours_nor_on_the_threads(level, pytestconfig):
    source = product(nbits, 1100, 150, zeros="packed", bias=True, accuracy_level=level)
    x = rng.standard_normal((1, 200, 1100)).astype("f")
    x[0, 5, 7], x[0, 6, 1099] = np.nan, np.inf
    alone, whole = load(source, threads=1), load(source, threads=2).run({"x": x})["y"].numpy()
    assert np.isfinite(whole).any(axis=-1)[0].tolist() == [row not in (5, 6) for row in range(200)]
    tolerance = 0 if pytestconfig.getoption("device") == "cpu" else 1e-4
    for count in range(1, 9):
        assert_same(alone.run({"x": x[:, 7 : 7 + count]})["y"], whole[:, 7 : 7 + count], tolerance)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bnb4_equals_onnx_runtime(quant_type):
    for depth, columns, block in [(128, 70, 64), (576, 9, 16), (75, 33, 32)]:
        check(product(bnb4, depth, columns, block=block, quant_type=quant_type), tokens(depth), 2e-5)


def test_bnb4_without_its_transpose():
    """As the operator's text says. ONNX Runtime's CPU kernel transposes all the same."""

    def weights(depth, run, **settings):
        g = Graph()
        y = bnb4(g, np.random.default_rng(1), g.input("x", ["n", depth]), 96, 40, block=32, **settings)
        return np.asarray(run(g.file(y=y))({"x": np.eye(depth, dtype="f")})["y"])

    assert_same(weights(40, lambda source: load(source).run, transB=0), weights(96, oracle).T)


SPELLINGS = {
    "matmul": lambda g, x, w: g.MatMul(x, w((90, 37), 0)),
    "across": lambda g, x, w: g.MatMul(x, w((90, 37), 1)),
    "transposed": lambda g, x, w: g.MatMul(x, g.Transpose(w((37, 90), 1))),
    "gemm": lambda g, x, w: g.Gemm(x, w((37, 90), 1), np.ones(37, "f"), transB=1, alpha=2.0),
    "left": lambda g, x, w: g.MatMul(w((37, 90), 1), g.Transpose(x)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("codes", ["int4", "uint4", "int2", "uint2", "float4_e2m1fn"])
def test_the_standard_spelling_becomes_the_same_layer(spelling, codes):
    samples = [{"x": sample["x"][0]} for sample in tokens(90)]
    for block, zeros in itertools.product([32, 7, 0, None], [False, True] if "int" in codes else [False]):
        g = Graph(25)

        def weights(shape, axis, g=g, block=block, zeros=zeros):
            return dequantized(g, rng, shape, codes=codes, axis=axis if block else 1 - axis, block=block, zeros=zeros)

        model = check_with_reference(g.file(y=SPELLINGS[spelling](g, g.input("x", ["n", 90]), weights)), samples)
        assert "block_linear" in planned(model) and "matmul" not in planned(model)


@pytest.mark.parametrize(("codes", "kept"), [("int8", True), ("uint8", True), ("float8_e4m3fn", False)])
def test_blocks_of_bytes(codes, kept):
    g = Graph(21)
    y = g.MatMul(g.input("x", [1, "n", 90]), dequantized(g, rng, (90, 37), codes=codes, zeros=kept))
    assert ("block_linear" if kept else "linear") in planned(check_with_reference(g.file(y=y), tokens(90)))


def indices(limit, shape=(1, 5)):
    return [{"x": rng.integers(-limit, limit, (*shape[:-1], length))} for length in (shape[-1], 1)]


@pytest.mark.parametrize(("gathered", "blocked", "transposes"), list(itertools.product([0, 1], [0, 1], [False, True])))
def test_a_standard_lookup_decodes_only_what_it_reads(gathered, blocked, transposes):
    g = Graph(21)
    weights = dequantized(g, rng, (21, 35), axis=blocked, block=16, zeros=True)
    y = g.Gather(g.Transpose(weights) if transposes else weights, g.input("x", [1, "n"], "int64"), axis=gathered)
    model = check(g.file(y=y), indices(21), 0)
    assert "block_gather" in planned(model)
    with pytest.raises(sr.ModelError, match="index 35 is out of range"):
        model.run({"x": np.array([[35]])})


@pytest.mark.parametrize(
    ("shape", "codes", "bits", "axes"),
    [
        *[((21, 40), "uint8", bits, (0, 1)) for bits in (2, 4, 8)],
        *[((21, 35), "int4", 4, axes) for axes in itertools.product([0, 1], [0, 1])],
        ((21, 35), "uint4", 4, (0, 1)),
        ((21, 3, 48), "uint8", 4, (0, 2)),
        ((2, 21, 35), "int4", 4, (1, 2)),
    ],
)
def test_a_quantised_table_equals_onnx_runtime(shape, codes, bits, axes):
    for zeros, dtype in [(False, "float32"), (True, "float32"), (True, "float16")]:
        g = Graph(21)
        x = g.input("x", [1, "n"], "int64")
        y = table(g, rng, x, shape, codes=codes, bits=bits, axes=axes, zeros=zeros, dtype=dtype)
        # Indices that are out of range give zeros.
        model = check(g.file(y=y), indices(45, (1, 12)), 1e-6 if dtype == "float32" else 1e-3)
        assert len(shape) > 2 or "block_gather" in planned(model)


@pytest.mark.parametrize("codes", ["float8_e4m3fn", "float4_e2m1fn"])
@pytest.mark.parametrize("shape", [(21, 35), (21, 2, 35)])
def test_a_table_of_narrow_floats(codes, shape):
    g = Graph(23)
    y = table(g, rng, g.input("x", [1, "n"], "int64"), shape, codes=codes, axes=(0, len(shape) - 1))
    data, scales = map(onnx.numpy_helper.to_array, g.weights)
    whole = data.astype("f") * scales.repeat(16, -1)[..., :35]
    assert_same(load(g.file(y=y)).run({"x": np.array([[3, -1]])})["y"], whole[[[3, -1]], ...], 0)


def test_a_layer_packs_and_fuses_with_attention_around_it(pytestconfig):
    g = Graph(21)
    x = g.input("x", ["batch", "n", 64])
    q, k, v = (g.Reshape(nbits(g, rng, x, 64, 64, bias=True), [0, 0, 4, 16]) for _ in range(3))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = g.MatMul(g.Softmax(g.Mul(scores, 0.25)), g.Transpose(v, perm=[0, 2, 1, 3]))
    x = g.Add(x, bnb4(g, rng, g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 64]), 64, 64))
    hidden = g.Gelu(g.Add(g.MatMul(x, dequantized(g, rng, (64, 96))), np.ones(96, "f")))
    nodes = planned(check(g.file(y=g.Add(nbits(g, rng, hidden, 96, 64, bias=True), x)), tokens(64), 5e-5))
    assert set(nodes) - {"view"} == {"block_linear", "attention"}
    assert len(nodes["block_linear"]) == 6 and any("bias+gelu" in line for line in nodes["block_linear"])
    assert all("packed" in line for line in nodes["block_linear"])


def test_weights_outside_a_branch_stay_packed_inside_it():
    g, inner = Graph(21), Graph(21)
    x, weights = g.input("x", [1, "n", 64]), dequantized(g, rng, (64, 40), zeros=True)
    branch = inner.proto(z=inner.MatMul(x, weights)).graph
    y = g.If(g.Greater(g.ReduceSum(x, keepdims=0), 0.0), then_branch=branch, else_branch=branch)
    assert load(g.file(y=y)).explain().count("block_linear") == 2
    check_with_reference(g.file(y=y), tokens(64))


def test_weights_may_be_inputs_and_are_checked_then():
    g = Graph()
    inputs = [g.input("x", ["n", 64]), g.input("b", ["r", 2, 16], "uint8"), g.input("s", ["m"]), ""]
    source = g.file(y=g.MatMulNBits(*inputs, g.input("g", [64], "int32"), K=64, N=3, block_size=32, **MICROSOFT))
    good = {"x": np.ones((2, 64), "f"), "b": random_bytes(rng, 3, 2, 16), "s": random_scales(rng, 0.1, 6)}
    good["g"] = np.arange(64, dtype="int32") % 2
    model = load(source)
    assert_same(model.run(good)["y"], oracle(source)(good)["y"])
    for bad in [{"b": good["b"][:2]}, {"s": good["s"][:5]}, {"g": good["g"] + 1}, {"g": good["g"] - 1}]:
        with pytest.raises(sr.ModelError, match="expected|out of range"):
            model.run(good | bad)


def test_empty_weights_stand_for_zeros():
    g = Graph()
    empty = [np.zeros((0, 1, 16), "uint8"), np.zeros(0, "f"), "", ""]
    y = g.MatMulNBits(g.input("x", [1, "n", 32]), *empty, [1.0, 2.0], K=32, N=2, block_size=32, **MICROSOFT)
    check(g.file(y=y), tokens(32), 0)


def test_each_size_that_does_not_fit_is_refused():
    for source in small_models():
        model = onnx.load_from_string(source)
        for weight in model.graph.initializer:
            original = weight.SerializeToString()
            cut = onnx.numpy_helper.to_array(weight)[:-1]
            weight.raw_data = weight.raw_data[:-1]
            with pytest.raises(sr.ModelError, match="expected"):
                load(model.SerializeToString())
            weight.CopyFrom(onnx.numpy_helper.from_array(cut, weight.name))
            # A shorter table of codes is a table all the same, if its blocks are as many.
            if weight.name != "w0" or "MatMul" in model.graph.node[0].op_type:
                with pytest.raises(sr.ModelError):
                    load(model.SerializeToString())
            weight.ParseFromString(original)
        for setting in model.graph.node[0].attribute:
            original = setting.i
            for size in {"K": [-1, 2**31, 2**62], "N": [0, 2**31], "block_size": [-1]}.get(setting.name, []):
                setting.i = size
                with pytest.raises(sr.ModelError):
                    load(model.SerializeToString())
            setting.i = original


PEAK = """
import sys, numpy as np, serrate as sr
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
before = peak()
sr.Model(sys.argv[1], precision=sys.argv[2], threads=1).run({"x": np.arange(7)})
print(peak() - before)
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("precision", "external"), [("float32", False), ("bfloat16", True), ("int8", False)])
def test_four_bits_stay_four_bits_even_while_they_load(tmp_path, precision, external):
    g, size = Graph(21), 4096
    x = g.input("x", ["n"], "int64")

    def int4(*shape):
        name = f"w{len(g.weights)}"
        g.weights.append(onnx.helper.make_tensor(name, onnx.TensorProto.INT4, shape, rng.bytes(size**2 // 2), True))
        return name

    # The last product is tied to the first table.
    tied, scales = g.weight(random_bytes(rng, size, 32, 64)), g.weight(random_scales(rng, 0.01, size, 32))
    y = g.GatherBlockQuantized(g.Reshape(tied, [size, -1]), x, scales, block_size=128, **MICROSOFT)
    y = g.Add(y, g.Gather(g.DequantizeLinear(int4(size, size), scales, axis=1, block_size=128), x))
    y = g.MatMul(y, g.DequantizeLinear(int4(size, size), random_scales(rng, 0.01, 32, size), axis=0, block_size=128))
    y = bnb4(g, rng, nbits(g, rng, y, size, size, block=128), size, size, block=128)
    y = g.MatMulNBits(y, tied, scales, K=size, N=size, block_size=128, **MICROSOFT)
    onnx.save(g.proto(y=y), tmp_path / "model.onnx", save_as_external_data=external)
    command = [sys.executable, "-c", PEAK, tmp_path / "model.onnx", precision]
    grown = int(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)
    # One more copy of any of the five would show, beside the scales and the library's own code.
    assert grown < 5 * size**2 // 2 + (18 << 20)
