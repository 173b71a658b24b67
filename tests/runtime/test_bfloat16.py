"""Convolution, attention and the values between layers, with `precision="bfloat16"`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, load, oracle, planned
from in_bfloat16 import distance, in_bfloat16, rounded

HAS_AMX = "amx_bf16" in Path("/proc/cpuinfo").read_text()


def weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype("f")


def types(model, operator):
    return [line.split(" : ")[1].split("[")[0] for line in planned(model)[operator]]


def assert_alone_equals_mapped(model, samples):
    mapped = model.map({"x": sr.stack(samples)})["y"]
    for x, y in zip(samples, mapped, strict=True):
        np.testing.assert_array_equal(y, model.run({"x": x})["y"])


def small_whole_numbers(rng, *shape):
    """Their sums, and so Winograd's terms, are exact in bfloat16."""
    return rng.integers(-3, 4, shape).astype("f")


@pytest.mark.parametrize("seed", range(120))
def test_convolutions_are_exact_on_small_whole_numbers(seed):
    rng = np.random.default_rng(seed)
    axes, is_dense = 1 + seed % 3, seed % 2 == 0
    is_transposed, groups = not is_dense and rng.random() < 0.4, 1 if is_dense else int(rng.choice([1, 1, 2]))
    inside, outside = int(rng.choice([8, 10, 16, 34])), int(rng.choice([12, 16, 31, 48, 70]))
    kernel = rng.choice([3, 3, 3, 3, 1] if is_dense else [1, 2, 3], axes).tolist()
    settings = {"group": groups, "pads": rng.integers(0, 3, 2 * axes).tolist()}
    if not is_dense:
        settings |= {"strides": rng.integers(1, 4, axes).tolist(), "dilations": rng.integers(1, 3, axes).tolist()}
    g = Graph()
    x = g.input("x", ["batch", groups * inside, *"dhw"[:axes]])
    if seed % 4 < 2:  # Then the data come in 16 bits.
        x = g.Conv(x, np.eye(groups * inside, dtype="f").reshape(groups * inside, -1, *[1] * axes))
    shape = (groups * inside, outside) if is_transposed else (groups * outside, inside)
    filters, bias = small_whole_numbers(rng, *shape, *kernel), small_whole_numbers(rng, groups * outside)
    convolve = g.ConvTranspose if is_transposed else g.Conv
    y = convolve(x, filters, bias, **settings)
    # As an output it keeps all its digits.
    residual = {"residual": convolve(x, -2 * filters, **settings)} if seed % 5 < 2 else {}
    y = g.Add(residual["residual"], y) if residual else y
    y = [g.Identity, g.Relu, lambda y: g.LeakyRelu(y, alpha=0.5), lambda y: g.Clip(y, -9.0, 6.0)][rng.integers(4)](y)
    source = g.file(y=y, **residual)
    model, reference = in_bfloat16(source, threads=1 + seed % 7 % 2), oracle(source)
    assert "precision=bf16" in planned(model)["packed_conv"][-1]
    longest = [200, 30, 11][axes - 1]
    samples = [small_whole_numbers(rng, n, groups * inside, *rng.integers(5, longest, axes)) for n in (1, 2)]
    for sample, mapped in zip(samples, model.map({"x": sr.stack(samples)})["y"], strict=True):
        assert_same(mapped, reference({"x": sample})["y"], 0)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 2), (5, 1)])
def test_a_convolution_rounds_only_its_factors(kernel, stride):
    rng = np.random.default_rng(0)
    filters, bias, x = weights(rng, 40, 130, kernel, kernel), weights(rng, 40), weights(rng, 1, 130, 9, 12) * 100

    def network(filters):
        g = Graph()
        return g.file(y=g.Tanh(g.Conv(g.input("x", [1, 130, "h", "w"]), filters, bias, strides=[stride] * 2)))

    y = in_bfloat16(network(filters)).run({"x": x})["y"]
    assert_same(y, oracle(network(rounded(filters)))({"x": rounded(x)})["y"], 1e-5)
    assert distance(y, oracle(network(filters))({"x": x})["y"]) > 5e-4


