"""Tensors as Arrow tables, through pyarrow, Parquet, Polars and Awkward."""

import datetime
import gc
import io

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from whole_tensors import assert_whole, facts, random_whole_tensor

import serrate as sr


def through_parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file, row_group_size=3)
    return pq.read_table(file)


def example():
    x = sr.stack([np.arange(6.0).reshape(2, 3), np.zeros((0, 5)), np.ones((1, 2))])
    x.meta.set("id", ["a", "b", "c"])
    x.meta["study"] = "first"
    return x


def other_people_s_table():
    columns = {
        "tokens": [[1, 2], [3], [4, 5]],
        "name": pa.array(["x", "a much longer text than twelve", None], pa.string_view()),
        "site": pa.array(["a", "b", "a"]).dictionary_encode(),
        "box": [{"at": [1.5]}, {"at": []}, {"at": None}],
        "day": [datetime.date(2020, 2, 27 + k) for k in range(3)],
    }
    return pa.table(columns)


def with_texts(kind, numbers, text):
    """A column of two texts whose offsets or views nobody has checked."""
    buffers = [None, pa.py_buffer(np.array(numbers, "i4")), pa.py_buffer(text)]
    return pa.table({"data": [1, 2], "text": pa.Array.from_buffers(kind, 2, buffers)})


def blocks(data, shapes, notes="{}"):
    """A variable-shape tensor that nobody has checked."""
    array = pa.StructArray.from_arrays([pa.array(data), pa.array(shapes, pa.list_(pa.int32(), 2))], ["data", "shape"])
    extension = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": notes}
    return pa.Table.from_arrays([array], schema=pa.schema([pa.field("data", array.type, metadata=extension)]))


@pytest.mark.parametrize("route", [lambda table: table, through_parquet], ids=["memory", "parquet"])
def test_random_tensors_come_back_whole(route):
    rng = np.random.default_rng(0)
    for _ in range(150):
        x = random_whole_tensor(rng)
        table = pa.table(x)
        table.validate(full=True)
        assert table.num_rows == len(x)
        assert_whole(sr.from_arrow(route(table)), x)


def test_sliced_picked_and_joined_tables_keep_each_sample_with_its_records():
    rng = np.random.default_rng(1)
    for _ in range(60):
        x = random_whole_tensor(rng)
        if len(x) < 2 or 0 in x.spatial_axes:
            continue
        table = pa.table(x)
        for back, expected in [(table[1:], x[1:]), (table.take([1, 0]), x[[1, 0]])]:
            if expected[0].numel() > 0:
                assert facts(sr.from_arrow(back)[0], depth=0) == facts(expected[0], depth=0)
        assert_whole(sr.from_arrow(pa.concat_tables([table[:1], table[1:]])), x)


def test_moving_the_rows_of_a_spatial_axis_drops_the_geometry():
    table = pa.table(sr.asarray(np.zeros((3, 2, 2)), affine=np.eye(4)))
    assert sr.from_arrow(table[:2]).affine.tolist() == np.eye(4).tolist()
    for moved in [table[1:], table.take([1, 0]), pa.concat_tables([table, table]), table.select(["data", "affine"])]:
        assert sr.from_arrow(moved).affine is None


def test_whole_entries_of_joined_tables_stay_with_their_rows():
    other = example()
    other.meta["study"] = "second"
    back = sr.from_arrow(pa.concat_tables([pa.table(example()), pa.table(other)]))
    assert back.meta["study"].tolist() == ["first"] * 3 + ["second"] * 3


def test_the_columns_have_arrow_s_own_types():
    table = pa.table(example())
    assert table.column_names == ["data", "id", "study"]
    assert table["data"].type.extension_name == "arrow.variable_shape_tensor"
    assert table["data"].chunk(0).storage[2].as_py() == {"data": [1, 1], "shape": [1, 2]}
    assert (table["id"].to_pylist(), table["study"].to_pylist()) == (["a", "b", "c"], ["first"] * 3)
    documents = [[[1, 2], [3]], [], [[]]]
    nested = pa.table(sr.asarray(documents))["data"]
    assert (nested.type, nested.to_pylist()) == (pa.large_list(pa.large_list(pa.int64())), documents)


def test_values_are_shared_both_ways_and_outlive_their_source():
    values = np.arange(6.0)
    back = sr.from_arrow(pa.table(sr.from_lengths(values, [4, 2])))
    assert np.shares_memory(back[1], values)
    del values
    gc.collect()
    assert back.tolist() == [[0, 1, 2, 3], [4, 5]]
    with pytest.raises(ValueError, match="read-only"):
        back[0] = 1


