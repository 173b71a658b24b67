"""Forms of ONNX Runtime's operators that its CPU provider lacks, against equal forms that it has. And bad input."""

from dataclasses import replace

import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, check, load, oracle
from microsoft_nodes import Case, Draw, angles, group_query_attention, multi_head_attention, rotary_embedding


def results(case, run=oracle):
    """Each sample's, as lists."""
    compute = run(case.file())
    return [[np.asarray(x) for _, x in sorted(compute(sample).items())] for sample in case.samples]


def ours(case):
    return results(case, lambda source: load(source).run)


def assert_first_results(case, expected):
    for got, wanted in zip(ours(case), expected, strict=True):
        assert_same(got[0], wanted[0] if isinstance(wanted, list) else wanted, 2e-5)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_operands_of_multi_head_attention(packed):
    d = Draw(packed)
    parts = [d.tokens(2, 8) for _ in range(3)]
    flat = [[x.reshape(*x.shape[:2], 16) for x in part] for part in parts]
    case = Case("MultiHeadAttention", [*flat, d.floats(48), d.mask("flags", d.lengths)], {"num_heads": 2})
    case = case.with_operands({}, mask_filter_value=-30.0)
    stacked = [np.stack(group, 3) for group in zip(*parts[3 - packed :], strict=True)]
    assert_first_results(case.with_operands({1: None, 2: None} | {3 - packed: stacked}), results(case))


def projected(d, pasts, **attributes):
    operands = [d.tokens(6), d.floats(6, 96, scale=0.3), d.floats(96), None]
    past = d.each(lambda b, _, n: d.floats(2, b, 2, n, 16), pasts)
    return Case("Attention", [*operands, past], {"num_heads": 2, "unidirectional": 1, **attributes}, (True, True))


def with_room(x, room=40):
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, room - x.shape[-2]), (0, 0)], constant_values=np.nan)


@pytest.mark.parametrize("operator", ["Attention", "MultiHeadAttention"])
def test_a_shared_buffer_holds_what_a_growing_cache_does(operator):
    if operator == "Attention":
        case, pasts, count, flags = projected(Draw(0), [0, 3, 9]), [4], 6, {"past_present_share_buffer": 1}
    else:
        case, pasts, count, flags = replace(multi_head_attention(7), outputs=(True,) * 3), [6, 7], 8, {}
    changes = {index: [with_room(x) for x in case.operands[index]] for index in pasts}
    changes[count] = [np.array([x.shape[-2]], np.int32) for x in case.operands[pasts[0]]]
    for got, wanted in zip(ours(case.with_operands(changes, **flags)), results(case), strict=True):
        assert_same(got[0], wanted[0], 2e-5)
        for buffer, grown in zip(got[1:], wanted[1:], strict=True):
            assert buffer.shape[-2] == 40
            assert_same(buffer[..., : grown.shape[-2], :], grown, 2e-5)


def test_a_mask_for_the_longest_sequence_and_one_with_offsets():
    d, pasts = Draw(1), [0, 3, 9]
    case = projected(d, pasts, unidirectional=0, mask_filter_value=-30.0)
    squares = d.each(lambda b, _: (d.rng.random((b, 1, 40, 40)) < 0.7).astype(np.int32))
    cut = d.each(lambda _, n, past, square: square[:, 0, past : past + n, : past + n].copy(), pasts, squares)
    assert_first_results(case.with_operands({3: squares}), results(case.with_operands({3: cut})))
    ends = d.mask("ends", np.add(pasts, d.lengths))
    longer = [np.concatenate([x, np.arange(2 * len(x) + 2, dtype=np.int32)]) for x in ends]
    assert_first_results(case.with_operands({3: longer}), results(case.with_operands({3: ends})))
    with pytest.raises(sr.ModelError, match="expected a mask of one axis to have batch, 2 · batch"):
        ours(case.with_operands({3: [np.tile(x, 7) for x in ends]}))


