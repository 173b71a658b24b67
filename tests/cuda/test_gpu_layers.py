"""Products, norms, softmax and rotations on the GPU equal the CPU's."""

import sys

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, load, planned
from on_gpu import check_on_gpu

rng = np.random.default_rng(0)
TOLERANCES = {"float32": 2e-5, "float16": 1e-2, "bfloat16": 8e-2}


def noise(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def dense(g, x, depth, columns, bias=0.0):
    return g.Add(g.MatMul(x, noise(depth, columns) / np.float32(depth**0.5)), noise(columns) + np.float32(bias))


def tokens(width, lengths=(5, 1, 0, 19), dtype="float32"):
    return [{"x": noise(1, length, width, dtype=dtype)} for length in lengths]


def batch_of(samples):
    return {name: sr.stack([sample[name] for sample in samples]) for name in samples[0]}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("width", [16, 13])
def test_linear_layers_with_every_step_of_an_epilogue(width, precision):
    g = Graph(20)
    x = g.input("x", ["batch", "n", width])
    hidden = g.Gelu(dense(g, x, width, 24))
    y = g.Tanh(g.Clip(g.PRelu(g.Add(dense(g, hidden, 24, width), x), noise(width)), -0.5, 2.0))
    model = check_on_gpu(g.file(y=y), tokens(width), precision=precision, tolerance=TOLERANCES[precision])
    assert set(planned(model)) <= {"convert", "linear"}


def test_float32_products_are_not_rounded_to_tf32():
    g = Graph()
    source = g.file(y=g.MatMul(g.input("x", ["n", 64]), np.eye(64, dtype="f")))
    check_on_gpu(source, [{"x": noise(70, 64)}], tolerance=0)


@pytest.mark.parametrize("large", ["bias", "weight", "residual", "norm"])
def test_what_outgrows_float16_stays_float32(large):
    g = Graph()
    x = g.input("x", ["batch", "n", 16])
    if large == "bias":
        y = dense(g, x, 16, 16, bias=1e5)
    elif large == "weight":
        y = g.MatMul(x, noise(16, 16) * np.float32(1e5))
    elif large == "residual":
        stream = g.Add(dense(g, x, 16, 16), g.Mul(x, 1e5))
        y = g.Add(dense(g, g.LayerNormalization(stream, noise(16)), 16, 16), stream)
    else:
        y = g.MatMul(g.LayerNormalization(x, np.full(16, 1e5, "f")), noise(16, 16) * np.float32(1e5))
    source, batch = g.file(y=g.Neg(y)), batch_of(tokens(16, [9]))
    expected = load(source, device="cpu").map(batch)["y"].numpy()
    got = load(source, device="cuda", precision="float16").map(batch)["y"].numpy()
    assert np.abs(expected).max() > 65504
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_the_host_lets_go_of_linear_weights(simulator, tmp_path):
    g = Graph()
    x = g.input("x", ["n", 1024])
    for _ in range(8):
        x = g.MatMul(x, noise(1024, 1024))
    (tmp_path / "model.onnx").write_bytes(g.file(y=x))
    code = """import ctypes, sys, serrate as sr
class Usage(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]
def used():
    (info := ctypes.CDLL(None).mallinfo2).restype = Usage
    return info().field4 + info().field7
before = used()
model = sr.Model(sys.argv[1], device="cuda")
print(used() - before)"""
    result = simulator.run(sys.executable, "-c", code, tmp_path / "model.onnx")
    assert int(result.stdout) < 16 << 20, result.stderr


# The shapes of the two factors, for each of some lengths.
PRODUCTS = {
    "distances": lambda n: [(n, 3), (3, n + 2)],
    "deep": lambda n: [(3, n), (n, 3)],
    "stacks": lambda n: [(2, 3, n, 20), (2, 3, 20, 5)],
    "one right factor": lambda n: [(3, n, 6), (6, n)],
    "one left factor": lambda n: [(n, 6), (3, 6, n)],
    "crossed": lambda n: [(2, 1, 4, n), (1, 3, n, 7)],
    "vector on the left": lambda n: [(n,), (2, n, 3)],
    "vector on the right": lambda n: [(2, 3, n), (n,)],
    "two vectors": lambda n: [(n,), (n,)],
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("kind", PRODUCTS)
def test_products_of_uneven_samples(kind, dtype):
    g = Graph()
    shapes = PRODUCTS[kind]
    a, b = (
        g.input(
            name, [f"{name}{axis}" if x != y else x for axis, (x, y) in enumerate(zip(one, other, strict=True))], dtype
        )
        for name, one, other in zip("ab", shapes(100), shapes(200), strict=True)
    )
    samples = [
        dict(zip("ab", [noise(*shape, dtype=dtype) for shape in shapes(n)], strict=True)) for n in (1, 70, 0, 17)
    ]
    source = g.file(y=g.MatMul(a, b))
    tolerance = {"float32": 2e-5, "float64": 1e-12, "float16": 1e-2}[dtype]
    check_on_gpu(source, samples, tolerance=tolerance)
    check_on_gpu(source, samples[2:3], tolerance=tolerance)


def test_small_products_share_a_launch_and_a_large_one_has_its_own(simulator):
    g = Graph()
    source = g.file(y=g.MatMul(g.input("a", [2, "n"]), g.input("b", ["n", 2])))
    samples = [{"a": noise(2, n), "b": noise(n, 2)} for n in [*range(1, 30), 20000]]
    model = check_on_gpu(source, samples, tolerance=1e-3)
    with simulator.counting() as counted:
        model.map(batch_of(samples))
    assert (counted.kernels, counted.products) == (1, 1)


@pytest.mark.parametrize(
    ("width", "dtype"), [(1, "float32"), (21, "float64"), (384, "float16"), (1030, "float32"), (9000, "float32")]
)
def test_norms_of_short_and_long_lines(width, dtype):
    g = Graph(23)
    x, scale, shift = g.input("x", ["batch", "n", width], dtype), noise(width, dtype=dtype), noise(width, dtype=dtype)
    source = g.file(layer=g.LayerNormalization(x, scale, shift), rms=g.RMSNormalization(x, scale))
    samples = [{"x": sample["x"] + 3} for sample in tokens(width, (3, 0, 2), dtype)]
    check_on_gpu(source, samples, tolerance=1e-2 if dtype == "float16" else 2e-5)


def test_a_norm_over_uneven_lines_with_each_samples_own_scale():
    g = Graph()
    source = g.file(y=g.LayerNormalization(g.input("x", [3, "n"]), g.input("scale", ["n"])))
    check_on_gpu(source, [{"x": noise(3, n), "scale": noise(n)} for n in (7, 2100, 2)], tolerance=1e-4)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("keeps_sum", [False, True])
def test_a_norm_takes_over_the_bias_and_the_residual(keeps_sum, precision):
    g = Graph()
    x = g.input("x", ["batch", "n", 20])
    total = g.Add(dense(g, x, 20, 20), x)
    y = dense(g, g.LayerNormalization(total, noise(20), noise(20)), 20, 20)
    source = g.file(y=y, **({"total": total} if keeps_sum else {}))
    model = check_on_gpu(source, tokens(20), precision=precision, tolerance=TOLERANCES[precision])
    (norm,) = planned(model)["layer_norm"]
    assert "epilogue=bias" in norm and ("keeps_sum" in norm) == keeps_sum


@pytest.mark.parametrize(("axis", "opset"), [(2, 13), (1, 13), (1, 11)])
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_along_any_axis(operator, axis, opset):
    g = Graph(opset)
    source = g.file(y=getattr(g, operator)(g.input("x", [2, "m", "n"]), axis=axis))
    samples = [{"x": 30 * noise(2, m, n)} for m, n in [(3, 5), (1, 2500), (0, 4), (40, 3), (12, 40)]]
    samples[-1]["x"][0, 1], samples[-1]["x"][1, 2, 3], samples[0]["x"][0, 0, 0] = -np.inf, np.nan, -np.inf
    check_on_gpu(source, samples, tolerance=2e-5)


@pytest.mark.parametrize(("interleaved", "rotated"), [(0, 0), (1, 0), (0, 6), (1, 10)])
def test_rotations_of_whole_heads_and_of_their_starts(interleaved, rotated):
    g = Graph(23)
    x, positions = g.input("x", ["batch", "n", 48]), g.input("positions", ["batch", "n"], "int64")
    tables = [noise(50, (rotated or 24) // 2) for _ in range(2)]
    y = g.RotaryEmbedding(x, *tables, positions, interleaved=interleaved, rotary_embedding_dim=rotated, num_heads=2)
    samples = [{"x": noise(b, n, 48), "positions": rng.integers(0, 50, (b, n))} for b, n in [(1, 3), (2, 20)]]
    check_on_gpu(g.file(y=y), samples, tolerance=1e-6)


def test_int8_runs_in_float32_and_says_so():
    g = Graph()
    source, batch = g.file(y=dense(g, g.input("x", ["batch", "n", 40]), 40, 48)), batch_of(tokens(40))
    with pytest.warns(UserWarning, match='int8 needs the device "cpu"'):
        model = load(source, device="cuda", precision="int8")
    assert "runs in float32" in model.explain().splitlines()[0]
    assert model.map(batch)["y"].tolist() == load(source, device="cuda").map(batch)["y"].tolist()
