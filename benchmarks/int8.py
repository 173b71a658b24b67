"""Float transformers in int8, against ONNX Runtime's dynamic quantisation and OpenVINO with NNCF.

Each peer quantises the file once, and its result is kept in the cache.
"""

import logging
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import int8_tasks
from benchmarks.cache import CACHE, made_once
from benchmarks.encoder import in_serrate
from benchmarks.hardware import has_bfloat16, multiply_adds
from benchmarks.int8_tasks import COSINE, DIVERGENCE, SCORE_ERROR, Arrays, Task
from benchmarks.measuring import in_fresh_process
from benchmarks.peers import Feed, Peer, first_outputs, import_openvino, in_buckets, runtimes
from benchmarks.race import SERRATE, Contestant, Job, race
from benchmarks.results import ONNX_RUNTIME, OPENVINO, Detail, Findings, Row, Settings, table

# Serrate's results must pass these before it is timed.
ACCEPTED: dict[str, Callable[[float], bool]] = {
    COSINE: lambda cosine: cosine >= 0.995,
    DIVERGENCE: lambda divergence: divergence < 0.05,
    SCORE_ERROR: lambda error: error < 0.1,
}


def _quantise_for_onnx_runtime(path: str, folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    # Its convolution on integers is slower than that on floats.
    quantize_dynamic(path, folder / "model.onnx", op_types_to_quantize=["MatMul"], per_channel=True)


def _quantise_for_openvino(path: str, calibration: list[Feed], folder: Path) -> None:
    openvino = import_openvino()
    import nncf

    nncf.disable_logging()
    samples, kind = nncf.Dataset(calibration), nncf.ModelType.TRANSFORMER
    model = nncf.quantize(openvino.Core().read_model(path), samples, model_type=kind, subset_size=len(calibration))
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def quantised_files(name: str, task: Task) -> dict[str, str]:
    ways: dict[str, tuple[str, str, list[Any]]] = {
        ONNX_RUNTIME: ("onnxruntime", "model.onnx", [_quantise_for_onnx_runtime, task.path]),
        OPENVINO: ("nncf", "model.xml", [_quantise_for_openvino, task.path, task.calibration]),
    }
    files = {}
    for team, (tool, file, call) in ways.items():
        folder = CACHE / "quantised" / f"{name}-{tool}-{version(tool)}"
        files[team] = str(made_once(folder, partial(in_fresh_process, *call)) / file)
    return files


def _one_by_one(peer: Peer, path: str, threads: int, feeds: list[Feed]) -> Job:
    run = first_outputs(peer, path, threads, feeds)
    return lambda: [result[0] for result in run()]


def contestants_for(name: str, task: Task, threads: int) -> list[Contestant]:
    """Each team's first setting is its most exact: one sample at a time, and float32 between the int8 layers."""
    files, feeds = quantised_files(name, task), task.feeds
    found = [Contestant(SERRATE, "map", partial(in_serrate, task.path, threads, feeds, "int8"), task.operations or 1)]
    for between in ["f32", "bf16"] if has_bfloat16() else ["f32"]:
        for size in [1, 4, 8] if "input_ids" in feeds[0] else [1]:
            for team, how, peer in runtimes(len(feeds) // size, threads, between):
                if team == ONNX_RUNTIME and between != "f32":
                    continue
                arguments = peer, files[team], threads, feeds
                job = partial(in_buckets, *arguments, size) if size > 1 else partial(_one_by_one, *arguments)
                found.append(Contestant(team, f"buckets of {size}, {between} between layers, {how}", job))
    return found


def results_of(prepare: Callable[[], Job]) -> Arrays:
    return [np.array(result) for result in prepare()()]


def _check_shape(result: np.ndarray, reference: np.ndarray) -> None:
    """How close the results are is measured on the task."""
    assert result.shape == reference.shape and np.isfinite(result).all(), "a result has another shape, or is not finite"


def _row(name: str, work: str, target: float, settings: Settings) -> Findings:
    task: Task = getattr(int8_tasks, name)()
    contestants = contestants_for(name, task, settings.threads)
    references = in_fresh_process(results_of, partial(in_serrate, task.path, settings.threads, task.feeds))
    figures: dict[str, dict[str, float]] = {}
    for contestant in contestants:
        if contestant.team not in figures:
            figures[contestant.team] = task.measure(in_fresh_process(results_of, contestant.prepare), references)
    for measure, value in figures[SERRATE].items():
        if measure in ACCEPTED and not ACCEPTED[measure](value):
            raise RuntimeError(f"{work}: {measure} is {value}")
    limit = multiply_adds(settings.threads, "int8") if task.operations else []
    yield race(f"{work}, in int8", contestants + limit, settings, {OPENVINO: target}, _check_shape)
    lines = [
        [f"`int8-{name}`", measure, *(f"{own[measure]:.4f}" for own in figures.values())]
        for measure in figures[SERRATE]
    ]
    yield Detail("Agreement with float32", table(["Row", "Measure", *figures], lines, words=2), "int8")


ROWS: dict[str, Row] = {
    f"int8-{name}": partial(_row, name, work, target)
    for name, work, target in [
        ("minilm", "MiniLM, 160 passages", 1.3),
        ("bert", "BERT-base, filling the gaps in 24 passages", 1),
        ("reranker", "A MiniLM reranker, 80 pairs", 1),
        ("gpt2", "GPT-2, 16 passages", 1),
        ("vit", "ViT-Base, 8 photographs", 1),
        ("whisper", "Whisper tiny's encoder, 4 clips", 1),
    ]
}
