"""Single operators on images, against the other runtimes and PyTorch, and the memory that windows need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.measuring import MIB, in_fresh_process, peak
from benchmarks.networks import cached_export
from benchmarks.peers import Feed, first_outputs, runtimes
from benchmarks.race import SERRATE, Contestant, Job, race, within
from benchmarks.results import PYTORCH, Detail, Findings, Row, Settings, table


@dataclass(frozen=True)
class Work:
    shapes: list[tuple[int, ...]]
    # In ONNX's text form, on the inputs x0, x1, ...
    node: str
    # Takes torch.nn.functional and the inputs.
    in_pytorch: Callable[..., Any]


WORK = {
    "MaxPool 3×3, 64×224²": Work(
        [(1, 64, 224, 224)],
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x0)",
        lambda functional, x: functional.max_pool2d(x, 3, 2, 1),
    ),
    "AveragePool 2³, 16×64³": Work(
        [(1, 16, 64, 64, 64)],
        "y = AveragePool<kernel_shape = [2, 2, 2], strides = [2, 2, 2]>(x0)",
        lambda functional, x: functional.avg_pool3d(x, 2),
    ),
    "Resize, nearest, 64×112²": Work(
        [(1, 64, 112, 112)],
        's = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() y = Resize<nearest_mode = "floor", '
        'coordinate_transformation_mode = "asymmetric">(x0, , s)',
        lambda functional, x: functional.interpolate(x, scale_factor=2),
    ),
    "Resize, trilinear, 16×32³": Work(
        [(1, 16, 32, 32, 32)],
        's = Constant<value_floats = [1.0, 1.0, 2.0, 2.0, 2.0]>() y = Resize<mode = "linear">(x0, , s)',
        lambda functional, x: functional.interpolate(x, scale_factor=2, mode="trilinear"),
    ),
    "GridSample, 32×128²": Work(
        [(1, 32, 128, 128), (1, 128, 128, 2)],
        "y = GridSample(x0, x1)",
        lambda functional, x, grid: functional.grid_sample(x, grid, align_corners=False),
    ),
    "GridSample, 64³": Work(
        [(1, 1, 64, 64, 64), (1, 64, 64, 64, 3)],
        "y = GridSample(x0, x1)",
        lambda functional, x, grid: functional.grid_sample(x, grid, align_corners=False),
    ),
}


def _pytorch(name: str, threads: int, feed: Feed) -> Job:
    import torch

    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(x) for x in feed.values()]
    return lambda: [WORK[name].in_pytorch(torch.nn.functional, *tensors)]


def _serrate(file: bytes, threads: int, feed: Feed) -> Job:
    model = sr.Model(file, threads=threads)
    return lambda: [model.run(feed)["y"]]


def _runtimes(file: bytes, threads: int, feed: Feed) -> list[Contestant]:
    jobs = {team: partial(first_outputs, peer, file, threads, [feed]) for team, _, peer in runtimes(1, threads)}
    jobs[SERRATE] = partial(_serrate, file, threads, feed)
    return [Contestant(team, "run", job, repeats=30) for team, job in jobs.items()]


def _operators(settings: Settings) -> Findings:
    from onnx import parser

    random = np.random.default_rng(0)
    for name, work in WORK.items():
        feed = {f"x{k}": random.uniform(-1, 1, shape).astype(np.float32) for k, shape in enumerate(work.shapes)}
        inputs = ", ".join(f"float{list(x.shape)} {key}" for key, x in feed.items())
        text = f'<ir_version: 10, opset_import: ["" : 20]> work ({inputs}) => (y) {{ {work.node} }}'
        contestants = _runtimes(parser.parse_model(text).SerializeToString(), settings.threads, feed)
        contestants.append(Contestant(PYTORCH, "eager", partial(_pytorch, name, settings.threads, feed), repeats=30))
        yield race(name, contestants, settings)


def _quantised_convolution(settings: Settings) -> Findings:
    from onnx import numpy_helper, parser

    random = np.random.default_rng(0)
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]> work (uint8[1, 64, 56, 56] x) => (y)
        <float s = {0.02}, uint8 z = {128}, int8 none = {0}, float t = {0.5}>
        { y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, s, none, t, z) }""")
    model.graph.initializer.append(numpy_helper.from_array(random.integers(-63, 64, (64, 64, 3, 3), np.int8), "w"))
    feed = {"x": random.integers(0, 256, (1, 64, 56, 56), np.uint8)}
    contestants = _runtimes(model.SerializeToString(), settings.threads, feed)
    for contestant in contestants:
        contestant.to_arrays = _widened
    yield race("QLinearConv 3×3, 64×56²", contestants, settings, check=within(0))


def _widened(results: list[Any]) -> list[np.ndarray]:
    return [np.asarray(result).astype(int) for result in results]


def _windowed(window: sr.Window, threads: int) -> tuple[float, float]:
    """Seconds, and the peak beyond the input and the result."""
    model = sr.Model(cached_export("tissue"), threads=threads)
    volume = np.random.default_rng(0).random((1, 1, 512, 512, 512), np.float32)
    result, seconds, mib = peak(lambda: model.map({"x": volume}, window=window)["y"].numpy())
    if window.margin is not None:
        # A part that lies across the seams of eight tiles, with more context than the model reads.
        part = model.run({"x": volume[..., 200:312, 200:312, 200:312]})["y"].numpy()
        np.testing.assert_allclose(result[..., 248:264, 248:264, 248:264], part[..., 48:64, 48:64, 48:64], atol=1e-4)
    return seconds, mib - result.nbytes / MIB


def _windows(settings: Settings) -> Findings:
    cached_export("tissue")
    lines = []
    for window in [sr.Window(128, margin="auto"), sr.Window(128, blend="gaussian")]:
        seconds, mib = in_fresh_process(_windowed, window, settings.threads)
        lines.append([f"`{window}`", f"{seconds:.0f}", f"{mib:.0f}"])
    cells = table(["Window", "Seconds", "Peak MiB beyond the input and the result (target: under 2 GB)"], lines)
    yield Detail("The tissue model on 512³ voxels", cells)


ROWS: dict[str, Row] = {"spatial": _operators, "int8-convolution": _quantised_convolution, "windows": _windows}
