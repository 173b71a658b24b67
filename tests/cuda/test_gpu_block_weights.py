"""Weights that are quantised block by block stay packed on the GPU, and give the CPU's results."""

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, load
from on_gpu import check_on_gpu
from quantized_blocks import bnb4, dequantized, nbits, table

rng = np.random.default_rng(0)
PRODUCTS = {
    "zero points": lambda g, x: nbits(g, rng, x, 300, 37, zeros="packed", bias=True),
    "groups": lambda g, x: nbits(g, rng, x, 300, 37, bits=2, zeros="floats", groups=True),
    "bytes": lambda g, x: g.MatMul(x, dequantized(g, rng, (300, 37), codes="int8", zeros=True)),
    "continuous": lambda g, x: bnb4(g, rng, x, 300, 37),
    "lines as rows": lambda g, x: bnb4(g, rng, x, 64, 300, block=16, transB=0),
}


def samples(depth):
    """The last runs alone too, as few rows."""
    return [{"x": rng.standard_normal((1, length, depth)).astype("f")} for length in (9, 0, 3)]


@pytest.mark.parametrize("kind", PRODUCTS)
def test_products(kind):
    g = Graph(21)
    check_on_gpu(g.file(y=PRODUCTS[kind](g, g.input("x", [1, "n", 300]))), samples(300), tolerance=5e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 1e-2), ("bfloat16", 8e-2)])
def test_layers_in_16_bits(precision, tolerance):
    g = Graph(21)
    x = g.input("x", [1, "n", 64])
    y = g.Add(x, nbits(g, rng, g.Relu(nbits(g, rng, x, 64, 96, bias=True)), 96, 64))
    check_on_gpu(g.file(y=y), samples(64), precision=precision, tolerance=tolerance)


@pytest.mark.parametrize("axis", [0, 1])
def test_lookups_and_their_bad_indices(axis):
    g = Graph(21)
    x = g.input("x", [1, "n"], "int64")
    forgiving = table(g, rng, x, (9, 35), axes=(axis, 1), zeros=True)
    source = g.file(y=forgiving, z=g.Gather(dequantized(g, rng, (40, 43), axis=1, block=16), x, axis=axis))
    model = check_on_gpu(source, [{"x": rng.integers(-40, 40, (1, length))} for length in (7, 0, 2)], tolerance=0)
    with pytest.raises(sr.ModelError, match="index 43 is out of range"):
        model.run({"x": np.array([[1, 43]])})


@pytest.mark.parametrize("transposes", [0, 1])
def test_a_large_matrix_goes_up_packed_and_is_decoded_in_strips(simulator, transposes):
    g, depth = Graph(), 4096 if transposes else 1100
    source = g.file(y=bnb4(g, rng, g.input("x", ["n", depth]), 4096, 1100, transB=transposes))
    x = rng.standard_normal((5, depth)).astype("f")
    with simulator.counting() as counted:
        y = load(source, device="cuda").run({"x": x})["y"]
    np.testing.assert_allclose(y, load(source, device="cpu").run({"x": x})["y"], atol=1e-4)
    assert counted.bytes_up < 0.6 * 4096 * 1100 and counted.products == 2
