"""The bodies of loops and branches: prepared, fused, hoisted and packed, with the results that ONNX Runtime gives."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import serrate as sr
from graphs import assert_same, check, load, oracle, planned

rng = np.random.default_rng(3)


def floats(*shape):
    return (rng.standard_normal(shape) / 2).astype("f")


def parsed(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


def nodes_of(model, *, inside):
    """The lines of `explain()` for the nodes in bodies, or for those outside, by operator."""
    lines = {
        name: [line for line in found if line.startswith("    ") == inside] for name, found in planned(model).items()
    }
    return {name: found for name, found in lines.items() if found}


@pytest.fixture
def on_cpu(pytestconfig):
    """Plans on a GPU have other operators, and hoist less."""
    return pytestconfig.getoption("device") == "cpu"


# As tf2onnx writes a Keras layer: the weights and the bound are carried, and the counter is compared as a float.
WHILE = """g (float[n, 1, 5] x) => (last, all, counted) <int32 zero = {0}, int32 one = {1}, int64 first = {0},
        int64 most = {9223372036854775807}, float none = {0}> {
    shape = Shape(x)  wide = Gather(shape, first)  n = Cast <to = 6> (wide)
    bound = Cast <to = 1> (n)  starts = Less(none, bound)
    counted, last, n2, w2, u2, b2, all = Loop(most, starts, zero, start, n, w, u, b) <body = body (
            int64 i, bool c, int32 t, float[1, 4] h, int32 m, float[5, 4] wi, float[4, 4] ui, float[4] bi) =>
            (bool d, int32 next, float[1, 4] g, int32 mo, float[5, 4] wo, float[4, 4] uo, float[4] bo, float[1, 4] s) {
        row = Gather(x, t)  p = MatMul(row, wi)  biased = Add(p, bi)  q = MatMul(h, ui)  sum = Add(biased, q)
        g = Tanh(sum)  s = Identity(g)  mo = Identity(m)  wo = Identity(wi)  uo = Identity(ui)  bo = Identity(bi)
        next = Add(t, one)  a = Cast <to = 1> (next)  z = Cast <to = 1> (m)  d = Less(a, z) }>
}"""


def cell_weights():
    return {"w": floats(5, 4), "u": floats(4, 4), "b": floats(4), "start": floats(1, 4)}


def test_carried_weights_are_prepared_and_the_inputs_are_multiplied_before_the_loop(on_cpu):
    file = parsed(WHILE, **cell_weights())
    model = check(file, [{"x": floats(n, 1, 5)} for n in (3, 1, 9, 9, 2, 17, 5)])
    assert "matmul" not in planned(model)
    if on_cpu:
        (before,) = nodes_of(model, inside=False)["linear"]
        assert "f32[5, 4]" in before and "bias" in before
        (step,) = nodes_of(model, inside=True)["linear"]
        assert "f32[4, 4]" in step and "tanh" in step and "# packed" in step
        assert "less" not in nodes_of(model, inside=True)
    none = model.run({"x": floats(0, 1, 5)})
    assert (none["all"].shape, none["counted"].tolist()) == ((0, 1, 4), 0)


@pytest.mark.parametrize("disable", ["", "bodies", "packing"])
@pytest.mark.parametrize(("start", "lead"), [(0, 0), (0, 1), (2, 1), (-3, 2), (1, 3)])
def test_a_counter_ends_a_loop_where_the_file_says(start, lead, disable):
    text = f"""g (int64 n, int64 most, bool go) => (all, counted) <int64 start = {{{start}}}, int64 one = {{1}},
            int64 lead = {{{lead}}}> {{
        counted, all = Loop(most, go, start) <body = b (int64 i, bool c, int64 t) => (bool d, int64 next, int64 s) {{
            next = Add(one, t)  ahead = Add(t, lead)  below = Greater(n, ahead)  d = And(below, c)  s = Identity(i) }}>
    }}"""
    cases = [(n, most, True) for n in (-9, 0, 1, 2, 3, 7) for most in (1, 4, 99)] + [(-(2**63), 5, True)]
    model = check(
        parsed(text),
        [dict(zip(["n", "most", "go"], map(np.array, case), strict=True)) for case in cases],
        disable=disable,
    )
    assert model.run({"n": np.array(5), "most": np.array(5), "go": np.array(False)})["all"].shape == (0,)


@pytest.mark.parametrize("direction", [0, 1])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_multiplies_all_its_inputs_at_once(direction, axis):
    text = f"""g (float[a, c, 5] x, float[k, 4] h) => (last, all) {{
        last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [{axis}], scan_input_directions = [{direction}],
            body = s (float[k, 4] old, float[k, 5] row) => (float[k, 4] new, float[k, 4] out) {{
                p = Gemm(row, w, b)  q = MatMul(old, u)  sum = Add(p, q)  new = Tanh(sum)  out = Neg(new) }}>
    }}"""
    shapes = [(4, 2), (1, 1), (6, 2), (3, 3)]
    samples = [{"x": np.ascontiguousarray(floats(n, k, 5).swapaxes(0, axis)), "h": floats(k, 4)} for n, k in shapes]
    model = check(parsed(text, w=floats(5, 4), u=floats(4, 4), b=floats(4)), samples)
    assert len(nodes_of(model, inside=True)["linear"]) == 1


def test_a_loop_over_the_rows_that_pytorch_unbinds():
    text = """g (float[n, 2, 5] x) => (all) <bool yes = {1}, int64 one = {1}> {
        rows = SplitToSequence <axis = 0, keepdims = 0> (x, one)  count = SequenceLength(rows)
        all = Loop(count, yes) <body = b (int64 i, bool c) => (bool d, s) {
            d = Identity(c)  row = SequenceAt(rows, i)  s = MatMul(row, w) }>
    }"""
    model = check(parsed(text, w=floats(5, 4)), [{"x": floats(n, 2, 5)} for n in (3, 1, 6)])
    assert "linear" not in nodes_of(model, inside=True)
    assert ["keepdims" in repair for repair in model.repairs] == [True]


def test_a_loop_may_end_before_its_sequence_and_fails_in_the_iteration_that_passes_it():
    text = """g (float[n, 5] x, int64 m) => (all) <bool yes = {1}> {
        all = Loop(m, yes) <body = b (int64 i, bool c) => (bool d, s) { d = Identity(c)  row = Gather(x, i)
            s = MatMul(row, w) }>
    }"""
    model = check(
        parsed(text, w=floats(5, 4)), [{"x": floats(n, 5), "m": np.array(m)} for n, m in [(6, 2), (3, 3), (9, 1)]]
    )
    with pytest.raises(sr.ModelError, match="sample 1: iteration 3.*index 3 is out of range for axis 0 of length 3"):
        model.map({"x": sr.stack([floats(n, 5) for n in (7, 3, 5)]), "m": np.array([7, 4, 5])})


DECODER = """g (float[n, 4] memory, int64[1] first) => (tokens, h) <int64 most = {12}, bool yes = {1},
            int64[1] end = {0},
        int64[1] back = {-1}, int64[1] far = {99}, int64[1] front = {0}, int64[1] last = {1}> {
    tokens, h = Loop(most, yes, first, start) <body = b (int64 i, bool c, int64[k] said, float[1, 4] old) =>
            (bool d, int64[j] longer, float[1, 4] new) {
        keys = MatMul(memory, u)  turned = Transpose(keys)
        token = Slice(said, back, far)  word = Gather(table, token)  query = Add(word, old)
        scores = MatMul(query, turned)  shares = Softmax(scores)  seen = MatMul(shares, memory)
        sum = Add(seen, query)  new = Sin(sum)  logits = MatMul(new, out)
        best = ArgMax <axis = 1, keepdims = 0> (logits)  longer = Concat <axis = 0> (said, best)
        ends = Equal(best, end)  goes = Not(ends)  d = Squeeze(goes, front) }>
}"""


def test_a_greedy_decoder_steps_its_samples_together_and_each_ends_by_itself(on_cpu):
    weights = {"table": floats(5, 4) * 4, "u": floats(4, 4), "out": floats(4, 5), "start": floats(1, 4)}
    file = parsed(DECODER, **weights)
    samples = [{"memory": floats(1 + k % 5, 4) * 4, "first": np.array([1 + k % 4])} for k in range(24)]
    model = check(file, samples, tolerance=1e-3)
    assert len({len(oracle(file)(sample)["tokens"]) for sample in samples}) > 2
    if on_cpu:
        keys, logits = sorted(nodes_of(model, inside=True)["linear"], key=lambda line: "f32[4, 5]" in line)
        assert "in the first iteration alone" in keys and logits.endswith("# packed")


def test_what_never_changes_fails_only_if_an_iteration_is_taken():
    text = """g (float[n] x, int64 at, int64 m) => (y) <bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, h) => (bool d, g) { d = Identity(c)  one = Gather(x, at)
            g = Add(h, one) }>
    }"""
    cases = [(2, 9, 0), (3, 1, 4), (1, 5, -1), (4, 3, 2)]
    model = check(parsed(text), [{"x": floats(n), "at": np.array(at), "m": np.array(m)} for n, at, m in cases])
    with pytest.raises(sr.ModelError, match="iteration 0.*index 9"):
        model.run({"x": floats(2), "at": np.array(9), "m": np.array(1)})


def test_carried_values_may_swap_be_the_iteration_or_be_shared():
    text = """g (float[n] x, float[k] z, int64 m) => (a, b, number, same) <bool yes = {1}, int64 none = {-1}> {
        a, b, number, same = Loop(m, yes, x, z, none, x) <body = body (int64 i, bool c, p, q, r, s) =>
                (bool d, t, u, v, w) {
            d = Identity(c)  t = Identity(q)  u = Neg(p)  v = Identity(i)  w = Identity(z) }>
    }"""
    samples = [{"x": floats(n), "z": floats(3), "m": np.array(m)} for n, m in [(2, 3), (0, 2), (3, 0), (3, 5), (1, 3)]]
    model = check(parsed(text), samples)
    shared = {"z": floats(3), "m": np.array(3)}
    mapped = model.map({"x": sr.stack([sample["x"] for sample in samples])}, shared=shared)
    for index, sample in enumerate(samples):
        for name, expected in model.run(sample | shared).items():
            assert_same(mapped[name][index], np.asarray(expected))


def test_a_sequence_that_is_read_while_it_grows():
    text = """g (float[n] x, int64 m) => (y) <bool yes = {1}, int64 back = {-1}, int64 zero = {0}> {
        one = SequenceConstruct(x)
        all = Loop(m, yes, one) <body = b (int64 i, bool c, seq(float) s) => (bool d, seq(float) t) {
            d = Identity(c)  last = SequenceAt(s, back)  first = SequenceAt(s, zero)  sum = Add(last, first)
            item = Sin(sum)  count = SequenceLength(s)  t = SequenceInsert(s, item, count) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
    }"""
    check(parsed(text), [{"x": floats(n), "m": np.array(m)} for n, m in [(700, 40), (3, 5), (900, 33), (2, 0)]], 1e-4)


def test_a_value_that_is_only_appended_to_is_not_carried():
    text = """g (float[n, 2] x, int64 m) => (y) <bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, float[k, 2] h) => (bool d, float[j, 2] g) {
            d = Identity(c)  k = Cast <to = 1> (i)  piece = Mul(x, k)  g = Concat <axis = 0> (h, piece) }>
    }"""
    model = check(parsed(text), [{"x": floats(n, 2), "m": np.array(m)} for n, m in [(2, 3), (0, 2), (3, 0), (1, 70)]])
    assert "concat" not in nodes_of(model, inside=True)


BRANCHES = """g (float[1, n, 4] x, float[1, k, 4] past, bool cached) => (y, present) <int64[1] axis = {-1},
        int64[1] one = {1}, int64[1] two = {2}, int64[2] heads = {2, 2}> {
    shape = Shape <end = 2> (x)  split = Concat <axis = 0> (shape, heads)
    y, present = If(cached) <
        then_branch = t () => (p, keys) { turned = Transpose(w)  m = MatMul(x, turned)
            keys = Concat <axis = 1> (past, m)
            back = Transpose <perm = [0, 2, 1]> (keys)  scores = MatMul(m, back)  shares = Softmax(scores)
            mixed = MatMul(shares, keys)  p = Reshape(mixed, split) },
        else_branch = e () => (p, keys) { turned = Transpose(w)  keys = MatMul(x, turned)
            parts = Reshape(keys, split)  p = Relu(parts) }>
}"""


def test_a_branch_fuses_and_packs_the_samples_that_take_it(on_cpu):
    cases = [(3, 0, False), (1, 3, True), (5, 0, False), (2, 7, True), (2, 0, True), (1, 1, True), (4, 2, False)]
    samples = [{"x": floats(1, n, 4), "past": floats(1, k, 4), "cached": np.array(c)} for n, k, c in cases]
    model = check(parsed(BRANCHES, w=floats(4, 4)), samples)
    inside = nodes_of(model, inside=True)
    assert re.search("Fused: .*attention", model.explain()) and "reshape" not in inside
    assert not on_cpu or all(line.endswith("# packed") for line in inside["linear"])


def test_results_of_a_branch_are_the_callers_own():
    text = """g (float[n] x, bool c) => (a, b, w2) {
        a, b, w2 = If(c) <then_branch = t () => (p, q, r) { p = Neg(x)  q = Identity(p)  r = Identity(w) },
                          else_branch = e () => (p, q, r) { p = Identity(x)  q = Identity(x)  r = Identity(w) }>
    }"""
    model, x = load(parsed(text, w=np.ones(99, "f"))), np.ones(3, "f")
    for taken in (True, False, True):
        results = model.run({"x": x, "c": np.array(taken)})
        for result in results.values():
            assert np.all(np.abs(result) == 1)
            result[...] = 7
    assert np.all(x == 1)


def test_shapes_that_come_again_give_the_results_of_their_own_values():
    text = """g (float[n] x, int64[1] end) => (y, z) <int64[1] zero = {0}> {
        part = Slice(x, zero, end)  y = Exp(part)  z = Concat <axis = 0> (x, x) }"""
    file = parsed(text)
    model, reference = load(file), oracle(file)
    for n, end in [(5, 2), (5, 4), (5, 4), (3, 1), (5, 0), (5, 2)]:
        inputs = {"x": floats(n), "end": np.array([end])}
        for name in ("y", "z"):
            assert_same(model.run(inputs, outputs=[name])[name], reference(inputs)[name])


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers_take_all_samples_in_one_call(operator, gates, on_cpu):
    reset = ", linear_before_reset = 1" * (operator == "GRU")
    text = f"""g (float[n, k, 5] x, int32[k] lengths, float[2, k, 19] h) => (y, last) {{
        y, last = {operator} <hidden_size = 19, direction = "bidirectional"{reset}> (x, w, r, b, lengths, h) }}"""
    weights = {"w": floats(2, gates * 19, 5), "r": floats(2, gates * 19, 19) / 2, "b": floats(2, gates * 38)}
    shapes = [(4, 1), (9, 3), (1, 2), (30, 1), (9, 1)]
    samples = [
        {"x": floats(n, k, 5), "lengths": rng.integers(1, n + 1, k, "int32"), "h": floats(2, k, 19)} for n, k in shapes
    ]
    model = check(parsed(text, **weights), samples)
    assert not on_cpu or all("# packed" in line for line in planned(model)[operator.lower()])


MEASURE_LOAD = """import resource, sys, serrate as sr
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before = resident()
model = sr.Model(sys.argv[1], threads=1)
print(resident() - before)"""


def test_two_branches_that_transpose_one_weight_hold_it_once(tmp_path):
    text = """g (float[n, 3072] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (p) { p = Gemm <transB = 1> (x, w) },
                   else_branch = e () => (p) { m = Gemm <transB = 1> (x, w)  p = Relu(m) }>
    }"""
    weights = np.ones((3072, 3072), "f")
    (tmp_path / "model.onnx").write_bytes(parsed(text, w=weights))
    grown = subprocess.check_output([sys.executable, "-c", MEASURE_LOAD, tmp_path / "model.onnx"])
    assert weights.nbytes < int(grown) < 1.7 * weights.nbytes
