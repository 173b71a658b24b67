"""The time and the memory of one call."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

MIB = 2**20
T = TypeVar("T")


def _status(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) * 1024 / MIB


def resident() -> float:
    """In MiB."""
    return _status("VmRSS")


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def peak(job: Callable[[], T]) -> tuple[T, float, float]:
    """The job's result, its seconds, and the most MiB that it held beyond what the process had before."""
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before, start = resident(), time.perf_counter()
    result = job()
    return result, time.perf_counter() - start, _status("VmHWM") - before


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """There no earlier call has left memory for it to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
