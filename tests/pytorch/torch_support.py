"""What the tests of `serrate.torch` share. Without PyTorch, importing it skips them."""

import numpy as np
import pytest

import serrate as sr

torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
pytest.importorskip("torch.utils.checkpoint")
F = torch.nn.functional


def affine_of(index):
    return np.array([[0, 2, 0, 5 + index], [3, 0, 0.5, -7], [0, 0, -1 - index, 11], [0, 0, 0, 1.0]])


def scan(index, shape=(2, 4, 6, 8)):
    """One of Serrate's own tensors."""
    values = np.random.default_rng(index).random(shape, np.float32)
    return sr.asarray(values, meta={"id": f"p{index}"}, affine=affine_of(index))


def scans(count=3, shape=(2, 4, 6, 8)):
    batch = sr.stack([scan(index, shape) for index in range(count)])
    batch.meta["site"] = "north"
    return batch


def batch(count=3, shape=(2, 4, 6, 8)):
    return st.to_torch(scans(count, shape))


def plain(t):
    return t.as_subclass(torch.Tensor)


def ids(t):
    return np.asarray(t.meta["id"]).tolist()


def assert_same_record(got, expected):
    assert got.meta == expected.meta
    assert got.spatial_axes == expected.spatial_axes
    np.testing.assert_equal(got.affine, expected.affine)


def origin(number, shape=(2, 2, 2)):
    """A scan that is 1 in the channel of its number, and 0 in the others."""
    values = np.zeros((4, *shape), np.float32)
    values[number] = 1
    return st.to_torch(sr.asarray(values, meta={"id": number}, affine=affine_of(number)))


def origins(shape=(2, 2, 2)):
    return torch.stack([origin(number, shape) for number in range(4)])


def named_rows(t):
    """The rows of a batch of `origin` that have an id. A row with an id or an affine must hold that sample alone."""
    named = []
    for place, row in enumerate(t):
        sources = set(plain(row).flatten(1).any(1).nonzero().flatten().tolist())
        if "id" in getattr(row, "meta", ()):
            assert sources <= {row.meta["id"]}, f"row {place} has the id {row.meta['id']}, and data from {sources}"
            named.append(place)
        if getattr(row, "affine", None) is not None:
            # This element tells the samples' affines apart, and no slice changes it.
            assert all(row.affine[2, 2] == affine_of(source)[2, 2] for source in sources), f"row {place} is misplaced"
    return named