def u_net():
    rng, g = np.random.default_rng(1), Graph()

    def block(x, inside, outside, stride=1):
        x = g.Conv(x, weights(rng, outside, inside, 3, 3, 3), pads=[1] * 6, strides=[stride] * 3)
        return g.LeakyRelu(g.InstanceNormalization(x, 1 + weights(rng, outside) / 9, weights(rng, outside) / 9))

    skip = block(block(g.input("x", ["batch", 1, "d", "h", "w"]), 1, 16), 16, 16)
    up = g.ConvTranspose(block(skip, 16, 24, 2), weights(rng, 24, 16, 2, 2, 2), strides=[2] * 3)
    return g.file(y=g.Conv(block(g.Concat(up, skip, axis=1), 32, 16), weights(rng, 3, 16, 1, 1, 1)))


def test_a_u_net_holds_16_bits_but_before_its_norms():
    model, rng = in_bfloat16(u_net()), np.random.default_rng(2)
    assert types(model, "fused_norm") == ["bf16"] * 4 and types(model, "concat") == ["bf16"]
    assert types(model, "packed_conv") == ["f32", "f32", "f32", "bf16", "f32", "f32"]
    assert ["precision=bf16" in line for line in planned(model)["packed_conv"]] == [False] + [True] * 5
    # An offset that bfloat16 could not carry, as CT numbers have.
    samples = [rng.random((1, 1, *shape), "f") * 9 + 50 for shape in [(8, 10, 12), (4, 6, 14)]]
    assert_alone_equals_mapped(model, samples)
    y = model.run({"x": samples[0]})["y"]
    assert y.dtype == np.float32 and 1e-4 < distance(y, oracle(u_net())({"x": samples[0]})["y"]) < 3e-2


def test_windows_take_it():
    batch, window = {"x": sr.stack([np.random.default_rng(3).random((1, 12, 14, 10), "f")])}, sr.Window((8, 8, 8))
    got, expected = (model.map(batch, window=window)["y"][0] for model in (in_bfloat16(u_net()), load(u_net())))
    assert 1e-4 < distance(got, expected) < 2e-2


def bottlenecks():
    rng, g = np.random.default_rng(4), Graph()
    x = g.Relu(g.Conv(g.input("x", ["batch", 8, "h", "w"]), weights(rng, 40, 8, 1, 1)))
    for _ in range(2):
        y = g.Relu(g.Conv(x, weights(rng, 12, 40, 1, 1)))
        y = g.Relu(g.Conv(y, weights(rng, 12, 12, 3, 3), pads=[1] * 4))
        x = g.Relu(g.Add(g.Conv(y, weights(rng, 40, 12, 1, 1)), x))
    return g.file(y=x)


def test_a_residual_network_holds_16_bits_and_packs_its_pointwise_layers():
    model, rng = in_bfloat16(bottlenecks()), np.random.default_rng(5)
    assert types(model, "packed_conv") == ["bf16"] * 6 + ["f32"]
    assert sum(line.endswith("# packed") for line in planned(model)["packed_conv"]) == 5
    samples = [rng.standard_normal((1, 8, *shape), "f") for shape in [(9, 14), (1, 1), (20, 7)]]
    assert_alone_equals_mapped(model, samples)
    assert distance(model.run({"x": samples[0]})["y"], oracle(bottlenecks())({"x": samples[0]})["y"]) < 1e-2


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spreads_as_in_float32_and_leaves_the_neighbours_alone(bad):
    model, x = in_bfloat16(bottlenecks()), np.random.default_rng(6).standard_normal((3, 8, 10, 12), "f")
    clean = model.run({"x": x})["y"].numpy()
    x[1, 2, 4, 5] = bad
    y = model.run({"x": x})["y"].numpy()
    np.testing.assert_array_equal(y[::2], clean[::2])
    np.testing.assert_array_equal(np.isnan(y), np.isnan(load(bottlenecks()).run({"x": x})["y"].numpy()))
    assert 0 < np.isnan(y[1]).mean() < 0.3


