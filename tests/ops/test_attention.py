"""Attention, RotaryEmbedding and RMSNormalization."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import serrate as sr
from graphs import Graph, assert_same, check, load, planned

rng = np.random.default_rng(0)
HEADS, WIDTH, VALUE_WIDTH = 4, 8, 5
# Batch, queries, new keys, past keys.
SIZES = [(1, 5, 5, 3), (2, 1, 1, 9), (1, 150, 150, 20), (2, 7, 70, 1), (1, 70, 3, 0)]
AXES = {
    "q": ["batch", HEADS, "queries", WIDTH],
    "k": ["batch", "shared", "keys", WIDTH],
    "v": ["batch", "shared", "keys", VALUE_WIDTH],
    "past_k": ["batch", "shared", "past", WIDTH],
    "past_v": ["batch", "shared", "past", VALUE_WIDTH],
}


def noise(*shape):
    return rng.standard_normal(shape, "f")


def attend(inputs, is_causal=0, softcap=0.0, scale=WIDTH**-0.5, left_window_size=-1, right_window_size=-1):
    """The results in float64, with the scores at each of their four stages."""
    keys, values = (np.concatenate([inputs[x] for x in (f"past_{n}", n) if x in inputs], 2) for n in "kv")
    group, total = HEADS // keys.shape[1], keys.shape[2]
    products = inputs["q"].astype("d") @ keys.astype("d").repeat(group, 1).swapaxes(2, 3) * scale
    mask = inputs.get("mask", np.ones(total, bool))
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype("d")
    bias = np.pad(bias, [(0, 0)] * (bias.ndim - 1) + [(0, total - bias.shape[-1])], constant_values=-np.inf)
    queries = products.shape[2]
    counts = inputs.get("counts", np.array(total)).reshape(-1, 1, 1, 1)
    first = counts - queries if "counts" in inputs else total - inputs["k"].shape[2]
    ahead = np.arange(total) - (first + np.arange(queries)[:, None])
    for bound, distance in [(is_causal - 1, ahead), (right_window_size, ahead), (left_window_size, -ahead)]:
        bias = np.where(distance <= bound, bias, -np.inf) if bound >= 0 else bias
    capped = softcap * np.tanh(products / softcap) if softcap else products
    biased = capped + np.where(np.arange(total) < counts, bias, -np.inf)
    weights = np.exp(biased) / np.maximum(np.exp(biased).sum(-1, keepdims=True), 1e-300)
    return weights @ values.astype("d").repeat(group, 1), keys, values, [products, capped, biased, weights]


MASKS = {
    "none": ({}, lambda batch, queries, total: {}),
    "bools": ({"mask": (["queries", "total"], "bool")}, lambda b, q, total: {"mask": rng.random((q, total)) < 0.6}),
    "for each key": (
        {"mask": (["batch", 1, 1, "total"], "bool")},
        lambda b, q, total: {"mask": rng.random((b, 1, 1, total)) < 0.6},
    ),
    "floats": (
        {"mask": ([HEADS, "queries", "total"], "float32")},
        lambda b, q, total: {"mask": np.where(rng.random((HEADS, q, total)) < 0.3, -np.inf, noise(HEADS, q, total))},
    ),
    "short, with counts": (
        {"mask": (["queries", "short"], "float32"), "counts": (["batch"], "int64")},
        lambda b, q, total: {"mask": noise(q, total - total // 4), "counts": rng.integers(0, total + 1, b)},
    ),
}


def build(shared, past, mask, outputs, dtype="float32", **attributes):
    g = Graph(25)
    names = list(AXES)[: 5 if past else 3]
    for name in names:
        g.input(name, [shared if axis == "shared" else axis for axis in AXES[name]], dtype)
    given = names + [g.input(name, *declared) for name, declared in MASKS[mask][0].items()]
    order = ["q", "k", "v", "mask", "past_k", "past_v", "counts"]
    results = g.Attention(*[name if name in given else "" for name in order], outputs=4, **attributes)
    samples = []
    for batch, queries, keys, earlier in SIZES:
        lengths = {"batch": batch, "queries": queries, "keys": keys, "past": earlier, "shared": shared}
        sample = {name: noise(*[lengths.get(axis, axis) for axis in AXES[name]]).astype(dtype) for name in names}
        samples.append(sample | MASKS[mask][1](batch, queries, keys + earlier * past))
    return load(g.file(**{f"y{k}": results[k] for k in range(outputs)})), samples


@pytest.mark.parametrize(("shared", "past", "softcap"), [(4, False, 0.0), (2, True, 0.0), (1, False, 1.5)])
@pytest.mark.parametrize(("mask", "is_causal"), list(itertools.product(MASKS, [0, 1])))
def test_attention_is_one_node_whatever_it_hides(mask, is_causal, shared, past, softcap):
    past = past and "counts" not in mask
    model, samples = build(shared, past, mask, 3, is_causal=is_causal, softcap=softcap)
    mapped = model.map({name: sr.stack([sample[name] for sample in samples]) for name in samples[0]})
    for index, sample in enumerate(samples):
        for (name, got), expected in zip(model.run(sample).items(), attend(sample, is_causal, softcap), strict=False):
            assert_same(got, expected.astype("f"))
            assert_same(mapped[name][index], expected.astype("f"))
    nodes = planned(model)
    assert "heads_first=[0, 1, 2]" in nodes["attention"][0]
    assert not {"matmul", "softmax"} & set(nodes)
    assert "less_equal" not in nodes or "counts" in mask


@pytest.mark.parametrize(("left", "right"), [(2, -1), (-1, 0), (1, 3)])
@pytest.mark.parametrize(("mask", "past"), [("none", False), ("floats", True), ("short, with counts", False)])
def test_a_query_sees_only_its_band(mask, past, left, right):
    band = {"left_window_size": left, "right_window_size": right}
    model, samples = build(2, past, mask, 1, **band)
    for sample in samples:
        assert_same(model.run(sample)["y0"], attend(sample, **band)[0].astype("f"))


def test_a_soft_cap_leaves_a_finite_mask_in_force():
    model, (sample, *_) = build(4, False, "floats", 1, softcap=2.0)
    sample["mask"][:], sample["v"][:, :, -1] = 0, 1000
    sample["mask"][..., -1] = np.finfo("f").min
    assert np.abs(model.run(sample)["y0"]).max() < 10


@pytest.mark.parametrize("stage", range(4))
def test_the_scores_at_each_stage(stage):
    options = {"is_causal": 1, "softcap": 2.0, "scale": 0.25}
    model, samples = build(2, True, "floats", 4, qk_matmul_output_mode=stage, **options)
    for sample in samples:
        assert_same(model.run(sample)["y3"], attend(sample, **options)[3][stage].astype("f"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 2e-3), (ml_dtypes.bfloat16, 2e-2)])
def test_attention_in_other_types(dtype, tolerance):
    model, samples = build(2, True, "bools", 1, dtype, is_causal=1)
    got = model.run(samples[0])["y0"]
    assert got.dtype == dtype
    assert_same(got.astype("float64"), attend(samples[0], 1)[0], tolerance)


def test_heads_side_by_side_equal_onnx_runtime():
    g = Graph(23)
    q, memory = g.input("q", ["batch", "n", 24]), g.input("memory", ["batch", "m", 12])
    source = g.file(y=g.Attention(q, memory, memory, q_num_heads=4, kv_num_heads=2, is_causal=1))
    check(
        source, [{"q": noise(b, n, 24), "memory": noise(b, m, 12)} for b, n, m in [(1, 3, 3), (2, 80, 90), (1, 9, 2)]]
    )


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 8, 12, 13])
def test_heads_narrower_than_a_vector(width):
    g = Graph(23)
    operands = [g.input(name, ["batch", "n", 3 * width]) for name in "qkv"]
    source = g.file(y=g.Attention(*operands, q_num_heads=3, kv_num_heads=3, is_causal=1))
    random = np.random.default_rng(width)
    check(source, [{name: random.standard_normal((2, n, 3 * width), "f") for name in "qkv"} for n in (2, 17, 150)])


def test_keys_are_read_in_place_through_repeats_and_a_transpose_of_three_axes():
    g = Graph()
    q, k = g.input("q", ["batch", HEADS, "n", WIDTH]), g.input("k", ["batch", 2, "m", WIDTH])
    batch, rest = g.Shape(k, end=1), g.Shape(k, start=2)
    keys = g.Reshape(g.Expand(g.Unsqueeze(k, [2]), [2, 1, 1]), g.Concat(batch, [HEADS], rest, axis=0))
    columns = g.Transpose(g.Reshape(keys, g.Concat([-1], rest, axis=0)), perm=[0, 2, 1])
    weights = g.Softmax(g.MatMul(q, g.Reshape(columns, g.Concat(batch, [HEADS, WIDTH, -1], axis=0))))
    samples = [{"q": noise(b, HEADS, n, WIDTH), "k": noise(b, 2, m, WIDTH)} for b, n, m in [(1, 1, 9), (2, 70, 3)]]
    assert list(planned(check(g.file(y=g.MatMul(weights, keys)), samples))) == ["attention", "transpose"]


def test_nan_shows_and_nothing_to_see_gives_zeros():
    model, (sample, *_) = build(4, False, "for each key", 1, is_causal=1)
    sample["mask"][:], sample["q"][0, 0, 3, 0] = [False, True, True, True, True], np.nan
    assert_same(model.run(sample)["y0"], attend(sample, 1)[0].astype("f"))
    none = sample | {"k": sample["k"][:, :, :0], "v": sample["v"][:, :, :0], "mask": sample["mask"][..., :0]}
    assert_same(model.run(none)["y0"], np.zeros((1, HEADS, 5, VALUE_WIDTH), "f"))
    assert model.run(sample | {"q": sample["q"][:, :, :0]})["y0"].shape == (1, HEADS, 0, VALUE_WIDTH)


def test_attention_refuses_what_does_not_fit():
    with pytest.raises(sr.ModelError, match="4 heads of queries cannot share 3"):
        build(3, False, "none", 1)
    model, (sample, *_) = build(2, False, "bools", 1)
    for change in [{"mask": np.ones((5, 6), bool)}, {"mask": np.ones((4, 5), bool)}, {"v": sample["v"][:, :, :4]}]:
        with pytest.raises(sr.ModelError, match=r"\(Attention\)"):
            model.run(sample | change)


@pytest.mark.parametrize(("interleaved", "turned", "rank"), list(itertools.product([0, 1], [0, 4], [3, 4])))
def test_rotary_embedding(interleaved, turned, rank):
    g = Graph(23)
    shape = lambda b, n: [b, n, HEADS * WIDTH] if rank == 3 else [b, HEADS, n, WIDTH]  # noqa: E731
    x, positions = g.input("x", shape("batch", "n")), g.input("positions", ["batch", "n"], "int64")
    tables = [noise(50, (turned or WIDTH) // 2) for _ in range(2)]
    options = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": HEADS}
    gathered = g.RotaryEmbedding(x, *[g.Gather(table, positions) for table in tables], **options)
    source = g.file(y=g.RotaryEmbedding(x, *tables, positions, **options), gathered=gathered)
    samples = [{"x": noise(*shape(b, n)), "positions": rng.integers(0, 50, (b, n))} for b, n in [(1, 3), (2, 40)]]
    model = check(source, samples)
    assert all(line.endswith("# packed") for line in planned(model)["rotate_pairs"])
    with pytest.raises(sr.ModelError, match="index 50"):
        model.run(samples[0] | {"positions": np.full((1, 3), 50)})


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("axis", [-1, 1])
def test_rms_normalization(axis, dtype):
    g = Graph(23)
    scale = noise(*(3, 21)[axis != 1 :]).astype(dtype)
    source = g.file(y=g.RMSNormalization(g.input("x", ["n", 3, 21], dtype), scale, axis=axis, epsilon=0.01))
    samples = [{"x": (noise(n, 3, 21) + 1).astype(dtype)} for n in (1, 6)]
    assert list(planned(check(source, samples, 4e-3 if dtype == "float16" else 1e-5))) == ["rms_norm"]


def test_an_rms_norm_that_is_spelt_out_is_recognised():
    g = Graph()
    x = g.input("x", ["n", 21])
    root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-3))
    source = g.file(y=g.Mul(noise(21), g.Mul(x, g.Reciprocal(root))))
    assert list(planned(check(source, [{"x": noise(n, 21) + 1} for n in (1, 6)]))) == ["rms_norm"]
