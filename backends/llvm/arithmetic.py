"""The instructions for each `simd` function, on one scalar or one vector."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from ...errors import UnsupportedError
from ...machines.cpus import Cpu
from ...tensors import dtypes
from ...tensors.dtypes import BF16, BOOL, F16, I16, DType
from .text import Function, Value, constant, element_type, mangled

_FLOAT_OPCODES = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_OPCODES |= {"equal": "fcmp oeq", "less": "fcmp olt", "less_equal": "fcmp ole"}
_COMPARISONS = {"less": "lt", "less_equal": "le"}
_FLOAT_INTRINSICS = {"abs": "fabs", "floor": "floor", "ceil": "ceil", "round": "rint", "sqrt": "sqrt"}


def _filled(number: float, like: Value) -> Value:
    return constant(number, like.element, like.width)


def _is_constant(value: Value) -> bool:
    return not value.name.startswith("%")


def compute(code: Function, function: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
    if function == "fma":
        return code.intrinsic("fmuladd", *operands)
    if function == "select":
        return code.select(*operands)
    if function == "cast":
        return operands[0] if source == result else _cast(code, operands[0], source, result)
    if function == "bitcast":
        same = operands[0].element == element_type(result)
        return operands[0] if same else code.convert("bitcast", operands[0], element_type(result))
    if dtypes.is_float(source):
        return _float(code, function, *operands)
    return _integer(code, function, dtypes.is_signed(source), *operands)


def _float(code: Function, function: str, a: Value, b: Value | None = None) -> Value:
    if function in _FLOAT_INTRINSICS:
        return code.intrinsic(_FLOAT_INTRINSICS[function], a)
    if function == "neg":
        return code.unary("fneg", a)
    if function == "sign":
        positive = code.select(code.binary("fcmp ogt", a, 0), _filled(1, a), code.binary("fadd", a, 0))
        return code.select(code.binary("fcmp olt", a, 0), _filled(-1, a), positive)
    if b is None:
        return _library_call(code, function, [a])
    if function in _FLOAT_OPCODES:
        return code.binary(_FLOAT_OPCODES[function], a, b)
    if function in ("min", "max"):
        # The first is often a running extreme, and testing that for NaN would lengthen the chain from trip to trip.
        a, b = (a, b) if _is_constant(a) else (b, a)
        chosen = code.select(code.binary("fcmp ogt" if function == "max" else "fcmp olt", a, b), a, b)
        # A comparison with NaN is false, which chooses `b`. So a NaN in `b` propagates, and one in `a` needs a select.
        is_number = _is_constant(a) and not re.search("0x[7F]FF(?!0{13})", a.name)
        return chosen if is_number else code.select(code.binary("fcmp uno", a, a), a, chosen)
    if function == "mod":
        rest = _library_call(code, "fmod", [a, b])
        differ = code.binary("xor", code.binary("fcmp olt", rest, 0), code.binary("fcmp olt", b, 0))
        moved = code.select(differ, code.binary("fadd", rest, b), rest)
        return code.select(code.binary("fcmp oeq", rest, 0), code.intrinsic("copysign", _filled(0, a), b), moved)
    return _library_call(code, "fmod" if function == "rem" else function, [a, b])


def _library_call(code: Function, function: str, operands: Sequence[Value]) -> Value:
    """The C library's, for one lane after another."""
    element, width = operands[0].element, operands[0].width
    name, lanes = function + "f" * (element == "float"), []
    for lane in range(width or 1):
        arguments = [code.lane(operand, lane) for operand in operands]
        lanes.append(code.call(name, element, 0, arguments))
    return code.from_lanes(lanes, width) if width else lanes[0]


