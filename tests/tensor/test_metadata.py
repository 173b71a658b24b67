"""Metadata: its values, its mapping interface, and how it follows the data."""

import collections.abc
import math
import pickle
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from nested_lists import elements, random_shape, random_slice, random_view, record_at

VALUES = [
    None,
    True,
    -3,
    -(10**30),
    2.5,
    "",
    "naïve \udcff\0",
    np.float32(1.5),
    np.float64(2),
    np.bool_(True),
    np.datetime64("2020-01-02"),
    np.array(3),
    np.eye(2, dtype="f")[::-1],
    np.zeros((0, 2), "i1"),
    np.ones(2, ml_dtypes.bfloat16),
    np.array([b"n+1"]),
    np.array([1j]),
    np.array([(1, 2.0)], [("a", "i2"), ("b", "f4")]),
    np.array(["a", None], object),
    [1, (2.0, "x"), []],
    {"spacing": (1, 2), 3: {"deep": [None]}},
]


def same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and repr(a) == repr(b)


def batch_of(count: int, *shape: int) -> sr.Tensor:
    return sr.stack([sr.asarray(np.full(shape, i), meta={"id": i}) for i in range(count)])


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_went_in(value: Any) -> None:
    x, bare = sr.asarray([1], meta={"key": value}), sr.asarray([1])
    assert same(x.meta["key"], value)
    batch = sr.stack([bare, x, bare, x])
    assert ["key" in sample.meta for sample in batch] == [False, True, False, True]
    assert same(batch[3].meta["key"], value)
    assert batch.meta["key"][2] is None
    assert batch[:1].meta["key"].tolist() == [None]


def test_a_column_holds_values_of_every_kind() -> None:
    for values in (VALUES, VALUES[1:], VALUES[::-1]):
        x = sr.asarray(np.zeros(len(values)))
        x.meta.set("key", values)
        assert all(same(sample.meta["key"], value) for sample, value in zip(x, values, strict=True))


def test_paths_become_text() -> None:
    assert sr.asarray(1, meta={"files": [Path("a/b")]}).meta["files"] == ["a/b"]


@pytest.mark.parametrize("value", [object(), {1}, b"x", 1j, [1, {"a": len}]])
def test_another_type_is_an_error_that_names_the_key(value: Any) -> None:
    x = sr.asarray([1])
    with pytest.raises(TypeError, match="culprit"):
        x.meta.update(fine=1, culprit=value)
    assert len(x.meta) == 0


def nested(depth: int, wrap: Any = lambda item: [item]) -> Any:
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def containing_itself() -> list[Any]:
    endless: list[Any] = []
    endless += [endless, endless]
    return endless


@pytest.mark.parametrize("make", [containing_itself, lambda: nested(66), lambda: nested(100_000)])
def test_lists_that_nest_too_deep_are_refused(make: Any) -> None:
    x, value = sr.asarray([1]), make()
    for take in [
        sr.asarray,
        lambda item: sr.asarray([np.zeros(1), item]),
        lambda item: x[item],
        lambda item: x.meta.update(key=item),
        lambda item: x.meta.set("key", [item]),
        lambda item: sr.collate([item, item]),
        sr.decollate,
    ]:
        with pytest.raises(ValueError, match=r"64 deep"):
            take(value)
    assert not x.meta


@pytest.mark.parametrize("wrap", [lambda item: [item], lambda item: (item,), lambda item: {"inner": item}])
def test_the_deepest_value_survives_batching(wrap: Any) -> None:
    x = sr.asarray(nested(63), meta={"key": nested(64, wrap)})
    batch = sr.stack([x, x])
    assert (batch.ndim, batch[1].meta["key"]) == (64, nested(64, wrap))
    with pytest.raises(ValueError, match="at most 64 axes"):
        batch[None]


def test_dicts_in_another_order_are_equal_entries() -> None:
    record = {**{f"tag{number}": number for number in range(50)}, 1: "a", 2.5: {"b": 1, "c": 2}, (1, 2): None}
    a = sr.asarray([1], meta={"record": record})
    reordered = {**dict(reversed(record.items())), 2.5: {"c": 2.0, "b": 1}}
    for other, stays in [
        (reordered, True),
        ({1.0: "a", **reordered}, True),
        ({**reordered, "tag7": 8}, False),
        ({**record, "tag7": 8}, False),
        ({**reordered, "more": 1}, False),
    ]:
        assert ("record" in (a + sr.asarray([1], meta={"record": other})).meta) == stays


def test_many_columns_that_lie_alike_or_not_keep_their_own_rows() -> None:
    rng = np.random.default_rng(0)
    records = [{f"key{k}": 100 * i + k for k in range(60) if k % 2 or rng.random() < 0.7} for i in range(8)]
    parts = [sr.asarray([[i]], meta=record) for i, record in enumerate(records)]
    joined = sr.concat(parts)
    for batch in [joined, pickle.loads(pickle.dumps(joined)), sr.concat([joined[:3], joined[3:]])]:
        assert [dict(sample.meta) for sample in batch[::-1]] == records[::-1]


