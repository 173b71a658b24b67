"""What lies between convolutions: runs of elementwise nodes, and norms and softmaxes that are spelt channels first."""

import numpy as np
import pytest

from graphs import Graph, check, load, planned

CHANNELS = 20


def random_chain(rng, g, x, pooled):
    constants = [rng.uniform(0.5, 2, shape).astype("f") for shape in [(), (CHANNELS, 1, 1), (1, 1, 1, 1)]]
    values = [x]
    for _ in range(rng.integers(3, 30)):
        if rng.random() < 0.4:
            values.append(getattr(g, rng.choice(["Sin", "Tanh", "Abs", "Neg", "LeakyRelu", "Softplus"]))(values[-1]))
        else:
            others = [*constants, pooled, values[rng.integers(len(values))]]
            operands = [g.Tanh(values[-1]), others[rng.integers(len(others))]][:: rng.choice([1, -1])]
            values.append(getattr(g, rng.choice(["Add", "Sub", "Mul", "Max"]))(*operands))
    return values


@pytest.mark.parametrize("seed", range(12))
def test_a_chain_keeps_the_bits_of_its_nodes(seed):
    rng, g = np.random.default_rng(seed), Graph(20)
    x = g.Conv(g.input("x", ["batch", 3, "h", "w"]), rng.standard_normal((CHANNELS, 3, 1, 1), "f") / 4)
    values = random_chain(rng, g, x, g.GlobalMaxPool(x))
    source = g.file(y=values[-1], **({"middle": values[len(values) // 2]} if seed % 2 else {}))
    shapes = [(1, 3, 2, 3), (2, 3, 41, 50), (1, 3, 2, 1700), (1, 3, 1, 1)]
    samples = [{"x": rng.standard_normal(shape, "f")} for shape in shapes]
    chained, apart = check(source, samples, 1e-4), load(source, "elementwise_chain")
    assert "elementwise" in planned(chained) and "elementwise" not in planned(apart)
    for sample in samples:
        np.testing.assert_array_equal(chained.run(sample)["y"].numpy(), apart.run(sample)["y"].numpy())


def test_a_spelt_instance_norm_keeps_the_channels_last():
    rng, g = np.random.default_rng(0), Graph(17)
    x = g.Conv(g.input("x", ["batch", 3, "n"]), rng.standard_normal((CHANNELS, 3, 3), "f"))
    centred = g.Sub(x, g.ReduceMean(x, axes=[2]))
    normed = g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[2]), 0.01)))
    source = g.file(y=g.Conv(normed, rng.standard_normal((CHANNELS, CHANNELS, 3), "f")))
    nodes = planned(check(source, [{"x": rng.standard_normal((b, 3, n), "f")} for b, n in [(1, 9), (2, 70)]], 1e-4))
    assert len(nodes["fused_norm"]) == 1 and len(nodes["transpose"]) == 2


@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 16, 300), (3, 1, 17), (1, 3000, 2), (2, 0, 4)])
def test_a_softmax_across_channels(shape):
    g = Graph(20)
    x = np.random.default_rng(0).standard_normal(shape, "f") * 5
    x[0, :1, 0], x[-1, -1:, -1] = -np.inf, np.nan
    y = load(g.file(y=g.Softmax(g.input("x", ["a", "b", "c"]), axis=1))).run({"x": x})["y"].numpy()
    with np.errstate(invalid="ignore"):
        weights = np.exp(x.astype("d") - x.max(1, keepdims=True, initial=-np.inf))
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol=1e-5)
