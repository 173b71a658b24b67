"""Which files `serrate run` reads and writes, and what it leaves behind when things go wrong."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_support import assert_hidden, encoder, files_in, peak_megabytes, random_ids, save_samples


def test_folders_are_walked_without_hidden_files_and_sidecars(command):
    model = encoder()
    for folder in ["in", "in/deep/größe 1", "in/.cache", "elsewhere"]:
        save_samples(folder, a=random_ids(3))
    Path("in/B.NPY").write_bytes(Path("in/a.npy").read_bytes())
    for sidecar in ["._a.npy", "a.json", "a.npy.md5", "notes.txt", ".DS_Store", "Thumbs.db"]:
        Path("in", sidecar).write_text("not a sample")
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/deep/loop").symlink_to("..")
    np.save("elsewhere/.named.npy", random_ids(3))
    command("run", model, "in/", "elsewhere/.named.npy", "-o", "new/out")
    assert files_in("new/out") == [".named.npy", "B.NPY", "a.npy", "deep/größe 1/a.npy", "linked/a.npy"]
    assert_hidden(model, "new/out/B.NPY", random_ids(3))


def test_samples_are_taken_in_sorted_order(command):
    Path("in/c").mkdir(parents=True)
    names = ["in/a.npy", "in/b.npy", "in/c/a.npy", "in/d.npy", "in/e.npy"]
    for position in [3, 0, 4, 2, 1]:
        Path(names[position]).touch()
    assert re.findall(r"in/\S+npy", command("run", encoder(), "in", "-o", "out", status=1).stderr) == names


def test_results_inside_the_input_folder_are_not_taken_for_samples(command):
    save_samples("in", a=random_ids(3))
    for _ in range(2):
        command("run", encoder(), "in", "-o", "in/out")
    assert files_in("in") == ["a.npy", "out/a.npy"]


def test_arguments_that_give_no_sample_are_reported(command):
    save_samples("in", a=random_ids(3))
    Path("empty").mkdir()
    Path("table.csv").touch()
    Path("in/broken.npy").symlink_to("nowhere")
    os.mkfifo("in/pipe.npy")
    errors = command("run", encoder(), "absent.npy", "empty", "table.csv", "in", "-o", "out", status=1).stderr
    for message in ["absent.npy: No such", "empty: this folder has no", "table.csv: expected", "broken", "pipe.npy"]:
        assert message in errors
    assert files_in("out") == ["a.npy"]


def test_an_output_folder_that_cannot_be_made_ends_the_job(command):
    save_samples("in", a=random_ids(3))
    Path("out").touch()
    assert 'cannot create the folder "out"' in command("run", encoder(), "in", "-o", "out", status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--overwrite"]], ids=["plain", "resume", "overwrite"])
@pytest.mark.parametrize("way", ["same folder", "linked folder", "symbolic link", "hard link", "model"])
def test_a_result_never_replaces_an_input(command, way, flags):
    model = encoder()
    save_samples("in", a=random_ids(3), b=random_ids(4))
    if way == "linked folder":
        Path("out").symlink_to("in")
    elif way != "same folder":
        Path("out").mkdir()
        (os.link if way == "hard link" else os.symlink)(
            Path(model if way == "model" else "in/b.npy").resolve(), "out/a.npy"
        )
    before = {path: Path(path).read_bytes() for path in [model, "in/a.npy", "in/b.npy"]}
    result = command("run", model, "in", "-o", "in" if way == "same folder" else "out", *flags, status=1)
    assert re.search("in/a.npy: .* would replace an input", result.stderr)
    assert {path: Path(path).read_bytes() for path in before} == before


def test_of_two_samples_with_one_result_path_the_second_fails(command):
    model = encoder()
    save_samples("first", a=random_ids(3))
    save_samples("second", a=random_ids(4))
    for flags in [[], ["--resume"], ["--overwrite"]]:
        result = command("run", model, "first", "second", "-o", "out", *flags, status=1)
        assert 'second/a.npy: its result "out/a.npy" would replace that of "first/a.npy"' in result.stderr
        assert_hidden(model, "out/a.npy", random_ids(3))


def test_an_array_and_an_archive_of_one_name_do_not_share_a_result(command):
    save_samples("in", a=random_ids(3))
    np.savez("in/a.npz", ids=random_ids(4))
    assert "would replace that of" in command("run", encoder(pooled=True), "in", "-o", "out", status=1).stderr


def test_a_link_between_results_does_not_let_one_replace_the_other(command):
    model = encoder()
    save_samples("in", a=random_ids(3), b=random_ids(4))
    Path("out").mkdir()
    Path("out/b.npy").symlink_to("a.npy")
    for _ in ["the link leads nowhere yet", "the link leads to a result"]:
        assert "would replace that of" in command("run", model, "in", "-o", "out", status=1).stderr
        assert_hidden(model, "out/a.npy", random_ids(3))


def test_a_sample_named_twice_runs_once(command):
    save_samples("in", a=random_ids(3))
    assert "saved 1 result in" in command("run", encoder(), "in", "./in/a.npy", "-o", "out").stderr


@pytest.mark.parametrize("extension", ["npy", "npz"])
def test_a_result_that_cannot_be_written_whole_leaves_no_file(command, extension):
    model = encoder(pooled=extension == "npz")
    save_samples("in", a=random_ids(3), b=random_ids(5000), c=random_ids(4))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    result = command("run", model, "in", "-o", "out", status=1, preexec_fn=limit_file_size)
    assert f'in/b.npy: cannot write "out/b.{extension}"' in result.stderr
    assert files_in("out") == [f"a.{extension}", f"c.{extension}"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_an_interrupted_run_leaves_whole_results_and_can_be_resumed(program, command, signal_number):
    model = encoder()
    save_samples("in", a=random_ids(3), z=random_ids(4))
    # Reporting these fills the pipe, so the command cannot get to z before the signal comes.
    broken = [Path("in", f"m{number:04}{'-' * 200}.npy") for number in range(2000)]
    for path in broken:
        path.touch()
    with subprocess.Popen([program, "run", model, "in", "-o", "out"], stderr=subprocess.PIPE, text=True) as process:
        assert "m0000" in process.stderr.readline()
        process.send_signal(signal_number)
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 1
    assert files_in("out") == ["a.npy"]
    assert_hidden(model, "out/a.npy", random_ids(3))

    for path in broken:
        path.unlink()
    assert "1 skipped" in command("run", model, "in", "-o", "out", "--resume").stderr
    assert_hidden(model, "out/z.npy", random_ids(4))


def test_memory_does_not_grow_with_the_number_of_files(program):
    model = encoder(width=256)
    peaks = []
    for count in [40, 240]:
        # Each result has a megabyte, though its sample is small.
        save_samples(f"in{count}", **{f"s{number}": random_ids(1000 + number % 7) for number in range(count)})
        peaks.append(peak_megabytes(program, "run", model, f"in{count}", "-o", "out"))
        assert len(files_in("out")) == count
    assert peaks[1] < peaks[0] + 48
