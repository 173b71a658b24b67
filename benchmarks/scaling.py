"""How time and memory grow with ten times the job, and with lengths that a model has not seen."""

import pickle
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import serrate as sr
from benchmarks.encoder import mapping, model_path, natural_lengths, sentences
from benchmarks.measuring import in_fresh_process, peak, resident, seconds
from benchmarks.race import Job
from benchmarks.results import Detail, Findings, Row, Settings, duration, table


def _chain(nodes: int) -> bytes:
    """Blocks of four nodes, each with a weight of its own and a shape computed from its input."""
    from onnx import parser

    blocks = range(nodes // 4)
    weights = ", ".join(f"float[2, 2] w{k} = {{1, 0, {k}, 1}}" for k in blocks)
    body = "\n".join(
        f"p{k} = MatMul(x{k}, w{k}) t{k} = Tanh(p{k}) s{k} = Shape(x{k}) x{k + 1} = Reshape(t{k}, s{k})" for k in blocks
    )
    head = f'<ir_version: 10, opset_import: ["" : 20]> chain (float[batch, n, 2] x0) => (x{len(blocks)})'
    return bytes(parser.parse_model(f"{head} <{weights}> {{ {body} }}").SerializeToString())


def _nodes(count: int, threads: int, _folder: Path) -> Job:
    file, batch = _chain(count), sr.from_lengths(np.ones((10, 2), "f"), [3, 7])
    return lambda: sr.Model(file, threads=threads).map({"x0": batch})


def _samples(count: int, threads: int, _folder: Path) -> Job:
    return mapping(sr.Model(model_path(), threads=threads), sentences(natural_lengths(128) * (count // 128)))


def _keys(count: int, _threads: int, folder: Path) -> Job:
    records = [{f"key {key}": key * sample for key in range(count)} for sample in range(16)]

    def job() -> object:
        batch = sr.stack([sr.asarray(np.ones(1 + k), meta=record) for k, record in enumerate(records)])
        sr.save(folder / "batch.safetensors", (batch + batch)[::2])
        return pickle.dumps(sr.load(folder / "batch.safetensors").unbind())

    return job


def _files(count: int, threads: int, folder: Path) -> Job:
    """The job gives the command's own peak."""
    (folder / "model.onnx").write_bytes(_chain(4))
    (folder / "in").mkdir()
    for k in range(count):
        np.save(folder / "in" / f"{k}.npy", np.ones((1 + k % 50, 2), "f"))
    program = Path(sr.__file__).parents[2] / "cli" / "serrate"
    command = ["/usr/bin/time", "-f%M", str(program), "run", "model.onnx", "in", "-o", "out", f"--threads={threads}"]
    return lambda: int(subprocess.run(command, cwd=folder, check=True, capture_output=True).stderr.split()[-1]) / 1024


Prepare = Callable[[int, int, Path], Job]
JOBS: dict[str, tuple[Prepare, int]] = {
    "Nodes: load and map": (_nodes, 4000),
    "Sentences: map, with the result": (_samples, 128),
    "Metadata keys: stack, add, slice, save, load, unbind and pickle": (_keys, 1000),
    "Files: `serrate run`": (_files, 1000),
}


def _cost(prepare: Prepare, count: int, threads: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        result, time, mib = peak(prepare(count, threads, Path(folder)))
    return time, result if prepare is _files else mib


def _growth(settings: Settings) -> Findings:
    lines = []
    for name, (prepare, count) in JOBS.items():
        turns = [[in_fresh_process(_cost, prepare, n, settings.threads) for n in (count, 10 * count)] for _ in range(3)]
        (time, mib), (more_time, more_mib) = np.median(turns, axis=0)
        lines.append([name, f"{count:,}", duration(time), f"{more_time / time:.1f}", f"{mib:.0f}", f"{more_mib:.0f}"])
    head = ["What grows", "Usual", "Time", "Times that at 10×", "Peak MiB", "Peak MiB at 10×"]
    yield Detail("Ten times the usual size, each in three fresh processes", table(head, lines))


def _lengths(settings: Settings) -> Findings:
    model = sr.Model(model_path(), threads=settings.threads)
    for _ in range(2):
        mapping(model, sentences([256]))()
    before = resident()
    jobs = (partial(seconds, mapping(model, sentences([length]))) for length in range(1, 256))
    ratio = statistics.median(job() / job() for job in jobs)
    yield Detail(
        "MiniLM at 255 lengths never seen before",
        f"The first call at a length takes {ratio:.2f} times as long as the second, "
        f"and memory grows by {resident() - before:.1f} MiB.",
    )


ROWS: dict[str, Row] = {"growth": _growth, "lengths": _lengths}
