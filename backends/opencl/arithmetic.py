"""The OpenCL C for each `simd` function. Where the language means something else, a helper spells the meaning out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...errors import UnsupportedError
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, F32, I32, U32
from .source import HIDDEN_ZERO, Helpers, Kind, lane_of

_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_RENAMED = {"abs": "fabs", "round": "rint", "rem": "fmod"}
# The helper's name, the device's own result `r`, and one Newton step from there.
_REFINED = {"div": ("divide", "a / b", "fma(-r, b, a) / b"), "sqrt": ("root", "sqrt(a)", "fma(-r, r, a) / (r + r)")}
# For float32 and float64, the magnitude from which the function rounds to its limit. A driver may stay a few ulp short
# of that or overshoot it, and a formula such as x * (1 + tanh(x)) multiplies the difference by x.
_SATURATED_FROM = {"tanh": (9.02, 19.07), "erf": (3.92, 5.93), "expm1": (17.33, 37.43)}


def compute(helpers: Helpers, function: str, operands: Sequence[str], kind: Kind, result: Kind) -> str:
    """`kind` is that of the last operand. The operands are names or literals, all of its width."""
    a, b = operands[0], operands[-1]
    if function == "select":
        return f"{_as_condition(a, kind)} ? {operands[1]} : {b}"
    if function == "fma":  # not C's `fma`, which some devices emulate, nor `mad`, which may have any precision
        return _call(helpers, "multiply_add", operands, kind, "#pragma OPENCL FP_CONTRACT ON", "return a * b + c;")
    if function == "cast":
        return _cast(helpers, a, kind, result)
    if function == "bitcast":
        return a if str(kind) == str(result) else f"as_{result}({a})"
    if kind.dtype == BOOL:
        return _boolean(function, a, b, "!" if kind.width == 1 else "~")
    if function in _COMPARISONS:
        return _as_boolean(f"{a} {_COMPARISONS[function]} {b}", kind)
    return (_float if dtypes.is_float(kind.dtype) else _integer)(helpers, function, operands, kind)


def _call(helpers: Helpers, name: str, operands: Sequence[str], kind: Kind, *lines: str) -> str:
    parameters = [f"{kind} {letter}" for letter in "abc"[: len(operands)]]
    return f"{helpers.define(f'{name}_{kind}', kind, parameters, *lines)}({', '.join(operands)})"


def _as_boolean(comparison: str, kind: Kind) -> str:
    return comparison if kind.width == 1 or kind.dtype.itemsize == 4 else kind.of(I32).converted(comparison)


def _as_condition(boolean: str, kind: Kind) -> str:
    """`?:` on vectors needs a condition whose elements are as wide as those that it chooses between."""
    if kind.width == 1 or kind.dtype == BOOL or kind.dtype.itemsize == 4:
        return boolean
    return kind.of(f"i{kind.dtype.itemsize}").converted(boolean)


def _boolean(function: str, a: str, b: str, negation: str) -> str:
    return {
        "not": f"{negation}{a}",
        "equal": f"{a} == {b}",
        "less": f"{negation}{a} & {b}",
        "less_equal": f"{negation}{a} | {b}",
        "xor": f"{a} ^ {b}",
    }.get(function) or f"{a} {'&' if function in ('and', 'min', 'mul') else '|'} {b}"


def _float(helpers: Helpers, function: str, operands: Sequence[str], kind: Kind) -> str:
    zero, one = kind.number(0), kind.number(1)
    if function in _REFINED and kind.dtype == F32:
        name, rough, correction = _REFINED[function]
        lines = [
            f"const {kind} r = {rough};",
            "#ifdef LOOSE_ROUNDING  // the device's own result may be a few ulp off, which one Newton step repairs",
            f"const {kind} better = r + {correction};",
            f"return isfinite(better) && r != {zero} ? better : r;",
            "#else",
            "return r;",
            "#endif",
        ]
        return _call(helpers, name, operands, kind, *lines)
    if function in _OPERATORS:
        return f" {_OPERATORS[function]} ".join(operands)
    if function == "neg":
        return f"-{operands[0]}"
    if function in ("min", "max"):
        line = f"return a {'<' if function == 'min' else '>'} b || a != a ? a : b;"
        return _call(helpers, function, operands, kind, line)
    if function == "sign":
        return _call(helpers, "sign", operands, kind, f"return a < {zero} ? -{one} : a > {zero} ? {one} : a + {zero};")
    if function in _SATURATED_FROM:
        edge = kind.number(_SATURATED_FROM[function][kind.dtype != F32])
        if function == "expm1":
            saturated = f"a < -{edge} || r < -{one} ? -{one}"
        else:
            saturated = f"fabs(a) > {edge} || fabs(r) > {one} ? copysign({one}, a)"
        return _call(helpers, function, operands, kind, f"const {kind} r = {function}(a);", f"return {saturated} : r;")
    name = _RENAMED.get(function, function)
    if kind.width > 1 and (function in ("rem", "sin", "cos", "tan") or (function == "pow" and kind.dtype != F32)):
        # In PoCL's vector versions, a large operand can make its lane or the others wrong. The scalar ones are right.
        arguments = (", ".join(lane_of(letter, lane) for letter in "ab"[: len(operands)]) for lane in range(kind.width))
        lanes = ", ".join(f"{name}({argument})" for argument in arguments)
        return _call(helpers, function, operands, kind, f"return ({kind})({lanes});")
    if function == "mod":
        moved = f"(rest < {zero}) != (b < {zero}) ? rest + b : rest"
        rest = _float(helpers, "rem", ["a", "b"], kind)
        lines = [f"const {kind} rest = {rest};", f"return rest == {zero} ? copysign({zero}, b) : {moved};"]
        return _call(helpers, "mod", operands, kind, *lines)
    return f"{name}({', '.join(operands)})"


def _wrapping(operator: str, a: str, b: str, kind: Kind) -> str:
    """In unsigned arithmetic, since an overflow is undefined otherwise. C promotes a narrow scalar to int."""
    unsigned = kind.of(U32 if kind.width == 1 and kind.dtype.itemsize < 4 else dtypes.unsigned_like(kind.dtype))
    if unsigned == kind:
        return f"{a} {operator} {b}"
    if kind.width == 1:
        return f"({kind})(({unsigned}){a} {operator} ({unsigned}){b})"
    return f"as_{kind}(as_{unsigned}({a}) {operator} as_{unsigned}({b}))"


def _integer(helpers: Helpers, function: str, operands: Sequence[str], kind: Kind) -> str:
    a, b, signed, bits = operands[0], operands[-1], dtypes.is_signed(kind.dtype), 8 * kind.dtype.itemsize
    zero, one = kind.number(0), kind.number(1)
    if function in ("add", "sub", "mul"):
        return _wrapping(_OPERATORS[function], a, b, kind)
    if function in ("and", "or", "xor"):
        return f"{a} {_OPERATORS[function]} {b}"
    if function in ("min", "max"):
        return f"{function}({a}, {b})"
    if function == "mul_high":
        return f"mul_hi({a}, {b})"
    if function == "not":  # Intel's driver for CPUs loses the `~` of `~max(max(a, b), 0)`
        return f"{a} ^ {kind.filled(f'({Kind(kind.dtype)})~(long){HIDDEN_ZERO}')}"
    if function == "neg":
        return _wrapping("-", zero, a, kind)
    if function == "abs":
        return f"{a} < {zero} ? {_wrapping('-', zero, a, kind)} : {a}" if signed else a
    if function == "sign":
        return f"clamp({a}, {kind.number(-signed)}, {one})"
    if function in ("shl", "shr"):
        shifted = _wrapping("<<", "a", "b", kind) if function == "shl" else "a >> b"
        out = f"a >> {kind.number(bits - 1)}" if function == "shr" and signed else zero
        inside = f"b >= {zero} && " * signed + f"b < {kind.number(bits)}"
        return _call(helpers, function, operands, kind, f"return {inside} ? {shifted} : {out};")
    if function not in ("div", "rem", "mod"):
        raise UnsupportedError(f"OpenCL has no simd.{function} of integers", f"use nn.{function}, which is spelled out")
    minus_one = kind.number(-1) if signed else zero
    lines = [f"const {kind} safe = b == {zero} || b == {minus_one} ? {one} : b;  // these two could trap"]
    if function == "div":
        lines.append(f"return b == {minus_one} ? {_wrapping('-', zero, 'a', kind)} : a / safe;")
    elif function == "mod" and signed:
        lines += [f"const {kind} rest = a % safe;", f"return rest != {zero} && (rest ^ b) < {zero} ? rest + b : rest;"]
    else:
        lines.append("return a % safe;")
    return _call(helpers, function, operands, kind, *lines)


def _cast(helpers: Helpers, a: str, kind: Kind, result: Kind) -> str:
    if result == kind:
        return a
    if result.dtype == BOOL:
        return _as_boolean(f"{a} != {kind.number(0)}", kind)
    if kind.dtype == BOOL:
        return result.converted(a if kind.width == 1 else f"-{a}")
    if not dtypes.is_float(kind.dtype) or dtypes.is_float(result.dtype):
        return result.converted(a)
    # Drivers differ in what convert_T_sat makes of NaN and of the first number that is too large.
    low, high = dtypes.extremes(result.dtype)
    top = kind.dtype.type(high)
    top = float(top if int(top) <= high else np.nextafter(top, -math.inf))
    inside = f"clamp(a != a ? {kind.number(0)} : a, {kind.number(low)}, {kind.number(top)})"
    lines = [f"const {result} whole = {result.converted(inside)};", "return whole;"]
    if top != high:
        above = _as_condition(f"({_as_boolean(f'a > {kind.number(top)}', kind)})", result)
        lines[1] = f"return {above} ? {result.number(high)} : whole;"
    return f"{helpers.define(f'{kind}_to_{result}', result, [f'{kind} a'], *lines)}({a})"
