"""An op's value when compiling: from constants, or from shape arithmetic on open sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import BOOL, F32, HALVES, I32, I64
from ..attributes import TensorType
from . import elementwise as ew
from .blocks import DequantizeBlocksOp
from .constants import ConstantOp, SizesOp, constant_array
from .movement import ConcatOp, PadOp
from .op import Fault, NNOp, type_of
from .reductions import MatmulOp, ReduceOp
from .windows import FilterOp, PoolOp

GROWTH_LIMIT = 1 << 18  # elements by which a folded result may outgrow its operands
GROWN_LIMIT = 1 << 26  # elements in a folded result that is larger than each operand
WORK_LIMIT = 1 << 31  # multiply-adds in a folded product or window
NARROW_LIMIT = 1 << 16  # elements from which weights are worth keeping in 16 bits
SYMBOLIC_LIMIT = 64  # elements in a tensor of size expressions
LONGEST_FORMULA = 240  # characters in a size expression; past that, the run computes it step by step


def run_op(op: NNOp, operands: Sequence[Any], parameters: dict[str, Any]) -> list[Any]:
    """`evaluate`, with each tensor result in its declared element type."""
    with np.errstate(all="ignore"):
        values = op.evaluate(*operands, **parameters)
        values = values if isinstance(values, tuple) else (values,)
        return [
            np.asarray(value).astype(kind.dtype, copy=False) if isinstance(kind, TensorType) else value
            for value, kind in zip(values, op.result_types, strict=True)
        ]


def known_sizes(value: SSAValue) -> np.ndarray | None:
    """The elements as an object array of sizes, if the value is a small tensor of known integers or booleans."""
    if isinstance(owner := value.owner, SizesOp):
        return object_array(owner.values, owner.shape)
    array = constant_array(value)
    if array is not None and array.dtype.kind in "iub" and array.size <= SYMBOLIC_LIMIT:
        return object_array([int(item) for item in array.flat], array.shape)
    return None


def object_array(values: Sequence[Size], shape: Sequence[int]) -> np.ndarray:
    array = np.empty(len(values), object)
    array[:] = values
    return array.reshape(shape)


def sizes_op(values: np.ndarray, dtype: np.dtype) -> ConstantOp | SizesOp:
    items = values.ravel().tolist()
    if sizes.is_static(items):
        return ConstantOp(np.array([item % 2**64 for item in items], np.uint64).astype(dtype).reshape(values.shape))
    return SizesOp(values=items, shape=values.shape, dtype=dtype)


def expands_weights(op: NNOp) -> bool:
    """Whether the op widens a narrow matrix. Whether to fold that depends on what uses it."""
    if not isinstance(op, ew.CastOp):
        return isinstance(op, DequantizeBlocksOp)
    kind = type_of(op.input)
    return kind.dtype in HALVES and op.to == F32 and kind.rank == 2 and sizes.at_most(NARROW_LIMIT, kind.count)


def fold(op: NNOp) -> list[ConstantOp | SizesOp] | None:
    """Ops to stand for each result, or None. Faults are left for the run, which may never reach them."""
    types = [kind for kind in op.result_types if isinstance(kind, TensorType) and sizes.is_static(kind.shape)]
    if isinstance(op, SizesOp) or len(types) != len(op.results) or op.defined_symbols():
        return None
    if not all(isinstance(operand.owner, ConstantOp | SizesOp) for operand in op.operands):
        return None
    parameters = op.parameters
    if not sizes.is_static(list(parameters.values())):
        return None
    arrays = [array for operand in op.operands if (array := constant_array(operand)) is not None]
    count = sum(sizes.static(kind.count for kind in types))
    try:
        if len(arrays) < len(op.operands):
            values = _fold_symbolic(op) if len(types) == 1 and count <= SYMBOLIC_LIMIT else None
            if values is None or not all(_is_manageable(size, types[0].dtype) for size in values.flat):
                return None
            return [sizes_op(values, types[0].dtype)]
        if not _is_affordable(op, count, arrays):
            return None
        return [ConstantOp(array) for array in run_op(op, arrays, parameters)]
    except (Fault, MemoryError):
        return None


def _is_affordable(op: NNOp, count: int, arrays: Sequence[np.ndarray]) -> bool:
    """A few bytes of a file must not cost the compiler gigabytes or minutes."""
    given = [array.size for array in arrays]
    if count > GROWTH_LIMIT + 2 * sum(given) or count > max([GROWN_LIMIT, *given]):
        return False
    if isinstance(op, MatmulOp):
        return count * arrays[0].shape[-1] <= WORK_LIMIT
    if not isinstance(op, FilterOp | PoolOp | PadOp):
        return True
    # These are evaluated on a padded copy, one position of the window at a time.
    window = arrays[1].shape[:-1] if isinstance(op, FilterOp) else getattr(op, "window", None) or ()
    pads = [0] if isinstance(op.pads, str) else [sum(map(abs, pair)) for pair in sizes.substitute(op.pads, {})]
    step = max((1, *getattr(op, "strides", ()), *getattr(op, "dilations", ())))
    only_grows = isinstance(op, PadOp) and all(min(pair) >= 0 for pair in sizes.substitute(op.pads, {}))
    return only_grows or (max([step, *pads]) <= 64 and math.prod(window) * max(count, given[0], 1 << 16) <= WORK_LIMIT)


def _is_manageable(size: Size, dtype: np.dtype) -> bool:
    """Sizes do not wrap around as the tensor's integers would, so they must stay well inside the type."""
    bound = 1 << (31 if dtype == I32 else 63 if isinstance(size, int) else 48)
    return len(str(size)) <= LONGEST_FORMULA and all(-bound <= n < bound for n in sizes.terms_of(size).values())


