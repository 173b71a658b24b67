"""The memory of a job that labels a scan with many classes."""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import serrate as sr
from benchmarks.results import Detail, Findings, Row, Settings, table


@dataclass(frozen=True)
class Work:
    classes: int
    shape: tuple[int, int, int]
    flags: str
    target_megabytes: int


MANY_CLASSES = Work(100, (128, 128, 128), "--window 32 --softmax --argmax", 400)
WHOLE_BODY = Work(105, (512, 512, 600), "--window 96 --blend gaussian --softmax --argmax", 4000)

# A process starts with its parent's peak, so a small one stands between the benchmark and the job.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def _save_network(path: Path, classes: int) -> None:
    """Class c scores c·x - c²/2, so a voxel's label is its own value. The network is trivial, since its time would hide
    that of the scores."""
    import onnx

    text = f"(float[n, 1, i, j, k] x) => (float[n, {classes}, i, j, k] y) {{ y = Conv(x, w, b) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> labeller {text}')
    c = np.arange(classes, dtype=np.float32)
    for name, weights in {"w": c.reshape(-1, 1, 1, 1, 1), "b": -c * c / 2}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def _memory(work: Work, settings: Settings) -> Findings:
    command = Path(sr.__file__).parents[2] / "cli" / "serrate"
    voxels = np.random.default_rng(0).integers(0, work.classes, (1, *work.shape), np.int16)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _save_network(folder / "model.onnx", work.classes)
        sr.save(folder / "scan.nii", sr.asarray(voxels, affine=np.eye(4)))
        job = f"run model.onnx scan.nii -o labels --threads {settings.threads} {work.flags}"
        start = time.perf_counter()
        kibibytes = int(subprocess.check_output([sys.executable, "-c", MEASURE, command, *job.split()], cwd=folder))
        seconds = time.perf_counter() - start
        assert np.array_equal(sr.load(folder / "labels" / "scan.nii").numpy(), voxels)
    scan = f"{work.classes} classes on {'×'.join(map(str, work.shape))}"
    line = [scan, f"`{work.flags}`", f"{seconds:.1f}", f"{kibibytes * 1024 / 1e6:,.0f}", f"{work.target_megabytes:,}"]
    cells = table(["Scan", "Flags", "Seconds", "Peak MB", "Target"], [line], words=2)
    yield Detail("The memory of a whole process that labels a scan, file to file", cells, "many-classes")


ROWS: dict[str, Row] = {"many-classes": partial(_memory, MANY_CLASSES), "whole-body": partial(_memory, WHOLE_BODY)}
