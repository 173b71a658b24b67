"""Geometry through models. Inputs hold their own positions in the world, so a result's values say where it lies."""

import numpy as np
import pytest
from onnx import ValueInfoProto, helper

import serrate as sr
from graphs import END, Graph, load

SHAPE = ["n", 3, "d", "h", "w"]


def random_affine(rng):
    affine = np.eye(4)
    affine[:3] = rng.uniform(-2, 2, (3, 4))
    return affine


def positions(affine, shape):
    """Channel c holds world coordinate c."""
    return np.einsum("cd,d...->c...", affine[:3, :3], np.indices(shape)) + affine[:3, 3].reshape(3, 1, 1, 1)


def scan(rng, shape):
    affine = random_affine(rng)
    return sr.asarray(positions(affine, shape).astype(np.float32), affine=affine)


def start():
    g = Graph(19)
    return g, g.input("x", SHAPE)


def blur(g, x, size, **settings):
    """An average, which gives the position of its window's centre."""
    size = [size] * 3 if isinstance(size, int) else size
    return g.Conv(x, np.full((3, 1, *size), 1 / np.prod(size), np.float32), group=3, **settings)


def spread(g, x, **settings):
    """Linear interpolation to twice the size."""
    line = np.float32([0.25, 0.75, 0.75, 0.25])
    kernel = np.einsum("c,i,j,k->cijk", np.ones(3, np.float32), line, line, line)[:, None]
    return g.ConvTranspose(x, kernel, group=3, strides=[2] * 3, **settings)


def resize(g, x, scale, mode="linear", transform="half_pixel", **settings):
    return g.Resize(x, "", [1.0, 1.0, *[scale] * 3], mode=mode, coordinate_transformation_mode=transform, **settings)


def crop(g, x, starts, ends, axes, steps=None):
    return g.Slice(x, np.array(starts), np.array(ends), np.array(axes), np.array(steps or [1] * len(axes)))


def pad(g, x, widths, **settings):
    return g.Pad(x, np.array(widths), "", np.array([2, 3, 4]), **settings)


def group_norm(g, x):
    flat = g.Reshape(x, np.array([0, 1, -1]))
    return g.Reshape(g.InstanceNormalization(flat, [1.0], [0.0]), g.Shape(x))


def results(build, samples):
    """What `map` gives each sample, once `run` has been seen to agree."""
    g, x = start()
    model = load(g.file(y=build(g, x)))
    mapped = model.map({"x": sr.stack(samples)})["y"]
    for index, sample in enumerate(samples):
        alone = model.run({"x": sample[None]})["y"][0]
        assert alone.spatial_axes == mapped[index].spatial_axes
        assert (alone.affine is None) == (mapped.affine is None)
        if alone.affine is not None:
            np.testing.assert_array_equal(alone.affine, mapped[index].affine)
    return mapped.unbind()


POOL = {"kernel_shape": [2, 2, 2], "strides": [2, 2, 2]}
MOVING = {
    "valid": lambda g, x: blur(g, x, [3, 4, 2], dilations=[2, 1, 3]),
    "strided": lambda g, x: blur(g, x, 3, strides=[2, 3, 1], pads=[1, 0, 2, 1, 1, 0]),
    "same_upper": lambda g, x: blur(g, x, 4, strides=[2, 3, 2], auto_pad="SAME_UPPER"),
    "same_lower": lambda g, x: blur(g, x, 4, strides=[2, 3, 2], auto_pad="SAME_LOWER"),
    "transposed": lambda g, x: spread(g, x, pads=[1, 0, 2, 1, 1, 0], output_padding=[1, 0, 0]),
    "pool": lambda g, x: g.AveragePool(x, ceil_mode=1, **POOL),
    "half_pixel": lambda g, x: resize(g, x, 1.7),
    "symmetric": lambda g, x: resize(g, x, 0.7, transform="half_pixel_symmetric"),
    "corners": lambda g, x: resize(g, x, 1.5, transform="align_corners"),
    "asymmetric": lambda g, x: resize(g, x, 2.0, transform="asymmetric"),
    "repeats": lambda g, x: blur(g, resize(g, x, 2.0, "nearest", "asymmetric", nearest_mode="floor"), 2),
    "picks": lambda g, x: resize(g, x, 0.5, "nearest", "asymmetric", nearest_mode="floor"),
    "sizes": lambda g, x: g.Resize(x, "", "", np.array([9, 12, 30]), axes=[2, 3, 4], mode="linear"),
    "transpose": lambda g, x: g.Transpose(blur(g, x, 2, strides=[1, 2, 3]), perm=[0, 1, 4, 2, 3]),
    "slice": lambda g, x: crop(g, x, [2, -1, 1], [-1, -END, END], [2, 3, -1], [1, -1, 3]),
    "pad": lambda g, x: pad(g, x, [2, -1, 0, 1, 3, -2], mode="reflect"),
    "shift": lambda g, x: pad(g, x, [2, 1, 0, -2, -1, 0]),
    "flip": lambda g, x: crop(g, x, [-1], [-END], [2], [-1]),
    "split": lambda g, x: g.Split(x, outputs=2, num_outputs=2, axis=3)[1],
    "channels": lambda g, x: crop(g, g.Concat(g.Neg(x), x, axis=1), [3], [END], [1]),
    "squeeze": lambda g, x: g.Squeeze(g.Unsqueeze(blur(g, x, 2), np.array([1, 4])), np.array([4, 1])),
    "channels_last": lambda g, x: g.Transpose(
        g.MatMul(g.Transpose(blur(g, x, 2), perm=[0, 2, 3, 4, 1]), np.eye(3, dtype=np.float32)), perm=[0, 4, 1, 2, 3]
    ),
}


