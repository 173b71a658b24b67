"""Any tensor in .safetensors and .npz files."""

import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import safetensors
import safetensors.numpy
from whole_tensors import VALUES, assert_whole, kept_batch, kept_tensor, random_whole_tensor

import serrate as sr

formats = pytest.mark.parametrize("name", ["x.safetensors", "x.npz"])
VERSION_1 = Path(__file__).with_name("version_1.safetensors")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parts_of(path):
    data = Path(path).read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    return json.loads(data[8:end]), data[end:]


def write_parts(header, values):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + values)
    return "x.safetensors"


@formats
def test_random_tensors_come_back_whole_alone_and_by_name(name):
    rng = np.random.default_rng(0)
    for _ in range(60):
        x, y = random_whole_tensor(rng), random_whole_tensor(rng)
        sr.save(name, x)
        assert_whole(sr.load(name), x)
        sr.save(name, {"y": y, "data": x})
        back = sr.load(name)
        assert list(back) == ["y", "data"]
        assert_whole(back["y"], y)


@formats
def test_every_kind_of_value_keeps_its_type_on_a_tensor_without_axes(name):
    x = sr.asarray(1.5, meta={str(k): value for k, value in enumerate(VALUES)})
    sr.save(name, x)
    assert_whole(sr.load(name), x)
    sr.save(name, {})
    assert sr.load(name) == {}


def test_the_kept_file_of_version_1_still_loads():
    back = sr.load(VERSION_1)
    assert list(back) == list(kept_batch())
    for key, x in kept_batch().items():
        assert_whole(back[key], x)


@pytest.mark.parametrize(
    ("extension", "load"),
    [
        ("safetensors", sr.load),
        ("npz", sr.load),
        ("pickle", lambda path: pickle.loads(path.read_bytes())),
        ("parquet", lambda path: sr.from_arrow(pyarrow.parquet.read_table(path))),
    ],
)
def test_the_kept_tensor_with_all_that_version_1_can_hold_still_loads(extension, load):
    assert_whole(load(VERSION_1.with_name(f"version_1_whole.{extension}")), kept_tensor())


def test_other_readers_open_what_we_write():
    sr.save("x.safetensors", kept_batch())
    sr.save("x.npz", kept_batch())
    for arrays in (safetensors.numpy.load_file("x.safetensors"), np.load("x.npz")):
        assert (arrays["ids"].tolist(), arrays["plain"].tolist()) == ([3, 1, 2, 5], [True, False])
        assert all(isinstance(arrays[key], np.ndarray) for key in arrays)
    with safetensors.safe_open("x.safetensors", "numpy") as file:
        assert file.metadata()["serrate.version"] == "1"


def test_we_open_what_the_safetensors_package_writes():
    arrays = {code: np.arange(6).reshape(2, 3).astype(code) for code in "?bhilBHILefd"}
    arrays |= {"scalar": np.array(2.0), "empty": np.zeros((0, 3)), "$tuple": np.ones(1)}
    safetensors.numpy.save_file(arrays, "x.safetensors", {"format": "pt"})
    back = sr.load("x.safetensors")
    assert back.keys() == arrays.keys()
    for key, array in arrays.items():
        np.testing.assert_array_equal(back[key].numpy(), array, strict=True)


def test_unaligned_arrays_are_copied():
    header = {
        "a": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]},
        "b": {"dtype": "F64", "shape": [], "data_offsets": [1, 9]},
    }
    assert sr.load(write_parts(header, b"\1" + struct.pack("<d", 2.5)))["b"].item() == 2.5


def test_a_loaded_tensor_can_change_and_outlives_its_file():
    sr.save("x.safetensors", [[1, 2], [3]])
    x = sr.load("x.safetensors")
    x[0] = 9
    assert sr.load("x.safetensors").tolist() == [[1, 2], [3]]
    sr.save("x.safetensors", x[::-1])
    os.remove("x.safetensors")
    assert x.tolist() == [[9, 9], [3]]


def test_opening_a_large_batch_reads_none_of_its_values():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    shape = [4096, 2**20]
    write_parts({"x": {"dtype": "U8", "shape": shape, "data_offsets": [0, 2**32]}}, b"")
    os.truncate("x.safetensors", os.path.getsize("x.safetensors") + 2**32)
    before = resident()
    x = sr.load("x.safetensors")["x"]
    assert x[4000].sum().item() == 0
    assert resident() - before < 2**26