@pytest.mark.parametrize("turned", [0, 8])
def test_attention_rotates_as_gpt_neox_does(turned):
    d = Draw(2)
    case = projected(d, [0, 3, 9], do_rotary=1, rotary_embedding_dim=turned)
    size = turned or 16
    turns = np.outer(np.arange(40), 10000.0 ** (-np.arange(0, size, 2) / size)).astype("f")
    g, own = Graph(), {"domain": "com.microsoft", "num_heads": 2}
    products = g.Add(g.MatMul(g.input("x0", ["b", "n", 6]), case.operands[1]), case.operands[2])
    queries, keys, values = g.Split(products, axis=2, num_outputs=3, outputs=3)
    past = g.input("x4", [2, "b", 2, "past", 16])
    tables = g.Shape(past, start=3, end=4), np.cos(turns), np.sin(turns)
    queries, keys = (g.RotaryEmbedding(x, *tables, rotary_embedding_dim=size, **own) for x in (queries, keys))
    cache = g.Gather(past, 0), g.Gather(past, 1)
    y = g.MultiHeadAttention(queries, keys, values, "", "", "", *cache, unidirectional=1, outputs=3, **own)[0]
    assert_first_results(case, [oracle(g.file(y=y))(sample)["y"] for sample in case.samples])


def grouped(d, counts, rooms, **attributes):
    cache = [d.each(lambda b, _, n: d.floats(b, 1, n, 16), rooms) for _ in range(2)]
    lengths = [[np.array(x, np.int32) - 1 for x in counts], [np.array(max(x), np.int32) for x in counts]]
    operands = [d.tokens(32), d.tokens(16), d.tokens(16), *cache, *lengths, *angles(d, 8)]
    attributes = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, **attributes}
    return Case("GroupQueryAttention", operands, attributes, (True,) * 3)


def uneven():
    d = Draw(3)
    d.batches, d.lengths = [1, 2, 1], [5, 1, 3]
    return d, grouped(d, [[5], [9, 4], [7]], [0, 8, 4])


def test_the_norms_of_queries_and_keys_come_before_their_rotation():
    d, case = uneven()
    gains = d.floats(16), d.floats(16)

    def normal(x, gain, epsilon):
        heads = x.reshape(*x.shape[:2], -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + np.float32(epsilon)) * gain).reshape(x.shape)

    before = {k: [normal(x, gains[k], epsilon) for x in case.operands[k]] for k, epsilon in enumerate([0.1, 0.3])}
    fused = case.with_operands({14: gains[0], 15: gains[1]}, qk_norm_epsilon=0.1, k_norm_epsilon=0.3)
    assert_first_results(fused, results(case.with_operands(before)))


def test_chunks_of_a_prompt_that_are_padded_at_their_end():
    d = Draw(4)
    d.batches, d.lengths = [2, 3], [4, 2]
    real = [np.array([4, 1], np.int32), np.array([1, 2, 2], np.int32)]
    case = grouped(d, [[9, 3], [1, 2, 12]], [20, 20], local_window_size=3).with_operands({16: real})
    for got, wanted, counts in zip(ours(case), results(case), real, strict=True):
        for entry, count in enumerate(counts):
            assert_same(got[0][entry, :count], wanted[0][entry, :count], 2e-5)


def test_a_layer_without_keys_of_its_own_reads_the_whole_cache():
    d, _ = uneven()
    none = [np.zeros((batch, 0, 16), "f") for batch in d.batches]
    case = grouped(d, [[5], [9, 4], [7]], [5, 9, 7]).with_operands({1: none, 2: none})
    assert_first_results(case, results(case))


