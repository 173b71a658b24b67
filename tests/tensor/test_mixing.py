"""A record is true of the data that it sits on, or it is absent: where samples meet, and where data is written."""

import pickle
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pytest
from onnx import parser

import origins
import serrate as sr


def named(name: str, length: int = 2) -> sr.Tensor:
    return sr.asarray(np.full(length, float(ord(name))), meta={"id": name, "site": "x"})


def rows(names: str = "abc") -> sr.Tensor:
    return sr.stack([named(name) for name in names])


def ids(x: sr.Tensor) -> str:
    return "".join(row.meta.get("id", "-") for row in x)


def scan(width: float) -> sr.Tensor:
    return sr.asarray(np.ones((2, 2, 2, 2)), affine=np.diag([width, 1, 1, 1]))


def widths(x: sr.Tensor) -> list[float | None]:
    return [None if one.affine is None else one.affine[0, 0] for one in x]


@pytest.mark.parametrize("geometry", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_a_named_row_holds_only_the_data_of_that_sample(seed: int, geometry: bool) -> None:
    assert origins.check_chains(seed, geometry=geometry) > 0.4


@pytest.mark.parametrize("seed", range(3))
def test_moving_data_loses_no_name(seed: int) -> None:
    assert origins.check_chains(seed, geometry=True, steps=origins.MOVES) == 1


def test_a_clash_lasts_until_the_key_is_assigned() -> None:
    a, b, c = rows()
    assert sum([b, c], a).meta == {"site": "x"}
    for assign in [lambda x: x.meta.update(id="c"), lambda x: setattr(x, "meta", {}), lambda x: x.meta.clear()]:
        mixed = a + b
        assign(mixed)
        assert (mixed + c).meta["id"] == "c"
    for copied in [sr.asarray([0, 0], like=a + b), sr.asarray([0, 0], meta=(a + b).meta)]:
        assert "id" not in (copied + c).meta


def test_rows_join_one_by_one() -> None:
    assert ids(rows() + rows("acb") + rows()) == "a--"
    assert ids(rows() + named("b")) == "-b-"
    assert ids(sr.stack([named("a"), np.ones(2), np.ones(2)]) + sr.stack([np.ones(2), named("b"), np.ones(2)])) == "ab-"
    assert ids(sr.stack([named("a") + named("b"), np.ones(2)]) + named("c")) == "-c"
    assert ids(sr.concat([rows("ab") + rows("ac"), np.ones((1, 2))]) + named("a")) == "a-a"
    assert "id" not in (rows("ab") + rows("ba")).meta


def test_a_reduction_remembers_what_it_has_combined() -> None:
    a, batch = named("a"), rows()
    for mixed in [batch.mean(0), batch.var(), batch.argmax(0), sr.sort(batch, 0)[0], np.ones(3) @ batch]:
        assert (mixed + a).meta == {"site": "x"}
    assert ids(batch.cumsum(0)) == "---"
    assert ids(batch - batch.mean(1, keepdims=True)) == "abc"
    assert (a - a.mean()).meta["id"] == "a"
    assert ids(batch[:1] - batch[:1].mean()) == "a"
    assert rows("aa").mean(0).meta == {}
    assert "id" not in (rows("aa").mean(0) + named("b")).meta
    assert ids(sr.stack([rows("aa"), rows("bc")]).sum(1) + rows("ab")) == "a-"


def test_a_result_of_a_model_cannot_take_another_name() -> None:
    text = '<ir_version: 10, opset_import: ["" : 18]> g (double[n] x) => (double[n] y) { y = Neg(x) }'
    model = sr.Model(parser.parse_model(text).SerializeToString())
    assert ids(model.map({"x": rows() + rows("acb")})["y"] + rows()) == "a--"
    result = model.run({"x": named("a")})["y"]
    assert (result + named("a")).meta["id"] == "a"
    assert "id" not in (result + named("b")).meta


def through_file(suffix: str) -> Callable[[sr.Tensor, Path], Any]:
    def send(x: sr.Tensor, folder: Path) -> Any:
        sr.save(folder / f"x.{suffix}", x)
        return sr.load(folder / f"x.{suffix}")

    return send


@pytest.mark.parametrize(
    "send",
    [
        through_file("npz"),
        through_file("safetensors"),
        lambda x, _: pickle.loads(pickle.dumps(x)),
        lambda x, _: sr.from_arrow(pa.table(x)),
    ],
)
def test_a_clash_survives_being_stored(send: Callable[[sr.Tensor, Path], Any], tmp_path: Path) -> None:
    assert ids(send(rows() + rows("acb"), tmp_path) + rows()) == "a--"
    whole = send(sr.stack([sr.asarray([1.0], meta={"id": name}) for name in "ab"]).sum(0), tmp_path)
    assert (whole.meta, (whole + named("c")).meta) == ({}, {"site": "x"})
    batch = sr.stack([scan(1), scan(2)])
    assert widths(send(sr.stack([scan(1), batch.mean(0)]), tmp_path) + scan(1)) == [1, None]
    assert (send(batch.mean(0), tmp_path) + scan(1)).affine is None


def test_a_name_that_cannot_be_seen_is_not_stored() -> None:
    assert b"Jones" not in pickle.dumps(sr.stack([sr.asarray([1], meta={"id": "Jones"})]).sum(0))


def test_mixed_grids_stay_mixed_until_the_affine_is_assigned() -> None:
    mean = sr.stack([scan(1), scan(2)]).mean(0)
    mean.meta = {}
    for mixed in [mean, mean.flatten().reshape(mean.shape), sr.concat([mean[:1], scan(3)[:1]])]:
        assert (mixed + scan(3)).affine is None
    assert widths((scan(3) - mean.mean())[None]) == [3]
    assert widths(sr.stack([scan(2), scan(2)]).mean(0)[None]) == [2]
    mean.affine = None
    assert widths((mean + scan(3))[None]) == [3]


def add_at(x: sr.Tensor, values: sr.Tensor) -> None:
    np.add.at(x, 0, values)  # type: ignore[arg-type]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, values: x.__setitem__(0, values),
        lambda x, values: x.__setitem__(([0], [1]), values[:1]),
        lambda x, values: x[0].__setitem__(..., values),
        lambda x, values: x.flatten()[1:2].__setitem__(0, values[0]),
        lambda x, values: x.transpose(0, 1)[:, 0].__iadd__(values),
        lambda x, values: np.add(values, 1, out=x[0]),
        lambda x, values: np.add(values, 1, out=x[0], where=[True, False]),
        lambda x, values: np.divmod(values, 2, out=(x[0], None)),
        lambda x, values: np.add.accumulate(values, out=x[0]),
        add_at,
    ],
)
@pytest.mark.parametrize("values", [named("c"), named("b") + named("c"), rows().sum(0)])
def test_a_write_reaches_the_base_and_all_its_views(write: Callable[..., None], values: sr.Tensor) -> None:
    x = rows()
    first, second, flipped, meta = x[0], x[1], x[::-1], x.meta
    write(x, values)
    assert list(meta["id"]) == [None, "b", "c"]
    assert (ids(x), ids(flipped), ids(x + rows())) == ("-bc", "cb-", "-bc")
    assert ("id" in first.meta, second.meta["id"]) == (False, "b")
    first.meta["id"] = "new"
    x[1] = 0
    x[2] = x[2] * 2
    assert (first.meta["id"], ids(x)) == ("new", "-bc")


