"""Opening a saved batch of 4 GB and reading one sample, with the file in the system's cache."""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import serrate as sr
from benchmarks.results import Detail, Findings, Row, Settings, duration, table

VALUES = 1_000_000_000


def _read(path: Path, sample: int) -> tuple[object, float]:
    one = sr.load(path)[sample]
    return one.meta["id"], float(one.sum())


def _open(settings: Settings) -> Findings:
    lines = []
    for count in (1000, 1_000_000):
        lengths = VALUES // count + np.resize([-7, 7], count)
        batch = sr.from_lengths(np.zeros(VALUES, np.float32), lengths)
        batch[count // 2] = 1
        batch.meta.set("id", [f"sample {k}" for k in range(count)])
        with tempfile.TemporaryDirectory() as folder:
            sr.save(Path(folder, "batch.safetensors"), batch)
            read = partial(_read, Path(folder, "batch.safetensors"), count // 2)
            assert read() == (f"sample {count // 2}", lengths[count // 2])
            times = timeit.repeat(read, number=1, repeat=settings.rounds)
        lines.append([f"{count:,}", duration(statistics.median(times))])
    title = "Open a cached `.safetensors` batch of 4 GB, check its tables, and read one sample with its id"
    yield Detail(title, table(["Samples", "Time"], lines, words=0))


ROWS: dict[str, Row] = {"open": _open}
