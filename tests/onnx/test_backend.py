"""ONNX's own node tests through its backend interface, and the table of operators in the docs."""

import collections
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.runner import Runner

import node_models
import serrate as sr
from graphs import Graph
from serrate import backend

Case = collections.namedtuple("Case", "name rtol atol")
TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
CODES = {onnx.TensorProto.DataType.Value(name) for name in TYPES.split()}
CODES |= set(range(onnx.TensorProto.FLOAT8E4M3FN, 29))  # The types of 8 bits and fewer.
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def is_listed(name):
    return any(re.fullmatch(pattern, name) for pattern in node_models.FAILURES)


def is_counted(name, graph):
    """Its inputs and outputs are tensors of our types, and it is not random, training or image decoding."""
    ports = [*graph.input, *graph.output]
    return (
        all(port.type.tensor_type.elem_type in CODES for port in ports)
        and not any(node.op_type in RANDOM | {"ImageDecoder"} or "training" in node.domain for node in graph.node)
        and not name.startswith("test_training_dropout")
    )


@pytest.fixture(scope="module")
def cases():
    def arrays(folder, kind, ports):
        paths = [folder / f"{kind}_{k}.pb" for k in range(len(ports))]
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    found = []
    for folder in node_models.folders():
        case = Case(folder.name, *json.loads((folder / "tolerances.json").read_text()))
        model = onnx.load(folder / "model.onnx")
        if is_counted(case.name, model.graph):
            found.append(
                (case, model, arrays(folder, "input", model.graph.input), arrays(folder, "output", model.graph.output))
            )
    return found


def failures(cases, run):
    """Judged by ONNX's own comparison, with each test's own tolerances."""
    failed = {}
    for case, model, inputs, expected in cases:
        try:
            Runner.assert_similar_outputs(expected, run(model, inputs), case.rtol, case.atol)
        except Exception as error:
            failed[case.name] = " ".join(str(error).split())[:300]
    return failed


def test_the_node_tests_pass_but_for_those_listed(cases, monkeypatch, pytestconfig):
    monkeypatch.setenv("SERRATE_CHECK_TYPES", "1")
    failed = failures(cases, backend.run_model)
    listed = {case.name for case, *_ in cases if is_listed(case.name)}
    if pytestconfig.getoption("device") != "cpu":
        # These allow 1e-3, and their expected values are 9e-4 from exact. Those of float16 products are 6e-4 from it.
        rounded = {"test_attention_4d_fp16", "test_attention_4d_causal_fp16"}
        again = [(case._replace(rtol=1.5e-3), *data) for case, *data in cases if case.name in rounded]
        failed = {name: why for name, why in failed.items() if name not in rounded} | failures(again, backend.run_model)
    assert not [f"{name}: {why}" for name, why in failed.items() if name not in listed]
    # The list is the CPU's. The GPU passes a few of those that rounding fails.
    assert failed.keys() == listed or pytestconfig.getoption("device") != "cpu"
    assert all(any(re.fullmatch(pattern, name) for name in listed) for pattern in node_models.FAILURES)
    assert len(cases) - len(failed) > 1950


@pytest.mark.parametrize(
    ("operator", "index"),
    [
        ("Attention", 6),
        ("Col2Im", 1),
        ("Col2Im", 2),
        ("DFT", 2),
        ("MaxUnpool", 1),
        ("RoiAlign", 2),
        ("RotaryEmbedding", 3),
    ],
)
def test_int32_in_place_of_int64_is_a_repair(cases, operator, index):
    def fits(node):
        return node.op_type == operator and len(node.input) > index

    passing = (entry for entry in cases if not is_listed(entry[0].name))
    case, original, inputs, expected = next(entry for entry in passing if fits(entry[1].graph.node[0]))
    model = onnx.ModelProto.FromString(original.SerializeToString())
    place = [port.name for port in model.graph.input].index(model.graph.node[0].input[index])
    model.graph.input[place].type.tensor_type.elem_type = onnx.TensorProto.INT32
    prepared = backend.prepare(model)
    results = prepared.run([x.astype("int32") if k == place else x for k, x in enumerate(inputs)])
    Runner.assert_similar_outputs(expected, results, case.rtol, case.atol)
    assert ["int32" in repair for repair in prepared.model.repairs] == [True]


def test_the_table_of_operators_is_current():
    root = Path(__file__).parents[2]
    page = runpy.run_path(root / "scripts/operator_table.py")["page"]()
    assert (root / "docs/operators.md").read_text() == page, "run scripts/operator_table.py"


def test_inputs_come_as_a_list_a_mapping_or_one_array(tmp_path):
    g = Graph()
    x = g.input("x", ["n"])
    model = g.proto(y=g.Neg(x), z=g.Abs(x))
    onnx.save(model, tmp_path / "model.onnx")
    values = np.array([1, -2], "f")
    for source in [model, model.SerializeToString(), tmp_path / "model.onnx"]:
        for inputs in [[values], {"x": values}, values]:
            results = backend.prepare(source, "CPU", threads=1).run(inputs)
            assert results[0].tolist() == [-1, 2] and results["z"].tolist() == [1, 2]
    with pytest.raises(sr.ModelError, match=r"expected 1 inputs \(x\), got 2"):
        backend.run_model(model, [values, values])


def test_a_node_runs_alone_in_the_opset_given():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), "f")
    assert backend.run_node(node, [x])[0].max() == 0.5
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 0.25
    assert backend.run_node(onnx.helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(-1)]).y.max() == -1


def test_what_cannot_run_is_not_compatible():
    g = Graph()
    x = g.input("x", ["n"])
    model = g.proto(y=g.Neg(x))
    assert backend.is_compatible(model) and not backend.is_compatible(model, "TPU")
    assert not backend.is_compatible(g.proto(y=g.StringNormalizer(x)))


def test_the_package_itself_needs_no_onnx():
    subprocess.run([sys.executable, "-c", "import sys, serrate; assert 'onnx' not in sys.modules"], check=True)
