"""`precision="int8"`, against ONNX Runtime in float32."""

import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import language_models
import serrate as sr
from graphs import Graph, load, oracle, planned

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def matrix(depth, columns):
    return normal(depth, columns) / np.float32(depth**0.5)


def in_int8(source, **options):
    with warnings.catch_warnings(action="error"):
        return load(source, precision="int8", **options)


def error_of(got, expected):
    return np.linalg.norm(np.asarray(got) - expected) / np.linalg.norm(expected)


def errors(source, inputs):
    got = in_int8(source).run(inputs)
    return [error_of(got[name], expected) for name, expected in oracle(source)(inputs).items()]


def layer(weights, bias=None):
    g = Graph()
    y = g.MatMul(g.input("x", ["batch", "n", len(weights)]), weights)
    return g.file(y=y if bias is None else g.Add(y, bias))


def block(width=96, hidden=200):
    """A norm that three layers and a residual read, an activation between layers, and a norm that only one reads."""
    g = Graph(opset=20)
    x = g.LayerNormalization(g.input("x", ["batch", "n", width]), normal(width), normal(width))
    q, k, v = (g.Add(g.MatMul(x, matrix(width, width)), normal(width)) for _ in range(3))
    x = g.Add(g.MatMul(g.Sub(g.Mul(q, k), v), matrix(width, width)), x)
    inner = g.Gelu(g.MatMul(g.LayerNormalization(x, normal(width)), matrix(width, hidden)))
    return g.file(y=g.Add(g.MatMul(inner, matrix(hidden, width)), x))


@pytest.mark.parametrize(("depth", "columns"), [(32, 32), (75, 130), (384, 64), (1100, 47)])
def test_a_layer_of_any_size_is_within_a_percent_or_so(depth, columns):
    source = layer(matrix(depth, columns) * 10 ** rng.uniform(-3, 3, columns).astype("f"))
    assert "precision=i8" in planned(in_int8(source))["linear"][0]
    x = normal(1, 40, depth) * 10 ** rng.uniform(-6, 6, (40, 1)).astype("f")
    got, expected = in_int8(source).run({"x": x})["y"].numpy()[0], oracle(source)({"x": x})["y"][0]
    # Each row and each column has a scale of its own.
    sizes = np.abs(x[0]).mean(1, keepdims=True)
    sizes = sizes * np.abs(expected / sizes).mean(0)
    assert 1e-3 < error_of(got / sizes, expected / sizes) < 0.013


def test_each_value_is_quantised_once_and_where_it_is_made():
    source = block()
    nodes = planned(in_int8(source))
    assert len(nodes["quantize_rows"]) == 1
    assert [line.count("quantizes=rows") for line in nodes["linear"]] == [0, 0, 0, 0, 1, 0]
    results = [line.split(" = ")[0].count("%") for line in nodes["layer_norm"]]
    assert results == [4, 3]
    assert errors(source, {"x": normal(2, 9, 96)})[0] < 0.02


def test_the_bits_depend_neither_on_the_neighbours_nor_on_the_threads():
    source = block(128, 1600)
    xs = [normal(n, 128) * np.float32(n + 1) for n in (1, 0, 29, 300, 7)]
    alone = [in_int8(source, threads=1).run({"x": x[None]})["y"].numpy()[0] for x in xs]
    for threads in (1, 3):
        model = in_int8(source, threads=threads)
        for x, expected, got in zip(xs, alone, model.map({"x": sr.stack(xs)})["y"], strict=True):
            np.testing.assert_array_equal(got.numpy(), expected)
            np.testing.assert_array_equal(model.run({"x": x[None]})["y"].numpy()[0], expected)


def test_the_way_through_onednn_gives_the_same_bits():
    source, inputs = block(96, 200), {"x": normal(1, 250, 96)}
    with mock.patch.dict(os.environ, SERRATE_EMULATE_AMX="1"):
        through_library = in_int8(source)
    np.testing.assert_array_equal(through_library.run(inputs)["y"].numpy(), in_int8(source).run(inputs)["y"].numpy())


def test_special_rows_are_sane_and_change_no_other():
    weights, bias = matrix(70, 40), normal(40)
    model, x = in_int8(layer(weights, bias)), normal(1, 9, 70)
    before = model.run({"x": x})["y"].numpy()[0]
    x[0, 0], x[0, 1], x[0, 2], x[0, 3] = 0, -5, x[0, 2] * 1e37, 1e-42
    x[0, 4, 69], x[0, 5, 0], x[0, 6, 33] = np.nan, np.inf, -np.inf
    y = model.run({"x": x})["y"].numpy()[0]
    np.testing.assert_array_equal(y[[0, 3]], [bias, bias])
    assert all(error_of(y[row], x[0, row].astype("d") @ weights + bias) < 0.02 for row in (1, 2))
    assert np.isnan(y[4:7]).all()
    np.testing.assert_array_equal(y[7:], before[7:])


