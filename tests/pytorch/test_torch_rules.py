"""What PyTorch's operations do to metadata. Serrate's own tensor is the oracle where it has the operation."""

import numpy as np
import pytest
from torch_support import F, assert_same_record, batch, ids, plain, scan, scans, st, torch

import serrate as sr

MASK = np.array([True, False, True])
ALIKE = {
    "slice": lambda x: x[1:, :, ::2, 1:-1],
    "integer": lambda x: x[-1, None, ..., 2],
    "list": lambda x: x[[2, 0, 2]],
    "mask": lambda x: x[MASK],
    "arrays": lambda x: x[np.array([2, 0]), :, np.array([1, 1])],
    "empty": lambda x: x[:0],
    "permute": lambda x: x.permute(4, 0, 2, 1, 3),
    "transpose": lambda x: x.transpose(0, -1),
    "flip": lambda x: x.flip((0, 3)),
    "roll samples": lambda x: x.roll(1, 0),
    "roll voxels": lambda x: x.roll(1, 2),
    "merge": lambda x: x.flatten(0, 1),
    "merge and split": lambda x: x.reshape(6, -1).reshape(3, 2, -1),
    "unflatten": lambda x: x.flatten(0, 1).unflatten(0, (3, 2)),
    "squeeze": lambda x: x[:1].squeeze(0),
    "unbind": lambda x: x.unbind(0)[1],
    "iterate": lambda x: list(x)[2],
    "elementwise": lambda x: (2 * x - 1) ** 2 / (x + 1) > -x,
    "clash": lambda x: x[..., 0, 0, 0].reshape(6) + x[..., 0, 0, 0].reshape(6).flip(0),
    "broadcast": lambda x: x * x[:, :1, :1],
    "sum channels": lambda x: x.sum(1),
    "sum samples": lambda x: x.sum(0),
    "mean voxels": lambda x: x.mean(axis=(2, 3), keepdims=True),
    "argmax": lambda x: x.argmax(1),
    "matmul": lambda x: x.reshape(3, 8, -1) @ x.reshape(3, -1, 8),
}


@pytest.mark.parametrize("name", ALIKE)
def test_an_operation_gives_what_serrates_own_does(name):
    got, expected = ALIKE[name](batch()), ALIKE[name](scans())
    assert type(got) is st.Tensor
    np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5)
    assert_same_record(got, expected)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_joining_gives_what_serrates_own_does(axis):
    t, x = batch(), scans()
    assert_same_record(torch.cat([t, t * 2], axis), sr.concat([x, x], axis))
    assert_same_record(torch.stack(t.unbind(), axis=axis), sr.stack(x.unbind(), axis))
    assert_same_record(torch.cat([plain(t), t], axis), sr.concat([x.numpy(), x], axis))


KEEPING = {
    "to": lambda t: t.to("meta", torch.float16),
    "to another's type": lambda t: t.to(t.flip(0).double()),
    "detach": lambda t: t.detach(),
    "data": lambda t: t.data,
    "clone": lambda t: t.clone(memory_format=torch.channels_last_3d),
    "like": torch.zeros_like,
    "where": lambda t: torch.where(t > 0.5, t, 0),
    "reflected": lambda t: 2**t + 1 / t - (3 - t) % 2,
    "norms": lambda t: F.group_norm(F.instance_norm(F.batch_norm(t, None, None, training=True)), 2),
    "layer norm": lambda t: F.layer_norm(t, (8,)).softmax(1),
    "linear": lambda t: torch.nn.Linear(2, 5)(t.movedim(1, -1)).movedim(-1, 1),
    "einsum": lambda t: torch.einsum("bc...,dc->bd...", t, torch.ones(5, 2)),
    "split": lambda t: t.chunk(2, 1)[1],
    "largest": lambda t: t.max(1, keepdim=True).indices,
    "gate": lambda t: t * F.adaptive_avg_pool3d(t, 1).sigmoid(),
    "repeat": lambda t: t.repeat(1, 3, 1, 1, 1),
    "one hot": lambda t: F.one_hot(t.argmax(1), 2).permute(0, 4, 1, 2, 3),
    "loss": lambda t: F.cross_entropy(t, t.argmax(1), reduction="none")[:, None],
    "checkpoint": lambda t: torch.utils.checkpoint.checkpoint(torch.sin, t.requires_grad_(), use_reentrant=False),
}


