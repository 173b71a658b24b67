"""Preparing a real scan, against MONAI; Matricize, against einops and PyTorch."""

from functools import partial
from pathlib import Path

import numpy as np

import serrate as sr
from benchmarks.race import LIMIT, SERRATE, Contestant, Job, race, within
from benchmarks.results import Findings, Row, Settings

HEAD = Path("/usr/share/mricron/templates/ch2.nii.gz")  # From Debian's mricron-data.
AXES, SPACING = "LPS", 1.5
BATCH, HEAD_DIM, PATCH = (2, 32, 64, 72, 80), 8, 8
EINOPS = "einops"


def _prepare(threads: int) -> Job:
    sr.set_threads(threads)
    return lambda: [sr.image.normalize(sr.image.resample(sr.image.orient(sr.load(HEAD), AXES), SPACING))]


def _prepare_in_monai(threads: int, dtype: str, lazy: bool) -> Job:
    import torch
    from monai import transforms

    torch.set_num_threads(threads)
    steps = [
        transforms.LoadImage(ensure_channel_first=True),
        transforms.Orientation(AXES, labels=None),
        transforms.Spacing(SPACING, dtype=np.dtype(dtype)),
        transforms.NormalizeIntensity(),
    ]
    chain = transforms.Compose(steps, lazy=lazy, overrides={"dtype": getattr(torch, dtype)} if lazy else None)
    return lambda: [chain(HEAD)]


def _load(threads: int) -> Job:
    sr.set_threads(threads)
    return lambda: [sr.load(HEAD)]


def _prepare_row(settings: Settings) -> Findings:
    ways = {"as it comes": ("float64", False), "float32": ("float32", False), "float32, lazy": ("float32", True)}
    contestants = [
        Contestant("MONAI", how, partial(_prepare_in_monai, settings.threads, *way)) for how, way in ways.items()
    ]
    contestants.append(Contestant(SERRATE, "sr.image", partial(_prepare, settings.threads)))
    contestants.append(Contestant(LIMIT, "loading alone", partial(_load, settings.threads)))
    yield race("Load a gzipped head, orient, resample, normalise", contestants, settings, {"MONAI": 3}, within(1e-3))


def _batch() -> np.ndarray:
    return np.random.default_rng(0).random(BATCH, np.float32)


def _matricize(threads: int) -> Job:
    sr.set_threads(threads)
    x, op = sr.asarray(_batch()), sr.image.Matricize(HEAD_DIM, PATCH)
    return lambda: [rows := op(x), op.inverse(rows, like=x)]


def _matricize_in_einops(threads: int) -> Job:
    import einops
    import torch

    torch.set_num_threads(threads)
    x = torch.from_numpy(_batch())
    volume, windows = "b (h d) (g0 p0) (g1 p1) (g2 p2)", "(b h) (g0 g1 g2) d (p0 p1 p2)"
    lengths = {"d": HEAD_DIM, "h": BATCH[1] // HEAD_DIM}
    for axis, length in enumerate(BATCH[2:]):
        lengths |= {f"p{axis}": PATCH, f"g{axis}": length // PATCH}

    def there_and_back() -> list[object]:
        parts = [x, x.roll([PATCH // 2] * 3, (2, 3, 4))]
        rows = torch.cat([einops.rearrange(part, f"{volume} -> {windows}", **lengths) for part in parts])
        plain, shifted = (einops.rearrange(half, f"{windows} -> {volume}", **lengths) for half in rows.chunk(2))
        return [rows, plain.add_(shifted.roll([-PATCH // 2] * 3, (2, 3, 4))).div_(2)]

    return there_and_back


def _copies(threads: int) -> Job:
    """As many bytes read and written, in order."""
    sr.set_threads(threads)
    x = sr.asarray(_batch())
    return lambda: [(twice := sr.concat([x, x]))[0, 0], (twice[: len(x)] + twice[len(x) :])[0, 0]]


def _matricize_row(settings: Settings) -> Findings:
    contestants = [
        Contestant(EINOPS, "roll and rearrange", partial(_matricize_in_einops, settings.threads), warms_up=True),
        Contestant(SERRATE, "Matricize", partial(_matricize, settings.threads), warms_up=True),
        Contestant(LIMIT, "copies", partial(_copies, settings.threads), warms_up=True),
    ]
    yield race(f"`Matricize` and back, {BATCH}", contestants, settings, {EINOPS: 4}, within(0))


ROWS: dict[str, Row] = {"scan": _prepare_row, "matricize": _matricize_row}
