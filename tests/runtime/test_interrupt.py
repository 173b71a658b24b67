"""Ctrl-C in a long call."""

import multiprocessing
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import serrate as sr

COUNT = """<ir_version: 10, opset_import: ["" : 18]>
g (int64 iterations) => (int64 y) <int64 zero = {0}, bool yes = {1}> {
    y = Loop(iterations, yes, zero) <body = b (int64 i, bool c, int64 n) => (bool d, int64 m) {
        d = Identity(c)  m = Add(n, i) }>
}"""


@pytest.fixture
def model():
    return sr.Model(onnx.parser.parse_model(COUNT).SerializeToString())


@pytest.fixture
def press():
    """Installs a handler, and sends this process a SIGINT a moment later."""
    before, timer = signal.getsignal(signal.SIGINT), threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    yield lambda handler: (signal.signal(signal.SIGINT, handler), timer.start())
    timer.join()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(("method", "iterations"), [("run", 2**62), ("map", [2**62] * 5)])
def test_it_ends_the_call_and_the_model_stays_usable(model, press, method, iterations):
    with pytest.raises(KeyboardInterrupt):
        press(signal.default_int_handler)
        getattr(model, method)({"iterations": np.array(iterations)})
    assert model.run({"iterations": np.array(5)})["y"].tolist() == 10


def test_a_handler_that_raises_nothing_lets_the_call_finish(model, press):
    iterations = np.array(2**62)
    press(lambda *_: iterations.fill(5))
    assert model.run({"iterations": iterations})["y"].tolist() == 10


def test_it_ends_a_call_between_windows(press):
    text = '<ir_version: 10, opset_import: ["" : 18]> g (float[b, 1, h, w] x) => (y) { y = Tanh(x) }'
    model = sr.Model(onnx.parser.parse_model(text).SerializeToString())
    # A million windows of a million pixels each.
    image, window = np.zeros((1, 1, 2000, 2000), "f"), sr.Window(1000, overlap=0.9999)
    with pytest.raises(KeyboardInterrupt):
        press(signal.default_int_handler)
        model.map({"x": image}, window=window)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_in_a_child_that_was_forked_during_a_call(model):
    def interrupt_a_call():
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            model.run({"iterations": np.array(2**62)})

    child = multiprocessing.get_context("fork").Process(target=interrupt_a_call, daemon=True)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    forker = threading.Timer(0.05, lambda: (child.start(), child.join(60), os.kill(os.getpid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        forker.start()
        model.run({"iterations": np.array(2**62)})
    forker.join()
    signal.signal(signal.SIGINT, before)
    assert child.exitcode == 0


def test_it_ends_the_command_inside_a_loop(program):
    onnx.save(onnx.parser.parse_model(COUNT), "count.onnx")
    np.save("endless.npy", 2**62)
    Path("bad.npy").touch()
    arguments = [program, "run", "count.onnx", "bad.npy", "endless.npy", "-o", "out"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        assert "bad.npy" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert (process.returncode, os.listdir("out")) == (1, [])
