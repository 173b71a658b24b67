"""Small models for the tests of sessions and requests, and a way to run a program of its own."""

import subprocess
import sys
import textwrap

import numpy as np
import onnxruntime
from onnx.parser import parse_model

from graphs import Graph

WIDTH = 8


def file_of(text, header=""):
    return parse_model(f'<ir_version: 10, opset_import: ["" : 18]{header}> g {text}').SerializeToString()


# It takes `turns` iterations of about a microsecond or more.
SLOW = file_of("""(float[n] x, int64 turns) => (y) <bool yes = {1}> {
    y = Loop(turns, yes, x) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
        d = Identity(c)  t = Cos(s) }> }""")


def slow_inputs(turns):
    return {"x": np.ones(4, "f"), "turns": np.array(turns)}


def real_session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(source, options)


def attend(g, queries, keys):
    """Masked attention, with its weights."""
    bias = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze("attention_mask", [1]), to=1)), -1e9)
    weights = g.Softmax(g.Add(g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1])), bias))
    return g.MatMul(weights, keys), weights


def embedded(g, axes, positions=None):
    """`positions` is "input", "range" or None."""
    rng = np.random.default_rng(0)
    ids = g.input("input_ids", axes, "int64")
    x = g.Gather(rng.normal(0, 0.5, (20, WIDTH)).astype("f"), ids)
    if positions is None:
        return x
    if positions == "input":
        places = g.input("position_ids", axes, "int64")
    else:
        places = g.Range(np.int64(0), g.Gather(g.Shape(ids), np.int64(1)), np.int64(1))
    return g.Add(x, g.Gather(rng.normal(0, 0.5, (64, WIDTH)).astype("f"), places))


def encoder(positions=None, axes=("batch", "n")):
    """It has outputs with one token axis, with two and with none, and inputs with none."""
    g = Graph()
    x = embedded(g, axes, positions)
    mask = g.input("attention_mask", axes, "int64")
    x = g.Mul(g.Add(x, g.Unsqueeze(g.input("style", [axes[0], WIDTH]), [1])), g.input("gain", [WIDTH]))
    states, weights = attend(g, x, x)
    pooled = g.ReduceSum(g.Mul(states, g.Cast(g.Unsqueeze(mask, [2]), to=1)), [1], keepdims=0)
    return g.file(states=states, weights=weights, pooled=pooled, turned=g.Transpose(states, perm=[1, 2, 0]))


def encoder_inputs(mask, positions=None):
    mask, rng = np.asarray(mask, "int64"), np.random.default_rng(1)
    inputs = {
        "input_ids": rng.integers(0, 20, mask.shape),
        "attention_mask": mask,
        "style": rng.random((len(mask), WIDTH), "f"),
        "gain": rng.random(WIDTH, "f"),
    }
    return inputs | ({"position_ids": rng.integers(0, 64, mask.shape)} if positions == "input" else {})


def run_program(code, *arguments, status=0):
    """Gives what it prints. It must end by itself, and quietly."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == status, result.stderr
    assert status != 0 or result.stderr == ""
    return result.stdout.split()