def _integer(code: Function, function: str, signed: bool, a: Value, b: Value | None = None) -> Value:
    sign, bits = "s" if signed else "u", int(a.element[1:])
    if b is None:
        return _unary_integer(code, function, signed, a)
    if function in ("add", "sub", "mul", "and", "or", "xor"):
        return code.binary(function, a, b)
    if function == "mul_high":
        wide = [code.convert("sext" if signed else "zext", x, f"i{2 * bits}") for x in (a, b)]
        return code.convert("trunc", code.binary("lshr", code.binary("mul", *wide), bits), a.element)
    if function == "equal":
        return code.binary("icmp eq", a, b)
    if function in _COMPARISONS:
        return code.binary(f"icmp {sign}{_COMPARISONS[function]}", a, b)
    if function in ("min", "max") and bits == 1:
        return code.binary("and" if function == "min" else "or", a, b)
    if function in ("min", "max"):
        return code.intrinsic(sign + function, a, b)
    if function == "shr" and signed:
        return code.binary("ashr", a, code.intrinsic("umin", b, _filled(bits - 1, b)))
    if function in ("shl", "shr"):
        # NVPTX drops a select around a shift by the same count, and then reads only 32 bits of that count.
        count = code.binary("and", b, _filled(bits - 1, b)) if bits > 32 else b
        shifted = code.binary("shl" if function == "shl" else "lshr", a, count)
        return code.select(code.binary("icmp ult", b, bits), shifted, _filled(0, a))
    if function in ("div", "rem", "mod"):
        return _divide(code, function, sign, a, b)
    raise UnsupportedError(f"LLVM has no simd.{function} of integers", f"use nn.{function}, which is spelled out")


def _unary_integer(code: Function, function: str, signed: bool, a: Value) -> Value:
    if function == "abs":
        return code.intrinsic("abs", a, constant(0, "i1")) if signed else a
    if function == "sign" and signed:
        return code.intrinsic("smin", code.intrinsic("smax", a, _filled(-1, a)), _filled(1, a))
    if function == "sign":
        return code.intrinsic("umin", a, _filled(1, a))
    return code.binary("sub", _filled(0, a), a) if function == "neg" else code.binary("xor", a, -1)


def _divide(code: Function, function: str, sign: str, a: Value, b: Value) -> Value:
    """The instruction traps on a divisor of 0, and on -1 with the least integer, so both are replaced by 1."""
    negates = code.binary("icmp eq", b, -1) if sign == "s" else constant(0, "i1", b.width)
    safe = code.select(code.binary("or", code.binary("icmp eq", b, 0), negates), _filled(1, b), b)
    if function == "div":
        return code.select(negates, code.binary("sub", _filled(0, a), a), code.binary(f"{sign}div", a, safe))
    rest = code.binary(f"{sign}rem", a, safe)
    if function == "rem" or sign == "u":
        return rest
    signs_differ = code.binary("icmp slt", code.binary("xor", rest, b), 0)
    moves = code.binary("and", signs_differ, code.binary("icmp ne", rest, 0))
    return code.select(moves, code.binary("add", rest, b), rest)


def _cast(code: Function, a: Value, source: DType, result: DType) -> Value:
    element = element_type(result)
    if source == F16:
        return code.convert("fpext", code.convert("bitcast", a, "half"), element)
    if result == F16:
        return code.convert("bitcast", code.convert("fptrunc", a, "half"), element)
    if result == BOOL:
        return code.binary("fcmp une" if dtypes.is_float(source) else "icmp ne", a, 0)
    if dtypes.is_float(source):
        if not dtypes.is_float(result):
            return _saturate(code, a, source, result)
        return code.convert("fpext" if result.itemsize > source.itemsize else "fptrunc", a, element)
    if dtypes.is_float(result):
        return code.convert("sitofp" if dtypes.is_signed(source) else "uitofp", a, element)
    if element == a.element:
        return a
    narrows = source != BOOL and result.itemsize < source.itemsize
    return code.convert("trunc" if narrows else "sext" if dtypes.is_signed(source) else "zext", a, element)


def _saturate(code: Function, a: Value, source: DType, result: DType) -> Value:
    """Spelled out, since LLVM's own saturating conversion takes vectors a lane at a time on x86."""
    (low, high), element = dtypes.extremes(result), element_type(result)
    top = source.type(high)
    top = float(top if int(top) <= high else np.nextafter(top, -math.inf))
    number = code.select(code.binary("fcmp uno", a, a), _filled(0, a), a)
    inside = _float(code, "min", _float(code, "max", number, _filled(low, a)), _filled(top, a))
    if result.itemsize < 4:
        return code.convert("trunc", code.convert("fptosi", inside, "i32"), element)
    whole = code.convert("fptosi" if low else "fptoui", inside, element)
    return whole if top == high else code.select(code.binary("fcmp ogt", a, top), _filled(high, whole), whole)


