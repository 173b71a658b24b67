"""Graphs of any number of nodes, each large in another way. Every input is a float32 vector of any length."""

from collections.abc import Callable

import numpy as np

from graphs import Graph


def chain(g: Graph, x: str, nodes: int) -> str:
    for _ in range(nodes // 2):
        x = g.Tanh(g.Neg(x))
    return x


def wide(g: Graph, x: str, nodes: int) -> str:
    """All its values are alive at once."""
    return g.Concat(*(g.LeakyRelu(x, alpha=k / nodes) for k in range(nodes)), axis=0)


def many_weights(g: Graph, x: str, nodes: int) -> str:
    rng = np.random.default_rng(0)
    x = g.Expand(g.Unsqueeze(x, [1]), [1, 16])
    for _ in range(nodes // 2):
        x = g.Add(g.MatMul(x, rng.standard_normal((16, 16), "f") / 5), rng.standard_normal(16, "f"))
    return x


def shape_heavy(g: Graph, x: str, nodes: int) -> str:
    for _ in range(nodes // 6):
        rows = g.Unsqueeze(g.Gather(g.Shape(x), 0), [0])
        x = g.Neg(g.Reshape(x, g.Concat(rows, [-1], axis=0)))
    return x


def many_inputs(g: Graph, x: str, nodes: int) -> str:
    for k in range(nodes):
        x = g.Add(x, g.input(f"x{k}", [f"n{k}"]))
    return x


def many_unknown_lengths(g: Graph, x: str, nodes: int) -> str:
    return g.Concat(*(g.Compress(x, g.Greater(x, k / nodes), axis=0) for k in range(nodes // 2)), axis=0)


def many_repairs(g: Graph, x: str, nodes: int) -> str:
    for _ in range(nodes // 2):
        x = g.Neg(g.Reshape(x, np.array([-1], "i4")))
    return x


def many_guesses(g: Graph, x: str, nodes: int) -> str:
    """Only a run tells the rank after each Squeeze."""
    for _ in range(nodes // 2):
        x = g.Neg(g.Squeeze(x))
    return x


def long_sequence(g: Graph, x: str, nodes: int) -> str:
    items = g.SequenceConstruct(*(g.LeakyRelu(x, alpha=k / nodes) for k in range(nodes // 3)))
    for k in range(nodes // 3):
        x = g.Add(x, g.SequenceAt(items, k))
    return x


KINDS: dict[str, Callable[[Graph, str, int], str]] = {
    build.__name__: build
    for build in [
        chain,
        wide,
        many_weights,
        shape_heavy,
        many_inputs,
        many_unknown_lengths,
        many_repairs,
        many_guesses,
        long_sequence,
    ]
}


def large_graph(kind: str, nodes: int) -> bytes:
    g = Graph()
    return g.file(y=KINDS[kind](g, g.input("x", ["n"]), nodes))
