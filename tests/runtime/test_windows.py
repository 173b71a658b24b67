"""Windows against MONAI's sliding window, and margins against the whole volume."""

import pickle

import numpy as np
import pytest

import serrate as sr
from graphs import END, Graph, assert_same, load


class Net(Graph):
    """Layers of two channels with seeded weights."""

    def __init__(self, rank=3, seed=0):
        super().__init__(19)
        self.rank, self.rng = rank, np.random.default_rng(seed)
        self.x = self.input("x", ["n", 2, *"dhw"[:rank]])

    def kernel(self, size, channels=2):
        return self.rng.uniform(-1, 1, (2, channels, *[size] * self.rank)).astype(np.float32) / size ** (self.rank / 2)

    def conv(self, x, size=3, stride=1, dilation=1, pad=None, channels=2):
        pads = [dilation * (size // 2)] * 2 if pad is None else pad
        lists = {"strides": [stride] * self.rank, "dilations": [dilation] * self.rank}
        return self.Conv(x, self.kernel(size, channels), [0.3, -0.2], pads=np.repeat(pads, self.rank).tolist(), **lists)

    def pool(self, x, **settings):
        return self.MaxPool(x, kernel_shape=[2] * self.rank, strides=[2] * self.rank, **settings)

    def up(self, x, size=2, pad=0):
        return self.ConvTranspose(x, self.kernel(size), strides=[2] * self.rank, pads=[pad] * 2 * self.rank)

    def resize(self, x, scale=2.0, mode="linear", transform="half_pixel", **settings):
        scales = [1.0, 1.0, *[scale] * self.rank]
        return self.Resize(x, "", scales, mode=mode, coordinate_transformation_mode=transform, **settings)

    def crop(self, x, start, end):
        return self.Slice(x, np.full(self.rank, start), np.full(self.rank, end), np.arange(2, 2 + self.rank))

    def pad(self, x, before, after, mode):
        return self.Pad(x, np.repeat([before, after], self.rank), "", np.arange(2, 2 + self.rank), mode=mode)

    def unet(self, x, depth=2):
        skip = self.Tanh(self.conv(x))
        if depth == 0:
            return skip
        return self.conv(self.Concat(skip, self.up(self.unet(self.pool(skip), depth - 1)), axis=1), channels=4)


def volumes(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((2, *shape)).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("blend", ["constant", "gaussian"])
@pytest.mark.parametrize(
    ("size", "overlap", "shapes"),
    [
        (8, 0.25, [(13, 21, 8), (5, 9, 17)]),
        ((6, 10, 4), 0.5, [(11, 7, 9)]),
        (8, 0.0, [(16, 20, 3)]),
        ((10, 12), 0.8, [(23, 14), (4, 31)]),
        (160, 0.8, [(401,)]),
    ],
)
def test_blending_equals_monai(size, overlap, shapes, blend):
    import torch
    from monai.inferers import sliding_window_inference

    g = Net(len(shapes[0]))
    y = g.InstanceNormalization(g.conv(g.x), [1.0, 2.0], [0.0, 1.0])
    model = load(g.file(same=y, half=g.pool(y), double=g.up(y)))
    samples = volumes(*shapes)
    got = model.map({"x": sr.stack(samples)}, window=sr.Window(size, overlap, blend))
    for name, batch in got.items():

        def predict(tile, name=name):
            return torch.from_numpy(model.run({"x": tile.numpy()})[name].numpy())

        for result, sample in zip(batch, samples, strict=True):
            expected = sliding_window_inference(torch.from_numpy(sample[None]), size, 1, predict, overlap, blend)
            assert_same(result, expected[0].numpy(), 1e-4)


def valid_unet(g, x):
    skip = g.conv(x, pad=[0, 0])
    return g.Add(g.crop(skip, 2, -2), g.up(g.conv(g.pool(skip), pad=[0, 0])))


EXACT = {
    "pointwise": lambda g, x: g.Softmax(g.conv(x, 1), axis=1),
    "dilated": lambda g, x: g.conv(g.Relu(g.conv(g.conv(x), dilation=4)), dilation=2),
    "causal": lambda g, x: g.conv(g.conv(x, pad=[2, 0]), 4, pad=[3, 0]),
    "valid": lambda g, x: g.conv(g.conv(x, 5, pad=[0, 0]), 4, pad=[0, 0]),
    "strided": lambda g, x: g.conv(g.conv(x, stride=2), stride=3),
    "same_upper": lambda g, x: g.Conv(x, g.kernel(4), strides=[3] * g.rank, auto_pad="SAME_UPPER"),
    "ceil_pool": lambda g, x: g.conv(g.pool(g.pool(x, ceil_mode=1))),
    "upsampling": lambda g, x: g.conv(g.up(g.resize(x, 1.5, "linear"), 4, 3)),
    "unet": lambda g, x: g.unet(x),
    "valid_unet": valid_unet,
    "linear_skip": lambda g, x: g.Add(x, g.resize(g.conv(x, stride=2))),
    "nearest_skip": lambda g, x: g.Add(x, g.resize(g.pool(x), 2.0, "nearest", "asymmetric", nearest_mode="floor")),
    "reflected": lambda g, x: g.conv(g.pad(x, 2, 2, "reflect"), 5, pad=[0, 0]),
    "antialias": lambda g, x: g.resize(x, 0.25, antialias=1),
    "labels": lambda g, x: g.ArgMax(g.conv(x), axis=1, keepdims=0),
    "channels_last": lambda g, x: g.Transpose(g.conv(x), perm=[0, *range(2, 2 + g.rank), 1]),
    "zeros_like": lambda g, x: g.Add(g.conv(x), g.ConstantOfShape(g.Shape(x))),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(("rank", "size"), [(1, 1), (1, 7), (2, 16), (3, (20, 9, 64))])
def test_an_automatic_margin_equals_the_whole_volume(name, rank, size):
    g = Net(rank)
    model = load(g.file(y=EXACT[name](g, g.x)))
    shapes = [(132, 28, 16), (64, 60, 12)] + ([] if "net" in name or "skip" in name else [(101, 31, 13)])
    batch = {"x": sr.stack(volumes(*[shape[:rank] for shape in shapes]))}
    tiled = model.map(batch, window=sr.Window(size, margin="auto"))["y"]
    for got, expected in zip(tiled, model.map(batch)["y"], strict=True):
        assert_same(got, expected.numpy())


def test_random_chains_of_layers_equal_the_whole_volume():
    rng = np.random.default_rng(1)
    layers = [
        lambda g, x: g.conv(x, *rng.integers(1, 4, 3).tolist(), pad=rng.integers(0, 4, 2)),
        lambda g, x: g.pool(x, ceil_mode=int(rng.integers(2))),
        lambda g, x: g.up(x, int(rng.integers(1, 6)), int(rng.integers(0, 4))),
        lambda g, x: g.resize(x, rng.choice([0.5, 1.5, 2.0]), rng.choice(["nearest", "linear", "cubic"])),
        lambda g, x: g.resize(x, rng.choice([0.5, 3.0]), "nearest", "asymmetric", nearest_mode="floor"),
        lambda g, x: g.crop(x, rng.integers(0, 4), rng.choice([-3, -1, END])),
        lambda g, x: g.Add(x, g.conv(x, 4, pad=[3, 0])),
        lambda g, x: g.pad(x, *rng.integers(0, 5, 2), rng.choice(["constant", "edge", "reflect"])),
    ]
    for seed in range(150):
        g = Net(1, seed)
        y = g.x
        for index in rng.integers(0, len(layers), 4):
            y = layers[index](g, y)
        model = load(g.file(y=y))
        batch = {"x": volumes((int(rng.integers(400, 450)),))[0][None]}
        tiled = model.map(batch, window=sr.Window(int(rng.integers(1, 60)), margin="auto"))["y"]
        assert_same(tiled, model.map(batch)["y"].numpy())


@pytest.mark.parametrize("margin", ["auto", 12])
def test_a_model_of_one_size_gets_tiles_of_that_size(margin):
    g = Net(2)
    y = g.unet(g.x, depth=1)
    free = load(g.file(y=y))
    g.inputs.clear()
    g.input("x", ["n", 2, 40, 32])
    fixed, window = load(g.file(y=y)), sr.Window(8, margin=margin)
    for x in volumes((94, 32), (40, 50), (40, 32)):
        assert_same(fixed.map({"x": x[None]}, window=window)["y"], free.run({"x": x[None]})["y"].numpy())
    with pytest.raises(sr.ModelError, match="takes 32 voxels along an axis"):
        fixed.map({"x": volumes((40, 50))[0][None]}, window=sr.Window(8, margin=16))


def test_a_given_margin_pads_a_scan_that_is_short_for_a_model_of_one_size():
    g = Net(2)
    y = g.conv(g.conv(g.x))
    free = load(g.file(y=y))
    g.inputs.clear()
    g.input("x", ["n", 2, 16, 16])
    fixed, x = load(g.file(y=y)), volumes((37, 11))[0][None]
    expected = free.run({"x": np.pad(x, [(0, 0)] * 3 + [(2, 3)])})["y"].numpy()[..., 2:-3]
    for size in [8, 64]:
        assert_same(fixed.map({"x": x}, window=sr.Window(size, margin=2))["y"], expected)
    with pytest.raises(sr.ModelError, match="takes 16 voxels along an axis, got 11"):
        fixed.map({"x": x}, window=sr.Window(8, margin="auto"))


@pytest.mark.parametrize("shape", [(37, 20, 45), (5, 9, 7), (17, 16, 3)])
def test_a_given_margin_takes_any_size_to_a_model_with_strides(shape):
    g = Net()
    model = load(g.file(y=g.Add(g.x, g.Mul(g.unet(g.x), 0.0))))
    x = sr.asarray(volumes(shape)[0][None], affine=np.diag([1, 2, -3, 1.0]))
    y = model.map({"x": x}, window=sr.Window(16, margin=4))["y"]
    assert_same(y, x.numpy())
    np.testing.assert_array_equal(y[0].affine, x.affine)


def test_a_size_that_the_model_refuses_is_told_in_its_own_layout():
    g = Net()
    skip = g.conv(g.x)
    model = load(g.file(y=g.conv(g.Add(skip, g.up(g.pool(skip))))))
    good, bad = volumes((4, 6, 8), (5, 6, 8))
    shapes = r": shapes \[1, 2, 5, 6, 8\] and \[1, 2, 4, 6, 8\]"
    with pytest.raises(sr.ModelError, match=shapes):
        model.run({"x": bad[None]})
    with pytest.raises(sr.ModelError, match="sample 1" + shapes):
        model.map({"x": sr.stack([good, bad])})
    with pytest.raises(sr.ModelError, match=shapes):
        model.map({"x": good[None]}, window=sr.Window((5, 6, 8)))


def test_pixel_shuffles_keep_tiles_aligned():
    g = Net(2)
    deep = g.conv(g.SpaceToDepth(g.x, blocksize=3), channels=18)
    model = load(g.file(y=g.DepthToSpace(g.Concat(deep, g.Neg(deep), axis=1), blocksize=2)))
    batch = {"x": volumes((42, 57))[0][None]}
    assert_same(model.map(batch, window=sr.Window(8, margin="auto"))["y"], model.map(batch)["y"].numpy())


def test_a_given_margin_is_the_context_that_tiles_get():
    g = Net(1)
    model = load(g.file(y=g.conv(g.conv(g.x, 5), 3)))
    x = volumes((48,))[0][None]
    whole = model.run({"x": x})["y"].numpy()
    assert_same(model.map({"x": x}, window=sr.Window(16, margin=3))["y"], whole)
    narrow = model.map({"x": x}, window=sr.Window(16, margin=1))["y"].numpy()
    assert_same(narrow[..., 16:32], model.run({"x": x[..., 15:33]})["y"].numpy()[..., 1:-1])
    assert np.flatnonzero(~np.isclose(narrow, whole, atol=1e-5).all((0, 1))).tolist() == [
        14,
        15,
        16,
        17,
        30,
        31,
        32,
        33,
    ]


def test_a_given_margin_keeps_tiles_aligned_and_takes_sizes_that_the_model_does_not():
    g = Net(1)
    model = load(g.file(y=g.unet(g.x)))
    x = volumes((200,))[0][None]
    assert_same(model.map({"x": x}, window=sr.Window(25, margin=21))["y"], model.run({"x": x})["y"].numpy())
    with pytest.raises(sr.ModelError, match="Concat"):
        model.map({"x": x[..., :-1]}, window=sr.Window(32, margin="auto"))
    x = sr.asarray(x[..., :67])
    assert model.map({"x": x}, window=sr.Window(40, margin=0))["y"].shape == x.shape


def position_table(g, x):
    return g.Add(x, g.Cast(g.Range(0, g.Gather(g.Shape(x), 4), 1), to=1))


def exported_group_norm(g, x):
    return g.Reshape(g.InstanceNormalization(g.Reshape(x, np.array([0, 1, -1])), [1.0], [0.0]), g.Shape(x))


@pytest.mark.parametrize(
    ("node", "build"),
    [
        ("InstanceNormalization", lambda g, x: g.conv(g.InstanceNormalization(x, [1.0, 1.0], [0.0, 0.0]))),
        ("InstanceNormalization", exported_group_norm),
        ("GlobalAveragePool", lambda g, x: g.Mul(x, g.conv(g.GlobalAveragePool(x), 1))),
        ("ReduceMax", lambda g, x: g.Div(x, g.ReduceMax(x, keepdims=0))),
        ("Softmax", lambda g, x: g.Softmax(x, axis=3)),
        ("Pad", lambda g, x: g.conv(g.pad(x, 1, 1, "wrap"), pad=[0, 0])),
        ("CumSum", lambda g, x: g.CumSum(x, 2)),
        ("LogCumSumExp", lambda g, x: g.LogCumSumExp(x, axis=-2)),
        ("Resize", lambda g, x: g.resize(x, transform="align_corners")),
        ("Resize", lambda g, x: g.Resize(x, "", "", np.array([1, 2, 20, 20, 20]))),
        ("Slice", lambda g, x: g.crop(x, 0, 66)),
        ("Add", lambda g, x: g.Add(x, g.Transpose(x, perm=[0, 1, 3, 2, 4]))),
        ("Add", position_table),
        ("Div", lambda g, x: g.Div(x, g.Cast(g.Size(x), to=1))),
        ("Sub", lambda g, x: g.Sub(x, g.crop(x, 0, 1))),
    ],
)
def test_an_automatic_margin_refuses_by_node(node, build):
    g = Net()
    model = load(g.file(y=build(g, g.x), fine=g.Relu(g.x)))
    batch, window = {"x": volumes((70, 70, 12))[0][None]}, sr.Window(8, margin="auto")
    with pytest.raises(sr.ModelError, match=f'node "{node}_'):
        model.map(batch, window=window)
    assert_same(model.map(batch, window=window, outputs=["fine"])["fine"], np.maximum(batch["x"], 0))


@pytest.mark.parametrize("window", [sr.Window(8, 0.5, "gaussian"), sr.Window(8, margin=2), sr.Window(8, margin="auto")])
def test_results_keep_metadata_and_geometry(window):
    g = Net()
    model = load(g.file(same=g.conv(g.x), half=g.pool(g.x)))
    affines = [np.diag([1, 2, -3, 1.0]), np.diag([0.5, 0.5, 4, 1.0])]
    samples = zip(volumes((12, 20, 4), (16, 8, 10)), affines, "ab", strict=True)
    batch = sr.stack([sr.asarray(x, affine=affine, meta={"id": name}).flip(2) for x, affine, name in samples])
    whole = model.map({"x": batch})
    for name, result in model.map({"x": batch}, window=window).items():
        assert result.meta["id"].tolist() == ["a", "b"]
        np.testing.assert_array_equal(result.affine, whole[name].affine)
    np.testing.assert_array_equal(whole["same"].affine, batch.affine)


def test_blended_tiles_that_do_not_fill_their_windows_have_no_grid():
    g = Net()
    model = load(g.file(valid=g.conv(g.x, pad=[0, 0]), flipped=g.Slice(g.x, *np.array([[-1], [-END], [2], [-1]]))))
    x = sr.asarray(volumes((16, 16, 16))[0][None], affine=np.eye(4))
    assert [y.affine for y in model.map({"x": x}, window=sr.Window(8)).values()] == [None, None]


@pytest.mark.parametrize("window", [sr.Window(4), sr.Window(4, margin="auto")])
def test_inputs_of_the_volumes_size_are_cut_and_others_go_whole(window):
    g = Net(2)
    y = g.Mul(g.Add(g.x, g.input("mask", ["n", 1, "d", "h"])), g.Unsqueeze(g.input("code", ["n", 2]), np.array([2, 3])))
    model = load(g.file(y=g.Add(y, g.input("shift", []))))
    x, code = np.stack(volumes((9, 11), (9, 11))), np.float32([[1, 2], [3, 4]])
    inputs, shared = {"x": x, "mask": x[:, :1], "code": code}, {"shift": np.float32(2)}
    assert_same(model.map(inputs, shared=shared, window=window)["y"], (x + x[:, :1]) * code[..., None, None] + 2)
    with pytest.raises(sr.ModelError, match=r'sample 0: .*"x" has \(9, 11\) and "mask" has \(9, 10\)'):
        model.map(inputs | {"mask": x[:, :1, :, 1:]}, shared=shared, window=window)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_model_of_one_size_and_another_type(dtype):
    g = Graph()
    model = load(g.file(y=g.Neg(g.input("x", [1, 2, 4, 4], dtype))))
    x = volumes((9, 3))[0][None].astype(dtype)
    assert_same(model.map({"x": x}, window=sr.Window(4, 0.5, "gaussian"))["y"], -x, 1e-12)
    with pytest.raises(sr.ModelError, match=r"sample 0: the tile of size \(5, 5\)"):
        model.map({"x": x}, window=sr.Window(5))


@pytest.mark.parametrize("window", [sr.Window(4), sr.Window(4, margin=1), sr.Window(4, margin="auto")])
def test_empty_batches_and_samples(window):
    g = Net(2)
    model = load(g.file(y=g.Relu(g.x)))
    for shape in [(0, 2, 9, 9), (1, 2, 0, 9), (1, 2, 1, 9)]:
        assert_same(model.map({"x": np.ones(shape, np.float32)}, window=window)["y"], np.ones(shape, np.float32))


def test_the_bits_do_not_depend_on_the_threads():
    g = Net()
    source = g.file(y=g.Tanh(g.x))
    inputs, window = {"x": volumes((20, 21, 22))[0][None]}, sr.Window(8, 0.6, "gaussian")
    one, three = (load(source, threads=count).map(inputs, window=window)["y"].numpy() for count in [1, 3])
    np.testing.assert_array_equal(one, three)


def test_results_that_windows_cannot_join_are_refused():
    g = Net()
    model = load(g.file(labels=g.ArgMax(g.x, axis=1), scores=g.Flatten(g.GlobalMaxPool(g.x)), valid=g.crop(g.x, 2, -2)))
    inputs = {"x": volumes((16, 16, 16))[0][None]}
    for name, window, message in [
        ("labels", sr.Window(8), "cannot be blended"),
        ("scores", sr.Window(8), "lacks the axes"),
        ("scores", sr.Window(8, margin=2), "lacks the axes"),
        ("valid", sr.Window(8, margin=1), "more of a tile than the margin"),
        ("valid", sr.Window([2] * 5), "at least 5 axes"),
    ]:
        with pytest.raises(sr.ModelError, match=message):
            model.map(inputs, outputs=[name], window=window)


def test_an_untraced_result_of_another_rank_needs_the_lengths_of_the_tile():
    g = Net(1)
    swapped = g.Gather(g.x, np.array([1, 0, 3, 2]), axis=2)
    model = load(
        g.file(first=g.Gather(swapped, 0, axis=1), wide=g.Unsqueeze(swapped, np.array([3])), flat=g.Flatten(g.x))
    )
    x = volumes((8,))[0][None]
    got = model.map({"x": x}, window=sr.Window(4, 0), outputs=["first", "wide"])
    expected = x[..., np.arange(8) ^ 1]
    assert_same(got["first"], expected[:, 0])
    assert_same(got["wide"], expected[..., None])
    with pytest.raises(sr.ModelError, match="lacks the axes"):
        model.map({"x": x}, window=sr.Window(4, 0), outputs=["flat"])


def test_a_window_checks_its_settings_and_pickles():
    for settings in [{"size": 0}, {"size": ()}, {"overlap": 1}, {"overlap": np.nan}, {"blend": "max"}, {"margin": -1}]:
        with pytest.raises(ValueError, match=next(iter(settings))):
            sr.Window(**{"size": 8} | settings)
    for settings in [{"size": 2.5}, {"size": "big"}, {"margin": 1.5}]:
        with pytest.raises(TypeError, match=next(iter(settings))):
            sr.Window(**{"size": 8} | settings)
    window = sr.Window(np.array([4, 5, 6]), margin="auto")
    assert (window.size, window.overlap, window.blend, window.margin) == ((4, 5, 6), 0.25, "constant", "auto")
    assert pickle.loads(pickle.dumps(window)) == window != sr.Window(4)
