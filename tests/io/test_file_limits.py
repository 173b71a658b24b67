"""Small inputs that ask for much. Each is read in a process with little memory and time to spare."""

import copy
import gzip
import json
import pickle
import struct
import subprocess
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from test_numpy_files import npy_bytes, saved_by_numpy, with_shape
from test_stored_tensors import write_parts
from whole_tensors import assert_whole

import serrate as sr

CAPPED = """
import os, resource, sys
{imports}
import serrate as sr
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
sr.set_threads(1)
try:
    print({expression})
except ValueError as error:
    print("ValueError:", error)
"""
ZEROS = gzip.compress(bytes(2**24))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def capped(expression: str, imports: str = "") -> str:
    """What the expression gives, or its ValueError, with 256 MiB to do it in."""
    program = CAPPED.format(expression=expression, imports=imports)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def refusal(path: str) -> str:
    answer = capped(f"sr.load({path!r})")
    assert answer.startswith(f'ValueError: cannot load "{path}"')
    return answer


def nifti_header(*shape: int) -> bytes:
    sr.save("header.nii", sr.asarray(np.zeros((1, 1, 1), "u1"), affine=np.eye(4)))
    header = Path("header.nii").read_bytes()
    return header[:42] + struct.pack("<3h", *shape) + header[48:352]


def table(*numbers: int) -> object:
    return {"$array": "int64", "shape": [len(numbers)], "hex": np.array(numbers, "<i8").tobytes().hex()}


def empty_rows(count: int) -> object:
    return {"$array": "int8", "shape": [count, 0], "hex": ""}


def ragged(parents: list[int], *lengths: int) -> object:
    return {"parents": parents, "lengths": table(*lengths)}


def entry(values: object, axes: Sequence[int] = (), key: str = "key") -> object:
    return {"key": key, "axes": axes, "sample_axes": [], "rows": None, "values": values}


def described(shape: Sequence[object], meta: Sequence[object] = (), count: int = 0, **arrays: np.ndarray) -> str:
    """A file with `count` elements, of which it claims all this."""
    tensor = {"name": "data", "dtype": "float64", "shape": shape, "meta": meta}
    text = json.dumps({"version": 1, "lone": True, "tensors": [tensor]})
    np.savez("x.npz", data=np.zeros(count), __serrate__=np.frombuffer(text.encode(), "u1"), **arrays)
    return "x.npz"


def nested(depth: int, wrap: Callable[[object], object] = lambda value: [value]) -> object:
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def test_labels_that_are_all_zero_open_however_well_they_pack() -> None:
    Path("x.nii.gz").write_bytes(gzip.compress(nifti_header(512, 512, 256)) + ZEROS * 4)
    np.savez_compressed("x.npz", labels=np.zeros((512, 512, 64), "u1"))
    assert Path("x.nii.gz").stat().st_size * 1000 < 2**26
    assert capped("sr.load('x.nii.gz').shape, sr.load('x.npz')['labels'].shape") == "(1, 512, 512, 256) (512, 512, 64)"


@pytest.mark.parametrize(
    ("shape", "members", "message"),
    [
        (None, 256, "not a NIfTI file"),
        ((4, 4, 4), 256, "far too long: expected 416 bytes"),
        ((30000, 30000, 30000), 1, "cut off: expected 27000000000352 bytes"),
        ((2048, 2048, 1024), 256, "cannot allocate 4294967648 bytes"),
    ],
)
def test_a_gzip_stream_expands_only_as_far_as_its_header_needs(
    shape: tuple[int, ...] | None, members: int, message: str
) -> None:
    Path("x.nii.gz").write_bytes((gzip.compress(nifti_header(*shape)) if shape else b"") + ZEROS * members)
    assert message in refusal("x.nii.gz")


def test_some_bytes_after_the_voxels_do_no_harm() -> None:
    Path("x.nii.gz").write_bytes(gzip.compress(nifti_header(1, 1, 2) + b"\5\6") + ZEROS)
    assert sr.load("x.nii.gz").tolist() == [[[[5, 6]]]]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_member_cannot_claim_more_than_its_bytes_can_hold(method: int) -> None:
    with zipfile.ZipFile("x.npz", "w", method) as archive:
        archive.writestr("x.npy", with_shape((2**27,)))
        archive.filelist[0].file_size = 2**31
    assert "and it claims 2147483648" in refusal("x.npz")


def test_members_cannot_share_their_bytes() -> None:
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", saved_by_numpy(np.zeros(2**21)))
        first = archive.filelist[0]
        for number in range(100):
            archive.filelist.append(copy.copy(first))
            archive.filelist[-1].filename = f"{number}.npy"
    assert "members overlap" in refusal("x.npz")


def test_a_packed_description_cannot_expand_freely() -> None:
    np.savez_compressed("x.npz", __serrate__=np.frombuffer(b"[" + b"0," * 10**7 + b"0]", "u1"))
    assert 'its member "__serrate__.npy" to expand to at most' in refusal("x.npz")