def test_dead_channels_and_columns_stay_zero():
    weights = matrix(64, 64)
    weights[::2], weights[:, 5] = 0, 0
    x = normal(1, 8, 64)
    x[..., ::2] *= 1e3
    y = in_int8(layer(weights)).run({"x": x})["y"].numpy()
    assert not y[..., 5].any() and error_of(y, x @ weights) < 0.015
    assert not in_int8(layer(weights * 0)).run({"x": x})["y"].numpy().any()


def test_a_few_large_values_do_not_drown_the_rest_of_a_row():
    """Without the rotation, their range leaves the other channels an error of 10% or more."""
    weights, x = matrix(512, 64), normal(1, 50, 512)
    x[0, np.arange(50), rng.integers(0, 256, 50)] = 50
    x[0, np.arange(50), rng.integers(256, 512, 50)] = -50
    y = in_int8(layer(weights)).run({"x": x})["y"].numpy()
    assert np.std(y - x @ weights) < 0.05


@pytest.mark.parametrize("form", ["node", "spelled", "rms"])
def test_outliers_in_the_constants_of_a_norm_cost_nothing(form):
    scale, shift, weights = np.ones(128, "f"), np.zeros(128, "f"), matrix(128, 64)
    scale[:3], weights[:3] = 300, weights[:3] / 300
    shift[5:7] = 200
    g = Graph()
    x = g.input("x", ["batch", "n", 128])
    if form == "node":
        x = g.LayerNormalization(x, scale, shift)
    else:
        x = g.Sub(x, g.ReduceMean(x, [-1])) if form == "spelled" else x
        x = g.Mul(scale, g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-5))))
        x = g.Add(x, shift) if form == "spelled" else x
    source, inputs = g.file(y=g.MatMul(x, weights)), {"x": normal(1, 30, 128)}
    assert np.std(in_int8(source).run(inputs)["y"].numpy() - oracle(source)(inputs)["y"]) < 0.012


def uneven(g, x):
    units = 10 ** np.linspace(-3, 3, 64, dtype="f")
    return g.MatMul(g.Mul(x, units), matrix(64, 64) / units[:, None])


def with_infinity(g, x):
    weights = matrix(64, 64)
    weights[3, 3] = np.inf
    return g.MatMul(x, weights)


def with_outlier(g, x):
    weights = matrix(64, 64)
    weights[3, 5] = 1e3
    return g.MatMul(x, weights)


def log_spectrum(g, x):
    waves = g.MatMul(x, matrix(64, 64))
    return g.Log(g.Add(g.MatMul(g.Mul(waves, waves), np.abs(matrix(64, 40))), 1e-6))


@pytest.mark.parametrize(
    ("branch", "reason"),
    [
        (lambda g, x: g.MatMul(x, matrix(64, 5)), "64x5 is too small"),
        (uneven, "differ so much between channels"),
        (with_infinity, "NaN, infinite or huge"),
        (with_outlier, "a few of its weights are so large"),
        (lambda g, x: g.MatMul(matrix(64, 6), x), "not one matrix on the right"),
        (log_spectrum, "goes to log"),
    ],
)
def test_a_layer_that_would_lose_too_much_stays_in_float32_and_is_named(branch, reason):
    g = Graph()
    x = g.input("x", ["batch", "n", 64])
    kept = g.Add(branch(g, x), 1.0)
    names = [node.name for node in g.nodes if node.op_type == "MatMul"]
    source, inputs = g.file(kept=kept, rounded=g.MatMul(x, matrix(64, 256))), {"x": normal(1, 6, 64)}
    model = in_int8(source)
    lines = [line for line in model.explain().splitlines() if line.startswith("Stays in float32")]
    assert all(f'"{name}"' in line and reason in line for name, line in zip(names, lines, strict=True))
    got, plain = model.run(inputs), load(source).run(inputs)
    np.testing.assert_array_equal(got["kept"].numpy(), plain["kept"].numpy())
    assert 1e-3 < error_of(got["rounded"], plain["rounded"].numpy()) < 0.015


def test_sparse_weights_are_no_outliers():
    assert errors(layer(np.eye(512, 64, dtype="f")), {"x": normal(1, 5, 512)})[0] < 0.01


