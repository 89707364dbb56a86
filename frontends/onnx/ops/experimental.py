"""Operators that ONNX had as experiments and dropped. Old files, above all from Core ML, still use them."""

from ....dialects.nn import Graph, Value
from ....tensors import dtypes
from ..node import Node
from ..registry import converter
from .activations import NAMED_ACTIVATIONS
from .normalization import per_channel


def _floats(node: Node) -> Value:
    x = node.input(0)
    node.expect(dtypes.is_float(x.dtype), f"it takes floats, not {x.dtype}")
    return x.widened()


@converter("Affine", "ScaledTanh", "ParametricSoftplus")
def scaled_function(graph: Graph, node: Node) -> Value:
    x, (function, (alpha, beta)) = _floats(node), NAMED_ACTIVATIONS[node.op_type.lower()]
    return function(x, node.real("alpha", alpha), node.real("beta", beta)).cast(node.input(0).dtype)


@converter("ImageScaler", "Scale")
def image_scaler(graph: Graph, node: Node) -> Value:
    x = _floats(node)
    y = x * node.real("scale", 1.0)
    if bias := node.reals("bias", []):
        y = y + per_channel(graph.constant(bias, x.dtype), x)
    return y.cast(node.input(0).dtype)


@converter("Crop")
def crop(graph: Graph, node: Node) -> Value:
    """With a `scale`, which is the height and the width to keep, the right and bottom borders do not count."""
    x, border, kept = node.input(0), node.integers("border"), node.integers("scale", [])
    node.expect(x.rank == 4, f"it takes an image of rank 4, not {x.rank}")
    node.expect(len(border) == 4 and len(kept) in (0, 2), "it needs four borders, and a scale of two sizes or none")
    node.expect(min(border + kept) >= 0, "its border and its scale cannot be negative")
    left, top, right, bottom = border
    for axis, before, after in ((2, top, bottom), (3, left, right)):
        needed = before + (kept[axis - 2] if kept else after)
        graph.require(needed, x.shape[axis], "it needs {0} pixels along an axis that has {1}")
        x = x.slice(axis, before, kept[axis - 2] if kept else x.shape[axis] - needed)
    return x
