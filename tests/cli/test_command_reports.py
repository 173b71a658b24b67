"""What the command prints: `show`, `bench`, usage and progress."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_support import VOCABULARY, encoder, files_in, random_ids, save_model, save_samples, text_model, value
from onnx import helper

import serrate as sr


def test_show_prints_a_models_graph_and_on_request_its_plan(command):
    model = sr.Model(encoder())
    assert command("show", "model.onnx").stdout.strip() == str(model).strip()
    assert command("show", "model.onnx", "--explain").stdout.strip().endswith(model.explain().strip())


def test_show_describes_a_model_in_json(command):
    model = sr.Model(encoder())
    assert json.loads(command("show", "model.onnx", "--json", "--explain").stdout) == {
        "inputs": [{"name": "ids", "dtype": "int64", "shape": ["batch", "n"]}],
        "outputs": [{"name": "hidden", "dtype": "float32", "shape": ["batch", "n", 4]}],
        "repairs": [],
        "graph": str(model),
        "explain": model.explain(),
    }


def test_show_describes_arrays_and_archives(command):
    np.save("a.npy", np.zeros((2, 0, 3), ">f2", order="F"))
    np.savez("a.npz", z=np.arange(3), a=True)
    assert command("show", "a.npy").stdout == "float16 (2, 0, 3)\n"
    assert command("show", "a.npz").stdout == "z: int64 (3,)\na: bool ()\n"
    assert json.loads(command("show", "--json", "a.npy").stdout) == {"dtype": "float16", "shape": [2, 0, 3]}
    assert json.loads(command("show", "--json", "a.npz").stdout) == {
        "tensors": {"z": {"dtype": "int64", "shape": [3]}, "a": {"dtype": "bool", "shape": []}}
    }


@pytest.mark.parametrize("arguments", [["show"], ["bench", "in"], ["run", "in", "-o", "out"]], ids=lambda a: a[0])
def test_a_model_that_cannot_be_loaded_ends_the_job(command, arguments):
    def errors(model):
        return command(arguments[0], model, *arguments[1:], status=1).stderr

    save_samples("in", a=random_ids(3))
    Path("cut.onnx").write_bytes(Path(encoder()).read_bytes()[:300])
    nodes = [helper.make_node("Frobnicate", ["x"], ["t"]), helper.make_node("Quux", ["t"], ["y"])]
    unsupported = save_model(nodes, [value("x", "f4", ["n"])], [value("y", "f4", ["n"])])
    assert re.search("absent.onnx.*No such file", errors("absent.onnx"))
    assert "cut" in errors("cut.onnx")
    assert re.search("Frobnicate.*Quux", errors(unsupported), re.DOTALL)
    assert not Path("out").exists()


def test_repairs_are_warnings_unless_strict(command):
    misdeclared = value("y", "f8", ["n"])
    model = save_model([helper.make_node("Tanh", ["x"], ["y"])], [value("x", "f4", ["n"])], [misdeclared])
    [repair] = sr.Model(model).repairs
    save_samples("in", a=np.ones(2, np.float32))
    assert repair in command("show", model).stdout
    command("show", model, "--strict", status=1)
    command("run", model, "in", "-o", "out", "--strict", status=1)
    assert files_in("out") == []
    assert f"warning: {repair}" in command("run", model, "in", "-o", "out").stderr


def test_bench_reports_throughput_and_time_per_operator(command):
    save_samples("in", **{f"s{length}": random_ids(length) for length in range(1, 8)}, bad=[VOCABULARY])
    result = command("bench", encoder(), "in", "--threads", "1", "--repeat", "2", status=1)
    assert "in/bad.npy" in result.stderr
    assert re.match(r"7 samples in [\d.]+ ms on 1 thread: [\d.]+ samples/s", result.stdout)
    shares = dict(re.findall(r"^(\S+) +\d+ +[\d.]+ +([\d.]+)%$", result.stdout, re.MULTILINE))
    assert "softmax" in shares
    assert sum(map(float, shares.values())) == pytest.approx(100, abs=0.5)


def test_bench_times_the_operators_of_windows(command):
    save_samples("in", a=random_ids(40))
    assert re.search(r"^softmax +1 ", command("bench", encoder(), "in", "--window", "8").stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "subcommand"),
        ("frobnicate", "frobnicate"),
        ("run model.onnx in", "--output-dir"),
        ("run model.onnx -o out", "INPUT"),
        ("run model.onnx in -o out --fast", "--fast"),
        ("run model.onnx in -o out --threads 0", "--threads"),
        ("run model.onnx in -o out --threads two", "--threads"),
        ("run model.onnx in -o out --outputs hiden", 'has "hidden", but no "hiden"'),
        ("bench model.onnx in --precision int3", "--precision"),
        ("bench model.onnx in --repeat 0", "--repeat"),
        ("show in/a.npy --explain", "for models"),
    ],
)
def test_wrong_usage_is_status_2_and_does_nothing(command, arguments, message):
    encoder()
    save_samples("in", a=random_ids(3))
    result = command(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""
    assert not Path("out").exists()


def test_help_and_version_succeed(command):
    assert re.fullmatch(r"serrate \d+\.\d+\.\d+\n", command("--version").stdout)
    assert "bench" in command("--help").stdout
    assert "--resume" in command("run", "--help").stdout


def test_output_that_cannot_be_written_is_a_failure(program):
    with open("/dev/full", "w") as full:
        result = subprocess.run([program, "show", encoder()], stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1
    assert b"No space left" in result.stderr


def on_terminal(*arguments):
    screen, terminal = pty.openpty()
    subprocess.run(arguments, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=False)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while part := stream.read(4096):
            shown += part
    return shown


def test_the_progress_bar_counts_tiles(program):
    save_samples("in", a=np.ones((1, 20, 14), np.float32))
    model = text_model("(float[n, 1, h, w] x) => (y) { y = Relu(x) }")
    shown = on_terminal(program, "run", model, "in", "-o", "out", "--window", "8", "--mirror", "0")
    assert b" ] 0/1  0/12 tiles" in shown
    assert b"=] 1/1  12/12 tiles" in shown


def test_a_terminal_gets_a_progress_bar_that_makes_way_for_messages(program):
    save_samples("in", a=random_ids(3), b=[0.5], c=random_ids(4))
    shown = on_terminal(program, "run", encoder(), "in", "-o", "out")
    assert b"=] 3/3" in shown
    assert b"\r\x1b[Kserrate: in/b.npy" in shown
    assert shown.endswith(b"\r\x1b[Kserrate: saved 2 results in out, 1 failed\r\n")