def test_writes_that_bring_no_other_sample_keep_every_record() -> None:
    x = rows()
    x.meta.set("channel", ["left", "right"], axis=1)
    earlier = x[:]
    for index, row in enumerate(x):
        row /= row[:] + 1
        row[:] = row * 2
        x[index] += np.ones(2)
    assert x.meta == earlier.meta == {"id": list("abc"), "site": ["x"] * 3, "channel": ["left", "right"]}


def test_a_write_spares_the_samples_that_lie_between_its_elements() -> None:
    x = sr.stack([named(name, 4) for name in "abc"], axis=1)
    x[:, 1][:] = named("z", 4)
    assert ids(x.transpose(0, 1)) == "a-c"


def test_renaming_a_view_first_does_not_fool_its_base() -> None:
    x = rows()
    view = x[0]
    view.meta["id"] = "z"
    view[:] = named("z")
    assert (view.meta["id"], ids(x)) == ("z", "-bc")


def test_writes_between_ragged_tensors() -> None:
    x, y = (
        sr.stack([named(name, length) for name, length in zip(names, [3, 0, 1, 2], strict=True)])
        for names in ["abcd", "azzd"]
    )
    earlier = x[:]
    x[:][...] = y
    assert ids(x) == ids(earlier) == "ab-d"


