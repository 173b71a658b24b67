"""ONNX Runtime's own operators on the GPU."""

import pytest

import fused_models
from fused_models import tokens
from microsoft_nodes import OF_FLOATS, seeded
from on_gpu import check_on_gpu, waits_midway

CASES = seeded(OF_FLOATS, 3)
# What works out positions and the lengths of a cache, which the host has to know.
LENGTHS = ["add", "cast", "count_up", "equal", "gather", "less", "max", "min", "mul", "or", "range", "reduce_sum"]
LENGTHS += ["require", "sub", "where"]


@pytest.mark.parametrize("name", CASES)
def test_each_operator_runs_there(name):
    model = check_on_gpu(CASES[name].file(), CASES[name].samples, tolerance=1e-4, on_host=LENGTHS)
    assert not waits_midway(model)
    assert not [line for line in model.explain().splitlines() if "; on the host" in line and " f32[" in line]


def test_a_fused_bert_gets_the_fusions_of_a_plain_one():
    model = check_on_gpu(fused_models.bert(), [tokens(7), tokens(2)], tolerance=1e-4, on_host=LENGTHS)
    assert not waits_midway(model)
    assert "residual_norm" in model.explain() and "merge_projections" in model.explain()


def test_a_genai_llama_waits_only_for_its_results():
    samples = [tokens(5, 3), tokens(1, 20), tokens(4, 0)]
    assert not waits_midway(check_on_gpu(fused_models.llama(), samples, tolerance=1e-4, on_host=LENGTHS))
