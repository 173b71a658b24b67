"""Files that Serrate saves, and one from the safetensors package."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from seed_tensors import tensors
from whole_tensors import kept_batch

import serrate as sr


def write(folder: Path) -> None:
    for number, x in enumerate([kept_batch(), *tensors()]):
        sr.save(folder / f"{number}.safetensors", x)
    arrays = {code: np.arange(2).astype(code) for code in "?bHle"} | {"empty": np.zeros((0, 3))}
    safetensors.numpy.save_file(arrays, folder / "plain.safetensors", {"format": "pt"})
