"""What the steps do by default to labels, and at the edges of a scan."""

from functools import partial

import numpy as np
import pytest

import serrate as sr
from scans import TEMPLATES, existing
from serrate import image

THICK = np.diag([1.0, 1.0, 5.0, 1.0])
SHAPE = (1, 24, 24, 12)
STEPS = {
    "resample": partial(image.resample, spacing=1.3),
    "resize": partial(image.resize, size=17),
    "resample_like": partial(
        image.resample_like, target=sr.asarray(np.zeros((9, 9, 9)), affine=THICK * 0.7 + 0.3 * np.eye(4))
    ),
}


def scan(values):
    return sr.asarray(values, affine=THICK)


def noise(low, high):
    return np.random.default_rng(0).integers(low, high, SHAPE, np.int16)


def atlas():
    return np.kron(np.arange(108, dtype=np.int16).reshape(1, 6, 6, 3) * 20, np.ones((1, 4, 4, 4), np.int16))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("values", "mode"),
    [
        (noise(0, 2) > 0, "nearest"),
        (noise(0, 4).astype(np.uint8) * 50, "nearest"),
        (noise(-1, 14).astype(np.int64), "nearest"),
        (atlas(), "nearest"),
        (noise(0, 256).astype(np.uint8), "linear"),
        (noise(-1, 2) * 1000, "linear"),
        (noise(0, 2).astype(np.float32), "linear"),
    ],
    ids=["bool", "few labels", "with ignored", "atlas", "MR", "CT", "floats"],
)
def test_by_default_labels_are_picked_and_intensities_are_interpolated(step, values, mode):
    result = STEPS[step](scan(values))
    np.testing.assert_array_equal(result.numpy(), STEPS[step](scan(values), mode=mode).numpy(), strict=True)
    assert result.meta["steps"][-1]["mode"] == mode


@pytest.mark.parametrize(("name", "mode"), [("aal", "nearest"), ("brodmann", "nearest"), ("ch2bet", "linear")])
def test_real_atlases_are_told_from_real_scans(name, mode):
    x = sr.load(existing(TEMPLATES / f"{name}.nii.gz"))
    assert image.resample(x, 9).meta["steps"][0]["mode"] == mode


def test_a_speck_of_intensities_in_a_large_empty_volume_is_interpolated():
    values = np.zeros((1, 128, 128, 128), np.int16)
    values[0, 5:8, 5:8, 5:11] = np.arange(54).reshape(3, 3, 6)
    assert image.resample(scan(values), 20).dtype == np.float32


@pytest.mark.parametrize("step", STEPS)
def test_a_mask_beside_an_image_is_picked_and_the_image_is_not(step):
    channels = [noise(-1000, 1000), noise(0, 3) * 7]
    expected = [STEPS[step](scan(channel))[0].numpy() for channel in channels]
    assert np.array_equal(STEPS[step](scan(np.concatenate(channels))), expected)


def test_restore_takes_any_integers_for_labels():
    y = image.resample(scan(noise(0, 1000)), 1.7, "nearest")
    np.testing.assert_array_equal(image.restore(y).numpy(), image.restore(y, "nearest").numpy(), strict=True)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(
    "steps",
    [
        lambda x: image.resample(x, 1, align_corners=True),
        lambda x: image.pad_or_crop(image.orient(image.resample(x, 1, align_corners=True), "IPL"), 70),
        lambda x: image.pad_or_crop(image.resample(x, 7), 20),
        lambda x: image.pad_or_crop(image.resize(x, 3), 9),
        lambda x: image.resample(image.resample(x, (7, 7, 10)), (1, 1, 5)),
    ],
    ids=["aligned corners", "padded", "coarse", "resized", "there and back"],
)
def test_resampling_cuts_nothing_off(steps, mode):
    x = scan(np.full(SHAPE, 0.3, np.float32))
    assert np.array_equal(image.restore(steps(x), mode), x)
    assert image.restore(steps(sr.stack([x, x[..., 1:]])), mode).min() == np.float32(0.3)


def test_what_was_cut_off_before_resampling_still_comes_back_as_zero():
    values = np.zeros(SHAPE, np.float32)
    values[:, 3:9, :20, 2:7] = 1
    y = image.resample(image.crop_foreground(scan(values)), 0.7, align_corners=True)
    assert np.array_equal(image.restore(y), values)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_a_mask_on_a_larger_and_finer_grid_covers_what_it_covers_in_itk(mode):
    sitk = pytest.importorskip("SimpleITK")
    mask = sr.asarray(np.ones((1, 3, 4, 5), np.uint8), affine=np.diag([2.0, 2, 2, 1]))
    target = sr.asarray(np.zeros((1, 16, 16, 16)), affine=np.eye(4) - 3 * np.outer([1, 1, 1, 0], [0, 0, 0, 1]))
    theirs = sitk.GetImageFromArray(mask[0].numpy().T)
    theirs.SetSpacing((2, 2, 2))
    theirs = sitk.Resample(theirs, (16, 16, 16), outputOrigin=(-3, -3, -3))
    assert np.array_equal(image.resample_like(mask, target, mode)[0], sitk.GetArrayFromImage(theirs).T)


def test_grids_are_one_within_the_rounding_of_float32_and_no_further():
    def at(spacing, z):
        affine = np.diag([spacing, spacing, spacing, 1.0])
        affine[2, 3] = z
        return sr.asarray(np.ones((1, 2, 2, 2)), affine=affine)

    table = np.float32(-2100.7)
    assert (at(1, table) + at(1, np.nextafter(table, 0))).affine[2, 3] == table
    for a, b in [(at(1, table), at(1, table + 0.01)), (at(5e-4, 0), at(5.5e-4, 0))]:
        with pytest.raises(ValueError, match="one grid"):
            a + b