@pytest.mark.parametrize("name", MOVING)
def test_each_value_lies_where_the_affine_says(name):
    rng = np.random.default_rng(0)
    for y in results(MOVING[name], [scan(rng, shape) for shape in [(21, 22, 23), (24, 24, 24)]]):
        inside = (..., *[slice(3, -3)] * 3)
        assert y.numpy()[inside].size > 0
        np.testing.assert_allclose(y.numpy()[inside], positions(y.affine, y.shape[1:])[inside], atol=1e-3)


def seg_res_net(g, x):
    """Its two ways are half a voxel apart."""
    return g.Add(x, resize(g, blur(g, x, 3, strides=[2] * 3, pads=[1] * 6), 2.0))


def standardised(g, x):
    centred = g.Sub(x, g.ReduceMean(x, np.array([2, 3, 4])))
    return g.Div(centred, g.ReduceL2(centred, np.array([2, 3, 4])))


def tokens(g, x):
    rows = g.Transpose(g.Reshape(x, np.array([0, 3, -1])), perm=[0, 2, 1])
    return g.Reshape(g.Transpose(g.LayerNormalization(rows, [1.0] * 3), perm=[0, 2, 1]), g.Shape(x))


def scrambled(g, x):
    return g.Reshape(g.Transpose(g.Reshape(x, np.array([0, 3, 4, -1])), perm=[0, 1, 3, 2]), g.Shape(x))


def merged_patches(g, x):
    """As in a Swin transformer, whose two halves lie one voxel apart."""
    halves = [crop(g, x, [first] * 3, [END] * 3, [2, 3, 4], [2] * 3) for first in [0, 1]]
    return g.Add(x, resize(g, g.Add(*halves), 2.0))


def class_token(g, x):
    rows = g.Concat(np.zeros((1, 3, 1), np.float32), g.Reshape(x, np.array([0, 3, -1])), axis=2)
    return g.Reshape(crop(g, g.Relu(rows), [1], [END], [2]), g.Shape(x))


def pixel_shuffle(g, x):
    """Eight channels become the voxels of a block, as exporters write it for three spatial axes."""
    deep = g.Conv(x, np.ones((8, 3, 2, 2, 2), np.float32), strides=[2] * 3)
    blocks = g.Reshape(deep, g.Concat(np.array([-1, 1, 2, 2, 2]), g.Shape(deep, start=2), axis=0))
    interleaved = g.Transpose(blocks, perm=[0, 1, 5, 2, 6, 3, 7, 4])
    return g.Reshape(interleaved, g.Concat(np.array([-1, 1]), g.Shape(x, start=2), axis=0))


