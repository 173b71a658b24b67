"""Real ONNX files of many kinds, each against ONNX Runtime. They are fetched or made, and kept in the cache."""
