"""What all the Python tests share."""

import os
import subprocess
from pathlib import Path

import pytest

# Without this, ONNX Runtime reports on its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where models run unless a test says: cpu or cuda")


def pytest_configure(config):
    """With `--device=cuda`, tests that were written for the CPU test the GPU: the simulated one, or a real one."""
    if config.getoption("device") == "cpu":
        return
    import serrate.backend
    import simulated_gpu

    simulated_gpu.enable()

    class Model(serrate.Model):
        def __init__(self, source, **options):
            super().__init__(source, **{"device": config.getoption("device")} | options)

    serrate.Model = Model
    serrate.backend.Model = lambda source, **options: Model(source, **options | {"device": config.getoption("device")})


@pytest.fixture(scope="session")
def build_folder():
    """The CMake build that holds the package under test."""
    import serrate

    return Path(serrate.__file__).parents[2]


@pytest.fixture
def program(build_folder, tmp_path, monkeypatch):
    """The path of the `serrate` command. The test runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return build_folder / "cli" / "serrate"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """For code that the test did not write: an empty folder to work in, and the process's settings put back after."""
    import serrate.onnxruntime

    monkeypatch.setattr(serrate.onnxruntime._session.defaults, "seed", None)
    monkeypatch.chdir(tmp_path)
    threads = serrate.get_threads()
    yield tmp_path
    serrate.set_threads(threads)


@pytest.fixture
def command(program):
    """Runs `serrate` with these arguments, and checks its exit status."""

    def run(*arguments, status=0, **options):
        result = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8", check=False, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def minilm():
    """The folder that holds all-MiniLM-L6-v2's onnx/model.onnx and tokenizer.json."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).parent
    except OSError as error:
        pytest.skip(f"could not download all-MiniLM-L6-v2: {error}")


def fail_in_ci_if_an_oracle_is_missing(report):
    """`pytest.importorskip` and `minilm` skip on a laptop without a network. In CI that would hide untested code."""
    if report.skipped and os.environ.get("CI") and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        if "could not import" in reason or "could not download" in reason:
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_in_ci_if_an_oracle_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_in_ci_if_an_oracle_is_missing((yield))