KEEPING = {
    "class_token": class_token,
    "pixel_shuffle": pixel_shuffle,
    "even_kernel": lambda g, x: blur(g, x, 2, pads=[0, 0, 0, 1, 1, 1]),
    "skip": seg_res_net,
    "merged_patches": merged_patches,
    "padded_and_cropped": lambda g, x: crop(
        g, seg_res_net(g, pad(g, x, [1, 2, 0, 3, 0, 4])), [1, 2, 0], [-3, END, -4], [2, 3, 4]
    ),
    "response_norm": lambda g, x: g.LRN(x, size=3),
    "there_and_back": lambda g, x: resize(g, g.MaxPool(x, **POOL), 2.0, transform="align_corners"),
    "resized_back": lambda g, x: g.Resize(blur(g, x, 3), "", "", g.Shape(x), mode="linear"),
    "norms": lambda g, x: g.InstanceNormalization(g.BatchNormalization(x, *[[1.0] * 3] * 4), [1.0] * 3, [0.0] * 3),
    "group_norm": group_norm,
    "standardised": standardised,
    "softmax": lambda g, x: g.Softmax(g.Softmax(x, axis=1), axis=3),
    "log_cumsum_exp": lambda g, x: g.LogCumSumExp(g.LogCumSumExp(x, axis=1), axis=3),
    "labels": lambda g, x: g.ArgMax(x, axis=1),
    "gate": lambda g, x: g.Mul(g.Sigmoid(g.GlobalAveragePool(x)), x),
    "tokens": tokens,
    "columns": lambda g, x: g.Reshape(g.MatMul(np.ones((3, 3), "f"), g.Reshape(x, np.array([0, 3, -1]))), g.Shape(x)),
    "one_way_of_two": lambda g, x: g.Add(scrambled(g, x), x),
    "broadcast_plane": lambda g, x: g.Sub(crop(g, x, [5], [6], [2]), x),
}


@pytest.mark.parametrize("name", KEEPING)
def test_equal_sizes_keep_the_grid(name):
    rng = np.random.default_rng(1)
    samples = [scan(rng, shape) for shape in [(8, 8, 8), (6, 12, 10)]]
    for y, x in zip(results(KEEPING[name], samples), samples, strict=True):
        np.testing.assert_array_equal(y.affine, x.affine)


LOSING = {
    "scrambled": scrambled,
    "reduced": lambda g, x: g.Expand(g.ReduceMean(x, np.array([2])), g.Shape(x)),
    "pooled": lambda g, x: g.GlobalAveragePool(x),
    "rolled": lambda g, x: g.Concat(crop(g, x, [3], [END], [2]), crop(g, x, [0], [3], [2]), axis=2),
    "gathered": lambda g, x: g.Gather(x, np.array([1, 0, 2, 3, 4, 5, 6, 7]), axis=3),
    "transposed_join": lambda g, x: g.Add(x, g.Transpose(x, perm=[0, 1, 3, 2, 4])),
    "mirrored_join": lambda g, x: g.Add(x, crop(g, x, [-1], [-END], [2], [-1])),
    "shifted_join": lambda g, x: g.Sub(crop(g, x, [1], [END], [2]), crop(g, x, [0], [-1], [2])),
    "shifted_sum": lambda g, x: g.Add(x, pad(g, x, [1, 0, 0, -1, 0, 0])),
    "two_strides": lambda g, x: g.Add(g.MaxPool(x, **POOL), blur(g, x, 3, strides=[2] * 3, pads=[1] * 6)),
    "shape_alone": lambda g, x: g.ConstantOfShape(g.Shape(x)),
    "token_cut_off": lambda g, x: g.Reshape(
        g.Pad(crop(g, g.Reshape(x, np.array([0, 3, -1])), [1], [END], [2]), np.array([0, 0, 0, 0, 0, 1])), g.Shape(x)
    ),
    "flat": lambda g, x: g.Flatten(x),
}


@pytest.mark.parametrize("name", LOSING)
def test_a_grid_that_cannot_be_traced_is_dropped(name):
    (y,) = results(LOSING[name], [scan(np.random.default_rng(2), (8, 8, 8))])
    assert y.affine is None


def test_spatial_axes_follow_a_transpose_and_a_lost_channel_axis():
    x = scan(np.random.default_rng(3), (4, 5, 6))
    (y,) = results(lambda g, x: g.Transpose(x, perm=[0, 3, 2, 4, 1]), [x])
    expected = x.permute(2, 1, 3, 0)
    assert y.spatial_axes == expected.spatial_axes == (0, 1, 2)
    np.testing.assert_array_equal(y.affine, expected.affine)
    (y,) = results(lambda g, x: g.ArgMax(x, axis=1, keepdims=0), [x])
    np.testing.assert_array_equal(y.affine, x.affine)


