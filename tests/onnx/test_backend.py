"""ONNX's own node tests through its backend interface, and the table of operators in the docs."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import serrate as sr
from graphs import Graph, oracle
from serrate import backend

TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
CODES = {onnx.TensorProto.DataType.Value(name) for name in TYPES.split()}
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# Every counted test that fails, and why.
OLD = "the file has opset 1"
NOISE = "it expects float32's rounding error of 2e-7 where the exact result is 0"
WRAPS = "it expects results beyond int8 to wrap, where the standard says that they saturate"
CORNERS = "with align_corners, Resize spans the whole result, as ONNX Runtime does, and not its fractional length"
FAILURES = {
    "test_dft_inverse": NOISE,
    "test_dft_inverse_opset19": NOISE,
    "test_maxunpool_export_with_output_shape": "its indices count in a smaller result, which would undo no MaxPool",
    "test_not_2d": OLD,
    "test_not_3d": OLD,
    "test_not_4d": OLD,
    "test_qlinearmatmul_2D_int8_float16": WRAPS,
    "test_qlinearmatmul_2D_int8_float32": WRAPS,
    "test_qlinearmatmul_3D_int8_float16": WRAPS,
    "test_qlinearmatmul_3D_int8_float32": WRAPS,
    "test_resize_downsample_scales_cubic_align_corners": CORNERS,
    "test_resize_downsample_scales_linear_align_corners": CORNERS,
}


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
        paths = [folder / "test_data_set_0" / f"{kind}_{k}.pb" for k in range(len(ports))]
        return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    found = []
    for case in load_model_tests(kind="node"):
        folder = Path(case.model_dir)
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


def test_the_node_tests_pass_but_for_those_listed(cases, monkeypatch):
    monkeypatch.setenv("SERRATE_CHECK_TYPES", "1")
    failed = failures(cases, backend.run_model)
    assert not [f"{name}: {why}" for name, why in failed.items() if name not in FAILURES]
    assert failed.keys() == FAILURES.keys()
    assert len(cases) > 1400 and len(failed) <= 0.03 * len(cases)


def test_onnx_runtime_fails_more_of_them(cases):
    def run(model, inputs):
        names = [port.name for port in model.graph.input]
        return list(oracle(model.SerializeToString())(dict(zip(names, inputs, strict=True))).values())

    failed = failures(cases, run)
    print(f"of {len(cases)}, Serrate passes {len(cases) - len(FAILURES)} and ONNX Runtime {len(cases) - len(failed)}")
    assert len(FAILURES) < len(failed) < 0.2 * len(cases)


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

    passing = (entry for entry in cases if entry[0].name not in FAILURES)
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
    assert backend.is_compatible(model) and not backend.is_compatible(model, "CUDA")
    assert not backend.is_compatible(g.proto(y=g.Bernoulli(x)))


def test_the_package_itself_needs_no_onnx():
    subprocess.run([sys.executable, "-c", "import sys, serrate; assert 'onnx' not in sys.modules"], check=True)
