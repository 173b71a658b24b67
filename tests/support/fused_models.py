"""Tiny seeded transformers, in the form that ONNX Runtime's optimiser and the genai builder give them."""

import numpy as np

from graphs import Graph

WIDTH, HEADS, KEY_HEADS, HEAD, VOCABULARY, LAYERS = 64, 4, 2, 16, 50, 2
OWN = {"domain": "com.microsoft"}


def _weights():
    rng = np.random.default_rng(0)
    return lambda *shape: (rng.standard_normal(shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)).astype("f")


def bert():
    g, new = Graph(17), _weights()
    ids, mask = (g.Cast(g.input(name, ["batch", "n"], "int64"), to=6) for name in ("input_ids", "attention_mask"))
    tables = [new(VOCABULARY, WIDTH), new(40, WIDTH), "", new(WIDTH), new(WIDTH)]
    x, ends = g.EmbedLayerNormalization(ids, "", *tables, mask, outputs=2, **OWN)

    def add_and_normalize(y, depth, skip):
        return g.SkipLayerNormalization(g.MatMul(y, new(depth, WIDTH)), skip, new(WIDTH), new(WIDTH), new(WIDTH), **OWN)

    for layer_mask in (ends, mask):
        mixed = g.Attention(x, new(WIDTH, 3 * WIDTH), new(3 * WIDTH), layer_mask, num_heads=HEADS, **OWN)
        x = add_and_normalize(mixed, WIDTH, x)
        x = add_and_normalize(g.BiasGelu(g.MatMul(x, new(WIDTH, 80)), new(80), **OWN), 80, x)
    return g.file(states=x)


def llama():
    g, new = Graph(21), _weights()
    x = g.Gather(new(VOCABULARY, WIDTH), g.input("input_ids", ["batch", "n"], "int64"))
    mask = g.input("attention_mask", ["batch", "total"], "int64")
    lengths = g.Cast(g.Sub(g.ReduceSum(mask, [1]), [1]), to=6), g.Cast(g.Gather(g.Shape(mask), 1), to=6)
    turns = np.outer(np.arange(64), 0.5 ** np.arange(HEAD // 2)).astype("f")
    angles = g.weight(np.cos(turns)), g.weight(np.sin(turns))
    settings = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "local_window_size": -1, **OWN}
    normal, presents = g.SimplifiedLayerNormalization(x, new(WIDTH)), {}

    def add_and_normalize(y):
        results = g.SkipSimplifiedLayerNormalization(x, y, new(WIDTH), outputs=4, **OWN)
        g.nodes[-1].output[1] = g.nodes[-1].output[2] = ""
        return results[0], results[3]

    for layer in range(LAYERS):
        names = [f"{layer}.key", f"{layer}.value"]
        past = [g.input(f"past.{name}", ["batch", KEY_HEADS, "past", HEAD]) for name in names]
        packed = g.MatMul(normal, new(WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD))
        mixed, *cache = g.GroupQueryAttention(packed, "", "", *past, *lengths, *angles, outputs=3, **settings)
        presents |= {f"present.{name}": value for name, value in zip(names, cache, strict=True)}
        normal, x = add_and_normalize(g.MatMul(mixed, new(WIDTH, WIDTH)))
        gate = g.MatMul(normal, new(WIDTH, 80))
        hidden = g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.MatMul(normal, new(WIDTH, 80)))
        normal, x = add_and_normalize(g.MatMul(hidden, new(80, WIDTH)))
    return g.file(logits=g.MatMul(normal, new(WIDTH, VOCABULARY)), **presents)


def tokens(length, past=None, seed=0):
    """With a `past`, for Llama."""
    rng = np.random.default_rng(seed + length)
    feed = {"input_ids": rng.integers(0, VOCABULARY, (1, length))}
    feed["attention_mask"] = np.ones((1, length + (past or 0)), np.int64)
    names = [] if past is None else [f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    return feed | {name: rng.standard_normal((1, KEY_HEADS, past, HEAD), np.float32) for name in names}
