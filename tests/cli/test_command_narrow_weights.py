"""`serrate convert` and weights of narrow types."""

from pathlib import Path

import onnx

from quantized_blocks import small_models


def test_converting_writes_them_back_as_they_were(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source in small_models():
        original = onnx.load_from_string(source)
        if original.graph.node[0].domain:
            continue
        Path("in.onnx").write_bytes(source)
        command("convert", "in.onnx", "-o", "out.onnx")
        assert list(onnx.load("out.onnx").graph.initializer) == list(original.graph.initializer)
        Path("out.onnx").unlink()
