"""sr.load and sr.save on .npy and .npz, with NumPy as the oracle."""

import errno
import io
import resource
import stat
import struct
import zipfile
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pytest

import serrate as sr

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
SHAPES = [(), (0,), (7,), (3, 0, 2), (2, 3, 4), (1,) * 20 + (2,)]
both_formats = pytest.mark.parametrize("extension", [".npy", ".npz"])


def random_array(shape, dtype):
    values = np.random.default_rng(0).uniform(0, 120, shape)
    return np.asarray(values > 60 if dtype == "?" else values).astype(dtype)


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array.astype(array.dtype.newbyteorder("=")), strict=True)


def npy_bytes(header, values=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + values


def saved_by_numpy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@contextmanager
def disk_full_after(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize("dtype", TYPES)
def test_loads_every_byte_order_memory_order_and_shape(tmp_path, dtype):
    for shape in SHAPES:
        for byte_order in "<>":
            for order in "CF":
                array = random_array(shape, dtype).astype(byte_order + dtype, order=order)
                np.save(tmp_path / "a.npy", array)
                assert_same(sr.load(tmp_path / "a.npy"), array)


@pytest.mark.parametrize("dtype", TYPES)
def test_numpy_reads_what_is_saved(tmp_path, dtype):
    for shape in SHAPES:
        array = random_array(shape, dtype)
        sr.save(tmp_path / "a.npy", sr.asarray(array))
        sr.save(tmp_path / "a.npz", {"x": array})
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), array, strict=True)
        with np.load(tmp_path / "a.npz") as archive:
            np.testing.assert_array_equal(archive["x"], array, strict=True)
        assert ((tmp_path / "a.npy").stat().st_size - array.nbytes) % 64 == 0


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_loads_each_format_version(tmp_path, version):
    array = random_array((2, 3), "f4")
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, array, version=version)
    assert_same(sr.load(tmp_path / "a.npy"), array)


def test_loads_headers_that_other_programs_write(tmp_path):
    (tmp_path / "a.npy").write_bytes(npy_bytes('{"shape":(1L,2L),"fortran_order":False,"descr":"u1"}\n', b"\x05\x06"))
    assert sr.load(tmp_path / "a.npy").tolist() == [[5, 6]]