def transformer(width, is_causal):
    rng, g, heads = np.random.default_rng(7), Graph(opset=23), 2
    x = g.input("x", ["batch", "n", heads * width])
    q, k, v = (g.MatMul(x, weights(rng, heads * width, heads * width)) for _ in range(3))
    mixed = g.Attention(q, k, v, q_num_heads=heads, kv_num_heads=heads, is_causal=is_causal)
    y = g.Add(g.MatMul(mixed, weights(rng, heads * width, heads * width)), x)
    return g.file(y=g.MatMul(g.LayerNormalization(y, np.ones(heads * width, "f")), weights(rng, heads * width, 9)))


@pytest.mark.parametrize(("width", "is_causal"), [(32, 0), (7, 1), (80, 1), (20, 0)])
def test_attention_reads_and_writes_16_bits(width, is_causal):
    source, rng = transformer(width, is_causal), np.random.default_rng(8)
    model = in_bfloat16(source, threads=2)
    if not HAS_AMX:
        assert "precision=bf16" in planned(model)["attention"][0] and types(model, "attention") == ["bf16"]
        assert types(model, "linear") == ["bf16"] * 3 + ["f32"] * 2
    samples = [rng.standard_normal((1, n, 2 * width), "f") for n in (1, 2, 17, 131, 64)]
    for x in samples:
        assert 1e-4 < distance(model.run({"x": x})["y"], load(source).run({"x": x})["y"]) < 2e-2
    samples[2][0, 0, 0] = np.nan
    assert_alone_equals_mapped(model, samples)
    assert np.isnan(model.run({"x": samples[2]})["y"].numpy()).all()


@pytest.mark.skipif(HAS_AMX, reason="attention stays in float32 there")
@pytest.mark.parametrize(("queries", "keys"), [(1, 40), (3, 1), (70, 33), (20, 301)])
def test_attention_on_floats_with_a_mask_and_shared_heads(queries, keys):
    rng, g = np.random.default_rng(9), Graph(opset=23)
    shapes = {"q": (2, 4, queries, 16), "k": (2, 2, keys, 16), "v": (2, 2, keys, 96), "mask": (queries, keys)}
    source = g.file(y=g.Attention(*(g.input(name, shape) for name, shape in shapes.items())))
    inputs = {name: rounded(rng.standard_normal(shape)) for name, shape in shapes.items()}
    inputs["mask"] = rng.standard_normal(shapes["mask"], "f") + 300
    assert distance(in_bfloat16(source).run(inputs)["y"], load(source).run(inputs)["y"]) < 2e-3


@pytest.mark.parametrize("size", [1, 1e6])
@pytest.mark.parametrize("masks", [False, True])
def test_attention_takes_huge_scores_and_a_query_that_sees_no_key(size, masks):
    rng, g = np.random.default_rng(14), Graph(opset=23)
    names = [g.input(name, [1, 2, 131, 24]) for name in "qkv"]
    inputs = {name: rounded(rng.standard_normal((1, 2, 131, 24)) * (size if name == "q" else 1)) for name in names}
    if masks:
        names.append(g.input("mask", [131, 131], "bool"))
        inputs["mask"] = (rng.random((131, 131)) < 0.5) & (np.arange(131) != 3)[:, None]
    source = g.file(y=g.MatMul(g.Attention(*names), np.eye(24, dtype="f")))
    assert distance(in_bfloat16(source).run(inputs)["y"], load(source).run(inputs)["y"]) < 4e-3


def test_a_chain_of_elementwise_nodes_changes_no_bit_and_no_type():
    rng, g = np.random.default_rng(15), Graph()
    x = g.Conv(g.Relu(g.Conv(g.input("x", [1, 16, "h", "w"]), weights(rng, 16, 16, 1, 1))), weights(rng, 16, 16, 3, 3))
    source = g.file(y=g.Conv(g.Add(g.Mul(g.Sin(g.Tanh(x)), x), g.Abs(x)), weights(rng, 16, 16, 1, 1)))
    chained, apart = in_bfloat16(source), in_bfloat16(source, disable="elementwise_chain")
    assert "elementwise" in planned(chained) and "elementwise" not in planned(apart)
    assert types(chained, "packed_conv") == types(apart, "packed_conv")
    inputs = {"x": rng.standard_normal((1, 16, 50, 60), "f")}
    np.testing.assert_array_equal(chained.run(inputs)["y"], apart.run(inputs)["y"])


