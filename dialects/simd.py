"""What kernels compute with: scalars (`f32`) and register tiles of rows and lanes (`<6x64xf32>`).

Operands broadcast: a scalar, or a tile with one row or one lane, stands for any. In an index, the symbols `row` and
`lane` are the position in the tile. Buffers are addressed by one flat offset, in elements.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, ClassVar

from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import irdl_attr_definition, operand_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure

from ..errors import UnsupportedError
from ..symbolic import indices, sizes
from ..symbolic.sizes import Expr, Size
from ..tensors import dtypes
from ..tensors.dtypes import DType
from . import nn
from .attributes import ShapedType, TensorType
from .base import SHORT_TYPES, Op, OpList, expect, param
from .effects import FillsCache, ReadsFirstOperand, WritesFirstOperand

ROW, LANE = sizes.symbol("row"), sizes.symbol("lane")
Tile = tuple[int, int]  # rows and lanes
_NARROW = dtypes.HALVES | dtypes.STORAGE_ONLY
DOT_PARTS = ((dtypes.I16, dtypes.I16), (dtypes.U8, dtypes.I8), (dtypes.I8, dtypes.I8), (dtypes.BF16, dtypes.BF16))
_LINE_BYTES = 64
OPS = OpList()
simd_op = OPS.define


@irdl_attr_definition
class TileType(ShapedType):
    """A scalar, or rows × lanes of them in registers."""

    name = "simd.tile"

    def verify(self) -> None:
        fixed = all(isinstance(size, int) and size > 0 for size in self.shape)
        expect(self.rank in (0, 2) and fixed, "a tile has fixed numbers of rows and lanes")


SHORT_TYPES[""] = TileType


@cache
def tile_type(dtype: DType, tile: Tile = (1, 1)) -> TileType:
    return TileType.of(dtype, () if tile == (1, 1) else tile)


def tile_of(value: SSAValue) -> Tile:
    return value.type.shape or (1, 1)  # pyright: ignore


def dtype_of(value: SSAValue) -> DType:
    return value.type.dtype  # pyright: ignore


def widest(tiles: Iterable[Tile]) -> Tile:
    rows = lanes = 1
    for own_rows, own_lanes in tiles:
        rows, lanes = own_rows if own_rows > rows else rows, own_lanes if own_lanes > lanes else lanes
    return rows, lanes


def lane_bytes(types: Iterable[DType], stored: Iterable[DType]) -> int:
    """The width of a lane in a kernel with these types. A few 64-bit values on the way do not halve the lanes."""
    return 8 if dtypes.F64 in list(stored) else max((min(dtype.itemsize, 4) for dtype in types), default=4)


def fits(value: SSAValue, kind: Attribute) -> bool:
    """Whether the value broadcasts to the type."""
    if not isinstance(value.type, TileType) or not isinstance(kind, TileType):
        return False
    return value.type.dtype == kind.dtype and all(a in (1, b) for a, b in zip(tile_of(value), kind.shape or (1, 1)))


def dot_type(parts: tuple[DType, DType]) -> DType:
    return dtypes.F32 if parts[0] == dtypes.BF16 else dtypes.I32


def can_be_read(buffer: SSAValue, result: SSAValue) -> bool:
    """A wider integer takes several elements at once."""
    held, wanted = dtype_of(buffer), dtype_of(result)
    is_packed = dtypes.is_integer(held) or held == dtypes.BF16
    return held == wanted or (is_packed and dtypes.is_integer(wanted) and wanted.itemsize > held.itemsize)


class PositionalOp(Op):
    """An op whose parameters may mention `row` and `lane`."""

    def local_symbols(self) -> Sequence[str]:
        return ("row", "lane")


@simd_op
class ConstantOp(Op):
    """A number.

    %half = simd.constant <value=0.5> : f32
    """

    name = "simd.constant"
    value: Any = param()
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(isinstance(self.value, int | float) and not self.result.type.rank, "a constant is one number")


@simd_op
class IndexOp(PositionalOp):
    """The value of an index expression.

    %position = simd.index <value=16 * i0 + lane> : <1x16xi64>
    """

    name = "simd.index"
    value: Size = param()
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(isinstance(self.value, int | Expr) and self.result.type.dtype == dtypes.I64, "an index is an int64")


class ComputeOp(Op):
    """The `nn` op of the same name, on scalars or tiles. Dividing an integer by zero gives some number."""

    inputs = var_operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())
    MEANING: ClassVar[type[nn.ElementwiseOp]]
    FUNCTION: ClassVar[str]

    def verify_(self) -> None:
        kind, meaning = self.result.type, self.MEANING
        expect(len(self.inputs) == len(meaning.get_irdl_definition().operands), "the number of operands is wrong")
        target = {"to": kind.dtype} if meaning.PARAMETER_NAMES else {}
        dtype = meaning.result_dtype(*(TensorType.of(dtype_of(value)) for value in self.inputs), **target)
        expect(kind == tile_type(dtype, widest(map(tile_of, self.inputs))), "the result does not fit the operands")
        expect(all(fits(value, kind.with_dtype(dtype_of(value))) for value in self.inputs), "tiles must broadcast")


def _compute_op(meaning: type[nn.ElementwiseOp]) -> type[ComputeOp]:
    function = meaning.name.removeprefix("nn.")
    members = {
        "name": f"simd.{function}",
        "MEANING": meaning,
        "FUNCTION": function,
        "__doc__": (meaning.__doc__ or "").split("\n")[0],
        "__module__": __name__,
        "__annotations__": ComputeOp.__annotations__,
    }
    return simd_op(type(meaning.__name__, (ComputeOp,), members))


_FUNCTIONS = """neg abs sign floor ceil round sqrt exp expm1 log log1p erf sigmoid sin sinh asin asinh cos cosh acos
acosh tan tanh atan atanh not add sub mul mul_high div rem mod pow atan2 min max and or xor shl shr equal less
less_equal select cast bitcast"""
_MEANINGS: dict[str, Any] = {op.name: op for op in nn.DIALECT.operations}
COMPUTE = {function: _compute_op(_MEANINGS[f"nn.{function}"]) for function in _FUNCTIONS.split()}


def refuse_narrow(function: str, source: DType, result: DType) -> None:
    """Back ends hold a narrow type as its bits. `legalize` leaves no arithmetic on one, but a later pass may add it."""
    if function in ("select", "bitcast") or _NARROW.isdisjoint((source, result)):
        return
    if function != "cast" or {source, result} - dtypes.HALVES != {dtypes.F32}:
        name = dtypes.NAMES[source if source in _NARROW else result]
        raise UnsupportedError(
            f"a kernel cannot compute simd.{function} with {name}", "compute in f32, or add the op before 'legalize'"
        )


class AccumulateOp(Op):
    lhs = operand_def(TileType)
    rhs = operand_def(TileType)
    addend = operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(all(fits(value, self.result.type) for value in self.operands), "the operands must fit the result")


@simd_op
class FmaOp(AccumulateOp):
    """a * b + c for floats, with one rounding or two."""

    name = "simd.fma"


@simd_op
class DotOp(AccumulateOp):
    """Adds to each int32 the products of the narrow integers that are packed in the same int32 of `a` and of `b`.

    Pairs of bfloat16 are summed in float32, and subnormal numbers may count as zeros then.
    With `small`, the sum of two neighbouring products must fit an int16, which more processors have a way for.

    %sum = simd.dot %a, %b, %acc <parts=[dtype("ui8"), dtype("i8")]> : <6x64xi32>
    """

    name = "simd.dot"
    parts: tuple[DType, DType] = param()
    small: bool = param(False)

    def verify_(self) -> None:
        kind, words = self.result.type, self.result.type.with_dtype(dtypes.I32)
        expect(all(map(fits, self.operands, (words, words, kind))), "the operands must fit the result")
        expect(self.parts in DOT_PARTS and kind.dtype == dot_type(self.parts), "these types have no dot product")


@simd_op
class PackOp(Op):
    """Puts up to four bytes side by side in an int32, lowest first, for `simd.dot`. The other bytes hold any value.

    %word = simd.pack %above, %middle, %below : <8x16xi32>
    """

    name = "simd.pack"
    inputs = var_operand_def(TileType)
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        kind, types = self.result.type, set(map(dtype_of, self.inputs))
        expect(len(self.inputs) <= 4 and types in ({dtypes.U8}, {dtypes.I8}), "it takes one to four bytes of one type")
        is_word = kind == tile_type(dtypes.I32, widest(map(tile_of, self.inputs)))
        expect(
            is_word and all(fits(x, kind.with_dtype(*types)) for x in self.inputs), "the operands must fit the result"
        )


REDUCTIONS = ("add", "mul", "min", "max")


@simd_op
class FoldOp(Op):
    """Combines the lanes of each row, in any order.

    %sums = simd.fold %acc <kind="add"> : <4x1xf32>
    """

    name = "simd.fold"
    input = operand_def(TileType)
    kind: str = param()
    result = result_def(TileType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        expect(self.kind in REDUCTIONS, f"the kind must be one of {REDUCTIONS}")
        expect(self.result.type == tile_type(dtype_of(self.input), (tile_of(self.input)[0], 1)), "one lane remains")


class MemoryOp(PositionalOp):
    buffer = operand_def(ShapedType)
    index: tuple[Size] = param()

    @property
    def offset(self) -> Size:
        return self.index[0]

    def verify_(self) -> None:
        expect(len(self.index) == 1 and isinstance(self.offset, int | Expr), "the index is one flat offset")


@simd_op
class LoadOp(MemoryOp):
    """Reads a tile. With `count`, only that many lanes are read, and the others hold any value.

    A result that is wider than the buffer's elements takes several of them for each of its own.

        %b = simd.load %weights[64 * k0 + lane] : <1x64xf32>
    """

    name = "simd.load"
    count: Size | None = param(None)
    result = result_def(TileType)
    traits = traits_def(ReadsFirstOperand())

    def verify_(self) -> None:
        super().verify_()
        expect(can_be_read(self.buffer, self.result), "the result must have the buffer's type, or be a wider integer")


@simd_op
class StoreOp(MemoryOp):
    """Writes a tile, or with `count` that many of its lanes. If `nontemporal`, it may pass the caches by: that takes
    whole lines of a buffer that starts where a line does.

    simd.store %y[256 * row + lane], %acc <tile=[6, 64]>
    """

    name = "simd.store"
    buffer = operand_def(ShapedType)  # again, since xDSL puts a subclass's own operands first
    value = operand_def(TileType)
    tile: Tile = param((1, 1))
    count: Size | None = param(None)
    nontemporal: bool = param(False)
    traits = traits_def(WritesFirstOperand())

    def verify_(self) -> None:
        super().verify_()
        expect(fits(self.value, tile_type(dtype_of(self.buffer), self.tile)), "the value must fit the buffer")
        expect(not self.nontemporal or self.fills_lines(), "a nontemporal store must fill whole cache lines")

    def fills_lines(self) -> bool:
        line, start = _LINE_BYTES // dtype_of(self.buffer).itemsize, self.offset - LANE
        is_whole = self.count is None and self.tile[1] % line == 0
        return is_whole and not indices.mentions(start, LANE) and sizes.content(start) % line == 0


@simd_op
class PrefetchOp(MemoryOp):
    """Asks for an element to be brought into the cache. It may lie outside the buffer."""

    name = "simd.prefetch"
    traits = traits_def(FillsCache())


DIALECT = Dialect("simd", [*OPS], [TileType])
