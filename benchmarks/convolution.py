"""Convolutional networks in float32, against ONNX Runtime, OpenVINO and PyTorch."""

import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.hardware import multiply_adds
from benchmarks.measuring import in_fresh_process, peak, resident, seconds
from benchmarks.networks import cached_export, in_pytorch
from benchmarks.peers import Peer, first_outputs, runtimes
from benchmarks.race import SERRATE, Contestant, Job, race, within
from benchmarks.results import ONNX_RUNTIME, OPENVINO, PYTORCH, Detail, Findings, Row, Settings, table

Shape = tuple[int, ...]
# Given a network's name, the threads and the samples' shapes, gives a job that runs them all.
Entry = Callable[[str, int, Sequence[Shape]], Job]


def _samples(shapes: Sequence[Shape]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.random((1, *shape), np.float32) for shape in shapes]


def in_serrate(name: str, threads: int, shapes: Sequence[Shape], precision: str = "float32") -> Job:
    model, samples = sr.Model(cached_export(name), threads=threads, precision=precision), _samples(shapes)
    if len(samples) == 1:
        return lambda: [model.run({"x": samples[0]})["y"]]
    batch = sr.stack(samples)
    return lambda: list(model.map({"x": batch})["y"])


def in_peer(peer: Peer, name: str, threads: int, shapes: Sequence[Shape]) -> Job:
    return first_outputs(peer, str(cached_export(name)), threads, [{"x": x} for x in _samples(shapes)])


def _pytorch(channels_last: bool, name: str, threads: int, shapes: Sequence[Shape]) -> Job:
    import torch

    torch.set_num_threads(threads)
    last = torch.channels_last_3d if len(shapes[0]) == 4 else torch.channels_last
    layout = last if channels_last else torch.contiguous_format
    network = in_pytorch(name).to(memory_format=layout)
    samples = [torch.from_numpy(x).contiguous(memory_format=layout) for x in _samples(shapes)]
    return lambda: [network(x).numpy() for x in samples]


def _entries(count: int, threads: int) -> dict[tuple[str, str], Entry]:
    entries: dict[tuple[str, str], Entry] = {
        (team, how): partial(in_peer, peer) for team, how, peer in runtimes(count, threads)
    }
    entries[PYTORCH, "channels first"] = partial(_pytorch, False)
    entries[PYTORCH, "channels last"] = partial(_pytorch, True)
    entries[SERRATE, "map" if count > 1 else "run"] = in_serrate
    return entries


def _convolution_operations(
    x: Shape,
    weights: Shape,
    _bias: Any,
    strides: Any,
    _pads: Any,
    dilations: Any,
    transposed: bool,
    *_: Any,
    out_shape: Shape,
) -> float:
    """Winograd's method does 16 multiplications for 36 of a 3×3 kernel."""
    places = math.prod((x if transposed else out_shape)[2:])
    is_dense = weights[-2:] == (3, 3) and weights[1] >= 8 and set(strides) | set(dilations) == {1} and not transposed
    return 2 * x[0] * places * math.prod(weights) * (16 / 36 if is_dense else 1)


def operations(name: str, shapes: Sequence[Shape]) -> float:
    """In the convolutions and matrix products, as Serrate computes them."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    network = in_pytorch(name).to("meta")
    with FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution: _convolution_operations}
    ) as counter:
        for shape in shapes:
            network(torch.empty(1, *shape, device="meta"))
    return float(counter.get_total_flops())


def _row(work: str, name: str, shapes: Sequence[Shape], target: float, settings: Settings) -> Findings:
    cached_export(name)
    count, threads = operations(name, shapes), settings.threads
    contestants = [
        Contestant(team, how, partial(entry, name, threads, shapes), count, max(1, int(2e10 / count)))
        for (team, how), entry in _entries(len(shapes), threads).items()
    ]
    # After instance norms over a whole volume, the peers differ from each other by up to 7e-4.
    targets = {ONNX_RUNTIME: target, PYTORCH: target, OPENVINO: min(target, 1.1)}
    yield race(work, contestants + multiply_adds(threads), settings, targets, within(1e-3))


def _peak(entry: Entry, threads: int) -> float:
    """Beyond what the process held with the model and the input loaded."""
    return peak(entry("tissue", threads, [(1, 256, 256, 256)]))[2]


def _tissue_memory(settings: Settings) -> Findings:
    cached_export("tissue")
    peaks: dict[str, float] = {}
    for (team, _), entry in _entries(1, settings.threads).items():
        peaks[team] = min(in_fresh_process(_peak, entry, settings.threads), peaks.get(team, np.inf))
    cells = table(peaks, [[f"{mib:,.0f}" for mib in peaks.values()]], words=0)
    share = peaks.pop(SERRATE) / min(peaks.values())
    yield Detail(
        "Peak MiB of the tissue model at 256³, of which 192 are the result",
        f"{cells}\n\nThat is {share:.3f} of the smallest peer's. "
        f"The target, under half, is {'met' if share < 0.5 else '**missed**'}.",
    )


def _new_sizes(settings: Settings) -> Findings:
    model = sr.Model(cached_export("resnet"), threads=settings.threads)
    for _ in range(3):
        model.run({"x": _samples([(3, 256, 256)])[0]})
    before, ratios = resident(), []
    for side in range(156, 256):
        run = partial(model.run, {"x": _samples([(3, side, 411 - side)])[0]})
        ratios.append(seconds(run) / seconds(run))
    yield Detail(
        "ResNet-50 at 100 sizes never seen before",
        f"The first call at a size takes {statistics.median(ratios):.2f} times as long as the second, "
        f"and memory grows by {resident() - before:.1f} MiB.",
    )


VOLUMES = [(1, 64, 64, 64), (1, 56, 72, 64), (1, 72, 64, 56)]
PHOTOS = [(3, 160 + 11 * k, 320 - 9 * k) for k in range(16)]
ROWS: dict[str, Row] = {
    "tissue": partial(_row, "The tissue model's layers, 181×217×181", "tissue", [(1, 181, 217, 181)], 3.0),
    "tissue-memory": _tissue_memory,
    "segresnet": partial(_row, "SegResNet, three volumes of about 64³", "segresnet", VOLUMES, 1.8),
    "unet": partial(_row, "UNet, 96³", "unet", [(1, 96, 96, 96)], 1.0),
    "swinunetr": partial(_row, "SwinUNETR with 12 features, 64³", "swinunetr", VOLUMES[:1], 1.1),
    "resnet": partial(_row, "ResNet-50, one image of 224×224", "resnet", [(3, 224, 224)], 1.1),
    "resnet-uneven": partial(_row, "ResNet-50, 16 images of different sizes", "resnet", PHOTOS, 1.0),
    "sizes": _new_sizes,
}
