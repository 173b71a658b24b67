"""Arrays and archives from NumPy, and the members of those that Serrate saves."""

import zipfile
from pathlib import Path

import numpy as np
from seed_tensors import tensors
from test_numpy_files import SHAPES, TYPES, random_array

import serrate as sr


def listing(path: Path, packing: str) -> bytes:
    """In the form that numpy_fuzzer.cpp zips."""
    text = b""
    with zipfile.ZipFile(path) as archive, np.load(path) as arrays:
        for name in archive.namelist():
            body = arrays["__serrate__"].tobytes() if name == "__serrate__.npy" else archive.read(name)
            text += f"\n={packing}{name}\n".encode() + body
    return text


def write(folder: Path) -> None:
    for number, dtype in enumerate(TYPES):
        array = random_array(SHAPES[number % len(SHAPES)], dtype)
        array = array.astype("<>"[number % 2] + dtype, order="CCFF"[number % 4])
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version=(number % 3 + 1, 0))
    np.savez(folder / "stored.npz", a=np.arange(3), b=np.ones((2, 2)).T)
    np.savez_compressed(folder / "packed.npz", größe=np.zeros(300))
    sr.save(folder / "lone.npz", np.arange(3))
    for number, x in enumerate(tensors()):
        sr.save(folder / "own.npz", x)
        (folder / f"{number}.members").write_bytes(listing(folder / "own.npz", "z" if number % 8 == 0 else "s"))