def test_one_plane_lies_where_indexing_puts_it():
    x = scan(np.random.default_rng(9), (4, 5, 6))
    (y,) = results(lambda g, x: g.Gather(x, -2, axis=3), [x])
    assert y.spatial_axes == x[:, :, -2].spatial_axes
    np.testing.assert_allclose(y.affine, x[:, :, -2].affine)


def test_a_model_for_planes_keeps_the_grid_of_one():
    def build(g, x):
        plane = g.AveragePool(g.Squeeze(x, np.array([4])), kernel_shape=[2, 2], strides=[2, 2])
        return g.Unsqueeze(plane, np.array([4]))

    (y,) = results(build, [scan(np.random.default_rng(4), (6, 8, 1))])
    np.testing.assert_allclose(y.numpy(), positions(y.affine, (3, 4, 1)), atol=1e-5)


@pytest.mark.parametrize(("length", "moved"), [(8, 0), (6, 2)])
def test_the_branch_that_the_lengths_choose_is_followed(length, moved):
    g, x = start()

    def branch(value):
        return helper.make_graph([g.nodes.pop()], value, [], [ValueInfoProto(name=value)])

    branches = {"then_branch": branch(g.Relu(x)), "else_branch": branch(crop(g, x, [2], [END], [2]))}
    model = load(g.file(y=g.If(g.Equal(g.Gather(g.Shape(x), 2), 8), **branches)))
    sample = scan(np.random.default_rng(8), (length, 4, 4))
    np.testing.assert_allclose(model.run({"x": sample[None]})["y"].affine, sample[:, moved:].affine)


def test_run_gives_each_sample_of_a_batch_its_own_grid():
    rng = np.random.default_rng(5)
    batch = sr.stack([scan(rng, (4, 4, 4)) for _ in range(3)])
    g, x = start()
    model = load(g.file(reversed=crop(g, x, [-1], [-END], [0], [-1]), mean=g.ReduceMean(x, np.array([0]))))
    got = model.run({"x": batch})
    np.testing.assert_array_equal(got["reversed"].affine, batch.affine[::-1])
    assert got["mean"].affine is None
    batch.affine = batch.affine[0]
    np.testing.assert_array_equal(model.run({"x": batch})["mean"].affine, batch.affine)


def test_inputs_on_different_grids_leave_none_for_that_sample():
    rng = np.random.default_rng(6)
    a, b = scan(rng, (4, 4, 4)), scan(rng, (4, 4, 4))
    g, x = start()
    model = load(g.file(y=g.Add(x, g.input("z", SHAPE)), first=g.Relu(x)))
    bare = sr.asarray(a.numpy())
    got = model.map({"x": sr.stack([a, a, bare, bare]), "z": sr.stack([a, b, b, bare])})
    assert [y.affine is None for y in got["y"]] == [False, True, False, True]
    np.testing.assert_array_equal(got["y"][2].affine, b.affine)
    np.testing.assert_array_equal(got["first"][1].affine, a.affine)
    np.testing.assert_array_equal(model.map({"x": bare[None]}, shared={"z": b[None]})["y"][0].affine, b.affine)


def test_batch_axes_elsewhere_and_scales_given_at_run_time():
    x = scan(np.random.default_rng(7), (8, 8, 8))
    g = Graph(19)
    y = g.Resize(g.input("x", [3, "n", "d", "h", "w"]), "", g.input("scales", [5]), mode="linear")
    model = load(g.file(y=y))
    scales = np.float32([[1, 1, 0.5, 0.25, 1], [1, 1, 1, 0.5, 0.5]])
    axes = {"in_axes": {"x": 1, "scales": None}, "out_axes": {"y": 1}}
    for y in model.map({"x": sr.stack([x, x]), "scales": scales}, **axes)["y"]:
        np.testing.assert_allclose(y.numpy(), positions(y.affine, y.shape[1:]), atol=1e-4)
    whole = model.map({"x": sr.stack([x[:, None]]), "scales": scales[:1]})["y"]
    np.testing.assert_allclose(whole[0, :, 0].numpy(), positions(whole[0].affine, (4, 2, 8)), atol=1e-4)
