"""Compares the outputs of a compiled model with those of the interpreter, ONNX Runtime or LiteRT."""
