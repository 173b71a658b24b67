"""How near to ONNX Runtime's results ours must be."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import Feed
from benchmarks.race import Check

# Gives what is compared of a model's results.
Compared = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

# What the order of sums in float32 can do.
LEAST_TOLERANCE = 1e-4
# A smaller constant may be a setting, such as an exponent.
LEAST_WEIGHTS = 16


def distance(result: np.ndarray, reference: np.ndarray) -> float:
    """The norm of the difference, over that of the reference."""
    if result.shape != reference.shape:
        return np.inf
    difference = np.linalg.norm(result.astype(np.float64) - reference)
    return float(difference / max(float(np.linalg.norm(reference.astype(np.float64))), 1e-30))


def _with_last_bits_changed(path: Path) -> bytes:
    """Its float weights move by up to one step, as a sum does when it is taken in another order."""
    import onnx

    model, rng = onnx.load(path), np.random.default_rng(0)
    for weights in model.graph.initializer:
        if (
            weights.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
            and np.prod(weights.dims) >= LEAST_WEIGHTS
        ):
            values = onnx.numpy_helper.to_array(weights)
            moved = np.nextafter(values, values * rng.integers(0, 3, values.shape, np.int8))
            weights.CopyFrom(onnx.numpy_helper.from_array(moved, weights.name))
    return bytes(model.SerializeToString())


def tolerance(path: Path, feeds: Sequence[Feed], compared: Compared = list) -> float:
    """From how far ONNX Runtime's own results move without its optimisations, or with other last bits.

    Whether a quantised value tips the other way is chance, so this needs several requests. Our roundings are one more
    draw, and may land somewhat further off.
    """
    import onnxruntime

    def results(source: Path | bytes, options: onnxruntime.SessionOptions | None = None) -> list[np.ndarray]:
        session = onnxruntime.InferenceSession(source, options)
        return [result for feed in feeds for result in compared(session.run(None, feed))]

    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    usual, others = results(path), [*results(path, plain), *results(_with_last_bits_changed(path))]
    drift = max(filter(np.isfinite, map(distance, others, 2 * usual)), default=0)
    return max(LEAST_TOLERANCE, 1.5 * drift)


def spectrum(results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """How loud each pitch of a waveform is on average, for a voice whose phases and length depend on the last bits."""
    frames = np.lib.stride_tricks.sliding_window_view(results[0].ravel(), 512)[::256]
    return [np.abs(np.fft.rfft(frames * np.hanning(512))).mean(0)]


def _check(limit: float, result: np.ndarray, reference: np.ndarray) -> None:
    found = distance(result, reference)
    assert found <= limit, f"a result is {found:.2g} of its norm away, and may be {limit:.2g}"


def within_distance(limit: float) -> Check:
    return partial(_check, limit)
