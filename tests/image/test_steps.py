"""The steps on scans, against MONAI, PyTorch and SciPy on seeded random grids."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest

import serrate as sr
from scans import random_affine, random_scan
from serrate import image

monai = pytest.importorskip("monai")
ndimage = pytest.importorskip("scipy.ndimage")
torch = pytest.importorskip("torch")
transforms = monai.transforms

MODES = {"linear": "bilinear", "nearest": "nearest"}
STEPS = {
    "orient": partial(image.orient, axes="PIR"),
    "resample": partial(image.resample, spacing=(1.1, 0.9, 1.7)),
    "resize": partial(image.resize, size=(4, 21, 9), mode="nearest"),
    "pad_or_crop": partial(image.pad_or_crop, size=12),
    "crop_foreground": partial(image.crop_foreground, margin=1),
    "scale_intensity": image.scale_intensity,
    "normalize": image.normalize,
    "largest_component": image.largest_component,
}


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


def in_monai(x):
    return monai.data.MetaTensor(np.array(x, order="C"), affine=x.affine)


def assert_same(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours.numpy(), np.asarray(theirs), rtol=0, atol=tolerance)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-6)


def voxels_of(target, source_affine):
    """Where each voxel of `target` lies on another grid, as (3, I, J, K)."""
    matrix = np.linalg.solve(source_affine, target.affine)
    return np.tensordot(matrix[:3, :3], np.indices(target.shape[1:]), 1) + matrix[:3, 3, None, None, None]


def overshoot(positions, x):
    """How far each position lies outside the field of view of `x`, in voxels."""
    lengths = np.reshape(x.shape[1:], (3, 1, 1, 1))
    return (np.abs(positions - (lengths - 1) / 2) - lengths / 2).max(axis=0)


def read_at(x, positions, order=1):
    return np.stack([ndimage.map_coordinates(c, positions, float, order, "nearest") for c in x.numpy()])


def line(*values, spacing=1.0):
    return sr.asarray([[[list(values)]]], affine=np.diag([1, 1, spacing, 1.0]))


def test_orient_is_a_view_and_equals_monai_on_oblique_and_sheared_grids(rng):
    for order in itertools.permutations(["LR", "PA", "IS"]):
        x = random_scan(rng)
        x.affine = x.affine @ (np.eye(4) + np.diag([*rng.uniform(-0.3, 0.3, 2), 0], 1))
        axes = "".join(rng.choice(list(pair)) for pair in order)
        oriented = image.orient(x, axes)
        assert_same(oriented, transforms.Orientation(axes, labels=None)(in_monai(x)), 0)
        assert np.shares_memory(oriented.numpy(), x.numpy())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("oblique", [False, True])
def test_resample_equals_monai(rng, mode, align_corners, oblique):
    x, spacing = random_scan(rng, oblique=oblique, dtype="int16"), rng.uniform(0.6, 3, 3)
    ours = image.resample(x, spacing, mode, align_corners=align_corners)
    assert ours.dtype == (np.float32 if mode == "linear" else np.int16)
    # MONAI may move voxel 0 of an oblique scan, so it gets the same voxels on straight axes.
    straight = sr.asarray(x.numpy(), affine=np.diag([*np.linalg.norm(x.affine[:3, :3], axis=0), 1])) if oblique else x
    theirs = transforms.Spacing(spacing, mode=MODES[mode], align_corners=align_corners)(in_monai(straight))
    np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-4)
    np.testing.assert_allclose(ours.numpy(), read_at(x, voxels_of(ours, x.affine), mode == "linear"), atol=1e-4)
    if not align_corners:
        assert np.array_equal(ours.affine[:, 3], x.affine[:, 3])
        np.testing.assert_allclose(np.linalg.norm(ours.affine[:3, :3], axis=0), spacing)


@pytest.mark.parametrize(("length", "expected"), [(2, 2), (4, 2), (6, 4), (8, 4), (182, 92)])
def test_grids_that_differ_by_rounding_resample_to_one_size(length, expected):
    for spacing in (1, 1 - 1e-6, 1 + 1e-6):
        assert image.resample(line(*range(length), spacing=spacing), (1, 1, 2)).shape[3] == expected


def test_nearest_rounds_a_tie_to_the_even_index():
    assert image.resample(line(0, 1, 2, 3, spacing=0.7), (1, 1, 0.35), "nearest").tolist() == [
        [[[0, 0, 1, 2, 2, 2, 3]]]
    ]


def test_nan_and_infinity_reach_only_the_voxels_that_weigh_them():
    resampled = image.resample(line(1, np.nan, 3, np.inf, 5), 0.5).numpy().ravel()
    np.testing.assert_array_equal(resampled, [1, np.nan, np.nan, np.nan, 3, np.inf, np.inf, np.inf, 5])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("oblique", [False, True])
def test_resample_like_equals_monai_inside_the_scan_and_is_zero_outside(rng, mode, oblique):
    x, target = (random_scan(rng, oblique=oblique, dtype="uint8") for _ in range(2))
    affine = target.affine
    affine[:3, 3] = (x.affine @ [4.1, 3.2, 4.3, 1] - affine @ [3, 3, 3, 0])[:3]
    target.affine = affine
    ours = image.resample_like(x, target, mode)
    theirs = transforms.ResampleToMatch(MODES[mode])(in_monai(x), in_monai(target))
    past = overshoot(voxels_of(target, x.affine), x)
    clear = np.abs(past) > 3e-3
    np.testing.assert_allclose(ours.numpy()[:, clear], (np.asarray(theirs) * (past < 0))[:, clear], atol=1e-4)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-6)


@pytest.mark.parametrize(("mode", "theirs"), [("linear", "trilinear"), ("nearest", "nearest-exact")])
def test_resize_equals_monai_and_keeps_the_field_of_view(rng, mode, theirs):
    x, size = random_scan(rng), rng.integers(1, 30, 3)
    ours = image.resize(x, size, mode)
    np.testing.assert_allclose(ours.numpy(), transforms.Resize(size.tolist(), mode=theirs)(in_monai(x)), atol=1e-3)
    for side in (0, 1):
        corners = [scan.affine @ [*(np.multiply(scan.shape[1:], side) - 0.5), 1] for scan in (ours, x)]
        np.testing.assert_allclose(*corners)


def test_resize_breaks_ties_as_pytorch_does():
    for old, new in itertools.product(range(1, 65), repeat=2):
        x = np.arange(old, dtype=np.float32).reshape(1, 1, 1, old)
        theirs = torch.nn.functional.interpolate(torch.from_numpy(x)[None], (1, 1, new), mode="nearest-exact")[0]
        assert np.array_equal(image.resize(x, (1, 1, new), "nearest"), theirs), (old, new)


def test_pad_or_crop_equals_monai(rng):
    x, size = random_scan(rng), rng.integers(1, 25, 3)
    assert_same(image.pad_or_crop(x, size), transforms.ResizeWithPadOrCrop(size.tolist())(in_monai(x)), 0)


def test_crop_foreground_equals_monai(rng):
    x, margin = random_scan(rng), rng.integers(0, 4, 3).tolist()
    x = x - sr.sort(x.flatten())[-4].item()
    assert_same(image.crop_foreground(x, margin), transforms.CropForeground(margin=margin)(in_monai(x)), 0)


def test_a_scan_without_foreground_crops_to_nothing_and_restores_to_zeros():
    cropped = image.crop_foreground(line(0, -1, 0), 2)
    assert cropped.shape == (1, 0, 0, 0)
    assert image.restore(image.normalize(image.resample(cropped, 2))).tolist() == [[[[0, 0, 0]]]]
    with pytest.raises(ValueError, match="resize: expected voxels"):
        image.resize(cropped, 2)


def test_scale_intensity_equals_monai(rng):
    x = random_scan(rng, dtype=rng.choice(["uint8", "int16", "float32", "float64"]))
    assert_same(image.scale_intensity(x), transforms.ScaleIntensity()(in_monai(x)), 1e-6)
    theirs = transforms.ScaleIntensityRange(20, 70.5, 0, 1, clip=True)(in_monai(x.astype("float32")))
    assert_same(image.scale_intensity(x, 20, 70.5), theirs, 1e-6)


@pytest.mark.parametrize(("nonzero", "per_channel"), list(itertools.product([False, True], repeat=2)))
def test_normalize_equals_monai(rng, nonzero, per_channel):
    x = random_scan(rng, dtype="int16") // 20
    theirs = transforms.NormalizeIntensity(nonzero=nonzero, channel_wise=per_channel)(in_monai(x))
    assert_same(image.normalize(x, nonzero, per_channel), theirs, 1e-5)


def test_intensities_without_spread_or_far_from_zero():
    flat = np.full((1, 3, 700, 5), 0.1)
    assert not image.normalize(flat).any()
    assert not image.normalize(flat * 0, nonzero=True).any()
    assert not image.scale_intensity(flat).any()
    assert not image.scale_intensity(flat, low=3).any()
    assert image.scale_intensity(flat, high=0).min() == 1
    assert image.normalize(line(1e12, 1e12 + 2)).tolist() == [[[[-1, 1]]]]


def test_largest_component_equals_scipys_labelling(rng):
    labels = rng.choice(4, (2, *rng.integers(1, 16, 3)), p=[0.7, 0.05, 0.1, 0.15]).astype(
        rng.choice(["u1", "i8", "f4"])
    )
    expected = np.zeros_like(labels)
    for channel, label in itertools.product(range(2), range(1, 4)):
        components, count = ndimage.label(labels[channel] == label, np.ones((3, 3, 3)))
        if count:
            expected[channel][components == count - np.bincount(components.ravel())[:0:-1].argmax()] = label
    np.testing.assert_array_equal(image.largest_component(labels).numpy(), expected, strict=True)


def test_restore_is_exact_after_flips_permutations_and_whole_voxels(rng, tmp_path):
    sr.save(tmp_path / "a.nii", random_scan(rng, dtype="int64") + 2**60)
    x = sr.load(tmp_path / "a.nii")
    y = image.pad_or_crop(image.orient(x[:, 1:, :-2], "ILA"), 25).flip(2)
    y.affine = y.affine.astype(np.float32)
    expected = np.array(x)
    expected[:, :1] = expected[:, :, -2:] = 0
    back = image.restore(y)
    np.testing.assert_array_equal(back.numpy(), expected, strict=True)
    assert np.array_equal(back.affine, x.affine)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("turned", [False, True])
def test_restore_clamps_within_half_a_voxel_and_gives_zero_beyond(rng, mode, turned):
    x = random_scan(rng)
    y = image.resample(image.orient(x, "SLP"), rng.uniform(0.6, 1.5, 3))[:, 1:, :-1]
    if turned:
        y.affine = y.affine @ [[1, 0.1, 0, 0], [-0.1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    positions = voxels_of(x, y.affine)
    past = overshoot(positions, y)
    clear = np.abs(past) > 3e-3
    back = image.restore(y, mode)
    expected = read_at(y, positions, mode == "linear") * (past < 0)
    np.testing.assert_allclose(back.numpy()[:, clear], expected[:, clear], atol=1e-4)
    assert np.array_equal(back.affine, x.affine)


def ragged_batch(rng):
    scans = [random_scan(rng, dtype="int16") // 40 for _ in range(3)]
    for number, scan in enumerate(scans):
        scan.meta["id"] = number
    batch = sr.stack(scans)
    batch.meta["study"] = "s"
    batch.meta.set("contrast", ["t1", "t2"], axis=1)
    return batch


@pytest.mark.parametrize("name", STEPS)
def test_a_ragged_batch_gives_what_each_sample_gives_alone(name):
    batch = image.orient(ragged_batch(np.random.default_rng(0)), "LAS")
    before = batch.copy()
    result = pickle.loads(pickle.dumps(STEPS[name]))(batch)
    for ours in (result, image.restore(result)):
        for sample, got in zip(batch, ours, strict=True):
            alone = STEPS[name](sample) if ours is result else image.restore(STEPS[name](sample))
            assert_same(got, alone, 0)
            assert got.meta == alone.meta
    assert [step["name"] for step in result[1].meta["steps"]] == ["orient", name]
    assert (result.meta["study"], result.meta.axes("contrast"), list(result.meta["id"])) == ("s", (1,), [0, 1, 2])
    assert batch.tolist() == before.tolist()
    assert len(batch[0].meta["steps"]) == 1
    assert STEPS[name](batch[:0]).dtype == result.dtype


def test_orienting_a_batch_is_a_view_too():
    batch = ragged_batch(np.random.default_rng(1))
    oriented = image.orient(batch)
    assert oriented.tolist() == [image.orient(sample).tolist() for sample in batch]
    oriented[...] = 7
    assert batch.min() == 7


def test_each_sample_may_have_a_target_of_its_own():
    batch = ragged_batch(np.random.default_rng(2))
    assert image.resample_like(image.orient(batch), batch, "nearest").tolist() == batch.tolist()
    assert image.resample_like(batch, batch[1])[2].shape == batch[1].shape
    with pytest.raises(ValueError, match="one for each sample"):
        image.resample_like(batch, batch[1:])


def test_labels_without_a_channel_axis_are_restored():
    batch = ragged_batch(np.random.default_rng(3))
    padded = image.pad_or_crop(image.orient(batch), 20)
    assert image.restore(padded.argmax(1)).tolist() == batch.argmax(1).tolist()
    assert image.restore(padded[0].argmax(0)).tolist() == batch[0].argmax(0).tolist()


def test_steps_record_their_arguments():
    steps = image.resample(image.orient(line(1, 2), "lps"), 2, "nearest").meta["steps"]
    assert steps == [
        {"name": "orient", "axes": "LPS"},
        {"name": "resample", "spacing": (2, 2, 2), "mode": "nearest", "align_corners": False},
    ]


def test_large_scans_give_the_same_bits_on_any_number_of_threads(request):
    request.addfinalizer(partial(sr.set_threads, sr.get_threads()))
    rng = np.random.default_rng(0)
    x = sr.asarray(rng.random((1, 50, 60, 70), np.float32), affine=random_affine(rng))
    results = []
    for threads in (1, 3):
        sr.set_threads(threads)
        results.append(image.normalize(image.resample(image.orient(x), 1.3)))
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.orient(line(1), "RAR"), '"RAR"'),
        (lambda: image.orient(line(1), "RASL"), '"RASL"'),
        (lambda: image.orient(np.zeros((1, 2, 2, 2))), "orient: expected geometry"),
        (lambda: image.resample(np.zeros((2, 1, 2, 2, 2)), 1), "sample 0: expected geometry"),
        (lambda: image.orient(line(1, spacing=0)), "singular"),
        (lambda: image.resample(line(1, spacing=0), 1), "singular"),
        (lambda: image.resample_like(line(1), line(1, spacing=0)), "singular"),
        (lambda: image.resample_like(line(1), np.zeros(3)), "expected geometry"),
        (lambda: image.resample(line(1, 2), 0), "positive"),
        (lambda: image.resample(line(1, 2), np.nan), "positive"),
        (lambda: image.resample(line(1, 2), 1e-300), "cannot allocate"),
        (lambda: image.resample(line(1, 2), (1, 2)), "one number or three"),
        (lambda: image.resample(line(1, 2), 1, "cubic"), '"cubic"'),
        (lambda: image.resample(line(1, 2).permute(1, 2, 3, 0), 1), "last three axes"),
        (lambda: image.resize(line(1), 2**20), "allocate|overflow|large"),
        (lambda: image.pad_or_crop(line(1), (1, 0, 1)), "positive"),
        (lambda: image.crop_foreground(line(1), -1), "margin"),
        (lambda: image.scale_intensity(line(1), 2, 2), "below"),
        (lambda: image.scale_intensity(line(1, np.nan)), "1 NaN"),
        (lambda: image.normalize(line(1, np.inf)), "1 infinite"),
        (lambda: image.normalize(np.zeros((2, 2, 2))), r"\(C, I, J, K\)"),
        (lambda: image.largest_component(line(0.5)), "expected labels"),
        (lambda: image.restore(line(1)), "source_shape"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_size_with_a_fraction_says_what_was_expected():
    with pytest.raises(TypeError, match="expected an int"):
        sr.image.resize(np.ones((1, 2, 2, 2)), 2.5)
