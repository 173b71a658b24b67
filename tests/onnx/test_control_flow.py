"""If, Loop, Scan, sequences, the file's own functions, and ranks that only a run tells."""

import io
import threading
import warnings

import numpy as np
import onnx
import pytest

import serrate as sr
from graphs import assert_same, load, oracle

rng = np.random.default_rng(5)


def parsed(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def floats(*shape):
    return rng.standard_normal(shape).astype("f")


def check(text, samples, opset=18, stacks=True):
    """`run` on each sample, and `map` on all, equal ONNX Runtime."""
    file = parsed(text, opset)
    model, reference = load(file, strict=True), oracle(file)
    assert "?" not in str(model)
    samples = [{name: np.asarray(value) for name, value in sample.items()} for sample in samples]
    mapped = model.map({name: sr.stack([sample[name] for sample in samples]) for name in samples[0]}) if stacks else {}
    for index, sample in enumerate(samples):
        alone = model.run(sample)
        for name, expected in reference(sample).items():
            assert_same(alone[name], expected)
            if stacks:
                assert_same(mapped[name][index], expected)
    return model


BY_SIGN = """g (float[n, 3] x) => (float[a, 3] y, float[n, 3] z)
    <float zero = {0}, float[3, 3] w = {1,2,3,4,5,6,7,8,9}> {
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater(total, zero)
    y, z = If(positive) <
        then_branch = t () => (p, q) { p = Concat <axis = 0> (x, x)  m = MatMul(x, w)  q = Relu(m) },
        else_branch = e () => (p, q) { p = Neg(x)  q = Identity(x) }>
}"""


def test_a_branch_is_decided_for_each_sample():
    model = check(BY_SIGN, [{"x": floats(n, 3)} for n in [1, 4, 0, 2, 7, 3, 5, 9] * 3])
    assert model.outputs[1].shape == ("n", 3)
    assert "linear" in str(model)


def test_a_branch_that_the_types_decide_disappears():
    text = """g (float[n, 1] x) => (float[n] y) <int64 one = {1}, int64[1] axis = {1}> {
        shape = Shape(x)  width = Gather(shape, one)  unit = Equal(width, one)
        y = If(unit) <then_branch = t () => (p) { p = Squeeze(x, axis) }, else_branch = e () => (p) { p = Identity(x) }>
    }"""
    assert "if" not in str(check(text, [{"x": floats(n, 1)} for n in (1, 3)]))


SQUEEZE = """g (float[n, m] x) => (y, total) <int64 one = {1}, int64[1] axis = {1}, int64[1] last = {-1}> {
    shape = Shape(x)  width = Gather(shape, one)  unit = Equal(width, one)
    s = If(unit) <then_branch = t () => (p) { p = Squeeze(x, axis) }, else_branch = e () => (p) { p = Identity(x) }>
    y = Softmax(s)
    rows = ReduceSum <keepdims = 0> (y, last)
    total = ReduceSum <keepdims = 0> (rows)
}"""


def test_a_rank_waits_until_run_time():
    shapes = [(3, 1), (3, 2), (1, 1), (4, 5), (2, 1)]
    model = check(SQUEEZE, [{"x": floats(*shape)} for shape in shapes], stacks=False)
    for batch in [[(3, 2), (1, 4)], [(3, 1), (2, 1)]]:
        samples = [floats(*shape) for shape in batch]
        for got, x in zip(model.map({"x": sr.stack(samples)})["y"], samples, strict=True):
            assert_same(got, np.asarray(model.run({"x": x})["y"]))
    mixed = sr.stack([floats(*shape) for shape in shapes])
    mixed.meta.set("id", list("abcde"))
    totals = model.map({"x": mixed}, outputs=["total"])["total"]
    np.testing.assert_allclose(totals, [1, 3, 1, 4, 1], rtol=1e-5)
    assert totals[3].meta["id"] == "d"
    with pytest.raises(sr.ModelError, match='"y" is .* for sample 0 and .* for sample 1'):
        model.map({"x": mixed})


def test_samples_may_differ_in_a_rank_inside_a_body():
    text = """g (float[n, m] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (p) { s = Squeeze(x)  shape = Shape(s)  p = Size(shape) },
                   else_branch = e () => (p) { p = Size(x) }>
    }"""
    check(text, [{"x": floats(n, m), "c": c} for n, m, c in [(2, 3, True), (1, 3, True), (2, 2, False), (1, 1, True)]])


def test_threads_may_need_different_ranks():
    model, ranks = load(parsed(SQUEEZE)), {1: set(), 2: set()}

    def work(width):
        for _ in range(200):
            ranks[width].add(model.run({"x": floats(3, width)})["y"].ndim)

    threads = [threading.Thread(target=work, args=(width,)) for width in ranks]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert ranks == {1: {1}, 2: {2}}


def test_a_squeeze_without_axes_takes_what_has_length_one():
    text = "g (float[a, 1, b, c] x) => (y) { s = Squeeze(x)  y = Transpose(s) }"
    check(text, [{"x": floats(a, 1, b, c)} for a in (2, 1) for b in (1, 3) for c in (4, 1, 0)], stacks=False)


def test_a_shape_may_have_any_length():
    text = "g (float[n] x, int64[k] shape) => (y, z) { y = Reshape(x, shape)  z = ConstantOfShape(shape) }"
    shapes = [[2, 6], [12], [1, 2, 1, 3, 2, 1, 1], [3, 2, 2], [2, 6]]
    check(text, [{"x": floats(12), "shape": shape} for shape in shapes], stacks=False)


def test_what_follows_a_rank_may_type_only_for_one():
    text = "g (float[a, b, c] x) => (y) { s = Squeeze(x)  y = Transpose <perm = [1, 0]> (s) }"
    model = load(parsed(text))
    for shape in [(2, 3, 1), (1, 3, 2)]:
        x = floats(*shape)
        assert_same(model.run({"x": x})["y"], x.squeeze().T)
        with pytest.raises(sr.ModelError, match="Transpose"):
            model.run({"x": floats(2, 2, 2)})


def test_a_branch_that_cannot_be_typed_fails_only_when_taken():
    text = """g (float[n, 3] x, bool c) => (y) <float[2] w = {1, 2}> {
        y = If(c) <then_branch = t () => (p) { p = Add(x, w) }, else_branch = e () => (p) { p = Neg(x) }>
    }"""
    model, x = load(parsed(text)), floats(2, 3)
    assert_same(model.run({"x": x, "c": np.array(False)})["y"], -x)
    with pytest.raises(sr.ModelError, match="If.*Add.*broadcast"):
        model.run({"x": x, "c": np.array(True)})
    with pytest.raises(sr.ModelError, match="sample 1"):
        model.map({"x": sr.stack([x, x]), "c": np.array([False, True])})


def test_an_unknown_operator_in_a_branch_fails_at_load():
    text = """g (float[n] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (p) { p = Fancy(x) }, else_branch = e () => (p) { p = local.Other(x) }>
    }"""
    with pytest.raises(sr.ModelError, match=r"(?s)Fancy.*local::Other"):
        load(parsed(text))


def test_a_counted_loop_has_symbolic_lengths():
    text = """g (float[n, 2] x) => (last, all) <float[2] start = {0, 1}, int64 zero = {0}> {
        shape = Shape(x)  count = Gather(shape, zero)
        last, all = Loop(count, , start) <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] g, float[2] s) {
            row = Gather(x, i)  sum = Add(row, h)  g = Tanh(sum)  s = Neg(g)  d = Identity(c) }>
    }"""
    model = check(text, [{"x": floats(n, 2)} for n in (3, 1, 0, 8)])
    assert [output.shape for output in model.outputs] == [(2,), ("n", 2)]


def test_a_loop_ends_by_its_condition_and_its_values_grow():
    text = """g (float[n] x, int64 limit) => (grown, sizes) <bool yes = {1}> {
        grown, sizes = Loop(, yes, x) <body = b (int64 i, bool c, float[k] h) => (bool d, float[j] g, int64 s) {
            g = Concat <axis = 0> (h, x)  s = Size(g)  d = Less(s, limit) }>
    }"""
    check(text, [{"x": floats(n), "limit": limit} for n, limit in [(1, 5), (3, 0), (2, 17)]])


def test_an_int32_trip_count_is_a_repair():
    text = """g (float[n] x, int32 m) => (y) <bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, h) => (bool d, g) { d = Identity(c)  g = Add(h, x) }>
    }"""
    model = load(parsed(text))
    assert model.run({"x": np.ones(1, "f"), "m": np.array(2, "int32")})["y"].tolist() == [3]
    assert ["int32" in repair for repair in model.repairs] == [True]


def test_loops_and_branches_nest():
    text = """g (float[n] x, int64 m) => (y) <int64 two = {2}, int64 zero = {0}, bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, float[n] h) => (bool d, float[n] g) {
            d = Identity(c)
            g = Loop(i, yes, h) <body = inner (int64 j, bool e, float[n] u) => (bool f, float[n] v) {
                f = Identity(e)  rest = Mod(j, two)  even = Equal(rest, zero)
                v = If(even) <then_branch = t () => (p) { p = Add(u, x) },
                              else_branch = o () => (p) { p = Sin(u) }> }> }>
    }"""
    check(text, [{"x": floats(n), "m": m} for n, m in [(2, 0), (3, 4), (1, 6), (4, -1)]])


def test_the_first_iteration_may_change_a_rank():
    text = """g (float[n] x, int64 m) => (y) <float zero = {0}, bool yes = {1}> {
        y = Loop(m, yes, zero) <body = b (int64 i, bool c, h) => (bool d, g) {
            d = Identity(c)  k = Cast <to = 1> (i)  part = Mul(x, k)  g = Add(h, part) }>
    }"""
    model, x = load(parsed(text)), floats(3)
    for iterations, expected in [(4, 6 * x), (0, np.array(0, "f")), (1, 0 * x)]:
        assert_same(model.run({"x": x, "m": np.array(iterations)})["y"], expected)


def test_a_rank_may_differ_from_iteration_to_iteration():
    text = """g (float[n] x, int64 m) => (y, counts) <float zero = {0}, bool yes = {1}, int64 two = {2}> {
        y, counts = Loop(m, yes, zero) <body = b (int64 i, bool c, float h) => (bool d, float g, int64[2] ranks) {
            d = Identity(c)
            g, ranks = Loop(two, yes, h) <body = inner (int64 j, bool e, float u) => (bool f, float v, int64 rank) {
                f = Identity(e)  k = Add(i, j)  bar = Cast <to = 1> (k)  above = Greater(x, bar)
                found = NonZero(above)  places = Squeeze(found)  shape = Shape(places)  rank = Size(shape)
                picked = Gather(x, places)  sum = ReduceSum <keepdims = 0> (picked)  v = Add(u, sum) }> }>
    }"""
    check(text, [{"x": np.arange(n, dtype="f") + 0.5, "m": m} for n, m in [(9, 2), (3, 6), (1, 1), (4, 3), (9, 2)]])


def test_a_loop_maps_a_sequence_whose_tensors_squeeze_differently():
    text = """g (float[n, 2] x, float[k, 2] z, int64 m) => (y) <bool yes = {1}> {
        s = SequenceConstruct(x, z)
        last = Loop(m, yes, s) <body = b (int64 i, bool c, seq(float) t) => (bool d, seq(float) u) {
            d = Identity(c)
            u = SequenceMap(t) <body = each (float[] p) => (float[] q) {
                small = Squeeze(p)  shape = Shape(small)  rank = Size(shape)  step = Cast <to = 1> (rank)
                moved = Add(p, step)  q = Concat <axis = 0> (moved, p) }> }>
        y = ConcatFromSequence <axis = 0> (last)
    }"""
    model = load(parsed(text))
    for rows, iterations in [(1, 3), (2, 2), (1, 1)]:
        items = x, z = floats(3, 2), floats(rows, 2)
        for _ in range(iterations):
            items = [np.concatenate([item + item.squeeze().ndim, item]) for item in items]
        assert_same(model.run({"x": x, "z": z, "m": np.array(iterations)})["y"], np.concatenate(items))


def test_a_loop_that_changes_a_rank_may_stack():
    text = """g (float[n] x, int64 m) => (y, all) <float zero = {0}, bool yes = {1}> {
        y, all = Loop(m, yes, zero) <body = b (int64 i, bool c, h) => (bool d, g, s) {
            d = Identity(c)  g = Add(h, x)  s = Neg(g) }>
    }"""
    model = check(text, [{"x": floats(n), "m": m} for n, m in [(2, 1), (3, 21), (1, 4)]])
    none = model.run({"x": floats(2), "m": np.array(0)})
    assert (none["y"].shape, none["all"].ndim, len(none["all"])) == ((), 2, 0)


def test_a_loop_may_add_an_axis_in_every_iteration():
    text = """g (float[n] x, int64 m) => (y) <int64[1] front = {0}, bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, h) => (bool d, g) { d = Identity(c)  g = Unsqueeze(h, front) }>
    }"""
    model = check(text, [{"x": floats(2), "m": m} for m in (3, 0, 6, 1)], stacks=False)
    with pytest.raises(sr.ModelError, match="Unsqueeze.*axes"):
        model.run({"x": floats(2), "m": np.array(99)})


def test_a_loop_goes_through_tensors_of_different_ranks():
    text = """g (float[n] x, float[n, n] z) => (y, count) <float zero = {0}, bool yes = {1}> {
        s = SequenceConstruct(x, z)  m = SequenceLength(s)
        y, longer = Loop(m, yes, zero, s) <body = b (int64 i, bool c, float h, seq(float) t) => (bool d, float g, seq(float) u) {
            d = Identity(c)  item = SequenceAt(t, i)  sum = ReduceSum <keepdims = 0> (item)  g = Add(h, sum)
            u = SequenceInsert(t, g) }>
        count = SequenceLength(longer)
    }"""  # noqa: E501
    check(text, [{"x": floats(n), "z": floats(n, n)} for n in (3, 1)])


def test_a_body_that_cannot_be_typed_fails_only_when_an_iteration_is_taken():
    text = """g (float[n, 3] x, int64 m) => (y) <float[2] w = {1, 2}, bool yes = {1}> {
        y = Loop(m, yes, x) <body = b (int64 i, bool c, h) => (bool d, g) { d = Identity(c)  g = Add(h, w) }>
    }"""
    model = check(text, [{"x": floats(2, 3), "m": 0}])
    with pytest.raises(sr.ModelError, match="Loop.*Add.*broadcast"):
        model.run({"x": floats(2, 3), "m": np.array(1)})


def test_identity_passes_on_sequences_and_optionals():
    text = """g (float[n] x, bool c) => (y, z) {
        s = SequenceConstruct(x, x)
        t = If(c) <then_branch = t () => (seq(float) p) { p = Identity(s) },
                   else_branch = e () => (seq(float) p) { q = SequenceErase(s)  p = Identity(q) }>
        y = ConcatFromSequence <axis = 0> (t)
        o = Optional(s)  same = Identity(o)  held = OptionalGetElement(same)  z = SequenceLength(held)
    }"""
    check(text, [{"x": floats(n), "c": c} for n, c in [(2, True), (3, False)]])


def test_the_indices_of_gather_nd_may_have_any_depth():
    text = "g (float[a, b] x, int64[n, k] i) => (y) { y = GatherND(x, i) }"
    check(text, [{"x": floats(2, 3), "i": i} for i in ([[1, 2]], [[1], [0]], [[0, -1]])], stacks=False)


def test_errors_in_a_loop_name_the_iteration():
    text = """g (float[n] x, int64 m) => (y) <int64[1] zero = {0}> {
        y = Loop(m, ) <body = b (int64 i, bool c) => (bool d, s) { d = Identity(c)  %s }>
    }"""
    inputs = {"x": floats(3), "m": np.array(5)}
    with pytest.raises(sr.ModelError, match="Loop.*iteration 3.*Gather.*index 3"):
        load(parsed(text.replace("m, )", 'm, "")') % "s = Gather(x, i)")).run(inputs)
    with pytest.raises(sr.ModelError, match="cannot stack"):
        load(parsed(text.replace("m, )", 'm, "")') % "end = Unsqueeze(i, zero)  s = Slice(x, zero, end)")).run(inputs)


@pytest.mark.parametrize("directions", ["[0, 1]", "[1, 0]"])
def test_a_scan_goes_along_any_axis_in_either_direction(directions):
    text = f"""g (float[3] h, float[3, n] x, float[n, 3] z) => (last, a, b) {{
        last, a, b = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_output_axes = [1, 0],
            scan_input_directions = {directions}, scan_output_directions = {directions},
            body = s (float[3] u, float[3] p, float[3] q) => (float[3] v, float[3] w, float[3] r) {{
                t = Mul(u, p)  v = Add(t, q)  w = Neg(v)  r = Sub(p, q) }}>
    }}"""
    model = check(text, [{"h": floats(3), "x": floats(3, n), "z": floats(n, 3)} for n in (1, 4, 2)])
    assert model.outputs[1].shape == (3, "n")
    with pytest.raises(sr.ModelError, match="Scan"):
        model.run({"h": floats(3), "x": floats(3, 2), "z": floats(3, 3)})


def test_a_sequence_grows_in_a_loop():
    text = """g (float[n, 2] x, int64 m) => (joined, second, count, stacked) <bool yes = {1}, int64[1] zero = {0}, int64 one = {1}> {
        none = SequenceEmpty()
        parts, same = Loop(m, yes, none, none) <body = b (int64 i, bool c, seq(float) s, seq(float) t) => (bool d, seq(float) u, seq(float) v) {
            d = Identity(c)  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)  u = SequenceInsert(s, part)
            k = Cast <to = 1> (i)  scaled = Mul(x, k)  front = Constant <value_int = 0> ()  v = SequenceInsert(t, scaled, front) }>
        joined = ConcatFromSequence <axis = 0> (parts)
        fewer = SequenceErase(parts, one)
        second = SequenceAt(fewer, one)
        count = SequenceLength(fewer)
        stacked = ConcatFromSequence <axis = -2, new_axis = 1> (same)
    }"""  # noqa: E501
    model = check(text, [{"x": floats(n, 2), "m": m} for n, m in [(4, 3), (2, 5), (0, 4)]])
    assert [output.shape[-1:] for output in model.outputs] == [(2,), (2,), (), (2,)]
    with pytest.raises(sr.ModelError, match="position 1 is out of range for a sequence of 1"):
        model.run({"x": floats(3, 2), "m": np.array(2)}, outputs=["second"])


@pytest.mark.parametrize("length", ["n", "6"])
@pytest.mark.parametrize(
    "split", ["<axis = 1> (x)", "<axis = -1, keepdims = 0> (x)", "<axis = 1> (x, four)", "<axis = 1> (x, parts)"]
)
def test_a_tensor_splits_into_a_sequence(length, split):
    text = f"""g (float[2, {length}] x, int64[k] parts, int64 at) => (first, picked, count, doubled) <int64 four = {{4}}, int64 zero = {{0}}> {{
        pieces = SplitToSequence {split}
        first = SequenceAt(pieces, zero)  picked = SequenceAt(pieces, at)  count = SequenceLength(pieces)
        twice = SequenceMap(pieces) <body = b (p) => (q) {{ q = Add(p, p) }}>
        doubled = ConcatFromSequence <axis = -1> (twice)
    }}""".replace("(p) => (q)", "(float[] p) => (float[] q)")  # noqa: E501
    samples = [([1, 2, 3], -1), ([6, 0], 1), ([2, 4], -2)]
    model = check(text, [{"x": floats(2, 6), "parts": parts, "at": at} for parts, at in samples])
    assert "parts" in split or model.outputs[0].shape[0] == 2
    with pytest.raises(sr.ModelError, match="position 9"):
        model.run({"x": floats(2, 6), "parts": np.array([3, 3]), "at": np.array(9)})


def test_sequences_and_optionals_come_out_of_branches():
    text = """g (float[n] x, bool c) => (y, has) {
        s = If(c) <then_branch = t () => (seq(float) p) { p = SequenceConstruct(x, x) },
                   else_branch = e () => (seq(float) p) { p = SequenceEmpty() }>
        longer = SequenceInsert(s, x)
        y = ConcatFromSequence <axis = 0> (longer)
        o = Optional(x)  has = OptionalHasElement(o)
    }"""
    check(text, [{"x": floats(n), "c": c} for n, c in [(2, True), (3, False), (1, True)]])


def test_tensors_of_different_ranks_share_a_sequence():
    text = "g (float[n] x, float[n, n] z, int64 i) => (y) { s = SequenceConstruct(x, z)  y = SequenceAt(s, i) }"
    model, x, z = load(parsed(text)), floats(2), floats(2, 2)
    for at, expected in [(0, x), (1, z), (-2, x)]:
        assert_same(model.run({"x": x, "z": z, "i": np.array(at)})["y"], expected)


def test_the_files_own_functions_are_expanded():
    text = """g (float[n] x) => (y, z) { y = local.Twice <slope = 0.5> (x)  z = local.Twice(x) }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Twice <slope: float = 0.25> (a) => (c) { b = local.Leak <rate: float = @slope> (a)  c = local.Leak(b) }
    <domain: "local", opset_import: ["" : 18]>
    Leak <rate> (a, unused) => (b) { b = LeakyRelu <alpha: float = @rate> (a) }"""
    results = load(parsed(text)).run({"x": np.array([-8, 3], "f")})
    np.testing.assert_allclose([results["y"], results["z"]], [[-0.04, 3], [-0.02, 3]], rtol=1e-6)


def test_a_function_that_calls_itself_is_refused():
    text = """g (float[n] x) => (y) { y = local.Again(x) }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Again (a) => (b) { b = local.Again(a) }"""
    with pytest.raises(sr.ModelError, match="calls itself"):
        load(parsed(text))


def test_graphs_nested_too_deep_are_refused():
    inner = "p = Neg(x)"
    for _ in range(20):
        inner = f"p = If(c) <then_branch = t () => (p) {{ {inner} }}, else_branch = e () => (p) {{ p = Abs(x) }}>"
    with pytest.raises(sr.ModelError, match="nested more than 16"):
        load(parsed(f"g (float[n] x, bool c) => (p) {{ {inner} }}"))


def test_scripted_pytorch_equals_itself():
    torch = pytest.importorskip("torch")

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)

        def forward(self, x):
            state, states, peaks = torch.zeros(4), [], torch.zeros(0)
            for row in range(x.size(0)):
                state = torch.tanh(self.layer(x[row]) + state)
                if state.sum() > 0:
                    peaks = torch.cat([peaks, state[state > 0]])
                states.append(state)
            return torch.stack(states), peaks

    module, file = Recurrent(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        script, axes = torch.jit.script(module), {"x": {0: "n"}}
        torch.onnx.export(script, (torch.ones(3, 4),), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    model = load(file.getvalue())
    for length in (1, 2, 30):
        x = floats(length, 4)
        for got, expected in zip(model.run({"x": x}).values(), module(torch.from_numpy(x)), strict=True):
            assert_same(got, expected.detach().numpy())


def test_rows_cut_by_a_list_of_ones_keep_their_length():
    text = """g (float[n, m] x, int64[1] count, int64 at) => (row) {
        ones = ConstantOfShape <value = int64[1] {1}> (count)
        rows = SplitToSequence(x, ones)
        row = SequenceAt(rows, at)
    }"""
    model = check(text, [{"x": floats(n, 2), "count": [n], "at": -1} for n in (3, 1)])
    assert model.outputs[0].shape == (1, "m")
    with pytest.raises(sr.ModelError, match="cannot cut a length of 3"):
        model.run({"x": floats(3, 2), "count": np.array([2]), "at": np.array(0)})
