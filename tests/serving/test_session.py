"""`serrate.onnxruntime`, against ONNX Runtime itself."""

import threading

import numpy as np
import onnx
import onnxruntime as real
import pytest
from serving_support import SLOW, file_of, real_session, run_program, slow_inputs

import serrate as sr
import serrate.onnxruntime as ours
from graphs import assert_same
from serrate.onnxruntime.capi import onnxruntime_pybind11_state as state

MIXED = file_of(
    """(float[b, ?, 2] x, int64 k, float[2] w)
    => (float[q, r, t] y, z, float[?, ?, ?] u, found, twice, sum, flags, half) <float[2] w = {1, 2}> {
        y = Add(x, w)  z = Shape(x)  u = Relu(x)  found = NonZero(x)  twice = Concat<axis = 0>(x, x)  sum = Add(k, k)
        flags = IsNaN(x)  half = Cast<to = 10>(x) }""",
    ', producer_name: "p", domain: "d", doc_string: "für", metadata_props: ["labels": "a\nb", "empty": ""]',
)
X, K = np.arange(-2, 4, dtype="f").reshape(1, 3, 2), np.array(3)
FEED = {"x": X, "k": K}


@pytest.fixture(scope="module")
def both():
    return ours.InferenceSession(MIXED), real_session(MIXED)


def public(item):
    return [name for name in dir(item) if not name.startswith("_") and not callable(getattr(item, name))]


def described(arguments):
    return [(argument.name, argument.type, argument.shape, str(argument)) for argument in arguments]


def test_inputs_outputs_and_metadata_are_spelt_as_in_onnx_runtime(both):
    session, oracle = both
    for method in ["get_inputs", "get_outputs", "get_overridable_initializers"]:
        assert described(getattr(session, method)()) == described(getattr(oracle, method)())
    for name in public(oracle.get_modelmeta()):
        assert getattr(session.get_modelmeta(), name) == getattr(oracle.get_modelmeta(), name), name
    assert session.get_providers() == oracle.get_providers()
    assert session.get_provider_options() == oracle.get_provider_options()
    session.get_inputs()[0].shape[0] = 1
    assert session.get_inputs()[0].shape[0] == "b"


def test_an_output_has_the_names_on_which_the_branches_of_an_if_agree():
    file = file_of("""(float[?, ?] x, bool c) => (float[?, ?] y, float[?, ?] z) {
        u, z = If(c) <then_branch = t () => (float[batch, n] a, float[rows, n] b) { a = Relu(x)  b = Abs(x) },
                      else_branch = e () => (float[batch, m] d, float[rows, n] f) { d = Neg(x)  f = Sin(x) }>
        y = Identity(u) }""")
    found, expected = (described(make(file).get_outputs()) for make in (ours.InferenceSession, real_session))
    assert found == expected and found[0][2] == ["batch", None]


def test_a_seed_repeats_the_draws_of_a_session(monkeypatch):
    file = file_of("(float[] x) => (y) {y = RandomUniformLike(x)}")

    def draws(**options):
        session = ours.InferenceSession(file, **options)
        return [session.run(None, {"x": x})[0].tolist() for x in (X, X[0])]

    assert draws(seed=0) == draws(seed=0) != draws(seed=1) and draws() != draws()
    monkeypatch.setattr(ours._session.defaults, "seed", None)
    ours.set_seed(1)
    assert draws() == draws(seed=1) != draws(seed=0)


def test_the_weights_of_an_old_file_are_no_inputs():
    model = onnx.load_from_string(MIXED)
    model.ir_version = 3
    session, oracle = ours.InferenceSession(model.SerializeToString()), real_session(model.SerializeToString())
    assert described(session.get_inputs()) == described(oracle.get_inputs())
    assert session.get_overridable_initializers() == oracle.get_overridable_initializers()


def test_options_and_enums_have_onnx_runtimes_members_and_defaults():
    for kind in ["SessionOptions", "RunOptions"]:
        own, theirs = getattr(ours, kind)(), getattr(real, kind)()
        for name in public(theirs):
            expected = getattr(theirs, name)
            assert getattr(own, name) == getattr(expected, "value", expected), name
        with pytest.raises(AttributeError):
            own.intra_op_threads = 1
    for kind in ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"]:
        expected = {name: member.value for name, member in getattr(real, kind).__members__.items()}
        assert dict(getattr(ours, kind).__members__) == expected


@pytest.mark.parametrize("names", [None, [], ["z", "y"], ("u", "u")])
@pytest.mark.parametrize(
    "feed",
    [
        FEED,
        FEED | {"w": np.float32([5, 6])},
        FEED | {"x": X.tolist()},
        FEED | {"x": np.asfortranarray(X)[:, ::-1]},
        FEED | {"x": X[:, :0]},
        FEED | {"unused": None},
    ],
)
def test_results_are_onnx_runtimes_arrays(both, names, feed):
    results, expected = (session.run(names, feed) for session in both)
    assert type(results) is list
    for result, reference in zip(results, expected, strict=True):
        assert type(result) is np.ndarray and result.flags.writeable and result.flags.c_contiguous
        assert_same(result, reference)


