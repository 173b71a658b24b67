"""Operations that should move no values, against PyTorch, TensorDict and MONAI."""

import timeit
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.race import PEERS, SERRATE, Contestant, Job, race, within
from benchmarks.results import Detail, Findings, Row, Settings, duration, table

SIDES = (4, 8, 8, 16, 16, 32, 32, 64, 64)
STEPS = 785


def _levels() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.random((STEPS, 1, side, side), np.float32) for side in SIDES]


def _pyramid() -> Job:
    noises = sr.stack(_levels())
    return lambda: noises.transpose(0, 1).unbind(0)


def _pyramid_of_lists() -> Job:
    import torch

    levels = [torch.from_numpy(level) for level in _levels()]
    return lambda: list(zip(*(level.unbind(0) for level in levels), strict=True))


def _pyramid_of_dicts() -> Job:
    import tensordict

    levels = tensordict.TensorDict({str(k): level for k, level in enumerate(_levels())}, batch_size=[STEPS])
    return lambda: levels.unbind(0)


def _some_steps(steps: Any) -> list[Any]:
    return [level for step in steps[::100] for level in (step.values() if hasattr(step, "values") else step)]


def _pyramid_row(settings: Settings) -> Findings:
    ways = [
        (PEERS, "PyTorch views", _pyramid_of_lists),
        (PEERS, "TensorDict", _pyramid_of_dicts),
        (SERRATE, "unbind", _pyramid),
    ]
    contestants = [Contestant(team, how, way, repeats=20, to_arrays=_some_steps) for team, how, way in ways]
    yield race("Transpose `(9, 785, 1, None, None)` and unbind", contestants, settings, {PEERS: 3}, within(0))


def _samples() -> list[tuple[np.ndarray, dict[str, Any]]]:
    """Half of the 40 entries are texts, and half are numbers."""
    return [
        (np.full((1, 8, 8, 8), k, "f"), {f"key{j}": f"text {k}" if j % 2 else k * j for j in range(40)})
        for k in range(128)
    ]


def _slice() -> Job:
    batch = sr.stack([sr.asarray(values, meta=meta) for values, meta in _samples()])
    return lambda: batch[64:]


def _slice_in_monai() -> Job:
    import monai

    batch = monai.data.list_data_collate([monai.data.MetaTensor(values, meta=meta) for values, meta in _samples()])
    return lambda: batch[64:]


def _slice_in_tensordict() -> Job:
    import tensordict

    batch = tensordict.stack([tensordict.TensorDict({"values": values, **meta}) for values, meta in _samples()])
    return lambda: batch[64:]


def _values_and_entry(half: Any) -> list[Any]:
    return [half, half.meta["key2"]] if hasattr(half, "meta") else [half["values"], half["key2"]]


def _slice_row(settings: Settings) -> Findings:
    ways = [
        (PEERS, "MONAI", _slice_in_monai, 5),
        (PEERS, "TensorDict", _slice_in_tensordict, 20),
        (SERRATE, "slice", _slice, 5000),
    ]
    contestants = [
        Contestant(team, how, way, repeats=repeats, to_arrays=_values_and_entry) for team, how, way, repeats in ways
    ]
    yield race("Slice half of 128 samples with 40 entries each", contestants, settings, {PEERS: 500}, within(0))


def _size_row(settings: Settings) -> Findings:
    lines = []
    for count in (10, 1_000_000):
        lengths = np.arange(count) % 3
        x = sr.from_lengths(np.zeros((lengths.sum(), 4), "f"), lengths)
        x.meta.set("id", np.arange(count))
        jobs: list[Job] = [partial(x.__getitem__, slice(1, None, 2)), partial(x.permute, 2, 0, 1)]
        times = [min(timeit.repeat(job, number=2000, repeat=settings.rounds)) / 2000 for job in jobs]
        lines.append([f"{count:,}", *map(duration, times)])
    yield Detail("Views of regular axes, with metadata", table(["Samples", "Slice", "Permute"], lines, words=0))


ROWS: dict[str, Row] = {"pyramid": _pyramid_row, "slice": _slice_row, "views": _size_row}
