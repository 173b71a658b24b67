"""One request to each file, as a program that has changed only its import would send it."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import serrate as sr
from benchmarks.corpus.agreement import tolerance, within_distance
from benchmarks.corpus.files import FILES, path_of, request_of
from benchmarks.measuring import in_fresh_process, seconds
from benchmarks.peers import onnx_runtime
from benchmarks.race import SERRATE, Contestant, Job, race
from benchmarks.results import ONNX_RUNTIME, Detail, Findings, Lead, Result, Row, Settings, cell, duration, table

# A turn lasts about this long.
TURN_SECONDS = 0.15


def _in_onnx_runtime(name: str, threads: int) -> Job:
    run = onnx_runtime(str(path_of(name)), threads, [request_of(name)])
    return lambda: run()[0]


def _in_serrate(name: str, threads: int) -> Job:
    model, request = sr.Model(path_of(name), threads=threads), request_of(name)
    names = [output.name for output in model.outputs]

    def job() -> list[np.ndarray]:
        results = model.run(request)
        return [results[output].numpy() for output in names]

    return job


def _survey(name: str, threads: int) -> tuple[float, float]:
    """The file's tolerance, and about how long a request takes."""
    job = _in_onnx_runtime(name, threads)
    job()
    taken = seconds(job)
    requests = [request_of(name, seed) for seed in range(8 if taken < TURN_SECONDS / 4 else 2)]
    return tolerance(path_of(name), requests, FILES[name].compared), taken


def _race(name: str, settings: Settings) -> tuple[Result, float]:
    limit, taken = in_fresh_process(_survey, name, settings.threads)
    repeats = round(TURN_SECONDS / taken)
    # A second thread can slow a short request down.
    counts = {settings.threads} | ({1} if taken < 2e-3 else set())
    ways: list[tuple[str, int, Callable[[str, int], Job]]] = [(ONNX_RUNTIME, n, _in_onnx_runtime) for n in counts]
    contestants = [
        Contestant(
            team,
            f"{name} with {threads} threads",
            partial(way, name, threads),
            repeats=max(repeats, 1),
            to_arrays=FILES[name].compared,
            warms_up=repeats > 1,
        )
        for team, threads, way in [*ways, (SERRATE, settings.threads, _in_serrate)]
    ]
    return race(name, contestants, settings, check=within_distance(limit)), limit


def _row(settings: Settings) -> Findings:
    raced = [_race(name, settings) for name in FILES]
    peer, ratios = raced[0][0].leads[0].peer, [result.leads[0].ratio for result, _ in raced]
    yield Result(f"The worst of {len(raced)} real files", None, [Lead(peer, min(ratios))])
    yield Result("The median of them", None, [Lead(peer, statistics.median(ratios), target=1.8)])

    def lines() -> Iterator[list[str]]:
        for result, limit in raced:
            yield [f"`{result.work}`", duration(result.seconds or 0), cell(result.leads[0]), f"{limit:.1g}"]

    yield Detail("One request to each file", table(["File", "Serrate", peer, "Tolerance"], lines()))


ROWS: dict[str, Row] = {"corpus": _row}
