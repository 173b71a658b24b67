"""Depthwise convolutions and the pointwise ones beside them, which the CPU runs together in bands of rows."""

import numpy as np
import pytest

from graphs import Graph, check, load, planned

CHANNELS, WIDE = 20, 100


def pointwise(rng, g, x, before, after):
    weights = rng.standard_normal((after, before, 1, 1), "f") / np.float32(before**0.5)
    return g.Conv(x, weights, rng.standard_normal(after, "f"))


def depthwise(rng, g, x, channels, taps=(3, 3), **attributes):
    weights = rng.standard_normal((channels, 1, *taps), "f") / 3
    return g.Conv(x, weights, rng.standard_normal(channels, "f"), group=channels, **attributes)


def images(rng, sizes):
    return [{"x": rng.standard_normal((batch, CHANNELS, *size), "f")} for batch, *size in sizes]


def check_bits(source, samples):
    apart = load(source, "separable_conv")
    assert "separable_conv" not in planned(apart)
    for threads in [1, 2, 5]:
        joined = load(source, threads=threads)
        for sample in samples:
            np.testing.assert_array_equal(joined.run(sample)["y"].numpy(), apart.run(sample)["y"].numpy())


@pytest.mark.parametrize("seed", range(24))
def test_bands_keep_the_bits_of_the_layers(seed):
    rng, g = np.random.default_rng(seed), Graph(20)
    x = g.input("x", ["batch", CHANNELS, "h", "w"])
    expands, projects = [(True, True), (True, False), (False, True)][seed % 3]
    channels = WIDE if expands else CHANNELS
    settings = {"strides": rng.integers(1, 5, 2).tolist(), "dilations": rng.integers(1, 3, 2).tolist()}
    # A band may lie wholly in the padding.
    settings["pads"] = rng.choice([0, 1, 2, 12], 4).tolist()
    y = g.HardSwish(pointwise(rng, g, x, CHANNELS, WIDE)) if expands else x
    y = g.Relu(depthwise(rng, g, y, channels, rng.choice([1, 2, 3, 5], 2), **settings))
    source = g.file(y=pointwise(rng, g, y, channels, 24) if projects else y)
    samples = images(rng, [(1, 9, 9), (3, 13, 10), (1, 45, 150), (2, 9, 1300)])
    (node,) = planned(check(source, samples, 1e-4))["separable_conv"]
    assert f"layers={1 + expands + projects}" in node
    check_bits(source, samples)


def test_a_run_of_blocks_with_residuals():
    rng, g = np.random.default_rng(0), Graph(20)
    x = g.input("x", ["batch", CHANNELS, "h", "w"])
    for _ in range(2):
        wide = depthwise(rng, g, g.Relu(pointwise(rng, g, x, CHANNELS, WIDE)), WIDE, pads=[1] * 4)
        x = g.Add(x, pointwise(rng, g, g.Relu(wide), WIDE, CHANNELS))
    source, samples = g.file(y=x), images(rng, [(1, 1, 1), (4, 5, 7), (1, 30, 170), (0, 4, 4)])
    nodes = planned(check(source, samples[:-1], 1e-4))
    assert len(nodes["separable_conv"]) == 2 and not {"packed_conv", "add"} & set(nodes)
    check_bits(source, samples)


def test_a_value_that_is_read_elsewhere_or_has_a_residual_ends_the_run():
    rng, g = np.random.default_rng(0), Graph(20)
    wide = pointwise(rng, g, g.input("x", ["batch", CHANNELS, "h", "w"]), CHANNELS, WIDE)
    mixed = g.Add(wide, depthwise(rng, g, wide, WIDE, pads=[1] * 4))
    source = g.file(y=pointwise(rng, g, mixed, WIDE, CHANNELS))
    assert len(planned(check(source, images(rng, [(1, 6, 5), (2, 20, 9)]), 1e-4))["packed_conv"]) == 3
