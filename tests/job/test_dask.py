"""`serrate.dask.run` on a cluster of two local processes, against the command."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import serrate as sr

distributed = pytest.importorskip("distributed")
import serrate.dask  # noqa: E402


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, cluster.get_client() as own:
        yield own


def save_model(signature, body):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{{body}}}'), "m.onnx")
    return "m.onnx"


def softmax_samples(count):
    os.makedirs("in/deeper")
    for k in range(count):
        np.save(f"in/{'deeper/' if k % 2 else ''}{k}.npy", np.random.default_rng(k).random(1 + k * k % 5000, "f"))
    return save_model("(float[b, n] x) => (float[b, n] y)", "y = Softmax(x)")


def contents(folder):
    """Hidden files too."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_results_are_the_command_s_and_a_bad_file_stops_nothing(client, command, caplog):
    model = softmax_samples(30)
    Path("in/bad.npy").write_text("no array")
    command("run", model, "in", "-o", "expected", status=1)
    summary = serrate.dask.run(client, model, ["in", "absent.npy"], "out")
    assert contents("out") == contents("expected")
    assert (summary.saved, sorted(Path(path).name for path in summary.failed)) == (30, ["absent.npy", "bad.npy"])
    assert "bad.npy" in caplog.text
    os.remove("out/0.npy")
    summary = serrate.dask.run(client, Path(model), Path("in"), Path("out"), resume=True)
    assert (summary.saved, summary.skipped, len(summary.failed)) == (1, 29, 1)
    assert client.run(lambda: len(sys.modules["serrate.dask"]._jobs)) == dict.fromkeys(client.nthreads(), 0)


def test_names_that_are_not_plain_text_travel_whole_and_are_logged_escaped(client, program, caplog):
    model = softmax_samples(1)
    os.rename("in/0.npy", "in/good\udce9.npy")
    Path("in/bad\udce9\x1b.npy").touch()
    summary = serrate.dask.run(client, model, "in", "out")
    assert (os.listdir("out"), list(summary.failed)) == (["good\udce9.npy"], [os.path.abspath("in/bad\udce9\x1b.npy")])
    assert r"bad\xe9\x1b.npy" in caplog.text


def test_the_options_are_the_command_s_flags(client, command):
    model = save_model(
        "(float[b, 2, i, j, k] x) => (float[b, 2, i, j, k] y, float[b, 2, i, j, k] z)", "y = Neg(x) z = Relu(x)"
    )
    os.mkdir("in")
    for k, name in enumerate(["a_t1", "a_t2", "b_t1", "b_t2"]):
        values = np.random.default_rng(k).random((1, 9, 8, 7), "f")
        sr.save(f"in/{name}.nii", sr.asarray(values, affine=np.diag([-1.0, 2, 1, 1])))
    flags = "--channels _t1,_t2 --orient RAS --spacing 1.5,1,1 --normalize --outputs y --window 4,4,4 --overlap 0.5"
    command("run", model, "in", "-o", "expected", *flags.split(), "--argmax", "--preview")
    options = {"channels": ["_t1", "_t2"], "orient": "RAS", "spacing": np.array([1.5, 1, 1]), "normalize": True}
    options |= {"outputs": ["y"], "window": (4, 4, 4), "overlap": 0.5, "argmax": True, "preview": True, "size": None}
    assert serrate.dask.run(client, model, "in", "out", **options).saved == 2
    assert contents("out") == contents("expected")
    del options["overlap"]
    serrate.dask.run(client, model, "in", "again", **options | {"window": sr.Window(4, 0.5), "threads": None})
    assert contents("again") == contents("expected")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"colour": 1}, TypeError, "colour"),
        ({"argmax": "yes"}, TypeError, "argmax"),
        ({"precision": "half"}, ValueError, "float32 or bfloat16"),
        ({"outputs": "z"}, ValueError, '"z"'),
        ({"spacing": (1, 2)}, ValueError, "spacing"),
    ],
)
def test_wrong_options_are_refused_before_any_work(client, program, options, error, message):
    with pytest.raises(error, match=message):
        serrate.dask.run(client, softmax_samples(1), "in", "out", **options)
    assert not os.path.exists("out")


def test_tasks_are_balanced_by_size_with_the_largest_first():
    sizes = [1] * 800 + [100] * 8
    tasks = list(serrate.dask._tasks({"sizes": sizes, "pending": sizes}, threads=2))
    assert tasks == [[100]] * 8 + [[1] * 100] * 8


def test_a_worker_that_dies_midway_loses_nothing_and_the_model_loads_once_in_each(client, command):
    model = softmax_samples(600)
    command("run", model, "in", "-o", "expected")
    victim = next(iter(client.run(os.getpid).values()))
    earlier = set(client.get_events())

    def loads():
        runs = [
            events
            for topic, events in client.get_events().items()
            if topic.startswith("serrate") and topic not in earlier
        ]
        return [process for events in runs for _, process in events]

    def kill_midway():
        deadline = time.monotonic() + 60
        while (
            not (victim in loads() and Path(f"out/.serrate-{victim}-9999.part").exists())
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)

    # The victim's first task lingers with a file half written, so that its death finds one.
    def linger():
        promptly = serrate.dask._Work.do

        def do(work, samples):
            report = promptly(work, samples)
            Path(work.folder, f".serrate-{os.getpid()}-9999.part").touch()
            time.sleep(60)
            return report

        serrate.dask._Work.do = do

    client.run(lambda: linger() if os.getpid() == victim else None)
    killer = threading.Thread(target=kill_midway)
    killer.start()
    summary = serrate.dask.run(client, model, "in", "out")
    killer.join()
    assert (summary.saved, summary.failed) == (600, {})
    assert contents("out") == contents("expected")
    assert victim in loads() and len(set(loads())) == len(loads()) >= 2


def test_without_dask_the_error_names_the_extra():
    script = "import sys; sys.modules['distributed'] = None; import serrate; print('fine'); import serrate.dask"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout == "fine\n" and "serrate[dask]" in result.stderr
