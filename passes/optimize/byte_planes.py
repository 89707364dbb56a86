"""Replaces a long formula of two bytes, such as a quantised sum, by a plane that gives the same 65,536 results."""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn.op import Fault
from ...dialects.quick_operation import walk
from ...tensors.dtypes import F32, F64, I8, I32, I64, U8
from ..remarks import remark
from ..rewriting import remove_dead_ops
from .byte_tables import every_byte

_OWN_OPS = 10  # of a plane, with its casts and its clamp
_SAMPLE = 4096  # pairs that serve for the first estimate
_FARTHEST = 0.6  # from that estimate, for a result that is a rounded plane
_NEAR = 0.03  # to the farthest from that estimate, for a result that may decide where the plane lies
_MOST_MOVES = 40
_FIRST_STEP = 2.0**-14  # of the search among slopes, which is a few times that estimate's error
_NEIGHBOURS = np.indices((5, 5)).reshape(2, -1).T - 2
_STAYS = len(_NEIGHBOURS) // 2


class Plane(NamedTuple):
    """`clip((a * slopes[0] + b * slopes[1] + offset) >> shift, *limits)`, whose sum fits int32."""

    slopes: tuple[int, int]
    offset: int
    shift: int
    limits: tuple[int, int]


class FitBytePlanes(ModulePass):
    """Computes an 8-bit tensor from two others with two products and a shift, if that is right for every pair of bytes.

        %y = nn.cast %rounded <to=dtype("i8")>    // some twenty ops rescale %a and %b, add them and round

    becomes `clip((a * 2097152 + b * 3355443 + 77594624) >> 22)`, with whatever numbers fit.
    """

    name = "fit-byte-planes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        sources, has_changed = dict[SSAValue, tuple[SSAValue, ...]](), False
        for inner in [inner for inner in walk(op) if isinstance(inner, nn.ElementwiseOp)]:
            if not (own := _sources_of(inner, sources)):
                continue
            if not _is_byte(inner.result):
                sources[inner.result] = own
            elif len(own) == 2 and (plane := _plane_for(inner.result, own)):
                remark(inner, "computed as a rounded plane, which is right for every pair of bytes")
                _replace(inner, own, plane)
                has_changed = True
        if has_changed:
            remove_dead_ops(op)


def _is_byte(value: SSAValue) -> bool:
    return nn.type_of(value).dtype in (I8, U8)


def _sources_of(op: nn.ElementwiseOp, sources: dict[SSAValue, tuple[SSAValue, ...]]) -> tuple[SSAValue, ...]:
    """The one or two nearest 8-bit tensors, if nothing else but scalars goes into the result."""
    found: dict[SSAValue, None] = {}
    for operand in op.operands:
        if own := sources.get(operand) or ((operand,) if _is_byte(operand) and not _is_scalar(operand) else ()):
            found |= dict.fromkeys(own)
        elif not _is_scalar(operand):
            return ()
    is_alike = all(nn.shape_of(source) == op.result.type.shape for source in found)
    return tuple(found) if is_alike and len(found) <= 2 else ()


def _is_scalar(value: SSAValue) -> bool:
    return isinstance(value.owner, nn.ConstantOp) and value.owner.result.type.count == 1


def _plane_for(result: SSAValue, sources: tuple[SSAValue, ...]) -> Plane | None:
    first, second = (every_byte(nn.type_of(source).dtype) for source in sources)
    tables, formula = {sources[0]: first[:, None], sources[1]: second}, _formula_of(result, sources)
    if sum(isinstance(op, nn.ElementwiseOp) for op in formula) <= _OWN_OPS:
        return None
    try:
        with np.errstate(all="ignore"):
            for op in formula:
                if isinstance(op, nn.ConstantOp):
                    tables[op.result] = op.array.reshape(1)
                else:
                    table = op.evaluate(*(tables[operand] for operand in op.operands), **op.parameters)
                    tables[op.result] = table.astype(op.result.type.dtype, copy=False)
    except Fault:  # an op fails for some pair, which only the run may report
        return None
    return fitted_plane(first, second, tables[result])


