"""Writes the fuzzers' first inputs: `seeds.py FOLDER [NAME...]` fills FOLDER/NAME through NAME_seeds.py."""

import importlib
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent
NAMES = sorted(path.name.removesuffix("_fuzzer.cpp") for path in HERE.glob("*_fuzzer.cpp"))


def write(name: str, folder: Path) -> None:
    """Replaces `folder` with the seeds of one fuzzer."""
    # The seeds come from the tests' own builders, which import each other as they do under pytest.
    for path in [TESTS.parent, TESTS, *sorted(TESTS.glob("*/"))]:
        if str(path) not in sys.path:
            sys.path.append(str(path))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    importlib.import_module(f"{name}_seeds").write(folder)


if __name__ == "__main__":
    for chosen in sys.argv[2:] or NAMES:
        write(chosen, Path(sys.argv[1]).resolve() / chosen)
