"""Models with `precision="bfloat16"` on any processor: where the instructions are missing, they are emulated."""

import os
from unittest import mock

import ml_dtypes
import numpy as np

from graphs import load


def in_bfloat16(source, **options):
    with mock.patch.dict(os.environ, SERRATE_EMULATE_BFLOAT16="1"):
        return load(source, precision="bfloat16", **options)


def rounded(x):
    return np.asarray(x).astype(ml_dtypes.bfloat16).astype(np.float32)


def distance(got, expected):
    """The length of the error, as a share of that of the result."""
    return np.linalg.norm(np.asarray(got) - np.asarray(expected)) / np.linalg.norm(np.asarray(expected))
