"""The table from `simd` functions to `arith` and `math` ops. Where those leave a result open, a guard pins it down."""

from collections.abc import Callable
from typing import Any

from xdsl.dialects import arith, math
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition

from ...dialects.simd import refuse_narrow
from ...errors import UnsupportedError
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, DType
from .builder import Builder, scalar_type


@irdl_op_definition
class RemfOp(arith.FloatingPointLikeBinaryOperation):
    """xDSL lacks it."""

    name = "arith.remf"


_FLOAT_ONLY = (
    "Floor Ceil Sqrt Exp ExpM1 Log Log1p Erf Sin Sinh Asin Asinh Cos Cosh Acos Acosh Tan Tanh Atan Atanh Atan2"
)
# The op for floats, for signed integers, and for unsigned ones and booleans.
_OPS: dict[str, tuple[Any, Any, Any]] = {
    **{name.lower(): (getattr(math, f"{name}Op"), None, None) for name in _FLOAT_ONLY.split()},
    "round": (math.RoundEvenOp, None, None),
    "pow": (math.PowFOp, None, None),
    "neg": (arith.NegfOp, None, None),
    "abs": (math.AbsFOp, None, None),
    "add": (arith.AddfOp, arith.AddiOp, arith.AddiOp),
    "sub": (arith.SubfOp, arith.SubiOp, arith.SubiOp),
    "mul": (arith.MulfOp, arith.MuliOp, arith.MuliOp),
    "div": (arith.DivfOp, None, None),
    "rem": (RemfOp, None, None),
    "min": (arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp),
    "max": (arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp),
    "and": (None, arith.AndIOp, arith.AndIOp),
    "or": (None, arith.OrIOp, arith.OrIOp),
    "xor": (None, arith.XOrIOp, arith.XOrIOp),
}
_PREDICATES = {"equal": ("oeq", "eq", "eq"), "less": ("olt", "slt", "ult"), "less_equal": ("ole", "sle", "ule")}


