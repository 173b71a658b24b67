"""ONNX Runtime's Python interface, computed by Serrate. It needs neither ONNX Runtime nor `onnx`."""

import importlib

from serrate.onnxruntime import _installing, _session
from serrate.onnxruntime._installing import install, uninstall
from serrate.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from serrate.onnxruntime._providers import get_all_providers, get_available_providers, get_device
from serrate.onnxruntime._session import InferenceSession, ModelMetadata, NodeArg
from serrate.onnxruntime._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_seed",
    "uninstall",
]
__version__ = _installing.VERSION


def __dir__() -> list[str]:
    return __all__


def set_seed(seed: int) -> None:
    """Give the sessions that are made from now on this `seed` for their random operators.

    >>> sr.onnxruntime.set_seed(0)
    """
    _session.defaults.seed = seed % 2**64


def get_version_string() -> str:
    return __version__


def _do_nothing(*arguments: object, **options: object) -> None:
    """Serrate keeps no log, sends no telemetry, and finds NVIDIA's libraries by itself."""


set_default_logger_severity = set_default_logger_verbosity = _do_nothing
disable_telemetry_events = enable_telemetry_events = preload_dlls = _do_nothing

# Programs reach these as attributes, without importing them. They import the names above, so they come last.
for _name in ("_pybind_state", "onnxruntime_inference_collection"):
    importlib.import_module(f"{__name__}.capi.{_name}")
