"""Replaces the functions that a target has no instruction for with arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...dialects import simd
from ...dialects.loop import Body, Scalar
from ...dialects.program import target_of
from ...dialects.quick_operation import walk
from ...machines import Machine
from ...tensors.dtypes import BF16, F16, F32, F64
from ..needs import Lack, Need, before
from . import approximations, doubles

_CONVERSIONS: dict[object, Callable[[Scalar], Scalar]] = {
    (BF16, F32): approximations.from_bfloat16,
    (F32, BF16): approximations.to_bfloat16,
    (F16, F32): approximations.from_float16,
    (F32, F16): approximations.to_float16,
}
_CANDIDATES = frozenset(simd.COMPUTE[function] for function in ("cast", "rem", *doubles.FUNCTIONS))


class ExpandFunctions(ModulePass):
    """Spells out `exp` and its kin as polynomials, and conversions of 16-bit floats as bit arithmetic, where the
    target lacks them.

        %y = simd.sigmoid %x : <1x16xf32>

    becomes, on a GPU, which has an exponential of its own:

        %n = simd.neg %x : <1x16xf32>
        %e = simd.exp %n : <1x16xf32>
        %d = simd.add %e, %one : <1x16xf32>
        %y = simd.div %one, %d : <1x16xf32>
    """

    name = "expand-functions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, bodies = target_of(op).machine, dict[Block, Body]()
        candidates = [inner for inner in walk(op) if type(inner) in _CANDIDATES]
        # Some forms depend on the neighbouring ops, so all are chosen before any is replaced.
        for inner, expand in [(inner, _expansion(inner, machine)) for inner in candidates]:  # pyright: ignore
            if expand is not None and (block := inner.parent) is not None:
                body = bodies.get(block) or bodies.setdefault(block, Body(block))
                body.before = inner
                inner.results[0].replace_all_uses_with(expand(*(Scalar(body, x) for x in inner.operands)).ssa)
                block.erase_op(inner)


def _expansion(op: simd.ComputeOp, machine: Machine) -> Callable[..., Scalar] | None:
    dtype = op.result.type.dtype
    if op.FUNCTION == "cast":
        pair = (simd.dtype_of(op.operands[0]), dtype)
        return None if F16 in pair and machine.converts_float16 else _CONVERSIONS.get(pair)
    if dtype == F32 and not machine.has_vector_math and (approximation := approximations.approximation_of(op)):
        return approximation
    if dtype in (F32, F64) and not machine.has_math_library and op.FUNCTION in doubles.FUNCTIONS:
        return lambda *operands: doubles.FUNCTIONS[op.FUNCTION](*(x.cast(F64) for x in operands)).cast(dtype)
    return (lambda x: 1 / ((-x).apply("exp") + 1)) if op.FUNCTION == "sigmoid" else None


def _unexpanded(op: Operation) -> Lack | None:
    """A back end calls the C library for `exp` and its kin, but has nothing for these."""
    if op.name == "host.kernel" and isinstance(module := op.parent_op(), ModuleOp):
        machine = target_of(module).machine
        for inner in op.walk():
            is_foreign = isinstance(inner, simd.ComputeOp) and inner.FUNCTION in ("cast", "sigmoid")
            if is_foreign and _expansion(inner, machine):  # pyright: ignore[reportArgumentType]
                return Lack(f"has {inner.name}", before("expand-functions"))
    return None


EXPANDED = Need("only functions that the target has", _unexpanded)
