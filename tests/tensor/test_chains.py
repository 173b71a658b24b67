"""Random operations one after the other. An element's value says where it came from, so nothing wrong can pass."""

import numpy as np
import pytest
import steps

import serrate as sr
from nested_lists import elements, random_tensor, record_at


@pytest.mark.parametrize("seed", range(20))
def test_every_element_keeps_its_records(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(25):
        x = random_tensor(rng)
        x.meta["source"] = "made up"
        x.meta.set("sample", range(len(x)))
        x.meta.set("value", x.tolist(), axis=range(x.ndim))
        sample_of = {value: position[0] for position, value in elements(x.tolist()).items()}
        for _ in range(6):
            if x.ndim == 0:
                break
            x = steps.STEPS[rng.integers(len(steps.STEPS))](rng, x)
            found = elements(x.tolist())
            assert x.numel() == len(found)
            for position, value in found.items():
                assert record_at(x, "source", position) == "made up"
                assert record_at(x, "sample", position) == sample_of[value]
                assert record_at(x, "value", position) == value


def random_scans(rng: np.random.Generator) -> tuple[sr.Tensor, list[np.ndarray]]:
    """A batch whose elements have the digits (sample, channel, i, j, k), and each sample's affine."""
    common = rng.integers(1, 5, 3)
    scans, affines = [], []
    for sample in range(rng.integers(1, 4)):
        sizes = np.where(rng.random(3) < 0.3, rng.integers(1, 5, 3), common)
        digits = 10_000 * sample + np.tensordot([1000, 100, 10, 1], np.indices((2, *sizes)), 1)
        affines.append(np.vstack([rng.normal(size=(3, 4)), [0, 0, 0, 1]]))
        scans.append(sr.asarray(digits, affine=affines[-1]))
    return sr.stack(scans), affines


def has_spatial_parent(x: sr.Tensor) -> bool:
    return any(set(x.parents(axis)) & set(x.spatial_axes) for axis in range(x.ndim))


def check_positions(x: sr.Tensor, affines: list[np.ndarray]) -> None:
    # Each sample alone has a single affine, whichever axes count the samples. Under a spatial parent, each voxel has.
    kept = () if has_spatial_parent(x) else x.spatial_axes
    for position, value in list(elements(x.tolist()).items())[::7]:
        sample = x[tuple(slice(None) if axis in kept else position[axis] for axis in range(x.ndim))]
        voxel = [position[axis] for axis in kept] + [0] * (3 - len(kept))
        expected = affines[value // 10_000] @ [value // 100 % 10, value // 10 % 10, value % 10, 1]
        np.testing.assert_allclose(sample.affine @ [*voxel, 1], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_every_element_keeps_its_position_or_the_affine_goes(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(20):
        x, affines = random_scans(rng)
        for _ in range(8):
            step = steps.STEPS[rng.integers(len(steps.STEPS))]
            result = step(rng, x)
            if result.numel() == 0 or result.ndim == 0:
                continue
            if result.affine is None:
                assert has_spatial_parent(x) or step not in (steps.index, steps.permute, steps.flip, steps.send)
                continue
            x = result
            check_positions(x, affines)
