"""Writes the bodies of maps as formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from ...errors import InputError
from ...symbolic import sizes
from ...symbolic.indices import Ranges
from ...symbolic.sizes import Expr, Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, I64, DType
from .. import nn, simd
from ..attributes import Array, TensorType
from ..base import Axes, Op
from ..simd import Tile, dtype_of, tile_of, tile_type
from . import ops
from .contraction import PLAIN, ContractOp, roles, symbols_by_side


def _binary(function: str, swapped: bool = False) -> Callable[[Scalar, Any], Scalar]:
    return lambda a, b: a.body.compute(function, *((b, a) if swapped else (a, b)))


class Scalar:
    """A value in a body, with Python's operators. In a tiled body it is a tile."""

    __slots__ = ("body", "ssa")

    def __init__(self, body: Body, ssa: SSAValue) -> None:
        self.body, self.ssa = body, ssa

    @property
    def dtype(self) -> DType:
        return dtype_of(self.ssa)

    @property
    def tile(self) -> Tile:
        return tile_of(self.ssa)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    equals, min, max = _binary("equal"), _binary("min"), _binary("max")

    def __bool__(self) -> bool:
        """To a user, `if x < 0` and `max(x, y)` look as if they worked. Our passes only ask whether a value exists."""
        if self.body.is_users:
            raise InputError("a Scalar has no value until the kernel runs", "use condition.select(a, b), or a.max(b)")
        return True

    def __neg__(self) -> Scalar:
        return self.apply("neg")

    def __invert__(self) -> Scalar:
        return self.apply("not")

    def apply(self, function: str) -> Scalar:
        if function not in simd.COMPUTE:
            raise InputError(f"{function!r} is not a function of a kernel", f"choose one of {', '.join(simd.COMPUTE)}")
        return self.body.compute(function, self)

    def is_nan(self) -> Scalar:
        return ~self.equals(self)

    def select(self, if_true: Any, if_false: Any) -> Scalar:
        if not isinstance(if_true, Scalar) and not isinstance(if_false, Scalar):
            raise InputError("one side of a choice must be a Scalar", "give it a type with body.scalar(number, dtype)")
        return self.body.compute("select", self, if_true, if_false)

    def cast(self, to: DType) -> Scalar:
        return self if to == self.dtype else self.body.compute("cast", self, to=np.dtype(to))

    def bitcast(self, to: DType) -> Scalar:
        return self if to == self.dtype else self.body.compute("bitcast", self, to=np.dtype(to))

    def fma(self, factor: Any, addend: Any) -> Scalar:
        operands = [self, *(self.body.like(value, self.dtype) for value in (factor, addend))]
        return self.body.pure(simd.FmaOp, operands, self.dtype)


def is_packed_later(tensor: SSAValue) -> bool:
    """Whether it is a constant whose elements are made only when they are asked for."""
    return isinstance(tensor.owner, nn.ConstantOp) and type(tensor.owner.data.data) is not Array


def identity(kind: str, dtype: DType) -> Any:
    lowest, highest = dtypes.extremes(dtype)
    return {"add": 0, "mul": 1, "max": lowest, "min": highest}[kind]


