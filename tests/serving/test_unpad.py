"""`unpad=True` gives ONNX Runtime's results for the real tokens, and zeros for the others."""

import contextlib

import numpy as np
import onnx
import pytest
from serving_support import WIDTH, attend, embedded, encoder, encoder_inputs, file_of, real_session

import serrate.onnxruntime as ours
from graphs import Graph, assert_same
from serrate.onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument


def masks(seed):
    """Padding on either side, holes and empty rows. The first is as long and as high as the model is wide."""
    rng = np.random.default_rng(seed)
    for shape in [(WIDTH, WIDTH), *rng.integers(1, 10, (20, 2))]:
        start, end = np.sort(rng.integers(0, shape[1] + 1, (2, shape[0], 1)), 0)
        columns = np.arange(shape[1])
        yield (start <= columns) & (columns < end) & (rng.random(shape) < 0.9)
    yield from [np.zeros((2, 3)), np.ones((2, 3))]


def assert_unpadded(results, padded, mask):
    states, weights, pooled, turned = padded
    kept = mask[:, :, None] != 0
    expected = [states * kept, weights * kept * kept.transpose(0, 2, 1), pooled, turned * kept.transpose(1, 2, 0)]
    for result, reference in zip(results, expected, strict=True):
        assert_same(result, reference)
    assert not results[0][mask == 0].any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("axes", [("batch", "n"), (None, None), ("any", "any")])
@pytest.mark.parametrize("positions", [None, "input"])
def test_real_tokens_get_the_results_of_the_padded_run(positions, axes):
    file = encoder(positions, axes)
    session, oracle = ours.InferenceSession(file, unpad=True), real_session(encoder(positions))
    for mask in masks(0):
        inputs = encoder_inputs(mask, positions)
        assert_unpadded(session.run(None, inputs), oracle.run(None, inputs), mask)


@pytest.mark.parametrize("change", ["no ranks", "optional positions"])
def test_the_axes_are_those_of_the_inputs_that_a_call_gives(change):
    model, mask = onnx.load_from_string(encoder("input")), np.array([[0, 1, 1], [1, 1, 0], [0, 1, 0]])
    if change == "no ranks":
        for port in model.graph.input:
            port.type.tensor_type.ClearField("shape")
    else:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([[0]]), "position_ids"))
    session, inputs = ours.InferenceSession(model.SerializeToString(), unpad=True), encoder_inputs(mask, "input")
    assert_unpadded(session.run(None, inputs), real_session(encoder("input")).run(None, inputs), mask)
    with pytest.raises(ValueError, match="gain"):
        session.run(None, {name: value for name, value in inputs.items() if name != "gain"})


def test_a_mask_of_undeclared_rank_is_checked_at_each_call():
    file = file_of("(float[] attention_mask) => (y) {y = Cos(attention_mask)}")
    session = ours.InferenceSession(file, unpad=True)
    assert (session.run(None, {"attention_mask": [[0, 1]]})[0] != 0).tolist() == [[False, True]]
    with pytest.raises(InvalidArgument, match="cannot unpad: expected .* to be .batch, tokens."):
        session.run(None, {"attention_mask": [0, 1]})


def test_padding_is_not_computed_and_an_error_names_the_row():
    session, inputs = ours.InferenceSession(encoder(), unpad=True), encoder_inputs([[0, 0, 0], [0, 1, 1], [1, 0, 0]])
    expected = session.run(["states"], inputs)[0]
    inputs["input_ids"][inputs["attention_mask"] == 0] = 999
    assert_same(session.run(["states"], inputs)[0], expected, 0)
    inputs["input_ids"][2, 0] = 999
    with pytest.raises(InvalidArgument, match="sample 2: index 999"):
        session.run(None, inputs)


def test_positions_count_from_the_first_real_token_and_one_warning_says_so():
    file = encoder("range")
    session, oracle = ours.InferenceSession(file, unpad=True), real_session(file)
    mask = np.array([[1, 0, 1, 0], [1, 1, 1, 1]])
    assert_unpadded(session.run(None, encoder_inputs(mask)), oracle.run(None, encoder_inputs(mask)), mask)
    inputs = encoder_inputs([[0, 0, 1, 1]])
    with pytest.warns(UserWarning, match="first real token") as warned:
        states = session.run(None, inputs)[0]
        session.run(None, inputs)
    alone = inputs | {name: inputs[name][:, 2:] for name in ("input_ids", "attention_mask")}
    assert_same(states[:, 2:], oracle.run(None, alone)[0])
    assert len(warned) == 1


