"""The machine, and the most arithmetic that it does in a second."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path

import serrate as sr
from benchmarks.measuring import seconds
from benchmarks.race import LIMIT, Contestant, Job
from benchmarks.results import Detail, Findings, Row, Settings, number, table

# The flags of the instructions that multiply and add in each precision, the widest first.
INSTRUCTIONS = {"float32": ["avx512f", "fma"], "bfloat16": ["avx512_bf16"], "int8": ["avx512_vnni", "avx_vnni"]}
TURNS = 20_000_000


def _processor() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _features() -> set[str]:
    fields = _processor()
    return set(fields.get("flags", fields.get("Features", "")).split())


def has_bfloat16() -> bool:
    return "avx512_bf16" in _features()


def describe_machine() -> str:
    fields, features = _processor(), _features()
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    vectors = "AVX-512" if "avx512f" in features else "AVX2" if "avx2" in features else platform.machine()
    return f"{name} with {vectors}, {'with' if has_bfloat16() else 'without'} bfloat16"


def describe_peers() -> str:
    names = ["onnxruntime", "openvino", "nncf", "torch", "numpy", "awkward", "tensordict", "monai"]
    return ", ".join(f"{name} {version(name)}" for name in names)


def _multiply_add(flag: str, turns: int) -> int:
    """Gives the number of products."""
    library = ctypes.CDLL(str(Path(sr.__file__).parents[2] / "benchmarks" / "libmultiply_adds.so"))
    library.multiply_add.restype = ctypes.c_int64
    return int(library.multiply_add(flag.encode(), ctypes.c_int64(turns)))


def _on_every_thread(flag: str, threads: int) -> Job:
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(_multiply_add, [flag] * threads, [TURNS] * threads))


def multiply_adds(threads: int, precision: str = "float32") -> list[Contestant]:
    """The limit: nothing but multiply-adds, on registers. There is none where that loop is not the fastest way."""
    flag = next((flag for flag in INSTRUCTIONS[precision] if flag in _features()), None)
    if flag is None or (precision != "float32" and "amx_tile" in _features()):
        return []
    operations = 2 * threads * TURNS * _multiply_add(flag, 1)
    return [Contestant(LIMIT, flag, partial(_on_every_thread, flag, threads), operations)]


def _rates(settings: Settings) -> Findings:
    lines = []
    for precision in INSTRUCTIONS:
        for limit in multiply_adds(settings.threads, precision):
            job = limit.prepare()
            fastest = min(seconds(job) for _ in range(settings.rounds))
            lines.append([precision, f"`{limit.setting}`", number(limit.operations / fastest / 1e9)])
    cells = table(["Precision", "Instructions", "Billions a second"], lines, words=2)
    yield Detail("The multiplications and additions that all threads together can do", cells)


ROWS: dict[str, Row] = {"limits": _rates}
