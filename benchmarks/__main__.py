"""Runs the rows, and prints what each finds."""

import argparse
import hashlib
import importlib
import os
import pickle
import textwrap
from pathlib import Path

from benchmarks.cache import CACHE
from benchmarks.hardware import describe_machine, describe_peers
from benchmarks.page import markdown, publish
from benchmarks.results import Row, Settings

# A module adds its rows here, in the table's order.
MODULES = [
    "hardware",
    "encoder",
    "corpus.racing",
    "serving",
    "clients",
    "transformer_models",
    "int8",
    "convolution",
    "bfloat16",
    "point_clouds",
    "spatial",
    "scans",
    "labels",
    "whole_jobs",
    "ragged",
    "selections",
    "views",
    "dense",
    "training",
    "uneven_training",
    "scaling",
    "files",
    "layers",
]
ROWS: dict[str, Row] = {
    name: row for module in MODULES for name, row in importlib.import_module(f"benchmarks.{module}").ROWS.items()
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all: {', '.join(ROWS)}")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every contestant")
    parser.add_argument("--rounds", type=int, default=5, help="timed turns for each finalist")
    purposes = parser.add_mutually_exclusive_group()
    purposes.add_argument("--against", type=Path, metavar="BUILD", help="race another build folder, not the peers")
    purposes.add_argument(
        "--publish",
        action="store_true",
        help="run the rows named and those not yet measured under these conditions, and rewrite docs/performance.md",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    settings = Settings(arguments.threads, arguments.rounds, arguments.against and arguments.against.resolve())
    conditions = (
        f"Measured on {describe_machine()}, with {settings.threads} threads for everyone and {settings.rounds} rounds. "
        f"The peers are {describe_peers()}."
    )
    print(conditions)

    folder = CACHE / "benchmarks" / hashlib.sha256(conditions.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    lacking = [name for name in ROWS if name in arguments.rows or not (folder / name).exists()]
    for name in lacking if arguments.publish else arguments.rows or ROWS:
        findings = list(ROWS[name](settings))
        if not settings.against:
            (folder / name).write_bytes(pickle.dumps(findings))
        print(f"\n{markdown({name: findings})}", flush=True)
    if arguments.publish:
        publish(textwrap.fill(conditions, 120), {name: pickle.loads((folder / name).read_bytes()) for name in ROWS})


if __name__ == "__main__":
    main()
