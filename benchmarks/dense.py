"""Dense float32 work against NumPy. NumPy has no threads to leave spinning, so the two share a process."""

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.race import lead
from benchmarks.results import Detail, Findings, Lead, Result, Row, Settings, cell, table

SIDES = (10, 100, 1000, 10_000)
# Each takes the package, and two of its square matrices.
WORK: dict[str, Callable[[Any, Any, Any], Any]] = {
    "a + b": lambda _, a, b: a + b,
    "a * 2.5": lambda _, a, b: a * 2.5,
    "a + b[0]": lambda _, a, b: a + b[0],
    "a > b": lambda _, a, b: a > b,
    "exp(a)": lambda package, a, b: package.exp(a),
    "log(a)": lambda package, a, b: package.log(a),
    "a.sum()": lambda _, a, b: a.sum(),
    "a.sum(0)": lambda _, a, b: a.sum(0),
    "a.max(1)": lambda _, a, b: a.max(1),
    "a.var(1)": lambda _, a, b: a.var(1),
    "a.argmax(1)": lambda _, a, b: a.argmax(1),
    "a.T.copy()": lambda _, a, b: a.T.copy(),
}


def _lead(work: Callable[[Any, Any, Any], Any], a: np.ndarray, b: np.ndarray, rounds: int) -> Lead:
    ours, theirs = partial(work, sr, sr.asarray(a), sr.asarray(b)), partial(work, np, a, b)
    step = max(1, a.size // 100_000) | 1
    np.testing.assert_allclose(np.ravel(ours().numpy())[::step], np.ravel(theirs())[::step], rtol=1e-4, atol=1e-6)
    calls = max(1, 5_000_000 // (a.size + 3000))
    turns = [[timeit.timeit(job, number=calls) for job in (theirs, ours)] for _ in range(rounds)]
    other, own = zip(*turns, strict=True)
    return lead("NumPy", other, own)


def _dense(settings: Settings) -> Findings:
    sr.set_threads(settings.threads)
    rng = np.random.default_rng(0)
    pairs = [[rng.random((side, side), np.float32) + 0.5 for _ in range(2)] for side in SIDES]
    leads = {name: [_lead(work, a, b, settings.rounds) for a, b in pairs] for name, work in WORK.items()}
    worst = min((lead for line in leads.values() for lead in line), key=lambda lead: lead.ratio)
    yield Result(f"Dense matrices: the worst of {len(WORK) * len(SIDES)} cells", None, [worst])
    head = ["Elements", *(f"{side**2:,}" for side in SIDES)]
    lines = [[f"`{name}`", *(cell(lead, brief=True) for lead in line)] for name, line in leads.items()]
    yield Detail("NumPy's time over Serrate's on square float32 matrices", table(head, lines))


ROWS: dict[str, Row] = {"dense": _dense}
