"""Models that PyTorch exports for the corpus. Those that are not from the hub have seeded weights."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpus.sources import Maker

VOCABULARY, WIDTH = 30522, 128


def _export(module: Any, example: dict[str, np.ndarray], axes: dict[int, str], path: Path) -> None:
    import torch

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=["y"],
            dynamic_axes=dict.fromkeys(example, axes),
            opset_version=17,
            dynamo=False,
        )


def torchvision(name: str) -> Maker:
    def make(path: Path) -> None:
        import torch
        from torchvision.models import get_model

        torch.manual_seed(0)
        network = get_model(name)
        # Without statistics of real values in its batch norms, the signal would fade and hide a wrong result.
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        with torch.no_grad():
            network(torch.rand(4, 3, 224, 224))
        _export(network, {"x": np.zeros((1, 3, 224, 224), np.float32)}, {0: "batch"}, path)

    return make


def tagger(kind: str) -> Maker:
    """Two bidirectional layers of `torch.nn.LSTM` or `GRU` over tokens."""

    def make(path: Path) -> None:
        import torch

        def forward(module: Any, ids: Any) -> Any:
            return module.tags(module.layers(module.words(ids))[0])

        torch.manual_seed(0)
        module = type("Tagger", (torch.nn.Module,), {"forward": forward})()
        module.words, module.tags = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(2 * WIDTH, 17)
        module.layers = getattr(torch.nn, kind)(WIDTH, WIDTH, 2, batch_first=True, bidirectional=True)
        _export(module, {"input_ids": np.zeros((1, 9), np.int64)}, {0: "batch", 1: "length"}, path)

    return make


def cell_in_loop(path: Path) -> None:
    """A gated cell that TorchScript writes as a Loop over the steps."""
    import torch

    class Steps(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.from_input, self.from_state = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, 3 * WIDTH)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            state, states = torch.zeros_like(x[:, 0]), []
            for step in range(x.size(1)):
                a, b = self.from_input(x[:, step]).chunk(3, 1), self.from_state(state).chunk(3, 1)
                reset, update = torch.sigmoid(a[0] + b[0]), torch.sigmoid(a[1] + b[1])
                state = (1 - update) * torch.tanh(a[2] + reset * b[2]) + update * state
                states.append(state)
            return torch.stack(states, 1)

    torch.manual_seed(0)
    _export(torch.jit.script(Steps()), {"x": np.zeros((1, 9, WIDTH), np.float32)}, {0: "batch", 1: "length"}, path)
