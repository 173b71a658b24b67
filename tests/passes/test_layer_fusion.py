"""Convolutional layers give the same results fused and unfused, and as in ONNX Runtime."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, check, load, planned

RULES = [
    *["filters", "group_norm", "fused_norm", "narrow_conv", "channels_last"],
    *["layer_affine", "residual", "activation", "layer_chain"],
]


class Layers(Graph):
    """Its methods take and give (value, channels), and keep the spatial lengths."""

    def __init__(self, rank, seed=0):
        super().__init__(18)
        self.rank, self.random = rank, np.random.default_rng(seed)

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def start(self, channels):
        return self.input("x", ["n", channels, *"dhw"[3 - self.rank :]]), channels

    def samples(self, channels, count=3):
        longest = {1: 70, 2: 21, 3: 9}[self.rank]
        return [
            {"x": self.normal(1 + k % 2, channels, *self.random.integers(2, longest, self.rank))} for k in range(count)
        ]

    def each_channel(self, x):
        return self.normal(x[1], *[1] * self.rank)

    def conv(self, x, channels, taps=3, dilation=1, groups=1):
        weights = self.normal(channels, x[1] // groups, *[taps] * self.rank)
        weights /= np.sqrt(weights[0].size)
        settings = {"pads": [taps // 2 * dilation] * 2 * self.rank, "dilations": [dilation] * self.rank}
        return self.Conv(x[0], weights, self.normal(channels), group=groups, **settings), channels

    def batch_norm(self, x):
        return self.BatchNormalization(x[0], *self.normal(3, x[1]), abs(self.normal(x[1])) + 1), x[1]

    def group_norm(self, x, groups):
        """As PyTorch writes it."""
        grouped = self.InstanceNormalization(self.Reshape(x[0], [0, groups, -1]), *self.normal(2, groups), epsilon=0.1)
        return self.Add(
            self.Mul(self.Reshape(grouped, self.Shape(x[0])), self.each_channel(x)), self.each_channel(x)
        ), x[1]

    def any_step(self, earlier):
        (x, channels), pick, rank = earlier[-1], self.random.choice, self.rank
        other = earlier[self.random.integers(len(earlier))]
        alike = pick([value for value, count in earlier if count == channels])
        window = {"kernel_shape": [3] * rank, "pads": [1] * 2 * rank}
        keeping_channels = [
            lambda: self.batch_norm(earlier[-1])[0],
            lambda: self.group_norm(earlier[-1], int(pick([k for k in (1, 2, 5) if channels % k == 0])))[0],
            lambda: self.InstanceNormalization(x, *self.normal(2, channels), epsilon=0.1),
            lambda: self.conv(earlier[-1], channels, groups=channels)[0],
            lambda: self.Relu(x),
            lambda: self.LeakyRelu(x, alpha=0.3),
            lambda: self.PRelu(x, self.each_channel(earlier[-1])),
            lambda: self.Clip(x, *self.normal(2)),
            lambda: self.Add(x, str(alike)),
            lambda: self.Add(str(alike), x),
            lambda: getattr(self, pick(["Add", "Sub", "Mul"]))(*[x, self.each_channel(earlier[-1])][:: pick([1, -1])]),
            lambda: self.Div(x, 1.5),
            lambda: self.Mul(x, self.Sigmoid(self.GlobalAveragePool(x))),
            lambda: self.Sub(x, self.ReduceMax(x, [int(pick([0, 1, 2, -1]))])),
            lambda: getattr(self, pick(["MaxPool", "AveragePool"]))(x, **window),
            lambda: self.Slice(self.Resize(x, "", [1.0, 1.0, 2.0] + [1.0] * (rank - 1)), [0], [2**62], [2], [2]),
            lambda: self.Slice(self.Pad(x, [0, 2] + [0] * (2 * rank + 2)), [0, 1], [2**62, -1]),
            lambda: self.Sub(*self.Split(self.conv(earlier[-1], 2 * channels)[0], axis=1, num_outputs=2, outputs=2)),
            lambda: self.Softmax(x, axis=1),
        ]
        kind = self.random.random()
        if kind < 0.35:
            return self.conv(earlier[-1], int(pick([2, 5, 10, 16, 20])), int(pick([1, 3, 3])), int(pick([1, 1, 2])))
        return (
            (self.Concat(x, other[0], axis=1), channels + other[1])
            if kind < 0.4
            else (pick(keeping_channels)(), channels)
        )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_networks_equal_the_oracle_with_any_rule_off(rank):
    applied = ""
    for seed in range(36):
        g = Layers(rank, seed)
        values = [g.start([1, 5, 16][seed % 3])]
        for _ in range(12):
            values.append(g.any_step(values))
        source = g.file(y=values[-1][0], z=g.ReduceMean(values[7][0], [seed % (rank + 2)], keepdims=0))
        samples = g.samples(values[0][1])
        applied += check(source, samples, 1e-4).explain().splitlines()[0]
        check(source, samples[:1], 1e-4, disable=[*RULES, "all"][seed % 10])
    assert {rule for rule in RULES if rule not in applied} == {"filters"} | ({"layer_chain"} if rank < 3 else set())


def residual_block(g, channels):
    x = g.conv(g.start(3), channels)
    inner = g.conv((g.Relu(g.batch_norm(g.conv(x, channels))[0]), channels), channels)
    return g.file(y=g.Relu(g.Add(x[0], g.group_norm(inner, 1)[0])))


def test_channels_stay_last_from_layer_to_layer():
    g = Layers(2)
    nodes = planned(check(residual_block(g, 24), g.samples(3)))
    assert {name: len(lines) for name, lines in nodes.items()} == {"transpose": 2, "packed_conv": 3, "fused_norm": 1}


@pytest.mark.parametrize("channels", [5, 24])
def test_nan_and_infinity_reach_what_they_reach_unfused(channels):
    g = Layers(3)
    source = g.file(y=g.Relu(g.conv(g.start(channels), channels)[0]))
    x = g.normal(1, channels, 6, 9, 20)
    x[0, 1, 1, 2, 3], x[0, 2, 4, 7, 16] = np.nan, np.inf
    y = load(source).run({"x": x})["y"].numpy()
    assert (np.isnan(y).sum(), np.isinf(y).any()) == (27 * channels, True)
    assert_same(y, load(source, "all").run({"x": x})["y"].numpy())


def test_a_chain_of_narrow_layers_is_one_node_whatever_its_padding():
    g = Layers(3)
    x = g.conv(g.start(1), 5, dilation=4)[0]
    x = g.Conv(g.Relu(x), g.normal(7, 5, 2, 1, 3) / 5, pads=[3, 0, 0, 0, 2, 19], dilations=[2, 1, 9])
    x = g.Conv(g.Relu(x), g.normal(3, 7, 3, 3, 1) / 8)
    samples = [{"x": g.normal(*shape)} for shape in [(1, 1, 2, 1, 1), (9, 1, 3, 4, 16), (1, 1, 30, 7, 1100)]]
    assert list(planned(check(g.file(y=x), samples, 2e-5))) == ["narrow_conv"]


def test_pointwise_layers_over_point_clouds_run_packed():
    g = Layers(1)
    x = g.start(3)
    for channels in (32, 70):
        x = g.Relu(g.batch_norm(g.conv(x, channels, taps=1))[0]), channels
    source = g.file(y=g.ReduceMax(x[0], [2], keepdims=0))
    nodes = planned(check(source, g.samples(3)))
    assert [line.endswith("# packed") for line in nodes["packed_conv"]] == [True, True]
    clouds = [g.normal(3, points) for points in (5, 1, 300, 17)]
    model = load(source)
    for cloud, got in zip(clouds, model.map({"x": sr.stack(clouds)})["y"], strict=True):
        assert_same(got, model.run({"x": cloud[None]})["y"].numpy()[0])


def test_large_weights_take_either_method_by_size():
    g = Layers(2)
    check(g.file(y=g.conv(g.start(360), 330)[0]), [{"x": g.normal(1, 360, *size)} for size in [(3, 5), (13, 11)]], 2e-5)


@pytest.mark.parametrize("channels", [5, 16, 80])
def test_the_bits_do_not_depend_on_the_threads(channels):
    g = Layers(3)
    source, x = residual_block(g, channels), g.normal(1, 3, 15, 18, 23)
    one, three = (sr.Model(source, threads=threads).run({"x": x})["y"].numpy() for threads in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("disable", ["", "filters"])
def test_threads_and_forked_children_share_a_model(disable):
    g = Layers(2)
    model, inputs = load(residual_block(g, 24), disable), [{"x": g.normal(1, 3, 30, 20 + k % 4)} for k in range(12)]
    expected = [model.run(x)["y"].numpy() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(pool.map(model.run, inputs), expected, strict=True):
            assert_same(got["y"], wanted)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(model.run(inputs[0])["y"], expected[0]), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("disable", ["", "window_mask"])
def test_attention_is_found_behind_a_mask_for_each_window(disable):
    g = Layers(1)
    x = g.Reshape(g.input("x", ["n", "windows", 2, 9, 4]), [-1, 2, 9, 4])
    scores = g.Reshape(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), [-1, 3, 2, 9, 9])
    weights = g.Softmax(g.Reshape(g.Add(scores, g.normal(1, 3, 1, 9, 9)), [-1, 2, 9, 9]), axis=-1)
    model = check(g.file(y=g.MatMul(weights, x)), [{"x": g.normal(n, 3, 2, 9, 4)} for n in (1, 4)], disable=disable)
    with pytest.raises(sr.ModelError, match="Reshape"):
        model.run({"x": g.normal(1, 4, 2, 9, 4)})
    assert ("attention" in planned(model)) != bool(disable)


def test_a_mask_of_regions_that_is_too_large_to_fold_is_made_as_flags():
    g, windows, tokens = Layers(1), 40, 343
    regions = np.random.default_rng(0).integers(0, 3, (windows, tokens)).astype("f")
    difference = g.Sub(regions[:, None], regions[:, :, None])
    same = g.Equal(difference, 0.0)
    mask = g.Unsqueeze(g.Where(same, 0.0, g.Where(g.Not(same), -3.0, difference)), [0, 2])
    x = g.Reshape(g.input("x", ["n", windows, 1, tokens, 4]), [-1, 1, tokens, 4])
    scores = g.Reshape(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), [-1, windows, 1, tokens, tokens])
    weights = g.Softmax(g.Reshape(g.Add(scores, mask), [-1, 1, tokens, tokens]), axis=-1)
    nodes = planned(check(g.file(y=g.MatMul(weights, x)), [{"x": g.normal(n, windows, 1, tokens, 4)} for n in (1, 2)]))
    assert "attention" in nodes and "equal" in nodes and "where" not in nodes and "sub" not in nodes
