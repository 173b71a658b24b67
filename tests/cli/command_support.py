"""Small models for the command's tests, and ONNX Runtime's results for them."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

VOCABULARY = 50
LEDGER = ".serrate-ledger.jsonl"
# The fixture `command`.
Command = Callable[..., subprocess.CompletedProcess[str]]


def value(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def save_model(nodes, inputs, outputs, weights=None, path="model.onnx"):
    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def random_floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def random_ids(length):
    return np.random.default_rng(length).integers(0, VOCABULARY, length)


def encoder(*, pooled=False, masked=False, width=4):
    """ids [batch, n] -> hidden [batch, n, width]. Its softmax over the tokens would show any padding."""
    inputs = [value("ids", np.int64, ["batch", "n"])]
    outputs = [value("hidden", np.float32, ["batch", "n", width])]
    nodes = [helper.make_node("Gather", ["table", "ids"], ["rows"])]
    if masked:
        inputs.append(value("mask", np.float32, ["batch", "n", 1]))
        nodes.append(helper.make_node("Mul", ["rows", "mask"], ["kept"]))
    nodes.append(helper.make_node("Softmax", nodes[-1].output, ["hidden"], axis=1))
    if pooled:
        outputs.append(value("pooled", np.float32, ["batch", width]))
        nodes.append(helper.make_node("ReduceMean", ["rows"], ["pooled"], axes=[1], keepdims=0))
    return save_model(nodes, inputs, outputs, {"table": random_floats(VOCABULARY, width)})


def identity(dtype):
    node = helper.make_node("Identity", ["x"], ["y"])
    return save_model([node], [value("x", dtype, ["batch", "n"])], [value("y", dtype, ["batch", "n"])])


def save_samples(folder, **arrays):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(f"{folder}/{name}.npy", array)


def expected(model, **inputs):
    session = onnxruntime.InferenceSession(model)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def assert_close(actual, desired):
    np.testing.assert_allclose(actual, desired, rtol=1e-4, atol=1e-6, strict=True)


def assert_hidden(model, path, ids):
    """The file is the encoder's result for a sample without the batch axis."""
    assert_close(np.load(path), expected(model, ids=ids[None])["hidden"][0])


def load_archive(path):
    with np.load(path) as archive:
        return dict(archive)


def files_in(folder):
    """Hidden ones too, but for the ledger."""
    files = [path for path in Path(folder).rglob("*") if not path.is_dir() and path.name != LEDGER]
    return sorted(str(path.relative_to(folder)) for path in files)


def peak_megabytes(*arguments):
    """A process starts with its parent's peak, so a small one stands between pytest and the command."""
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return int(result.stdout) / 1024


def text_model(text, path="model.onnx"):
    """From ONNX's text syntax, starting at the graph's inputs."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {text}'), path)
    return path
