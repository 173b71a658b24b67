"""`precision="bfloat16"`, on the processor's own products or on the emulation of them."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, load, planned
from in_bfloat16 import in_bfloat16, rounded

rng = np.random.default_rng(0)
DEPTH, COLUMNS = 75, 130
WEIGHTS, BIAS = rng.standard_normal((DEPTH, COLUMNS), "f"), rng.standard_normal(COLUMNS, "f")


def layer() -> bytes:
    g = Graph()
    x, skip = g.input("x", ["batch", "n", DEPTH]), g.input("skip", ["batch", "n", COLUMNS])
    return bytes(g.file(y=g.Relu(g.Add(g.Add(g.MatMul(x, WEIGHTS), BIAS), skip))))


def test_only_the_factors_are_rounded() -> None:
    model = in_bfloat16(layer())
    assert list(planned(model)) == ["linear"] and "precision=bf16" in planned(model)["linear"][0]
    assert "bfloat16" in model.explain() and "16" not in load(layer()).explain()
    xs, skips = ([rng.standard_normal((n, width), "f") for n in (1, 0, 29, 400)] for width in (DEPTH, COLUMNS))
    mapped = model.map({"x": sr.stack(xs), "skip": sr.stack(skips)})["y"]
    for x, skip, y in zip(xs, skips, mapped, strict=True):
        assert_same(y, np.maximum(rounded(x).astype("d") @ rounded(WEIGHTS) + BIAS + skip, 0).astype("f"), 3e-5)
        assert_same(model.run({"x": x[None], "skip": skip[None]})["y"][0], y.numpy(), 3e-5)
        error = np.abs(y.numpy() - np.maximum(x @ WEIGHTS + BIAS + skip, 0))
        assert (error <= 2**-7 * np.abs(x) @ np.abs(WEIGHTS)).all()
        assert len(x) == 0 or error.max() > 1e-2


def test_other_operators_keep_their_precision_and_a_warning_says_so() -> None:
    g = Graph()
    x = g.input("x", [1, 3, "n"])
    square = g.MatMul(g.Transpose(x, perm=[0, 2, 1]), x)
    wide = g.MatMul(g.Cast(x, to=11), rng.standard_normal((9, 4)))
    source = g.file(y=g.Softmax(square), z=g.Conv(x, rng.standard_normal((4, 3, 2), "f")), wide=wide)
    inputs = {"x": rng.standard_normal((1, 3, 9), "f")}
    with pytest.warns(UserWarning, match="bfloat16 does not help this model"):
        results = in_bfloat16(source).run(inputs)
    for name, expected in load(source).run(inputs).items():
        assert_same(results[name], expected.numpy(), 0)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_quantised_file_gets_a_warning_that_says_so(precision: str) -> None:
    g = Graph(opset=23)
    data, scale, zero = g.DynamicQuantizeLinear(g.input("x", [1, "n", 64]), outputs=3)
    sums = g.MatMulInteger(data, rng.integers(-99, 99, (64, 64), np.int8), zero)
    y = g.Mul(g.Cast(sums, to=1), g.Mul(scale, 0.01))
    source = g.file(y=g.Attention(y, y, y, q_num_heads=2, kv_num_heads=2))
    with pytest.warns(UserWarning, match=f"{precision} .* this model: its layers are quantised already"):
        in_bfloat16(source) if precision == "bfloat16" else load(source, precision=precision)


@pytest.mark.parametrize("width", [4, 16])
def test_the_layers_in_a_branch_count_for_the_warning_and_the_explanation(width: int) -> None:
    branch, g = Graph(), Graph()
    inner = branch.proto(product=branch.MatMul("x", rng.standard_normal((width, 16), "f"))).graph
    g.input("x", ["n", width])
    source = g.file(y=g.If(g.input("choice", [], "bool"), then_branch=inner, else_branch=inner))
    with warnings.catch_warnings(record=True, action="always") as caught:
        first_line = in_bfloat16(source).explain().splitlines()[0]
    assert len(caught) == (width == 4)
    assert first_line.startswith("bfloat16 does not help" if width == 4 else "2 nodes multiply in bfloat16")


def test_without_the_instructions_the_model_is_float32_with_one_warning(tmp_path: Path) -> None:
    (tmp_path / "layer.onnx").write_bytes(layer())
    program = f"""
import warnings, numpy as np, serrate as sr
warnings.simplefilter("always")
inputs = {{"x": np.full((1, 2, {DEPTH}), 0.1, "f"), "skip": np.ones((1, 2, {COLUMNS}), "f")}}
asked, plain = sr.Model("layer.onnx", precision="bfloat16"), sr.Model("layer.onnx")
assert asked.run(inputs)["y"].tolist() == plain.run(inputs)["y"].tolist()
assert asked.explain().partition("runs in float32.\\n")[2] == plain.explain()
warnings.simplefilter("error")
try:
    sr.Model("layer.onnx", precision="bfloat16")
except UserWarning:
    print("raised")
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "PYTHONPATH": str(Path(sr.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "raised\n", done.stderr
    assert done.stderr.count("UserWarning") == 1 and "runs in float32" in done.stderr


def test_another_precision_is_refused() -> None:
    with pytest.raises(sr.ModelError, match='"float32", "bfloat16" or "int8", got "float16"'):
        sr.Model(layer(), precision="float16")
