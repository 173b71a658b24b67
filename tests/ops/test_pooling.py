"""Pooling and resizing against ONNX Runtime, ONNX's reference code and PyTorch."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def images(rng, rank, least=5, most=40, count=3, channels=3):
    most = most if rank < 3 else least + 8
    shapes = [(1, channels, *rng.integers(least, most, rank)) for _ in range(count)]
    return [{"x": rng.standard_normal(shape).astype(np.float32)} for shape in shapes]


def start(rank, opset=19, dtype="float32"):
    g = Graph(opset)
    return g, g.input("x", ["n", "c", *"dhw"[-rank:]], dtype)


def has_exact_lengths(model):
    return not any("_" in str(length) for output in model.outputs for length in output.shape)


def random_window(rng, rank):
    kernel = rng.integers(1, 5, rank)
    settings = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.25:
        # ONNX Runtime shifts windows where the stride is so long that no padding is needed.
        settings["strides"] = np.minimum(settings["strides"], kernel).tolist()
        return settings | {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    pads = [int(rng.integers(0, size)) for size in [*kernel, *kernel]]
    return settings | {"pads": pads, "dilations": rng.integers(1, 3, rank).tolist(), "ceil_mode": int(rng.integers(2))}


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools_equal_onnx_runtime(rank):
    rng = np.random.default_rng(rank)
    for _ in range(25):
        g, x = start(rank)
        window = random_window(rng, rank)
        largest, places = g.MaxPool(x, outputs=2, storage_order=int(rng.integers(2)), **window)
        source = g.file(
            alone=g.MaxPool(x, **window),
            largest=largest,
            places=places,
            mean=g.AveragePool(x, **window),
            padded=g.AveragePool(x, count_include_pad=1, **window),
            norm=g.LpPool(x, p=int(rng.integers(1, 4)), **window),
        )
        assert has_exact_lengths(check(source, images(rng, rank, least=7)))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_global_pools_equal_onnx_runtime(rank):
    g, x = start(rank)
    source = g.file(a=g.GlobalAveragePool(x), b=g.GlobalMaxPool(x), c=g.GlobalLpPool(x), d=g.GlobalLpPool(x, p=3))
    check(source, images(np.random.default_rng(0), rank))


@pytest.mark.parametrize("shape", [(1, 2, 70_001), (2, 2, 301, 287), (1, 2, 45, 50, 47), (3, 900, 9, 8)])
def test_inputs_of_many_tiles(shape):
    rank = len(shape) - 2
    g, x = start(rank)
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank}
    results = {"a": g.MaxPool(x, **window), "b": g.AveragePool(x, **window)}
    for mode, scale in itertools.product(["nearest", "linear"], [0.5, 2.0]):
        results[f"{mode}{scale}"] = g.Resize(x, "", [1.0, 1.0, scale, 2.0, 0.5][: rank + 2], mode=mode)
    check(g.file(**results), [{"x": np.random.default_rng(0).standard_normal(shape).astype(np.float32)}])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16", ml_dtypes.bfloat16, "float64"])
def test_other_types_give_what_float32_rounds_to(dtype):
    values = np.random.default_rng(0).integers(0, 100, (1, 2, 9, 21)).astype(np.float32)

    def run(kind):
        g, x = start(2, 22, kind)
        largest, places = g.MaxPool(x, outputs=2, kernel_shape=[2, 3], pads=[1, 1, 0, 1])
        resized = {mode: g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode=mode) for mode in ["nearest", "linear"]}
        return load(g.file(largest=largest, places=places, **resized)).run({"x": values.astype(kind)})

    got, expected = run(dtype), run("float32")
    assert_same(got.pop("places"), np.asarray(expected["places"]))
    for name, result in got.items():
        wanted = np.asarray(expected[name])
        wanted = np.rint(wanted) if np.issubdtype(dtype, np.integer) else wanted
        assert_same(result, wanted.astype(dtype))


def test_special_values_reach_only_their_windows():
    values = np.zeros((1, 1, 4, 40), np.float32)
    values[0, 0, 0, [1, 20, 39]] = np.nan, np.inf, -np.inf
    g, x = start(2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    largest, places = g.MaxPool(x, outputs=2, **window)
    got = load(g.file(largest=largest, places=places, mean=g.AveragePool(x, **window))).run({"x": values})
    blocks = values.reshape(1, 1, 2, 2, 20, 2)
    assert_same(got["largest"], blocks.max((3, 5)))
    assert_same(got["mean"], blocks.mean((3, 5)))
    assert got["places"].tolist()[0][0][0][:2] == [1, 2]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_equals_onnx_runtime(mode, transform):
    rng = np.random.default_rng(1)
    # ONNX Runtime's float32 coordinates can fall short of a whole number, so floor and ceil have their own test.
    for rounding in ["round_prefer_floor", "round_prefer_ceil"] * 3:
        rank = 2 if mode == "cubic" else int(rng.integers(2, 4))
        g, x = start(rank)
        settings = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": rounding}
        settings["exclude_outside"] = int(mode == "cubic" and rng.integers(2))
        scales = [1.0, 1.0, *rng.choice([0.5, 0.75, 1.0, 1.5, 2.0, 3.0], rank).tolist()]
        sizes = g.Concat(g.Shape(x, end=2), rng.integers(2, 30, rank), axis=0)
        source = g.file(scaled=g.Resize(x, "", scales, **settings), sized=g.Resize(x, "", "", sizes, **settings))
        assert has_exact_lengths(check(source, images(rng, rank), 1e-4))


@pytest.mark.parametrize("rounding", ["floor", "ceil"])
@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel", "align_corners"])
def test_nearest_resizing_to_a_size_rounds_exactly(transform, rounding):
    g, x = start(1)
    settings = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    model = load(g.file(y=g.Resize(x, "", "", g.input("size", [3], "int64"), **settings)))
    for old, new in [(14, 64), (52, 128), *np.random.default_rng(0).integers(2, 200, (60, 2))]:
        j = np.arange(new)
        above, below = {
            "asymmetric": (j * old, new),
            "half_pixel": ((2 * j + 1) * old - new, 2 * new),
            "align_corners": (j * (old - 1), new - 1),
        }[transform]
        expected = above // below if rounding == "floor" else -(-above // below)
        got = model.run({"x": np.arange(old).astype("f")[None, None], "size": np.array([1, 1, new])})["y"]
        assert got[0, 0].tolist() == expected.clip(0, old - 1).tolist()


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias_axes_and_aspect_policy_equal_the_reference(mode, policy):
    rng = np.random.default_rng(2)
    for excludes in [0, 1]:
        g, x = start(2)
        settings = {"antialias": 1, "axes": [3, 2], "keep_aspect_ratio_policy": policy, "exclude_outside": excludes}
        proto = g.proto(y=g.Resize(x, "", "", np.array([4, 6]), mode=mode, **settings))
        model = load(proto.SerializeToString())
        assert has_exact_lengths(model)
        for sample in images(rng, 2, most=15, count=2, channels=1):
            assert_same(model.run(sample)["y"], ReferenceEvaluator(proto).run(None, sample)[0])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_region_is_cropped_and_extrapolated(mode):
    g, x = start(2)
    region = [0.0, 0.0, 0.31, -0.22, 1.0, 1.0, 1.27, 0.83]
    settings = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "mode": mode}
    check(g.file(y=g.Resize(x, region, "", np.array([1, 3, 6, 9]), **settings)), images(np.random.default_rng(3), 2))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets_resize_as_they_did(mode):
    samples = images(np.random.default_rng(4), 2)
    up, nothing = [1.0, 1.0, 2.0, 2.5], np.zeros(0, np.float32)
    for opset, build in [
        (7, lambda g, x: g.Upsample(x, scales=up, mode=mode)),
        (9, lambda g, x: g.Upsample(x, up, mode=mode)),
        (10, lambda g, x: g.Resize(x, [1.0, 1.0, 0.75, 1.5], mode=mode)),
        (11, lambda g, x: g.Resize(x, nothing, nothing, np.array([1, 3, 8, 8]), mode=mode)),
    ]:
        g, x = start(2, opset)
        check(g.file(y=build(g, x)), samples)


def test_a_scale_stands_for_the_fraction_that_was_meant():
    g, x = start(2)
    model = load(g.file(y=g.Resize(x, "", [1.0, 1.0, 0.7, 1 / 3])))
    assert model.run({"x": np.zeros((1, 1, 10, 9), np.float32)})["y"].shape == (1, 1, 7, 3)
    assert model.run({"x": np.zeros((0, 1, 1, 0), np.float32)})["y"].shape == (0, 1, 0, 0)


def test_scales_may_come_at_run_time():
    g, x = start(2)
    source = g.file(y=g.Resize(x, "", g.input("scales", [4]), mode="linear"))
    sample = images(np.random.default_rng(5), 2)[0] | {"scales": np.float32([1, 1, 1.5, 0.5])}
    assert_same(load(source).run(sample)["y"], oracle(source)(sample)["y"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Resize(x, "", [1.0, 2.0]), "expected 4 scales, got 2"),
        (lambda g, x: g.Resize(x, "", [1.0, 1.0, 0.0, 1.0]), "expected a scale"),
        (lambda g, x: g.Resize(x, "", [1.0, 1.0, np.nan, 1.0]), "expected a scale"),
        (lambda g, x: g.Resize(x, "", "", np.array([1, 1, -2, 1])), "cannot resize axis 2"),
        (lambda g, x: g.Resize(x, "", "", np.array([1, 1, 2, 2])), "cannot resize axis 3 from length 0"),
        (lambda g, x: g.Resize(x), "either scales or sizes"),
        (lambda g, x: g.Resize(x, "", [2.0], axes=[4]), "axis 4"),
        (lambda g, x: g.Resize(x, "", [2.0], axes=[2], mode="area"), "area"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2]), "2 axes"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[9, 1]), "does not fit"),
        (lambda g, x: g.LpPool(x, kernel_shape=[1, 1], p=0), "p of at least 1"),
    ],
)
def test_bad_settings_are_refused(build, message):
    g, x = start(2)
    with pytest.raises(sr.ModelError, match=message):
        load(g.file(y=build(g, x))).run({"x": np.zeros((1, 1, 3, 0), np.float32)})
