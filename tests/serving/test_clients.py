"""Libraries that import onnxruntime give the same results after `install()`. Each runs in a process of its own."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

from benchmarks.clients import CLIENTS, prepare
from benchmarks.measuring import in_fresh_process


def results_of(name, model, installing):
    results = [np.asarray(part) for part in prepare(name, model, 1, 2, installing)()]
    assert ("onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()) == (installing is None)
    return results


@pytest.mark.parametrize(
    ("name", "installing"),
    [
        ("rapidocr", {}),
        ("silero_vad", {}),
        pytest.param("fastembed", {}, marks=pytest.mark.pretrained),
        pytest.param("fastembed", {"unpad": True}, marks=pytest.mark.pretrained),
        pytest.param("piper", {}, marks=pytest.mark.pretrained),
    ],
)
def test_a_library_gives_what_it_gives_on_onnx_runtime(name, installing):
    if not importlib.util.find_spec(name):
        pytest.skip(f"could not import {name}")
    model = CLIENTS[name].fetch()
    results, expected = (in_fresh_process(results_of, name, model, how) for how in (installing, None))
    assert np.ptp(expected[-1]) > 20 * CLIENTS[name].tolerance
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, reference, rtol=0, atol=CLIENTS[name].tolerance, strict=True)