def test_columns_are_arrays_and_a_view_saves_only_what_it_sees():
    x = sr.from_lengths(np.zeros(20_000), [2] * 10_000)
    x.meta.set("id", [f"sample {k}" for k in range(10_000)])
    x.meta.set("age", list(range(10_000)))
    sr.save("x.safetensors", x)
    assert len(str(parts_of("x.safetensors")[0])) < 2000
    sr.save("x.safetensors", x[5:7])
    assert os.path.getsize("x.safetensors") < 2000


def test_a_long_description_goes_among_the_arrays():
    x = sr.asarray([1], meta={"text": "a" * 2**24})
    sr.save("x.safetensors", x)
    assert "__serrate__" in safetensors.numpy.load_file("x.safetensors")
    assert sr.load("x.safetensors").meta == x.meta


def test_a_newer_version_is_refused_by_name():
    header, values = parts_of(VERSION_1)
    header["__metadata__"]["serrate.version"] = "2"
    np.savez("x.npz", __serrate__=np.frombuffer(b'{"version": 2}', "u1"))
    for name in (write_parts(header, values), "x.npz"):
        with pytest.raises(ValueError, match="version 2, which is newer"):
            sr.load(name)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"dtype": "F8_E4M3"}, "F8_E4M3"),
        ({"shape": [-4]}, "at least 0"),
        ({"shape": [2**62, 4]}, "overflows"),
        ({"shape": [5]}, "5 bytes apart"),
        ({"data_offsets": [1, 5]}, "start at 0"),
        ({"shape": [3], "data_offsets": [0, 3]}, "too long"),
        ({"shape": [9], "data_offsets": [0, 9]}, "cut off"),
        ({"dtype": None}, 'array "x"'),
    ],
)
def test_a_header_that_lies_is_refused(entry, message):
    with pytest.raises(ValueError, match=message):
        sr.load(write_parts({"x": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]} | entry}, bytes(4)))


@pytest.mark.parametrize("header", [b"", b"[]", b"{", b"[" * 10**6, b'{"\xff": 1}', b'{"__metadata__": 3}'], ids=len)
def test_a_header_that_is_no_object_of_arrays_is_refused(header):
    with pytest.raises(ValueError, match="x.safetensors"):
        sr.load(write_parts(header, b""))


@pytest.mark.parametrize(
    ("lengths", "message"), [([3, 1, 1], "5 elements"), ([5, -1, 0], "at least 0"), ([4], "shape")]
)
def test_lengths_that_do_not_fit_the_values_are_refused(lengths, message):
    sr.save("x.npz", [[3, 1, 2], [5], []])
    np.savez("y.npz", **{**np.load("x.npz"), "__serrate__.0": np.array(lengths)})
    with pytest.raises(ValueError, match=message):
        sr.load("y.npz")


@pytest.mark.parametrize(("code", "message"), [(b"<U3", "24 bytes"), (b"|O8", "type of"), (b"<Ux", "type of")])
def test_an_array_in_metadata_must_fit_its_type(code, message):
    sr.save("x.safetensors", sr.asarray([1], meta={"names": np.array(["ab", "c"])}))
    Path("y.safetensors").write_bytes(Path("x.safetensors").read_bytes().replace(b"<U2", code))
    with pytest.raises(ValueError, match=message):
        sr.load("y.safetensors")


def test_any_damaged_byte_gives_a_value_error_or_a_usable_tensor():
    rng = np.random.default_rng(1)
    data = VERSION_1.read_bytes()
    refused = 0
    for place in range(0, len(data), 3):
        Path("x.safetensors").write_bytes(data[:place] + bytes([rng.choice(list(b'0139-"[\xff'))]) + data[place + 1 :])
        try:
            for x in sr.load("x.safetensors").values():
                assert len(x.flatten().tolist()) == x.numel() and repr(x)
        except ValueError:
            refused += 1
    assert refused > len(data) / 6


@formats
def test_a_refused_name_keeps_the_earlier_file(name):
    sr.save(name, [1])
    with pytest.raises(ValueError, match="__serrate__"):
        sr.save(name, {"__serrate__.0": [2]})
    assert (sr.load(name).tolist(), os.listdir()) == ([1], [name])