@pytest.mark.parametrize(
    ("values", "dtype", "shape"),
    [
        ([1, 2], "int64", (2,)),
        ([1, 2.5], "float64", (2,)),
        ([True, False], "bool", (2,)),
        (np.ones((2, 4, 4), "f"), "float32", (2, 4, 4)),
        (sr.asarray([1, 2], "int8"), "int8", (2,)),
        (["a", "b"], "object", (2,)),
        (np.array(["a", "b"]), "object", (2,)),
        ([1, None], "object", (2,)),
        ([np.ones(2), np.ones(3)], "object", (2,)),
    ],
)
def test_a_column_reads_as_a_read_only_array(values: Any, dtype: str, shape: tuple[int, ...]) -> None:
    x = sr.asarray([[1], [2, 3]])
    x.meta.set("key", values)
    column = x.meta["key"]
    assert (column.dtype, column.shape, column.flags.writeable) == (dtype, shape, False)
    assert all(np.array_equal(got, wanted) for got, wanted in zip(column, values, strict=True))


def test_it_is_a_mutable_mapping() -> None:
    meta = sr.asarray([1, 2], meta={"a": 1, "b": 2}).meta
    assert isinstance(meta, collections.abc.MutableMapping)
    meta["a"] = 3
    meta.set("c", ["x", "y"])
    assert (list(meta), meta.axes("a"), meta.axes("c")) == (["a", "b", "c"], (), (0,))
    assert meta == {"a": 3, "b": 2, "c": ["x", "y"]}
    assert meta == meta.copy()
    assert meta != {"a": 3, "b": 2, "c": ["x", "z"]}
    del meta["c"]
    assert (meta.pop("b"), meta.pop("b", 0), meta.get("b"), 1 in meta) == (2, 0, None, False)
    assert dict(meta.items()) == {"a": 3}
    for operation in (meta.__getitem__, meta.__delitem__, meta.axes, meta.pop):
        with pytest.raises(KeyError, match="b"):
            operation("b")


def test_a_column_of_the_wrong_length_is_refused_with_both_lengths() -> None:
    x = sr.asarray(np.zeros((128, 8)))
    for values in (range(16), np.arange(16)):
        with pytest.raises(ValueError, match=r"16.*128"):
            x.meta.set("id", values)
    with pytest.raises(ValueError, match=r"16.*128"):
        x.meta = batch_of(16).meta
    with pytest.raises(ValueError, match=r"16.*128"):
        sr.asarray(x, like=batch_of(16))
    with pytest.raises(ValueError, match="list of 8"):
        x.meta.set("id", "12345678", axis=1)


def test_assignment_puts_each_column_on_the_same_axis_number() -> None:
    source = batch_of(2, 3).transpose(0, 1)
    z = sr.asarray(np.zeros((5, 2, 1)), meta={"old": 0})
    z.meta = source.meta.copy()
    assert (list(z.meta), z.meta.axes("id"), z[:, 1].meta["id"]) == (["id"], (1,), 1)
    assert sr.asarray(np.zeros((1, 2)), like=source, meta={"new": 1})[0, 1].meta == {"id": 1, "new": 1}
    with pytest.raises(ValueError, match="lacks"):
        sr.asarray([1, 2]).meta = source.meta


def test_editing_a_result_leaves_its_source_alone() -> None:
    x = sr.asarray([[1]], meta={"tags": ["a"]})
    for result in (x[:], x[0], x.copy(), sr.asarray(x), x.reshape(1), x.sum(), sr.ones_like(x), x.to_padded()):
        assert result.meta["tags"] == ["a"]
        result.meta["tags"] = None
    assert x.meta["tags"] == ["a"]


def test_a_column_on_a_ragged_axis_brings_its_parents() -> None:
    x = sr.asarray([[3, 1, 2], [5]])
    x.meta.set("word", [["a", "b", "c"], ["d"]], axis=1)
    assert x.meta.axes("word") == (0, 1)
    assert [list(row) for row in x.meta["word"]] == [["a", "b", "c"], ["d"]]
    assert list(x[:, -1].meta["word"]) == ["c", "d"]
    assert x.to_padded(side="left").meta["word"].tolist() == [["a", "b", "c"], [None, None, "d"]]
    with pytest.raises(ValueError, match=r"2 values.*length is 1"):
        x.meta.set("word", [["a", "b", "c"], ["d", "e"]], axis=1)


def test_cutting_into_rows_moves_a_column_with_the_values() -> None:
    assert sr.from_lengths(batch_of(3), [1, 2])[1].meta["id"].tolist() == [1, 2]


