"""Runs the zoo's files in each release of ONNX Runtime and of LiteRT."""
