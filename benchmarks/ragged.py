"""A million short rows, against NumPy, Awkward and PyTorch."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.race import LIMIT, PEERS, SERRATE, Contestant, Job, race
from benchmarks.results import Findings, Row, Settings

# Given the values and the offsets of the rows, gives the job.
Way = Callable[[np.ndarray, np.ndarray], Job]


def _prepare(way: Way) -> Job:
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], rng.integers(1, 31, 1_000_000).cumsum()])
    return way(rng.standard_normal(offsets[-1], np.float32), offsets)


def _serrate(softmax: bool, values: np.ndarray, offsets: np.ndarray) -> Job:
    # OpenMP read the variable before the race set it.
    sr.set_threads(int(os.environ["OMP_NUM_THREADS"]))
    rows = sr.from_offsets(values, offsets)
    return partial(sr.softmax if softmax else sr.sum, rows, 1)


def _streaming(softmax: bool, values: np.ndarray, _offsets: np.ndarray) -> Job:
    """The same values read, and for softmax written, with no rows."""
    sr.set_threads(int(os.environ["OMP_NUM_THREADS"]))
    return sr.asarray(values).copy if softmax else sr.asarray(values).max


def _by_hand(
    values: Any, reduce: Callable[[Any, str], Any], repeat: Callable[[Any], Any], exp: Callable[..., Any]
) -> Any:
    weights = values - repeat(reduce(values, "max"))
    exp(weights, out=weights)
    weights /= repeat(reduce(weights, "sum"))
    return weights


def _numpy(softmax: bool, values: np.ndarray, offsets: np.ndarray) -> Job:
    starts, lengths = offsets[:-1], np.diff(offsets)

    def reduce(x: np.ndarray, how: str) -> Any:
        return (np.add if how == "sum" else np.maximum).reduceat(x, starts)

    return (
        partial(_by_hand, values, reduce, lambda x: x.repeat(lengths), np.exp)
        if softmax
        else partial(reduce, values, "sum")
    )


def _awkward(softmax: bool, values: np.ndarray, offsets: np.ndarray) -> Job:
    import awkward

    rows = awkward.unflatten(values, np.diff(offsets))

    def shares() -> Any:
        weights = np.exp(rows - awkward.max(rows, axis=1, mask_identity=False))
        return awkward.flatten(weights / awkward.sum(weights, axis=1))

    return shares if softmax else partial(awkward.sum, rows, axis=1)


def _segments(softmax: bool, values: np.ndarray, offsets: np.ndarray) -> Job:
    import torch

    flat, bounds, lengths = (torch.from_numpy(array) for array in (values, offsets, np.diff(offsets)))
    reduce = partial(torch.segment_reduce, offsets=bounds, unsafe=True)
    repeat = partial(torch.repeat_interleave, repeats=lengths, output_size=len(flat))
    return partial(_by_hand, flat, reduce, repeat, torch.exp) if softmax else partial(reduce, flat, "sum")


def _nested(softmax: bool, values: np.ndarray, offsets: np.ndarray) -> Job:
    import torch

    rows = torch.nested.nested_tensor_from_jagged(
        torch.from_numpy(values)[:, None], torch.from_numpy(offsets), max_seqlen=30
    )
    return (lambda: rows.softmax(1).values()) if softmax else partial(rows.sum, 1)


def _flat(result: Any) -> list[np.ndarray]:
    return [np.asarray(result.flatten() if isinstance(result, sr.Tensor) else result).ravel()]


def _row(softmax: bool, target: float, settings: Settings) -> Findings:
    ways: list[tuple[str, str, Callable[[bool, np.ndarray, np.ndarray], Job]]] = [
        (PEERS, "NumPy reduceat", _numpy),
        (PEERS, "Awkward", _awkward),
        (PEERS, "PyTorch segment_reduce", _segments),
        (PEERS, "PyTorch nested", _nested),
        (SERRATE, "softmax" if softmax else "sum", _serrate),
        (LIMIT, "streaming", _streaming),
    ]
    contestants = [
        Contestant(team, how, partial(_prepare, partial(way, softmax)), to_arrays=_flat, warms_up=softmax)
        for team, how, way in ways
    ]
    work = f"{'Softmax' if softmax else 'Sum'} of each of a million rows of 1 to 30"
    yield race(work, contestants, settings, {PEERS: target})


ROWS: dict[str, Row] = {"sum": partial(_row, False, 3), "softmax": partial(_row, True, 6)}