def test_more_elements_than_32_bits_can_count_come_in_chunks():
    x = sr.asarray(np.empty((3, 2**30 - 1), "u1"))
    x.meta.set("id", ["a", "b", "c"])
    table = pa.table(x)
    assert [len(chunk) for chunk in table["data"].chunks] == [2, 1]
    last = sr.from_arrow(table[2:])
    assert (last.shape, last.meta["id"].tolist()) == ((1, 2**30 - 1), ["c"])
    x.meta.clear()
    assert pa.table(x.reshape(1, -1))["data"].type == pa.large_list(pa.uint8())


def test_other_people_s_columns_become_metadata():
    x = sr.from_arrow(other_people_s_table()[1:], column="tokens")
    assert x.tolist() == [[3], [4, 5]]
    expected = {"name": "a much longer text than twelve", "site": "b", "box": {"at": []}}
    assert dict(x[0].meta) == expected | {"day": np.datetime64("2020-02-28")}
    assert "name" not in x[1].meta


def test_arrays_and_both_tensor_types_load():
    array = np.arange(24).reshape(2, 3, 4).transpose(0, 2, 1)
    fixed = sr.from_arrow(pa.FixedShapeTensorArray.from_numpy_ndarray(array))
    assert (fixed.shape, fixed.tolist()) == (array.shape, array.tolist())
    assert sr.from_arrow(blocks([[1, 2]], [[1, 2]], '{"permutation": [1, 0]}')).tolist() == [[[1], [2]]]
    assert sr.from_arrow(pa.chunked_array([[[True]], [[False, True]]])[1:]).tolist() == [[False, True]]
    assert sr.from_arrow(pa.array([[], []])).shape == (2, 0)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: blocks([[1, 2, 3]], [[2, 2]]), ValueError, r"3 values of row 0, got \(2, 2\)"),
        (lambda: blocks([[1]], [[-1, -1]]), ValueError, "row 0"),
        (lambda: with_texts(pa.string(), [0, 2**30, 2], b"ab"), ValueError, "offsets that decrease"),
        (lambda: with_texts(pa.string_view(), [20, 0, 0, 1] * 2, bytes(20)), ValueError, "outside its buffers"),
        (lambda: with_texts(pa.string_view(), [20, 0, 1, 0] * 2, bytes(20)), ValueError, "outside its buffers"),
        (lambda: pa.table({"data": [[1], None]}), ValueError, "null"),
        (lambda: pa.table({"data": [[1, None]]}), ValueError, "null"),
        (lambda: pa.table({"data": ["a"]}), TypeError, "expected numbers"),
        (lambda: pa.table({"data": [1], "blob": [b"x"]}), TypeError, '"blob"'),
        (lambda: pa.table({"a": [1], "b": [2]}), ValueError, "column="),
        (lambda: pa.table(example()).replace_schema_metadata({"serrate": '{"version": 2}'}), ValueError, "newer"),
        (lambda: [1], TypeError, "list"),
    ],
)
def test_what_no_tensor_can_be_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        sr.from_arrow(make())


def test_a_tensor_without_axes_has_no_rows():
    with pytest.raises(ValueError, match="axis of samples"):
        pa.table(sr.asarray(1))


def test_a_key_with_a_reserved_name_comes_back():
    x = sr.asarray([[1], [2, 3]], meta={"__serrate__.position": 7, "meta": 8})
    assert sr.from_arrow(pa.table(x)).meta == x.meta


def test_polars_and_awkward_take_and_give_tables():
    awkward, polars = pytest.importorskip("awkward"), pytest.importorskip("polars")
    back = sr.from_arrow(polars.DataFrame(example()).filter(polars.col("id") != "a"))
    assert ([sample.shape for sample in back], back.meta["id"].tolist()) == ([(0, 5), (1, 2)], ["b", "c"])
    documents = [[[1, 2], [3]], [], [[4]]]
    array = awkward.from_arrow(pa.table(sr.asarray(documents)))
    assert array["data"].tolist() == sr.from_arrow(awkward.to_arrow_table(array)).tolist() == documents


@pytest.mark.parametrize(
    "old", [np.array([30, 45]), np.ones(2, ml_dtypes.bfloat16), np.ones((2, 3), "i1"), [(1,), (2,)], ["a", "b"], [1, 2]]
)
@pytest.mark.parametrize("new", [[0.3, 0.45], np.array([0.3, 1], "f"), [2**40, -1], ["1", "b"], [True, None]])
def test_a_replaced_column_keeps_its_own_values(old, new):
    x = sr.asarray([[1], [2, 3]])
    x.meta.set("age", old)
    table = pa.table(x)
    table = table.set_column(table.column_names.index("age"), "age", pa.array(new))
    assert list(sr.from_arrow(table).meta["age"]) == list(new)


def test_replaced_values_are_not_rounded_to_bfloat16():
    table = pa.table(sr.asarray([1.0, 2.0], "bfloat16"))
    assert sr.from_arrow(table).dtype == ml_dtypes.bfloat16
    values = np.array([0.3, 2], "f")
    assert sr.from_arrow(table.set_column(0, "data", pa.array(values))).tolist() == values.tolist()
