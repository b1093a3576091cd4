"""ONNX files, written with the `onnx` package's messages."""
