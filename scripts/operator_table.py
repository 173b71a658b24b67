"""Writes docs/operators.md, by offering the built package every operator and attribute that ONNX defines."""

import re
import runpy
from pathlib import Path

import onnx
from onnx import defs, helper
from onnxruntime.capi import _pybind_state as runtime

import serrate as sr

OLDEST_OPSET = 7
INTRODUCTION = """\
# Operators

`scripts/operator_table.py` writes this page from what the importer accepts, against onnx {version} (opset {opset}).

Operators take those of bool, (u)int8 to 64, float16, bfloat16, float32 and float64 that the standard allows them. A
model that needs another type, or an operator or attribute that is missing here, fails at load with a list of all that
it lacks. [Models](models.md) has the results of ONNX's own tests.

| Operator | Defined in opsets | Attributes that are refused |
|---|---|---|
"""
FAILING_TESTS = """
## Node tests that fail

Serrate passes all of ONNX's [node tests on numbers](models.md#operators) but these.

| Tests | Why |
|---|---|
"""
OWN_OPERATORS = """
## ONNX Runtime's own operators

These are in the domain `com.microsoft`, but for SimplifiedLayerNormalization. The domain's others are refused by
name. [Models](models.md#files-that-onnx-runtime-has-optimised) says more.

"""


def versions() -> dict[str, list[defs.OpSchema]]:
    """Each operator's definitions that are in force in some opset that we read."""
    found: dict[str, list[defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        name = f"{schema.domain}::{schema.name}" if schema.domain else schema.name
        if not schema.domain and schema.since_version <= OLDEST_OPSET:
            found[name] = []
        found.setdefault(name, []).append(schema)
    return dict(sorted(found.items()))


def complaint(schemas: list[defs.OpSchema]) -> str:
    """Why a node with all the operator's attributes does not load, or nothing. It has no inputs."""
    node = helper.make_node(schemas[0].name, [], ["y"], domain=schemas[0].domain)
    for name, attribute in {name: item for schema in schemas for name, item in schema.attributes.items()}.items():
        filled = node.attribute.add()
        filled.CopyFrom(attribute.default_value)
        filled.name, filled.type = name, int(attribute.type)  # type: ignore[call-overload, assignment, unused-ignore]
        if filled.type == onnx.AttributeProto.TENSOR:
            filled.t.CopyFrom(helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [0]))
        if filled.type == onnx.AttributeProto.SPARSE_TENSOR:
            filled.sparse_tensor.values.CopyFrom(helper.make_tensor("", onnx.TensorProto.FLOAT, [0], []))
        if filled.type == onnx.AttributeProto.GRAPH:
            filled.g.name = name
    return why_refused(node)


def why_refused(node: onnx.NodeProto) -> str:
    graph = helper.make_graph([node], "probe", [], [onnx.ValueInfoProto(name="y")])
    try:
        sr.Model(helper.make_model(graph).SerializeToString())
    except sr.ModelError as error:
        return str(error)
    return ""


def own_operators() -> list[str]:
    """Those that ONNX Runtime defines and Serrate accepts."""
    found = {("", "SimplifiedLayerNormalization")}
    found |= {(item.domain, item.name) for item in runtime.get_all_operator_schema() if item.domain == "com.microsoft"}
    nodes = {name: helper.make_node(name, [], ["y"], domain=domain) for domain, name in found}
    return sorted(name for name, node in nodes.items() if "\n  operator " not in why_refused(node))


def failing_tests() -> str:
    """tests/onnx/test_backend.py checks that exactly these fail."""
    failures = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/node_models.py"))["FAILURES"]
    return FAILING_TESTS + "".join(f"| `{pattern}` | {why} |\n" for pattern, why in failures.items())


def page() -> str:
    text, missing = INTRODUCTION.format(version=onnx.__version__, opset=defs.onnx_opset_version()), []
    for name, schemas in versions().items():
        lacks = complaint(schemas)
        if f"\n  operator {name}," in lacks:
            missing.append(name)
            continue
        opsets = ", ".join(str(schema.since_version) for schema in schemas)
        refused = ", ".join(re.findall(r'\n  attribute "(\w+)"', lacks))
        text += f"| {name} | {opsets} | {refused} |\n"
    text += OWN_OPERATORS + "".join(f"- {name}\n" for name in own_operators())
    return text + "\n## Not supported\n\n" + "".join(f"- {name}\n" for name in missing) + failing_tests()


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs/operators.md").write_text(page())
