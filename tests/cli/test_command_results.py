"""What `serrate run` computes from each kind of sample."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command_support import (
    VOCABULARY,
    assert_close,
    assert_hidden,
    encoder,
    expected,
    files_in,
    identity,
    load_archive,
    random_floats,
    random_ids,
    save_model,
    save_samples,
    value,
)
from onnx import TensorProto, helper


@pytest.mark.parametrize("threads", ["1", "3"])
def test_each_result_is_the_models_on_that_sample_alone(command, threads):
    model = encoder()
    samples = {f"{number:03}": random_ids(1 + number * 7 % 40) for number in range(300)}
    save_samples("in", **samples)
    result = command("run", model, "in", "-o", "out", "--threads", threads)
    assert (result.stdout, result.stderr) == ("", "serrate: saved 300 results in out\n")
    for name, ids in samples.items():
        assert_hidden(model, f"out/{name}.npy", ids)


def test_a_result_has_the_batch_axis_if_its_sample_has(command):
    model = encoder()
    ids = random_ids(6)
    samples = {"a": ids, "b": ids[None], "c": ids.reshape(2, 3), "d": ids[:1], "e": ids[None, :1], "f": ids[:0]}
    save_samples("in", **samples)
    command("run", model, "in", "-o", "out")
    for name, sample in samples.items():
        hidden = expected(model, ids=np.atleast_2d(sample))["hidden"]
        assert_close(np.load(f"out/{name}.npy"), hidden if sample.ndim == 2 else hidden[0])


def test_the_batch_axis_is_found_whatever_the_lengths_are_called(command):
    inputs = [value("a", "f4", ["i", "j"]), value("b", "f4", ["k", "l"])]
    model = save_model([helper.make_node("Add", ["a", "b"], ["y"])], inputs, [value("y", "f4", ["m", "n"])])
    np.savez("sample.npz", a=np.ones(5, "f"), b=np.ones(5, "f"))
    command("run", model, "sample.npz", "-o", "out")
    assert load_archive("out/sample.npz")["y"].tolist() == [2] * 5


def test_a_model_without_a_batch_axis_takes_each_sample_whole(command):
    nodes = [helper.make_node("Softmax", ["points"], ["shares"], axis=0)]
    model = save_model(nodes, [value("points", "f4", ["n", 3])], [value("shares", "f4", ["n", 3])])
    samples = {f"cloud{number}": random_floats(count, 3) for number, count in enumerate([5, 1, 9, 1, 2])}
    save_samples("in", **samples)
    command("run", model, "in", "-o", "out")
    for name, points in samples.items():
        assert_close(np.load(f"out/{name}.npy"), expected(model, points=points)["shares"])


def test_outputs_that_do_not_start_with_the_batch_axis_stay_whole(command):
    nodes = [
        helper.make_node("Transpose", ["x"], ["turned"]),
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Tanh", ["x"], ["same"]),
    ]
    outputs = [value("turned", "f4", ["n", 1]), value("mean", "f4", []), value("same", "f4", [1, "n"])]
    model = save_model(nodes, [value("x", "f4", [1, "n"])], outputs)
    samples = {"a": random_floats(4), "b": random_floats(1), "c": random_floats(3)}
    save_samples("in", **samples)
    command("run", model, "in", "-o", "out")
    for name, x in samples.items():
        actual, desired = load_archive(f"out/{name}.npz"), expected(model, x=x[None])
        assert_close(actual["turned"], desired["turned"])
        assert_close(actual["mean"], desired["mean"])
        assert_close(actual["same"], desired["same"][0])


def test_the_keys_of_an_archive_name_the_inputs_and_outputs(command):
    model = encoder(masked=True)
    ids, mask = random_ids(5), random_floats(5, 1)
    for name in "ab":
        np.savez_compressed(f"{name}.npz", mask=mask, ids=ids, note="not an input")
    result = command("run", model, "a.npz", "b.npz", "-o", "out")
    assert result.stderr.count('ignoring "note"') == 1
    archive = load_archive("out/b.npz")
    assert list(archive) == ["hidden"]
    assert_close(archive["hidden"], expected(model, ids=ids[None], mask=mask[None])["hidden"][0])


def test_several_outputs_make_an_archive_unless_one_is_chosen(command):
    model = encoder(pooled=True)
    ids = random_ids(5)[None]
    save_samples("in", a=ids)
    desired = expected(model, ids=ids)
    command("run", model, "in", "-o", "all")
    command("run", "--outputs", "pooled", model, "in", "-o", "one")
    command("run", model, "--outputs", "pooled,hidden", "in", "-o", "both")
    assert (files_in("all"), files_in("one")) == (["a.npz"], ["a.npy"])
    assert list(load_archive("both/a.npz")) == ["pooled", "hidden"]
    assert_close(np.load("one/a.npy"), desired["pooled"])
    for name in ["hidden", "pooled"]:
        assert_close(load_archive("all/a.npz")[name], desired[name])


def test_precision_reaches_the_model(command):
    x, weights = random_floats(40, 64), random_floats(64, 48)
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = save_model([node], [value("x", "f4", ["n", 64])], [value("y", "f4", ["n", 48])], {"w": weights})
    save_samples("in", a=x, b=x)
    Path("job").write_text("precision = bfloat16")

    lacking = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    for arguments in [["run", model, "in", "-o", "out"], ["bench", model, "in"]]:
        assert command(*arguments, "--precision", "bfloat16", env=lacking).stderr.count("runs in float32") == 1
    np.testing.assert_allclose(np.load("out/a.npy"), x @ weights, atol=1e-4)

    emulating = os.environ | {"SERRATE_EMULATE_BFLOAT16": "1"}
    assert "warning" not in command("run", model, "in", "-o", "out", "--config", "job", env=emulating).stderr
    x, weights = (factor.astype(ml_dtypes.bfloat16).astype(np.float32) for factor in (x, weights))
    np.testing.assert_allclose(np.load("out/a.npy"), x @ weights, atol=1e-4)


def test_a_bfloat16_output_is_saved_as_float32(command):
    nodes = [helper.make_node("Cast", ["x"], ["y"], to=TensorProto.BFLOAT16)]
    model = save_model(nodes, [value("x", "f4", ["n"])], [value("y", ml_dtypes.bfloat16, ["n"])])
    save_samples("in", a=random_floats(9))
    command("run", model, "in", "-o", "out")
    assert_close(np.load("out/a.npy"), random_floats(9).astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.parametrize(
    ("sample", "dtype"),
    [
        (np.array([-5, 7], ">i4"), "i8"),
        (np.array([2**63 - 1], "u8"), "i8"),
        (np.array([-(2**31), 2**31 - 1]), "i4"),
        (np.array([0, 1]), "?"),
        (np.array([True, False]), "i8"),
        (np.array([0.1, np.inf, np.nan, 3e38]), "f4"),
        (np.array([-(2**24), 255]), "f4"),
        (np.array([]), "i8"),
        (np.array([1.0, 0.0, -(2.0**53)]), "i8"),
        (np.ones(2), "?"),
    ],
    ids=str,
)
def test_a_sample_is_converted_where_its_values_survive(command, sample, dtype):
    save_samples("in", a=sample)
    command("run", identity(dtype), "in", "-o", "out")
    np.testing.assert_array_equal(np.load("out/a.npy"), sample.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("sample", "dtype", "message"),
    [
        (np.array([1.0], "f4"), "i8", "expected int64, got float32"),
        (np.array([1.0, 1.5]), "i8", "not whole numbers"),
        (np.array([np.nan]), "i8", "not whole numbers"),
        (np.array([np.inf]), "u1", "not whole numbers"),
        (np.array([0.5]), "?", "not whole numbers"),
        (np.array([2.0**63]), "i8", "9223372036854775808"),
        (np.array([2**63], "u8"), "i8", "9223372036854775808"),
        (np.array([0, -(2**31) - 1]), "i4", "-2147483649"),
        (np.array([2]), "?", "expected bool, got int64"),
        (np.array([2**24 + 1]), "f4", "16777217"),
        (np.array([1e39]), "f4", "expected float32, got float64"),
    ],
    ids=str,
)
def test_a_conversion_that_would_change_values_is_refused(command, sample, dtype, message):
    save_samples("in", a=sample)
    assert message in command("run", identity(dtype), "in", "-o", "out", status=1).stderr
    assert files_in("out") == []


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_may_lie_in_any_order_of_axes_and_of_bytes(command, save):
    x = random_floats(3, 5)
    forms = {
        f"{order} {dtype}": x.astype(dtype, order=order) for order in "CF" for dtype in ["<f4", ">f4", "<f8", ">f8"]
    }
    save_samples("Données d'été", **forms)
    for name, array in forms.items():
        with open(f"Données d'été/{name}.NPZ", "wb") as file:
            save(file, x=array)
    command("run", identity("f4"), "Données d'été", "-o", "結 果")
    for name in forms:
        np.testing.assert_array_equal(np.load(f"結 果/{name}.npy"), x, strict=True)
        np.testing.assert_array_equal(load_archive(f"結 果/{name}.NPZ")["y"], x, strict=True)


def test_bad_samples_are_named_and_the_rest_go_on(command, tmp_path):
    model = encoder()
    good = {name: random_ids(length) for length, name in enumerate("acegik", 1)}
    save_samples("in", **good, b=[3, VOCABULARY], d=np.zeros((1, 2, 3), int), f=["text"])
    (tmp_path / "in/h.npy").write_bytes((tmp_path / "in/k.npy").read_bytes()[:-4])
    np.savez("in/j.npz", idz=random_ids(2))
    lines = command("run", model, "in", "-o", "out", status=1).stderr.splitlines()
    causes = {
        "b.npy": f"{VOCABULARY} is out of range",
        "d.npy": "expected rank 2, or 1 without the batch axis, got shape (1, 2, 3)",
        "f.npy": "string",
        "h.npy": "cut off",
        "j.npz": 'expected the keys "ids", got "idz"',
    }
    for name, cause in causes.items():
        assert [cause in line for line in lines if f"in/{name}" in line] == [True], lines
    assert lines[len(causes) :] == ["serrate: saved 6 results in out, 5 failed"]
    assert files_in("out") == [f"{name}.npy" for name in good]
    for name, ids in good.items():
        assert_hidden(model, f"out/{name}.npy", ids)


def test_one_array_cannot_feed_several_inputs(command):
    save_samples("in", a=random_ids(3))
    assert 'keys "ids", "mask"' in command("run", encoder(masked=True), "in", "-o", "out", status=1).stderr
