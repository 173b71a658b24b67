"""A result comes back on its sample's grid and with its record, in any format."""

import numpy as np
import pytest
from command_support import files_in, load_archive, random_floats, text_model

import serrate as sr

AFFINE = np.array([[0, -2.0, 0, 5], [1, 0, 0, 6], [0, 0, -3, 7], [0, 0, 0, 1]])
MOVES = ["--orient", "RAS", "--crop-foreground", "1", "--size", "12"]
VOLUMES = "(float[b, c, i, j, k] x) => (float[b, c, i, j, k] y)"


def patient(name, *shape, affine=AFFINE):
    return sr.asarray(np.abs(random_floats(*shape)) + 1, meta={"id": name}, affine=affine)


def assert_same(y, values, like):
    np.testing.assert_array_equal(y.numpy(), values, strict=True)
    np.testing.assert_allclose(y.affine, like.affine, atol=1e-9)
    assert dict(y.meta) == dict(like.meta)


@pytest.mark.parametrize("extension", ["npz", "safetensors"])
def test_steps_are_undone_and_each_sample_of_a_group_keeps_its_own_record(command, extension):
    samples = {
        "a": patient("p1", 2, 4, 5, 6),
        "b": patient("p2", 2, 5, 4, 3, affine=np.diag([-1.0, 2, 3, 1]))[None],
        "c": patient("p3", 2, 6, 5, 4),
        "d": sr.asarray(np.ones((2, 3, 4, 5), "f"), affine=np.eye(4)),
    }
    samples["c"].meta["age"] = 70
    for name, x in samples.items():
        sr.save(f"{name}.{extension}", x)
    command("run", text_model(VOLUMES + "{ y = Neg(x) }"), ".", "-o", "out", *MOVES)
    for name, x in samples.items():
        assert_same(sr.load(f"out/{name}.{extension}")["y"], -x.numpy(), x)


@pytest.mark.parametrize("flags", [[], ["--batch"]], ids=["on the model's batch axis", "saved batch"])
def test_each_scan_of_a_batch_is_restored_to_its_own_grid(command, flags):
    scans = [patient(f"p{k}", 2, 4, 5, 6, affine=AFFINE @ np.diag([(-1.0) ** k, 1, k + 1, 1])) for k in range(3)]
    sr.save("b.safetensors", sr.stack(scans))
    command("run", text_model(VOLUMES + "{ y = Neg(x) }"), "b.safetensors", "-o", "out", *MOVES, "--argmax", *flags)
    for x, y in zip(scans, sr.load("out/b.safetensors")["y"], strict=True):
        assert_same(y, x.numpy().argmin(0, keepdims=True).astype("u1"), x)


def test_a_plain_array_is_restored_and_stays_plain(command):
    x = np.pad(np.abs(random_floats(1, 3, 4, 5)) + 1, [(0, 0), (2, 1), (0, 3), (1, 1)])
    np.save("a.npy", x)
    np.savez("b.npz", x=x[None])
    model = text_model(VOLUMES + "{ y = Add(x, x) }")
    command("run", model, "a.npy", "b.npz", "-o", "out", "--crop-foreground", "--size", "8")
    np.testing.assert_array_equal(np.load("out/a.npy"), 2 * x, strict=True)
    assert list(load_archive("out/b.npz")) == ["y"]
    np.testing.assert_array_equal(load_archive("out/b.npz")["y"], 2 * x[None], strict=True)


def test_a_result_keeps_the_models_own_order_of_axes(command):
    x = patient("p", 3, 4, 5, 6)
    sr.save("a.npz", x)
    model = text_model(
        "(float[b, 3, i, j, k] x) => (float[b, i, j, k, 3] y) { y = Transpose<perm = [0, 2, 3, 4, 1]>(x) }"
    )
    command("run", model, "a.npz", "-o", "out", *MOVES, "--argmax")
    assert_same(sr.load("out/a.npz")["y"], x.numpy().argmax(0)[..., None].astype("u1"), x)


def test_the_labels_of_a_model_for_planes_are_restored(command):
    x = patient("p", 3, 4, 5, 1, affine=np.diag([-1.0, 1, 1, 1]))
    sr.save("a.nii", x)
    model = text_model("(float[b, 3, h, w] x) => (int64[b, h, w] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }")
    command("run", model, "a.nii", "-o", "out", "--orient", "RAS", "--size", "8,8,1")
    np.testing.assert_array_equal(np.load("out/a.npy"), x.numpy().argmax(0)[..., 0])


def test_only_this_jobs_steps_are_undone(command):
    x = sr.image.pad_or_crop(patient("p", 1, 9, 9, 9), 4)
    sr.save("a.npz", x)
    command("run", text_model(VOLUMES + "{ y = Neg(x) }"), "a.npz", "-o", "out", *MOVES)
    y = sr.load("out/a.npz")["y"]
    np.testing.assert_array_equal(y, -x.numpy())
    assert y.meta["source_shape"] == (9, 9, 9)


def test_a_result_left_on_the_models_grid_can_be_restored_later(command):
    x = patient("p", 1, 4, 5, 6)
    sr.save("a.npz", x)
    command("run", text_model(VOLUMES + "{ y = Neg(x) }"), "a.npz", "-o", "out", *MOVES, "--no-restore")
    y = sr.load("out/a.npz")["y"]
    assert (y.shape, y.meta["id"]) == ((1, 12, 12, 12), "p")
    np.testing.assert_array_equal(sr.image.restore(y), -x.numpy())


def test_samples_without_steps_keep_their_records_and_optional_inputs(command):
    model = text_model("(float[b, n] x, float k) => (float[b, n] y) <float k = {2}> { y = Mul(x, k) }")
    factors = {"a": None, "b": 10, "c": None, "d": 7}
    for name, k in factors.items():
        x = sr.asarray(np.ones(3, "f"), meta={name: "here"})
        sr.save(f"{name}.npz", {"x": x} if k is None else {"x": x, "k": sr.asarray(np.float64(k))})
    assert "warning" not in command("run", model, ".", "-o", "out").stderr
    for name, k in factors.items():
        y = sr.load(f"out/{name}.npz")["y"]
        assert (y.tolist(), dict(y.meta)) == ([k or 2] * 3, {name: "here"})
    sr.save("batch.npz", {"x": sr.asarray([[1.0], [1.0, 2.0]]), "k": sr.asarray([3.0, 4.0])})
    command("run", model, "batch.npz", "-o", "out", "--batch")
    assert sr.load("out/batch.npz")["y"].tolist() == [[3], [4, 8]]
    np.savez("lacking.npz", k=np.float32(1))
    assert 'expected the keys "x"' in command("run", model, "lacking.npz", "-o", "out", status=1).stderr
    assert "lacking.npz" not in files_in("out")
