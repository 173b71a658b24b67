"""Guessed ranks, the variants that they lead to, and what `explain()` says of a slower way."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import serrate as sr
from graphs import Graph, assert_same, load, oracle


def test_a_guessed_rank_is_not_shown_as_known():
    g = Graph()
    x = g.input("x", ["n", 3])
    model = load(g.file(guessed=g.Relu(g.Squeeze(x)), known=g.Neg(x)))
    assert [output.shape for output in model.outputs] == [None, ("n", 3)]
    assert model.run({"x": np.ones((1, 3), "f")})["guessed"].shape == (3,)


def test_a_declared_shape_stands_in_for_a_guessed_one():
    g = Graph()
    proto = g.proto(y=g.Squeeze(g.input("x", ["n", "m", 3])))
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 3]))
    assert load(proto.SerializeToString()).outputs[0].shape == ("rows", 3)


@pytest.mark.parametrize("by_data", [False, True])
def test_a_run_may_contradict_very_many_guesses(by_data):
    """Every Squeeze drops another pattern of axes. One import for each would make this test very slow."""
    g = Graph()
    x = g.input("x", ["n"])
    total = g.ReduceSum(x, keepdims=0)
    for k in range(150):
        part = g.Compress(x, g.Less(x, k % 3 + 0.5)) if by_data else g.Slice(g.Add(x, float(k)), [k % 2], [2])
        total = g.Add(total, g.ReduceSum(g.Squeeze(g.Mul(part, float(k))), keepdims=0))
    file = g.file(y=total)
    model, reference = load(file), oracle(file)
    for values in ([0, 5], [1, 0, 2], [0, 5]):
        feed = {"x": np.array(values, "f")}
        assert_same(model.run(feed)["y"], reference(feed)["y"])


def test_explain_names_a_fallback_to_a_more_general_plan():
    g = Graph()
    pair = g.Reshape(g.input("x", ["batch", 3]), [2, 3])
    model = load(g.file(y=pair))
    assert "Fallback: a more general plan runs" in model.explain() and "Reshape" in model.explain()
    assert model.run({"x": np.ones((2, 3), "f")})["y"].shape == (2, 3)

    g = Graph()
    assert "Fallback" not in load(g.file(y=g.Relu(g.input("x", ["batch", 3])))).explain()


def lookup(guessed):
    g = Graph()
    found = g.Gather(np.arange(4, dtype="f"), g.input("i", ["batch", "n"], "int64"))
    return load(g.file(y=g.Reshape(g.Squeeze(found), [1, -1]) if guessed else found))


@pytest.mark.parametrize("guessed", [False, True])
def test_an_error_carries_its_sample(guessed):
    with pytest.raises(sr.ModelError, match="sample 2") as raised:
        lookup(guessed).map({"i": sr.asarray([[0, 1], [2], [3, 9], [1]])})
    assert raised.value.sample == 2
    assert pickle.loads(pickle.dumps(raised.value)).sample == 2

    with pytest.raises(sr.ModelError) as raised:
        lookup(guessed).run({"i": np.array([[9]])})
    assert raised.value.sample is None


def test_a_wrong_shape_and_a_failed_tile_carry_their_sample():
    g = Graph()
    model = load(g.file(y=g.Relu(g.input("x", ["batch", 2]))))
    with pytest.raises(sr.ModelError) as raised:
        model.map({"x": sr.asarray([[1, 2], [1, 2, 3]], "float32")})
    assert raised.value.sample == 1

    g = Graph()
    model = load(g.file(y=g.Gather(np.arange(4, dtype="f"), g.input("i", ["batch", 1, "n"], "int64"))))
    with pytest.raises(sr.ModelError, match="tile") as raised:
        model.map({"i": sr.asarray([[[0, 1, 2, 3]], [[0, 1, 2, 9]]])}, window=sr.Window(2))
    assert raised.value.sample == 1