def fold(code: Function, kind: str, a: Value, dtype: DType) -> Value:
    """Combines the lanes of a vector."""
    if dtypes.is_integer(dtype) and a.width > 1:  # not by halves: LLVM 22 then drops lanes from some sums of bytes
        sign = "" if kind in ("add", "mul") else "s" if dtypes.is_signed(dtype) else "u"
        function = f"llvm.vector.reduce.{sign}{kind}.{mangled(a.element, a.width)}"
        return code.call(function, a.element, 0, [a])
    while a.width > 1:
        half = a.width // 2
        halves = [code.shuffle(a, None, range(start, start + half)) for start in (0, half)]
        a = compute(code, kind, halves, dtype, dtype)
    return code.lane(a, 0)


def upper_product_on_x86(code: Function, a: Value, b: Value) -> Value:
    """`mul_high` for vectors of int32."""

    # x86's pmuldq gives the 64-bit products of the even lanes. Two of those are cheaper than widening all the lanes.
    def of_even_lanes(*factors: Value) -> Value:
        pairs = [code.recast(x, "i64", a.width // 2) for x in factors]
        product = code.binary("mul", *(code.binary("ashr", code.binary("shl", x, 32), 32) for x in pairs))
        return code.recast(product, "i32", a.width)

    lanes = range(a.width)
    odd = of_even_lanes(*(code.shuffle(x, None, [lane | 1 for lane in lanes]) for x in (a, b)))
    return code.shuffle(of_even_lanes(a, b), odd, [(lane | 1) + lane % 2 * a.width for lane in lanes])


def pack(code: Function, parts: Sequence[Value]) -> Value:
    """As one shuffle of two vectors. Widening and shifting each part would take twice the instructions."""
    if not (width := parts[0].width):
        return code.lane(pack(code, [code.splat(part, 4) for part in parts]), 0)
    a, b, c, d = *parts, *[Value("i8", width, "poison")] * (4 - len(parts))
    # As wide as the result already, or LLVM spends an instruction on moving the second pair.
    ab, cd = (code.shuffle(code.shuffle(x, y, range(2 * width)), None, range(4 * width)) for x, y in ((a, b), (c, d)))
    starts = (0, width, 4 * width, 5 * width)
    picks = [starts[min(part, len(parts) - 1)] + lane for lane in range(width) for part in range(4)]
    return code.recast(code.shuffle(ab, cd, picks), "i32", width)


def dot(code: Function, cpu: Cpu, parts: tuple[DType, DType], a: Value, b: Value, total: Value) -> Value:
    width, pairs = total.width, parts[0] == I16
    if not width:
        return code.lane(dot(code, cpu, parts, *(code.splat(x, 4) for x in (a, b, total))), 0)
    if cpu.is_x86 and width < 4:  # a kernel with float64 may have 2 lanes, and these instructions take at least 4
        return code.resized(dot(code, cpu, parts, *(code.resized(x, 4) for x in (a, b, total))), width)

    def call(name: str, *arguments: Value) -> Value:
        return code.call(name, total.element, width, arguments)

    if parts[0] == BF16:
        return call(
            f"llvm.x86.avx512bf16.dpbf16ps.{32 * width}", total, *(code.recast(x, "bfloat", 2 * width) for x in (a, b))
        )
    if cpu.is_x86 and cpu.byte_dot is not None:
        return call(f"llvm.x86.avx512.{'vpdpwssd' if pairs else 'vpdpbusd'}.{32 * width}", total, a, b)
    if cpu.is_x86 and not pairs:  # bytes to pairs of int16, which are then summed as such
        name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[width]
        halves = code.call(f"llvm.x86.{name}", "i16", 2 * width, [code.recast(x, "i8", 4 * width) for x in (a, b)])
        ones = code.splat(constant(0x10001, "i32"), width)
        return dot(code, cpu, (I16, I16), code.recast(halves, "i32", width), ones, total)
    if cpu.is_x86:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[width]
        return code.binary("add", total, call(f"llvm.x86.{name}", *(code.recast(x, "i16", 2 * width) for x in (a, b))))
    name = f"llvm.aarch64.neon.sdot.{mangled('i32', width)}.{mangled('i8', 4 * width)}"
    return call(name, total, *(code.recast(x, "i8", 4 * width) for x in (a, b)))
