"""Quantised files stay on the GPU from end to end."""

import numpy as np
import pytest

from graphs import Graph
from on_gpu import check_on_gpu

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_conversions_round_and_saturate_as_on_the_cpu(dtype):
    g = Graph(21)
    steps = np.float32([2, 0.3, 1e-3]), np.array([1, 0, 99], dtype)
    q = g.QuantizeLinear(g.Mul(g.input("x", ["batch", "n", 3]), [1.0, 2.0, 4.0]), *steps, axis=2)
    extremes = np.float32([1, 3, -1, -3, 1e30, -1e30, np.inf, -np.inf, np.nan]).repeat(3).reshape(1, 9, 3)
    samples = [{"x": rng.standard_normal((1, 5, 3), "f") * 50}, {"x": extremes}]
    check_on_gpu(g.file(q=q, y=g.DequantizeLinear(q, *steps, axis=2)), samples, tolerance=0)


def test_integer_layers_give_the_bytes_of_the_cpu():
    g = Graph(21)
    steps, zero = (np.float32(0.031), np.uint8(120)), np.int8(3)
    filters = rng.integers(-128, 128, (8, 4, 3, 3), np.int8), rng.uniform(1e-3, 2e-3, 8).astype("f"), zero.repeat(8)
    bias = rng.integers(-999, 999, 8, np.int32)
    x = g.QLinearConv(g.input("x", ["batch", 4, "h", 9], "uint8"), *steps, *filters, *steps, bias, pads=[1] * 4)
    y = g.QLinearMatMul(x, *steps, rng.integers(-128, 128, (9, 10), np.int8), np.float32(3e-3), zero, *steps)
    check_on_gpu(g.file(y=y), [{"x": rng.integers(0, 256, (1, 4, h, 9), np.uint8)} for h in (3, 6)])
