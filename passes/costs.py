"""Estimates that hold for every target: the arithmetic of an op, and likely values for open sizes."""

from xdsl.ir import Operation

from ..dialects import loop, nn, simd
from ..dialects.base import shapes_of
from ..symbolic import sizes
from ..symbolic.sizes import Size

_TYPICAL_SIZE = 256
LONG_SEQUENCE = 128  # tokens; stands for an open length where Winograd's inner product is weighed or tiled
_INSTRUCTIONS = {"mul_high": 4, "div": 4, "sqrt": 6, "mod": 30, "rem": 30, "pow": 40}
_INSTRUCTIONS |= {"exp": 14, "expm1": 18, "sigmoid": 18, "tanh": 18, "erf": 20, "log": 22, "log1p": 32}
_INSTRUCTIONS |= dict.fromkeys(["sin", "cos", "tan", "atan", "atan2", "asin", "acos"], 60)


def instructions_for(function: str) -> int:
    return _INSTRUCTIONS.get(function, 1)


def instructions_of(op: Operation) -> int:
    """For one run of an op in a map's body. A contraction's arithmetic is counted at its `loop.yield`."""
    if isinstance(op, simd.ComputeOp):
        return _INSTRUCTIONS.get(op.FUNCTION, 1)
    if isinstance(op, loop.YieldOp) and isinstance(contraction := op.parent_op(), loop.ContractOp):
        if contraction.form != loop.PLAIN:  # each pair, and the additions or the conversion between them
            return len(op.operands) // 2 + 1
        conversions = sum(dtype != contraction.result.type.dtype for dtype in contraction.stored_types)
        return 1 + conversions + bool(contraction.offset)
    return int(isinstance(op, simd.AccumulateOp | simd.PackOp))


def estimate(size: Size, typical: int = _TYPICAL_SIZE) -> int:
    """The size, with a guess for each symbol."""
    if isinstance(size, int):
        return max(0, size)
    return max(0, sizes.substitute(size, dict.fromkeys(size.symbols, typical)))


def multiply_adds(op: Operation) -> Size:
    match op:
        case nn.MatmulOp():
            return op.result.type.count * op.lhs.type.shape[-1]  # pyright: ignore[reportAttributeAccessIssue]
        case nn.FilterOp():
            x, weights, y = shapes_of([op.input, op.weights, op.result])
            return sizes.product((y if isinstance(op, nn.ConvOp) else x)[:-1]) * sizes.product(weights)
    return 0
