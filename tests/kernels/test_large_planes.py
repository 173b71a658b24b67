"""Narrow layers whose planes are too large to keep between calls."""

import numpy as np

from graphs import Graph, check, planned


def test_layers_that_give_up_their_planes_equal_onnx_runtime() -> None:
    rng, g = np.random.default_rng(0), Graph()
    x = g.input("x", ["batch", 4, 5, 400, 3])
    for _ in range(2):
        # The padding makes planes of 25 MB from little data.
        x = g.Conv(x, rng.standard_normal((4, 4, 3, 1, 3), "f"), dilations=[1, 1, 4000], pads=[1, 0, 4000] * 2)
    model = check(g.file(y=x), [{"x": rng.standard_normal((2, 4, 5, 400, 3), "f")}], 1e-4)
    assert len(planned(model)["narrow_conv"]) == 1
