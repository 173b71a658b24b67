"""The file behind `--config`. test_command_scans.py runs one job in each of its spellings."""

from pathlib import Path

import numpy as np
import pytest
from command_support import Command, encoder, files_in, random_ids, save_model, save_samples, value
from config_texts import EVERY_FLAG, WRONG
from onnx import helper

import serrate as sr

TOO_MUCH = [
    ("job", "#" * 2**20 + "\nargmax", "at most 1048576 bytes"),
    ("job", "--strict\n" * 1001, "line 1001: expected at most 1000 flags"),
    ("job.json", '{"steps": [' + '"normalize",' * 1000 + '"normalize"]}', "at most 1000 flags"),
    ("job.json", '{"size": ' + "[" * 500_000, "deeper nesting"),
    ("job.toml", "size = " + "[" * 500_000, "TOML is broken"),
    ("job.toml", "a." * 500_000 + "a = 1", "dots"),
    ("job.toml", "a." * 5000 + "a = 1", "deeper nesting"),
    ("job.yaml", "size: " + "[" * 20_000, "deeper nesting"),
    ("job.yaml", f"a: &a [{'1,' * 999}]\nb: &b [{'*a,' * 999}]\nsize: [{'*b,' * 999}]", "far more values"),
]


def doubling() -> str:
    grid = ["n", "c", "i", "j", "k"]
    return save_model([helper.make_node("Add", ["x", "x"], ["y"])], [value("x", "f4", grid)], [value("y", "f4", grid)])


@pytest.mark.parametrize(("name", "text", "message"), WRONG + TOO_MUCH, ids=lambda text: ascii(text[:20]))
def test_a_wrong_file_is_status_2_and_does_nothing(command: Command, name: str, text: str, message: str) -> None:
    save_samples("in", a=random_ids(3))
    Path(name).write_text(text)
    assert message in command("run", encoder(), "in", "-o", "out", "--config", name, status=2).stderr
    assert not Path("out").exists()


def test_a_file_at_the_limits_is_read(command: Command) -> None:
    save_samples("in", a=random_ids(3))
    Path("job").write_bytes((b"--strict\r\n" * 999 + b"outputs pooled").ljust(2**20, b"\r"))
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


def test_a_step_may_come_twice_in_a_list(command: Command) -> None:
    save_samples("in", a=np.ones((1, 5, 5, 5), "f"))
    Path("job.yaml").write_text("steps: [&small {resize: 2}, size 4, *small]\nrestore: false")
    command("run", doubling(), "in", "-o", "out", "--config", "job.yaml")
    command("run", doubling(), "in", "-o", "typed", "--resize=2", "--size=4", "--resize=2", "--no-restore")
    assert np.load("out/a.npy").shape == (1, 2, 2, 2)
    assert Path("out/a.npy").read_bytes() == Path("typed/a.npy").read_bytes()
