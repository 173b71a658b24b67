"""32 clients that each send MiniLM one sentence, wait for its result, and send the next."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import serrate as sr
from benchmarks.encoder import model_path, natural_lengths, sentences
from benchmarks.measuring import in_fresh_process
from benchmarks.peers import Feed
from benchmarks.race import SERRATE, Contestant, Job, lead, race
from benchmarks.results import ONNX_RUNTIME, Findings, Result, Row, Settings

CLIENTS, REQUESTS = 32, 640
# Gives the states of a sentence's tokens.
Server = Callable[[Feed], Any]


def serrate_server(threads: int) -> Server:
    model = sr.Model(model_path(), threads=threads)
    return lambda feed: model.submit(feed).result()["last_hidden_state"]


def onnx_runtime_server(threads_in_a_call: int, calls: int | None) -> Server:
    """A queue lets so many calls run at once. Without one, each client calls the session itself."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads_in_a_call
    session = onnxruntime.InferenceSession(model_path(), options)
    if calls is None:
        return lambda feed: session.run(None, feed)[0]
    pool = ThreadPoolExecutor(calls)
    return lambda feed: pool.submit(session.run, None, feed).result()[0]


def under_load(start: Callable[[], Server], count: int) -> Job:
    """Gives the result of each request, and its seconds."""
    server, feeds, clients = start(), sentences(natural_lengths(count)), ThreadPoolExecutor(CLIENTS)

    def send(feed: Feed) -> tuple[Any, float]:
        sent = time.perf_counter()
        return server(feed), time.perf_counter() - sent

    return lambda: list(clients.map(send, feeds))


def _states(answers: list[tuple[Any, float]]) -> list[Any]:
    return [states for states, _ in answers]


def slowest_percent(prepare: Callable[[], Job]) -> float:
    job = prepare()
    job()
    return float(np.percentile([seconds for _, seconds in job()], 99))


def _row(settings: Settings, count: int = REQUESTS) -> Findings:
    threads = settings.threads
    servers: dict[tuple[str, str], Callable[[], Server]] = {
        (ONNX_RUNTIME, "a queue, with a call on each thread"): partial(onnx_runtime_server, 1, threads),
        (ONNX_RUNTIME, "a queue, with all threads in a call"): partial(onnx_runtime_server, threads, 1),
        (ONNX_RUNTIME, "each client calls"): partial(onnx_runtime_server, 1, None),
        (SERRATE, "submit"): partial(serrate_server, threads),
    }
    contestants = [
        Contestant(team, how, partial(under_load, start, count), to_arrays=_states)
        for (team, how), start in servers.items()
    ]
    yield race(f"MiniLM, {count} sentences from {CLIENTS} clients", contestants, settings, {ONNX_RUNTIME: 1.5})
    rounds = [[in_fresh_process(slowest_percent, one.prepare) for one in contestants] for _ in range(settings.rounds)]
    *theirs, ours = np.transpose(rounds).tolist()
    best = min(theirs, key=lambda seconds: float(np.median(seconds)))
    yield Result(
        "The same: the 99th percentile of a request's time", float(np.median(ours)), [lead(ONNX_RUNTIME, best, ours)]
    )


ROWS: dict[str, Row] = {"serving": _row}
