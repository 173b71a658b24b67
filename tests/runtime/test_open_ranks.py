"""Inputs that declare no rank."""

import json
import pickle

import nibabel
import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, load, oracle

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((3, 4), np.float32)
KERNEL = rng.standard_normal((2, 3, 1, 1), np.float32)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def open_file(build):
    g = Graph()
    return g.file(y=build(g, g.input("x", None)))


DENSE = open_file(lambda g, x: g.Softmax(g.MatMul(x, WEIGHTS)))
CONVOLUTION = open_file(lambda g, x: g.Conv(x, KERNEL))


def test_each_call_has_its_own_rank():
    model, reference = pickle.loads(pickle.dumps(load(DENSE))), oracle(DENSE)
    for rank in [3, 1, 9, 2, 3, 5]:
        inputs = {"x": floats(*[2] * (rank - 1), 3)}
        assert_same(model.run(inputs)["y"], reference(inputs)["y"])
    with pytest.raises(sr.ModelError, match='"x" of rank 0'):
        model.run({"x": np.float32(1)})
    with pytest.raises(sr.ModelError, match='missing input "x"'):
        model.run({})


def test_it_is_a_repair_and_has_no_shape():
    model = load(DENSE)
    assert (model.inputs[0].shape, model.outputs[0].shape) == (None, None)
    assert ['"x" declares no rank' in repair for repair in model.repairs] == [True]
    assert "softmax" in str(model) and "softmax" in model.explain()
    with pytest.raises(sr.ModelError, match="declares no rank"):
        load(DENSE, strict=True)


def test_a_graph_that_no_rank_suits_fails_to_load():
    with pytest.raises(sr.ModelError, match=r"none from 0 to 8 suits.*float32 and int64"):
        load(open_file(lambda g, x: g.Add(x, 1)))


def test_inputs_may_need_different_ranks():
    g = Graph()
    file = g.file(y=g.Conv(*[g.input(name, None) for name in "xwb"]))
    model = load(file)
    assert [info.shape for info in model.inputs] == [None] * 3 and "Each call" in str(model)
    for kernel in [(2,), (2, 2)]:
        inputs = {"x": floats(1, 3, *[5] * len(kernel)), "w": floats(2, 3, *kernel), "b": floats(2)}
        assert_same(model.run(inputs)["y"], oracle(file)(inputs)["y"])


def test_a_guessed_rank_and_an_optional_input_may_come_on_top():
    g = Graph()
    weight = g.weight(2.0)
    model = load(g.file(y=g.Squeeze(g.Mul(g.input("x", None), g.input(weight, None)))))
    for shape in [(2, 1), (1, 3, 1), (2, 2)]:
        x = floats(*shape)
        assert_same(model.run({"x": x})["y"], (2 * x).squeeze())
        assert_same(model.run({"x": x, weight: x[None]})["y"], (x * x).squeeze())


def test_map_gives_a_sample_a_batch_axis_unless_told_or_unable_to():
    rank = load(open_file(lambda g, x: g.Mul(x, g.Cast(g.Size(g.Shape(x)), to=1))))
    batch = sr.asarray([[1, 1], [1]], "float32")
    assert rank.map({"x": batch})["y"].tolist() == [[2, 2], [2]]
    assert rank.map({"x": batch}, in_axes={"x": None})["y"].tolist() == [[1, 1], [1]]
    assert len(load(CONVOLUTION).map({"x": []})["y"]) == 0
    images = [floats(1, 3, n, 2) for n in (4, 2)]
    expected = [oracle(CONVOLUTION)({"x": image})["y"] for image in images]
    for index in (0, slice(None)):
        results = load(CONVOLUTION).map({"x": sr.stack([image[index] for image in images])})["y"]
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted[index])


@pytest.fixture
def on_model(command, tmp_path):
    def run(file, verb, *words):
        (tmp_path / "m.onnx").write_bytes(file)
        return command(verb, "m.onnx", *words).stdout

    return run


def test_the_command_takes_files_of_any_rank(tmp_path, on_model):
    assert json.loads(on_model(DENSE, "show", "--json", "--explain"))["inputs"][0]["shape"] is None
    arrays = {f"{k}.npy": floats(*shape, 3) for k, shape in enumerate([(), (2,), (1, 4), (5,), (2, 2)])}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    on_model(DENSE, "run", *arrays, "-o", "out", "--argmax")
    for name, array in arrays.items():
        assert np.array_equal(np.load(tmp_path / "out" / name).squeeze(), (array @ WEIGHTS).argmax(-1).squeeze())
    on_model(DENSE, "run", "4.npy", "-o", "batch", "--batch")
    assert_same(sr.load(next((tmp_path / "batch").glob("4*"))), oracle(DENSE)({"x": arrays["4.npy"]})["y"])


def test_the_command_adds_the_batch_axis_that_a_graph_needs(tmp_path, on_model):
    image, voxels = floats(3, 4, 5), floats(4, 5, 6)
    np.save(tmp_path / "a.npy", image)
    on_model(CONVOLUTION, "run", "a.npy", "-o", "out")
    assert_same(np.load(tmp_path / "out/a.npy"), oracle(CONVOLUTION)({"x": image[None]})["y"][0])
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 2, 3, 1])), tmp_path / "b.nii")
    on_model(open_file(lambda g, x: g.Neg(x)), "run", "b.nii", "-o", "out", "--window", "4")
    result = nibabel.load(tmp_path / "out/b.nii")
    assert np.allclose(result.get_fdata(), -voxels) and np.array_equal(result.affine, np.diag([1, 2, 3, 1]))
