"""Whole models that ONNX Runtime's tools have rewritten give its results, with the plan of a plain export."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import fused_models
import language_models
import serrate as sr
from fused_models import LAYERS, tokens
from graphs import Graph, assert_same, check, load, oracle, planned


def assert_packed(nodes, *operators):
    assert not [line for name in operators for line in nodes[name] if "# packed" not in line]


def test_a_fused_bert_packs_and_takes_its_sums_into_its_products():
    samples = [tokens(length) for length in (7, 1, 30)]
    samples[2]["attention_mask"][:, 21:] = 0
    nodes = planned(check(fused_models.bert(), samples, 1e-4))
    assert [len(nodes[name]) for name in ("attention", "linear", "layer_norm")] == [2, 12, 5]
    assert not {"matmul", "transpose", "split", "gelu", "softmax"} & set(nodes)
    assert len(nodes["add"]) == 1, "only the embeddings are added apart"
    assert_packed(nodes, "linear", "layer_norm")


def test_a_genai_llama_packs_and_copies_its_cache_once():
    samples = [tokens(5, 3), tokens(1, 20), tokens(9, 0)]
    nodes = planned(check(fused_models.llama(), samples, 1e-4))
    assert [len(nodes[name]) for name in ("attention", "append_to_cache")] == [LAYERS, 2 * LAYERS]
    assert not {"matmul", "transpose", "concat", "expand", "slice"} & set(nodes)
    assert_packed(nodes, "linear", "rms_norm", "rotate_pairs")


@pytest.mark.parametrize("room", [0, 16])
def test_a_llama_that_goes_on_token_by_token_equals_one_pass(room):
    model, whole = load(fused_models.llama()), tokens(9, 0)
    expected = oracle(fused_models.llama())(whole)["logits"]
    cache = {name: np.full_like(x, np.nan) for name, x in tokens(1, room).items() if name.startswith("past")}
    for start, end in [(0, 5), (5, 6), (6, 8), (8, 9)]:
        step = {"input_ids": whole["input_ids"][:, start:end], "attention_mask": whole["attention_mask"][:, :end]}
        results = model.run(step | cache)
        assert_same(results["logits"], expected[:, start:end], 1e-4)
        cache = {name: np.asarray(results[name.replace("past", "present")]) for name in cache}
        assert {x.shape[2] for x in cache.values()} == {max(room, end)}


def test_a_fused_bert_that_is_quantised_has_one_node_for_each_product(tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    source = onnx.load_from_string(fused_models.bert())
    source.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, tmp_path / "model.onnx", reduce_range=True, extra_options=options)
    # One byte that rounds the other way moves all that follows.
    samples = [tokens(3), tokens(16), tokens(1)]
    model = check(str(tmp_path / "model.onnx"), samples, 0.05)
    mapped = model.map({name: sr.stack([sample[name] for sample in samples]) for name in samples[0]})["states"]
    for index, sample in enumerate(samples):
        np.testing.assert_array_equal(mapped[index], model.run(sample)["states"])
    nodes = planned(model)
    assert_packed(nodes, "integer_linear")
    assert (len(nodes["integer_linear"]), len(nodes["attention"])) == (12, 2)
    assert not {"integer_matmul", "mul", "gelu"} & set(nodes)


def test_a_result_is_not_written_again_while_any_view_of_it_lives():
    g = Graph()
    model = load(g.file(y=g.Neg(g.input("x", ["n"]))))
    kept, starts = [], set()
    for step in range(12):
        y = np.asarray(model.run({"x": np.full(50_000 + step, step, "f")})["y"])
        starts.add(y.ctypes.data)
        kept += [y[-1:]] if step % 4 == 0 else []
    assert [view.item() for view in kept] == [0, -4, -8]
    assert len(starts) <= 5, "the others are used again"


def save_optimised(source, path, level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.log_severity_level = 4
    onnxruntime.InferenceSession(source, options)


def heavy_nodes(model):
    """How often each operator reads or writes whole activations."""
    lines = [(name, line) for name, lines in planned(model).items() for line in lines]
    return Counter(name for name, line in lines if " f32[" in line and name != "view")


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_an_optimised_export_has_no_more_to_do_than_the_plain_one(family, tmp_path):
    pytest.importorskip("transformers")
    from onnxruntime.transformers.optimizer import optimize_model

    plain = str(language_models.export(family, "torchscript", tmp_path / "plain.onnx", "eager"))
    save_optimised(plain, tmp_path / "extended.onnx", onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    kind = "bert" if family == "bert" else "gpt2"
    optimize_model(plain, kind, 4, 64).save_model_to_file(str(tmp_path / "fused.onnx"))
    expected = heavy_nodes(load(plain))
    for path in (tmp_path / "extended.onnx", tmp_path / "fused.onnx"):
        assert any(node.domain == "com.microsoft" for node in onnx.load(path).graph.node)
        found = heavy_nodes(check(str(path), language_models.sentences([9, 1, 20]), 1e-4))
        assert [found[name] for name in ("attention", "linear")] == [expected["attention"], expected["linear"]]
        assert found.total() <= expected.total(), (path.name, found - expected, expected - found)


def test_a_layout_for_one_processor_is_refused_with_the_way_out():
    g = Graph()
    y = g.ReorderInput(g.input("x", [1, 8, 2, 2]), domain="com.microsoft.nchwc")
    with pytest.raises(sr.ModelError, match=r"nchwc, which ties a file to one processor .*ORT_ENABLE_EXTENDED"):
        load(g.file(y=y))
