"""The states of pickled tensors, in the form that pickle_fuzzer.cpp reads."""

import json
import math
from pathlib import Path

import numpy as np
from seed_tensors import tensors


def plain(value: object) -> object:
    """The JSON of docs/files.md."""
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.str if value.dtype.kind in "UM" else value.dtype.name
        body = {"items": plain(value.ravel().tolist())} if kind == "object" else {"hex": value.tobytes().hex()}
        return {"$array" if isinstance(value, np.ndarray) else "$scalar": kind, "shape": value.shape} | body
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {"$dict": [plain(pair) for pair in value.items()]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, str) and not value.isascii():
        return {"$text": value.encode(errors="surrogateescape").hex()}
    return value


def write(folder: Path) -> None:
    for number, x in enumerate(tensors()):
        _, (description, dtype, values) = x.__reduce__()
        state = [plain(description), dtype, values.dtype.name, len(values)]
        (folder / f"{number}.json").write_text(json.dumps(state, separators=",:"))
