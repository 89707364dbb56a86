"""ONNX Runtime's Python interface, on top of a `Model`."""

from .inference import InferenceSession

__all__ = ["InferenceSession"]
