"""ATen nodes, against the PyTorch functions that they name."""

import io

import numpy as np
import pytest

import serrate as sr

torch = pytest.importorskip("torch")

from aten_cases import CASES, results_to_compare  # noqa: E402
from aten_graphs import AtenGraph, check_aten, file_of, floats, in_pytorch, indices, inputs_of, mask  # noqa: E402
from graphs import assert_same, load  # noqa: E402


def run(name, *arguments, outputs=1):
    return [np.asarray(y) for y in load(file_of(name, arguments, outputs)).run(inputs_of(arguments)).values()]


@pytest.mark.parametrize("case", CASES)
def test_functions_equal_pytorch(case):
    name, make_arguments, sizes = CASES[case]
    check_aten(name, make_arguments, sizes, results_to_compare(name))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "float16"])
def test_accumulating_works_in_every_type(dtype):
    def arguments(n):
        return indices(100, 4).astype(dtype), (indices(4, 3 * n),), indices(100, 3 * n).astype(dtype), True

    check_aten("index_put", arguments)


@pytest.mark.parametrize("index", [np.array([2, 0]), np.array(True), np.array(False)])
def test_what_only_numpy_indexing_takes(index):
    x, v = floats(4, 3), floats(1, 1, 1, 3)
    assert_same(run("index", x, (index,))[0], x[index])
    (y,) = run("index_put", x, (index,), v, False)
    x[index] = v
    assert_same(y, x)


def test_bytes_are_a_mask():
    x, rows = floats(6, 2), mask(6)
    assert_same(run("index", x, (rows.astype("uint8"),))[0], x[rows])


def test_bags_tell_their_sizes_and_where_their_maxima_are_from():
    arguments = floats(6, 3), np.array([4, 1, 5, 0, 2]), np.array([0, 3, 3]), False, 2, False, None, False
    for got, expected in zip(
        run("embedding_bag", *arguments, outputs=4), in_pytorch("embedding_bag", arguments), strict=True
    ):
        assert_same(got, expected)


class TestLinearAlgebra:
    @pytest.mark.parametrize("name", ["inverse", "linalg_inv"])
    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_inverses(self, name, dtype):
        check_aten(name, lambda n: (floats(2, n, n, dtype=dtype) + 4 * np.eye(n, dtype=dtype),), (5, 1, 0))

    @pytest.mark.parametrize("flags", [(True, True, False), (False, True, True), (True, False, False)])
    def test_triangular_systems(self, flags):
        upper, left, unit = flags
        a, b = floats(2, 1, 4, 4) + 4 * np.eye(4, dtype="f"), floats(3, *((4, 2) if left else (2, 4)))
        expected = torch.linalg.solve_triangular(
            torch.from_numpy(a), torch.from_numpy(b), upper=upper, left=left, unitriangular=unit
        )
        assert_same(run("linalg_solve_triangular", a, b, *flags)[0], expected.numpy(), 1e-4)

    @pytest.mark.parametrize("mode", [b"reduced", b"complete", b"r"])
    def test_qr(self, mode):
        check_aten("linalg_qr", lambda n: (floats(2, n, 3), mode), (5, 3, 2, 0), tolerance=1e-4, fold=np.abs)

    @pytest.mark.parametrize(
        ("name", "flags"), [("svd", (True, True)), ("svd", (True, False)), ("linalg_svd", (False, None))]
    )
    def test_svd(self, name, flags):
        check_aten(name, lambda n: (floats(2, n, 3), *flags), (5, 3, 2, 0), tolerance=1e-4, fold=np.abs)

    @pytest.mark.parametrize("shape", [(5, 3), (2, 6), (4, 4)])
    def test_complete_factors_are_orthogonal_even_without_full_rank(self, shape):
        x = floats(shape[0], 1, dtype="d") @ floats(1, shape[1], dtype="d")
        u, s, vt = run("linalg_svd", x, True, None, outputs=3)
        assert_same(u[:, : len(s)] * s @ vt[: len(s)], x, 1e-12)
        assert_same(u @ u.T, np.eye(shape[0]), 1e-12)
        assert_same(vt @ vt.T, np.eye(shape[1]), 1e-12)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "function"),
    [
        ("layer_norm", [floats(4), None], {"normalized_shape": [4], "eps": 0.5, "cudnn_enable": 1},
         lambda x, w, _: torch.layer_norm(x, [4], w, None, 0.5)),
        ("group_norm", [None, floats(6)], {"num_groups": 3, "eps": 0.5, "cudnn_enabled": 1},
         lambda x, _, b: torch.group_norm(x, 3, None, None, 0.5) + b[:, None]),
        ("cumsum", [], {"dim": 1}, lambda x: x.cumsum(1)),
        ("transpose", [], {"dim0": 0, "dim1": -1, "overload_name": "int"}, lambda x: x.transpose(0, -1)),
        ("unfold", [], {"dimension": 1, "size": 3, "step": 2}, lambda x: x.unfold(1, 3, 2)),
        ("index_fill", [np.array([3, 0]), np.array(2.0)], {"dim": 2}, lambda x, i, v: x.index_fill(2, i, v)),
        ("index_copy", [np.array([1]), floats(1, 6, 4)], {"dim": 0}, lambda x, i, v: x.index_copy(0, i, v)),
    ],
)  # fmt: skip
def test_hand_written_nodes_take_attributes(name, inputs, attributes, function):
    g, x = AtenGraph(9), floats(2, 6, 4)
    model = load(g.file(y=g.aten(name, g.input("x", ["n", 6, 4]), *inputs, domain="", **attributes)), strict=True)
    expected = function(*(a if a is None else torch.from_numpy(a) for a in [x, *inputs]))
    assert_same(model.run({"x": x})["y"], expected.numpy())


