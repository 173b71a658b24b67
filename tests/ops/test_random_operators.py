"""Random operators: their distributions, when they draw anew, and when they repeat."""

import os

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, parser
from scipy import stats

import serrate as sr
from graphs import Graph, load

COUNT = 40_001


def parsed(text):
    return parser.parse_model('<ir_version: 10, opset_import: ["" : 22, "own" : 1]>' + text).SerializeToString()


def like(operator, dtype="float32", shape=("n",), **attributes):
    g = Graph(22)
    return g.file(y=getattr(g, operator)(g.input("x", shape, dtype), **attributes))


def draw(model, x):
    return np.asarray(model.run({"x": x})["y"])


def are_all_different(rows):
    return len({np.asarray(row).tobytes() for row in rows}) == len(rows)


NOISE = like("RandomUniformLike", shape=["b", "n"])
ROW = np.zeros((1, 8), "f")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("operator", "attributes", "law"),
    [
        ("RandomUniformLike", {}, stats.uniform()),
        ("RandomUniformLike", {"low": -3.0, "high": 5.0}, stats.uniform(-3, 8)),
        ("RandomNormalLike", {}, stats.norm()),
        ("RandomNormalLike", {"mean": 2.0, "scale": 0.5}, stats.norm(2, 0.5)),
    ],
)
def test_values_follow_their_law_and_are_independent(operator, attributes, law, dtype):
    y = draw(load(like(operator, dtype, **attributes), seed=1), np.zeros(COUNT, dtype))
    assert y.dtype == dtype and stats.kstest(y, law.cdf).pvalue > 1e-3
    for values in (y, (y - law.mean()) ** 2):
        for lag in (1, 2, 16, 32, 512, 1024):
            assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 4.5 / COUNT**0.5


def test_the_normal_law_has_its_tails():
    y = draw(load(like("RandomNormalLike"), seed=2), np.zeros(2_000_000, "f"))
    assert np.isfinite(y).all() and 85 < (abs(y) > 4).sum() < 170


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-1.0, 0.0), (-2.0, -1.0), (2.0**14, 2.0**14 + 256)])
def test_rounding_never_gives_the_upper_bound(dtype, low, high):
    y = draw(load(like("RandomUniformLike", dtype, low=low, high=high), seed=1), np.zeros(COUNT * 10, dtype))
    assert y.dtype == dtype and low <= float(y.min()) < float(y.max()) < high


@pytest.mark.parametrize("operator", ["RandomNormal", "RandomUniform"])
@pytest.mark.parametrize("shape", [[2, 3], [0, 2], [1]])
def test_a_shape_and_a_type_may_be_attributes(operator, shape):
    g = Graph(22)
    y = load(g.file(y=getattr(g, operator)(shape=shape, dtype=TensorProto.DOUBLE))).run({})["y"]
    assert (y.shape, y.dtype) == (tuple(shape), "float64")


def test_integers_lend_their_shape_but_not_their_type():
    typed = parsed("g (int64[n] x) => (y) { y = RandomNormalLike<dtype = 1>(x) }")
    assert draw(load(typed), np.zeros(3, "int64")).dtype == "float32"
    with pytest.raises(sr.ModelError, match="expected a float type"):
        load(like("RandomNormalLike", "int64"))


def test_bernoulli_gives_one_with_probability_p():
    p = np.repeat(np.float32([0, 0.1, 0.8, 1]), COUNT)
    shares = draw(load(like("Bernoulli"), seed=3), p).reshape(4, -1).mean(1)
    assert shares[[0, 3]].tolist() == [0, 1] and np.allclose(shares, [0, 0.1, 0.8, 1], atol=0.01)


def test_multinomial_takes_unnormalised_log_probabilities():
    model = load(like("Multinomial", shape=["b", "c"], sample_size=COUNT), seed=4)
    scores = np.float32([[1000, 1000 + np.log(3), -np.inf], [-np.inf, -5, -5]])
    y = draw(model, scores)
    assert (y.shape, y.dtype) == ((2, COUNT), "int32") and 2 not in y[0] and 0 not in y[1]
    assert np.allclose(
        [np.bincount(row, minlength=3) / COUNT for row in y], [[0.25, 0.75, 0], [0, 0.5, 0.5]], atol=0.01
    )
    for bad, message in [([0, np.nan], "holds NaN"), ([-np.inf], "no class"), ([], "no class")]:
        with pytest.raises(sr.ModelError, match=message):
            draw(model, np.float32([bad]))


