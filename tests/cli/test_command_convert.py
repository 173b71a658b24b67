"""`serrate convert`: its files pass ONNX's checker, and give the same values in ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

pytest.importorskip("torch")

from aten_cases import CASES, results_to_compare
from aten_graphs import AtenGraph, assert_results, file_of, floats, in_pytorch, indices, inputs_of
from graphs import assert_same, load, oracle


@pytest.fixture
def convert(command):
    def run(source):
        Path("in.onnx").write_bytes(source)
        command("convert", "in.onnx", "-o", "out.onnx")
        onnx.checker.check_model("out.onnx", full_check=True)
        assert load("out.onnx", strict=True).repairs == []
        return onnx.load("out.onnx")

    return run


@pytest.fixture
def agrees(convert):
    """Converts, compares with what Serrate makes of the original, and gives the opset of the result."""

    def run(source, *samples):
        (opset,) = convert(source).opset_import
        original, converted = load(source), oracle("out.onnx")
        for sample in samples:
            for name, got in converted(sample).items():
                assert_same(got, np.asarray(original.run(sample)[name]))
        return opset.version

    return run


def accumulate(g, x, i="i"):
    """A node that needs opset 16."""
    return g.aten("index_put", x, (i,), 1.0, True)


@pytest.mark.parametrize(("case", "opset"), [(case, 9) for case in CASES] + [(case, 18) for case in list(CASES)[::5]])
def test_each_function_keeps_its_values_at_every_size(convert, case, opset):
    name, make_arguments, sizes = CASES[case]
    calls = [make_arguments(n) for n in sizes]
    expected = [in_pytorch(name, arguments)[: results_to_compare(name)] for arguments in calls]
    convert(file_of(name, calls[0], len(expected[0]), opset=opset))
    converted = oracle("out.onnx")
    for arguments, wanted in zip(calls, expected, strict=True):
        assert_results(converted(inputs_of(arguments)), wanted)


def test_half_floats_accumulate(agrees):
    g = AtenGraph(11)
    x, _ = g.input("x", ["n"], "float16"), g.input("i", ["m"], "int64")
    agrees(g.file(y=accumulate(g, x)), {"x": np.arange(3, dtype="float16"), "i": np.array([0, 2, 0])})


def test_repairs_are_applied(agrees):
    g = AtenGraph(11)
    x, i, v = g.input("x", ["n", 2]), g.input("i", ["m"]), g.input("v", ["m"])
    column = g.Reshape(i, np.array([-1, 1], "int32"))
    y = g.aten("index_put", x, column, np.ones(1, "f"), v, np.zeros(1, "int32"))
    model = g.proto(y=y, z=g.Gather(x, i))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.DOUBLE, [7, 7]))
    samples = [{"x": floats(n + 1, 2), "i": -np.arange(n, dtype="f"), "v": floats(n)} for n in (4, 1, 0)]
    assert agrees(model.SerializeToString(), *samples) == 11
    declared = onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim
    assert [axis.dim_param or axis.dim_value for axis in declared] == ["n", 2]


@pytest.mark.parametrize(
    ("opset", "write", "expected"),
    [
        (7, lambda g: g.aten("layer_norm", "x", [4], None, None, 1e-5), 7),
        (9, lambda g: g.aten("index", "x", (None, "i")), 9),
        (9, lambda g: g.aten("index_put", "x", ("i",), 1.0, False), 11),
        (13, lambda g: g.aten("index_put", "x", ("i",), 1.0, False), 13),
        (11, lambda g: accumulate(g, "x"), 16),
        (11, lambda g: [accumulate(g, "x"), g.aten("svd", "x"), "x"][-1], 11),
    ],
)
def test_the_opset_rises_only_where_it_must(agrees, opset, write, expected):
    g = AtenGraph(opset)
    g.input("x", ["n", 4]), g.input("i", ["m"], "int64")
    assert agrees(g.file(y=write(g)), {"x": floats(4, 4), "i": np.array([0, -1])}) == expected


OLD_NODES = [
    (7, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
    (7, lambda g, x: g.BatchNormalization(x, *np.abs(floats(4, 2)), spatial=1)),
    (9, lambda g, x: g.Upsample(x, [1.0, 1.0, 2.0, 3.0], mode="linear")),
    (9, lambda g, x: g.Slice(x, starts=[1], ends=[-1], axes=[2])),
    (9, lambda g, x: g.TopK(x, k=2, outputs=2)[0]),
    (9, lambda g, x: g.Scatter(x, np.ones((1, 1, 1, 1), "int64"), floats(1, 1, 1, 1), axis=1)),
    (10, lambda g, x: g.Resize(x, [1.0, 1.0, 2.0, 2.0])),
    (10, lambda g, x: g.Resize(x, [1.0, 1.0, 0.75, 0.75])),
    (10, lambda g, x: g.Resize(x, [1.0, 1.0, 0.75, 1.5])),
    (10, lambda g, x: g.Resize(x, g.Div([4.0, 2.0, 7.0, 3.0], g.Max(g.Cast(g.Shape(x), to=1), [4.0, 0.0, 0.0, 0.0])))),
    (10, lambda g, x: g.Pad(x, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5)),
    (10, lambda g, x: g.Cast(g.Clip(g.Cast(x, to=TensorProto.FLOAT16), max=0.5), to=TensorProto.FLOAT)),
    (10, lambda g, x: g.RoiAlign(x, [[0.0, 0.0, 2.0, 2.0]], np.array([0]), output_height=2)),
    (11, lambda g, x: g.Dropout(x, ratio=0.2)),
    (11, lambda g, x: g.Softmax(x)),
    (11, lambda g, x: g.LogSoftmax(x, axis=3)),
    (11, lambda g, x: g.Squeeze(g.Unsqueeze(g.ReduceSum(x, axes=[1]), axes=[0]), axes=[2])),
    (11, lambda g, x: g.Split(x, axis=2, split=[1, 3], outputs=2)[1]),
    (13, lambda g, x: g.Split(x, axis=2, outputs=2)[1]),
    (13, lambda g, x: g.ReduceL2(g.ReduceMean(x, axes=[0]), axes=[-1], keepdims=0)),
]


@pytest.mark.parametrize(("opset", "write"), OLD_NODES)
def test_other_nodes_keep_their_meaning_in_the_new_opset(agrees, opset, write):
    g = AtenGraph(opset)
    y = write(g, g.input("x", ["n", 2, 4, 4]))
    maxima = g.aten("embedding_bag", floats(3, 2), g.input("i", ["m"], "int64"), np.array([0]), False, 2)
    assert agrees(g.file(y=y, z=maxima), *({"x": floats(n, 2, 4, 4), "i": np.arange(n)} for n in (3, 1))) == 18


def test_an_input_with_an_initializer_stays_an_input(agrees):
    g = AtenGraph(16)
    x, places, factor = g.input("x", ["n"]), g.weight(np.array([0, 0])), g.weight(2.0)
    g.input(places, ["m"], "int64"), g.input(factor, [])
    source = g.file(y=g.Mul(accumulate(g, x, places), factor))
    agrees(source, {"x": floats(4)}, {"x": floats(4), places: np.array([3, 1, 3]), factor: np.array(10, "f")})


def test_an_optional_input_that_decides_a_rank_is_fixed_and_named(command):
    g = AtenGraph(16)
    axes = g.weight(np.array([0]))
    g.input(axes, ["count"], "int64")
    Path("in.onnx").write_bytes(g.file(y=g.Unsqueeze(g.input("x", ["n"]), axes)))
    assert f'"{axes}" is fixed' in command("convert", "in.onnx", "-o", "out.onnx").stderr
    assert [port.name for port in onnx.load("out.onnx").graph.input] == ["x"]


def inner_graph(build, *inputs, outer):
    """The nodes that `build` adds to `outer`, as a graph of their own."""
    first = len(outer.nodes)
    results = build()
    nodes = outer.nodes[first:]
    outer.nodes[first:] = [
        helper.make_node("Constant", [], [f"spare{first}_{k}"], value_int=0) for k in range(len(nodes))
    ]
    return helper.make_graph(nodes, "inner", inputs, [onnx.ValueInfoProto(name=name) for name in results])


@pytest.mark.parametrize("is_constant", [False, True])
def test_nodes_inside_branches_and_loops(agrees, is_constant):
    g = AtenGraph(12)
    x, _, flag = g.input("x", ["n"]), g.input("i", ["m"], "int64"), g.input("flag", [], "bool")
    declare = helper.make_tensor_value_info
    state = (
        declare("turn", TensorProto.INT64, []),
        declare("on", TensorProto.BOOL, []),
        declare("s", TensorProto.FLOAT, [None]),
    )

    def repeat():
        body = inner_graph(lambda: [g.Identity("on"), accumulate(g, "s")], *state, outer=g)
        return [g.Loop(3, True, x, body=body)]

    then = inner_graph(repeat, outer=g)
    otherwise = inner_graph(lambda: [g.aten("cumsum", g.Squeeze(g.Unsqueeze(x, axes=[0]), axes=[0]), 0)], outer=g)
    y = g.If(True if is_constant else flag, then_branch=then, else_branch=otherwise)
    samples = [{"x": floats(n), "i": indices(n, 4), "flag": np.array(n > 2)} for n in (5, 2)]
    assert agrees(g.file(y=y), *samples) == 16


def test_nodes_inside_a_function_that_is_called_twice(agrees):
    g = AtenGraph(11)
    write = helper.make_node("ATen", ["a", "b"], ["c"], "write", operator="cumsum", domain="org.pytorch.aten")
    nodes = [write, helper.make_node("Unsqueeze", ["c"], ["d"], axes=[0])]
    for source, target in [(g.input("x", ["n"]), "c"), ("c", "d")]:
        g.nodes.append(helper.make_node("Step", [source, g.weight(-1)], [target], domain="own"))
    g.input("i", ["m"], "int64")
    model = g.proto(y=accumulate(g, "d"))
    model.functions.append(helper.make_function("own", "Step", ["a", "b"], ["d"], nodes, model.opset_import))
    model.opset_import.append(helper.make_opsetid("own", 1))
    assert agrees(model.SerializeToString(), {"x": floats(3), "i": np.array([0, 0])}) == 16


def test_nodes_without_a_standard_form_are_listed_and_nothing_is_written(command):
    g = AtenGraph(11)
    Path("in.onnx").write_bytes(g.file(y=g.aten("inverse", g.aten("svd", g.input("x", [3, 3])))))
    Path("out.onnx").write_text("earlier")
    message = command("convert", "in.onnx", "-o", "out.onnx", status=1).stderr
    assert all(word in message for word in ("ATen_0", "svd", "ATen_1", "inverse"))
    assert Path("out.onnx").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.onnx", "out.onnx"]


@pytest.fixture
def with_external_weights(command):
    g, table = AtenGraph(11), floats(300, 4)
    model = g.proto(y=g.aten("index", table, (g.input("i", ["n"], "int64"),)))
    helper.set_model_props(model, {"licence": "none"})
    os.mkdir("source")
    onnx.save(model, "source/in.onnx", save_as_external_data=True, location="weights.data")
    return table


@pytest.mark.parametrize("flags", [[], ["--external-weights"]])
def test_external_weights_and_metadata_come_along(command, with_external_weights, flags):
    command("convert", "source/in.onnx", "-o", "out.onnx", *flags)
    os.remove("source/weights.data")
    assert Path("out.onnx.data").exists() == bool(flags)
    onnx.checker.check_model("out.onnx", full_check=True)
    assert onnx.load("out.onnx").metadata_props[0].value == "none"
    assert_same(oracle("out.onnx")({"i": np.array([299, 1])})["y"], with_external_weights[[299, 1]])


@pytest.mark.usefixtures("with_external_weights")
@pytest.mark.parametrize("output", ["source/in.onnx", "link.onnx", "source/weights.data", "source/weights"])
def test_no_input_is_replaced(command, output):
    os.symlink("source/in.onnx", "link.onnx")
    before = {path: path.read_bytes() for path in Path("source").iterdir()}
    assert "replace" in command("convert", "source/in.onnx", "-o", output, "--external-weights", status=1).stderr
    assert {path: path.read_bytes() for path in Path("source").iterdir()} == before
