"""Seeds for onnx_fuzzer.cpp: ONNX's own node tests, and the small models that our tests load.

A few hundred are enough for a replay. SERRATE_ALL_SEEDS=1 gives some thousands, for a search.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import pytest

import node_models
import quantized_blocks
import serrate as sr

TESTS = Path(__file__).parents[1]
FEW_TESTS = ["graph", "onnx/test_control_flow.py"]
MORE_TESTS = ["onnx/test_aten.py", "onnx/test_loading.py", "ops", "passes", "runtime/test_random_graphs.py"]
LARGEST = 6000
MOST_FROM_ONE_TEST = 3


def with_constants(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Random numbers seldom make a valid shape, so all inputs but the first become the test's. Its lengths open."""
    inputs = list(model.graph.input)
    for index, port in enumerate(inputs[1:], 1):
        if port.type.HasField("tensor_type"):
            weight = onnx.load_tensor(folder / f"input_{index}.pb")
            weight.name = port.name
            model.graph.initializer.append(weight)
    del model.graph.input[1:]
    for port in inputs[:1]:
        for axis in port.type.tensor_type.shape.dim[:1]:
            axis.dim_param = "n"
    return model


def standard_models(takes_all: bool) -> Iterator[bytes]:
    seen = set()
    for folder in node_models.folders():
        model = onnx.load(folder / "model.onnx")
        if not takes_all and (len(model.graph.node) > 1 or model.graph.node[0].op_type in seen):
            continue
        seen.add(model.graph.node[0].op_type)
        yield model.SerializeToString()
        yield with_constants(model, folder).SerializeToString()


def tested_models(tests: list[str]) -> list[bytes]:
    by_test: dict[str, list[bytes]] = {}
    load = sr.Model

    def record(source: Any, **options: Any) -> sr.Model:
        if isinstance(source, bytes) and len(source) <= LARGEST:
            by_test.setdefault(os.environ.get("PYTEST_CURRENT_TEST", ""), []).append(source)
        return load(source, **options)

    with mock.patch.object(sr, "Model", record):
        pytest.main(["-q", *(str(TESTS / test) for test in tests)])
    return [source for sources in by_test.values() for source in list(dict.fromkeys(sources))[:MOST_FROM_ONE_TEST]]


def write(folder: Path) -> None:
    takes_all = os.environ.get("SERRATE_ALL_SEEDS") == "1"
    tested = tested_models(FEW_TESTS + MORE_TESTS * takes_all)
    for source in [*standard_models(takes_all), *quantized_blocks.small_models(), *tested]:
        if len(source) <= LARGEST:
            (folder / hashlib.sha1(source).hexdigest()).write_bytes(source)