def test_coordinates_grids_and_indices_keep_their_digits():
    rng, g = np.random.default_rng(10), Graph()
    x, points = g.input("x", [1, 16, 9, 9]), g.input("points", ["n", 3])
    flow = g.Transpose(g.Conv(x, weights(rng, 2, 16, 1, 1)), perm=[0, 2, 3, 1])
    totals = g.MatMul(g.input("counts", [1, 40]), np.triu(np.ones((40, 40), "f")))
    source = g.file(
        warped=g.GridSample(x, g.Add(flow, weights(rng, 1, 9, 9, 2))),
        moved=g.MatMul(points, weights(rng, 3, 3)),
        indices=g.Cast(totals, to=7),
        features=g.Conv(x, weights(rng, 16, 16, 1, 1)),
    )
    inputs = {"x": rng.random((1, 16, 9, 9), "f"), "points": rng.random((5, 3), "f") + 1000}
    inputs["counts"] = rng.integers(257, 999, (1, 40)).astype("f")
    got, expected = in_bfloat16(source).run(inputs), load(source).run(inputs)
    for name in ["warped", "moved", "indices"]:
        assert_same(got[name], expected[name].numpy(), 0)
    assert distance(got["features"], expected["features"]) > 1e-4


def test_a_value_that_another_node_reads_stays_in_float32():
    rng, g = np.random.default_rng(11), Graph()
    hidden = g.MatMul(g.input("x", ["n", 16]), weights(rng, 16, 16))
    model = in_bfloat16(g.file(y=g.MatMul(g.Concat(hidden, hidden, axis=1), weights(rng, 32, 8)), z=g.Exp(hidden)))
    assert types(model, "linear") == ["f32", "f32"] and types(model, "concat") == ["f32"]


def test_a_node_that_quantises_in_bfloat16_is_left_alone():
    rng, g = np.random.default_rng(13), Graph(opset=23)
    hidden = g.MatMul(g.input("x", ["n", 16]), weights(rng, 16, 16))
    model = in_bfloat16(g.file(y=g.QuantizeLinear(hidden, 0.1, np.int8(0), precision=16)))
    assert types(model, "linear") == ["f32"] and "1 node multiplies" in model.explain()


@pytest.mark.skipif(HAS_AMX, reason="oneDNN adds in an order of its own")
def test_the_emulation_gives_the_same_bits(tmp_path):
    """On a processor that has the instructions this compares them with the emulation, and elsewhere two processes."""
    rng = np.random.default_rng(12)
    sources = [u_net(), bottlenecks(), transformer(20, 1)]
    samples = [rng.standard_normal(shape, "f") for shape in [(1, 1, 6, 8, 10), (2, 8, 9, 7), (1, 37, 40)]]
    for index, (source, x) in enumerate(zip(sources, samples, strict=True)):
        (tmp_path / f"{index}.onnx").write_bytes(source)
        np.save(tmp_path / f"{index}.npy", x)
    program = """
import numpy as np, serrate as sr
for k in range(3):
    np.save(f"{k}.npy", sr.Model(f"{k}.onnx", precision="bfloat16").run({"x": np.load(f"{k}.npy")})["y"].numpy())
"""
    lacking = {"ONEDNN_MAX_CPU_ISA": "AVX2", "SERRATE_EMULATE_BFLOAT16": "1"}
    environment = os.environ | lacking | {"PYTHONPATH": str(Path(sr.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
    for index, (source, x) in enumerate(zip(sources, samples, strict=True)):
        np.testing.assert_array_equal(np.load(tmp_path / f"{index}.npy"), in_bfloat16(source).run({"x": x})["y"])