def _formula_of(result: SSAValue, sources: tuple[SSAValue, ...]) -> list[nn.ConstantOp | nn.ElementwiseOp]:
    """The ops between the sources and the result, each after its operands."""
    needs, waiting = dict[Any, list[Any]](), [result.owner]
    while waiting:
        if (op := waiting.pop()) not in needs:
            assert isinstance(op, nn.ConstantOp | nn.ElementwiseOp)
            needs[op] = [operand.owner for operand in op.operands if operand not in sources]
            waiting += needs[op]
    return list(TopologicalSorter(needs).static_order())


def fitted_plane(first: np.ndarray, second: np.ndarray, results: np.ndarray) -> Plane | None:
    """`results` has a row for each of `first`, and a column for each of `second`."""
    limits, flat = (int(results.min()), int(results.max())), results.ravel()
    points = lambda at: np.array([first[at >> 8], second[at & 255], flat[at]], F64)
    has_floor, has_ceiling = flat > limits[0], flat < limits[1]
    unclamped = np.flatnonzero(has_floor & has_ceiling)
    sample = points(unclamped[:: unclamped.size // _SAMPLE | 1])
    terms = np.vstack([sample[:2], np.ones(sample.shape[1])])
    estimate = np.linalg.lstsq(terms @ terms.T, terms @ sample[2])[0]
    if not sample.size or np.abs(estimate @ terms - sample[2]).max() > _FARTHEST:
        return None
    corners = np.array([(a, b, 1) for a in first[[0, -1]] for b in second[[0, -1]]], I64)
    shift = 31 - int(np.abs(corners @ estimate).max() + 2).bit_length()
    rounded = estimate.astype(F32)
    heights = (results - (first * rounded[0] + rounded[2])[:, None] - second * rounded[1]).ravel()
    floors = points(np.flatnonzero(has_floor & (heights > heights[has_floor].max() - _NEAR)))
    ceilings = points(np.flatnonzero(has_ceiling & (heights < heights[has_ceiling].min() + _NEAR)))
    if (found := _between(floors, ceilings, estimate[:2], 2.0**-shift)) is None:
        return None
    numbers = np.rint(found * 2.0**shift).astype(I64)
    a, b, offset = numbers.astype(I32)
    given = ((first * a + offset)[:, None] + second * b >> shift).clip(*limits)
    is_right = np.abs(corners @ numbers).max() < 2**31 and np.array_equal(given, results)
    return Plane((int(a), int(b)), int(offset), shift, limits) if is_right else None


def _between(floors: np.ndarray, ceilings: np.ndarray, slopes: np.ndarray, unit: float) -> np.ndarray | None:
    """The slopes and the offset of a plane that is at or above the floors, and less than 1 above the ceilings.

    It moves the slopes in ever smaller steps. They are multiples of `unit`, so all of this arithmetic is exact.
    """
    slopes, step = np.rint(slopes / unit) * unit, max(_FIRST_STEP, unit)
    for _ in range(_MOST_MOVES):
        # After steps this small, only the points that nearly decide can do so.
        heights, margin = [x[2] - slopes @ x[:2] for x in (floors, ceilings)], 512 * step
        below = floors[:, heights[0] >= heights[0].max() - margin]
        above = ceilings[:, heights[1] <= heights[1].min() + margin]
        tried = slopes + step * _NEIGHBOURS
        least, beyond = (below[2] - tried @ below[:2]).max(1), (above[2] - tried @ above[:2]).min(1) + 1
        best = int(np.argmax(room := beyond - least))
        if room[best] > 0:
            return np.append(tried[best], least[best])
        if room[best] > room[_STAYS]:
            slopes = tried[best]
        elif (step := step / 2) < unit:
            break
    return None


def _replace(op: nn.ElementwiseOp, sources: tuple[SSAValue, ...], plane: Plane) -> None:
    graph = nn.Graph.before(op)
    a, b = (graph.wrap(source).cast(I32) * slope for source, slope in zip(sources, plane.slopes))
    rounded = ((a + b + plane.offset) >> plane.shift).clip(*plane.limits)
    op.result.replace_all_uses_with(rounded.cast(op.result.type.dtype).ssa)
