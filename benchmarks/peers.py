"""The other ONNX runtimes, at their best settings."""

import importlib
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from benchmarks.race import Job
from benchmarks.results import ONNX_RUNTIME, OPENVINO

Feed = dict[str, np.ndarray]
# Runs all feeds, and gives the outputs of each.
Run = Callable[[], list[Sequence[np.ndarray]]]
# Takes a model's path or bytes, the threads and the feeds.
Peer = Callable[[str | bytes, int, list[Feed]], Run]


def onnx_runtime(source: str | bytes, threads: int, feeds: list[Feed], side_by_side: bool = False) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if side_by_side else threads
    run = partial(onnxruntime.InferenceSession(source, options).run, None)
    each: Callable[..., Any] = ThreadPoolExecutor(threads).map if side_by_side else map
    return lambda: list(each(run, feeds))


def import_openvino() -> Any:
    """Without their module for telemetry, OpenVINO and NNCF report to no one."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("openvino")


def openvino(
    source: str | bytes, threads: int, feeds: list[Feed], side_by_side: bool = False, precision: str = "f32"
) -> Run:
    """Where all feeds have the same shapes, the model is compiled for just those."""
    openvino = import_openvino()
    core = openvino.Core()
    model = core.read_model(source)
    shapes = [{name: list(array.shape) for name, array in feed.items()} for feed in feeds]
    if all(shape == shapes[0] for shape in shapes):
        model.reshape(shapes[0])
    streams = threads if side_by_side else 1
    options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    compiled = core.compile_model(model, "CPU", options)
    if not side_by_side:
        infer = partial(compiled.create_infer_request().infer, share_inputs=True, share_outputs=len(feeds) == 1)
        return lambda: [infer(feed).to_tuple() for feed in feeds]
    queue, results = openvino.AsyncInferQueue(compiled, streams), {}
    queue.set_callback(lambda request, k: results.update({k: request.results.values()}))

    def run() -> list[Sequence[np.ndarray]]:
        for k, feed in enumerate(feeds):
            queue.start_async(feed, k, share_inputs=True)
        queue.wait_all()
        return [list(results[k]) for k in range(len(feeds))]

    return run


def runtimes(calls: int, threads: int, precision: str = "f32") -> list[tuple[str, str, Peer]]:
    """Each runtime with all threads in a call and, if there are calls enough, with a call on each thread."""
    ways = {"all threads in a call": False} | ({"a call on each thread": True} if 1 < threads <= calls else {})
    peers: dict[str, Any] = {ONNX_RUNTIME: onnx_runtime, OPENVINO: partial(openvino, precision=precision)}
    return [(team, how, partial(peer, side_by_side=way)) for team, peer in peers.items() for how, way in ways.items()]


def first_outputs(peer: Peer, source: str | bytes, threads: int, feeds: list[Feed]) -> Job:
    run = peer(source, threads, feeds)
    return lambda: [outputs[0] for outputs in run()]


def in_buckets(peer: Peer, source: str | bytes, threads: int, texts: list[Feed], size: int) -> Job:
    """Gives the first output of each text, whose inputs are (1, length). Sorting and padding are not timed."""
    lengths = [text["input_ids"].size for text in texts]
    order = sorted(range(len(texts)), key=lambda k: -lengths[k])

    def padded(bucket: list[int], name: str) -> np.ndarray:
        return np.stack([np.pad(texts[k][name][0], (0, lengths[bucket[0]] - lengths[k])) for k in bucket])

    buckets = [order[start : start + size] for start in range(0, len(order), size)]
    run = first_outputs(
        peer, source, threads, [{name: padded(bucket, name) for name in texts[0]} for bucket in buckets]
    )

    def job() -> list[np.ndarray]:
        rows = dict(zip(order, chain.from_iterable(run()), strict=True))
        return [rows[k][:length] for k, length in enumerate(lengths)]

    return job
