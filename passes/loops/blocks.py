"""Products with weights of a few bits, and look-ups in them. Both decode one packed copy in registers.

A panel holds some rows of the matrix, which are columns of the product. For each step of its blocks it has the words of
codes, then the scale, and then any zero point, each for all of those rows side by side.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import loop, nn
from ...dialects.attributes import Derived, TensorType
from ...dialects.loop import SCALED_BLOCKS, Body, Scalar
from ...dialects.nn.blocks import MOST_STEPS, step_of
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import F32, I8, I32, U8, DType
from .lowering import LoopBuilder, lowering

_GPU_PANEL = 32
_ROWS_AT_ONCE = 1 << 12  # that are packed together, so that the copies on the way stay small


class _Words(Derived):
    """[panels, steps, words, rows of a panel]"""

    def __init__(self, codes: np.ndarray, factors: Sequence[np.ndarray], step_bytes: int, width: int) -> None:
        steps, words = codes.shape[1] // step_bytes, step_bytes // 4 + len(factors)
        super().__init__(codes, (-(-len(codes) // width), steps, words, width))
        self._factors, self.dtype = factors, I32

    def make(self) -> np.ndarray:
        self.write_to(result := np.zeros(self.shape, self.dtype))
        return result

    def at(self, offsets: np.ndarray) -> np.ndarray:
        panel, step, word, lane = np.unravel_index(offsets, self.shape)
        rows, found = panel * self.shape[3] + lane, np.zeros(len(panel), I32)
        real = np.flatnonzero(rows < len(self.origin))
        found[real] = np.concatenate(self._parts(rows[real]), 2)[np.arange(len(real)), step[real], word[real]]
        return found

    def _parts(self, rows: slice | np.ndarray) -> list[np.ndarray]:
        """The codes, and then each factor, as [rows, steps, words]."""
        steps, codes = self.shape[1], np.ascontiguousarray(self.origin[rows]).view(I32)
        factors = [x[rows].repeat(steps // x.shape[1], 1).view(I32)[..., None] for x in self._factors]
        return [codes.reshape(len(codes), steps, codes.shape[1] // steps), *factors]

    def write_to(self, zeros: np.ndarray) -> None:
        width = self.shape[3]
        for first in range(0, len(self.origin), _ROWS_AT_ONCE):
            word = 0
            for rows in self._parts(slice(first, first + _ROWS_AT_ONCE)):
                rows = np.pad(rows, [(0, -len(rows) % width), (0, 0), (0, 0)]) if len(rows) % width else rows
                panels = rows.reshape(-1, width, *rows.shape[1:]).transpose(0, 2, 3, 1)
                zeros[first // width :][: len(panels), :, word : word + rows.shape[2]] = panels
                word += rows.shape[2]


class Panels:
    def __init__(self, op: nn.DequantizeBlocksOp, builder: LoopBuilder) -> None:
        self.bits, self.step, self.has_zero_points = op.bits, step_of(op.block, op.bits), op.zero_points is not None
        self.width = 2 * builder.machine.word_lanes or _GPU_PANEL
        self.words = self.step * op.bits // 32  # of codes, in a step
        arrays = [loop.arrays_of(operand) for operand in op.operands]
        layers = islice(zip(*map(cycle, arrays)), max(map(len, arrays)))
        packed = [_Words(codes, factors, 4 * self.words, self.width) for codes, *factors in layers]
        self.tensor, (self.count, self.steps, *_) = builder.weights(packed), packed[0].shape

    def word(self, body: Body, *place: Size) -> Scalar:
        panel, lane, step, at = place
        return body.read(self.tensor, [panel, step, at, lane])

    def scale(self, body: Body, *place: Size) -> Scalar:
        return self.word(body, *place, self.words).bitcast(F32)

    def zero_point(self, body: Body, *place: Size) -> Scalar:
        if not self.has_zero_points:
            return body.constant(2 ** (self.bits - 1), F32)
        return self.word(body, *place, self.words + 1).bitcast(F32)

    def number(self, body: Body, panel: Size, lane: Size, step: Size, at: Size, part: Size) -> Scalar:
        code = _field(self.word(body, panel, lane, step, at), part, self.bits)
        return (code - self.zero_point(body, panel, lane, step)) * self.scale(body, panel, lane, step)

    def element(self, body: Body, row: Size, column: Size) -> Scalar:
        inside = body.ranges.unflatten(column, (self.steps, self.words, 32 // self.bits))
        return self.number(body, *body.ranges.divmod(row, self.width), *inside)


def _field(word: Scalar, part: Size, bits: int) -> Scalar:
    return ((word >> word.body.index(part * bits).cast(word.dtype)) & (2**bits - 1)).cast(F32)


def panels_of(matrix: SSAValue, builder: LoopBuilder) -> Panels | None:
    """If the matrix is dequantised from constants. All of its readers share them."""
    if not isinstance(op := matrix.owner, nn.DequantizeBlocksOp) or 0 in op.result.type.shape:
        return None
    return builder.once(op, lambda there: Panels(op, there)) if all(map(loop.is_constant, op.operands)) else None


@lowering(nn.DequantizeBlocksOp)
def dequantize_blocks(op: nn.DequantizeBlocksOp, builder: LoopBuilder) -> SSAValue:
    def element(body: Body, index: list[Size]) -> Scalar:
        (byte, part), block = body.ranges.divmod(index[1], 8 // op.bits), [index[0], index[1] // op.block]
        zero = 2 ** (op.bits - 1) if op.zero_points is None else body.read(op.zero_points, block)
        return (_field(body.read(op.codes, [index[0], byte]), part, op.bits) - zero) * body.read(op.scales, block)

    return builder.tabulate(op.result.type, element)


class _Rounding:
    """One block of the input of `nn.round_blocks`."""

    def __init__(self, body: Body, op: nn.RoundBlocksOp, number: Size) -> None:
        self.read = lambda at: body.read(op.input, [number * op.block + at])
        scale = body.reduce("max", [op.block], lambda at: self.read(at).apply("abs")) / MOST_STEPS
        self.divisor, self.scale = scale.max(np.finfo(F32).smallest_normal), scale + (scale - scale)

    def steps(self, at: Size) -> Scalar:
        return (self.read(at) / self.divisor).apply("round")


@lowering(nn.RoundBlocksOp)
def round_blocks(op: nn.RoundBlocksOp, builder: LoopBuilder) -> SSAValue:
    with builder.map([op.result.type.count // op.block], op.result.type) as body:
        block = _Rounding(body, op, number := body.point[0])
        with body.each([op.block]) as (at,):
            body.write(body.outputs[0], [number * op.block + at], block.steps(at) * block.scale)
    return builder.results[0]


def _as_bytes(op: nn.RoundBlocksOp, planes: int, builder: LoopBuilder) -> Sequence[SSAValue]:
    """The steps as int8, and each block's scale and sum of steps.

    Within a block they are sorted by the place in a byte of the code that they meet, so a mask picks those codes out.
    """
    count, each = op.result.type.count // op.block, op.block // planes
    types = op.result.type.with_dtype(I8), TensorType.of(F32, [count]), TensorType.of(I32, [count])
    with builder.map([count], *types) as body:
        block, (steps, scales, sums) = _Rounding(body, op, number := body.point[0]), body.outputs
        whole = lambda at: block.steps(at).cast(I32)
        with body.each([each]) as (at,):
            for plane in range(planes):
                body.write(steps, [number * op.block + plane * each + at], whole(at * planes + plane).cast(I8))
        body.write(scales, [number], block.scale)
        body.write(sums, [number], body.reduce("add", [op.block], whole))
    return builder.results


def _dot_parts(builder: LoopBuilder, bits: int) -> tuple[DType, DType] | None:
    machine = builder.machine
    usable = (*machine.dot_products, *machine.small_dot_products * (bits < 8)) if machine.word_lanes else ()
    return next((parts for parts in usable if parts[1] == I8), None)


def _integer_sum(
    body: Body, panels: Panels, parts: tuple[DType, DType], rounded: Sequence[SSAValue], row: Size, *column: Size
) -> Scalar:
    (steps, scales, sums), bits, planes = rounded, panels.bits, 8 // panels.bits
    shift = 128 * (bits == 8 and parts[0] != U8)  # makes the codes signed
    mask = int(np.full(4, 2**bits - 1, U8).view(I32)[0])

    def factors(step: Size) -> list[Scalar]:
        whole = body.read(sums, [block := row * panels.steps + step])
        found = [panels.scale(body, *column, step), body.read(scales, [block])]
        if panels.has_zero_points:
            found += [shift - panels.zero_point(body, *column, step), whole.cast(F32)]
        else:
            found += [body.constant(shift - 2 ** (bits - 1), I32), whole]
        for at in range(panels.words):
            word = panels.word(body, *column, step, at)
            for plane in range(planes):
                codes = word ^ -0x7F7F7F80 if shift else word if bits == 8 else (word >> plane * bits) & mask
                found += [codes, body.read_word(steps, block * panels.step + 4 * (plane * panels.words + at), I32)]
        return found

    return body.contract(F32, [panels.steps], factors, dot=parts, form=SCALED_BLOCKS, small=bits < 8)


def block_product(op: nn.MatmulOp, builder: LoopBuilder) -> SSAValue | None:
    """x @ transpose(dequantize_blocks(constants))"""
    flip = op.rhs.owner
    if not isinstance(flip, nn.TransposeOp) or flip.perm != (1, 0) or not (panels := panels_of(flip.input, builder)):
        return None
    (*outer, columns), terms, rounding = op.result.type.shape, nn.shape_of(op.rhs)[0], op.lhs.owner
    parts, rounded, planes = _dot_parts(builder, panels.bits), (), 8 // panels.bits
    if parts and isinstance(rounding, nn.RoundBlocksOp) and rounding.block == panels.step:
        rounded = builder.once(rounding, lambda there: _as_bytes(rounding, planes, there), planes)
    builder.strategy = "blocks"
    padded = op.result.type.with_shape([*outer, panels.count * panels.width])
    with builder.map([*outer, panels.count, panels.width], padded) as body:
        *point, panel, lane = body.point

        def factors(*place: Size) -> tuple[Scalar, Scalar]:
            term = indices.flatten(place, extents)
            return body.read(op.lhs, [*point, term]), panels.number(body, panel, lane, *place)

        if parts and rounded:
            total = _integer_sum(body, panels, parts, rounded, indices.flatten(point, tuple(outer)), panel, lane)
        else:
            extents = (sizes.fixed(terms) // panels.step, panels.words, 32 // panels.bits)
            total = body.contract(F32, extents, factors)
        body.write(body.outputs[0], [*point, panel * panels.width + lane], total)
    builder.strategy, whole = "", builder.results[0]
    return whole if padded.shape[-1] == columns else builder.tabulate(op.result.type, lambda b, i: b.read(whole, i))
