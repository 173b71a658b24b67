"""Wrong arguments get an error that says what was expected and what came, and the model stays usable."""

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, load

IDS = sr.asarray([[1, 2, 3], [0]])
SCALE = np.ones((2, 2), "f")
GOOD = {"ids": IDS, "scale": SCALE}


@pytest.fixture(scope="module")
def model():
    g = Graph()
    rows = g.Gather(np.arange(8, dtype="f").reshape(4, 2), g.input("ids", ["batch", "n"], "int64"))
    return load(g.file(y=g.Mul(rows, g.Unsqueeze(g.input("scale", ["batch", 2]), [1]))))


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ({"ids": IDS}, {}, 'missing input "scale"; the model takes "ids", "scale"'),
        ({"idz": IDS, "scale": SCALE}, {}, 'no input "idz"; its inputs are "ids", "scale"'),
        ({**GOOD, "ids": IDS.astype("int32")}, {}, '"ids": expected int64, got int32'),
        ({**GOOD, "ids": np.array([["a"]])}, {}, 'input "ids"'),
        ({**GOOD, "ids": [1, 2]}, {}, r'"ids".*\[batch, n\].*rank 2 or 3, got rank 1'),
        ({**GOOD, "ids": 1}, {}, "got rank 0"),
        ({**GOOD, "ids": IDS[:1]}, {}, '"ids" has 1, and "scale" has 2'),
        (
            {**GOOD, "scale": [SCALE[0], SCALE[0, :1]]},
            {},
            r'"scale", sample 1: expected shape \[batch, 2\], got \(1, 1\)',
        ),
        ({**GOOD, "ids": [[[1]], [[1], [2, 3]]]}, {}, '"ids", sample 1'),
        ({**GOOD, "ids": [[0], [1, 4]]}, {}, r'"Gather_0" \(Gather\), sample 1: index 4 .* axis 0 of length 4'),
        ({**GOOD, "ids": [[-5], [1, 4]]}, {}, "sample 0: index -5"),
        (GOOD, {"outputs": ["z"]}, 'no output "z"; its outputs are "y"'),
        (GOOD, {"out_axes": {"z": 0}}, 'no output "z"'),
        (GOOD, {"out_axes": {"y": 3}}, "has no axis 3"),
        (GOOD, {"in_axes": {"idz": 0}}, 'no input "idz"'),
        (GOOD, {"in_axes": {"ids": 2}}, "axis 2 is out of range"),
        (GOOD, {"in_axes": {"ids": None}}, "rank 3, got rank 2"),
        (GOOD, {"shared": {"scale": SCALE}}, "both as a batch and as shared"),
        ({}, {"shared": {"ids": [[1]], "scale": SCALE}}, "at least one input that is a batch"),
    ],
)
def test_map_refuses(model, batches, options, message):
    with pytest.raises(sr.ModelError, match=message):
        model.map(batches, **options)
    assert model.map(GOOD)["y"].tolist() == [[[2, 3], [4, 5], [6, 7]], [[0, 1]]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (GOOD, '"ids".*map'),
        ({**GOOD, "ids": [1, 2]}, r"expected shape \[batch, n\], got \(2,\): rank 1 instead of 2"),
        ({**GOOD, "ids": [[1], [1], [1]]}, r'"Mul_2" \(Mul\): shapes \[3, 1, 2\] and \[2, 1, 2\] do not broadcast'),
    ],
)
def test_run_refuses(model, inputs, message):
    with pytest.raises(sr.ModelError, match=message):
        model.run(inputs)


def test_arguments_of_the_wrong_kind_are_type_errors(model):
    for call in (lambda: model.map(IDS), lambda: model.run({1: IDS}), lambda: model.map(GOOD, in_axes={"ids": "0"})):
        with pytest.raises(TypeError, match="expected"):
            call()
    with pytest.raises(TypeError, match="path or the bytes"):
        sr.Model(3)


@pytest.mark.parametrize("shape", [[2**40, 2**40], [2**45], [-1]])
def test_a_result_that_cannot_exist_is_an_error(shape):
    g = Graph()
    model = load(g.file(y=g.ConstantOfShape(g.input("shape", [len(shape)], "int64"))))
    with pytest.raises(sr.ModelError, match="ConstantOfShape"):
        model.run({"shape": shape})
    with pytest.raises(sr.ModelError, match="ConstantOfShape.*sample 0"):
        model.map({"shape": [shape]})


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Neg(g.Add(x, g.Concat(x, [1.0] * 2, axis=0))),
        lambda g, x: g.Reshape(x, [-1, 3]),
        lambda g, x: g.ConstantOfShape(g.Sub(g.Shape(x), [3])),
    ],
)
def test_a_value_of_which_only_the_shape_is_read_must_still_be_possible(build):
    g = Graph()
    model = load(g.file(y=g.Shape(build(g, g.input("x", ["n"])))))
    with pytest.raises(sr.ModelError, match="node"):
        model.run({"x": np.ones(2, "f")})
    with pytest.raises(sr.ModelError, match="sample 0"):
        model.map({"x": np.ones((1, 2), "f")}, in_axes={"x": None})


def test_a_failure_has_the_shapes_as_written_whatever_the_node_is_called():
    g = Graph()
    x, other = g.input("x", [1, 8, "h", "w"]), g.input("other", [1, 8, "p", "q"])
    weights = np.ones((16, 8, 3, 3), "f")
    y = g.Add(g.Conv(x, weights), g.Conv(other, weights))
    g.nodes[-1].name = "odd), sample 0: (name): "
    model = sr.Model(g.file(y=y))
    fits, misfit = np.ones((8, 5, 6), "f"), np.ones((8, 5, 7), "f")
    with pytest.raises(sr.ModelError, match=r"\(Add\), sample 1: .*1, 16, 3, 4.*1, 16, 3, 5"):
        model.map({"x": sr.stack([fits, fits]), "other": sr.stack([fits, misfit])})
    with pytest.raises(sr.ModelError, match=r"\(Add\): .*1, 16, 3, 4.*1, 16, 3, 5"):
        model.run({"x": fits[None], "other": misfit[None]})
