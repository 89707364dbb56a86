"""Writes a module of `nn` ops as an ONNX model."""

from . import composites, elementwise, idioms, movement, reductions, sequences
from .model import checked_opset, data_beside, is_too_large, to_model, write_model
