"""Files that hold a whole batch."""

import json

import numpy as np
import pytest
from command_support import assert_close, encoder, expected, files_in, random_floats, random_ids, save_model, value
from onnx import helper

import serrate as sr


def batch_of_ids(lengths):
    return sr.stack([sr.asarray(random_ids(n).astype("i2"), meta={"id": f"s{k}"}) for k, n in enumerate(lengths)])


@pytest.mark.parametrize("name", ["b.safetensors", "b.npz"])
@pytest.mark.parametrize("with_batch_axis", [False, True])
def test_each_sample_of_a_batch_gets_its_own_result_and_records(command, name, with_batch_axis):
    model, ids = encoder(pooled=True, masked=True), batch_of_ids([3, 1, 7])
    inputs = {"ids": ids, "mask": sr.ones_like(ids[..., None], "float32")}
    sr.save(name, {key: x[:, None] if with_batch_axis else x for key, x in inputs.items()})
    command("run", model, name, "-o", "out", "--batch")
    results = sr.load(f"out/{name}")
    assert list(results) == ["hidden", "pooled"]
    for k, row in enumerate(ids):
        alone = expected(model, ids=row.numpy().astype("i8")[None], mask=np.ones((1, len(row), 1), "f"))
        for key, y in results.items():
            assert_close(y[k].numpy(), alone[key] if with_batch_axis else alone[key][0])
            assert y[k].meta["id"] == f"s{k}"


def test_a_lone_batch_may_be_empty(command):
    sr.save("b.safetensors", batch_of_ids([2, 3])[:0])
    command("run", encoder(), "b.safetensors", "-o", "out", "--batch")
    assert sr.load("out/b.safetensors")["hidden"].shape == (0, None, 4)


def test_steps_apply_to_each_scan_of_a_batch_as_to_its_own_file(command):
    shape = ["batch", 2, "i", "j", "k"]
    model = save_model([helper.make_node("Neg", ["x"], ["y"])], [value("x", "f", shape)], [value("y", "f", shape)])
    for k in range(2):
        sr.save(f"{k}.nii", sr.asarray(random_floats(2, 4 + k, 5, 3), affine=np.diag([-1.0, 2 + k, 1, 1])))
    sr.save("b.safetensors", sr.stack([sr.load("0.nii"), sr.load("1.nii")]))
    flags = ["-o", "out", "--orient", "RAS", "--spacing", "1", "--argmax"]
    command("run", model, "0.nii", "1.nii", *flags)
    command("run", model, "b.safetensors", "--batch", *flags)
    for k, labels in enumerate(sr.load("out/b.safetensors")["y"]):
        assert labels.tolist() == sr.load(f"out/{k}.nii").tolist()
        np.testing.assert_allclose(labels.affine, np.diag([-1.0, 2 + k, 1, 1]))


def test_a_bad_batch_names_its_fault_and_the_others_go_on(command):
    sr.save("good.npz", batch_of_ids([2, 3]))
    sr.save("range.npz", [[1], [2, 999]])
    sr.save("rank.npz", [1, 2])
    errors = command("run", encoder(), "range.npz", "rank.npz", "good.npz", "-o", "out", "--batch", status=1).stderr
    assert "sample 1" in errors and "rank.npz: input" in errors
    assert files_in("out") == ["good.npz"]
    assert "--batch" in command("run", encoder(), "good.npz", "-o", "out", status=1).stderr
    assert (
        "--channels"
        in command("run", encoder(), "good.npz", "-o", "out", "--batch", "--channels", "a,b", status=2).stderr
    )


def test_show_describes_a_ragged_batch(command):
    scans = sr.stack([sr.asarray(np.zeros((2, 2, 2)), affine=np.eye(4)), np.zeros((3, 2, 2))])
    sr.save("b.safetensors", {"ids": batch_of_ids([3, 1, 7]), "scans": scans})
    text = command("show", "b.safetensors").stdout
    assert "ids: int16 (3, None)" in text and "axis 1: 1 to 7" in text and "'s2'" in text
    shown = json.loads(command("show", "b.safetensors", "--json").stdout)["tensors"]
    assert shown["ids"] == {
        "dtype": "int16",
        "shape": [3, None],
        "lengths": {"1": [1, 7]},
        "meta": {"id": ["s0", "s1", "s2"]},
    }
    assert shown["scans"]["affine"][0] == np.eye(4).tolist()