@pytest.mark.parametrize("name", KEEPING)
def test_an_operation_keeps_samples_and_grid(name):

    assert_same_record(KEEPING[name](batch()), scans())


def test_sequence_layers_keep_the_samples():
    tokens = st.to_torch(sr.stack([sr.asarray([1, 2, 3], meta={"id": name}) for name in "abc"]))
    x = torch.nn.Embedding(4, 6)(tokens)
    assert ids(torch.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()(x)) == ["a", "b", "c"]
    assert ids(F.scaled_dot_product_attention(x, x, x)) == ["a", "b", "c"]
    output, (state, _) = torch.nn.LSTM(6, 3, 3, batch_first=True)(x)
    assert (output.meta.axes("id"), state.meta.axes("id"), ids(state)) == ((0,), (1,), ["a", "b", "c"])


@pytest.mark.parametrize("seed", range(4))
def test_random_indices_read_and_write_as_in_pytorch(seed):
    """Unlike in NumPy, an integer has no say in where the axes of arrays go."""
    random = np.random.default_rng(seed)
    coordinates = torch.from_numpy(np.indices((3,) * 4))
    choices = [1, -1, slice(None), slice(1, 3), None, ..., [2, 0, 1], torch.tensor(2), torch.tensor([[0], [2], [1]])]
    choices += [torch.tensor([True, True, True]), np.array([1, 1, 0])]
    for _ in range(150):
        key = tuple(choices[choice] for choice in random.integers(len(choices), size=random.integers(1, 5)))
        if sum(item is ... for item in key) > 1:
            continue
        axis = int(random.integers(4))
        t = st.to_torch(coordinates[axis].clone())
        t.meta.set("at", [0, 1, 2], axis=axis)
        part = t[key]
        shape = [length if number in part.meta.axes("at") else 1 for number, length in enumerate(part.shape)]
        assert np.all(np.reshape(part.meta["at"], shape) == part.numpy()), key
        t[key] = part.clone()
        assert t.meta["at"].tolist() == [0, 1, 2], key


def test_an_operation_without_a_rule_drops_columns_and_is_named():
    t = torch.fft.fft(batch(), dim=0).abs()[1:] + 1
    assert dict(t.meta) == {"site": "north"}
    assert (t.affine, t.meta.get("id")) == (None, None)
    for ask in (t.meta.__getitem__, t.meta.axes, t.meta.pop):
        with pytest.raises(KeyError, match='"id" was dropped by fft'):
            ask("id")
    with pytest.raises(KeyError, match="^'age'$"):
        t.meta["age"]
    t.meta = batch()[1:].meta
    assert ids(t) == ["p1", "p2"]


def test_a_reduction_and_a_clash_are_named_too():
    with pytest.raises(KeyError, match="dropped by sum"):
        batch().sum(0).relu().meta["id"]
    with pytest.raises(KeyError, match="dropped by mul"):
        (batch(2) * batch(2).flip(0)).meta["id"]


def test_samples_that_may_have_moved_take_no_other_record():
    t = batch()
    unknown = torch.fft.fftshift(t, dim=0)
    assert "id" not in (unknown + t[0]).meta
    assert "id" not in t.clone().copy_(unknown).meta


def test_different_grids_drop_the_affine_but_stop_nothing():
    t = batch()
    for result in (t + t.flip(2), torch.cat([t, t.flip(2)], 1), t.clone().add_(t.flip(2))):
        assert (result.affine, ids(result)) == (None, ["p0", "p1", "p2"])


