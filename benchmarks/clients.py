"""Libraries that import onnxruntime, from end to end: as they are, and after `serrate.onnxruntime.install()`.

Each function imports its library itself, so it needs a process of its own. None of them reaches the network.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import serrate.onnxruntime
from benchmarks.race import SERRATE, Contestant, Job, race, within
from benchmarks.results import ONNX_RUNTIME, Findings, Row, Settings

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def sentences(count: int) -> list[str]:
    lines = (Path(__file__).parents[1] / "examples/sentences.tsv").read_text(encoding="utf-8").splitlines()
    return [line.partition("\t")[2] for line in lines[:count]]


def fastembed(model: Path, threads: int, count: int) -> Job:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), dim=384)
    embedder = TextEmbedding(MINILM, threads=threads, cuda=False, specific_model_path=str(model.parents[1]))
    texts = sentences(count)
    return lambda: list(embedder.embed(texts))


def rapidocr(model: Path, threads: int, count: int) -> Job:
    """Gives the corners of the lines on a page, and their characters."""
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (800, 736), "white")
    for line, text in enumerate(sentences(count)):
        ImageDraw.Draw(page).text((20, 20 + 56 * line), text[:60], "black", font_size=26)
    reader = RapidOCR(params={"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": threads})

    def job() -> list[Any]:
        found = reader(np.asarray(page))
        return [found.boxes, [ord(character) for character in "\n".join(found.txts)]]

    return job


def silero_vad(model: Path, threads: int, count: int) -> Job:
    """Gives the chance of speech for each 512 samples. It always computes on one thread."""
    import torch
    from silero_vad import load_silero_vad

    seconds = np.arange(16000 * count) / 16000
    pitch = 2 * np.pi * (130 * seconds + 4 * np.sin(5 * seconds))
    vowels = sum(np.sin(k * pitch) / (1 + (k - 5) ** 2 / 4) for k in range(1, 20)) * np.sin(4 * seconds).clip(0)
    audio, detector = torch.from_numpy(0.1 * vowels).float(), load_silero_vad(onnx=True)
    return lambda: [detector.audio_forward(audio, 16000)]


def piper(model: Path, threads: int, count: int) -> Job:
    """Without noise, so that the sound repeats."""
    import onnxruntime
    from piper import PiperVoice, SynthesisConfig

    voice, options = PiperVoice.load(model), onnxruntime.SessionOptions()
    # It has no setting for threads.
    options.intra_op_num_threads = threads
    voice.session = onnxruntime.InferenceSession(str(model), options)
    text, config = " ".join(sentences(count)), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(text, config)]


@dataclass(frozen=True)
class Client:
    start: Callable[[Path, int, int], Job]
    work: str
    count: int
    tolerance: float
    # The repository on the hub and its files, the model first. The others have theirs in their packages.
    files: tuple[str, ...] = ()

    def fetch(self) -> Path:
        from huggingface_hub import hf_hub_download

        paths = [hf_hub_download(self.files[0], name) for name in self.files[1:]]
        return Path(paths[0] if paths else "")


CLIENTS = {
    "fastembed": Client(
        fastembed,
        "fastembed, {} sentences",
        240,
        1e-4,
        (MINILM, "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"),
    ),
    "rapidocr": Client(rapidocr, "RapidOCR, a page of {} lines", 12, 0.5),
    "silero_vad": Client(silero_vad, "silero-vad, {} seconds of sound", 60, 1e-3),
    "piper": Client(piper, "piper, {} sentences", 4, 5e-3, ("rhasspy/piper-voices", VOICE, f"{VOICE}.json")),
}


def prepare(name: str, model: Path, threads: int, count: int, installing: dict[str, Any] | None) -> Job:
    """`installing` has the arguments of `install`, or is None for ONNX Runtime."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
    if installing is not None:
        serrate.onnxruntime.install(**installing)
    return CLIENTS[name].start(model, threads, count)


def _row(name: str, settings: Settings) -> Findings:
    client = CLIENTS[name]
    start = partial(prepare, name, client.fetch(), settings.threads, client.count)
    contestants = [
        Contestant(ONNX_RUNTIME, "as it is", partial(start, None)),
        Contestant(SERRATE, "install(unpad=True)", partial(start, {"unpad": True})),
    ]
    yield race(client.work.format(client.count), contestants, settings, check=within(client.tolerance))


ROWS: dict[str, Row] = {name: partial(_row, name) for name in CLIENTS}
