"""Work on a million short rows, against NumPy by hand on the values and offsets."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.race import lead
from benchmarks.results import Findings, Result, Row, Settings


def _selections(settings: Settings) -> Findings:
    sr.set_threads(settings.threads)
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 31, 1_000_000)
    starts = lengths.cumsum() - lengths
    values = rng.standard_normal(lengths.sum(), np.float32)
    x = sr.from_lengths(values, lengths)
    mask, flags = x > 0, values > 0
    rows = rng.integers(len(x), size=len(x))
    columns = rng.integers(lengths[rows])
    filled = np.arange(30) < lengths[:, None]

    def padded() -> np.ndarray:
        result = np.full(filled.shape, np.inf, np.float32)
        result[filled] = values
        return result

    ways: dict[str, tuple[Callable[[], sr.Tensor], Callable[[], Any]]] = {
        "x.filter(mask)": (
            lambda: x.filter(mask),
            lambda: (values[flags], np.add.reduceat(flags, starts, dtype=int))[0],
        ),
        "x[rows, columns]": (lambda: x[rows, columns], lambda: values[starts[rows] + columns]),
        "sort(x, 1)": (lambda: sr.sort(x, 1), lambda: np.sort(padded())[filled]),
        'x.transpose(0, 1, align="left")': (lambda: x.transpose(0, 1, align="left"), lambda: padded().T[filled.T]),
    }
    for name, (ours, theirs) in ways.items():
        np.testing.assert_array_equal(ours().flatten().numpy(), theirs())
        turns = [(timeit.timeit(ours, number=1), timeit.timeit(theirs, number=1)) for _ in range(settings.rounds)]
        own, other = zip(*turns, strict=True)
        yield Result(f"`{name}` on a million rows", statistics.median(own), [lead("NumPy by hand", other, own)])


ROWS: dict[str, Row] = {"selections": _selections}
