"""The register tile of a reduction: packed weights, integer dot products, prefetching, and a rolled epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import Scalar
from ...dialects.simd import LANE, ROW, dtype_of
from ...support import indices, sizes
from ...support.dtypes import I8, I16, I32
from ...support.sizes import Expr, Size
from .packing import packed
from .survey import cost_of
from .vectorize import Vectorizer

_PART = sizes.symbol("_part")  # which of the integers in one word
_LINE_BYTES = 64
_LONGEST_EPILOGUE = 200  # instructions; past this it is a loop over the rows, which compiles much faster


def _biases(reduction: loop.ReduceOp) -> dict[Operation, loop.ReadOp]:
    """The additions of constants that follow a sum, which may as well start from them."""
    found, total = {}, reduction.result
    while reduction.kind == "add" and isinstance(user := total.get_user_of_unique_use(), simd.COMPUTE["add"]):
        read = next(value for value in user.operands if value is not total).owner
        if not isinstance(read, loop.ReadOp) or nn.constant_array(read.tensor) is None:
            break
        if any(name.startswith("g") for name in sizes.symbols_of(read.index)):
            break
        found[user], total = read, user.result
    return found


class TileVectorizer(Vectorizer):
    """For a map whose only loop is a reduction. `passes` says which of how many uses of a panel of weights this is."""

    is_stencil: bool = False
    passes: tuple[Size, Size] | None = None
    packings: dict[object, SSAValue]

    def emit(self, kernel: loop.MapOp) -> None:
        reduction, (rows, lanes) = self.setting.survey.reduction, self.tile
        assert reduction is not None
        biases = _biases(reduction) if lanes > 1 else {}
        rest = [op for op in kernel.body.ops if op is not reduction and op not in biases]
        result = list(biases)[-1].results[0] if biases else reduction.result
        for bias in biases.values():
            value = self.copy_read(bias)
            self.start = value if self.start is None else self.start + value
        weight = sum(cost_of(op) + isinstance(op, loop.AccessOp) for op in rest) * math.ceil(lanes / self.setting.width)
        inner = set(reduction.walk())
        needs_rest = any(isinstance(v.owner, simd.Op) and v.owner in rest for op in inner for v in op.operands)
        if (
            1 in (rows, lanes)
            or rows * weight <= _LONGEST_EPILOGUE
            or needs_rest
            or any(isinstance(op, loop.LetOp) for op in rest)
        ):
            for op in kernel.body.ops:
                if op is reduction:
                    self.values[result] = self.copy_reduce(reduction)
                elif op not in biases:
                    self.copy(op)
            return
        total, pitch = self.copy_reduce(reduction), sizes.ceildiv(lanes, self.setting.width) * self.setting.width
        spilled = self.body.local(total.dtype, (rows * pitch,))
        self.store(spilled, ROW * pitch + LANE, total)

        def finish(row: Size) -> None:
            bindings = {name: sizes.substitute(value, {"row": row}) for name, value in self.bindings.items()}
            epilogue = Vectorizer(self.setting, self.body, bindings, self.tensors, (1, lanes), self.count)
            epilogue.values[result] = epilogue.load(spilled, row * pitch + LANE)
            for op in rest:
                epilogue.copy(op)

        self.body.loop(rows, finish, prefix="r")

    def unrolling(self, op: loop.NestOp, extents: Sequence[Size]) -> int:
        if not sizes.is_static(extents) or 0 in extents:
            return 1
        (extent, *inner), pieces = sizes.static(extents), self.tile[0] * math.ceil(self.tile[1] / self.setting.width)
        trips = extent * math.prod(inner)
        if self.is_stencil:  # in a row, neighbouring windows share their loads
            return extent if (trips <= 7 and not inner) or 2 * trips + 4 <= self.setting.cpu.registers else 1
        if trips * pieces <= 120 and trips <= 9:
            return extent
        return 1 if inner else next((n for n in (4, 2) if extent % n == 0 and n * pieces <= 32), 1)

    def copy_read(self, op: loop.ReadOp) -> Scalar:
        array = nn.constant_array(op.tensor) if isinstance(op.parent_op(), loop.ReduceOp) else None
        found = None if array is None else self._load_packed(op, array, self.size(op.offset))
        return found or super().copy_read(op)

    def _load_packed(self, op: loop.ReadOp, array: np.ndarray, offset: Size, parts: int = 1) -> Scalar | None:
        extents, width, lanes = self.body.ranges.extents, self.setting.width, self.tile[1]
        names = [name for name in extents if indices.mentions(offset, name) and name not in ("row", "lane")]
        fixed = all(isinstance(extents[name], int) and not name.startswith("g") for name in names)
        if not fixed or sizes.symbols_of(offset) - {*names, str(_PART)} != {"lane"} or not array.size:
            return None
        pitch = lanes if lanes <= width else math.ceil(lanes / width) * width
        axes: list[tuple[Expr, int]] = [(sizes.symbol(name), int(str(extents[name]))) for name in names]
        shape = tuple(extent for _, extent in axes)
        if not 0 < math.prod(shape) * lanes * parts <= 4 * array.size + 4096:
            return None
        if (key := (op, offset, shape, lanes)) not in self.packings:
            panels = packed(array, offset, [*axes, (LANE, lanes), (_PART, parts)])
            if pitch != lanes:
                panels = np.pad(panels, [*[(0, 0)] * len(axes), (0, pitch - lanes), (0, 0)])
            self.packings[key] = self.setting.add_constant(panels.reshape(*shape, pitch * parts))
        step = indices.flatten([variable for variable, _ in axes], shape)
        self._prefetch(self.packings[key], axes, step, pitch * parts)
        dtype = I32 if parts > 1 else None
        return self.load(self.packings[key], (step * pitch + LANE) * parts, dtype)

    def _prefetch(self, weights: SSAValue, axes: list[tuple[Expr, int]], step: Size, pitch: int) -> None:
        """Each use of this panel fetches its share of the next, so that memory and arithmetic overlap throughout."""
        if self.passes is None or self.passes[1] == 1:
            return
        turn, turns = self.passes[0], self.passes[1] if isinstance(self.passes[1], int) else 8
        inner = [(variable, extent) for variable, extent in axes if str(variable).startswith("k")]
        within = indices.flatten([variable for variable, _ in inner], tuple(extent for _, extent in inner))
        steps, share = math.prod(extent for _, extent in inner), math.ceil(pitch / turns)
        start = (step - within + steps) * pitch + (turn * steps + within) * share
        for line in range(0, share, _LINE_BYTES // dtype_of(weights).itemsize):
            self.body.add(simd.PrefetchOp.make([weights], index=(start + line,)))

    def copy_reduce(self, op: loop.ReduceOp) -> Scalar:
        found = self._narrow_factors(op)
        if found is None:
            return super().copy_reduce(op)
        x, weights, array = found
        (variable, extent), parts, types = op.axes[-1], 4 // array.itemsize, (dtype_of(x.tensor), array.dtype)
        shared = not indices.mentions(sizes.substitute(x.offset, self.bindings), LANE)
        grouped = shared and indices.stride(x.offset, variable) == 1 and extent % parts == 0
        if not grouped and parts != 2:
            return super().copy_reduce(op)

        def step(carried: Sequence[Scalar]) -> list[Scalar]:
            first = self.bindings[str(variable)] * parts
            at = lambda read, term: self.size(sizes.substitute(read.offset, {str(variable): term}))
            if grouped:
                self.bindings["_term"] = first
                term = sizes.symbol("_term")
                a = self.load(self.tensor(x.tensor), at(x, term), I32)
                b = self._load_packed(weights, array, at(weights, term + _PART), parts)
            else:  # each word holds one term, and a zero weight for its other half
                a = self.load(self.tensor(x.tensor), self.size(x.offset)).cast(I32)
                b = self._load_packed(weights, array.view(np.uint16).astype(I32), self.size(weights.offset))
            if b is None:  # packing would repeat the weights too often, so the terms are taken one by one
                total = carried[0]
                for part in [sizes.symbol("_term") + part for part in range(parts)] if grouped else [variable]:
                    left, right = (self.load(self.tensor(r.tensor), at(r, part)).cast(I32) for r in (x, weights))
                    total = total + left * right
                return [total]
            return [self.body.pure(simd.DotOp, [a, b, carried[0]], I32, parts=types)]

        axes = [*op.axes[:-1], (variable, extent // parts)] if grouped else op.axes
        return self._nest(op, axes, [self.start or self.body.constant(0, I32)], step)[0]

    def _narrow_factors(self, op: loop.ReduceOp) -> tuple[loop.ReadOp, loop.ReadOp, np.ndarray] | None:
        """The reads of a sum of `i32(x) * i32(weights)`, if this CPU has a dot product for them."""
        names = [inner.name for inner in op.body.ops]
        if (op.kind, op.result.type.dtype) != ("add", I32) or self.tile[1] == 1 or op.trips == 0:
            return None
        if names != ["loop.read", "simd.cast", "loop.read", "simd.cast", "simd.mul", "loop.yield"]:
            return None
        (x, weights), cpu = (inner for inner in op.body.ops if isinstance(inner, loop.ReadOp)), self.setting.cpu
        array, offset = nn.constant_array(weights.tensor), sizes.substitute(weights.offset, self.bindings)
        outer = sizes.symbols_of(offset) - {str(variable) for variable, _ in op.axes} - {"lane"}
        fixed = "row" not in outer and all(isinstance(self.body.ranges.extents.get(name), int) for name in outer)
        if array is None or not fixed or not indices.mentions(offset, LANE) or not sizes.is_static(op.trips):
            return None
        types = (dtype_of(x.tensor), array.dtype)
        has_dot = (types == (I16, I16) and cpu.is_x86) or (cpu.byte_dot is not None and types == (cpu.byte_dot, I8))
        return (x, weights, array) if has_dot else None
