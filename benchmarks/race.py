"""Times contestants fairly: each in a process of its own, checked first, and taking turns."""

import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.results import Lead, Result, Settings, duration

SERRATE = "Serrate"
# A team of several libraries, whose settings are their names.
PEERS = "the fastest peer"
LIMIT = "the hardware's limit"
OTHER_BUILD = "the other build"
# Idle threads spin for a while after their work, and would slow whoever is next.
PAUSE = 0.25

Job = Callable[[], Any]
# Raises an AssertionError unless the first array is close enough to the second.
Check = Callable[[np.ndarray, np.ndarray], None]


@dataclass
class Contestant:
    team: str
    setting: str
    # Runs in the contestant's process, so it must pickle.
    prepare: Callable[[], Job]
    # Floating-point operations in the job, to compare it with the limit.
    operations: float = 1
    # Calls in one turn, for jobs too short to time alone.
    repeats: int = 1
    # Turns what the job gives into arrays to check. It is not timed.
    to_arrays: Callable[[Any], Iterable[Any]] = list
    # Starts each turn with an untimed call. A virtual machine takes idle memory away, and is slow to give it back.
    warms_up: bool = False
    # The build folder whose Serrate it imports, if not this one.
    build: Path | None = None


def _serve(contestant: Contestant, threads: int, pipe: Connection) -> None:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    try:
        job = contestant.prepare()
        pipe.send([np.asarray(part).copy() for part in contestant.to_arrays(job())])
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
    while pipe.recv():
        if contestant.warms_up:
            job()
        start = time.perf_counter()
        for _ in range(contestant.repeats):
            job()
        pipe.send((time.perf_counter() - start) / contestant.repeats)


class _Runner:
    def __init__(self, contestant: Contestant, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.contestant = contestant
        self.seconds: list[float] = []
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(contestant, threads, other_end), daemon=True)
        # A spawned process starts with its parent's search path.
        with mock.patch.object(
            sys, "path", [str(contestant.build / "python"), *sys.path] if contestant.build else sys.path
        ):
            self.process.start()
        other_end.close()

    def take_turn(self) -> None:
        time.sleep(PAUSE)
        self.pipe.send(True)
        self.seconds.append(self.pipe.recv())

    def close(self) -> None:
        self.process.terminate()
        self.process.join()


def within(tolerance: float) -> Check:
    return partial(np.testing.assert_allclose, rtol=0, atol=tolerance)


def _progress(text: str) -> None:
    print(f"{time.strftime('%X')} {text}", file=sys.stderr, flush=True)


def _fault(results: list[np.ndarray] | str, expected: list[np.ndarray], check: Check) -> str | None:
    if isinstance(results, str):
        _progress(results)
        return "cannot run it"
    try:
        for part, reference in zip(results, expected, strict=True):
            check(part, reference)
    except AssertionError as error:
        _progress(str(error))
        return "other results"
    return None


def _finalists(runners: list[_Runner]) -> list[_Runner]:
    """Each team's fastest setting. One that is far behind after the first heat sits out the second."""
    finalists = []
    for team in dict.fromkeys(runner.contestant.team for runner in runners):
        members = [runner for runner in runners if runner.contestant.team == team]
        for _ in range(2):
            if len(members) > 1:
                for runner in members:
                    runner.take_turn()
                    _progress(f"{team}, {runner.contestant.setting}: {duration(runner.seconds[-1])}")
                members.sort(key=lambda runner: min(runner.seconds))
                members = [runner for runner in members if min(runner.seconds) < 1.3 * min(members[0].seconds)]
        members[0].seconds.clear()
        finalists.append(members[0])
    return finalists


def lead(peer: str, theirs: Sequence[float], ours: Sequence[float], target: float = 1) -> Lead:
    """Turns of one round are close in time, so their ratio cancels most of the machine's drift."""
    low, ratio, high = map(float, np.percentile(np.divide(theirs, ours), [25, 50, 75]))
    return Lead(peer, ratio, (low, high), target)


def _result(work: str, finalists: list[_Runner], targets: Mapping[str, float], absent: dict[str, str]) -> Result:
    by_team = {runner.contestant.team: runner for runner in finalists}
    ours, share, leads = by_team.pop(SERRATE), None, []
    for team, rival in by_team.items():
        _progress(f"{team} is fastest with {rival.contestant.setting}")
        if team == LIMIT:
            share = lead(team, rival.seconds, ours.seconds).ratio
            share *= ours.contestant.operations / rival.contestant.operations
        else:
            name = rival.contestant.setting if team == PEERS else team
            leads.append(lead(name, rival.seconds, ours.seconds, targets.get(team, 1)))
    absent = {team: why for team, why in absent.items() if team not in by_team}
    return Result(work, statistics.median(ours.seconds), leads, share, absent)


def race(
    work: str,
    contestants: Sequence[Contestant],
    settings: Settings,
    targets: Mapping[str, float] | None = None,
    check: Check | None = None,
) -> Result:
    """All must give the first one's results, bar the limit, which does other work. A peer that fails drops out."""
    if settings.against:
        ours = [contestant for contestant in contestants if contestant.team == SERRATE]
        contestants = [*ours, *(replace(one, team=OTHER_BUILD, build=settings.against) for one in ours)]
    with ExitStack() as stack:
        runners: list[_Runner] = []
        absent: dict[str, str] = {}
        expected: list[np.ndarray] = []
        for contestant in contestants:
            _progress(f"checking {contestant.team}, {contestant.setting}")
            runner = stack.enter_context(closing(_Runner(contestant, settings.threads)))
            results = runner.pipe.recv()
            expected = expected if runners else results
            fault = _fault(results, results if contestant.team == LIMIT else expected, check or within(1e-4))
            if contestant.build:
                _progress(f"{work}: {'other' if _fault(results, expected, within(0)) else 'the same'} bits")
            if fault is None:
                runners.append(runner)
            elif runners and contestant.team not in (SERRATE, LIMIT):
                absent[contestant.team] = fault
            else:
                raise RuntimeError(f"{work}: {contestant.team}, {contestant.setting}: {fault}")
        finalists = _finalists(runners)
        for _ in range(settings.rounds):
            for runner in finalists:
                runner.take_turn()
    return _result(work, finalists, targets or {}, absent)