def test_one_row_of_an_input_serves_all_and_a_batch_may_be_empty_or_fixed_at_one():
    file, mask = encoder("input"), np.array([[0, 1, 1], [1, 1, 0]])
    session, inputs = (
        ours.InferenceSession(file, unpad=True),
        encoder_inputs(mask) | {"position_ids": np.array([[4, 5, 6]])},
    )
    repeated = inputs | {"position_ids": inputs["position_ids"].repeat(2, 0)}
    assert_unpadded(session.run(None, inputs), real_session(file).run(None, repeated), mask)
    assert session.run(["states"], encoder_inputs(np.ones((0, 3)), "input"))[0].shape == (0, 3, WIDTH)
    file, inputs = encoder(axes=(1, "n")), encoder_inputs(mask[:1])
    assert_unpadded(
        ours.InferenceSession(file, unpad=True).run(None, inputs), real_session(file).run(None, inputs), mask[:1]
    )


def test_an_axis_that_has_the_masks_length_by_chance_is_not_cut():
    g = Graph()
    x = embedded(g, ["batch", "n"])
    g.input("attention_mask", ["batch", "n"], "int64")
    file = g.file(scores=g.MatMul(x, g.input("labels", ["batch", WIDTH, "count"])))
    mask = np.array([[1, 1, 0], [0, 0, 1], [1, 1, 1]])
    inputs = {
        "input_ids": mask * 3,
        "attention_mask": mask,
        "labels": np.random.default_rng(0).random((3, WIDTH, 3), "f"),
    }
    expected = real_session(file).run(None, inputs)[0] * (mask[:, :, None] != 0)
    assert_same(ours.InferenceSession(file, unpad=True).run(None, inputs)[0], expected)


@pytest.mark.parametrize("total", ["past + n", "n"])
def test_a_decoder_hands_its_cache_on(total):
    g = Graph()
    x = embedded(g, ["batch", "n"], "input")
    g.input("attention_mask", ["batch", total], "int64")
    present = g.Concat(g.input("past_key_values.0", ["batch", "past", WIDTH]), x, axis=1)
    file = g.file(states=attend(g, x, present)[0], present=present)
    session, oracle = ours.InferenceSession(file, unpad=True), real_session(file)
    whole = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 0, 1, 1, 0], [0, 0, 0, 0, 1, 1]])
    ids = np.random.default_rng(0).integers(0, 20, whole.shape)
    caches = [np.zeros((3, 0, WIDTH), "f")] * 2
    for start, end in [(0, 3), (3, 5), (5, 6)]:
        inputs = {"input_ids": ids[:, start:end], "position_ids": ids[:, start:end], "attention_mask": whole[:, :end]}
        (states, own), (expected, theirs) = (
            one.run(None, inputs | {"past_key_values.0": cache})
            for one, cache in zip((session, oracle), caches, strict=True)
        )
        assert_same(states, expected * (whole[:, start:end, None] != 0))
        assert_same(own, theirs * (whole[:, :end, None] != 0))
        caches = [own, theirs]


AWKWARD = file_of("""(float[b, n] x, float[b, n] attention_mask) => (y, total, flat, pairs, found)
    <int64[1] all = {-1}> {
    y = Relu(x)  total = ReduceSum<keepdims = 0>(x)  flat = Reshape(x, all)  t = Transpose(x)  pairs = MatMul(x, t)
    found = NonZero(x) }""")
PADDED = {"x": np.ones((2, 3), "f"), "attention_mask": np.float32([[1, 1, 0], [1, 1, 0]])}


