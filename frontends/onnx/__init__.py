"""The ONNX importer. `converter` and `Node` are what a converter for a custom operator needs."""

from .importer import import_onnx
from .node import Node
from .registry import converter

__all__ = ["Node", "converter", "import_onnx"]
