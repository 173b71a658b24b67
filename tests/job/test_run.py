"""`sr.run`, against the command."""

import logging
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import serrate as sr


@pytest.fixture
def model(program):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[b, 2, i, j, k] x) => (float[b, 2, i, j, k] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    Path("in").mkdir()
    values = np.random.default_rng(0).random((2, 9, 8, 7), "f")
    sr.save("in/a.nii", sr.asarray(values, affine=np.diag([-1.0, 2, 1, 1])))
    return "m.onnx"


@pytest.mark.parametrize(
    "steps",
    [
        {"spacing": (np.float64(1.5), 1, 1), "orient": "RAS", "normalize": True, "size": None, "resize": False},
        {"steps": [("spacing", np.array([1.5, 1, 1])), {"orient": "RAS"}, "normalize"]},
    ],
    ids=["keywords", "list"],
)
def test_the_options_are_the_command_s_flags(command, model, steps):
    flags = "--spacing 1.5,1,1 --orient RAS --normalize --window 4 --overlap 0.5 --argmax --no-restore"
    command("run", model, "in", "-o", "expected", *flags.split())
    threads = sr.get_threads()
    options = {"window": sr.Window(4, 0.5), "argmax": True, "restore": False, "threads": 1, **steps}
    assert sr.run(Path(model), Path("in"), Path("out"), **options) == sr.Summary(saved=1)
    assert Path("out/a.nii").read_bytes() == Path("expected/a.nii").read_bytes()
    assert sr.run(model, ["in"], "expected", resume=True, **options) == sr.Summary(skipped=1)
    assert sr.get_threads() == threads


def test_a_bad_sample_is_logged_and_listed(model, caplog):
    Path("in/bad\udce9.nii").touch()
    summary = sr.run(model, ["in", "absent.nii"], "out")
    assert (summary.saved, sorted(summary.failed)) == (1, ["absent.nii", "in/bad\udce9.nii"])
    assert r"bad\xe9.nii" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"colour": None}, TypeError, "colour"),
        ({"argmax": "yes"}, TypeError, "argmax"),
        ({"threshold": True}, TypeError, "threshold"),
        ({"outputs": object()}, TypeError, "outputs"),
        ({"threads": 1.5}, ValueError, "whole number"),
        ({"overlap": 0.5}, ValueError, "window"),
        ({"outputs": "z"}, ValueError, '"z"'),
        ({"inputs": []}, ValueError, "at least one"),
        ({"out_dir": "out\0x"}, ValueError, "null"),
    ],
)
def test_wrong_options_are_refused_before_any_work(model, options, error, message):
    with pytest.raises(error, match=message):
        sr.run(**{"model": model, "inputs": "in", "out_dir": "out", **options})
    assert not Path("out").exists()


def test_ctrl_c_ends_the_call(model, monkeypatch):
    pytest.importorskip("polars")  # It installs a handler of its own, which must not hide the signal.
    monkeypatch.setattr(logging.getLogger("serrate"), "error", lambda *_: signal.raise_signal(signal.SIGINT))
    Path("in/0.nii").touch()
    # The job's queues hold far fewer of these, so the last cannot have started when the first file is reported.
    for number in range(10, 50):
        sr.save(f"in/b{number}.nii", sr.asarray(np.zeros((2, 64, 64, 64), "f"), affine=np.eye(4)))
    with pytest.raises(KeyboardInterrupt):
        sr.run(model, "in", "out")
    assert not Path("out/b49.nii").exists()
