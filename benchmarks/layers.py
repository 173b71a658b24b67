"""Why products with weights use our own kernel: it against oneDNN's, measured by linear_layers.cpp."""

import os
import subprocess
from pathlib import Path

import serrate as sr
from benchmarks.results import Detail, Findings, Row, Settings


def _layers(settings: Settings) -> Findings:
    program = Path(sr.__file__).parents[2] / "benchmarks" / "linear_layers"
    cells = subprocess.check_output(
        [program, str(settings.rounds)], env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True
    )
    title = "MiniLM's 36 linear layers on one thread, against oneDNN with packed weights and a primitive for each count"
    yield Detail(title, cells.strip())


ROWS: dict[str, Row] = {"layers": _layers}
