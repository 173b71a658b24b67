"""The file behind `--config`. test_command_scans.py runs one job in each of its spellings."""

from pathlib import Path

import numpy as np
import pytest
from command_support import Command, encoder, files_in, random_ids, save_model, save_samples, value
from config_texts import EVERY_FLAG, WRONG
from onnx import helper

import serrate as sr

TOO_MUCH = {
    "#" * 2**20 + "\nargmax": "at most 1048576 bytes",
    "strict\n" * 1001: "line 1001: expected at most 1000 flags",
    "{" + '"strict": true,' * 1001: "at most 1000 flags",
    '{"size": ' + "[" * 500_000: "deeper JSON",
}


def doubling() -> str:
    grid = ["n", "c", "i", "j", "k"]
    return save_model([helper.make_node("Add", ["x", "x"], ["y"])], [value("x", "f4", grid)], [value("y", "f4", grid)])


@pytest.mark.parametrize(("text", "message"), (WRONG | TOO_MUCH).items(), ids=(WRONG | TOO_MUCH).values())
def test_a_wrong_file_is_status_2_and_does_nothing(command: Command, text: str, message: str) -> None:
    save_samples("in", a=random_ids(3))
    Path("job").write_text(text)
    assert message in command("run", encoder(), "in", "-o", "out", "--config", "job", status=2).stderr
    assert not Path("out").exists()


def test_a_file_at_the_limits_is_read(command: Command) -> None:
    save_samples("in", a=random_ids(3))
    Path("job").write_bytes((b"strict\r\n" * 999 + b"outputs pooled").ljust(2**20, b"\r"))
    command("run", encoder(pooled=True), "in", "-o", "out", "--config", "job")
    assert files_in("out") == ["a.npy"]


def test_a_file_can_hold_every_flag(command: Command) -> None:
    for name in ["p_a.nii", "p_b.nii"]:
        sr.save(name, sr.asarray(np.random.default_rng(0).random((1, 9, 8, 7)), affine=np.eye(4)))
    Path("job").write_text(EVERY_FLAG)
    command("run", doubling(), "p_a.nii", "-o", "out", "--config", "job")
    command("run", doubling(), "p_a.nii", "-o", "typed", *EVERY_FLAG.split())
    assert files_in("out") == ["p.nii", "p.png"]
    assert Path("out/p.nii").read_bytes() == Path("typed/p.nii").read_bytes()


def test_a_typed_list_replaces_that_of_the_file(command: Command) -> None:
    save_samples("in", a=random_ids(3))
    Path("job").write_text('outputs = hidden\noutput-dir = "my results, ü"', encoding="utf-8")
    command("run", encoder(pooled=True), "in", "--outputs", "pooled", "--config", "job")
    assert np.load("my results, ü/a.npy").shape == (4,)


def test_a_step_may_come_twice_in_json(command: Command) -> None:
    save_samples("in", a=np.ones((1, 5, 5, 5), "f"))
    Path("job").write_text('{"size": 1, "size": 3}')
    command("run", doubling(), "in", "-o", "out", "--config", "job")
    np.testing.assert_array_equal(np.load("out/a.npy")[0], np.pad([[[2]]], 1))