@pytest.mark.filterwarnings("ignore")
def test_an_export_of_nothing_but_aten_nodes():
    class Network(torch.nn.Module):
        def forward(self, x, i):
            y = (x * 0.1).clone().index_put((i, torch.arange(i.size(0))), x[:, 1:].median(), accumulate=True)
            u, s, _ = torch.linalg.svd(y.view(-1, 2, 2), full_matrices=False)
            return (
                y.cumsum(1).unfold(1, 2, 1),
                s,
                torch.linalg.det(u * u),
                torch.searchsorted(x.cummax(1)[0], y, side="right"),
            )

    file = io.BytesIO()
    torch.onnx.export(
        Network(), (torch.randn(3, 4), torch.tensor([0, 2])), file, dynamo=False, input_names=["x", "i"],
        dynamic_axes={"x": [0], "i": [0]}, operator_export_type=torch.onnx.OperatorExportTypes.ONNX_ATEN,
    )  # fmt: skip
    model = load(file.getvalue())
    for rows, count in [(5, 4), (2, 1)]:
        x, i = floats(rows, 4), indices(rows, count)
        results = model.run({"x": x, "i": i})
        for output, expected in zip(model.outputs, Network()(torch.from_numpy(x), torch.from_numpy(i)), strict=True):
            assert_same(results[output.name], expected.numpy(), 1e-4)


class TestOldExports:
    @staticmethod
    def flattened_write(version, *, listed=False, times=1):
        g = AtenGraph(11)
        both = [g.input("i", ["n", "a"], "int64"), g.input("j", ["b", "m"], "int64")]
        for _ in range(times):
            both = [g.aten("view", x, [-1]) if listed else g.Reshape(x, [-1]) for x in both]
        y = g.aten("index_put", g.input("x", [3, 3]), *([tuple(both)] if listed else both), 1.0, 0)
        model = g.proto(y=y)
        model.producer_name, model.producer_version = "pytorch", version
        inputs = {"x": np.zeros((3, 3), "f"), "i": np.array([[0], [1]]), "j": np.array([[1, 2]])}
        return np.asarray(load(model.SerializeToString(), strict=True).run(inputs)["y"]).sum()

    @pytest.mark.parametrize("listed", [False, True])
    @pytest.mark.parametrize(("version", "written"), [("1.8", 4), ("1.12.1", 4), ("1.13.1", 2), ("2.0.0+cpu", 2)])
    def test_flattening_is_undone_only_where_the_exporter_did_it(self, version, written, listed):
        assert self.flattened_write(version, listed=listed) == written

    def test_it_is_undone_one_level_only(self):
        assert self.flattened_write("1.8", times=2) == 2


