"""ONNX Runtime's own operators on the GPU."""

import pytest

import fused_models
from fused_models import tokens
from microsoft_nodes import OF_FLOATS, quantized_attention, seeded
from on_gpu import check_on_gpu, waits_midway

CASES = {name: case for name, case in seeded(OF_FLOATS, 3).items() if case.operator != "QEmbedLayerNormalization"}
# What works out positions and the lengths of a cache, which the host has to know.
LENGTHS = ["add", "cast", "count_up", "equal", "gather", "less", "max", "min", "mul", "or", "range", "reduce_sum"]
LENGTHS += ["concat", "elementwise", "require", "sub", "where"]


@pytest.mark.parametrize("name", CASES)
def test_each_operator_runs_there(name):
    model = check_on_gpu(CASES[name].file(), CASES[name].samples, tolerance=1e-4, on_host=LENGTHS)
    assert not waits_midway(model)
    on_host = [line for line in model.explain().splitlines() if "; on the host" in line and "# free" not in line]
    assert not [line for line in on_host if ": f32[" in line]


def test_a_fused_bert_gets_the_fusions_of_a_plain_one():
    model = check_on_gpu(fused_models.bert(), [tokens(7), tokens(2)], tolerance=1e-4, on_host=LENGTHS)
    assert not waits_midway(model)
    assert "residual_norm" in model.explain() and "merge_projections" in model.explain()


def test_a_genai_llama_waits_only_for_its_results():
    samples = [tokens(5, 3), tokens(1, 20), tokens(4, 0)]
    assert not waits_midway(check_on_gpu(fused_models.llama(), samples, tolerance=1e-4, on_host=LENGTHS))


def test_bytes_are_multiplied_on_the_host_and_attended_to_on_the_gpu():
    case = quantized_attention(0)
    check_on_gpu(case.file(), case.samples, tolerance=1e-4, on_host=[*LENGTHS, "integer_linear"])