def test_a_buffer_remembers_what_was_written_to_it() -> None:
    buffer = sr.asarray(np.zeros((2, 2)))
    buffer[0][:] = named("a")
    assert (buffer.meta, ids(buffer + named("a")), ids(buffer + named("b"))) == ({}, "aa", "--")


def test_a_write_from_another_grid_reaches_the_base_and_its_views() -> None:
    x = sr.stack([scan(1), scan(2), scan(3)])
    crop, other = x[:, :, 1:], sr.stack([scan(1), scan(2), scan(3)])
    for _ in range(2):
        crop += other[:, :, 1:].copy()
    assert widths(x) == [1, 2, 3]
    x[0][...] = scan(3)
    x[2] = other.mean(0)
    assert widths(x) == widths(crop) == widths(x + other) == [None, 2, None]


def test_reading_in_a_loop_builds_nothing_again() -> None:
    count = 2000
    x = sr.asarray(np.zeros((count, 1, 1, 1)), affine=np.tile(np.eye(4), (count, 1, 1)))
    x.meta.set("id", [f"case {number}" for number in range(count)])
    x.meta.set("tags", [[number] for number in range(count)])
    for number in range(10):
        x.meta["tags"][0].append("edited")
        x.affine[0, 0, 3] += 1
        assert (x.meta["id"][number], x.meta["tags"][0], x.affine[0, 0, 3]) == (f"case {number}", [0], 0)
    tracemalloc.start()
    assert (x.meta["id"][-1], x.meta["tags"][-1]) == (f"case {count - 1}", [count - 1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * count
    x[0][...] = sr.asarray(np.zeros((1, 1, 1)), meta={"id": "other"}, affine=np.diag([2.0, 1, 1, 1]))
    assert x.meta["id"][0] is None
    assert np.isnan(x.affine[0]).all()


def named_scans() -> sr.Tensor:
    return sr.stack([sr.asarray(scan(width), meta={"id": name}) for width, name in enumerate("abc", 1)])


def test_a_write_through_a_flat_view_takes_the_affine_with_the_record() -> None:
    x = named_scans()
    x.reshape(-1)[:16] = named_scans()[1].reshape(-1)
    x.reshape(-1)[32:] = named_scans()[2].reshape(-1)
    assert (ids(x), widths(x)) == ("-bc", [None, 2, 3])


@pytest.mark.parametrize("through_view", [False, True])
def test_a_buffer_remembers_the_sample_of_each_row(through_view: bool) -> None:
    x, buffer = named_scans(), sr.zeros((3, 2, 2, 2, 2))
    (buffer[:] if through_view else buffer)[:, 1:] = x[[0, 2, 1], :1]
    assert (buffer.meta, buffer.affine) == ({}, None)
    assert (ids(buffer + x), widths(buffer + x)) == ("a--", [1, None, None])


def test_a_mean_of_flattened_scans_takes_no_later_grid() -> None:
    unnamed = sr.stack([scan(1), scan(2)])
    assert (unnamed.flatten(2).mean(0).reshape(2, 2, 2, 2) + scan(1)).affine is None
    x = named_scans()
    assert (x.flatten(1).mean(0).reshape(2, 2, 2, 2) + x[0]).affine is None
    assert widths(x / x.max()) == [1, 2, 3]


def test_scores_against_one_query_keep_the_records_of_their_rows():
    rows = sr.stack([sr.asarray([1.0, n], meta={"id": name}) for n, name in enumerate("abc")])
    query = sr.asarray([1.0, 2.0], meta={"id": "query", "topic": "bread"})
    for scores in [rows @ query, query @ rows.T, rows @ rows.mean(0)]:
        assert list(scores.meta["id"]) == ["a", "b", "c"]
    assert (rows @ query).meta["topic"] == "bread" and query.meta["id"] == "query"
    assert "id" not in (rows[0] @ query).meta
