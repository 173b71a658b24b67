"""all-MiniLM-L6-v2, against ONNX Runtime and OpenVINO."""

from collections.abc import Sequence
from functools import partial

import numpy as np

import serrate as sr
from benchmarks.hardware import multiply_adds
from benchmarks.peers import Feed, in_buckets, runtimes
from benchmarks.race import SERRATE, Contestant, Job, race
from benchmarks.results import ONNX_RUNTIME, Findings, Row, Settings

LAYERS, WIDTH, HIDDEN = 6, 384, 1536


def model_path(file: str = "model.onnx") -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def natural_lengths(count: int) -> list[int]:
    """Log-normal, with median 24 and sigma 0.75."""
    lengths = np.random.default_rng(0).lognormal(np.log(24), 0.75, count)
    return [int(length) for length in lengths.round().clip(1, 512)]


def sentences(lengths: Sequence[int]) -> list[Feed]:
    rng = np.random.default_rng(1)
    rows = [rng.integers(1000, 30000, (1, length)) for length in lengths]
    return [{"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0} for ids in rows]


def operations(lengths: Sequence[int]) -> float:
    """In the matrix products alone, with no padding."""
    return sum(2 * LAYERS * n * (4 * WIDTH * WIDTH + 2 * WIDTH * HIDDEN + 2 * n * WIDTH) for n in lengths)


def mapping(model: sr.Model, samples: list[Feed]) -> Job:
    """Gives the first output. Like the peers' padding, stacking is not timed."""
    batches = {name: sr.stack([sample[name][0] for sample in samples]) for name in samples[0]}
    return lambda: model.map(batches)[model.outputs[0].name]


def in_serrate(path: str, threads: int, samples: list[Feed], precision: str = "float32") -> Job:
    return mapping(sr.Model(path, threads=threads, precision=precision), samples)


def peers_on_texts(
    path: str, texts: list[Feed], sizes: Sequence[int], threads: int, repeats: int = 1, precision: str = "f32"
) -> list[Contestant]:
    return [
        Contestant(team, f"buckets of {size}, {how}", partial(in_buckets, peer, path, threads, texts, size), 1, repeats)
        for size in sizes
        for team, how, peer in runtimes(len(texts) // size, threads, precision)
    ]


def _row(work: str, lengths: list[int], sizes: Sequence[int], target: float, settings: Settings) -> Findings:
    path, threads, texts = model_path(), settings.threads, sentences(lengths)
    repeats = max(1, 1200 // sum(lengths))
    contestants = peers_on_texts(path, texts, sizes, threads, repeats)
    contestants.append(
        Contestant(SERRATE, "map", partial(in_serrate, path, threads, texts), operations(lengths), repeats)
    )
    yield race(f"MiniLM, {work}", contestants + multiply_adds(threads), settings, {ONNX_RUNTIME: target})


BUCKETS = [1, 4, 8, 16]
ROWS: dict[str, Row] = {
    "uneven": partial(_row, "256 sentences of natural lengths", natural_lengths(256), BUCKETS, 1.4),
    "equal": partial(_row, "64 sentences of 32 tokens", [32] * 64, [8, 32], 1.0),
    "sentence": partial(_row, "one sentence of 24 tokens", [24], [1], 1.0),
    "paragraph": partial(_row, "one paragraph of 512 tokens", [512], [1], 1.0),
}
