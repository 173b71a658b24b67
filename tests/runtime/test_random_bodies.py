"""Random nests of Loop, Scan and If give each sample, under `run` and `map`, what ONNX Runtime gives it alone."""

import copy
import itertools
import random

import numpy as np
import pytest
from onnx.parser import parse_model

import serrate as sr
from graphs import assert_same, load, oracle

HEAD = """<ir_version: 10, opset_import: ["" : 18]> g (float[n, 3] x, float[m, 3] z, float[3] v, int64 k) => (y, w, j)
    <float[3, 3] W = {0.1, -0.5, 0.3, 0.7, 0.2, -0.4, -0.3, 0.6, 0.5}, float[3] B = {0.11, -0.23, 0.37}, bool yes = {1},
     int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64[1] first = {0}>"""
# `v` is a vector of three, `m` a matrix of such rows, and `i` a count. Each step makes one of those, as {r}.
STEPS = [
    ("v", "{a} = Add({v}, {v2})  {r} = Tanh({a})"),
    ("v", "{a} = MatMul({v}, W)  {r} = Add({a}, B)"),
    ("v", "{r} = ReduceMean<keepdims = 0>({m}, first)"),
    ("v", "{a} = Shape({m})  {b} = Gather({a}, zero)  {c} = Mod({i}, {b})  {r} = Gather({m}, {c})"),
    ("v", "{a} = Cast<to = 1>({i})  {r} = Add({v}, {a})"),
    ("m", "{a} = Unsqueeze({v}, first)  {r} = Concat<axis = 0>({m}, {a})"),
    ("m", "{a} = Add({m}, {v})  {r} = Sin({a})"),
    ("m", "{a} = Shape({m})  {r} = Expand({v}, {a})"),
    ("m", "{a} = Add({i}, one)  {b} = Unsqueeze({a}, first)  {r} = Slice({m}, first, {b}, first)"),
    ("m", "{a} = Transpose({m2})  {b} = MatMul({m}, {a})  {c} = Softmax({b})  {r} = MatMul({c}, {m2})"),
    ("i", "{a} = Shape({m})  {r} = Gather({a}, zero)"),
    ("i", "{a} = Add({i}, {i2})  {r} = Mod({a}, three)"),
]
NOISE = [("m", "{r} = RandomUniformLike({m})"), ("v", "{r} = RandomNormal<shape = [3]>()")]


