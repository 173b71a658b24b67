"""Rotary embeddings, as exporters spell them out, become one packed node with the bits of the unfused graph."""

import numpy as np
import pytest

import serrate as sr
from graphs import END, Graph, check, load, planned

rng = np.random.default_rng(0)
HEADS, WIDTH = 3, 8


def slices(g, x, first=0, second=WIDTH // 2, axis=-1):
    return g.Slice(x, [first], [first + WIDTH // 2], [axis]), g.Slice(x, [second], [END], [axis], [1])


def split(g, x):
    return g.Split(x, axis=-1, num_outputs=2, outputs=2)


def rotary(halves=slices, heads_first=True, angle_heads=1, dtype="float32"):
    """A model in which each element has an angle of its own, and the whole batch shares the angles."""
    g = Graph(18)
    x = g.input("x", ["batch", "n", HEADS, WIDTH], dtype)
    angles = g.input("angles", [1, "n", angle_heads, WIDTH], dtype)
    arranged = (lambda value: g.Transpose(value, perm=[0, 2, 1, 3])) if heads_first else (lambda value: value)
    x, cos, sin = arranged(x), arranged(angles), arranged(g.Abs(angles))
    first, second = halves(g, x)
    y = g.Add(g.Mul(x, cos), g.Mul(sin, g.Concat(g.Neg(second), first, axis=-1)))
    samples = [
        {
            "x": rng.standard_normal((batch, n, HEADS, WIDTH)).astype(dtype),
            "angles": rng.standard_normal((1, n, angle_heads, WIDTH)).astype(dtype),
        }
        for batch, n in [(1, 5), (3, 1), (2, 40), (1, 0)]
    ]
    return g.file(y=arranged(y)), samples


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("heads_first", [True, False])
@pytest.mark.parametrize("halves", [slices, split])
def test_it_runs_packed_with_the_bits_of_the_unfused_graph(halves, heads_first, dtype):
    source, samples = rotary(halves, heads_first, dtype=dtype)
    fused, unfused = check(source, samples[:3]), load(source, "rotary")
    assert not {"transpose", "mul", "concat"} & set(planned(fused))
    assert [line.endswith("# packed") for line in planned(fused)["rotate_pairs"]] == [True]
    assert "rotate_pairs" not in planned(unfused)
    for sample in samples:
        np.testing.assert_array_equal(fused.run(sample)["y"].numpy(), unfused.run(sample)["y"].numpy())
    batches = {name: sr.stack([sample[name][0] for sample in samples[:3]]) for name in samples[0]}
    for got, expected in zip(fused.map(batches)["y"], unfused.map(batches)["y"], strict=True):
        np.testing.assert_array_equal(got.numpy(), expected.numpy())


@pytest.mark.parametrize(
    "change",
    [
        {"halves": lambda g, x: slices(g, x, first=1)},
        {"halves": lambda g, x: slices(g, x)[::-1]},
        {"halves": lambda g, x: split(g, x)[::-1]},
        {"halves": lambda g, x: slices(g, g.Relu(x))},
        {"halves": lambda g, x: (g.Slice(x, [0], [END], [3], [2]), slices(g, x)[1])},
        {"angle_heads": HEADS},
    ],
)
def test_what_only_looks_like_it_stays(change):
    source, samples = rotary(**change)
    assert "rotate_pairs" not in planned(check(source, samples[:3]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["Llama", "ModernBert"])
def test_real_exports_rotate_and_attend_without_a_node_per_sample(family, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    config = getattr(transformers, f"{family}Config")(**sizes, **tokens, num_attention_heads=4, use_cache=False)

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, f"{family}Model")(config)

        def forward(self, ids):
            return self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state

    module, path = States().eval(), tmp_path / "model.onnx"
    axes = {"ids": {0: "batch", 1: "n"}}
    example = (torch.ones(2, 7, dtype=torch.int64),)
    torch.onnx.export(module, example, path, input_names=["ids"], dynamic_axes=axes, opset_version=17, dynamo=False)
    model = load(path)
    nodes = planned(model)
    assert ["# packed" in line for line in nodes["rotate_pairs"] + nodes["attention"]] == [True] * 3
    assert "transpose" not in nodes
    sentences = [rng.integers(1, 50, n) for n in (1, 9, 30)]
    (mapped,) = model.map({"ids": sr.stack(sentences)}).values()
    for ids, got in zip(sentences, mapped, strict=True):
        with torch.no_grad():
            np.testing.assert_allclose(got.numpy(), module(torch.from_numpy(ids)[None])[0].numpy(), atol=2e-5)