class Arithmetic:
    """Computes on scalars of one type. A plain number stands for a constant of that type."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder, self.dtype = builder, dtype
        self.is_float, self.is_signed = dtypes.is_float(dtype), dtypes.is_signed(dtype)
        self.column = 0 if self.is_float else 1 if self.is_signed else 2

    def lifted(self, value: Any) -> SSAValue:
        return value if isinstance(value, SSAValue) else self.builder.constant(value, self.dtype)

    def __call__(self, function: str, *operands: Any) -> SSAValue:
        values = [self.lifted(operand) for operand in operands]
        if function in _PREDICATES:
            compare: Any = arith.CmpfOp if self.is_float else arith.CmpiOp
            return self.builder.add(compare(*values, _PREDICATES[function][self.column]))
        if kind := _OPS.get(function, (None,) * 3)[self.column]:
            return self.builder.add(kind(*values))
        if function not in _FORMULAS:
            raise UnsupportedError(f"there is no standard op for simd.{function} on {dtypes.NAMES[self.dtype]}")
        return _FORMULAS[function](self, *values)

    def select(self, condition: SSAValue, a: Any, b: Any) -> SSAValue:
        return self.builder.add(arith.SelectOp(condition, self.lifted(a), self.lifted(b)))

    def bitcast(self, x: SSAValue, to: DType) -> SSAValue:
        return x if x.type == scalar_type(to) else self.builder.add(arith.BitcastOp(x, scalar_type(to)))

    def cast(self, x: SSAValue, to: DType) -> SSAValue:
        add, kind, bits = self.builder.add, scalar_type(to), scalar_type(self.dtype).bitwidth
        if to == BOOL and self.dtype != BOOL:
            return Arithmetic(self.builder, BOOL)("not", self("equal", x, 0))
        if x.type == kind:
            return x
        if dtypes.is_float(to) and self.is_float:
            return add((arith.ExtFOp if kind.bitwidth > bits else arith.TruncFOp)(x, kind))
        if dtypes.is_float(to):
            return add((arith.SIToFPOp if self.is_signed else arith.UIToFPOp)(x, kind))
        if not self.is_float:
            widen = arith.ExtSIOp if self.is_signed else arith.ExtUIOp
            return add((widen if kind.bitwidth > bits else arith.TruncIOp)(x, kind))
        (low, high), result = dtypes.extremes(to), Arithmetic(self.builder, to)
        below, above = self("less_equal", x, float(low)), self("less_equal", float(high), x)
        inside = self.select(self("less", float(low), x), self.select(above, 0, x), 0)
        whole = add((arith.FPToSIOp if result.is_signed else arith.FPToUIOp)(inside, kind))
        return result.select(above, high, result.select(below, low, whole))


def _sign(of: Arithmetic, x: SSAValue) -> SSAValue:
    rest = of.select(of("less", x, 0), -1, x) if of.is_float or of.is_signed else x
    return of.select(of("less", 0, x), 1, rest)


def _sigmoid(of: Arithmetic, x: SSAValue) -> SSAValue:
    small = of("exp", of("neg", of("abs", x)))
    return of("div", of.select(of("less", x, 0), small, 1), of("add", small, 1))


def _divided(of: Arithmetic, a: SSAValue, b: SSAValue, remainder: bool) -> SSAValue:
    """A processor traps on a divisor of zero, and on the lowest integer divided by -1."""
    b = of.select(of("equal", b, 0), 1, b)
    if not of.is_signed:
        return of.builder.add((arith.RemUIOp if remainder else arith.DivUIOp)(a, b))
    flips = of("equal", b, -1)
    result = of.builder.add((arith.RemSIOp if remainder else arith.DivSIOp)(a, of.select(flips, 1, b)))
    return result if remainder else of.select(flips, of("neg", result), result)


def _modulo(of: Arithmetic, a: SSAValue, b: SSAValue) -> SSAValue:
    rest = of("rem", a, b)
    differs = Arithmetic(of.builder, BOOL)("xor", of("less", rest, 0), of("less", b, 0))
    return of.select(of("equal", rest, 0), rest, of.select(differs, of("add", rest, b), rest))


def _shifted(of: Arithmetic, x: SSAValue, count: SSAValue, left: bool) -> SSAValue:
    unsigned, last = Arithmetic(of.builder, dtypes.unsigned_like(of.dtype)), 8 * of.dtype.itemsize - 1
    kind = arith.ShLIOp if left else arith.ShRSIOp if of.is_signed else arith.ShRUIOp
    result = of.builder.add(kind(x, unsigned("min", count, last)))
    return result if kind is arith.ShRSIOp else of.select(unsigned("less", last, count), 0, result)


def _upper_product(of: Arithmetic, a: SSAValue, b: SSAValue) -> SSAValue:
    of.builder.add(op := (arith.MulSIExtendedOp if of.is_signed else arith.MulUIExtendedOp)(a, b))
    return op.results[1]


_FORMULAS: dict[str, Callable[..., SSAValue]] = {
    "neg": lambda of, x: of("sub", 0, x),
    "abs": lambda of, x: of("max", x, of("neg", x)) if of.is_signed else x,  # math-to-libm refuses math.absi
    "not": lambda of, x: of("xor", x, -1),
    "sign": _sign,
    "sigmoid": _sigmoid,
    "div": lambda of, a, b: _divided(of, a, b, remainder=False),
    "rem": lambda of, a, b: _divided(of, a, b, remainder=True),
    "mod": _modulo,
    "shl": lambda of, x, count: _shifted(of, x, count, left=True),
    "shr": lambda of, x, count: _shifted(of, x, count, left=False),
    "mul_high": _upper_product,
    "select": Arithmetic.select,
}


def compute(builder: Builder, function: str, source: DType, result: DType, *operands: SSAValue) -> SSAValue:
    refuse_narrow(function, source, result)
    of = Arithmetic(builder, source)
    if function in ("cast", "bitcast"):
        return (of.cast if function == "cast" else of.bitcast)(operands[0], result)
    return of(function, *operands)
