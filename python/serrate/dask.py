"""`serrate run` on a Dask cluster."""

import contextlib
import logging
import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from serrate._core import Job, Window

try:
    import distributed
except ModuleNotFoundError as error:
    if error.name != "distributed":
        raise
    raise ModuleNotFoundError("serrate.dask needs Dask: pip install 'serrate[dask]'", name="distributed") from None

__all__ = ["Summary", "run"]


def __dir__() -> list[str]:
    return __all__


_Path = str | os.PathLike[str]
# A sample's files, and where its result goes below the folder.
_Sample = tuple[list[str], str]

_TASKS_PER_THREAD = 8
_MOST_SAMPLES_IN_TASK = 256
_logger = logging.getLogger(__name__)

# On a worker: the model of each run that is under way.
_jobs: dict[str, Job] = {}
_loading = threading.Lock()


@dataclass
class Summary:
    """How many results `run` saved, how many samples it skipped, and the message for each path that failed."""

    saved: int = 0
    skipped: int = 0
    failed: dict[str, str] = field(default_factory=dict)


def run(
    client: distributed.Client,
    model: _Path,
    inputs: _Path | Iterable[_Path],
    out_dir: _Path,
    *,
    resume: bool = False,
    threads: int | None = None,
    **options: object,
) -> Summary:
    """Do what `serrate run MODEL INPUT... -o DIR` does, on the client's workers, which must all see these paths.

    The options are the command's flags, such as `outputs=["mask"]`, `spacing=(1, 1, 2)` or `argmax=True`. Steps apply
    in the order written. Each of a worker's threads takes a task, and computes on `threads`. A bad sample is logged and
    listed in the summary, and the rest go on.

    >>> serrate.dask.run(client, "model.onnx", "scans", "labels", orient="RAS", argmax=True)  # doctest: +SKIP
    Summary(saved=120, skipped=0, failed={})
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not paths:
        raise ValueError("expected at least one file or folder of samples, got none")
    threads = 1 if threads is None else threads
    work = _Work(f"serrate-{uuid.uuid4().hex}", _absolute(model), _absolute(out_dir), _flags(options), threads)
    tally = _Tally()
    try:
        plan = client.submit(work.plan, [_absolute(path) for path in paths], resume, key=f"{work.name}-plan").result()
        tally.add(plan)
        _do_all(client, work, _tasks(plan, sum(client.nthreads().values())), tally)
    finally:
        # The run's own outcome matters more than a cluster that has gone.
        with contextlib.suppress(Exception):
            _tidy(client, work)
    return tally.summary


def _flags(options: dict[str, object]) -> dict[str, object]:
    """The options as plain values. A `Window` stands for four, of which any may still be given by name."""
    flags = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in options.items()}
    window = flags.get("window")
    if not isinstance(window, Window):
        return flags
    return {"overlap": window.overlap, "blend": window.blend, "margin": window.margin, **flags, "window": window.size}


def _absolute(path: _Path) -> str:
    """Workers have working folders of their own."""
    if not os.fspath(path):
        raise ValueError("expected a path, got an empty one")
    return os.path.join(os.getcwd(), os.fsdecode(path))


@dataclass(frozen=True)
class _Work:
    """What every task of one run knows. Its methods run on the workers."""

    name: str
    model: str
    folder: str
    options: dict[str, object]
    threads: int

    def job(self) -> Job:
        with _loading:
            if self.name not in _jobs:
                _jobs[self.name] = Job(self.model, self.options)
                distributed.get_worker().log_event(self.name, os.getpid())
            return _jobs[self.name]

    def plan(self, inputs: list[str], resume: bool) -> dict[str, Any]:
        plan = self.job().plan(inputs, self.folder, resume)
        plan["sizes"] = [
            sum(os.path.getsize(path) for path in paths if os.path.exists(path)) for paths, _ in plan["pending"]
        ]
        return plan

    def do(self, samples: list[_Sample]) -> dict[str, Any]:
        return self.job().run(samples, self.folder, self.threads)

    def forget(self) -> int:
        _jobs.pop(self.name, None)
        return os.getpid()

    def remove_unfinished_files(self, processes: set[int]) -> None:
        for process in processes:
            for path in Path(self.folder).rglob(f".serrate-{process}-*.part*"):
                path.unlink(missing_ok=True)


class _Tally:
    def __init__(self) -> None:
        self.summary = Summary()
        self._warned: set[str] = set()

    def add(self, report: dict[str, Any]) -> None:
        self.summary.saved += report["saved"]
        self.summary.skipped += report["skipped"]
        for warning in report["warnings"]:
            if warning not in self._warned:
                _logger.warning("serrate: warning: %s", warning)
            self._warned.add(warning)
        for path, message in report["failed"].items():
            self.fail(path, message)
        if report["ending"]:
            raise OSError(f"{report['ending']}; resume=True continues from here")

    def fail(self, path: str, message: str) -> None:
        _logger.error("serrate: %s", message)
        self.summary.failed[path] = message


def _tasks(plan: dict[str, Any], threads: int) -> Iterator[list[_Sample]]:
    """Groups of about equally many bytes. The largest samples come first, so that none is left to hold up the end."""
    share = sum(plan["sizes"]) / (_TASKS_PER_THREAD * max(threads, 1))
    samples: list[_Sample] = []
    total = 0
    for size, sample in sorted(zip(plan["sizes"], plan["pending"], strict=True), key=lambda pair: -pair[0]):
        if samples and (total + size > share or len(samples) == _MOST_SAMPLES_IN_TASK):
            yield samples
            samples, total = [], 0
        samples.append(sample)
        total += size
    if samples:
        yield samples


def _do_all(client: distributed.Client, work: _Work, tasks: Iterable[list[_Sample]], tally: _Tally) -> None:
    """Dask gives the tasks of a lost worker to others. Results are replaced whole, so doing one twice does no harm."""
    waiting: dict[distributed.Future, list[_Sample]] = {}
    finished = distributed.as_completed(loop=client.loop)

    def submit(samples: list[_Sample]) -> None:
        future = client.submit(work.do, samples, key=f"{work.name}-{uuid.uuid4().hex}", priority=-len(waiting))
        waiting[future] = samples
        finished.add(future)

    try:
        for samples in tasks:
            submit(samples)
        for future in finished:
            try:
                tally.add(future.result())
            except distributed.KilledWorker:
                # One of these samples may be too much for a worker. Each alone shows which.
                (paths, _), *others = waiting[future]
                if not others:
                    tally.fail(paths[0], f"{paths[0]!r}: every worker that tried it died, perhaps for lack of memory")
                for sample in waiting[future] if others else []:
                    submit([sample])
            del waiting[future]
            future.release()
    finally:
        client.cancel(list(waiting))


def _tidy(client: distributed.Client, work: _Work) -> None:
    """Frees the model, and removes the hidden files that workers were writing when they died."""
    alive = set(client.run(work.forget, on_error="ignore").values())
    dead = {process for _, process in client.get_events(work.name)} - alive
    if dead and alive:
        client.submit(work.remove_unfinished_files, dead, pure=False).result()
