"""Random tensors with every kind of metadata, and what it means for one to come back whole."""

import ml_dtypes
import numpy as np

import serrate as sr
from nested_lists import map_lists, random_view

TYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]
VALUES = [
    None,
    True,
    -(2**63),
    2**70,
    1.0,
    float("nan"),
    -float("inf"),
    "",
    'caf\xe9 "\0\n',
    "not UTF-8: \udcff",
    np.float32(1.5),
    np.array(2, "u1"),
    np.arange(300.0).reshape(3, 100),
    np.zeros((0, 2), "i2"),
    np.ones(2, ml_dtypes.bfloat16),
    np.array(["ab", "c"]),
    np.array([[1], "x"], object),
    np.datetime64("2020-02-29"),
    [1, (2.5, [])],
    {"$tuple": 1, 3: None},
    {"tags": {"a": ()}},
]
COLUMNS = [
    lambda k: k,
    lambda k: k / 2,
    lambda k: k % 3 == 0,
    lambda k: f"sample {k}",
    lambda k: None if k % 2 else k,
    lambda k: np.int16(k),
    lambda k: np.full((2, 3), k, "f"),
    lambda k: None if k % 2 else np.full(2, k),
    lambda k: VALUES[k % len(VALUES)],
]


def random_affine(rng):
    return np.vstack([rng.normal(size=(3, 4)), [0, 0, 0, 1]])


def random_scans(rng):
    """Some samples lack an entry, or geometry."""
    scans = [sr.asarray(rng.integers(0, 99, (2, *rng.integers(0, 4, 3)))) for _ in range(rng.integers(1, 5))]
    for k, scan in enumerate(scans):
        if rng.random() < 0.8:
            scan.affine = random_affine(rng)
            scan.meta["scanner"] = f"model {k % 2}"
    return sr.stack(scans)[:, :, ::-1, 1:].permute(0, *(1 + rng.permutation(4)))


def random_whole_tensor(rng):
    x = random_scans(rng) if rng.random() < 0.3 else random_view(rng)
    if rng.random() < 0.5:
        x = x.astype(TYPES[rng.integers(len(TYPES))])
    if x.ndim >= 3 and x.affine is None and rng.random() < 0.2:
        x.affine = random_affine(rng)
    for key in rng.permutation(["whole", "data", "affine", "a\0b", "id"])[: rng.integers(5)].tolist():
        make, kind = COLUMNS[rng.integers(len(COLUMNS))], rng.integers(4)
        regular = [axis for axis in range(x.ndim) if x.shape[axis] is not None]
        if kind == 0:
            x.meta[key] = VALUES[rng.integers(len(VALUES))]
        elif kind == 1:
            x.meta.set(key, map_lists(make, x.astype("int64").tolist()), axis=range(x.ndim))
        else:
            axis = 0 if kind == 2 else regular[-1]
            x.meta.set(key, [make(k) for k in range(x.shape[axis])], axis=axis)
    return x


def kept_batch():
    """What version_1.safetensors holds. That file never changes."""
    ids = sr.asarray([[3, 1, 2], [5], []], "int32", meta={"notes": {"big": 2**70, "pair": (float("inf"), None)}})
    ids.meta.set("id", ["a", "b", "caf\xe9"])
    ids.meta.set("age", [31, 45, 8])
    first = sr.asarray(np.ones((1, 2, 1, 2), "f"), affine=np.diag([2.0, 3, 4, 1]), meta={"dose": np.float32(1.5)})
    return {"ids": ids, "scans": sr.stack([first, np.zeros((1, 1, 1, 3), "f")]), "plain": sr.asarray([True, False])}


def kept_tensor():
    """What the files version_1_whole.* hold, which never change: each form of length, entry and value, and geometry."""
    turned = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 30], [0, 0, 0, 1]])
    scans = [np.arange(12).reshape(1, 2, 3, 2), np.ones((0, 1, 4, 2)), np.ones((2, 1, 1, 2))]
    samples = [sr.asarray(scan, "bfloat16", affine=turned if len(scan) < 2 else None) for scan in scans]
    samples[0].meta["first only"] = "here"
    x = sr.stack(samples)
    x.meta.update({f"value {k}": value for k, value in enumerate(VALUES[:21])})
    x.meta["record"] = np.array([(1, 2.5)], [("count", "<i2"), ("dose", "<f4")])
    for k, make in enumerate(COLUMNS[:9]):
        x.meta.set(f"column {k}", [make(sample) for sample in range(3)])
    x.meta.set("channel", [["t1"], [], ["t1", "t2"]], axis=(0, 1))
    x.meta.set("side", ["left", "right"], axis=4)
    return x


def facts(x, depth=2):
    """All that a user can see of a tensor, and of its samples. `repr` tells types apart, and NaN equals itself."""
    affine = x.affine
    own = {
        "type": (x.dtype, x.shape, x.tolist()),
        "lengths": [(x.parents(axis), x.lengths(axis).tolist()) for axis in range(x.ndim)],
        "geometry": (
            x.spatial_axes,
            None if affine is None else repr(map_lists(lambda v: round(v, 9) + 0, affine.tolist())),
        ),
        "meta": [(key, x.meta.axes(key), repr(x.meta[key])) for key in x.meta],
    }
    return own, [facts(sample, depth - 1) for sample in x] if x.ndim > 0 and depth > 0 else []


def assert_whole(back, x):
    assert facts(back) == facts(x)
    assert back.meta == x.meta
