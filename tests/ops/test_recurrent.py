"""RNN, GRU and LSTM."""

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle, planned

rng = np.random.default_rng(0)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, WIDTH = 5, 19


def noise(*shape):
    return (rng.standard_normal(shape) / 3).astype("f")


def weights_of(cell, directions):
    sums = GATES[cell] * WIDTH
    weights = {
        "w": noise(directions, sums, FEATURES),
        "r": noise(directions, sums, WIDTH),
        "b": noise(directions, 2 * sums),
    }
    return weights | ({"p": noise(directions, 3 * WIDTH)} if cell == "LSTM" else {})


def sample_of(cell, directions, steps, batch):
    sample = {"x": noise(steps, batch, FEATURES) * 3, "lengths": rng.integers(0, steps + 1, batch, "int32")}
    sample["lengths"][0] = steps
    return sample | {name: noise(directions, batch, WIDTH) for name in ("hc" if cell == "LSTM" else "h")}


def layer(cell, weights, inputs, **attributes):
    """What is not among `weights` or `inputs` is omitted."""
    g = Graph(22)
    given = weights | {name: g.input(name, [None] * value.ndim, value.dtype) for name, value in inputs.items()}
    names = ["x", "w", "r", "b", "lengths", "h", "c", "p"][: 8 if cell == "LSTM" else 6]
    results = "yhc" if cell == "LSTM" else "yh"
    attributes = {"hidden_size": WIDTH} | attributes
    outputs = getattr(g, cell)(*[given.get(name, "") for name in names], outputs=len(results), **attributes)
    return g.file(**{f"last_{name}": value for name, value in zip(results, outputs, strict=True)})


def compare(cell, direction="forward", omit=(), **attributes):
    directions = 2 if direction == "bidirectional" else 1
    keep = lambda values: {name: value for name, value in values.items() if name not in omit}  # noqa: E731
    samples = [keep(sample_of(cell, directions, *size)) for size in [(4, 3), (1, 1), (9, 1), (6, 40)]]
    source = layer(cell, keep(weights_of(cell, directions)), samples[0], direction=direction, **attributes)
    return check(source, samples, 5e-5)


@pytest.mark.parametrize("omit", [(), ("b", "lengths", "h", "c", "p")])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("cell", GATES)
def test_every_direction_with_and_without_the_optional_inputs(cell, direction, omit):
    assert len(planned(compare(cell, direction, omit))["linear"]) == 1 + (direction == "bidirectional")


@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        *[(cell, {"clip": 0.4}) for cell in GATES],
        ("GRU", {"activations": ["Sigmoid", "Relu", "HardSigmoid", "Softsign"]}),
        ("GRU", {"activations": ["Sigmoid", "Elu", "Sigmoid", "Softplus"], "activation_alpha": [0.7]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Tanh", "Sigmoid", "ScaledTanh", "Affine"],
                "activation_alpha": [0.3, 0.1, 0.8, 0.6],
                "activation_beta": [0.4, 1.2, 0.1],
            },
        ),
        (
            "RNN",
            {"activations": ["ThresholdedRelu", "Tanh"], "activation_alpha": [0.5, 0.0], "activation_beta": [0.0, 0.0]},
        ),
    ],
)
def test_attributes(cell, attributes):
    compare(cell, "bidirectional", **attributes)


@pytest.mark.parametrize("cell", GATES)
def test_batch_first_other_types_and_weights_that_are_inputs(cell):
    inputs = sample_of(cell, 2, 5, 3) | weights_of(cell, 2)
    expected = oracle(layer(cell, {}, inputs, direction="bidirectional"))(inputs)
    for dtype, tolerance in [("float32", 1e-5), ("float64", 1e-5), ("float16", 5e-3), (ml_dtypes.bfloat16, 5e-2)]:
        turned = {name: value.swapaxes(0, 1) if name in "xhc" else value for name, value in inputs.items()}
        turned = {name: value if name == "lengths" else value.astype(dtype) for name, value in turned.items()}
        for name, got in load(layer(cell, {}, turned, direction="bidirectional", layout=1)).run(turned).items():
            assert got.dtype == dtype
            assert_same(got.astype("float32"), np.moveaxis(expected[name], -2, 0), tolerance)


@pytest.mark.parametrize("cell", GATES)
def test_a_thread_for_each_direction_keeps_the_bits(cell):
    samples = [sample_of(cell, 2, *size) for size in [(800, 1), (3, 2), (90, 16)]]
    source = layer(cell, weights_of(cell, 2), samples[0], direction="bidirectional")
    apart, batch = (
        load(source, "both_directions", device="cpu"),
        {k: sr.stack([s[k] for s in samples]) for k in samples[0]},
    )
    for threads in [2, 4]:
        joined = load(source, threads=threads, device="cpu")
        assert (len(planned(joined)[cell.lower()]), len(planned(apart)[cell.lower()])) == (1, 2)
        mapped = joined.map(batch)
        for index, sample in enumerate(samples):
            for name, expected in apart.run(sample).items():
                assert_same(joined.run(sample)[name], expected.numpy(), 0)
                assert_same(mapped[name][index], expected.numpy(), 0)
        with pytest.raises(sr.ModelError, match="from 0 to 800, got 801"):
            joined.run(samples[0] | {"lengths": np.int32([801])})


def test_no_steps_and_no_sequences():
    weights = weights_of("LSTM", 1)
    model = load(layer("LSTM", weights, {"x": noise(1, 1, FEATURES)}))
    assert model.run({"x": noise(3, 0, FEATURES)})["last_y"].shape == (3, 1, 0, WIDTH)
    assert_same(model.run({"x": noise(0, 2, FEATURES)})["last_h"], np.zeros((1, 2, WIDTH), "f"))


def test_what_does_not_fit_is_named():
    weights, sample = weights_of("GRU", 1), sample_of("GRU", 1, 4, 2)
    model = load(layer("GRU", weights, sample))
    for change, message in [
        ({"lengths": np.int32([4, 5])}, "from 0 to 4, got 5"),
        ({"lengths": np.int32([-1, 2])}, "got -1"),
        ({"lengths": np.int32([1])}, "sequence lengths"),
        ({"h": noise(1, 3, WIDTH)}, "initial state"),
        ({"h": noise(2, 2, WIDTH)}, "GRU"),
    ]:
        with pytest.raises(sr.ModelError, match=message):
            model.run(sample | change)
    for attributes, message in [
        ({"direction": "bidirectional"}, "2 directions"),
        ({"direction": "up"}, '"forward"'),
        ({"hidden_size": 3}, "hidden_size is 3"),
        ({"activations": ["Tanh"]}, "2 activations"),
        ({"activations": ["Tanh", "Swish"]}, "Swish"),
    ]:
        with pytest.raises(sr.ModelError, match=message):
            load(layer("GRU", weights, sample, **attributes))
