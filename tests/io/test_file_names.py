"""Paths as people spell them, and names inside files that a terminal would obey."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from test_numpy_files import saved_by_numpy
from test_stored_tensors import write_parts

import serrate as sr

HOSTILE = "a\x1b[2J\u202e\nb"
SHOWN = r"a\x1b[2J\u202e\x0ab"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def message_of(action: Callable[..., object], *arguments: object) -> str:
    with pytest.raises((ValueError, TypeError)) as raised:
        action(*arguments)
    assert str(raised.value).isprintable()
    return str(raised.value)


@pytest.mark.parametrize("extension", [".NPY", ".Npz", ".SafeTensors", ".NII.GZ", ".Hdr"])
@pytest.mark.parametrize("stem", ["two words.v1", "größe 患者", os.fsdecode(b"latin \xe9"), "{0} %s"], ids=ascii)
def test_any_path_round_trips_as_text_and_as_bytes(stem: str, extension: str) -> None:
    x = sr.asarray(np.arange(6).reshape(1, 1, 2, 3), affine=None if extension == ".NPY" else np.eye(4))
    os.mkdir(stem)
    path = os.path.join(stem, stem + extension)
    sr.save(path, x)
    assert sr.load(path).tolist() == sr.load(os.fsencode(path)).tolist() == x.tolist()
    assert sr.load(path).meta.get("path", path) == path


def test_messages_show_names_from_files_as_plain_text() -> None:
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("a\u202e\x9bb", b"text")
    assert r'"a\u202e\u009bb"' in message_of(sr.load, "x.npz")
    header = {HOSTILE + "\0c": {"dtype": HOSTILE, "shape": [], "data_offsets": [0, 0]}}
    assert f'"{SHOWN}\\x00c": a tensor cannot hold the type "{SHOWN}"' in message_of(sr.load, write_parts(header, b""))
    assert SHOWN in message_of(sr.load, write_parts({"x": HOSTILE}, b""))
    assert SHOWN in message_of(sr.from_arrow, pa.table({"data": [1], HOSTILE: [b""]}))
    assert SHOWN in message_of(sr.save, "x.npy", sr.asarray([1], meta={HOSTILE: 1}))
    assert SHOWN in message_of(sr.load, HOSTILE + ".csv")


def test_a_long_name_is_cut_short() -> None:
    assert len(message_of(sr.load, write_parts({"x" * 10**6: {}}, b""))) < 400


def test_a_member_s_name_is_only_ever_a_key() -> None:
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("../up.npy", saved_by_numpy(1))
    assert (list(sr.load("x.npz")), os.listdir()) == (["../up"], ["x.npz"])
