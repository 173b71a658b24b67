"""`serrate convert` writes ONNX Runtime's own operators as standard ones."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import fused_models
from fused_models import tokens
from graphs import Graph, assert_same, load, oracle, planned
from microsoft_nodes import OF_FLOATS, Case, Draw, quantized_attention, quantized_lstm, quantized_matmul, seeded

CASES = seeded(OF_FLOATS | {quantized_attention: 2, quantized_matmul: 2}, 10)


@pytest.fixture
def agrees(command):
    def run(source, samples):
        Path("in.onnx").write_bytes(source)
        command("convert", "in.onnx", "-o", "out.onnx")
        onnx.checker.check_model("out.onnx", full_check=True)
        assert not [node for node in onnx.load("out.onnx").graph.node if node.domain]
        original, converted = oracle(source), oracle("out.onnx")
        for sample in samples:
            results = converted(sample)
            for name, expected in original(sample).items():
                assert_same(results[name], expected, 1e-4)

    return run


@pytest.mark.parametrize("name", CASES)
def test_each_operator_keeps_its_results(name, agrees):
    agrees(CASES[name].file(opset=11 if name.endswith("1") else 18), CASES[name].samples)


def test_whole_models_keep_their_results_and_fuse_again(agrees):
    agrees(fused_models.llama(), [tokens(5, 3), tokens(1, 20), tokens(9, 0)])
    agrees(fused_models.bert(), [tokens(7), tokens(1)])
    assert len(planned(load("out.onnx"))["attention"]) == 2


def test_a_layer_norm_from_before_the_standard_had_one_raises_the_opset(agrees):
    d = Draw(0)
    case = Case("LayerNormalization", [d.tokens(4), d.floats(4), d.floats(4)])
    agrees(case.file(opset=12), case.samples)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint16])
def test_conversions_of_4_and_16_bits_raise_the_opset(dtype, agrees):
    d, g, own = Draw(0), Graph(17), {"domain": "com.microsoft"}
    steps = np.float32(0.25), np.array(2, dtype)
    x = g.DequantizeLinear(g.QuantizeLinear(g.input("x", [1, 3, 4, 2]), *steps, **own), *steps, **own)
    y = g.MatMul(x, g.DequantizeLinear(d.rng.integers(0, 7, (2, 5)).astype(dtype), np.float32(0.5), **own))
    changed_since = {"sampled": g.GridSample(x, x, mode="bicubic"), "spectrum": g.DFT(x)}
    agrees(g.file(y=y, **changed_since), [{"x": d.floats(1, 3, 4, 2)}])


def test_a_quantised_lstm_has_no_standard_form(command):
    Path("in.onnx").write_bytes(quantized_lstm(0).file())
    assert "(DynamicQuantizeLSTM)" in command("convert", "in.onnx", "-o", "out.onnx", status=1).stderr
