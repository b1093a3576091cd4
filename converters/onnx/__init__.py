"""The columns that pass through ONNX."""
