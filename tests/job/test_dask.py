"""`serrate.dask.run` on a cluster of two local processes, against the command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import dicom_files
import serrate as sr
from graphs import Graph

distributed = pytest.importorskip("distributed")
import serrate.dask  # noqa: E402

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@pytest.fixture(scope="module")
def client():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL) as cluster, cluster.get_client() as own:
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
    """Hidden files too. The lines of the ledger come in the order in which tasks finish."""
    files = {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    return {name: set(data.splitlines()) if name.endswith(".jsonl") else data for name, data in files.items()}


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


def test_workers_multiply_in_int8(client, command):
    g, rng = Graph(), np.random.default_rng(0)
    Path("m.onnx").write_bytes(g.file(y=g.MatMul(g.input("x", ["b", "n", 40]), rng.standard_normal((40, 50), "f"))))
    os.mkdir("in")
    for length in range(1, 5):
        np.save(f"in/{length}.npy", rng.standard_normal((length, 40), "f"))
    command("run", "m.onnx", "in", "-o", "expected", "--precision", "int8")
    command("run", "m.onnx", "in", "-o", "plain")
    serrate.dask.run(client, "m.onnx", "in", "out", precision="int8")
    assert contents("out") == contents("expected") and contents("out")["4.npy"] != contents("plain")["4.npy"]


def test_names_that_are_not_plain_text_travel_whole_and_are_logged_escaped(client, program, caplog):
    model = softmax_samples(1)
    os.rename("in/0.npy", "in/good\udce9.npy")
    Path("in/bad\udce9\x1b.npy").touch()
    summary = serrate.dask.run(client, model, "in", "out")
    assert ([path.name for path in Path("out").glob("*.npy")], list(summary.failed)) == (
        ["good\udce9.npy"],
        [os.path.abspath("in/bad\udce9\x1b.npy")],
    )
    assert r"bad\xe9\x1b.npy" in caplog.text


def test_the_options_are_the_command_s_flags(client, command):
    model = save_model(
        "(float[b, 2, i, j, k] x) => (float[b, 2, i, j, k] y, float[b, 2, i, j, k] z)", "y = Neg(x) z = Relu(x)"
    )
    os.mkdir("in")
    for k, name in enumerate(["a_t1", "a_t2", "b_t1", "b_t2"]):
        values = np.random.default_rng(k).random((1, 9, 8, 7), "f")
        sr.save(f"in/{name}.nii", sr.asarray(values, affine=np.diag([-1.0, 2, 1, 1])))
    flags = "--channels _t1,_t2 --orient RAS --spacing 1.5,1,1 --normalize --outputs y --window 4 --overlap 0.5"
    command("run", model, "in", "-o", "expected", *flags.split(), "--argmax", "--preview")
    options = {"channels": ["_t1", "_t2"], "orient": "RAS", "spacing": np.array([1.5, 1, 1]), "normalize": True}
    options |= {"outputs": ["y"], "window": 4, "overlap": 0.5, "argmax": True, "preview": True, "size": None}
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
        ({"precision": "half"}, ValueError, '"float32", "bfloat16" or "int8"'),
        ({"outputs": "z"}, ValueError, '"z"'),
        ({"spacing": (1, 2)}, ValueError, "spacing"),
    ],
)
def test_wrong_options_are_refused_before_any_work(client, program, options, error, message):
    with pytest.raises(error, match=message):
        serrate.dask.run(client, softmax_samples(1), "in", "out", **options)
    assert not os.path.exists("out")


def test_the_ledger_protects_the_user_s_files_as_under_the_command(client, command):
    model = softmax_samples(6)
    command("run", model, "in", "-o", "out")
    Path("out/0.npy").write_text("drawn by hand")
    summary = serrate.dask.run(client, model, "in", "out", resume=True)
    assert (summary.saved, summary.skipped) == (0, 5) and "--overwrite" in summary.failed[os.path.abspath("in/0.npy")]
    assert serrate.dask.run(client, model, "in", "out", resume=True, overwrite=True) == sr.Summary(saved=1, skipped=5)


@pytest.mark.parametrize(
    ("sizes", "lengths"),
    [
        ([1] * 40 + [100] * 8, [1] * 8 + [3] * 13 + [1]),
        ([0] * 64, [4] * 16),
        ([1] * 25600, [256] * 100),
        ([8 << 20] * 1000, [2] * 500),
    ],
    ids=["uneven", "empty", "many", "large"],
)
def test_tasks_are_small_and_the_largest_samples_come_first(sizes, lengths):
    tasks = list(serrate.dask._tasks(list(zip(sizes, sizes, strict=True)), threads=2))
    assert [len(task) for task in tasks] == lengths
    assert [size for task in tasks for size in task] == sorted(sizes, reverse=True)


# Each worker runs this when it starts. It dies whenever it meets 4.npy, and the first time that it meets 8.npy. Tasks
# take a moment, so that others are under way when it does.
DEADLY = """
import os, pathlib, signal, time
import serrate.dask

def do(work, samples, promptly=serrate.dask._Work.do):
    names = [sample[0] for sample in samples]
    time.sleep(0.05)
    unlucky = pathlib.Path(work.folder).with_name("unlucky")
    if "4.npy" in names or ("8.npy" in names and not unlucky.exists()):
        if "8.npy" in names:
            unlucky.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return promptly(work, samples)

serrate.dask._Work.do = do
"""


def test_of_the_samples_on_a_dying_worker_only_the_guilty_one_fails(command):
    model = softmax_samples(60)
    command("run", model, "in", "-o", "expected")
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=3, preload=[DEADLY], **LOCAL) as cluster,
        cluster.get_client() as own,
    ):
        summary = serrate.dask.run(own, model, "in", "out")
    assert (summary.saved, list(summary.failed)) == (59, [os.path.abspath("in/4.npy")])
    assert contents("expected").keys() - contents("out").keys() == {"4.npy"}
    assert "saved 1 result in out, 59 skipped" in command("run", model, "in", "-o", "out", "--resume").stderr
    assert contents("out") == contents("expected")


def test_without_dask_the_error_names_the_extra():
    script = "import sys; sys.modules['distributed'] = None; import serrate; print('fine'); import serrate.dask"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout == "fine\n" and "serrate[dask]" in result.stderr


def test_dicom_series_get_the_command_s_results(client, command):
    model = save_model("(float[b, c, i, j, k] x) => (float[b, c, i, j, k] y)", "y = Neg(x)")
    dicom_files.write("in/Quibble/t1")
    sr.save("in/Quibble/t2.nii", sr.load(dicom_files.write("in/Quibble/t3")))
    for folder, flags in {"apart": {}, "joined": {"channels": "t1,t2,t3"}}.items():
        command("run", model, "in", "-o", f"{folder}_expected", *[f"--{key}={value}" for key, value in flags.items()])
        assert serrate.dask.run(client, model, "in", folder, **flags) == sr.Summary(saved=1 if flags else 3)
        assert contents(folder) == contents(f"{folder}_expected")
