"""What the clients of a language model load: an ONNX folder, and a LiteRT-LM bundle."""
