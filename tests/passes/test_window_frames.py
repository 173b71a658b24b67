"""A convolution of one channel with a long stride runs as one over frames."""

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, check


@pytest.mark.parametrize(
    ("taps", "stride", "pads"), [(256, 128, 0), (400, 160, 0), (32, 64, 0), (64, 32, 5), (40, 7, 0)]
)
def test_a_long_window_equals_onnx_runtime(taps, stride, pads):
    rng, g = np.random.default_rng(0), Graph()
    weights, bias = rng.standard_normal((18, 1, taps), "f"), rng.standard_normal(18, "f")
    y = g.Conv(g.input("x", ["batch", 1, "n"]), weights, bias, strides=[stride], pads=[pads, pads])
    lengths = [taps, taps + 1, taps + stride - 1, taps + stride, 3 * taps + 19]
    samples = [{"x": rng.standard_normal((1 + n % 2, 1, n), "f")} for n in lengths]
    model = check(g.file(y=g.Reshape(y, [0, -1])), samples, tolerance=1e-4)
    assert ("window_frames" in model.explain()) == (pads == 0 and stride % 16 == 0)
    with pytest.raises(sr.ModelError, match="Conv"):
        model.run({"x": np.zeros((1, 1, taps - 11), "f")})
