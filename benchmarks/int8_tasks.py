"""Pretrained transformers with real inputs, and for each a measure of how well another precision does its task."""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.encoder import model_path, operations
from benchmarks.peers import Feed
from benchmarks.transformer_exports import architecture_of, pretrained_export

Arrays = Sequence[np.ndarray]
# From the results and those in float32, one for each sample, to named figures.
Measure = Callable[[Arrays, Arrays], dict[str, float]]

COSINE, DIVERGENCE, SCORE_ERROR = "Least cosine", "Mean KL divergence", "Mean error of a score"
PHOTOGRAPHS = "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png coins.png camera.png retina.jpg"
OTHER_PHOTOGRAPHS = "brick.png clock_motion.png grass.png horse.png ihc.png motorcycle_right.png page.png moon.png"


@dataclass(frozen=True)
class Task:
    path: str
    feeds: list[Feed]
    # Other samples of the same kind, for the peer that needs them.
    calibration: list[Feed]
    measure: Measure
    # In the products, where they have been counted.
    operations: float | None = None


def passages(count: int, seed: int = 0) -> list[str]:
    """Each is one to six of the example sentences, on one topic."""
    lines = (Path(__file__).parents[1] / "examples" / "sentences.tsv").read_text().splitlines()
    topics: dict[str, list[str]] = {}
    for key, sentence in (line.split("\t") for line in lines):
        topics.setdefault(key.partition("-")[0], []).append(sentence)
    rng, lists = np.random.default_rng(seed), list(topics.values())
    return [" ".join(rng.choice(lists[k % len(lists)], rng.integers(1, 7), replace=False)) for k in range(count)]


def _tokenizer(repository: str) -> Any:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    return tokenizer


def _encoded(repository: str, texts: Sequence[Any], has_types: bool = True) -> list[Feed]:
    fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
    fields |= {"token_type_ids": "type_ids"} if has_types else {}
    encodings = _tokenizer(repository).encode_batch(texts)
    return [{name: np.array([getattr(each, field)]) for name, field in fields.items()} for each in encodings]


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def _embeddings(results: Arrays, references: Arrays) -> dict[str, float]:
    return {COSINE: min(_cosine(a.mean(0), b.mean(0)) for a, b in zip(results, references, strict=True))}


def _predictions(results: Arrays, references: Arrays) -> dict[str, float]:
    """For logits along the last axis."""
    from scipy.special import log_softmax

    ours, true = (log_softmax(np.vstack(logits), -1) for logits in (results, references))
    return {
        DIVERGENCE: float((np.exp(true) * (true - ours)).sum(-1).mean()),
        "Same first choice": float((ours.argmax(-1) == true.argmax(-1)).mean()),
    }


def minilm() -> Task:
    feeds = _encoded("Xenova/all-MiniLM-L6-v2", passages(160) + passages(64, seed=1))
    count = operations([feed["input_ids"].size for feed in feeds[:160]])
    return Task(model_path(), feeds[:160], feeds[160:], _embeddings, count)


def bert() -> Task:
    """It fills in every seventh token."""
    repository = architecture_of("bert").repository
    feeds, hidden = _encoded(repository, passages(24) + passages(32, seed=1)), slice(2, -1, 7)
    mask = _tokenizer(repository).token_to_id("[MASK]")
    for feed in feeds:
        feed["input_ids"][0, hidden] = mask

    def measure(results: Arrays, references: Arrays) -> dict[str, float]:
        return _predictions([each[hidden] for each in results], [each[hidden] for each in references])

    return Task(str(pretrained_export("bert", "torchscript")), feeds[:24], feeds[24:], measure)


def reranker() -> Task:
    """It orders 16 passages for each question."""
    questions = [
        "why did my bread not rise",
        "when should I plant bulbs",
        "how can I sleep better",
        "what makes a program slow",
        "how to save money for a house",
        "is a storm coming",
        "how do I learn the piano",
    ]
    pairs = [(question, text) for seed, question in enumerate(questions) for text in passages(16, seed)]
    feeds = _encoded(architecture_of("reranker").repository, pairs)

    def measure(results: Arrays, references: Arrays) -> dict[str, float]:
        ours, true = (np.reshape(scores, (-1, 16)) for scores in (results, references))
        first, second = np.triu_indices(16, 1)
        same = (ours[:, first] > ours[:, second]) == (true[:, first] > true[:, second])
        return {SCORE_ERROR: float(np.abs(ours - true).mean()), "Pairs in the same order": float(same.mean())}

    return Task(str(pretrained_export("reranker", "torchscript")), feeds[:80], feeds[80:], measure)


def gpt2() -> Task:
    feeds = _encoded(architecture_of("gpt2").repository, passages(16) + passages(32, seed=1), has_types=False)

    def measure(results: Arrays, references: Arrays) -> dict[str, float]:
        from scipy.special import log_softmax

        def surprise(logits: Arrays) -> float:
            following = np.hstack([feed["input_ids"][0, 1:] for feed in feeds[: len(logits)]])
            chances = log_softmax(np.vstack([each[:-1] for each in logits]), -1)
            return float(-chances[np.arange(len(following)), following].mean())

        ratio = float(np.exp(surprise(results) - surprise(references)))
        return _predictions(results, references) | {"Perplexity over float32's": ratio}

    return Task(str(pretrained_export("gpt2", "dynamo")), feeds[:16], feeds[16:], measure)


def vit() -> Task:
    import skimage
    from PIL import Image

    def pixels(name: str) -> Feed:
        image = Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB").resize((224, 224))
        return {"pixel_values": np.ascontiguousarray(np.asarray(image, "f").transpose(2, 0, 1)[None] / 127.5 - 1)}

    feeds, calibration = ([pixels(name) for name in names.split()] for names in (PHOTOGRAPHS, OTHER_PHOTOGRAPHS))
    return Task(str(pretrained_export("vit", "dynamo")), feeds, calibration, _predictions)


def _spoken(text: str) -> np.ndarray:
    """At 16 kHz."""
    from scipy import signal
    from scipy.io import wavfile

    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        subprocess.run(["espeak-ng", "-s", "150", "-w", file.name, text], check=True)
        rate, samples = wavfile.read(file.name)
    return np.asarray(signal.resample_poly(samples / 2**15, 16000, rate))


def whisper() -> Task:
    """The float32 decoder reads the encoder's result, and predicts each token of what was said."""
    import torch
    import transformers

    repository = architecture_of("whisper").repository
    texts = [text for text in passages(32) if 200 < len(text) < 380][:8]
    spectrogram = transformers.WhisperFeatureExtractor()
    feeds = [dict(spectrogram(_spoken(text), sampling_rate=16000, return_tensors="np")) for text in texts]
    feeds = [{"input_features": np.ascontiguousarray(feed["input_features"])} for feed in feeds]
    network = transformers.WhisperForConditionalGeneration.from_pretrained(repository).requires_grad_(False)
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> "
    transcripts = _tokenizer(repository).encode_batch([start + text for text in texts], add_special_tokens=False)

    def decode(states: np.ndarray, said: Any) -> np.ndarray:
        found = network(encoder_outputs=(torch.tensor(states[None]),), decoder_input_ids=torch.tensor([said.ids]))
        return np.asarray(found.logits[0, 3:])

    def measure(results: Arrays, references: Arrays) -> dict[str, float]:
        return _predictions(list(map(decode, results, transcripts)), list(map(decode, references, transcripts)))

    return Task(str(pretrained_export("whisper", "dynamo")), feeds[:4], feeds[4:], measure)
