"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest

from graphs import assert_same, check, load, oracle
from microsoft_nodes import OF_BYTES, OF_FLOATS, seeded

CASES = seeded(OF_FLOATS | OF_BYTES)
HALVES = {name: case for name, case in seeded(OF_FLOATS, 6).items() if case.operator != "QEmbedLayerNormalization"}


@pytest.mark.parametrize("name", CASES)
def test_run_and_map_equal_onnx_runtime(name):
    check(CASES[name].file(), CASES[name].samples, 2e-5)


@pytest.mark.parametrize("name", HALVES)
def test_float16_is_near_float32_on_the_same_numbers(name):
    halves = HALVES[name].with_floats(np.float16)
    wide = halves.with_floats(np.float32)
    model, reference = load(halves.file()), oracle(wide.file())
    for sample, wide_sample in zip(halves.samples, wide.samples, strict=True):
        results = model.run(sample)
        assert np.asarray(results["y0"]).dtype == np.float16
        for output, expected in reference(wide_sample).items():
            got = np.asarray(results[output])
            with np.errstate(over="ignore"):
                assert_same(got, expected.astype(got.dtype), 1e-2)