def test_headers_ranks_and_json_have_limits() -> None:
    Path("x.npy").write_bytes(b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**20 + 1) + b" " * 2**21)
    assert "at most 1048576 bytes" in refusal("x.npy")
    Path("x.npy").write_bytes(npy_bytes("{'shape': (" + "1," * 30_000))
    assert "at most 64 axes" in refusal("x.npy")
    Path("x.safetensors").write_bytes(struct.pack("<Q", 10**8 + 1))
    assert "at most 100000000 bytes" in refusal("x.safetensors")
    assert "at most 256 deep" in refusal(write_parts(b"[" * 10**7, b""))
    header = {"x": {"dtype": "U8", "shape": [1] * 10**5, "data_offsets": [0, 1]}}
    assert "at most 64 axes" in refusal(write_parts(header, b"\0"))


def test_a_file_holds_at_most_a_million_arrays() -> None:
    assert "at most 1000000 arrays" in refusal(write_parts(b"{" + b'"":0,' * 10**6 + b'"":0}', b""))


def test_running_out_of_memory_is_a_value_error() -> None:
    assert "cannot allocate" in refusal(write_parts(b"[" + b"0," * 10**7 + b"0]", b""))


@pytest.mark.parametrize(
    ("shape", "meta"),
    [
        ([2**30, 2, ragged([1], 0, 0)], []),
        ([2, ragged([0], 2**40, 0), ragged([0], 0, 0), ragged([0, 1, 2])], []),
        ([0, *[2**10] * 4, *(ragged([axis], *[1] * 2**10) for axis in range(1, 5))], []),
        ([2**40, 0], [entry(empty_rows(2**40), [0])]),
        (
            [*[1] * 40, 2**19, 0],
            [entry(empty_rows(2**19), [k, 40]) for k in range(40)],
        ),
    ],
)
def test_empty_rows_cannot_ask_for_tables_without_end(shape: Sequence[object], meta: Sequence[object]) -> None:
    assert "too many empty rows" in refusal(described(shape, meta))


def test_many_rows_may_be_empty() -> None:
    x = sr.from_lengths(np.zeros((0, 512, 512)), np.zeros(2 * 10**6, int))
    x.meta.set("box", np.zeros((2 * 10**6, 0)))
    sr.save("x.safetensors", x)
    assert sr.load("x.safetensors").shape == x.shape
    np.save("x.npy", np.zeros((2**40, 0)))
    assert sr.load("x.npy").shape == (2**40, 0)


def test_lengths_cannot_overflow_beside_an_empty_axis() -> None:
    with pytest.raises(ValueError, match="overflows"):
        sr.load(described([2, ragged([0], 0, 0), ragged([0], 2**40, 1), ragged([0], 2**40, 1)]))


def test_lengths_cannot_depend_on_each_other_without_end() -> None:
    shape = [1]
    for level in range(20):
        shape += [ragged(list(range(3 * level + 1)), 1)] * 3
    assert "at most 512 lookups" in refusal(described(shape, count=1))


def test_a_table_serves_once() -> None:
    values = {"$array": "uint8", "shape": [2**20], "stored": "table"}
    meta = [entry([values], key=str(number)) for number in range(1000)]
    assert "uses it twice" in refusal(described([0], meta, table=np.zeros(2**20, "u1")))


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {1: value}], ids=["list", "dict"])
def test_the_deepest_metadata_and_the_most_axes_come_back(wrap: Callable[[object], object]) -> None:
    x = sr.asarray(nested(62, lambda value: [value, []] if value != 1 else [1]), meta={"deep": nested(64, wrap)})
    x = x[None, None]
    assert x.ndim == 64
    for name in ["x.safetensors", "x.npz"]:
        sr.save(name, x)
        assert_whole(sr.load(name), x)
    assert_whole(pickle.loads(pickle.dumps(x)), x)
    assert sr.from_arrow(x).meta == x.meta


def test_deeper_metadata_is_refused() -> None:
    with pytest.raises(ValueError, match="at most 64 deep"):
        sr.load(described([0], [entry([nested(65)])]))
    for depth in [65, 100]:
        with pytest.raises(ValueError, match="nested at most"):
            sr.from_arrow(pa.table({"data": [1], "deep": [nested(depth)]}))


def test_an_entry_of_the_whole_tensor_goes_through_arrow_once() -> None:
    make = "sr.asarray([0] * 10**5, meta={'text': 'a' * 10**6, 'notes': {'text': 'b' * 10**6}})"
    assert capped(f"len(sr.from_arrow({make}).meta['notes']['text'])") == "1000000"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("data=[1], none=pa.LargeListArray.from_arrays([0, 2**40], nulls)", "take no memory"),
        (
            "data=empty_lists, none=nulls",
            "empty rows",
        ),
    ],
)
def test_arrow_items_that_take_no_memory_are_limited(columns: str, message: str) -> None:
    imports = """
import pyarrow as pa
nulls = pa.Array.from_buffers(pa.null(), 2**40, [None], 2**40)
empty_lists = pa.Array.from_buffers(pa.list_(pa.int8(), 0), 2**40, [None], children=[pa.array([], "int8")])
"""
    assert message in capped("sr.from_arrow(table)", imports + f"table = pa.table(dict({columns}))")
