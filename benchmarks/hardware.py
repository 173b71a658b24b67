"""The machine, and the most arithmetic that it does in a second."""

import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import serrate as sr
from benchmarks.peers import onnx_runtime
from benchmarks.race import LIMIT, Contestant, Job

SIDE = 3072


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


def _matrix() -> np.ndarray:
    return np.random.default_rng(0).random((SIDE, SIDE), np.float32)


def _torch_product(threads: int) -> Job:
    import torch

    torch.set_num_threads(threads)
    matrix, out = torch.from_numpy(_matrix()), torch.empty(SIDE, SIDE)
    return lambda: [torch.mm(matrix, matrix, out=out)[0].numpy()]


def _onnx_product(threads: int, own: bool) -> Job:
    from onnx import TensorProto, helper, numpy_helper

    matrix = _matrix()
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, matrix.shape) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "product", [x], [y], [numpy_helper.from_array(matrix, "w")])
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    if own:
        model = sr.Model(file, threads=threads)
        return lambda: [model.run({"x": matrix})["y"][0]]
    run = onnx_runtime(file, threads, [{"x": matrix}])
    return lambda: [run()[0][0][0]]


def large_matmuls(threads: int) -> list[Contestant]:
    """The limit is the fastest of these."""
    jobs = {
        "PyTorch": partial(_torch_product, threads),
        "ONNX Runtime": partial(_onnx_product, threads, own=False),
        "Serrate": partial(_onnx_product, threads, own=True),
    }
    return [Contestant(LIMIT, f"{SIDE}³ in {name}", job, 2 * SIDE**3) for name, job in jobs.items()]
