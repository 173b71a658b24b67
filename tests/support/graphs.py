"""Small ONNX graphs for tests, and ONNX Runtime as their oracle."""

import os
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import serrate as sr

END = 2**63 - 1


class Graph:
    """`g.Add(x, 1.0)` adds a node and gives its output's name. Numbers and arrays become weights."""

    def __init__(self, opset=18):
        self.opset, self.nodes, self.weights, self.inputs = opset, [], [], []

    def input(self, name, shape, dtype="float32"):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def weight(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if isinstance(value, float | list) and array.dtype == np.float64:
            array = array.astype(np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            name = f"{operator}_{len(self.nodes)}"
            results = [f"{name}:{k}" for k in range(outputs)]
            self.nodes.append(helper.make_node(operator, [self.weight(x) for x in inputs], results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def proto(self, **outputs):
        nodes = self.nodes + [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "test", self.inputs, declared, self.weights)
        versions = {node.domain: 1 for node in nodes if node.domain == "com.microsoft"} | {"": self.opset}
        imports = [helper.make_opsetid(*version) for version in sorted(versions.items())]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def file(self, **outputs):
        return self.proto(**outputs).SerializeToString()


def load(source, disable="", **options):
    """A model that checks each value's real shape against its type."""
    with mock.patch.dict(os.environ, SERRATE_CHECK_TYPES="1", SERRATE_DISABLE=disable):
        return sr.Model(source, **options)


def oracle(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(got, expected, tolerance=1e-5):
    got = np.asarray(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, expected)


def check(source, samples, tolerance=1e-5, disable=""):
    """`run` on each sample and `map` on all equal ONNX Runtime. Samples have the ranks that the model declares."""
    model, reference = load(source, disable), oracle(source)
    batches = {name: sr.stack([sample[name] for sample in samples]) for name in samples[0]}
    mapped = model.map(batches)
    for index, sample in enumerate(samples):
        alone = model.run(sample)
        for name, expected in reference(sample).items():
            assert_same(alone[name], expected, tolerance)
            assert_same(mapped[name][index], expected, tolerance)
    return model


def planned(model):
    """The lines of `explain()` that are nodes, by operator, without the copies to and from a GPU."""
    nodes = {}
    for line in model.explain().splitlines():
        if " = " in line and " = upload(" not in line and " = download(" not in line:
            nodes.setdefault(line.split(" = ")[1].split("(")[0], []).append(line)
    return nodes
