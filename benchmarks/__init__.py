"""Serrate against its peers. `make bench` runs every row; `make bench ARGS=--help` says how to choose."""

import os

# Without this, ONNX Runtime reports on its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
