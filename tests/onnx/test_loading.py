"""Reading model files, whole and damaged."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import helper

import serrate as sr
from graphs import Graph, assert_same, load, oracle

WEIGHTS = np.random.default_rng(0).standard_normal((40, 30)).astype("f")
X = np.ones((2, 40), "f")


def layer():
    g = Graph()
    x = g.input("x", ["n", 40])
    return g.proto(y=g.Softmax(g.Reshape(g.MatMul(x, WEIGHTS), [0, 5, -1]), axis=1), z=g.Gather(WEIGHTS, [1]))


def save_external(folder):
    onnx.save(layer(), folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return folder / "model.onnx"


def test_paths_bytes_and_external_weights_load_alike(tmp_path, monkeypatch):
    expected = load(layer().SerializeToString()).run({"x": X})["y"].numpy()
    path = save_external(tmp_path)
    monkeypatch.chdir(tmp_path)
    for source in [path, str(path), "model.onnx", bytearray(layer().SerializeToString())]:
        assert_same(load(source).run({"x": X})["y"], expected, 0)


def test_a_model_outlives_its_files(tmp_path):
    model = load(save_external(tmp_path))
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_same(model.run({"x": X})["z"], WEIGHTS[1:2])


def test_external_weights_may_be_behind_a_link(tmp_path):
    (tmp_path / "snapshot").mkdir()
    path = save_external(tmp_path / "snapshot")
    (tmp_path / "snapshot/weights.bin").rename(tmp_path / "blob")
    (tmp_path / "snapshot/weights.bin").symlink_to("../blob")
    assert_same(load(path).run({"x": X})["z"], WEIGHTS[1:2])


def test_external_weights_that_are_out_of_reach_are_named(tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(sr.ModelError, match=r"weights\.bin.*from its path"):
        load(path.read_bytes())
    (tmp_path / "inner").mkdir()
    for location in ["../weights.bin", "a/../../weights.bin", str(tmp_path / "weights.bin")]:
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location
        (tmp_path / "inner/model.onnx").write_bytes(proto.SerializeToString())
        with pytest.raises(sr.ModelError, match="outside the model's folder"):
            load(tmp_path / "inner/model.onnx")
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(sr.ModelError, match=r'weights\.bin" is cut off'):
        load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(sr.ModelError, match=r"weights\.bin"):
        load(path)


def test_a_path_that_cannot_be_opened_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        sr.Model(tmp_path / "absent.onnx")
    with pytest.raises(IsADirectoryError):
        sr.Model(tmp_path)


def test_a_file_cut_off_anywhere_says_so():
    whole = layer().SerializeToString()
    for size in range(len(whole)):
        with pytest.raises(sr.ModelError, match="cut off"):
            sr.Model(whole[:size])


def test_damaged_files_load_or_give_a_model_error():
    g = Graph()
    x = g.Transpose(g.Slice(g.input("x", ["n", 4]), [0], [3], [1], [2]), perm=[1, 0])
    y = g.Concat(*g.Split(g.Gather(x, [1, 0]), [1, 1], outputs=2), axis=1)
    whole = g.file(y=g.ReduceSum(g.Reshape(y, g.Concat([-1], g.Shape(x, end=1), axis=0)), [0]))
    rng, loaded = np.random.default_rng(0), 0
    for _ in range(4000):
        damaged = np.frombuffer(whole, "u1").copy()
        damaged[rng.integers(len(whole))] = rng.choice([0, 1, 2, 7, 127, 128, 255, rng.integers(256)])
        with contextlib.suppress(sr.ModelError):
            model = load(damaged.tobytes())
            loaded += 1
            model.run({"x": np.ones((3, 4), "f")})
    assert 0 < loaded < 4000


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "e", "f", "d"])
def test_weights_written_as_lists_of_numbers(dtype):
    values = np.array([[0, 1, -3], [100, -1, 7]]).astype(dtype)
    g = Graph()
    g.weights.append(helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [2, 3], values.ravel()))
    assert not g.weights[0].raw_data
    assert_same(load(g.file(y="w")).run({})["y"], values)


def with_sparse_weights(indices, shape=(2, 3)):
    values = onnx.numpy_helper.from_array(np.array([5, 7], "f"), "w")
    sparse = helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(np.array(indices)), shape)
    g = Graph()
    model = g.proto(y=g.Add("w", g.Constant(sparse_value=sparse)))
    model.graph.sparse_initializer.append(sparse)
    return model.SerializeToString()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights_are_filled_in(indices):
    assert load(with_sparse_weights(indices)).run({})["y"].tolist() == [[0, 10, 0], [0, 0, 14]]


@pytest.mark.parametrize(
    "damage", [([1, 6],), ([[0, 1], [0, 3]],), ([1],), ([[1], [2]],), ([1.0, 2.0],), ([1, 2], [-3]), ([0, 0], [0])]
)
def test_sparse_weights_with_wrong_indices_are_named(damage):
    with pytest.raises(sr.ModelError, match='sparse weight "w"'):
        load(with_sparse_weights(*damage))


def test_all_that_is_unsupported_is_listed_at_once():
    g = Graph()
    x = g.Levitate(g.Levitate(g.Relu(g.input("x", ["n"]), colour=1)))
    g.input("words", ["n"], "object")
    g.input("shapeless", None)
    with pytest.raises(sr.ModelError) as caught:
        load(g.file(y=g.Cast(g.Relu(x, domain="com.example"), to=14)))
    for part in ['Levitate, in node "Levitate_1" (Levitate) and 1 more', "com.example::Relu", '"colour" of Relu']:
        assert part in str(caught.value)
    for part in ['string, in input "words"', "complex64"]:
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Add(x, "Add_0:0"), r'"Add_0" \(Add\) depends on a cycle'),
        (lambda g, x: g.Add(x, "nowhere"), r'"Add_0".*nothing defines the value "nowhere"'),
        (lambda g, x: g.Add(x), "input 1 is missing"),
        (lambda g, x: g.Relu(x, x), "at most 1 inputs, got 2"),
        (lambda g, x: g.Relu(x, outputs=2)[1], "at most 1 outputs, got 2"),
        (lambda g, x: g.Add(x, 1), "float32 and int64"),
        (lambda g, x: g.Add(x, [1.0, 2.0]), r"\[n, 3\] and \[2\] do not broadcast"),
        (lambda g, x: g.MatMul(x, WEIGHTS), "got 3 and 40"),
        (lambda g, x: g.Softmax(x, axis=2), "axis 2 is out of range"),
        (lambda g, x: g.Softmax(x, axis=1.5), '"axis" has the wrong type'),
        (lambda g, x: g.Concat(x, x), '"axis" is missing'),
        (lambda g, x: g.Transpose(x, perm=[0, 0]), "axis 0 is given twice"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused_at_load(build, message):
    g = Graph()
    with pytest.raises(sr.ModelError, match=message):
        load(g.file(y=build(g, g.input("x", ["n", 3]))))


def test_nodes_out_of_order_weights_among_inputs_and_newer_formats_are_normal():
    proto = layer()
    nodes = list(proto.graph.node)
    del proto.graph.node[:]
    proto.graph.node.extend(reversed(nodes))
    proto.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [40, 30]))
    proto.opset_import[0].version, proto.ir_version = onnx.defs.onnx_opset_version(), 99
    model = load(proto.SerializeToString(), strict=True)
    assert [info.name for info in model.inputs] == ["x"]
    assert model.run({"x": X})["y"].shape == (2, 5, 6)


def test_an_opset_newer_than_any_that_we_know_is_refused():
    proto = layer()
    newest = onnx.defs.onnx_opset_version()
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 99))
    load(proto.SerializeToString())
    proto.graph.node.append(helper.make_node("Binarizer", ["x"], ["signs"], domain="ai.onnx.ml"))
    proto.graph.output.add(name="signs")
    proto.opset_import[0].version = newest + 1
    with pytest.raises(sr.ModelError, match=rf"(?s)opset {newest + 1} \(the newest is {newest}\).*99 of ai.onnx.ml"):
        load(proto.SerializeToString())


def test_repairs_are_listed_and_strict_refuses_them():
    g = Graph()
    proto = g.proto(y=g.Reshape(g.input("x", ["n", 4]), np.array([-1, 2], "i4")))
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 4]))
    model = load(proto.SerializeToString())
    assert len(model.repairs) == 2
    assert "int32" in model.repairs[0]
    assert "declared [n, 4]" in model.repairs[1]
    assert model.run({"x": np.ones((3, 4), "f")})["y"].shape == (6, 2)
    with pytest.raises(sr.ModelError, match=r"(?s)int32.*declared"):
        load(proto.SerializeToString(), strict=True)


def test_options_are_checked():
    with pytest.raises(ValueError, match="threads, got 0"):
        sr.Model(layer().SerializeToString(), threads=0)
    with pytest.raises(ValueError, match="int3"):
        sr.Model(layer().SerializeToString(), precision="int3")


def with_odd_names(source):
    return source.replace(b"ODD", b"\x1b\0\xff")


def test_names_are_shown_as_plain_text():
    g = Graph()
    g.Reshape(g.input("xODD", ["nODD", None]), np.array([-1], "i4"))
    g.nodes[0].name = "ODD\n" + "long" * 10_000
    model = load(with_odd_names(g.file(yODD="Reshape_0:0")))
    for text in [str(model), model.explain(), *model.repairs, *model.outputs[0].shape]:
        assert r"\x1b\x00\xff" in text and text.replace("\n", "").isprintable() and len(text) < 2000
    assert model.run({model.inputs[0].name: X})[model.outputs[0].name].shape == (80,)


@pytest.mark.parametrize(
    "build", [lambda g, x: g.ODD(x), lambda g, x: g.Neg(x, ODD=1), lambda g, x: g.Neg("ODD"), lambda g, x: "ODD"]
)
def test_names_in_errors_are_plain_text(build):
    g = Graph()
    with pytest.raises(sr.ModelError, match=r"\\x1b\\x00\\xff"):
        load(with_odd_names(g.file(y=build(g, g.input("x", ["n"])))))


def with_optional_inputs(version):
    g = Graph()
    proto = g.proto(y=g.Add(g.MatMul(g.input("x", ["n", 40]), WEIGHTS), [1.0]))
    proto.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [40, 30]))
    proto.graph.input.append(helper.make_tensor_value_info("w1", onnx.TensorProto.FLOAT, ["m"]))
    proto.ir_version = version
    return proto.SerializeToString()


def test_an_input_with_an_initializer_may_be_given_or_not():
    model, reference = load(with_optional_inputs(8)), oracle(with_optional_inputs(8))
    assert [info.name for info in model.inputs] == ["x"]
    for given in [{}, {"w0": -WEIGHTS}, {"w1": WEIGHTS[0]}, {"w0": 2 * WEIGHTS, "w1": WEIGHTS[1]}, {}]:
        expected = reference({"x": X} | given)["y"]
        assert_same(model.run({"x": X} | given)["y"], expected)
        assert_same(model.map({"x": X}, shared=given)["y"], expected)
    assert_same(model.map({"x": X[:, None], "w1": WEIGHTS[:2]})["y"], (X @ WEIGHTS + WEIGHTS[:2])[:, None])
    with pytest.raises(sr.ModelError, match=r'"w0".*expected shape'):
        model.run({"x": X, "w0": X})


def test_the_weights_of_an_old_file_are_no_inputs():
    with pytest.raises(sr.ModelError, match='no input "w0"'):
        load(with_optional_inputs(3)).run({"x": X, "w0": WEIGHTS})
