"""Takes the place of the package `onnxruntime` in this process."""

import importlib
import importlib.machinery
import importlib.metadata
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from serrate.onnxruntime._session import defaults

NAME = "onnxruntime"
OURS = "serrate.onnxruntime"
# The release whose interface the tests compare with. Libraries read it to decide what they may ask for.
VERSION = "1.32.0"

# ONNX Runtime's own modules, if it was imported first.
displaced: dict[str, ModuleType] = {}


class Distribution(importlib.metadata.Distribution):
    """Some libraries ask `importlib.metadata` whether ONNX Runtime is there."""

    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class Finder(importlib.metadata.DistributionFinder):
    def find_spec(self, *arguments: object, **options: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        if context is not None and context.name == NAME:
            yield Distribution()


finder = Finder()


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == NAME}


def install(*, unpad: bool = False, precision: str = "float32") -> None:
    """Make `import onnxruntime` give this module, in this process, whether or not ONNX Runtime is installed.

    Call it before the libraries are imported. One that has imported ONNX Runtime keeps it, and a warning says so.
    With `unpad=True`, sessions skip the padding of each call that allows it. `precision` is their default.

    >>> sr.onnxruntime.install()
    >>> import onnxruntime
    >>> onnxruntime.InferenceSession is sr.onnxruntime.InferenceSession
    True
    >>> sr.onnxruntime.uninstall()
    """
    ours = sys.modules[OURS]
    if sys.modules.get(NAME) not in (None, ours):
        warnings.warn(
            "onnxruntime is already imported, and the modules that have imported it keep using it: "
            "call serrate.onnxruntime.install() before they are imported",
            stacklevel=2,
        )
    defaults.unpad, defaults.precision = unpad, precision
    if sys.modules.get(NAME) is ours:
        return
    displaced.update(_take_modules())
    capi = importlib.import_module(f"{OURS}.capi")
    for part in ["", ".capi", *(f".capi.{module.name}" for module in pkgutil.iter_modules(capi.__path__))]:
        sys.modules[NAME + part] = importlib.import_module(OURS + part)
    # ONNX Runtime's tools, such as its quantiser, are plain Python that libraries import beside the session.
    if installed := importlib.machinery.PathFinder.find_spec(NAME):
        ours.__path__ = [ours.__path__[0], *(installed.submodule_search_locations or ())]
    if finder not in sys.meta_path:
        sys.meta_path.append(finder)


def uninstall() -> None:
    """Undo `install` for later imports. Libraries that are already imported keep Serrate.

    >>> sr.onnxruntime.uninstall()
    """
    ours = sys.modules[OURS]
    defaults.unpad, defaults.precision = False, "float32"
    if sys.modules.get(NAME) is ours:
        _take_modules()
        sys.modules.update(displaced)
        displaced.clear()
        ours.__path__ = [ours.__path__[0]]
    if finder in sys.meta_path:
        sys.meta_path.remove(finder)