def test_dropout_drops_and_scales_only_while_it_trains():
    model = load(parsed("g (float[n] x, float r, bool t) => (y, m) { y, m = Dropout(x, r, t) }"), seed=5)
    x = np.arange(1, COUNT, dtype="f")
    y, mask = map(np.asarray, model.run({"x": x, "r": np.float32(0.75), "t": True}).values())
    assert abs(mask.mean() - 0.25) < 0.01 and np.array_equal(y, x * mask * 4)
    for ratio, trains in [(7, False), (0, True)]:
        y, mask = map(np.asarray, model.run({"x": x, "r": np.float32(ratio), "t": trains}).values())
        assert mask.all() and np.array_equal(y, x)


# Each stacks what must be different draws.
ANEW = {
    "equal nodes": """g (float[1, n] x) => (y) {
        a = RandomUniform<shape = [1, 8]>() b = RandomUniform<shape = [1, 8]>() y = Concat<axis = 0>(a, b) }""",
    "nodes with one seed": """g (float[1, n] x) => (y) {
        a = RandomNormalLike<seed = 1.0>(x) b = RandomNormalLike<seed = 1.0>(x) y = Concat<axis = 0>(a, b) }""",
    "of a constant": "g (float[1, n] x) => (y) <float[2, 2] c = {1, 2, 3, 4}> { y = RandomNormalLike(c) }",
    "calls": """g (float[1, n] x) => (y) { a = own.noise(x) b = own.noise(x) y = Concat<axis = 0>(a, b) }
        <domain: "own", opset_import: ["" : 22]> noise (x) => (y) { y = RandomNormalLike(x) }""",
    "branches": """g (float[1, n] x) => (y) <float zero = {0}> {
        sum = ReduceSum<keepdims = 0>(x) c = Equal(sum, zero)
        y = If(c) <then_branch = t () => (a) { a = RandomUniform<shape = [2, 8]>() },
                   else_branch = e () => (b) { b = RandomNormal<shape = [2, 8]>() }> }""",
    "loops": """g (float[1, n] x) => (y) <int64 three = {3}, int64[2] rows = {9, 8}> {
        all = Loop(three, ) <body = outer (int64 i, bool c) => (c2, inner_rows) {
            c2 = Identity(c)
            inner_rows = Loop(three, ) <body = inner (int64 j, bool d) => (d2, row) {
                d2 = Identity(d) row = own.noise() }> }>
        y = Reshape(all, rows) }
        <domain: "own", opset_import: ["" : 22]> noise () => (y) { y = RandomUniform<shape = [8]>() }""",
    "a loop whose rank grows": """g (float[1, n] x) => (y) <int64 three = {3}, int64[1] first = {0}> {
        last, y = Loop(three, , x) <body = b (int64 i, bool c, s) => (c2, s2, row) {
            c2 = Identity(c) s2 = Unsqueeze(s, first) row = RandomUniform<shape = [8]>() }> }""",
    "a scan": """g (float[1, n] x) => (y) {
        t = Transpose(x)
        y = Scan(t) <num_scan_inputs = 1, body = b (item) => (row) { row = RandomUniform<shape = [8]>() }> }""",
    "a sequence": """g (float[1, n] x) => (y) {
        items = SequenceConstruct(x, x, x)
        noisy = SequenceMap(items) <body = b (item) => (row) { row = RandomNormalLike(item) }>
        y = ConcatFromSequence<axis = 0>(noisy) }""",
}


@pytest.mark.parametrize("name", ANEW)
def test_each_node_iteration_run_and_sample_draws_anew(name):
    file, batch = parsed(ANEW[name]), {"x": np.zeros((3, 1, 8), "f")}
    model = load(file)
    results = [draw(model, ROW), draw(model, ROW), *np.asarray(model.map(batch)["y"])]
    assert are_all_different([row for result in results for row in result])
    alone = load(file, seed=7)
    assert np.array_equal(load(file, seed=7).map(batch)["y"], [draw(alone, ROW) for _ in range(3)])