def test_branches_that_meet_again_keep_only_what_they_agree_on():
    t, x = batch(), scans()
    for one in (t, x):
        one.meta.set("channel", ["u", "v"], axis=1)
    assert_same_record(t * t.amax(-1, True).transpose(2, 2), x * x.max(-1, keepdims=True))
    assert_same_record(t[:1] + t[:1].relu()[:] + torch.ones(3, 1, 1, 1, 1), x[:1] + np.ones((3, 1, 1, 1, 1)))
    for axis in (0, 1, 2):
        assert_same_record(torch.cat([t, t[:, :, :]], axis), sr.concat([x, x], axis))
    assert_same_record(torch.cat([t[:0], t], 0), x)


def test_an_index_without_values_drops_columns():
    t = batch().to("meta")
    assert ids(t[[2, 0]][1:]) == ["p0"]
    with pytest.raises(KeyError, match="__getitem__"):
        t[torch.empty(2, dtype=torch.long, device="meta")].meta["id"]


def test_editing_a_result_leaves_its_source():
    t = batch()
    for result in (t.clone(), t + 0, t[:], t.view(t.shape), t.detach(), *t.max(1), st.to_torch(t)):
        assert "note" not in result.meta
        result.meta["note"] = 1
        result.affine = None
    assert_same_record(t, scans())


def test_metadata_is_checked_against_the_shape():
    t = batch()
    with pytest.raises(ValueError, match="3 values along axis 0, whose length is 2"):
        t[1:].meta = t.meta
    with pytest.raises(ValueError, match="2 values"):
        t.meta.set("age", [1, 2])
    t.affine = torch.eye(4)
    assert t.affine.tolist() == np.eye(4).tolist()


WRITES = {
    "item": lambda t, other: t.__setitem__(1, other[2]),
    "part": lambda t, other: t.__setitem__((slice(1, 2), 0), other[2:, 1]),
    "mask": lambda t, other: t.__setitem__(torch.tensor([False, True, False]), other[2]),
    "copy": lambda t, other: t.copy_(other[[0, 2, 2]]),
    "index_put": lambda t, other: t.index_put_((torch.tensor([1]),), other[2]),
    "index_copy": lambda t, other: t.index_copy_(0, torch.tensor([1]), other[2:]),
    "scatter": lambda t, other: t.scatter_(0, torch.ones(1, 2, 4, 6, 8, dtype=torch.long), other[2:]),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_sample_that_is_written_over_loses_its_record(name):
    t, other = batch(), batch()
    other.meta["extra"] = 1
    WRITES[name](t, other)
    assert ids(t) == ["p0", None, "p2"]
    assert t[1].affine is None
    assert set(t.meta) == {"id", "site"}
    if name != "scatter":
        assert_same_record(t[2], scans()[2])


def test_writing_plain_values_keeps_the_record():
    t = batch()
    t[t > 0.5] = 0
    t[1] = torch.ones(8)
    t[2] += 1
    t.clamp_(0, 1).zero_().uniform_()
    F.relu(t, inplace=True)
    assert_same_record(t, scans())


def test_an_operation_in_place_follows_its_twin():
    t = batch()
    meta = t.meta
    assert t.transpose_(0, 1).unsqueeze_(0) is t
    assert meta.axes("id") == (2,)
    t = batch(2)
    t += batch(2).flip(0)
    with pytest.raises(KeyError, match="add_"):
        t.meta["id"]


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.set_(plain(t).flip(0)),
        lambda t: t.as_strided_(t.shape, (0, 1, 1, 1, 1)),
        lambda t: t.resize_(2, 3),
        lambda t: setattr(t, "data", plain(t).flip(0)),
        lambda t: torch.ops.aten.copy_.default(t, t.flip(0)),
        lambda t: torch.neg(plain(t).flip(0), out=t),
    ],
)
def test_replacing_the_values_leaves_nothing_stale(change):
    t = batch()
    change(t)
    assert ("id" in t.meta, t.affine) == (False, None)


def test_out_takes_the_results_record():
    t, out = batch(), batch()
    assert torch.mul(t.flip(0), 2, out=out) is out
    assert ids(out) == ["p2", "p1", "p0"]
    buffer = torch.empty(t.shape)
    stacked = torch.stack(t.unbind(), out=buffer)
    assert stacked is buffer
    assert ids(stacked) == ["p0", "p1", "p2"]


