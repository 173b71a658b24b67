"""Transformers from the hub, or tiny random ones of the same architectures, as PyTorch's exporters write them.

The tests and the benchmarks share these, and the files in the cache.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cache import CACHE, made_once

Feed = dict[str, np.ndarray]
EXPORTERS = ["torchscript", "dynamo"]
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Architecture:
    repository: str
    # The class in transformers.
    kind: str
    # Makes inputs from the configuration, a batch size and the other open lengths.
    feed: Callable[..., Feed]
    example: tuple[int, ...]
    # The open axes of each input, besides the batch.
    axes: dict[str, dict[int, str]]
    outputs: list[str]
    # Makes a tiny configuration from the module transformers.
    tiny: Callable[[Any], Any]
    options: dict[str, Any]


def _noise(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _tokens(config: Any, batch: int, length: int) -> Feed:
    """Later samples of a batch are padded."""
    mask = np.arange(length) < np.maximum(length - 2 * np.arange(batch), 1)[:, None]
    return {"input_ids": rng.integers(0, config.vocab_size, (batch, length)), "attention_mask": mask.astype(np.int64)}


def _pixels(_: Any, batch: int, height: int, width: int) -> Feed:
    return {"pixel_values": _noise(batch, 3, height, width)}


def _spectrogram(config: Any, batch: int) -> Feed:
    return {"input_features": _noise(batch, config.num_mel_bins, 2 * config.max_source_positions)}


def _layers(*sides: str) -> dict[str, int]:
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 40}
    return {"d_model": 32} | {f"{side}_{name}": size for side in sides for name, size in sizes.items()}


_ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 40}
_IMAGE_AXES = {"pixel_values": {2: "height", 3: "width"}}
_TEXT_AXES = {"input_ids": {1: "length"}, "attention_mask": {1: "length"}}

ARCHITECTURES = {
    "vit": Architecture(
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        _pixels,
        (2, 96, 128),
        _IMAGE_AXES,
        ["logits"],
        lambda hub: hub.ViTConfig(image_size=64, **_ENCODER),
        {"interpolate_pos_encoding": True},
    ),
    "gpt2": Architecture(
        "openai-community/gpt2",
        "GPT2LMHeadModel",
        _tokens,
        (2, 7),
        _TEXT_AXES,
        ["logits"],
        lambda hub: hub.GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0),
        {"use_cache": False},
    ),
    "whisper": Architecture(
        "openai/whisper-tiny",
        "WhisperModel",
        _spectrogram,
        (2,),
        {"input_features": {}},
        ["last_hidden_state"],
        lambda hub: hub.WhisperConfig(max_source_positions=70, num_mel_bins=8, **_layers("encoder", "decoder")),
        {},
    ),
    "wav2vec2": Architecture(
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        lambda _, batch, length: {"input_values": _noise(batch, length)},
        (2, 4000),
        {"input_values": {1: "length"}},
        ["logits"],
        lambda hub: hub.Wav2Vec2Config(conv_dim=[8] * 7, num_conv_pos_embedding_groups=4, **_ENCODER),
        {},
    ),
    "detr": Architecture(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        _pixels,
        (2, 96, 128),
        _IMAGE_AXES,
        ["logits", "pred_boxes"],
        lambda hub: hub.DetrConfig(
            backbone_config=hub.ResNetConfig(
                embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1, 1, 1, 1], out_features=["stage4"]
            ),
            num_queries=5,
            **_layers("encoder", "decoder"),
        ),
        {},
    ),
}


def _bert(repository: str, kind: str) -> Architecture:
    def feed(config: Any, batch: int, length: int) -> Feed:
        return _tokens(config, batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}

    axes = _TEXT_AXES | {"token_type_ids": {1: "length"}}
    return Architecture(repository, kind, feed, (2, 7), axes, ["logits"], lambda hub: hub.BertConfig(**_ENCODER), {})


# Only the benchmarks use these.
_TEXT_ENCODERS = {
    "bert": _bert("google-bert/bert-base-uncased", "BertForMaskedLM"),
    "reranker": _bert("cross-encoder/ms-marco-MiniLM-L6-v2", "BertForSequenceClassification"),
}


def architecture_of(name: str) -> Architecture:
    return (ARCHITECTURES | _TEXT_ENCODERS)[name]


def build(name: str, pretrained: bool, attention: str | None = None) -> Any:
    """A module that takes the inputs in order and gives the outputs in order. It has `config`."""
    import torch
    import transformers

    architecture = architecture_of(name)
    kind = getattr(transformers, architecture.kind)
    torch.manual_seed(0)
    if pretrained:
        body = kind.from_pretrained(architecture.repository, attn_implementation=attention)
    else:
        body = kind._from_config(architecture.tiny(transformers), attn_implementation=attention)
        for parameter in body.parameters():  # Fresh biases are zero, and would hide a lost one.
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(module: Any, *inputs: Any) -> tuple[Any, ...]:
        results = module.body(**dict(zip(architecture.axes, inputs, strict=True)), **architecture.options)
        return tuple(results[output] for output in architecture.outputs)

    module = type("Exported", (torch.nn.Module,), {"forward": forward})()
    module.body, module.config = body.encoder if name == "whisper" else body, body.config
    return module.eval()


def export(name: str, module: Any, exporter: str, path: Path, opset: int = 18) -> Path:
    import torch

    architecture = architecture_of(name)
    example = tuple(map(torch.from_numpy, architecture.feed(module.config, *architecture.example).values()))
    axes = {key: {0: "batch", **others} for key, others in architecture.axes.items()}
    how = {"dynamic_shapes": (tuple(axes.values()),)} if exporter == "dynamo" else {"dynamic_axes": axes}
    names = {"input_names": list(axes), "output_names": architecture.outputs}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module, example, path, dynamo=exporter == "dynamo", opset_version=opset, verbose=False, **names, **how
        )
    return path


def pretrained_export(name: str, exporter: str) -> Path:
    """The file in the cache, which is exported on first use."""

    def write(folder: Path) -> None:
        export(name, build(name, pretrained=True), exporter, folder / "model.onnx")

    return made_once(CACHE / "exports" / f"{name}-{exporter}", write) / "model.onnx"
