"""Pretrained transformers for images, text and speech, and the quantised MiniLM, against ONNX Runtime and OpenVINO."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from benchmarks.corpus.agreement import tolerance, within_distance
from benchmarks.encoder import in_serrate, model_path, natural_lengths, peers_on_texts, sentences
from benchmarks.hardware import multiply_adds
from benchmarks.measuring import in_fresh_process
from benchmarks.peers import Feed, Peer, first_outputs, runtimes
from benchmarks.race import SERRATE, Contestant, Job, race, within
from benchmarks.results import Findings, Row, Settings
from benchmarks.transformer_exports import ARCHITECTURES, build, pretrained_export


def _alone(peer: Peer, path: str, threads: int, feed: Feed) -> Job:
    run = first_outputs(peer, path, threads, [feed])
    return lambda: run()[0]


def _contestants(path: str, feeds: list[Feed], threads: int, operations: float = 1) -> list[Contestant]:
    ours = Contestant(SERRATE, "map", partial(in_serrate, path, threads, feeds), operations)
    if len(feeds) > 1:
        return [*peers_on_texts(path, feeds, [1, 4], threads), ours]
    peers = runtimes(1, threads)
    return [*(Contestant(team, how, partial(_alone, peer, path, threads, feeds[0])) for team, how, peer in peers), ours]


def _operations(name: str, feeds: list[Feed]) -> float:
    """In the matrix products and convolutions as they are written, with no use made of a causal mask."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    network = build(name, pretrained=True, attention="eager").requires_grad_(False)
    with FlopCounterMode(display=False) as counter:
        for feed in feeds:
            network(*map(torch.from_numpy, feed.values()))
    return float(counter.get_total_flops())


def _exported(name: str, work: str, sizes: Sequence[Sequence[int]], settings: Settings) -> Findings:
    from huggingface_hub import hf_hub_download

    architecture = ARCHITECTURES[name]
    config = SimpleNamespace(**json.loads(Path(hf_hub_download(architecture.repository, "config.json")).read_text()))
    feeds = [architecture.feed(config, 1, *size) for size in sizes]
    path = str(pretrained_export(name, "dynamo"))
    operations = 1 if settings.against else in_fresh_process(_operations, name, feeds)
    contestants = _contestants(path, feeds, settings.threads, operations)
    yield race(work, contestants + multiply_adds(settings.threads), settings, check=within(2e-2))


def _quantised(work: str, lengths: Sequence[int], settings: Settings) -> Findings:
    path, texts = model_path("model_quantized.onnx"), sentences(lengths)
    contestants = _contestants(path, texts, settings.threads)
    # One rounding that tips the other way grows to the size of the quantisation's own error.
    limit = in_fresh_process(tolerance, Path(path), sentences([24, 64, 128, 256] * 2))
    yield race(work, contestants, settings, check=within_distance(limit))


ROWS: dict[str, Row] = {
    "quantised": partial(_quantised, "MiniLM in int8, 256 sentences", natural_lengths(256)),
    "quantised-one": partial(_quantised, "MiniLM in int8, one paragraph of 256 tokens", [256]),
    "gpt2": partial(_exported, "gpt2", "GPT-2, one prompt of 512 tokens", [(512,)]),
    "prompts": partial(_exported, "gpt2", "GPT-2, 16 prompts of natural lengths", [(n,) for n in natural_lengths(16)]),
    "vit": partial(_exported, "vit", "ViT-Base, one image of 224×224", [(224, 224)]),
    "detr": partial(_exported, "detr", "DETR, one image of 480×640", [(480, 640)]),
    "whisper": partial(_exported, "whisper", "Whisper tiny's encoder, 30 seconds", [()]),
    "wav2vec2": partial(_exported, "wav2vec2", "wav2vec2 base, 5 seconds", [(80000,)]),
}
