"""Formulas that the importers spell out, and that ONNX has one operator for. Runtimes fuse only such operators."""

import math
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.exported import node
from ...dialects.nn import Value
from ...symbolic import sizes
from ...tensors.dtypes import F32
from .reductions import normalized, reduced
from .writers import writes


def _parts(x: Value, kind: type) -> list[Value]:
    """The operands of the op that gives `x`, if it is of this kind and nothing else needs it."""
    op: Any = x.ssa.owner
    return [x.graph.wrap(operand) for operand in op.operands] if isinstance(op, kind) and x.ssa.has_one_use() else []


def _number(x: Value) -> float | None:
    return x.array.item() if x.array is not None and x.array.size == 1 else None


def _split(x: Value, kind: type) -> tuple[Value, float] | None:
    """`y` and `c` of `x = kind(y, c)`, for a number `c`."""
    parts = _parts(x, kind)
    number = _number(parts[1]) if parts and parts[0].type == x.type else None
    return None if number is None else (parts[0], number)


def _without(x: Value, kind: type, number: float) -> Value | None:
    found = _split(x, kind)
    return found[0] if found and found[1] == np.float32(number) else None


def _applies(op: nn.ElementwiseOp, x: Value) -> bool:
    return x.dtype == F32 and x.type == op.result.type


@writes(nn.MaxOp, first=True)
def relu(op: nn.MaxOp, opset: int, x: Value, low: Value) -> Value | None:
    return node("Relu", x.type, x) if _applies(op, x) and _number(low) == 0 else None


@writes(nn.MinOp, first=True)
def clip(op: nn.MinOp, opset: int, x: Value, bound: Value) -> Value | None:
    if not _applies(op, x) or (high := _number(bound)) is None or not (floored := _split(x, nn.MaxOp)):
        return None
    y, low = floored
    if (low, high) == (0, 1) and (shifted := _split(y, nn.AddOp)) and (scaled := _split(shifted[0], nn.MulOp)):
        return node("HardSigmoid", x.type, scaled[0], alpha=scaled[1], beta=shifted[1])
    return node("Clip", x.type, y, x.graph.constant(low, F32), bound.reshape([])) if low <= high else None


@writes(nn.SelectOp, first=True)
def leaky(op: nn.SelectOp, opset: int, condition: Value, below: Value, x: Value) -> Value | None:
    test = _parts(condition, nn.LessOp)
    if not _applies(op, x) or not test or test[0].ssa is not x.ssa or _number(test[1]) != 0:
        return None
    scaled, factor = _split(below, nn.MulOp) or (below, 1.0)
    if (inner := _parts(scaled, nn.Expm1Op)) and inner[0].ssa is x.ssa:
        return node("Elu", x.type, x, alpha=factor)
    if scaled.ssa is x.ssa:
        return node("LeakyRelu", x.type, x, alpha=factor)
    factors = _parts(below, nn.MulOp)
    return node("PRelu", x.type, *factors) if factors and factors[0].ssa is x.ssa else None


@writes(nn.MulOp, first=True)
def gelu(op: nn.MulOp, opset: int, half: Value, gate: Value) -> Value | None:
    """x * 0.5 * (erf(x * sqrt(0.5)) + 1)"""
    if opset < 20 or not _applies(op, half):
        return None
    x, curve = _without(half, nn.MulOp, 0.5), _without(gate, nn.AddOp, 1)
    if x is None or curve is None or not (inner := _parts(curve, nn.ErfOp)):
        return None
    same = _without(inner[0], nn.MulOp, math.sqrt(0.5))
    return node("Gelu", x.type, x) if same is not None and same.ssa is x.ssa else None


@writes(nn.DivOp, nn.MulOp, first=True)
def mean(op: nn.BinaryOp, opset: int, total: Value, by: Value) -> Value | None:
    inner: Any = total.ssa.owner
    shaped = _parts(total, nn.ReshapeOp)
    inner, parts = (
        (shaped[0].ssa.owner, _parts(shaped[0], nn.ReduceOp)) if shaped else (inner, _parts(total, nn.ReduceOp))
    )
    if not _applies(op, total) or not parts or inner.kind != "add" or not inner.axes:
        return None
    x = parts[0]
    count, open_count = sizes.product(x.shape[axis] for axis in inner.axes), _parts(by, nn.CastOp)
    if isinstance(count, int):
        is_mean = count > 0 and _number(by) == np.float32(count if isinstance(op, nn.DivOp) else 1 / count)
    else:
        known = open_count[0].known_sizes if open_count and isinstance(op, nn.DivOp) else None
        is_mean = known is not None and known.ravel().tolist() == [count]
    if not is_mean:
        return None
    is_image = inner.axes == tuple(range(2, x.rank)) and x.rank == 4
    return node("GlobalAveragePool", inner.result.type, x) if is_image else reduced("ReduceMean", opset, inner, x)


@writes(nn.AddOp, nn.MulOp, first=True)
def scaled_normalization(op: nn.BinaryOp, opset: int, x: Value, last: Value) -> Value | None:
    """normalize(x) * scale + bias"""
    terms = [*_parts(x, nn.MulOp), last] if isinstance(op, nn.AddOp) else [x, last]
    if not _applies(op, x) or len(terms) < 2 or not (source := _parts(terms[0], nn.NormalizeOp)):
        return None
    inner: Any = terms[0].ssa.owner
    shape = x.shape[x.rank - len(inner.axes) :]
    fits = source[0].type == x.type and all(term.shape == shape for term in terms[1:])
    return normalized(inner, opset, *source, *terms[1:]) if fits and (inner.center or len(terms) == 2) else None


@writes(nn.ReshapeOp, first=True)
def pick(op: nn.ReshapeOp, opset: int, x: Value) -> Value | None:
    """One position along an axis, which is dropped."""
    if not (source := _parts(x, nn.SliceOp)) or x.dtype != F32:
        return None
    cut: Any = x.ssa.owner
    changed = [
        at for at, size in enumerate(source[0].shape) if (cut.starts[at], cut.steps[at], x.shape[at]) != (0, 1, size)
    ]
    if len(changed) != 1 or x.shape[axis := changed[0]] != 1 or op.shape != (*x.shape[:axis], *x.shape[axis + 1 :]):
        return None
    return node("Gather", op.result.type, source[0], x.graph.sizes(cut.starts[axis]), axis=axis)


@writes(nn.ReshapeOp, first=True)
def upsample(op: nn.ReshapeOp, opset: int, x: Value) -> Value | None:
    """[n, c, h, w] → [n, c, h, 1, w, 1] → [n, c, h, a, w, b] → [n, c, h * a, w * b]"""
    apart = _parts(x, nn.BroadcastOp)
    if not apart or x.dtype != F32 or len(op.shape) != 4 or not x.rank == apart[0].rank == 6:
        return None
    (*outer, height, a, width, b), source = x.shape, apart[0]
    if not (isinstance(a, int) and isinstance(b, int)) or source.shape != (*outer, height, 1, width, 1):
        return None
    if op.shape != (*outer, height * a, width * b):
        return None
    image = next(iter(_parts(source, nn.ReshapeOp)), source).reshape([*outer, height, width])
    how = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return node("Resize", op.result.type, image, None, x.graph.constant([1, 1, a, b], F32), **how)