@pytest.mark.parametrize(
    ("output", "changes", "words"),
    [
        *((name, {}, f'output "{name}"') for name in ["total", "flat", "pairs", "found"]),
        ("y", {"x": np.ones((2, 4), "f")}, 'axis 1 of input "x"'),
        ("y", {"x": np.ones((3, 3), "f")}, 'axis 0 of input "x"'),
        ("y", {"attention_mask": np.float32([[0, 0, -1e9]] * 2)}, "negative"),
    ],
)
def test_what_has_no_place_is_refused_by_name(output, changes, words):
    session = ours.InferenceSession(AWKWARD, unpad=True)
    with pytest.raises(InvalidArgument, match=f"cannot unpad: .*{words}"):
        session.run([output], PADDED | changes)
    assert_same(session.run(["y"], PADDED)[0], PADDED["attention_mask"])


@pytest.mark.parametrize("mask", ["float[b, n] mask", "float[b, 3] attention_mask", "float[b, n, n] attention_mask"])
def test_a_model_without_a_fitting_mask_is_refused_at_load(mask):
    with pytest.raises(Fail, match="cannot unpad: .*attention_mask"):
        ours.InferenceSession(file_of(f"(float[b, n] x, {mask}) => (y) {{y = Relu(x)}}"), unpad=True)


@contextlib.contextmanager
def installed(**options):
    with pytest.warns(UserWarning, match="already imported"):
        ours.install(**options)
    try:
        yield
    finally:
        ours.uninstall()


@pytest.mark.filterwarnings("error")
def test_under_install_a_call_runs_padded_unless_unpadding_gives_the_same():
    with installed(unpad=True):
        awkward, counting = ours.InferenceSession(AWKWARD), ours.InferenceSession(encoder("range"))
        plain = ours.InferenceSession(file_of("(float[n] x) => (y) {y = Relu(x)}"))
    assert_same(awkward.run(["y"], PADDED)[0], PADDED["attention_mask"])
    assert awkward.run(["total"], PADDED) == [6]
    assert plain.run(None, {"x": [2]}) == [2]
    inputs = encoder_inputs([[0, 1, 1]])
    assert_same(counting.run(None, inputs)[0], real_session(encoder("range")).run(None, inputs)[0])


def test_minilm(minilm):
    path = str(minilm / "onnx/model.onnx")
    mask = (np.arange(9) < np.array([[9], [2], [5]])).astype("int64")
    ids = np.random.default_rng(0).integers(1000, 30000, mask.shape)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    expected = real_session(path).run(None, inputs)[0] * (mask[:, :, None] != 0)
    assert_same(ours.InferenceSession(path, unpad=True).run(None, inputs)[0], expected, 1e-4)


def scored_tokens(finish):
    """A model that honours its mask. `finish` makes the result from the scores."""
    g = Graph()
    ids, mask = (g.input(name, ["batch", "n"], "int64") for name in ["input_ids", "attention_mask"])
    scores = g.Where(g.Cast(mask, to=onnx.TensorProto.BOOL), g.Cast(ids, to=onnx.TensorProto.FLOAT), np.float32(-1e4))
    inputs = {"input_ids": np.array([[1, 2, 3, 4], [5, 0, 0, 0]]), "attention_mask": np.array([[1] * 4, [1, 0, 0, 0]])}
    return g.file(y=finish(g, scores)), inputs


@pytest.mark.parametrize("length", [3, 4])
def test_a_decoders_tokens_are_not_cut_by_the_encoders_mask(length):
    def decode(g, scores):
        tokens = g.Cast(g.input("decoder_input_ids", ["batch", "n"], "int64"), to=onnx.TensorProto.FLOAT)
        return g.Add(g.ReduceMax(scores, np.array([1])), tokens)

    file, inputs = scored_tokens(decode)
    inputs["decoder_input_ids"] = np.arange(2 * length).reshape(2, length)
    assert_same(ours.InferenceSession(file, unpad=True).run(None, inputs)[0], real_session(file).run(None, inputs)[0])


def test_a_row_too_short_for_a_node_runs_padded_unless_the_caller_insists():
    file, inputs = scored_tokens(lambda g, scores: g.TopK(scores, np.array([2]), outputs=2)[0])
    with pytest.raises(Fail, match="sample 1"):
        ours.InferenceSession(file, unpad=True).run(None, inputs)
    with installed(unpad=True):
        session = ours.InferenceSession(file)
    assert_same(session.run(None, inputs)[0], real_session(file).run(None, inputs)[0])