@pytest.mark.parametrize("attends", [True, False])
def test_only_a_transformers_convolutions_take_bfloat16(attends):
    g = Graph(opset=23)
    x = g.input("x", ["batch", 16, "n"])
    spectrum = g.Log(g.Abs(g.Conv(x, normal(16, 16, 3))))
    y = g.MatMul(g.Transpose(g.Gelu(g.Conv(x, normal(64, 16, 3) / 7)), perm=[0, 2, 1]), matrix(64, 64))
    y = g.Attention(y, y, y, q_num_heads=2, kv_num_heads=2) if attends else y
    source, inputs = g.file(spectrum=spectrum, y=g.MatMul(y, matrix(64, 64))), {"x": normal(1, 16, 50)}
    with mock.patch.dict(os.environ, SERRATE_EMULATE_BFLOAT16="1"):
        model = in_int8(source)
        assert ["precision=bf16" in line for line in planned(model)["packed_conv"]] == [False, attends]
        assert ("multiply in bfloat16" in model.explain()) == attends
        got, plain = model.run(inputs), load(source).run(inputs)
    np.testing.assert_array_equal(got["spectrum"].numpy(), plain["spectrum"].numpy())
    assert error_of(got["y"], plain["y"].numpy()) < 0.03


def test_layers_that_share_weights_and_a_result_that_is_also_an_output():
    g, weights = Graph(), matrix(64, 64)
    shared = g.weight(weights)
    first = g.Relu(g.MatMul(g.input("x", ["batch", 64]), shared))
    second = g.Gemm(first, shared, normal(64), transB=1)
    assert max(errors(g.file(first=first, third=g.MatMul(second, shared)), {"x": normal(5, 64)})) < 0.025


def test_layers_in_a_loop_have_it_too():
    body, g = Graph(), Graph()
    body.input("step", [], "int64")
    again = body.input("again", [], "bool")
    state = body.Tanh(body.MatMul(body.input("state", [3, 64]), matrix(64, 64)))
    inner = body.proto(goes_on=again, next_state=state).graph
    source = g.file(y=g.Loop(g.input("count", [], "int64"), "", g.input("x", [3, 64]), body=inner))
    assert in_int8(source).explain().startswith("1 linear layer multiplies in int8")
    assert 1e-3 < errors(source, {"count": np.array(3), "x": normal(3, 64)})[0] < 0.03


@pytest.mark.parametrize("classes", [0, 40])
def test_a_convolutional_network_gets_one_warning(classes):
    g = Graph()
    y = g.Conv(g.input("x", [1, 8, "h", "w"]), normal(64, 8, 3, 3))
    y = g.MatMul(g.ReduceMean(y, [2, 3], keepdims=0), matrix(64, classes)) if classes else y
    with pytest.warns(UserWarning, match="int8 (hardly helps|does not help) this model") as caught:
        model = load(g.file(y=y), precision="int8")
    assert len(caught) == 1 and model.explain().startswith(str(caught[0].message))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_exported_language_models(family, tmp_path):
    path = language_models.export(family, "torchscript", tmp_path / "model.onnx")
    model, reference = in_int8(path), oracle(path)
    samples = language_models.sentences([5, 40, 1])
    mapped = model.map({name: sr.stack([sample[name] for sample in samples]) for name in samples[0]})["states"]
    for sample, got in zip(samples, mapped, strict=True):
        np.testing.assert_array_equal(got.numpy(), model.run(sample)["states"].numpy())
        assert 1e-3 < error_of(got, reference(sample)["states"]) < 0.05


def test_the_float_weights_are_let_go(tmp_path):
    g = Graph()
    x = g.input("x", ["batch", 2048])
    for _ in range(4):
        x = g.MatMul(x, matrix(2048, 2048))
    (tmp_path / "model.onnx").write_bytes(g.file(y=x))
    program = """
import ctypes, serrate as sr
def own_mebibytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) / 1024
before = own_mebibytes()
model = sr.Model("model.onnx", precision="int8", threads=1)
print(own_mebibytes() - before)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(sr.__file__).parents[1])}
    # The floats have 64 MiB. Without dot products the integers have half of that.
    assert float(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)) < 44


def test_minilm_keeps_its_embeddings(minilm):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json"))
    tokenizer.no_padding()
    texts = ["Yes.", "The ferry leaves at noon, if the fog has lifted by then.", "12 + 30 = 42", "tulips " * 60]
    model, reference = in_int8(minilm / "onnx/model.onnx"), oracle(minilm / "onnx/model.onnx")
    assert "Stays in float32" not in model.explain()
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        a, b = (np.asarray(run(inputs)["last_hidden_state"])[0].mean(0) for run in (model.run, reference))
        assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.998
