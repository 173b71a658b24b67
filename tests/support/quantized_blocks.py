"""Nodes with random weights that are quantised block by block."""

import ml_dtypes
import numpy as np

from graphs import Graph

MICROSOFT = {"domain": "com.microsoft"}


def ceiling(count, size):
    return -(-count // size)


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, "uint8")


def random_codes(rng, dtype, *shape):
    """Any finite numbers of the type."""
    if "int" in np.dtype(dtype).name:
        return rng.integers(ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1, shape).astype(dtype)
    return (2 * rng.standard_normal(shape)).astype(dtype)


def random_scales(rng, size, *shape, dtype="float32"):
    return (rng.uniform(0.5, 1.5, shape) * rng.choice([-size, size], shape)).astype(dtype)


def nbits(g, rng, x, depth, columns, *, bits=4, block=32, zeros=None, groups=False, bias=False, dtype="f", **settings):
    """`zeros` is None, "packed" or "floats"."""
    blocks = ceiling(depth, block)
    inputs = [
        random_bytes(rng, columns, blocks, block * bits // 8),
        random_scales(rng, 3 / 2**bits / depth**0.5, columns, blocks, dtype=dtype),
        {
            None: "",
            "packed": random_bytes(rng, columns, ceiling(blocks * bits, 8)),
            "floats": rng.uniform(0, 2**bits, (columns, blocks)).astype(dtype),
        }[zeros],
        rng.permutation(np.arange(depth, dtype="int32") // block) if groups else "",
        rng.standard_normal(columns).astype(dtype) if bias else "",
    ]
    return g.MatMulNBits(x, *inputs, K=depth, N=columns, bits=bits, block_size=block, **settings, **MICROSOFT)


def bnb4(g, rng, x, depth, columns, *, block=64, quant_type=1, dtype="f", **settings):
    codes = random_bytes(rng, ceiling(depth * columns, 2))
    scales = random_scales(rng, depth**-0.5, ceiling(depth * columns, block), dtype=dtype)
    settings |= {"K": depth, "N": columns, "block_size": block, "quant_type": quant_type}
    return g.MatMulBnb4(x, codes, scales, **settings, **MICROSOFT)


def blocked_shape(shape, axis, block):
    return [ceiling(length, block) if k == axis else length for k, length in enumerate(shape)]


def dequantized(g, rng, shape, *, codes="int4", axis=0, block=32, zeros=False, dtype="f"):
    """A `block` of 0 gives a scale for each index of the axis, and None one for all."""
    scaled = [] if block is None else blocked_shape(shape, axis, block) if block else [shape[axis]]
    inputs = [random_codes(rng, codes, *shape), random_scales(rng, 0.1 / max(shape) ** 0.5, *scaled, dtype=dtype)]
    inputs += [random_codes(rng, codes, *scaled)] * zeros
    return g.DequantizeLinear(*inputs, axis=axis, block_size=block or 0)


def table(g, rng, indices, shape, *, codes="uint4", bits=4, axes=(0, 1), block=16, zeros=False, dtype="f"):
    """`axes` are the gathered and the quantised one. Bytes hold `8 // bits` codes along the last."""
    scaled = blocked_shape(shape, axes[1], block)
    packing = 8 // bits if codes == "uint8" else 1
    data, zero_points = [random_codes(rng, codes, *x[:-1], ceiling(x[-1], packing)) for x in (shape, scaled)]
    inputs = [data, indices, random_scales(rng, 0.1, *scaled, dtype=dtype), *[zero_points] * zeros]
    settings = {"bits": bits, "block_size": block, "gather_axis": axes[0], "quantize_axis": axes[1]}
    return g.GatherBlockQuantized(*inputs, **settings, **MICROSOFT)


def small_models():
    """One of each kind, as files."""
    rng = np.random.default_rng(0)
    products = [
        lambda g, x: nbits(g, rng, x, 40, 5, block=16, zeros="packed", bias=True, accuracy_level=4),
        lambda g, x: nbits(g, rng, x, 40, 5, bits=2, block=16, zeros="floats", groups=True),
        lambda g, x: nbits(g, rng, x, 40, 17, bits=8),
        lambda g, x: bnb4(g, rng, x, 40, 5, block=16),
        lambda g, x: bnb4(g, rng, x, 16, 40, block=16, quant_type=0, transB=0),
        lambda g, x: g.MatMul(x, dequantized(g, rng, (40, 5), block=16, zeros=True)),
        lambda g, x: g.Gemm(x, dequantized(g, rng, (5, 40), codes="float4_e2m1fn", axis=1, block=8), transB=1),
        lambda g, x: g.MatMul(x, dequantized(g, rng, (40, 5), codes="float8_e5m2", axis=1, block=0)),
    ]
    lookups = [
        lambda g, x: table(g, rng, x, (6, 32), zeros=True),
        lambda g, x: table(g, rng, x, (6, 32), codes="uint8", zeros=True),
        lambda g, x: table(g, rng, x, (6, 17, 2), codes="int4"),
        lambda g, x: g.Gather(dequantized(g, rng, (6, 33), codes="uint2", axis=1, block=16, zeros=True), x),
    ]
    for builders, shape, dtype in [(products, ["n", 40], "float32"), (lookups, ["n"], "int64")]:
        for build in builders:
            g = Graph(25)
            yield g.file(y=build(g, g.input("x", shape, dtype)))
