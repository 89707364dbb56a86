"""The register tile of a reduction: packed weights, integer dot products, prefetching, and a rolled epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import loop, nn, simd
from ...dialects.loop import Scalar
from ...dialects.simd import LANE, ROW, dtype_of
from ...support import indices, sizes
from ...support.dtypes import I8, I16, I32, DType
from ...support.sizes import Expr, Size
from ..loops.normalize import expressions_of
from .packing import packed
from .streams import LINE_BYTES
from .survey import cost_of
from .tables import Panels, matrix_at
from .vectorize import Vectorizer

_PART = sizes.symbol("_part")  # which of the integers in one word
_LONGEST_EPILOGUE = 200  # instructions; past this it is a loop over the rows, which compiles much faster


def _biases(reduction: loop.ReduceOp, looked_up: set[str]) -> dict[Operation, loop.ReadOp]:
    """The additions of constants that follow a sum, which may as well start from them."""
    found, total = {}, reduction.result
    while reduction.kind == "add" and isinstance(user := total.get_user_of_unique_use(), simd.COMPUTE["add"]):
        read = next(value for value in user.operands if value is not total).owner
        if not isinstance(read, loop.ReadOp) or nn.constant_array(read.tensor) is None:
            break
        if looked_up & sizes.symbols_of(read.index):
            break
        found[user], total = read, user.result
    return found


def _matrix_of(array: np.ndarray, offset: Size, axes: Sequence[tuple[Expr, int]], lanes: int) -> np.ndarray | None:
    """The array as terms × columns, if the axes are panels of its columns and then its terms."""
    if len(axes) != 2 or array.size % axes[1][1]:
        return None
    (panel, panels), (term, terms) = axes
    columns = array.size // terms
    column = indices.Ranges(axes).simplify(sizes.minimum(panel * lanes, columns - lanes)) + LANE
    return matrix_at(array, offset, term, terms, column) if lanes <= columns <= panels * lanes else None


class _IntegerProduct(NamedTuple):
    """A sum of `i32(x) * (i32(weights) + lift)`."""

    x: loop.ReadOp
    weights: loop.ReadOp
    array: np.ndarray  # of the weights
    lift: int


def _integer_product(op: loop.ReduceOp) -> _IntegerProduct | None:
    def widened(value: SSAValue) -> loop.ReadOp | None:
        read = cast.operands[0].owner if isinstance(cast := value.owner, simd.COMPUTE["cast"]) else None
        return read if isinstance(read, loop.ReadOp) and read.parent is op.body.block else None

    product, lift = loop.yielded(op.body)[0].owner, 0
    if (op.kind, op.result.type.dtype) != ("add", I32) or not isinstance(product, simd.COMPUTE["mul"]):
        return None
    left, right = product.operands
    if isinstance(add := right.owner, simd.COMPUTE["add"]) and isinstance(
        term := add.operands[1].owner, simd.ConstantOp
    ):
        right, lift = add.operands[0], int(term.value)
    x, weights = widened(left), widened(right)
    if x is None or weights is None or (array := nn.constant_array(weights.tensor)) is None:
        return None
    is_plain = all(inner.results or isinstance(inner, loop.YieldOp) for inner in op.body.ops)
    return _IntegerProduct(x, weights, array, lift) if is_plain and isinstance(op.trips, int) and op.trips else None


class TileVectorizer(Vectorizer):
    """For a map whose only loop is a reduction. `passes` says which of how many uses of a panel of weights this is."""

    is_stencil: bool = False
    passes: tuple[Size, Size] | None = None

    @property
    def _reduction(self) -> loop.ReduceOp:
        assert self.setting.survey.reduction is not None
        return self.setting.survey.reduction

    def emit(self, kernel: loop.MapOp) -> None:
        reduction, (rows, lanes), looked_up = self._reduction, self.tile, loop.looked_up_in(kernel)
        biases = _biases(reduction, looked_up) if lanes > 1 else {}
        rest = [op for op in kernel.body.ops if op is not reduction and op not in biases]
        result = list(biases)[-1].results[0] if biases else reduction.result
        for bias in biases.values():
            value = self.copy_read(bias)
            self.start = value if self.start is None else self.start + value
        weight = sum(cost_of(op) + isinstance(op, loop.AccessOp) for op in rest) * math.ceil(lanes / self.setting.width)
        inner = set(reduction.walk())
        needs_rest = any(isinstance(v.owner, simd.Op) and v.owner in rest for op in inner for v in op.operands)
        needs_rest |= any(looked_up & sizes.symbols_of(expressions_of(op)) for op in inner if looked_up)
        if 1 in (rows, lanes) or rows * weight <= _LONGEST_EPILOGUE or needs_rest:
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
        fixed = all(isinstance(extents[name], int) for name in names) and not self.varying.keys() & names
        if not fixed or sizes.symbols_of(offset) - {*names, str(_PART)} != {"lane"} or not array.size:
            return None
        pitch = lanes if lanes <= width else math.ceil(lanes / width) * width
        axes: list[tuple[Expr, int]] = [(sizes.symbol(name), int(str(extents[name]))) for name in names]
        shape = tuple(extent for _, extent in axes)
        if not 0 < math.prod(shape) * lanes * parts <= 4 * array.size + 4096:
            return None
        numbered = sizes.substitute(offset, {name: sizes.symbol(f"_{at}") for at, name in enumerate(names)})
        if (key := (op, numbered, shape, lanes)) not in (packings := self.setting.packings):
            panels = packed(array, offset, [*axes, (LANE, lanes), (_PART, parts)])
            if pitch != lanes:
                panels = np.pad(panels, [*[(0, 0)] * len(axes), (0, pitch - lanes), (0, 0)])
            packings[key] = self.setting.add_constant(panels.reshape(*shape, pitch * parts))
            if parts == 1 and (matrix := _matrix_of(array, offset, axes, lanes)) is not None:
                self.setting.panels.append(Panels(matrix, packings[key], lanes))
        step = indices.flatten([variable for variable, _ in axes], shape)
        self._prefetch(packings[key], axes, step, pitch * parts)
        dtype = I32 if parts > 1 else None
        return self.load(packings[key], (step * pitch + LANE) * parts, dtype)

    def _prefetch(self, weights: SSAValue, axes: list[tuple[Expr, int]], step: Size, pitch: int) -> None:
        """Each use of this panel fetches its share of the next, so that memory and arithmetic overlap throughout."""
        if self.passes is None or 1 in (self.passes[1], self.tile[0]):
            return
        (turn, turns), line = self.passes, LINE_BYTES // dtype_of(weights).itemsize
        summed = {self.bindings[str(variable)] for variable, _ in self._reduction.axes}
        inner = [(variable, extent) for variable, extent in axes if variable in summed]
        within = indices.flatten([variable for variable, _ in inner], tuple(extent for _, extent in inner))
        steps, share = math.prod(extent for _, extent in inner), sizes.ceildiv(pitch, turns)
        start = (step - within + steps) * pitch + (turn * steps + within) * share
        if isinstance(share, int):
            places: list[Size] = [*range(0, share, line)]
        else:  # enough for as few as two passes
            count = math.ceil(pitch / 2 / line)
            places = [share * at // count for at in range(count)]
        for place in places:
            self.body.add(simd.PrefetchOp.make([weights], index=(start + place,)))

    def copy_reduce(self, op: loop.ReduceOp) -> Scalar:
        product = _integer_product(op)
        if product is None or not self._has_dot_for(op, product):
            return super().copy_reduce(op)
        x, weights, array, lift = product
        (variable, extent), parts, types = op.axes[-1], 4 // array.itemsize, (dtype_of(x.tensor), array.dtype)
        shared = not indices.mentions(sizes.substitute(x.offset, self.bindings), LANE)
        grouped = shared and indices.stride(x.offset, variable) == 1 and extent % parts == 0
        if not grouped and (parts != 2 or lift):
            return super().copy_reduce(op)

        def step(carried: Sequence[Scalar]) -> list[Scalar]:
            first = self.bindings[str(variable)] * (parts if grouped else 1)
            a = self._terms(op, x, first, I32 if grouped else None).cast(I32)
            if grouped:
                b = self._load_packed(weights, array, self._offset_at(op, weights, first + _PART), parts)
            else:  # each word holds one term, and a zero weight for its other half
                b = self._load_packed(weights, array.view(np.uint16).astype(I32), self.size(weights.offset))
            if b is not None:
                return [self.body.pure(simd.DotOp, [a, b, carried[0]], I32, parts=types)]
            total = carried[0]  # packing would repeat the weights too often, so the terms are taken one by one
            for part in range(parts if grouped else 1):
                left, right = (self._terms(op, read, first + part).cast(I32) for read in (x, weights))
                total = total + left * right
            return [total]

        start = self.start or self.body.constant(0, I32)
        start = start + self._row_sums(op, x, types) * lift if lift else start
        return self._nest(op, [*op.axes[:-1], (variable, extent // parts)] if grouped else op.axes, [start], step)[0]

    def _offset_at(self, op: loop.ReduceOp, read: loop.ReadOp, term: Size) -> Size:
        return self.body.ranges.simplify(sizes.substitute(read.offset, self.bindings | {str(op.axes[-1][0]): term}))

    def _terms(self, op: loop.ReduceOp, read: loop.ReadOp, term: Size, dtype: DType | None = None) -> Scalar:
        """What is read at that place on the sum's last axis."""
        return self.load(self.tensor(read.tensor), self._offset_at(op, read, term), dtype)

    def _row_sums(self, op: loop.ReduceOp, x: loop.ReadOp, types: tuple[DType, DType]) -> Scalar:
        """The sum of the terms of `x` in each row of the tile. Here it is they that fill the lanes."""
        body, tile, count, width = self.body, self.tile, self.count, self.setting.cpu.vector_bytes // 4
        parts, zero = 4 // types[0].itemsize, body.constant(0, I32)
        vectors, left = divmod(sizes.fixed(op.axes[-1][1]), width * parts)
        ones = body.constant(np.ones(parts, types[1]).view(I32).item(), I32)

        def add_vector(at: Size, total: Scalar) -> list[Scalar]:
            words = self._terms(op, x, (at * width + LANE) * parts, I32)
            return [body.pure(simd.DotOp, [words, ones, total], I32, parts=types)]

        add_vectors = lambda carried: body.loop(vectors, add_vector, carried, [self.tile], "j")
        add_rest = lambda carried: [carried[0] + self._terms(op, x, vectors * width * parts + LANE).cast(I32)]
        sums = []
        for lanes, add in ((width * (vectors > 0), add_vectors), (left, add_rest)):
            if lanes:
                self.use_tile((tile[0], lanes))
                (total,) = self._nest(op, op.axes[:-1], [zero], add, self.tile)
                sums.append(body.pure(simd.FoldOp, [total], I32, (total.tile[0], 1), kind="add"))
        self.use_tile(tile, count)
        return sum(sums[1:], sums[0])

    def _has_dot_for(self, op: loop.ReduceOp, product: _IntegerProduct) -> bool:
        cpu, offset = self.setting.cpu, sizes.substitute(product.weights.offset, self.bindings)
        outer = sizes.symbols_of(offset) - {str(variable) for variable, _ in op.axes} - {"lane"}
        fixed = "row" not in outer and all(isinstance(self.body.ranges.extents.get(name), int) for name in outer)
        if self.tile[1] == 1 or not fixed or not indices.mentions(offset, LANE):
            return False
        types = (dtype_of(product.x.tensor), product.array.dtype)
        return (types == (I16, I16) and cpu.is_x86) or (cpu.byte_dot is not None and types == (cpu.byte_dot, I8))