class _NotSymbolic(Exception):
    pass


def _where(safe: Callable[[Size, Size], bool], rule: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    def guarded(a: Size, b: Size) -> Size:
        if not safe(a, b):
            raise _NotSymbolic
        return rule(a, b)

    return guarded


def _truncating_div(a: Size, b: Size) -> Size:
    return sizes.maximum(a, 0) // b - (0 if sizes.at_most(1 - b, a) else sizes.maximum(-a, 0) // b)


def _positive_divisor(a: Size, b: Size) -> bool:
    """An open divisor may be zero, which the run must report, unless it is a factor of the dividend."""
    return sizes.at_most(1, b) or (isinstance(b, sizes.Expr) and sizes.at_most(0, b) and a % b == 0)


_INTEGER_RULES: dict[type, Callable[..., Any]] = {
    ew.AddOp: operator.add,
    ew.SubOp: operator.sub,
    ew.MulOp: operator.mul,
    ew.NegOp: operator.neg,
    ew.AbsOp: lambda a: sizes.maximum(a, -a),
    ew.DivOp: _where(_positive_divisor, _truncating_div),
    ew.ModOp: _where(_positive_divisor, sizes.mod),
    ew.RemOp: _where(_positive_divisor, lambda a, b: a - b * _truncating_div(a, b)),
    ew.MinOp: sizes.minimum,
    ew.MaxOp: sizes.maximum,
    ew.EqualOp: sizes.is_equal,
    ew.LessOp: sizes.is_less,
    ew.LessEqualOp: lambda a, b: 1 - sizes.is_less(b, a),
    ew.SelectOp: sizes.choose,
}
_BOOLEAN_RULES: dict[type, Callable[..., Size]] = _INTEGER_RULES | {
    ew.NotOp: lambda a: 1 - a,
    ew.AndOp: sizes.minimum,
    ew.OrOp: sizes.maximum,
}
_REDUCERS = {"add": operator.add, "mul": operator.mul, "min": sizes.minimum, "max": sizes.maximum}


def _fold_symbolic(op: NNOp) -> np.ndarray | None:
    operands: list[Any] = [known_sizes(operand) for operand in op.operands]
    kind = op.result_types[0]
    if any(operand is None for operand in operands) or not isinstance(kind, TensorType):
        return None
    open_values = (operand for operand in op.operands if isinstance(operand.owner, SizesOp))
    if any(type_of(value).dtype not in (I32, I64, BOOL) for value in (*open_values, *op.results)):
        return None  # a size may well wrap around in a narrower type
    if isinstance(op, ConcatOp):
        return np.concatenate(operands, op.axis)
    if op.MOVES_DATA:
        indices = [constant_array(operand) for operand in op.operands[1:]]
        return None if any(i is None for i in indices) else op.evaluate(operands[0], *indices, **op.parameters)
    if isinstance(op, ReduceOp) and operands[0].size:
        values = operands[0]
        for axis in op.axes:
            values = np.frompyfunc(_REDUCERS[op.kind], 2, 1).reduce(values, axis, keepdims=True)
        return values
    rule = (_BOOLEAN_RULES if kind.dtype == BOOL else _INTEGER_RULES).get(type(op))
    if isinstance(op, ew.CastOp):  # open sizes are taken to fit in 32 bits
        rule = (lambda a: 1 - sizes.is_equal(a, 0)) if kind.dtype == BOOL else (lambda a: a)
    if rule is None:
        return None
    try:
        return object_array([rule(*items) for items in np.broadcast(*operands)], sizes.static(kind.shape))
    except _NotSymbolic:
        return None
