"""The CUDA provider, unpadding and requests, on the GPU."""

from pathlib import Path

import numpy as np
import pytest

import serrate as sr
import serrate.onnxruntime as ours
from graphs import Graph, assert_same, oracle

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def test_the_cuda_provider_computes_on_the_gpu(simulator):
    g = Graph()
    g.input("attention_mask", ["b", "n"], "int64")
    file = g.file(y=g.Tanh(g.MatMul(g.input("x", ["b", "n", 4]), np.linspace(-1, 1, 16, dtype="f").reshape(4, 4))))
    inputs = {"x": np.ones((2, 3, 4), "f"), "attention_mask": np.array([[0, 1, 1], [1, 0, 0]])}
    assert ours.get_available_providers() == [CUDA, CPU] and ours.get_device() == "GPU"
    assert ours.InferenceSession(file, providers=[CPU, CUDA]).get_providers() == [CPU]
    with pytest.warns(UserWarning, match="Tensorrt"):
        session = ours.InferenceSession(
            file, providers=["TensorrtExecutionProvider", (CUDA, {"device_id": 0})], unpad=True
        )
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    with simulator.counting() as counted:
        result = session.run(None, inputs)[0]
    assert counted.launches > 0
    assert_same(result, oracle(file)(inputs)["y"] * (inputs["attention_mask"][:, :, None] != 0), 1e-3)


def test_requests_are_computed_on_the_gpu():
    path = Path(__file__).parents[1] / "runtime/encoder.onnx"
    model, reference = sr.Model(path, device="cuda"), oracle(str(path))
    requests = [{"ids": np.full((1 + k % 2, 1 + k), k)} for k in range(6)]
    for future, inputs in [(model.submit(inputs), inputs) for inputs in requests]:
        assert_same(future.result(300)["y"], reference(inputs)["y"], 1e-3)
