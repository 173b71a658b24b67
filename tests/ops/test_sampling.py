"""Operators that sample or rearrange images, against ONNX Runtime, ONNX's reference code and PyTorch."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def model_of(inputs, build, opset=20):
    """A model whose inputs have the ranks and types of these, and open lengths."""
    g = Graph(opset)
    names = [g.input(name, [f"{name}{k}" for k in range(x.ndim)], x.dtype) for name, x in inputs.items()]
    return g.file(y=build(g, *names))


def agrees(inputs, build, opset=20, tolerance=1e-5):
    source = model_of(inputs, build, opset)
    assert_same(load(source).run(inputs)["y"], oracle(source)(inputs)["y"], tolerance)


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("linear", 2), ("linear", 3), ("nearest", 2), ("nearest", 3), ("cubic", 2)])
def test_grid_sample_equals_pytorch(mode, rank, outside):
    import torch

    rng = np.random.default_rng(0)
    for corners, lengths in [(0, (7, 9, 4)), (1, (7, 9, 4)), (0, (1, 2, 3)), (1, (1, 2, 3))]:
        inputs = {"x": normal(rng, 2, 5, *lengths[:rank]), "grid": 1.5 * normal(rng, 2, *(31, 40, 2)[:rank], rank)}
        settings = {"mode": mode, "padding_mode": outside, "align_corners": corners}
        model = load(model_of(inputs, lambda g, *given, settings=settings: g.GridSample(*given, **settings)))
        name = mode if mode == "nearest" else f"bi{mode}"
        expected = torch.nn.functional.grid_sample(
            *map(torch.from_numpy, inputs.values()), name, outside, bool(corners)
        )
        assert_same(model.run(inputs)["y"], expected.numpy(), 1e-4)


def test_grid_sample_takes_one_axis_integers_and_wild_coordinates():
    grid = np.float32([-1, 0, 0.5, 1e30, -np.inf, np.nan]).reshape(1, -1, 1)

    def sample(x, **settings):
        inputs = {"x": x.reshape(1, 1, -1), "grid": grid}
        model = load(model_of(inputs, lambda g, *given: g.GridSample(*given, align_corners=1, **settings)))
        return model.run(inputs)["y"].numpy()[0, 0]

    assert_same(sample(np.float64([2, 4, 8])), np.float64([2, 4, 6, 0, 0, np.nan]))
    assert_same(sample(np.float16([2, 4, 8]), padding_mode="border"), np.float16([2, 4, 6, 8, 2, np.nan]))
    assert_same(sample(np.uint8([2, 4, 8]), mode="nearest"), np.uint8([2, 4, 8, 0, 0, 0]))
    assert_same(sample(np.zeros(0, np.float32), mode="cubic", padding_mode="reflection"), np.zeros(6, np.float32))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("corners", [0, 1])
def test_an_affine_grid_warps_ragged_samples(rank, corners):
    rng = np.random.default_rng(1)
    g = Graph(20)
    x, matrix = g.input("x", ["n", 2, *"dhw"[:rank]]), g.input("matrix", ["n", rank, rank + 1])
    grid = g.AffineGrid(matrix, g.Shape(x), align_corners=corners)
    shapes = [(1, 2, *rng.integers(2, 12, rank)) for _ in range(3)]
    samples = [{"x": normal(rng, *shape), "matrix": normal(rng, 1, rank, rank + 1)} for shape in shapes]
    model = check(g.file(grid=grid, y=g.GridSample(x, grid, align_corners=corners)), samples, 1e-4)
    assert model.outputs[1].shape == ("n", 2, *"dhw"[:rank])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 3])
@pytest.mark.parametrize(("opset", "transform"), [(10, None), (16, "half_pixel"), (16, "output_half_pixel")])
def test_roi_align_equals_onnx_runtime(opset, transform, samples, mode):
    rng = np.random.default_rng(2)
    starts = rng.uniform(-8, 30, (40, 2))
    corners = np.hstack([starts, starts + rng.uniform(0, 25, (40, 2))]).astype(np.float32)
    corners[0] = -900, -700, 800, 600
    inputs = {"x": normal(rng, 2, 6, 13, 17), "corners": corners, "images": rng.integers(0, 2, 40)}
    settings = {"mode": mode, "sampling_ratio": samples, "output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    settings |= {"coordinate_transformation_mode": transform} if transform else {}
    agrees(inputs, lambda g, *given: g.RoiAlign(*given, **settings), opset, 1e-4)
    agrees(
        inputs | {"corners": corners[:0], "images": inputs["images"][:0]}, lambda g, *given: g.RoiAlign(*given), opset
    )


def test_max_roi_pool_equals_onnx_runtime():
    rng = np.random.default_rng(3)
    regions = np.hstack([rng.integers(0, 2, (50, 1)), rng.uniform(-8, 40, (50, 4))]).astype(np.float32)
    inputs = {"x": normal(rng, 2, 5, 13, 17), "regions": regions}
    agrees(inputs, lambda g, *given: g.MaxRoiPool(*given, pooled_shape=[3, 2], spatial_scale=0.5))


@pytest.mark.parametrize("masked", [False, True])
def test_deformable_convolution_equals_the_reference(masked):
    rng = np.random.default_rng(4)
    inputs = {"x": normal(rng, 2, 4, 6, 7), "offsets": 2 * normal(rng, 2, 24, 3, 6), "mask": normal(rng, 2, 12, 3, 6)}
    weights, bias = normal(rng, 2, 2, 3, 2), normal(rng, 2)
    settings = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 1, 0]}

    def build(g, x, offsets, mask):
        return g.DeformConv(x, weights, offsets, bias, mask if masked else "", **settings)

    source = model_of(inputs, build)
    assert_same(load(source).run(inputs)["y"], ReferenceEvaluator(source).run(None, inputs)[0], 1e-4)


@pytest.mark.parametrize("rank", [1, 3])
def test_whole_offsets_shift_a_convolution(rank):
    rng = np.random.default_rng(5)
    x, weights = normal(rng, 1, 2, *[9] * rank), normal(rng, 3, 2, *[2] * rank)
    offsets = np.zeros((1, 2**rank, rank, *[8] * rank), np.float32)
    offsets[:, :, 0] = 1
    inputs = {"x": x, "offsets": offsets.reshape(1, -1, *[8] * rank)}
    got = load(model_of(inputs, lambda g, x, offsets: g.DeformConv(x, weights, offsets))).run(inputs)["y"]
    plain = oracle(model_of({"x": x}, lambda g, x: g.Conv(x, weights)))({"x": x})["y"]
    assert_same(got[:, :, :-1], plain[:, :, 1:])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_col2im_equals_the_reference(rank):
    rng = np.random.default_rng(6)
    for _ in range(8):
        image, window, strides, dilations = (rng.integers(*span, rank) for span in [(5, 8), (1, 4), (1, 4), (1, 3)])
        pads = rng.integers(0, 3, (2, rank))
        count = np.prod((image + pads.sum(0) - dilations * (window - 1) - 1) // strides + 1)
        inputs = {"x": normal(rng, 2, 2 * np.prod(window), count), "image": image, "window": window}
        g = Graph(18)
        given = g.input("x", ["n", "c", "l"]), g.input("image", [rank], "int64"), g.input("window", [rank], "int64")
        settings = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.ravel().tolist()}
        source = g.file(y=g.Col2Im(*given, **settings))
        assert_same(load(source).run(inputs)["y"], ReferenceEvaluator(source).run(None, inputs)[0])


def test_shuffles_unpooling_and_response_norms_equal_onnx_runtime():
    rng = np.random.default_rng(7)
    g = Graph(19)
    x = g.input("x", ["n", 18, "h", "w"])
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled = g.MaxPool(x, outputs=2, **window)
    source = g.file(
        blocks_first=g.DepthToSpace(x, blocksize=3),
        channels_first=g.DepthToSpace(x, blocksize=3, mode="CRD"),
        deep=g.SpaceToDepth(x, blocksize=3),
        unpooled=g.MaxUnpool(*pooled, g.Shape(x), **window),
        norm=g.LRN(x, size=5, alpha=0.3, beta=0.6, bias=1.5),
        usual_norm=g.LRN(x, size=3),
    )
    model = check(source, [{"x": normal(rng, 1, 18, *lengths)} for lengths in [(6, 9), (15, 3), (6, 9)]])
    assert model.outputs[0].shape == ("n", 2, "3*h", "3*w")


def test_an_even_response_norm_reaches_further_up():
    x = normal(np.random.default_rng(8), 2, 5, 3)
    squares = np.pad(x**2, [(0, 0), (1, 2), (0, 0)])
    total = sum(squares[:, k : k + 5] for k in range(4))
    got = load(model_of({"x": x}, lambda g, x: g.LRN(x, size=4, alpha=2.0))).run({"x": x})["y"]
    assert_same(got, x / (1 + total / 2) ** 0.75)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.RoiAlign(x, [[0.0, 0, 1, 1]], np.array([1])), "region 0 is of image 1"),
        (lambda g, x: g.RoiAlign(x, [[0.0, 0, np.nan, 1]], np.array([0])), "finite corners"),
        (lambda g, x: g.RoiAlign(x, [[0.0, 0, 1, 1]], np.array([0, 0])), "numbers of regions"),
        (lambda g, x: g.MaxRoiPool(x, [[-1.0, 0, 0, 1, 1]], pooled_shape=[1, 1]), "image -1"),
        (lambda g, x: g.MaxUnpool(x, np.full((1, 2, 3, 3), 32), kernel_shape=[2, 2]), "index 32 is out of range"),
        (lambda g, x: g.DepthToSpace(x, blocksize=2), "multiple of 4 on axis 1"),
        (lambda g, x: g.SpaceToDepth(x, blocksize=0), "positive blocksize"),
        (lambda g, x: g.GridSample(x, x), "numbers of coordinates"),
        (lambda g, x: g.DeformConv(x, np.ones((1, 2, 1, 1), np.float32), x, "", x), "mask needs"),
        (lambda g, x: g.Col2Im(g.Squeeze(x, np.array([0])), np.array([9]), np.array([3])), "numbers of patches"),
        (lambda g, x: g.LRN(x, size=0), "size"),
    ],
)
def test_bad_input_is_refused(build, message):
    inputs = {"x": np.zeros((1, 2, 3, 3), np.float32)}
    with pytest.raises(sr.ModelError, match=message):
        load(model_of(inputs, build)).run(inputs)
