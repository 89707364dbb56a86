"""The TFLite importer. `converter` registers a function for an operator, and `Node` is what that function is given."""

from .importer import import_tflite
from .node import Node
from .registry import converter

__all__ = ["Node", "converter", "import_tflite"]