class TestRepairs:
    @staticmethod
    def write(index=("n",), values=("n",), dtype="int64", accumulate=False):
        g = AtenGraph(11)
        x, i, v = g.input("x", [9]), g.input("i", index, dtype), g.input("v", values)
        return g.file(
            y=g.aten("index_put", x, i, v, g.input(*accumulate) if isinstance(accumulate, tuple) else accumulate)
        )

    @pytest.mark.parametrize(
        ("options", "word"),
        [
            ({"dtype": "float32"}, "whole"),
            ({"accumulate": np.array([1], "int32")}, "accumulate"),
            ({"accumulate": ("flag", [1], "int64")}, "accumulate"),
            ({"index": ["n", 1]}, "reshaped"),
            ({"index": [2, 3], "values": [3, 2]}, "reshaped"),
        ],
    )
    def test_each_is_listed_and_refused_when_strict(self, options, word):
        (repair,) = load(self.write(**options)).repairs
        assert word in repair
        with pytest.raises(sr.ModelError, match=word):
            load(self.write(**options), strict=True)

    @pytest.mark.parametrize(
        "options",
        [{"accumulate": 1}, {"dtype": "int32"}, {"values": ["m"]}, {"index": ["n", "m"], "values": ["m"]}],
    )
    def test_what_pytorch_takes_is_no_repair(self, options):
        assert load(self.write(**options), strict=True).repairs == []

    def test_several_indices_with_the_names_of_the_values_are_no_repair(self):
        g = AtenGraph(11)
        i, j = (g.input(name, ["n", "m"], "int64") for name in "ij")
        y = g.aten("index_put", g.input("x", [3, 3]), i, j, g.input("v", ["n", "m"]), False)
        assert load(g.file(y=y)).repairs == []

    def test_broadcasting_comes_before_reshaping(self):
        model = load(self.write(["a", "b"], ["c", "d"]))
        inputs = {"x": np.zeros(9, "f"), "i": np.arange(4).reshape(2, 2)}
        for v, expected in [([[1], [2]], [1, 1, 2, 2]), ([[1, 2, 3, 4]], [1, 2, 3, 4])]:
            assert model.run({**inputs, "v": np.array(v, "f")})["y"][:4].tolist() == expected
        with pytest.raises(sr.ModelError, match=r"\[1, 3\].*\[2, 2\]"):
            model.run({**inputs, "v": floats(1, 3)})

    def test_accumulate_may_wait_until_run_time(self):
        model = load(self.write(accumulate=("flag", [1], "int64")))
        inputs = {"x": np.ones(9, "f"), "i": np.array([0, 0]), "v": np.array([2, 3], "f")}
        assert [model.run({**inputs, "flag": np.array([flag])})["y"].tolist()[0] for flag in (0, 1)] == [3, 6]

    @pytest.mark.parametrize("index", [1.5, np.nan, np.inf, 1e30])
    def test_a_float_index_must_be_whole(self, index):
        with pytest.raises(sr.ModelError, match=r"ATen_0.*whole number"):
            load(self.write(dtype="float32")).run({"x": floats(9), "i": np.array([index], "f"), "v": floats(1)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("index_put", floats(4, 0), (np.array([4]),), floats(), False), "index 4 is out of range"),
        (("index_put", floats(4), (np.array([-(2**63)]),), floats(), False), "out of range"),
        (("index_put", floats(4), (indices(4, 2),), floats(3), False), "broadcast"),
        (("index", floats(4, 4), (indices(4, 2), indices(4, 3))), "broadcast"),
        (("index", floats(4, 4), (np.array([0]), np.array([-5]))), "index -5 is out of range for axis 1"),
        (("index", floats(4), (None, indices(4, 2))), "too many"),
        (("index", floats(4, 2), (mask(2, 4),)), "mask"),
        (("index_add", floats(4, 2), 0, indices(4, 3), floats(1, 2)), "expected values of shape"),
        (("index_add", floats(4), 1, indices(4, 3), floats(3)), "axis"),
        (("bincount", np.array([1, -1]), None, 0), "negative"),
        (("unfold", floats(2), 0, 3, 1), "window"),
        (("slice", floats(4), 0, 3, 0, -1), "step"),
        (("median", floats(0, 2), 0, False), "at least 1"),
        (("inverse", np.ones((2, 2))), "singular"),
        (("inverse", floats(2, 3)), "rows and columns"),
        (("svd", np.full((2, 2), np.nan)), "finite"),
        (("linalg_qr", floats(2, 2), b"thin"), "thin"),
        (("cumsum", floats(2), 0, 9), "type 9"),
        (("clone", floats(2), 0, 0), "at most 2 inputs"),
        (("index_put", floats(2)), "indices"),
        (("embedding_bag", floats(3, 2), np.array([0, 1]), np.array([0, 3])), "offsets"),
        (("embedding_bag", floats(3, 2), np.array([0, 1]), np.array([1])), "first offset"),
        (
            ("embedding_bag", floats(3, 2), np.array([0, 1]), np.array([0, 1]), 0, 0, 0, None, 1),
            "after the last offset",
        ),
        (("embedding_bag", floats(3, 2), np.array([3]), np.array([0])), "out of range"),
    ],
)
def test_bad_arguments_are_errors_that_name_the_node(call, message):
    with pytest.raises(sr.ModelError, match=rf"\(ATen\).*{message}"):
        run(*call)


def test_all_that_is_unsupported_is_listed_at_load():
    g = AtenGraph(9)
    x = g.aten("linalg_eig", g.aten("Placeholder", g.input("x", [2, 2])))
    with pytest.raises(sr.ModelError, match=r'(?s)Placeholder.*opset 11.*linalg_eig.*"step"'):
        load(g.file(y=g.aten("cumsum", x, dim=0, step=2)))
