"""Scans for tests: random ones, and where other people's are."""

import os
from pathlib import Path

import numpy as np
import pytest

import serrate as sr

# Public files that the project does not hold; docs/development.md lists them.
DATA = Path(os.environ.get("SERRATE_TEST_DATA", Path.home() / ".cache" / "serrate" / "data"))
TEMPLATES = Path("/usr/share/mricron/templates")


def existing(path):
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def random_affine(rng, *, oblique=True):
    """Any of the 48 orientations, or any rotation at all."""
    directions = np.linalg.qr(rng.normal(size=(3, 3)))[0] if oblique else np.eye(3)[rng.permutation(3)]
    affine = np.eye(4)
    affine[:3, :3] = directions * rng.choice([-1, 1], 3) * rng.uniform(0.5, 2.5, 3)
    affine[:3, 3] = rng.uniform(-50, 50, 3)
    return affine


def random_scan(rng, *, oblique=True, channels=2, dtype="float32"):
    """Its voxels lie in memory in any order."""
    order = rng.permutation(4)
    shape = np.array([channels, *rng.integers(5, 20, 3)])
    values = rng.uniform(0, 100, shape[order]).astype(dtype).transpose(np.argsort(order))
    return sr.asarray(values, affine=random_affine(rng, oblique=oblique))