@pytest.mark.parametrize(
    ("last", "total", "message"),
    [
        (-1, 9, "entry 1 of the batch -1 earlier tokens"),
        (30, 31, "entry 1 of the batch 30 earlier tokens, and the past holds 8"),
        (8, 8, "9 tokens, and the cache has room for 8"),
        (3, -5, "expected a total length from 0"),
    ],
)
def test_lengths_that_do_not_fit_the_cache_are_refused(last, total, message):
    _, case = uneven()
    sample = case.samples[1] | {"x5": np.array([2, last], np.int32), "x6": np.array(total, np.int32)}
    with pytest.raises(sr.ModelError, match=message):
        load(case.file()).run(sample)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (multi_head_attention(3).with_operands({9: np.zeros((1, 1, 4), np.int32)}), 'input "cache_indirection"'),
        (group_query_attention(0).with_operands({12: np.ones(1, "f")}), 'input "k_scale"'),
        (group_query_attention(0).with_operands({}, v_quant_type="PER_TENSOR"), "v_quant_type"),
        (group_query_attention(0).with_operands({}, sliding_window_cache=1), "sliding_window_cache"),
        (group_query_attention(0).with_operands({}, num_heads=0), "as num_heads, got 0"),
        (group_query_attention(0).with_operands({}, local_window_size=0), "local_window_size"),
        (group_query_attention(0).with_operands({}, unheard_of=1), 'attribute "unheard_of"'),
        (rotary_embedding(0).with_operands({}, scale=2.0), "a scale other than 1"),
        (projected(Draw(0), [1, 2, 3], qkv_hidden_sizes=[32, 30, 34]), "not queries, keys and values"),
        (projected(Draw(0), [1, 2, 3], past_present_share_buffer=1), "needs the input past_sequence_length"),
        (Case("FusedGemm", [[np.ones((1, 1), "f")], np.ones((1, 1), "f")], {"activation": "Cube"}), '"Cube"'),
        (Case("BeamSearch", [[np.ones(1, "f")]]), "operator com.microsoft::BeamSearch"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(case, message):
    with pytest.raises(sr.ModelError, match=message):
        load(case.file())


def images(d, channels):
    return d.each(lambda b, n: d.floats(b, n, 3, channels))


def in_standard_nodes(case, build):
    """`build` gets a graph, and the case's operands as its values."""
    g = Graph(21)
    given = enumerate(case.operands)
    values = [g.input(f"x{k}", [None] * x[0].ndim) if isinstance(x, list) else x for k, x in given]
    run = oracle(g.file(y=build(g, *values)))
    return [run(sample)["y"] for sample in case.samples]


@pytest.mark.parametrize(("has_skip", "activation"), [(0, 0), (0, 1), (1, 1)])
def test_group_norms_with_channels_last(has_skip, activation):
    d = Draw(5)
    operands = [images(d, 8), d.floats(8), d.floats(8)]
    operands += [d.each(lambda b, _: d.floats(b, 8)), d.floats(8)] * has_skip
    case = Case("SkipGroupNorm" if has_skip else "GroupNorm", operands, {"groups": 2, "activation": activation})

    def build(g, x, scale, shift, skip=None, bias=None):
        x = g.Add(g.Add(x, g.Unsqueeze(skip, [1, 2])), bias) if has_skip else x
        y = g.GroupNormalization(g.Transpose(x, perm=[0, 3, 1, 2]), scale, shift, num_groups=2)
        return g.Transpose(g.Mul(y, g.Sigmoid(y)) if activation else y, perm=[0, 2, 3, 1])

    assert_first_results(case, in_standard_nodes(case, build))


def test_the_other_operators_of_diffusion_models():
    d = Draw(6)

    def convolved(g, x, weights, bias):
        y = g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), weights.transpose(0, 3, 1, 2), bias, pads=[1, 0, 1, 0])
        return g.Transpose(y, perm=[0, 2, 3, 1])

    def gated(g, x, bias):
        first, second = g.Split(g.Add(x, bias), axis=2, num_outputs=2, outputs=2)
        return g.Mul(first, g.Gelu(second))

    pairs = [
        (Case("NhwcConv", [images(d, 4), d.floats(5, 3, 2, 4), d.floats(5)], {"pads": [1, 0, 1, 0]}), convolved),
        (Case("BiasSplitGelu", [d.tokens(12), d.floats(12)]), gated),
        (Case("BiasAdd", [d.tokens(12), d.floats(12), d.tokens(12)]), lambda g, *terms: g.Sum(*terms)),
        (
            Case("GemmFastGelu", [d.tokens(12), d.floats(12, 5), d.floats(5)]),
            lambda g, x, weights, bias: g.Gelu(g.Add(g.MatMul(x, weights), bias), approximate="tanh"),
        ),
    ]
    for case, build in pairs:
        assert_first_results(case, in_standard_nodes(case, build))


def test_operators_that_the_standard_came_to_have_too():
    d = Draw(7)
    squares = d.each(lambda b, _: d.floats(b, 3, 3) + 4 * np.eye(3, dtype="f"))
    grids = d.each(lambda b, _: d.floats(b, 2, 4, 2))
    for case in [
        Case("Inverse", [squares]),
        Case("Trilu", [d.tokens(4), np.array(1)], {"upper": 0}),
        Case("GatherND", [d.tokens(4), np.zeros((3, 2), np.int32)]),
        Case("GridSample", [images(d, 4), grids], {"mode": "bilinear", "padding_mode": "border"}),
    ]:
        check(case.file(), case.samples)
    norm = Case("LayerNormalization", [d.tokens(4), d.floats(4), d.floats(4)], {"epsilon": 0.1})
    check(norm.file(opset=11), norm.samples)