def test_a_reduction_drops_the_entries_on_its_axes() -> None:
    x = batch_of(2, 3)
    x.meta.set("channel", list("rgb"), axis=1)
    assert x.sum(1, keepdims=True).meta == {"id": [0, 1]}
    assert (list(x.mean(0).meta), x.mean(0).meta.axes("channel")) == (["channel"], (0,))


@pytest.mark.parametrize("seed", range(3))
def test_a_stack_keeps_the_columns_of_its_samples(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(50):
        first = random_view(rng)
        samples = [first, first[..., random_slice(rng)], first[random_slice(rng)]]
        for sample in samples[::2]:
            sample.meta.set("value", sample.tolist(), axis=range(sample.ndim))
            sample.meta.set("row", range(len(sample)))
        batch = sr.stack(samples)
        for position, value in elements(batch.tolist()).items():
            expected = (None, None) if position[0] == 1 else (value, position[1])
            assert (record_at(batch, "value", position), record_at(batch, "row", position)) == expected
        assert batch[1].numel() == 0 or len(batch[1].meta) == 0


@pytest.mark.parametrize("seed", range(10))
def test_reshapes_keep_each_record_on_the_fewest_axes(seed: int) -> None:
    rng = np.random.default_rng(seed)
    for _ in range(30):
        shape = rng.integers(1, 7, rng.integers(1, 5))
        axis = int(rng.integers(len(shape)))
        x = sr.asarray(np.indices(tuple(shape))[axis])
        x.meta.set("id", range(shape[axis]), axis)
        for _ in range(8):
            x = x.permute(rng.permutation(x.ndim))[..., :: int(rng.choice([1, 1, 1, -1, 2]))]
            x = x.reshape(random_shape(rng, x.numel()))
            ids = x.numpy()
            varying = tuple(a for a in range(x.ndim) if np.ptp(ids, axis=a).any())
            assert x.meta.axes("id") == (varying or (0,))
            spread = [length if a in x.meta.axes("id") else 1 for a, length in enumerate(ids.shape)]
            assert (x.meta["id"].reshape(spread) == ids).all()


def test_a_split_gives_back_the_column_that_a_merge_repeated() -> None:
    rows = batch_of(4, 6, 2).reshape(12, 4)
    assert rows[:5].meta["id"].tolist() == [0, 0, 0, 1, 1]
    assert rows.reshape(4, 12).meta["id"].tolist() == [0, 1, 2, 3]
    assert sr.stack([rows, rows]).reshape(2, 4, 3, 4).meta.axes("id") == (0, 1)
    assert batch_of(1, 6).reshape(2, 3).meta["id"].tolist() == [0, 0]
    assert batch_of(2, 0).reshape(2, 5, 0).meta["id"].tolist() == [0, 1]
    assert batch_of(2, 0).reshape(0).meta["id"].tolist() == []


def test_axes_are_judged_by_rows_and_not_by_values() -> None:
    x = sr.asarray(np.zeros((2, 3)))
    x.meta.set("same", [7, 7, 7], axis=1)
    assert x.reshape(6).reshape(2, 3).meta.axes("same") == (1,)


def test_merging_costs_no_row_for_each_element() -> None:
    shape = (4, 2**15, 2**15, 2**15)
    x = sr.asarray(np.broadcast_to(np.uint8(0), shape))
    x.meta.set("id", list("abcd"))
    flat = x.reshape(-1)
    assert flat[math.prod(shape) // 2].meta["id"] == "c"
    assert list(flat.reshape(8, -1, 2**15).meta["id"]) == list("aabbccdd")


@pytest.mark.parametrize("keys", [3, 20, 200])
def test_edits_one_by_one_agree_with_a_dict_and_leave_copies_alone(keys: int) -> None:
    rng = np.random.default_rng(keys)
    x, expected, copies = sr.asarray([[1], [2, 3]]), {}, []
    for step in range(1500):
        key, choice = f"key{rng.integers(keys)}", rng.random()
        if choice < 0.3:
            x.meta[key] = expected[key] = step
        elif choice < 0.45:
            expected[key] = [step, "b"]
            x.meta.set(key, expected[key])
        elif choice < 0.6:
            expected[key] = [["a"], [step, "c"]]
            x.meta.set(key, expected[key], axis=1)
        elif choice < 0.97:
            assert (x.meta.pop(key, None) is None) == (expected.pop(key, None) is None)
        else:
            copies.append((x[:], dict(expected)))
    for tensor, entries in [(x, expected), *copies]:
        assert list(tensor.meta) == list(entries)
        assert tensor.meta == entries


def test_a_key_that_a_sample_lacks_comes_last_when_it_is_set() -> None:
    batch = sr.stack([sr.asarray([1], meta={"first": 1, "second": 2}), sr.asarray([2], meta={"second": 3})])
    sample = batch[1]
    sample.meta["first"] = 4
    assert list(sample.meta.items()) == [("second", 3), ("first", 4)]
    assert batch[1].meta == {"second": 3}
