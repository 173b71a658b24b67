"""Puts into a repaired wheel the licence of each library that it bundles or has compiled in.

Usage: python add_licences.py WHEEL. The texts are those of the Debian packages that it was built from.
"""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from auditwheel.wheeltools import InWheel

ROOT = Path(__file__).parents[1]
# The build looks for these too, but nothing of them ends up in the wheel.
NOT_SHIPPED = {"libgtest-dev", "libomp-dev", "python3-dev"}


def query(*words: str) -> str:
    result = subprocess.run(["dpkg-query", *words], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"No licence is known for {words[-1]}: {result.stderr}")
    return result.stdout


def source_of(package: str) -> str:
    return query("--show", "--showformat=${source:Package} ${source:Version}", package)


def licence_of(package: str) -> str:
    """Debian's files refer to the long licences by a path, which the wheel's users may not have."""
    notice = Path("/usr/share/doc", package.partition(":")[0], "copyright").read_text()
    cited = sorted(set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice)))
    texts = [f"===== {path} =====\n\n{Path(path).read_text()}" for path in cited]
    return "\n".join([f"Built from Debian's source package {source_of(package)}.\n", notice, *texts])


def bundled(folder: Path) -> dict[str, str]:
    """The package of each shared library. auditwheel has added a hash to its file's name."""
    files = [re.sub(r"-[0-9a-f]{8}(?=\.so)", "", path.name) for path in folder.iterdir()]
    return {file.partition(".so")[0]: query("--search", f"*/{file}").partition(": ")[0] for file in files}


def compiled_in(covered: set[str]) -> dict[str, str]:
    """The other packages that the build names, which are libraries of headers."""
    named = set(re.findall(r"[\w-]+-dev\b", (ROOT / "cmake/Dependencies.cmake").read_text())) - NOT_SHIPPED
    return {package.removesuffix("-dev"): package for package in named if source_of(package) not in covered}


def nanobind_licences() -> dict[str, str]:
    """It comes from PyPI, and holds a hash map whose licence is the comment that opens its header."""
    files = {path.name: path for path in metadata.files("nanobind") or []}
    return {
        "nanobind": files["LICENSE"].read_text(),
        "robin_map": files["robin_map.h"].read_text().partition("#ifndef")[0],
    }


def main(wheel: Path) -> None:
    if shutil.which("dpkg-query") is None:
        sys.exit("The wheel's licence texts come from Debian's packages, so it can be made only on a system with dpkg.")
    with InWheel(wheel, wheel) as contents:
        packages = bundled(contents / "serrate.libs")
        packages |= compiled_in({source_of(package) for package in packages.values()})
        texts = {name: licence_of(package) for name, package in packages.items()} | nanobind_licences()
        folder = next(contents.glob("*.dist-info")) / "licenses/third-party"
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / f"{name}.txt").write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