def test_a_seed_repeats_whatever_the_threads_and_the_batches():
    rows = [np.zeros(n, "f") for n in [5, 100_000, 0, 33, *range(60)]]
    alone = load(NOISE, seed=2**64 - 1, threads=1)
    expected = [draw(alone, row[None])[0].tolist() for row in rows]
    for threads, cut in [(1, 64), (4, 64), (3, 9)]:
        model = load(NOISE, seed=2**64 - 1, threads=threads)
        parts = [model.map({"x": sr.stack(rows[start : start + cut])})["y"] for start in range(0, 64, cut)]
        assert [row for part in parts for row in part.tolist()] == expected


def test_which_models_repeat():
    own, other = (like("RandomUniformLike", shape=["b", "n"], seed=seed) for seed in (0.0, 1.0))
    firsts = []
    for file, seed, repeats in [
        (NOISE, None, 0),
        (NOISE, 0, 1),
        (NOISE, 1, 1),
        (own, None, 1),
        (own, 0, 1),
        (other, 0, 1),
    ]:
        firsts.append(draw(load(file, seed=seed), ROW))
        assert np.array_equal(firsts[-1], draw(load(file, seed=seed), ROW)) == repeats
    assert are_all_different(firsts)


def test_neither_a_wrong_guess_nor_a_refused_input_shifts_the_sequence():
    file = parsed("g (float[n, 3] x) => (y, z) { y = RandomUniformLike(x) z = Squeeze(x) }")
    retried, direct = load(file, seed=1), load(file, seed=1)
    with pytest.raises(sr.ModelError):
        retried.run({"x": ROW})
    for lengths in [(1, 2), (2, 2), (1, 2), (2, 2)]:
        first, second = (
            draw(model, np.zeros((n, 3), "f")) for model, n in zip([retried, direct], lengths, strict=True)
        )
        assert np.array_equal(first[0], second[0])
    batch = sr.stack([np.zeros((n, 3), "f") for n in (1, 2)])
    expected = [draw(direct, np.zeros((2, 3), "f")) for _ in batch][1]
    assert np.array_equal(retried.map({"x": batch}, outputs=["y"])["y"][1], expected)


def test_each_tile_draws_anew_and_the_same_in_every_pass(monkeypatch):
    g = Graph(22)
    x = g.input("x", ["b", 1, "h", "w"])
    file, scans = g.file(y=g.Add(x, g.RandomUniformLike(x))), {"x": np.zeros((2, 1, 32, 32), "f")}
    y = np.asarray(load(file).map(scans, window=sr.Window(8, overlap=0))["y"])
    assert are_all_different(y.reshape(2, 4, 8, 4, 8).swapaxes(2, 3).reshape(32, 64))
    whole = load(file, seed=1, threads=1).map(scans, window=sr.Window(8))["y"]
    monkeypatch.setenv("SERRATE_WINDOW_BYTES", "600")
    np.testing.assert_allclose(load(file, seed=1, threads=3).map(scans, window=sr.Window(8))["y"], whole, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_draw_numbers_of_their_own(tmp_path):
    model = sr.Model(NOISE, device="cpu")
    rows = [draw(model, ROW)]
    for child in range(2):
        if (pid := os.fork()) == 0:
            try:
                np.save(tmp_path / f"{child}.npy", draw(model, ROW))
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        rows.append(np.load(tmp_path / f"{child}.npy"))
    assert are_all_different([*rows, draw(model, ROW)])


def test_in_a_job_a_sample_draws_by_its_name(tmp_path):
    (tmp_path / "m.onnx").write_bytes(NOISE)
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", ROW)

    def results(names, folder, **options):
        sr.run(tmp_path / "m.onnx", [tmp_path / f"{name}.npy" for name in names], tmp_path / folder, **options)
        return [np.load(tmp_path / folder / f"{name}.npy") for name in names]

    together = results("abc", "1", seed=2**63)
    assert np.array_equal(results("c", "2", seed=2**63), together[2:])
    others = [*results("c", "2", seed=2**63 + 1, resume=True), *results("c", "3"), *results("c", "4")]
    assert are_all_different(together + others)
    with pytest.raises(ValueError, match="--seed: expected one whole number"):
        results("a", "5", seed=-1)


@pytest.mark.parametrize(("seed", "error"), [(-1, ValueError), (2**64, ValueError), (1.5, TypeError), ("1", TypeError)])
def test_a_seed_is_a_whole_number(seed, error):
    with pytest.raises(error, match="seed"):
        sr.Model(NOISE, seed=seed)
    assert np.array_equal(draw(load(NOISE, seed=np.int64(3)), ROW), draw(load(NOISE, seed=3), ROW))