def test_any_byte_but_zero_is_true(tmp_path):
    np.save(tmp_path / "a.npy", np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert sr.load(tmp_path / "a.npy").numpy().view(np.uint8).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_loads_an_archive_as_a_dict_in_its_order(tmp_path, save):
    arrays = {"z": random_array((300, 200), "f8").T, "größe": random_array((), "i2"), "a/b.npy": np.zeros((0, 2))}
    save(tmp_path / "a.npz", **arrays)
    loaded = sr.load(tmp_path / "a.npz")
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_same(loaded[name], array)


def test_loads_a_zip64_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    np.savez(tmp_path / "a.npz", x=np.arange(9), y=np.arange(5.0))
    assert b"PK\x06\x06" in (tmp_path / "a.npz").read_bytes()
    assert_same(sr.load(tmp_path / "a.npz")["y"], np.arange(5.0))


@pytest.mark.parametrize("names", [[], ["data"], ["z", "größe", "a/b", ""]])
def test_a_dict_comes_back_as_a_dict(tmp_path, names):
    sr.save(tmp_path / "a.npz", {name: sr.asarray([len(name)]) for name in names})
    assert [(name, x.tolist()) for name, x in sr.load(tmp_path / "a.npz").items()] == [(n, [len(n)]) for n in names]
    with np.load(tmp_path / "a.npz") as archive:
        assert list(archive) == names


@both_formats
def test_a_view_comes_back_as_a_tensor_under_any_letter_case(tmp_path, extension):
    array = random_array((4, 5, 6), "f4")
    path = str(tmp_path / f"naïve name{extension.upper()}")
    sr.save(path, sr.asarray(array)[::-1, 1:, ::2].permute(2, 0, 1))
    assert_same(sr.load(path), array[::-1, 1:, ::2].transpose(2, 0, 1))


def test_a_loaded_tensor_is_writable_and_independent_of_its_file(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    x = sr.load(tmp_path / "a.npy")
    x.numpy()[0] = 9
    assert np.load(tmp_path / "a.npy").tolist() == [0, 1, 2]
    (tmp_path / "a.npy").write_bytes(b"")
    assert x.tolist() == [9, 1, 2]


def test_a_ragged_mark_on_equal_lengths_is_no_obstacle(tmp_path):
    sr.save(tmp_path / "a.npy", sr.stack([np.arange(2), np.arange(2)], ragged=[1]))
    assert np.load(tmp_path / "a.npy").tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("array", "kind"),
    [
        (np.array([{}, None]), "object"),
        (np.zeros(2, [("a", "i4"), ("b", "f4")]), "structured"),
        (np.zeros(2, np.complex64), "complex"),
        (np.array(["ab"]), "string"),
        (np.array([b"ab"]), "string"),
        (np.zeros(2, "M8[s]"), "datetime"),
        (np.zeros(2, np.longdouble), "long double"),
    ],
)
def test_other_kinds_of_array_are_refused_by_name(tmp_path, array, kind):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", fine=np.arange(2), odd=array)
    with pytest.raises(ValueError, match=f"a.npy.*{kind}"):
        sr.load(tmp_path / "a.npy")
    with pytest.raises(ValueError, match=f'a.npz.*"odd".*{kind}'):
        sr.load(tmp_path / "a.npz")


def with_shape(shape):
    return npy_bytes(f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}, }}", bytes(16))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"1,2,3\n4,5,6\n", "not a NumPy array"),
        (b"\x93NUMPY\x04\x00\x00\x00", "got 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header of at most"),
        (saved_by_numpy(np.arange(4.0))[:50], "cut off.*header"),
        (saved_by_numpy(np.arange(4.0))[:-1], "expected 32 bytes of values, got 31"),
        (with_shape((10**15,)), "cut off"),
        (with_shape((2**40, 2**40)), "overflows"),
        (with_shape((0, 2**40, 2**40)), "overflows"),
        (with_shape((10**30,)), "expected a length"),
        (with_shape((-1,)), "expected a length"),
        (with_shape((1,) * 65), "at most 64 axes"),
        (npy_bytes("{'descr': '<f8', 'shape': ()}", bytes(8)), "fortran_order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_array_is_a_value_error_alone_or_in_an_archive(tmp_path, content, message):
    (tmp_path / "a.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
    for name in ["a.npy", "a.npz"]:
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            sr.load(tmp_path / name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_a_value_error(tmp_path, save):
    save(tmp_path / "a.npz", x=random_array(1000, "f8"))
    whole = (tmp_path / "a.npz").read_bytes()
    for damaged in [b"", b"not a zip", whole[:-30], whole[:4000] + bytes([whole[4000] ^ 1]) + whole[4001:]]:
        (tmp_path / "a.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match="a.npz"):
            sr.load(tmp_path / "a.npz")


def test_what_macos_adds_to_an_archive_is_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", saved_by_numpy(1))
        archive.writestr("__MACOSX/._x.npy", b"\0\5\x16\7")
    assert list(sr.load(tmp_path / "a.npz")) == ["x"]


def test_two_arrays_of_one_name_are_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", saved_by_numpy(1))
        archive.writestr("x", saved_by_numpy(2))
    with pytest.raises(ValueError, match='two arrays named "x"'):
        sr.load(tmp_path / "a.npz")


@both_formats
def test_a_path_that_cannot_be_opened_is_an_os_error(tmp_path, extension):
    (tmp_path / f"folder{extension}").mkdir()
    for action in [sr.load, lambda path: sr.save(path, np.arange(2))]:
        with pytest.raises(FileNotFoundError, match=f"absent/a{extension}"):
            action(tmp_path / "absent" / f"a{extension}")
        with pytest.raises(IsADirectoryError):
            action(tmp_path / f"folder{extension}")


@pytest.mark.parametrize(
    ("name", "make", "error", "message"),
    [
        ("a.npy", lambda: sr.asarray([[1], [2, 3]]), ValueError, "ragged.*axis 1"),
        ("a.npy", lambda: sr.asarray([1], meta={"id": "a"}), ValueError, 'metadata.*"id"'),
        ("a.npy", lambda: np.ones(2, ml_dtypes.bfloat16), ValueError, "bfloat16"),
        ("a.npy", lambda: {"x": np.ones(2)}, ValueError, "use .npz"),
        ("a.npz", lambda: {"x\0y": np.ones(2)}, ValueError, "control characters"),
        ("a.npz", lambda: {1: np.ones(2)}, TypeError, "str"),
        ("a.csv", lambda: np.ones(2), ValueError, ".npy, .npz, "),
    ],
)
def test_saving_refuses_what_it_would_lose_and_keeps_the_earlier_file(tmp_path, name, make, error, message):
    (tmp_path / name).write_bytes(b"earlier")
    with pytest.raises(error, match=message):
        sr.save(tmp_path / name, make())
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [(name, b"earlier")]


@both_formats
@pytest.mark.parametrize("count", [200, 100_000])
def test_a_full_disk_keeps_the_earlier_file_and_leaves_no_other(tmp_path, extension, count):
    path = tmp_path / f"a{extension}"
    path.write_bytes(b"earlier")
    with pytest.raises(OSError, match=path.name) as raised, disk_full_after(1000):
        sr.save(path, np.zeros(count))
    assert raised.value.errno == errno.EFBIG
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


@both_formats
def test_saving_follows_a_link_and_keeps_permissions(tmp_path, extension):
    target, link = tmp_path / f"{'x' * 250}{extension}", tmp_path / f"link{extension}"
    target.touch(0o600)
    link.symlink_to(target)
    sr.save(link, np.arange(3))
    assert link.is_symlink()
    assert sr.load(target).tolist() == [0, 1, 2]
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
