"""ONNX's node tests as files, for Python and C++ alike.

The onnx package takes seconds to compute them, so they are cached. Run as a program, it prints their folder.
"""

import json
import os
import tempfile
import warnings
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

# Why each counted test that fails does so, by a pattern of its name. docs/operators.md lists them.
FAILURES = {
    r"test_dft_inverse(_opset19)?": "It expects float32's rounding error of 2e-7 where the exact result is 0",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts places beyond the padding, which ONNX Runtime and PyTorch leave out"
    ),
    r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": (
        "It expects 0 for a float that is out of range. The standard leaves that open, and we wrap as ONNX Runtime does"
    ),
}


def write_case(case, folder):
    """`model.onnx`, `tolerances.json`, and `input_0.pb`, `output_0.pb` and so on for the ports that are tensors."""
    folder.mkdir()
    onnx.save(case.model, folder / "model.onnx")
    (folder / "tolerances.json").write_text(json.dumps([case.rtol, case.atol]))
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    for kind, ports, values in [("input", graph.input, inputs), ("output", graph.output, outputs)]:
        for index, (port, value) in enumerate(zip(ports, values, strict=False)):
            if port.type.HasField("tensor_type"):
                tensor = value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(value)
                onnx.save_tensor(tensor, folder / f"{kind}_{index}.pb")


def root():
    cache = Path(os.environ.get("SERRATE_CACHE", Path.home() / ".cache/serrate"))
    folder = cache / f"node-models-{onnx.__version__}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=cache))
        with warnings.catch_warnings(action="ignore"):
            for case in load_model_tests(kind="node"):
                write_case(case, draft / case.name)
        draft.rename(folder)
    return folder


def folders():
    return sorted(root().iterdir())


if __name__ == "__main__":
    print(root())
