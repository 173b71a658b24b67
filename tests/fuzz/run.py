"""Runs the fuzzers of the `sanitizers` build: each for some minutes, or with --replay once over its known inputs."""

import argparse
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import seeds

BUILD = seeds.TESTS.parent / "build" / "sanitizers" / "tests" / "fuzz"
CACHE = Path(os.environ.get("SERRATE_CACHE", BUILD)) / "fuzz"
ENVIRONMENT = os.environ | {
    # Serrate must survive a tensor that it cannot allocate. Any other request of this size is a fault.
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256:malloc_context_size=5",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "OMP_NUM_THREADS": "1",
}
LIMITS = ["-timeout=60", "-rss_limit_mb=3072"]


def known_inputs(name: str) -> list[Path]:
    """The folders of fresh seeds, and of the inputs that once failed."""
    seeds.write(name, BUILD / "seeds" / name)
    return [folder for folder in (BUILD / "seeds" / name, seeds.HERE / "cases" / name) if folder.is_dir()]


def run(name: str, arguments: list[str | Path], log: Path) -> bool:
    with log.open("wb") as output:
        command = [BUILD / f"{name}_fuzzer", *LIMITS, f"-artifact_prefix={log.parent}/{name}-", *arguments]
        status = subprocess.run(command, env=ENVIRONMENT, stdout=output, stderr=output, check=False).returncode
    if status != 0:
        print(*log.read_text(errors="replace").splitlines()[-100:], f"{name} failed; see {log}", sep="\n")
    return status == 0


def replay(name: str) -> bool:
    files = sorted(path for folder in known_inputs(name) for path in folder.iterdir())
    if not files:
        print(f"{name} has no input")
        return False
    passed = run(name, [*files], BUILD / f"{name}.log")
    print(f"{name}: {len(files)} inputs {'pass' if passed else 'fail'}")
    return passed


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name: str, seconds: int) -> bool:
    corpus, log = CACHE / name, CACHE / f"{name}.log"
    os.environ["SERRATE_ALL_SEEDS"] = "1"  # A replay has time for only a sample of the models.
    corpus.mkdir(parents=True, exist_ok=True)
    # Weighing inputs by their rare features would take half of the time.
    arguments: list[str | Path] = [f"-max_total_time={seconds}", "-entropic=0", corpus, *known_inputs(name)]
    if (words := seeds.HERE / f"{name}.dict").exists():
        arguments.append(f"-dict={words}")
    print(f"{name}: fuzzing until {time.strftime('%X', time.localtime(time.time() + seconds))}", flush=True)
    start = processor_seconds()
    passed = run(name, arguments, log)
    for runs, edges in re.findall(r"#(\d+)\s+\w+\s+cov: (\d+)", log.read_text(errors="replace"))[-1:]:
        print(f"{name}: {runs} runs in {processor_seconds() - start:.0f} s of processor time cover {edges} edges")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(seeds.NAMES)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer")
    parser.add_argument("--replay", action="store_true", help="only run the seeds and the cases that once failed")
    options = parser.parse_args()
    if unknown := set(options.names) - set(seeds.NAMES):
        parser.error(f"no fuzzer is named {', '.join(sorted(unknown))}")
    results = [replay(name) if options.replay else fuzz(name, options.seconds) for name in options.names or seeds.NAMES]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