def test_plain_tensors_of_others_stay_plain():
    t, other = batch().requires_grad_(), torch.ones(3, 2, 4, 6, 8)
    other.type_as(t), torch.broadcast_tensors(other, t), t.detach().add_(other)
    t.sum().backward()
    assert {type(other), type(t.grad), type(t.new_zeros(3))} == {torch.Tensor}
    assert t.is_leaf
    assert type((t * 2).grad_fn).__name__ == "MulBackward0"


def test_pinning_keeps_the_record():
    class Pinning(torch.utils._python_dispatch.TorchDispatchMode):
        """Stands in for the driver."""

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "pin" not in func.__name__:
                return func(*args, **kwargs or {})
            return False if "is_pinned" in func.__name__ else args[0].clone()

    t, x = batch(), scan(0)
    with Pinning():
        pinned = torch.utils.data._utils.pin_memory.pin_memory({"t": t, "x": x})
    assert pinned["t"].data_ptr() != t.data_ptr()
    assert pinned["x"] is x
    assert_same_record(pinned["t"], t)


def test_a_list_of_outputs_takes_the_records_of_its_parts():
    first, second = batch(2).unbind()
    assert torch.unbind_copy(batch(2).flip(0), out=[first, second]) is None
    assert (first.meta["id"], second.meta["id"]) == ("p1", "p0")


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1], lambda x: x[:1], lambda x: x.permute(1, 2, 0, 3, 4)])
def test_branches_of_one_tensor_meet_as_in_serrates_own(view):
    x = view(scans())
    t = st.to_torch(x)
    for axis in range(x.ndim):
        first = (*[slice(None)] * axis, slice(1))
        assert_same_record(torch.cat([t, t * 2, t[first]], axis), sr.concat([x, x * 2, x[first]], axis))
        assert_same_record(torch.cat([t, t], axis), sr.concat([x, x], axis))
        assert_same_record(t.sum(axis, True) * t, x.sum(axis, keepdims=True) * x)
        assert_same_record(t[first] * torch.ones(x.shape), x[first] * np.ones(x.shape))


@pytest.mark.parametrize("write", [lambda u, v: setattr(u, "real", v), lambda u, v: u.module_load(v)])
def test_writes_that_pytorch_does_not_announce_drop_the_record(write):
    samples = [sr.torch.to_torch(sr.asarray([float(k)], meta={"id": k})) for k in range(2)]
    batch = torch.stack(samples)
    write(batch, batch.flip(0))
    assert batch.tolist() == [[1], [0]]
    assert "id" not in batch[0].meta


@pytest.mark.parametrize(
    ("positional", "named"),
    [
        (lambda x: x.transpose(1, -1), lambda x: torch.transpose(dim1=-1, dim0=1, input=x)),
        (lambda x: x.sum((1,)), lambda x: torch.sum(input=x, dim=1)),
        (lambda x: x.sum(1, True), lambda x: x.sum(axis=np.int64(1), keepdims=True)),
        (lambda x: torch.cat([x, x], 1), lambda x: torch.cat(dim=1, tensors=(x, torch.empty(0), x))),
        (lambda x: x.reshape(6, -1), lambda x: torch.reshape(shape=(6, -1), input=x)),
        (lambda x: x * x[:, :1], lambda x: torch.mul(other=x[:, :1], input=x)),
        (lambda x: x @ torch.ones(8, 3), lambda x: F.linear(weight=torch.ones(3, 8), input=x)),
    ],
)
def test_named_arguments_count_as_positional_ones_do(positional, named):
    assert "id" in positional(batch()).meta
    assert_same_record(named(batch()), positional(batch()))


def test_the_rows_of_a_weight_become_the_last_axis_of_a_linear_layer():
    weight, bias = st.to_torch(np.ones((2, 8), "f")), st.to_torch(np.ones(2, "f"))
    weight.meta.set("label", ["cat", "dog"])
    bias.meta["run"] = 7
    y = F.linear(batch(), weight, bias)
    assert y[1, ..., 1].meta == {"id": "p1", "site": "north", "label": "dog", "run": 7}
