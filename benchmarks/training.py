"""What metadata costs inside PyTorch, against plain tensors and MONAI's MetaTensor."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.race import Job, lead
from benchmarks.results import Detail, Findings, Lead, Result, Row, Settings, cell, table

KINDS = ("plain", "Serrate", "MetaTensor")


def _batches(count: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """The same scans as each kind of tensor, with an affine and eight entries."""
    import monai
    import torch

    import serrate.torch

    values = torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))
    records = [{f"key{j}": f"text {k}" if j % 2 else k * j for j in range(8)} for k in range(count)]
    scans = [(values[k], np.diag([1.0, 1, 1 + k, 1]), records[k]) for k in range(count)]
    ours = sr.stack([sr.asarray(x, affine=affine, meta=record) for x, affine, record in scans])
    theirs = monai.data.list_data_collate([monai.data.MetaTensor(*scan) for scan in scans])
    return dict(zip(KINDS, (values, serrate.torch.to_torch(ours), theirs), strict=True))


def _take_turns(jobs: dict[str, Job], rounds: int, repeats: int) -> dict[str, list[float]]:
    """All share PyTorch's threads, so one process is fair, and its turns can be short. The order rotates."""
    results = [job().detach().numpy() for job in jobs.values()]
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-5)
    seconds: dict[str, list[float]] = {kind: [] for kind in jobs}
    for number in range(rounds):
        for kind in np.roll(list(jobs), number):
            start = time.perf_counter()
            for _ in range(repeats):
                jobs[kind]()
            seconds[kind].append((time.perf_counter() - start) / repeats)
    return seconds


def _operations() -> dict[str, Callable[[Any], Any]]:
    import torch

    functional, kernel, weight = torch.nn.functional, torch.ones(2, 4, 3, 3, 3), torch.ones(4, 4)
    return {
        "relu": lambda x: x.relu(),
        "x + x": lambda x: x + x,
        "x * x.mean(-4, True)": lambda x: x * x.mean(-4, True),
        "to": lambda x: x.to(torch.float64),
        "x[1]": lambda x: x[1],
        "x[2:]": lambda x: x[2:],
        "x[..., ::2]": lambda x: x[..., ::2],
        "transpose": lambda x: x.transpose(-1, -2),
        "reshape": lambda x: x.reshape(8, -1),
        "sum": lambda x: x.sum(-4),
        "cat": lambda x: torch.cat([x, x], -4),
        "linear": lambda x: functional.linear(x, weight),
        "conv3d": lambda x: functional.conv3d(x, kernel, stride=2, padding=1),
        "max_pool3d": lambda x: functional.max_pool3d(x, 2),
        "interpolate": lambda x: functional.interpolate(x, scale_factor=2),
    }


def _added_cost(operation: Callable[[Any], Any], tensors: dict[str, Any], rounds: int) -> tuple[list[str], Lead]:
    seconds = _take_turns({kind: partial(operation, x) for kind, x in tensors.items()}, 3 * rounds, 100)
    plain, ours, theirs = (statistics.median(seconds[kind]) * 1e6 for kind in KINDS)
    microseconds = [f"{time:.1f}" for time in (plain, ours - plain, theirs - plain)]
    return microseconds, Lead("MetaTensor", (theirs - plain) / (ours - plain), target=3)


def _operation_row(settings: Settings) -> Findings:
    import torch

    torch.set_num_threads(settings.threads)
    batches = _batches(4, (4, 4, 4, 4))
    samples, lines, leads = {kind: x[1] for kind, x in batches.items()}, [], []
    for name, operation in _operations().items():
        microseconds, on_batch = _added_cost(operation, batches, settings.rounds)
        leads += [on_batch, _added_cost(operation, samples, settings.rounds)[1]]
        lines.append([f"`{name}`", *microseconds, *(cell(each, brief=True) for each in leads[-2:])])
    worst = min(leads, key=lambda each: each.ratio)
    yield Result(f"Time added to a PyTorch operation: the worst of {len(leads)} cells", None, [worst])
    head = ["Operation", "Plain µs", "Serrate adds", "MetaTensor adds", "Ratio", "Ratio on one sample"]
    yield Detail("One PyTorch operation on four scans, each with an affine and eight entries", table(head, lines))


def _training_step(x: Any) -> Job:
    import monai
    import torch

    torch.manual_seed(0)
    network = monai.networks.nets.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2)
    optimizer = torch.optim.SGD(network.parameters(), 1e-3)
    labels = (x[:, 0] > 0.5).long()

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _unet_row(settings: Settings) -> Findings:
    import torch

    torch.set_num_threads(settings.threads)
    batches = _batches(2, (1, 48, 48, 48))
    jobs = {kind: _training_step(batches[kind]) for kind in KINDS[:2]}
    seconds = _take_turns(jobs, 5 * settings.rounds, 1)
    plain = lead("plain tensors", seconds["plain"], seconds["Serrate"], target=1 / 1.03)
    yield Result("A training step of UNet on two scans of 48³", statistics.median(seconds["Serrate"]), [plain])


ROWS: dict[str, Row] = {"torch-unet": _unet_row, "torch-operations": _operation_row}