def test_a_result_is_the_callers_own():
    session = ours.InferenceSession(
        file_of("(float[n] x) => (y, c) <float[1] w = {1}> {y = Identity(x) c = Identity(w)}")
    )
    x = np.ones(2, "f")
    for result in session.run(None, {"x": x}):
        result[:] = 7
    assert [result.tolist() for result in session.run(output_names=None, input_feed={"x": x})] == [[1, 1], [1]]


def test_a_scalar_may_come_with_one_axis(both):
    assert both[0].run(["sum"], FEED | {"k": np.array([4])})[0] == both[1].run(["sum"], FEED | {"k": np.array([4])})[0]


def run_on(text, **feed):
    return lambda module: module.InferenceSession(file_of(text)).run(None, feed)


def terminated(module):
    options = module.RunOptions()
    options.terminate = True
    module.InferenceSession(MIXED).run(None, FEED, options)


RELU, ONES = "(float[n, 2] x) => (y) {y = Relu(x)}", np.ones((1, 2), "f")
FAULTS = {
    "type": run_on(RELU, x=ONES.astype("d")),
    "text": run_on(RELU, x=np.array([["a", "b"]])),
    "rank": run_on(RELU, x=ONES[0]),
    "length": run_on(RELU, x=ONES.T),
    "missing input": run_on(RELU),
    "unknown input": run_on(RELU, x=ONES, z=ONES),
    "unknown output": lambda module: module.InferenceSession(MIXED).run(["no"], FEED),
    "index": run_on("(float[n] x, int64 i) => (y) {y = Gather(x, i)}", x=ONES[0], i=K),
    "broadcast": run_on("(float[n] x, float[m] z) => (y) {y = Add(x, z)}", x=ONES[0], z=np.ones(3, "f")),
    "terminate": terminated,
    "no file": lambda module: module.InferenceSession("no such file.onnx"),
    "no model": lambda module: module.InferenceSession(b"abc"),
    "no source": lambda module: module.InferenceSession(3),
    "operator": run_on("(float[1] x) => (y) {y = Unheard(x)}"),
    "shapes": run_on("(float[2] x, float[3] z) => (y) {y = Add(x, z)}"),
    "entry": lambda module: module.SessionOptions().get_session_config_entry("a"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_raises_onnx_runtimes_class(fault):
    found = []
    for module in (ours, real):
        with pytest.raises(Exception) as caught:
            FAULTS[fault](module)
        found.append((caught.type.__name__, str(caught.value).split(" : ")[1:3]))
    assert found[0] == found[1]


def test_terminate_ends_a_run_from_another_thread_and_can_be_cleared():
    session, options = ours.InferenceSession(SLOW), ours.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(state.Fail, match="terminate"):
        session.run(None, slow_inputs(2**40), options)
    options.terminate = False
    assert session.run(None, slow_inputs(0), options)[0].tolist() == [1] * 4


def test_a_path_finds_its_external_weights_and_onnx_runtimes_own_options_work(tmp_path):
    model = onnx.load_from_string(MIXED)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options = ours.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    for session in [
        ours.InferenceSession(tmp_path / "m.onnx", real.SessionOptions()),
        ours.InferenceSession((tmp_path / "m.onnx").read_bytes(), sess_options=options),
    ]:
        assert_same(session.run(["y"], FEED, real.RunOptions())[0], X + np.float32([1, 2]))


def test_a_length_can_be_fixed_by_name():
    found = []
    for module in (ours, real):
        options = module.SessionOptions()
        options.add_free_dimension_override_by_name("n", 3)
        session = module.InferenceSession(file_of(RELU), options)
        found.append(described(session.get_inputs() + session.get_outputs()))
        with pytest.raises(Exception, match="INVALID_ARGUMENT"):
            session.run(None, {"x": ONES})
    assert found[0] == found[1]


def test_what_cannot_be_honoured_is_refused():
    options = ours.SessionOptions()
    with pytest.raises(state.NotImplemented, match="weight"):
        options.add_initializer("w", ours.OrtValue.ortvalue_from_numpy(ONES))
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.raises(state.NotImplemented, match="optimized_model_filepath"):
        ours.InferenceSession(MIXED, options)


def test_providers_fall_back_with_a_warning():
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ours.InferenceSession(MIXED, providers=["CoreMLExecutionProvider", "CPUExecutionProvider"])
    with pytest.warns(UserWarning, match="CUDAExecutionProvider cannot be used"):
        session.set_providers(["CUDAExecutionProvider"], [{"device_id": 99}])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(state.Fail):
        ours.InferenceSession(MIXED, providers=[("CUDAExecutionProvider", {"device_id": 99})], enable_fallback=0)
    with pytest.raises(ValueError, match="provider_options"):
        ours.InferenceSession(MIXED, providers=["CPUExecutionProvider"], provider_options=[])


SEQUENCES = file_of("""(seq(float[?, 2]) xs, float[n, 2] x) => (seq(float[?, 2]) same, seq(float[?, 2]) more,
    float[?, 2] joined, seq(float[2]) rows, seq(float[?]) none) {
    same = Identity(xs)  more = SequenceInsert(xs, x)  joined = ConcatFromSequence<axis = 0>(more)
    rows = SplitToSequence<keepdims = 0>(x)  none = SequenceEmpty() }""")


@pytest.mark.parametrize("items", [[], [X[0], X[0, :0], X[0, ::2]]])
def test_sequences_go_in_and_out_as_lists(items):
    session, oracle = ours.InferenceSession(SEQUENCES), real_session(SEQUENCES)
    assert described(session.get_inputs() + session.get_outputs()) == described(
        oracle.get_inputs() + oracle.get_outputs()
    )
    feed = {"xs": items, "x": X[0]}
    expected = oracle.run(None, feed | {"xs": [item.copy() for item in items]})
    for result, reference in zip(session.run(None, feed), expected, strict=True):
        assert type(result) is type(reference)
        for item, wanted in zip(result, reference, strict=True):
            assert_same(item, wanted)
    with pytest.raises(state.InvalidArgument, match='"xs", item 0: expected float32 of rank 2'):
        session.run(None, feed | {"xs": [X]})


def test_a_file_cannot_read_past_the_elements_of_a_sequence():
    model = sr.Model(
        file_of("""(float[n] x, int64[m, 1] shapes) => (y) {
        s = serrate.TableToSequence(x, shapes)  y = ConcatFromSequence<axis = 0>(s) }""")
    )
    for shapes in ([[100]], [[100], [-98]]):
        with pytest.raises(sr.ModelError, match="do not fit"):
            model.run({"x": ONES[0], "shapes": np.array(shapes)})


def with_bindings(module):
    session, x = module.InferenceSession(MIXED), X.copy()
    y, u = np.zeros_like(X), module.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("k", module.OrtValue.ortvalue_from_numpy(K))
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("u", u)
    x *= 2
    session.run_with_iobinding(binding)
    values = binding.get_outputs() + session.run_with_ort_values(
        ["half"], {"x": u, "k": module.OrtValue.ortvalue_from_numpy(K)}
    )
    arrays = [y, u.numpy(), *binding.copy_outputs_to_cpu(), session.run(["y"], {"x": u, "k": K})[0]]
    facts = [(v.shape(), v.data_type(), v.element_type(), v.device_name(), v.tensor_size_in_bytes()) for v in values]
    return [array.tolist() for array in arrays], facts


def test_values_and_bindings_work_as_in_onnx_runtime(both):
    assert with_bindings(ours) == with_bindings(real)
    binding, small = both[0].io_binding(), np.zeros(2, "f")
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(state.InvalidArgument, match="its buffer"):
        both[0].run_with_iobinding(binding)
    with pytest.raises(state.NotImplemented, match="use_io_binding"):
        binding.bind_input("x", "cuda", 0, np.float32, X.shape, 256)


def test_run_async_calls_back(both):
    heard, done = [], threading.Semaphore(0)
    for feed in (FEED, {}):
        both[0].run_async(["sum"], feed, lambda *arguments: (heard.append(arguments), done.release()), "mine")
        assert done.acquire(timeout=60)
    assert heard[0] == ([6], "mine", "") and "missing" in heard[1][2]


def test_install_works_where_neither_onnx_runtime_nor_onnx_is_installed(tmp_path):
    (tmp_path / "m.onnx").write_bytes(file_of(RELU))
    code = """
        import sys, numpy, serrate
        sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
        import importlib.metadata, importlib.util
        assert not importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnx")
        serrate.onnxruntime.install()
        serrate.onnxruntime.install()
        import onnxruntime.capi._pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime")
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        session = onnxruntime.InferenceSession(sys.argv[1])
        print(session.run(None, {"x": [[-1, 2]]})[0].sum())
        try:
            session.run(None, {"x": [1]})
        except InvalidArgument:
            print("caught")
    """
    assert run_program(code, tmp_path / "m.onnx") == ["2.0", "caught"]


def test_install_keeps_onnx_runtimes_tools_and_does_not_load_its_engine():
    code = """
        import serrate.onnxruntime
        serrate.onnxruntime.install()
        from onnxruntime.quantization import quantize_dynamic
        print("onnxruntime_pybind11_state" in open("/proc/self/maps").read())
    """
    assert run_program(code) == ["False"]


def test_install_warns_if_onnx_runtime_is_imported_and_can_be_undone():
    with pytest.warns(UserWarning, match="already imported"):
        ours.install()
    try:
        assert __import__("onnxruntime") is ours
    finally:
        ours.uninstall()
    assert __import__("onnxruntime") is real