class Body:
    """Adds ops to a block, before `before` if given. Equal pure ops are made once, and axes of extent 1 vanish."""

    is_users = False  # whether a user's code is holding its values

    def __init__(self, block: Block, before: Operation | None = None, ranges: Ranges | None = None) -> None:
        self.block, self.before, self.ranges = block, before, ranges or Ranges()
        self.known: dict[Any, Scalar] = {}
        self.written: set[SSAValue] = set()  # what is read from these is never reused
        self.lets: dict[Any, Expr] = {}
        self.sources: dict[str, Operation] = {}  # the ops that define the symbols of `lets`
        self.map_axes: Axes = ()

    def add(self, op: Operation) -> None:
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self.block, self.before, self.known, self.lets
        self.block, self.before, self.known, self.lets = block, None, dict(self.known), dict(self.lets)
        yield
        self.block, self.before, self.known, self.lets = outer

    def variable(self, prefix: str, extent: Size) -> Expr:
        number = 0
        while f"{prefix}{number}" in self.ranges.extents:
            number += 1
        variable = sizes.symbol(f"{prefix}{number}")
        self.ranges.add(variable, extent)
        return variable

    def axes(self, prefix: str, extents: Sequence[Size]) -> tuple[list[Size], Axes]:
        index: list[Size] = [0 if extent == 1 else self.variable(prefix, extent) for extent in extents]
        return index, tuple((item, extent) for item, extent in zip(index, extents) if isinstance(item, Expr))

    def pure(
        self, kind: type[Op], operands: Sequence[Any], dtype: DType, tile: Tile | None = None, /, **parameters: Any
    ) -> Scalar:
        values = [operand.ssa if isinstance(operand, Scalar) else operand for operand in operands]
        key = (kind, *values, dtype, tile, *[repr(v) if type(v) is float else v for v in parameters.values()])
        found = self.known.get(key)
        if found is None or (values and values[0] in self.written):
            result = tile_type(dtype, tile or simd.widest([tile_of(value) for value in values]))
            self.add(op := kind.make(values, (result,), **parameters))
            self.known[key] = found = Scalar(self, op.result)  # pyright: ignore[reportAttributeAccessIssue]
        return found

    def constant(self, value: Any, dtype: DType) -> Scalar:
        if dtype in dtypes.HALVES or dtype in dtypes.STORAGE_ONLY:  # kernels know these only by their bits
            bits = dtypes.unsigned_like(dtype)
            return self.constant(np.asarray(value, dtype).view(bits), bits).bitcast(dtype)
        return self.pure(simd.ConstantOp, (), dtype, (1, 1), value=np.asarray(value).astype(dtype).item())

    def like(self, value: Any, dtype: DType) -> Scalar:
        if isinstance(value, Expr):
            return self.index(value).cast(dtype)
        return value if isinstance(value, Scalar) else self.constant(value, dtype)

    def index(self, value: Size, tile: Tile = (1, 1)) -> Scalar:
        if isinstance(value, int):
            return self.constant(value, I64)
        return self.pure(simd.IndexOp, (), I64, tile, value=value)

    def compute(self, function: str, *operands: Any, to: DType | None = None) -> Scalar:
        skipped = function == "select"
        dtype = next(value.dtype for value in operands[skipped:] if isinstance(value, Scalar))
        values = [*operands[:skipped], *(self.like(value, dtype) for value in operands[skipped:])]
        dtype = to if to is not None else BOOL if function in ("equal", "less", "less_equal") else dtype
        return self.pure(simd.COMPUTE[function], values, dtype)

    def read(self, tensor: SSAValue, index: Sequence[Size], shape: Shape | None = None) -> Scalar:
        """Looks through views, and reads a constant with one value as that value."""
        while isinstance(tensor.owner, ops.ViewOp):
            shape = shape if shape is not None or len(index) == 1 else tensor.owner.result.type.shape
            tensor = tensor.owner.input
        array = None if is_packed_later(tensor) else nn.constant_array(tensor)
        if array is not None and array.size and (array.size == 1 or not any(array.strides)):
            return self.constant(array.flat[0], array.dtype)
        return self.pure(ops.ReadOp, [tensor], dtype_of(tensor), (1, 1), **_place(tensor, index, shape))

    def read_word(self, tensor: SSAValue, offset: Size, dtype: DType) -> Scalar:
        """Several narrow integers at once."""
        return self.pure(ops.ReadOp, [tensor], dtype, (1, 1), index=(offset,), shape=None)

    def write(self, tensor: SSAValue, index: Sequence[Size], value: Any, shape: Shape | None = None) -> None:
        self.written.add(tensor)
        self.add(ops.WriteOp.make([tensor, self.like(value, dtype_of(tensor)).ssa], **_place(tensor, index, shape)))

    def local(self, dtype: DType, shape: Shape) -> SSAValue:
        self.add(op := ops.LocalOp.make((), [TensorType.of(dtype, shape)]))
        self.written.add(op.result)
        return op.result

    def let(self, value: Scalar, extent: Size) -> Size:
        if extent == 1:
            return 0
        if isinstance(source := value.ssa.owner, simd.ConstantOp | simd.IndexOp):
            return self.ranges.simplify(sizes.maximum(sizes.minimum(source.value, extent - 1), 0))
        if (value.ssa, extent) not in self.lets:
            symbol = self.lets[value.ssa, extent] = self.variable("g", extent)
            self.add(op := ops.LetOp.make([value.ssa], symbol=symbol, extent=extent))
            self.sources[str(symbol)] = op
        return self.lets[value.ssa, extent]

    def define(self, prefix: str, value: Size, extent: Size) -> Size:
        if isinstance(value, int):
            return value
        symbol = self.variable(prefix, extent)
        self.add(ops.DefineOp.make(symbol=symbol, extent=extent, value=value))
        return symbol

    def reduce(self, kind: str, extents: Sequence[Size], term: Callable[..., Scalar]) -> Scalar:
        index, axes = self.axes("k", extents)
        if not axes:
            return term(*index)
        with self.inside(block := Block()):
            value = term(*index)
            self.add(ops.YieldOp.make([value.ssa]))
        self.add(op := ops.ReduceOp.make((), [value.ssa.type], [Region(block)], axes=axes, kind=kind))
        return Scalar(self, op.result)

    def contract(
        self,
        dtype: DType,
        extents: Sequence[Size],
        factors: Callable[..., Sequence[Scalar]],
        offset: int = 0,
        initial: Scalar | None = None,
        dot: tuple[DType, DType] | None = None,
        form: str = PLAIN,
        small: bool = False,
    ) -> Scalar:
        """The sum of `lhs * (rhs + offset)` in `dtype`. `factors` takes the index, and gives `lhs` and `rhs`."""
        index, axes = self.axes("k", extents)
        if not axes and form != PLAIN:
            axes = ((self.variable("k", 1), 1),)
        if not axes and dot:
            start = self.constant(0, dtype) if initial is None else initial
            return self.pure(simd.DotOp, [*factors(*index), start], dtype, parts=dot)
        if not axes:
            lhs, rhs = (factor.cast(dtype) for factor in factors(*index))
            product = lhs * (rhs + offset if offset else rhs)
            return product if initial is None else product + initial
        with self.inside(block := Block()):
            values = [factor.ssa for factor in factors(*index)]
            self.add(ops.YieldOp.make(values))
        named = roles([axis for axis, _ in self.map_axes], *symbols_by_side(values, self.sources))
        operands = [] if initial is None else [initial.ssa]
        terms = {"offset": offset, "dot": dot, "form": form, "small": small}
        self.add(op := ContractOp.make(operands, [tile_type(dtype)], [Region(block)], axes=axes, **terms, **named))
        return Scalar(self, op.result)

    def attend(
        self,
        extent: Size,
        terms: Callable[[Size], Sequence[Scalar]],
        nan_is_zero: bool = False,
        bounds: Sequence[Scalar] = (),
    ) -> Scalar:
        """`terms` takes the index, and gives a score and a value."""
        axes = ((variable := self.variable("k", extent), extent),)
        with self.inside(block := Block()):
            self.add(ops.YieldOp.make(values := [term.ssa for term in terms(variable)]))
        self.add(
            op := ops.AttendOp.make(
                [x.ssa for x in bounds], [values[0].type], [Region(block)], axes=axes, nan_is_zero=nan_is_zero
            )
        )
        return Scalar(self, op.result)

    @contextmanager
    def each(self, extents: Sequence[Size]) -> Iterator[list[Size]]:
        index, axes = self.axes("j", extents)
        if not axes:
            yield index
            return
        with self.inside(block := Block()):
            yield index
        self.add(ops.EachOp.make(regions=[Region(block)], axes=axes))

    @contextmanager
    def when(self, low: Size, high: Size) -> Iterator[None]:
        if self.ranges.at_most(low + 1, high):
            yield
            return
        with self.inside(block := Block()):
            yield
        if not self.ranges.at_most(high, low):
            self.add(ops.WhenOp.make(regions=[Region(block)], low=low, high=high))
        else:
            block.erase(safe_erase=False)

    def loop(
        self,
        extent: Size,
        trip: Callable[..., Sequence[Scalar] | None],
        initial: Sequence[Scalar] = (),
        tiles: Sequence[Tile] | None = None,
        prefix: str = "t",
        **options: Any,
    ) -> list[Scalar]:
        """`trip` takes the counter and the carried values, and returns the next ones."""
        if extent == 1 and not options.get("exits") and options.get("start", 0) == 0:
            return list(trip(0, *initial) or ())
        variable = self.variable(prefix, extent)
        types = [tile_type(value.dtype, tile) for value, tile in zip(initial, tiles or [v.tile for v in initial])]
        with self.inside(block := Block(arg_types=types)):
            values = trip(variable, *(Scalar(self, argument) for argument in block.args)) or ()
            self.add(ops.YieldOp.make([value.ssa for value in values]))
        axes = ((variable, extent),)
        self.add(op := ops.ForOp.make([value.ssa for value in initial], types, [Region(block)], axes=axes, **options))
        return [Scalar(self, result) for result in op.results]


def _place(tensor: SSAValue, index: Sequence[Size], shape: Shape | None) -> dict[str, Any]:
    plain = shape is None or len(index) == 1 or tuple(shape) == tensor.type.shape  # pyright: ignore
    return {"index": tuple(index), "shape": None if plain else tuple(shape or ())}


class MapBuilder(Body):
    """The body of a new map, whose variables are `point` and whose results are written through `outputs`."""

    def __init__(self, extents: Sequence[Size], types: Sequence[Any], prefix: str = "i") -> None:
        super().__init__(Block(arg_types=types))
        self.point, self.map_axes = self.axes(prefix, extents)
        self.outputs = list(self.block.args)
        self.written.update(self.outputs)

    def finish(self, initial: SSAValue | None = None, **parameters: Any) -> ops.MapOp:
        operands = [] if initial is None else [initial]
        return ops.MapOp.make(operands, self.block.arg_types, [Region(self.block)], axes=self.map_axes, **parameters)
