"""Every kind of layer takes in every activation, and keeps the bits that it has with the activation apart."""

import numpy as np
import pytest

from graphs import Graph, check, load, planned

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype("f")


def integer_product(g, x, columns):
    data, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(data, rng.integers(-60, 60, (9, columns), "int8"), zero)
    return g.Add(g.Mul(g.Cast(sums, to=1), g.Mul(scale, normal(columns) / 60)), normal(columns))


# How each is built from (batch, 6, n, 9), and the shape of a constant along its channels.
LAYERS = {
    "linear": (lambda g, x: g.Add(g.MatMul(x, normal(9, 150)), normal(150)), (150,)),
    "integer_linear": (lambda g, x: integer_product(g, x, 150), (150,)),
    "packed_conv": (lambda g, x: g.Conv(x, normal(20, 6, 3, 3) / 4, normal(20), pads=[1] * 4), (20, 1, 1)),
    "narrow_conv": (lambda g, x: g.Conv(x, normal(3, 6, 3, 3) / 4, normal(3), pads=[1] * 4), (3, 1, 1)),
    "fused_norm": (lambda g, x: g.InstanceNormalization(x, normal(6), normal(6)), (6, 1, 1)),
}
ACTIVATIONS = {
    "relu": lambda g, x, _: g.Relu(x),
    "leaky": lambda g, x, _: g.LeakyRelu(x, alpha=0.3),
    "prelu": lambda g, x, channels: g.PRelu(x, normal(*channels)),
    "clip": lambda g, x, _: g.Clip(x, -0.5, 1.5),
    "gelu": lambda g, x, _: g.Gelu(x),
    "gelu_tanh": lambda g, x, _: g.Gelu(x, approximate="tanh"),
    "tanh": lambda g, x, _: g.Tanh(x),
    "sigmoid": lambda g, x, _: g.Sigmoid(x),
    "swish": lambda g, x, _: g.Mul(g.Sigmoid(x), x),
    "hard_swish": lambda g, x, _: g.HardSwish(x),
    "gated hard_swish": lambda g, x, _: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
    "spelt hard_swish": lambda g, x, _: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "all three steps": lambda g, x, _: g.Tanh(g.Clip(g.LeakyRelu(x, alpha=0.3), -0.2, 1.0)),
}


def build(layer, activation):
    g = Graph(20)
    make, channels = LAYERS[layer]
    source = g.file(y=activation(g, make(g, g.input("x", ["batch", 6, "n", 9])), channels))
    return source, [{"x": normal(batch, 6, n, 9)} for batch, n in [(1, 2), (2, 13)]]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_activation_joins_the_layer(layer, activation):
    source, samples = build(layer, ACTIVATIONS[activation])
    fused, apart = check(source, samples, 1e-4), load(source, "activation")
    assert set(planned(fused)) - {"transpose", "view", "quantize", "quantization_range"} == {layer}
    assert len(planned(apart)) > len(planned(fused))
    if layer != "integer_linear":
        samples[1]["x"][0, 0, 0, 0] = np.nan
    for sample in samples:
        np.testing.assert_array_equal(fused.run(sample)["y"].numpy(), apart.run(sample)["y"].numpy())


@pytest.mark.parametrize("layer", LAYERS)
def test_steps_in_another_order_stay_apart(layer):
    assert "relu" in planned(check(*build(layer, lambda g, x, _: g.Relu(g.Tanh(x))), 1e-4))
    assert "leaky_relu" in planned(check(*build(layer, lambda g, x, _: g.LeakyRelu(g.Clip(x, -1.0, 1.0))), 1e-4))


def test_narrow_layers_do_not_chain_past_a_curve():
    g = Graph(20)
    x = g.input("x", ["batch", 2, "d", "h", "w"])
    for activation in (g.Relu, g.Tanh, g.Relu, g.Sigmoid):
        x = activation(g.Conv(x, normal(2, 2, 3, 3, 3) / 4, pads=[1] * 6))
    nodes = planned(check(g.file(y=x), [{"x": normal(2, 2, 5, 4, 19)}]))
    assert {name: len(lines) for name, lines in nodes.items()} == {"narrow_conv": 2}


@pytest.mark.parametrize(
    "activation",
    [
        lambda g, x, _: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702))),
        lambda g, x, _: g.Mul(x, g.HardSigmoid(x)),
        lambda g, x, _: g.Mul(x, g.Sigmoid(g.Mul(x, np.ones([1] * 5, "f")))),
    ],
    ids=["another slope", "another ramp", "another rank"],
)
def test_a_curve_with_other_settings_keeps_them(activation):
    check(*build("packed_conv", activation), 1e-4)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_what_is_not_finite_reaches_only_its_neighbours_in_a_long_signal(bad):
    g = Graph(20)
    source = g.file(y=g.Conv(g.input("x", [1, 32, "n"]), normal(32, 32, 7), pads=[3, 3]))
    x = normal(1, 32, 300)
    x[0, 5, 150] = bad
    y = load(source).run({"x": x})["y"].numpy()
    assert np.flatnonzero(~np.isfinite(y).all(axis=(0, 1))).tolist() == list(range(147, 154))
    assert np.isinf(y).any() == np.isinf(bad)


@pytest.mark.parametrize("taps", [(5, 1), (1, 5)])
def test_a_signal_may_be_written_as_an_image(taps):
    g = Graph(20)
    source = g.file(
        y=g.Conv(g.input("x", [1, 32, "h", "w"]), normal(40, 32, *taps) / 8, pads=[n // 2 for n in taps] * 2)
    )
    check(source, [{"x": normal(1, 32, *size)} for size in [(200, 1), (1, 200), (130, 2), (2, 130), (5, 5)]], 1e-4)
