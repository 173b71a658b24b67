"""Which files `serrate run` may replace, and which samples --resume may skip."""

import fcntl
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_support import LEDGER, files_in, save_model, save_samples, value
from onnx import helper

import serrate as sr

ONE = np.ones(3, "f")


def times(factor, shape=("n",), outputs=("y",)):
    nodes = [helper.make_node("Mul", ["x", "w"], [name]) for name in outputs]
    declared = [value(name, "f4", shape) for name in outputs]
    weights = {"w": np.full(1, factor, "f")}
    return save_model(nodes, [value("x", "f4", shape)], declared, weights, f"times{factor}.onnx")


def on_scans(factor, outputs=("y",)):
    return times(factor, ["b", "c", "i", "j", "k"], outputs)


def save_scan(path, level=1):
    Path(path).parent.mkdir(exist_ok=True)
    sr.save(path, sr.asarray(np.full((1, 4, 5, 6), level, "f"), affine=np.eye(4)))


def level(path):
    return sr.load(path).max().item()


def entries(folder="out"):
    return [json.loads(line) for line in Path(folder, LEDGER).read_text().splitlines()[1:]]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=["plain", "resume"])
@pytest.mark.parametrize("kind", ["foreign", "edited", "link to nowhere", "ledger lost"])
def test_a_file_of_the_user_s_is_replaced_only_with_overwrite(command, kind, flags):
    save_samples("in", a=ONE)
    Path("out").mkdir()
    if kind in ("edited", "ledger lost"):
        command("run", times(2), "in", "-o", "out")
    if kind == "link to nowhere":
        Path("out/a.npy").symlink_to("not yet fetched")
    elif kind == "ledger lost":
        Path("out", LEDGER).unlink()
    else:
        before = os.stat("out/a.npy" if kind == "edited" else "out")
        np.save("out/a.npy", 7 * ONE)
        os.utime("out/a.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    save_samples("in", b=ONE)
    kept = os.lstat("out/a.npy")
    errors = command("run", times(2), "in", "-o", "out", *flags, status=1).stderr
    assert "in/a.npy: " in errors and "--overwrite" in errors and "saved 1 result in out, 1 failed" in errors
    assert (os.lstat("out/a.npy").st_ino, os.lstat("out/a.npy").st_mtime_ns) == (kept.st_ino, kept.st_mtime_ns)
    errors = command("run", times(2), "in", "-o", "out", "--overwrite", *flags).stderr
    assert level("out/a.npy") == 2 and ("1 skipped" in errors) == bool(flags)
    command("run", times(3), "in", "-o", "out")
    assert level("out/a.npy") == 3


def test_resume_makes_again_what_another_model_flag_or_source_would_change(command):
    def saved(model, *flags):
        return "saved 1 " in command("run", model, "in", "-o", "out", "--resume", *flags).stderr

    save_scan("in/a.nii")
    assert saved(on_scans(2))
    assert not saved(shutil.copy(on_scans(2), "renamed.onnx"), "--threads", "1", "--strict", "--precision", "float32")
    assert saved(on_scans(3)) and level("out/a.nii") == 3
    assert saved(on_scans(3), "--spacing", "2", "--size", "9", "--sigmoid", "--threshold", "0.5")
    Path("job.yaml").write_text("threshold: 0.50\nsigmoid: yes\nsteps: [spacing: 2.0, size 9]")
    assert not saved(on_scans(3), "--config", "job.yaml")
    assert sr.run(on_scans(3), "in", "out", resume=True, threshold=0.5, spacing=2, size=9, sigmoid=True).skipped == 1
    assert saved(on_scans(3), "--size", "9", "--spacing", "2", "--sigmoid", "--threshold", "0.5")
    assert saved(on_scans(3))
    before = os.stat("in/a.nii")
    save_scan("in/a.nii", 5)
    os.utime("in/a.nii", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert saved(on_scans(3)) and level("out/a.nii") == 15


def test_external_weights_are_part_of_the_job(command):
    save_samples("in", a=ONE)
    onnx.save(onnx.load(times(2)), "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    command("run", "model.onnx", "in", "-o", "out")
    assert "1 skipped" in command("run", "model.onnx", "in", "-o", "out", "--resume").stderr
    Path("weights").write_bytes(np.float32(5).tobytes())
    command("run", "model.onnx", "in", "-o", "out", "--resume")
    assert level("out/a.npy") == 5


@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=["plain", "resume"])
@pytest.mark.parametrize("way", ["folder", "working folder", "linked folder", "linked file"])
def test_a_source_of_the_same_name_does_not_take_over_a_result(command, way, flags):
    model, out = Path(times(2)).resolve(), Path("out").resolve()
    for patient in (1, 2):
        save_samples(f"p{patient}", t1=patient * ONE)
        link = Path("current" if way == "linked folder" else "t1.npy")
        link.unlink(missing_ok=True)
        link.symlink_to(f"p{patient}" if way == "linked folder" else f"p{patient}/t1.npy")
        given = {"folder": f"p{patient}", "working folder": "t1.npy"}.get(way, link)
        where = f"p{patient}" if way == "working folder" else "."
        result = command("run", model, given, "-o", out, *flags, status=patient - 1, cwd=where)
    assert '"../p1/t1.npy"' in result.stderr and "--overwrite" in result.stderr
    assert level("out/t1.npy") == 2


@pytest.mark.parametrize("way", ["mv old new", "cp -r old new", "cp -al old new"])
def test_a_project_may_move_or_be_copied(command, way):
    save_samples("old/in", a=ONE, b=2 * ONE)
    command("run", times(2), "old/in", "-o", "old/out")
    ledger = Path("old/out", LEDGER).read_bytes()
    subprocess.run(way.split(), check=True)
    sr.save("new/in/b.npy", 5 * ONE)
    errors = command("run", times(2), "new/in", "-o", "new/out", "--resume").stderr
    assert "saved 1 result in new/out, 1 skipped" in errors and level("new/out/b.npy") == 10
    assert way.startswith("mv") or Path("old/out", LEDGER).read_bytes() == ledger
    os.rename("new/in", "elsewhere")
    assert "2 skipped" in command("run", times(2), "elsewhere", "-o", "new/out", "--resume").stderr


@pytest.mark.parametrize("name", ["p_y.hdr", "p_z.img", "p.png"])
def test_every_file_of_a_result_counts(command, name):
    save_scan("in/p.hdr")
    flags = ["in", "-o", "out", "--preview", "--resume"]
    command("run", on_scans(2, "yz"), *flags)
    assert "1 skipped" in command("run", on_scans(2, "yz"), *flags).stderr
    Path("out", name).unlink()
    assert "saved 1 " in command("run", on_scans(2, "yz"), *flags).stderr
    Path("out", name).write_text("the user's")
    before = {file: Path("out", file).read_bytes() for file in files_in("out")}
    assert name in command("run", on_scans(3, "yz"), *flags, status=1).stderr
    assert {file: Path("out", file).read_bytes() for file in files_in("out")} == before


def test_every_file_of_a_source_counts(command):
    save_scan("in/p_a.hdr")
    save_scan("in/p_b.hdr")
    arguments = ["run", on_scans(2), "in", "-o", "out", "--channels", "_a,_b", "--resume"]
    command(*arguments)
    Path("in/p_b.img").write_bytes(np.full(120, 4, "f").tobytes())
    command(*arguments)
    assert level("out/p.hdr") == 8


def test_a_file_that_appears_during_the_run_is_kept(program):
    save_samples("in", a=ONE)
    Path("out").mkdir()
    # The run stages its result and then has to wait for this lock.
    with open(Path("out", LEDGER), "w") as ledger:
        fcntl.lockf(ledger, fcntl.LOCK_EX)
        process = subprocess.Popen([program, "run", times(2), "in", "-o", "out"], stderr=subprocess.PIPE, text=True)
        wait_for(lambda: files_in("out"))
        np.save("out/a.npy", 7 * ONE)
    assert "--overwrite" in process.communicate()[1]
    assert (files_in("out"), level("out/a.npy")) == (["a.npy"], 7)


def test_the_next_run_removes_what_a_killed_one_left_and_only_that(program, command):
    save_samples("in", a=ONE)
    Path("out").mkdir()
    with open(Path("out", LEDGER), "w") as ledger:
        fcntl.lockf(ledger, fcntl.LOCK_EX)
        process = subprocess.Popen([program, "run", times(2), "in", "-o", "out"])
        wait_for(lambda: files_in("out"))
        command("run", times(2), "absent.npy", "-o", "out", status=1)
        assert len(files_in("out")) == 1
        process.kill()
        process.wait()
    another_machine_s = f".serrate-{process.pid}-00000000-0.part"
    Path("out", another_machine_s).touch()
    command("run", times(2), "in", "-o", "out")
    assert files_in("out") == [another_machine_s, "a.npy"]


def test_a_kill_between_the_entry_and_the_rename_loses_nothing(command):
    save_samples("in", a=ONE)
    command("run", times(2), "in", "-o", "out")
    first = Path("out/a.npy").read_bytes()
    for factor in (3, 4, 5):
        command("run", times(factor), "in", "-o", "out", "--resume")
        assert level("out/a.npy") == factor
        Path("out/a.npy").write_bytes(first)
        with open(Path("out", LEDGER), "a") as ledger:
            ledger.write('{"result":"a.npy","finger')
    assert "1 skipped" in command("run", times(2), "in", "-o", "out", "--resume").stderr


def test_runs_that_are_killed_at_any_moment_can_be_resumed(program, command):
    save_samples("in", **{f"s{number}": number * ONE for number in range(300)})
    for factor in (2, 3, 4, 5):
        size = Path("out", LEDGER).stat().st_size if factor > 2 else 0
        with subprocess.Popen([program, "run", times(factor), "in", "-o", "out"]) as process:
            wait_for(lambda size=size: Path("out", LEDGER).exists() and Path("out", LEDGER).stat().st_size != size)
            process.kill()
    command("run", times(5), "in", "-o", "out", "--resume")
    assert len(files_in("out")) == 300
    assert [level(f"out/s{number}.npy") for number in range(300)] == list(range(0, 1500, 5))


def test_two_runs_at_once_do_not_spoil_each_other(program, command):
    names = [f"s{number}" for number in range(200)]
    for run in (1, 2):
        save_samples(f"in{run}", **dict.fromkeys([*names, *(f"{name}_{run}" for name in names)], run * ONE))
    lines = [[program, "run", times(2), f"in{run}", "-o", "out"] for run in (1, 2)]
    for process in [subprocess.Popen(line, stderr=subprocess.DEVNULL) for line in lines]:
        process.wait()
    assert len(files_in("out")) == len(entries()) == 600
    for run in (1, 2):
        summary = sr.run(times(2), f"in{run}", "out", resume=True)
        lost = sorted(os.path.basename(path) for path in summary.failed)
        assert lost == sorted(f"{name}.npy" for name in names if level(f"out/{name}.npy") != 2 * run)
        assert (summary.saved, summary.skipped) == (0, 400 - len(lost))


def test_the_ledger_does_not_grow_without_end(command):
    save_samples("in", a=ONE, b=2 * ONE)
    command("run", times(2), "in", "-o", "out")
    header, *lines = Path("out", LEDGER).read_text().splitlines(keepends=True)
    Path("out", LEDGER).write_text(header + "".join(lines) * 600)
    command("run", times(3), "in/a.npy", "-o", "out")
    assert len(entries()) <= 5
    assert "1 skipped" in command("run", times(2), "in", "-o", "out", "--resume").stderr


def test_names_stay_text_in_the_ledger(command):
    names = ["größe", 'a "b"', "new\nline\x1b\u202e", "byte\udcff", "byte\\xff"]
    save_samples("in", **{name: place * ONE for place, name in enumerate(names)})
    command("run", times(2), "in", "-o", "out")
    assert all(line.isprintable() for line in Path("out", LEDGER).read_text().split("\n"))
    written = ["größe", 'a "b"', r"new\x0aline\x1b\u202e", r"byte\xff", r"byte\\xff"]
    assert {entry["result"] for entry in entries()} == {f"{name}.npy" for name in written}
    assert "5 skipped" in command("run", times(2), "in", "-o", "out", "--resume").stderr


@pytest.mark.parametrize(
    "damage",
    [b"\xff\0" * 99, b"{" + b'"a":[' * 500_000, b'{"result":1,"fingerprint":[],"job":null}\n[]\n7\n', b"\n" * 5000],
    ids=["bytes", "nesting", "types", "blank"],
)
def test_a_damaged_ledger_vouches_for_nothing_and_works_again(command, damage):
    save_samples("in", a=ONE)
    command("run", times(2), "in", "-o", "out")
    Path("out", LEDGER).write_bytes(damage)
    assert "--overwrite" in command("run", times(3), "in", "-o", "out", status=1).stderr
    command("run", times(3), "in", "-o", "out", "--overwrite")
    assert "1 skipped" in command("run", times(3), "in", "-o", "out", "--resume").stderr


@pytest.mark.parametrize("kind", ["link", "pipe", "newer"])
def test_a_ledger_that_cannot_be_used_ends_the_job(command, kind):
    save_samples("in", a=ONE)
    Path("out").mkdir()
    Path("notes").write_text("the user's")
    if kind == "link":
        Path("out", LEDGER).symlink_to("../notes")
    elif kind == "pipe":
        os.mkfifo(Path("out", LEDGER))
    else:
        Path("out", LEDGER).write_text('{"format": "serrate ledger", "version": 2}\n')
    assert LEDGER in command("run", times(2), "in", "-o", "out", "--overwrite", status=1).stderr
    assert (files_in("out"), Path("notes").read_text()) == ([], "the user's")


def test_a_ledger_of_version_1_is_understood(command):
    """Never change that file: it stands for the ledgers that users have."""
    save_samples("in", **{"a": ONE, "größe\udcff": ONE, "other": ONE})
    Path("out").mkdir()
    for name in os.listdir("in"):
        Path("out", name).write_bytes(b"a result")
    shutil.copy(Path(__file__).with_name("ledger_version_1.jsonl"), Path("out", LEDGER))
    errors = command("run", times(2), "in", "-o", "out", status=1).stderr
    assert "saved 2 results in out, 1 failed" in errors and '"../elsewhere/other.npy"' in errors
