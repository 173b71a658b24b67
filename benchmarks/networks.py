"""Convolutional networks in PyTorch, and their exports, for the benchmarks and the tests."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cache import CACHE


@dataclass(frozen=True)
class Network:
    build: Callable[[], Any]
    # The input that the exporters trace. All its axes but the channels stay open.
    example: tuple[int, ...]


def _tissue() -> Any:
    """The layers of Brainchop's MeshNet for grey and white matter."""
    from torch import nn

    layers = []
    for index, dilation in enumerate([1, 2, 4, 8, 16, 8, 4, 2, 1]):
        layer = nn.Conv3d(5 if index else 1, 5, 3, padding=dilation, dilation=dilation)
        nn.init.kaiming_normal_(layer.weight)  # The default would let the signal fade, and hide a wrong result.
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv3d(5, 3, 1))


def _monai(name: str, **settings: Any) -> Callable[[], Any]:
    def build() -> Any:
        import monai
        import torch

        network = getattr(monai.networks.nets, name)(spatial_dims=3, in_channels=1, out_channels=3, **settings)
        for parameter in network.parameters():  # Fresh norms are 1 and 0, and would hide a lost one.
            if parameter.ndim == 1:
                parameter.data += 0.1 * torch.randn_like(parameter)
        return network

    return build


def _resnet(pretrained: bool) -> Callable[[], Any]:
    def build() -> Any:
        import transformers

        kind = transformers.ResNetForImageClassification
        if pretrained:
            network = kind.from_pretrained("microsoft/resnet-50")
        else:
            network = kind(transformers.ResNetConfig(embedding_size=16, hidden_sizes=[64, 136], depths=[2, 1]))
        network.register_forward_hook(lambda _module, _inputs, result: result.logits)
        return network

    return build


def _mobilenet() -> Any:
    import torch
    import transformers

    config = transformers.MobileNetV2Config(depth_multiplier=0.1, expand_ratio=2, finegrained_output=False)
    network = transformers.MobileNetV2ForImageClassification(config)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):  # The default would let the signal fade.
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    network.register_forward_hook(lambda _module, _inputs, result: result.logits)
    return network


_STAGES = {"kernel_size": [3, 3, 3], "strides": [1, 2, 2], "upsample_kernel_size": [2, 2], "filters": [8, 12, 16]}
# As nnU-Net plans them for a patch of 64³.
_FULL_STAGES = {"kernel_size": [3] * 5, "strides": [1, 2, 2, 2, 2], "upsample_kernel_size": [2] * 4}

NETWORKS = {
    "dynunet": Network(_monai("DynUNet", **_FULL_STAGES), (2, 1, 32, 32, 48)),
    "resnet": Network(_resnet(pretrained=True), (2, 3, 224, 192)),
    "segresnet": Network(_monai("SegResNet", init_filters=16), (2, 1, 16, 24, 32)),
    "small_dynunet": Network(_monai("DynUNet", **_STAGES, res_block=True, trans_bias=True), (2, 1, 8, 12, 16)),
    "small_mobilenet": Network(_mobilenet, (2, 3, 40, 48)),
    "small_resnet": Network(_resnet(pretrained=False), (2, 3, 40, 48)),
    "small_segresnet": Network(_monai("SegResNet", blocks_down=(1, 1), blocks_up=(1,)), (2, 1, 8, 12, 16)),
    "small_unet": Network(_monai("UNet", channels=(4, 16, 24), strides=(2, 2), num_res_units=1), (2, 1, 8, 12, 16)),
    "swinunetr": Network(_monai("SwinUNETR", feature_size=12), (2, 1, 64, 64, 64)),
    "tissue": Network(_tissue, (2, 1, 8, 12, 16)),
    "unet": Network(
        _monai("UNet", channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2), (2, 1, 32, 48, 64)
    ),
}


def in_pytorch(name: str) -> Any:
    """With the same weights each time."""
    import torch

    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return NETWORKS[name].build().eval().requires_grad_(False)


def export(name: str, path: Path, dynamo: bool = False) -> Path:
    """Its input is "x" and its output "y"."""
    import torch

    example = torch.zeros(NETWORKS[name].example)
    axes = {0: "batch", **dict(enumerate(["depth", "height", "width"][5 - example.ndim :], 2))}
    how: dict[str, Any] = {"dynamic_axes": {"x": axes}, "opset_version": 17}
    if dynamo:
        how = {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO)], "external_data": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            in_pytorch(name),
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamo=dynamo,
            verbose=False,
            **how,
        )
    return path


def cached_export(name: str, dynamo: bool = False) -> Path:
    path = CACHE / "exports" / f"{name}-{'dynamo' if dynamo else 'traced'}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(name, path.with_suffix(f".{os.getpid()}.onnx"), dynamo).rename(path)
    return path