class RandomBodies:
    def __init__(self, seed, steps):
        self.random, self.steps, self.numbers = random.Random(seed), steps, itertools.count()
        scope = {"v": ["B", "v"], "m": ["z", "x"], "i": ["one", "three", "k"]}
        text = self.block(scope, 0) + self.loop(scope, 0) + self.block(scope, 0)
        vectors, matrices = (", ".join(scope[kind]) for kind in "vm")
        ends = f"y = Sum({vectors})  w = Concat<axis = 0>({matrices})  j = Identity({scope['i'][-1]})"
        self.file = parse_model(f"{HEAD} {{ {text} {ends} }}").SerializeToString()

    def names(self, scope):
        """New names by single letters, and values of the scope by their kinds, mostly recent ones."""
        fresh = {letter: f"t{next(self.numbers)}" for letter in "abcdefghpqrstu"}
        return fresh | {kind + tail: self.random.choice(scope[kind][-4:]) for kind in "vmi" for tail in ("", "2")}

    def block(self, scope, depth):
        makers = [self.step] * 8 + ([self.branch, self.scan, self.loop] if depth < 2 else [])
        return " ".join(self.random.choice(makers)(scope, depth) for _ in range(self.random.randrange(1, 6)))

    def body(self, scope, depth, ending, **inputs):
        """Its nodes, which end by making {p}, {q}, {r}, {s} and {t} as needed, and their names."""
        inner = copy.deepcopy(scope)
        for kind, names in inputs.items():
            inner[kind] += names
        nodes, names = self.block(inner, depth + 1), self.names(inner)
        return f"{nodes} {ending.format(**names)}", names

    def step(self, scope, _depth):
        (kind, text), names = self.random.choice(self.steps), self.names(scope)
        scope[kind].append(names["r"])
        return text.format(**names)

    def branch(self, scope, depth):
        n, sides = self.names(scope), []
        for side in ("then", "else"):
            nodes, o = self.body(scope, depth, "{p} = Identity({v})  {q} = Identity({m})")
            sides.append(f"{side}_branch = g () => (float[3] {o['p']}, float[?, 3] {o['q']}) {{ {nodes} }}")
        scope["v"].append(n["p"])
        scope["m"].append(n["q"])
        return "{a} = Less({i}, {i2})  {p}, {q} = If({a})".format(**n) + f" <{', '.join(sides)}> "

    def scan(self, scope, depth):
        n = self.names(scope)
        ending = f"{{a}} = MatMul({n['b']}, W)  {{p}} = Add({{v}}, {{a}})  {{q}} = Identity({{v2}})"
        nodes, o = self.body(scope, depth, ending, v=[n["a"], n["b"]])
        scope["v"].append(n["p"])
        scope["m"].append(n["q"])
        return f"""{n["p"]}, {n["q"]} = Scan({n["v"]}, {n["m"]}) <num_scan_inputs = 1,
            scan_input_directions = [{self.random.randrange(2)}], body = g (float[3] {n["a"]}, float[3] {n["b"]})
            => (float[3] {o["p"]}, float[3] {o["q"]}) {{ {nodes} }}> """

    def loop(self, scope, depth):
        n, choice = self.names(scope), self.random.choice
        ending = "  ".join(
            [
                "{q} = Identity({v})  {t} = Identity({v2})  {u} = Unsqueeze({v2}, first)",
                "{r} = " + choice(["Identity({m})", f"Concat<axis = 0>({n['d']}, {{u}})", f"Identity({n['d']})"]),
                "{s} = " + choice([f"Add({n['e']}, one)", "Identity({i})"]),
                "{p} = " + choice([f"Identity({n['b']})", f"Less({{s}}, {n['i2']})", "Less({i}, {i2})"]),
            ]
        )
        nodes, o = self.body(scope, depth, ending, v=[n["c"]], m=[n["d"]], i=[n["e"], n["a"]])
        scope["v"].append(n["q"])
        scope["m"] += [n["u"], n["r"]]
        scope["i"].append(n["s"])
        head = "{f} = Min({i}, three)  {g} = Less(zero, {i2})  {q}, {r}, {s}, {t} = Loop({f}, {go}, {v}, {m}, {start})"
        ports = "(int64 {a}, bool {b}, float[3] {c}, float[?, 3] {d}, int64 {e})".format(**n)
        ports += " => (bool {p}, float[3] {q}, float[?, 3] {r}, int64 {s}, float[3] {t})".format(**o)
        head = head.format(**n, go=choice(["yes", n["g"]]), start=choice(["zero", "one", n["i"]]))
        return f"{head} <body = g {ports} {{ {nodes} }}>  {n['u']} = Concat<axis = 0>({n['r']}, {n['t']}) "


def samples_of(seed):
    """Eight samples, and the inputs that they share."""
    rng = np.random.default_rng(seed)

    def sample():
        shapes = {"x": (rng.integers(1, 4), 3), "z": (rng.integers(1, 3), 3), "v": 3}
        return {name: rng.random(shape, "f") for name, shape in shapes.items()} | {"k": np.array(rng.integers(5))}

    shared = {name: value for name, value in sample().items() if name != "x" and rng.random() < 0.25}
    return [sample() | shared for _ in range(8)], shared


def assert_mapped(model, samples, shared, expected):
    batches = {name: sr.stack([sample[name] for sample in samples]) for name in samples[0] if name not in shared}
    mapped = model.map(batches, shared=shared, in_axes=dict.fromkeys(batches), out_axes=dict.fromkeys("ywj"))
    for name, batch in mapped.items():
        for got, results in zip(batch, expected, strict=True):
            assert_same(got, np.asarray(results[name]), 1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_samples_that_step_together_get_their_own_results(seed):
    file, (samples, shared) = RandomBodies(seed, STEPS).file, samples_of(seed)
    model, expected = load(file), list(map(oracle(file), samples))
    assert_mapped(model, samples, shared, expected)
    for results, wanted in zip([model.run(sample) for sample in samples], expected, strict=True):
        for name, got in results.items():
            assert_same(got, wanted[name], 1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_samples_that_step_together_draw_what_they_draw_alone(seed):
    file, (samples, shared) = RandomBodies(seed, STEPS + NOISE * 2).file, samples_of(seed)
    assert_mapped(load(file, seed=1), samples, shared, list(map(load(file, seed=1).run, samples)))
