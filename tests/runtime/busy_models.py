"""A model for each part of the runtime that keeps something from call to call.

As a script it calls one of them on ever new sizes, and prints the resident kilobytes after each quarter of the calls.
"""

import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.parser import parse_model

import serrate as sr


@dataclass(frozen=True)
class Busy:
    text: str
    # The shape of the input, for any number from 0 up.
    shape: Callable[[int], tuple[int, ...]]
    weights: tuple[int, ...] = (1,)
    window: sr.Window | None = None

    def file(self) -> bytes:
        model = parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {self.text}')
        weights = np.random.default_rng(0).normal(0, 0.2, self.weights).astype("f")
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        return model.SerializeToString()

    def call(self, model: sr.Model, number: int) -> list[float]:
        """Takes turns at `run` and at `map`."""
        x = np.random.default_rng(number).random(self.shape(number), "f")
        if number % 2 == 0 and not self.window:
            return model.run({"x": x})["y"].numpy().ravel()[:50].tolist()
        return model.map({"x": np.stack([x, x])}, window=self.window)["y"].numpy().ravel()[-50:].tolist()


CONVOLUTION = "(float[b, 8, h, v] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Relu(c) }"

MODELS = {
    # Workspaces, and with an empty input the last of the plans.
    "rows": Busy(
        "(float[n, 16] x) => (y) { p = MatMul(x, w)  y = Softmax(p) }", lambda k: (k * 37 % 3001, 16), (16, 64)
    ),
    "packed convolution": Busy(CONVOLUTION, lambda k: (1, 8, 3 + k % 53, 3 + k % 47), (8, 8, 3, 3)),
    # Weights that only a run tells go through oneDNN and its cache of primitives.
    "library convolution": Busy(
        "(float[b, 8, h, v] x) => (y) { m = ReduceMean<keepdims = 0>(x)  own = Mul(w, m)  y = Conv(x, own) }",
        lambda k: (1, 8, 13 + k % 53, 13 + k % 47),
        (8, 8, 3, 3),
    ),
    # A run of narrow layers keeps spare memory.
    "volumes": Busy(
        """(float[b, 4, d, h, v] x) => (y) {
            c = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w)  r = Relu(c)  y = Conv<pads = [1, 1, 1, 1, 1, 1]>(r, w) }""",
        lambda k: (1, 4, 2 + k % 11, 2 + k % 13, 2 + k % 17),
        (4, 4, 3, 3, 3),
    ),
    "windows": Busy(CONVOLUTION, lambda k: (1, 8, 3 + k % 29, 3 + k % 31), (8, 8, 3, 3), sr.Window([16, 16])),
    # Each choice of axes of length 1 is a variant.
    "ranks": Busy(
        "(float[a, b, c] x) => (y) { s = Squeeze(x)  y = Mul(s, w) }",
        lambda k: tuple(1 if k % period == 0 else 2 + k % (period + 10) for period in (3, 5, 7)),
    ),
    "loop": Busy(
        """(float[n] x) => (y) <bool yes = {1}, int64 five = {5}> {
            size = Size(x)  turns = Mod(size, five)
            y = Loop(turns, yes, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
                d = Identity(c)  longer = Concat<axis = 0>(s, w)  t = Tanh(longer) }> }""",
        lambda k: (k * 37 % 3001,),
    ),
}


def resident_kilobytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 1024


if __name__ == "__main__":
    busy, quarter = MODELS[sys.argv[1]], int(sys.argv[2]) // 4
    loaded = sr.Model(busy.file(), threads=2)
    for done in range(4 * quarter):
        busy.call(loaded, done)
        if (done + 1) % quarter == 0:
            print(resident_kilobytes())
