"""Builds `nn` ops with numpy-like code, folding as it goes. Importers and rewrite patterns both use it.

y = (x - x.reduce("max", [1])).apply(ExpOp) * 0.5
"""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Shape, Size
from ...tensors.dtypes import BOOL, I64, DType, is_float, is_integer
from .. import program
from ..attributes import ShapedType, TensorType
from ..base import OpT, expect, node_location
from . import elementwise as ew
from .broadcasting import common_shape, may_stretch
from .constants import SIZE_LIMIT, AssertOp, BindSizeOp, ConstantOp, IotaOp, check_op, constant_array
from .folding import SYMBOLIC_LIMIT, expands_weights, fold, known_sizes, object_array, sizes_op
from .indexing import GatherOp, ScatterOp
from .movement import BroadcastOp, ConcatOp, MovementOp, PadOp, ReshapeOp, SliceOp, TransposeOp
from .op import NNOp, Requirement, aligned, replaced
from .reductions import MatmulOp, ReduceOp, ScanOp

T = TypeVar("T")

# Bytes that one graph may spend on folded constants, beyond 8 for each byte that it is given. They are all kept alive.
FOLDING_ALLOWANCE = 1 << 28


class Graph:
    """Inserts ops at one place, each with the current location."""

    def __init__(self, builder: Builder, symbols: set[str] | None = None) -> None:
        self.builder = builder
        self.location: Any = None
        self._symbols = symbols
        self._numbers = itertools.count()
        self._made: dict[Hashable, Any] = {}  # what `once` has built, and is in scope
        self._allowance = FOLDING_ALLOWANCE
        self.open_blocks: list[Block] = []  # those being built, which no op holds yet
        self.counters: list[Expr] = []  # of the loops being built

    @staticmethod
    def at_end(block: Block) -> Graph:
        """For a new function body."""
        return Graph(Builder(InsertPoint.at_end(block)), set())

    @staticmethod
    def before(op: Operation, rewriter: Builder | None = None) -> Graph:
        """For the ops that replace `op`, which inherit its location."""
        place = InsertPoint.before(op)
        graph = Graph(rewriter or Builder(place))
        graph.builder.insertion_point = place
        graph.location = op.location
        return graph

    def at_node(self, name: str) -> None:
        self.location = node_location(name)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self._taken_symbols()  # while the whole module is still in reach
        outer, made = self.builder.insertion_point, dict(self._made)
        self.builder.insertion_point = InsertPoint.at_end(block)
        self.open_blocks.append(block)
        try:
            yield
        except Exception:
            block.drop_all_references()  # the caller may go on without it
            raise
        finally:
            self.open_blocks.pop()
            self.builder.insertion_point, self._made = outer, made

    def once(self, build: Callable[..., T], *arguments: Any, **hints: Any) -> T:
        """What `build` gave for these arguments before, as in an earlier layer. `hints` do not tell calls apart."""
        key = (build, *(x.ssa if isinstance(x, Value) else x for x in arguments))
        if key not in self._made:
            self._made[key] = build(*arguments, **hints)
        return self._made[key]

    def insert(self, op: OpT) -> OpT:
        if self.location is not None:
            op.location = self.location
        return self.builder.insert(op)

    def wrap(self, value: SSAValue) -> Value:
        return Value(self, value)

    def build_all(self, kind: type[NNOp], /, *operands: Value, **parameters: Any) -> list[Value]:
        """The op's results. A shape rule that is broken raises xDSL's VerifyException."""
        op = kind(*(operand.ssa for operand in operands), **parameters)
        is_view = isinstance(op, MovementOp)
        may_fold = self._allowance > 0 or is_view or all(_is_small(x.type) for x in op.results)
        if not may_fold or expands_weights(op) or (constants := fold(op)) is None:
            return [self.wrap(result) for result in self.insert(op).results]
        op.erase()
        if not is_view:
            self._allowance -= sum(made.array.nbytes for made in constants if isinstance(made, ConstantOp))
        return [self.wrap(self.insert(constant).result) for constant in constants]

    def build(self, kind: type[NNOp], /, *operands: Value, **parameters: Any) -> Value:
        (result,) = self.build_all(kind, *operands, **parameters)
        return result

    def constant(self, value: Any, dtype: Any = None) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        self._allowance += 8 * array.nbytes
        return self.wrap(self.insert(ConstantOp(array)).result)

    def sizes(self, values: Size | Sequence[Size], dtype: DType = I64) -> Value:
        """A scalar or a vector of sizes, as a tensor."""
        array = object_array(values, [len(values)]) if isinstance(values, Sequence) else object_array([values], [])
        return self.wrap(self.insert(sizes_op(array, dtype)).result)

    def lift(self, value: Any, dtype: DType) -> Value:
        """A value as it is; a number, an array or a size as a tensor of the given type."""
        if isinstance(value, Value):
            return value
        return self.sizes(value).cast(dtype) if isinstance(value, Expr) else self.constant(value, dtype)

    def full(self, shape: Sequence[Size], value: Any, dtype: DType) -> Value:
        return self.lift(value, dtype).broadcast(shape)

    def iota(self, count: Size, axis: int = 0, rank: int = 1) -> Value:
        """Positions along one axis of a tensor of the given rank."""
        return self.build(IotaOp, count=count).reshape(replaced([1] * rank, axis, count))

    def elementwise(self, kind: type[ew.ElementwiseOp], *operands: Any, **parameters: Any) -> Value:
        """Numbers take the type of the last tensor, and open sizes that may turn out to be 1 broadcast."""
        dtype = [operand for operand in operands if isinstance(operand, Value)][-1].dtype
        values = self.align([self.lift(operand, dtype) for operand in operands])
        return self.build(kind, *values, **parameters)

    def select(self, condition: Value, if_true: Any, if_false: Any) -> Value:
        return self.elementwise(ew.SelectOp, condition, if_true, if_false)

    def align(self, values: Sequence[Value], spare: int = 0) -> list[Value]:
        """Makes explicit the broadcasting that depends on open sizes, on all but the last `spare` axes."""
        shapes = [value.shape[: value.rank - spare] for value in values]
        if all(len(set(column)) <= 1 for column in aligned(shapes)):
            return list(values)
        common = common_shape(*shapes)
        stretched = []
        for value, shape in zip(values, shapes):
            wanted = common[len(common) - len(shape) :]
            # A size that is 1 only when the others are too needs no stretching: the op checks that they agree.
            target = [have if have == 1 or not may_stretch(have, want) else want for have, want in zip(shape, wanted)]
            stretched.append(value.broadcast([*target, *value.shape[len(shape) :]]))
        return stretched

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.build(ConcatOp, *values, axis=values[0].axis(axis))

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concat([value.unsqueeze([axis]) for value in values], axis)

    def fresh_symbol(self, hint: str = "n") -> Expr:
        """A symbol that the module does not have yet, named after the hint."""
        stem = re.sub(r"\W+", "_", hint, flags=re.ASCII).strip("_")[:40] or "n"
        # Kernels name their index variables with one letter and a number, or with a leading underscore.
        reserved = keyword.iskeyword(stem) or re.fullmatch(r"\d.*|[a-z]\d+|min|max|float|dtype|row|lane", stem)
        name = stem = f"size_{stem}" if reserved else stem
        while name in self._taken_symbols():
            name = f"{stem}_{next(self._numbers)}"
        self._taken_symbols().add(name)
        return sizes.symbol(name)

    def _taken_symbols(self) -> set[str]:
        if self._symbols is None:
            root = self.builder.insertion_point.block.get_toplevel_object()
            self._symbols = program.all_symbols(root) if isinstance(root, Operation) else set()
        return self._symbols

    def bind_size(self, scalar: Value, hint: str = "n", signed: bool = False) -> Size:
        """An integer scalar as a size. Unless `signed`, a negative one is a fault; if so, it saturates at ±2^47."""
        if (known := scalar.known_sizes) is not None:
            return known.item()
        return self.once(self._bind_scalar, scalar, signed, hint=hint)

    def _bind_scalar(self, scalar: Value, signed: bool, hint: str) -> Size:
        value = scalar.reshape([]).cast(I64)
        if not signed:
            return self._bind(value, hint)
        # Symbols are never negative, and an offset would overflow in products.
        value = value.clip(-SIZE_LIMIT // 2, SIZE_LIMIT // 2)
        return self._bind(value.maximum(0), hint) - self._bind((-value).maximum(0), f"minus_{hint}")

    def _bind(self, value: Value, hint: str) -> Expr:
        symbol = self.fresh_symbol(hint)
        self.insert(BindSizeOp.make([value.ssa], symbol=symbol))
        return symbol

    def bind_sizes(self, vector: Value, hint: str = "n", signed: bool = False) -> list[Size]:
        """The elements of an integer tensor of static shape, as sizes."""
        if (known := vector.known_sizes) is not None:
            return known.ravel().tolist()
        (count,) = sizes.static([vector.count])
        return [self.bind_size(vector.element(i), hint, signed) for i in range(count)]

    def named(self, size: Size, hint: str = "n") -> Size:
        """A symbol that stands for a size which is not negative, so that what is built on it stays short."""
        if isinstance(size, int) or sizes.symbol_name(size):
            return size
        return self.once(self._bind, self.once(self.sizes, size), hint=hint)

    def require(self, low: Size, high: Size, message: str, equal: bool = False) -> None:
        """`low <= high` or `low == high`, checked now if it can be and else at run time."""
        need = Requirement(low, high, message, equal)
        expect(not need.fails, need.explain())
        if not need.holds:
            self.insert(check_op(need))

    def require_all(self, condition: Value, message: str) -> None:
        if condition.array is None or not condition.array.all():
            self.insert(AssertOp.make([condition.ssa], message=message))

    def true_positions(self, mask: Value, count: Expr | None = None) -> Value:
        """Compaction: the positions of the true elements of a vector. Their number is a new symbol, or `count`."""
        if mask.array is not None and count is None:
            return self.constant(np.flatnonzero(mask.array), I64)
        (length,), ones = mask.shape, mask.cast(I64)
        count = self.fresh_symbol("count") if count is None else count
        self.insert(BindSizeOp.make([ones.reduce("add", [0]).reshape([]).ssa], symbol=count))
        # Each false element lands in a spare last slot.
        slots = self.select(mask, self.build(ScanOp, ones, kind="add", axis=0) - 1, count)
        positions = self.build(ScatterOp, self.full([count + 1], 0, I64), self.iota(length), slots, axis=0)
        return positions.slice(0, 0, count)


def _is_small(kind: Attribute) -> bool:
    return isinstance(kind, TensorType) and isinstance(kind.count, int) and kind.count <= SYMBOLIC_LIMIT


def _binary(kind: type[ew.ElementwiseOp], swapped: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.graph.elementwise(kind, *((b, a) if swapped else (a, b)))


class Value:
    """An SSA value with the graph that builds on it. Axes may be negative. `/` on integers rounds toward zero."""

    __slots__ = ("graph", "ssa")
    __array_ufunc__ = None  # so that `array + value` comes here

    def __init__(self, graph: Graph, ssa: SSAValue) -> None:
        self.graph, self.ssa = graph, ssa

    @property
    def type(self) -> ShapedType:
        assert isinstance(self.ssa.type, ShapedType)
        return self.ssa.type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def count(self) -> Size:
        return self.type.count

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.ssa.type, TensorType)

    @property
    def array(self) -> np.ndarray | None:
        """The elements, if they are constant."""
        return constant_array(self.ssa)

    @property
    def known_sizes(self) -> np.ndarray | None:
        """The elements as an object array of sizes, if they are few and follow from shapes and constants."""
        return known_sizes(self.ssa)

    def axis(self, axis: int, extra: int = 0) -> int:
        rank = self.rank + extra
        expect(-rank <= axis < rank, f"axis {axis} is not an axis of a tensor of rank {rank}")
        return int(axis) % rank

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is only known at run time")

    __add__, __radd__ = _binary(ew.AddOp), _binary(ew.AddOp, True)
    __sub__, __rsub__ = _binary(ew.SubOp), _binary(ew.SubOp, True)
    __mul__, __rmul__ = _binary(ew.MulOp), _binary(ew.MulOp, True)
    __truediv__, __rtruediv__ = _binary(ew.DivOp), _binary(ew.DivOp, True)
    __mod__, __pow__ = _binary(ew.ModOp), _binary(ew.PowOp)
    __and__, __or__, __xor__ = _binary(ew.AndOp), _binary(ew.OrOp), _binary(ew.XorOp)
    __lshift__, __rlshift__, __rshift__ = _binary(ew.ShlOp), _binary(ew.ShlOp, True), _binary(ew.ShrOp)
    __lt__, __gt__ = _binary(ew.LessOp), _binary(ew.LessOp, True)
    __le__, __ge__ = _binary(ew.LessEqualOp), _binary(ew.LessEqualOp, True)
    equal, minimum, maximum = _binary(ew.EqualOp), _binary(ew.MinOp), _binary(ew.MaxOp)

    def __neg__(self) -> Value:
        return self.apply(ew.NegOp)

    def __abs__(self) -> Value:
        return self.apply(ew.AbsOp)

    def __invert__(self) -> Value:
        return self.apply(ew.NotOp)

    def __matmul__(self, other: Value) -> Value:
        return self.graph.build(MatmulOp, *self.graph.align([self, other], spare=2))

    def apply(self, kind: type[NNOp], /, *others: Value, **parameters: Any) -> Value:
        return self.graph.build(kind, self, *others, **parameters)

    def clip(self, low: Any, high: Any) -> Value:
        return self.maximum(low).minimum(high)

    def cast(self, dtype: Any) -> Value:
        return self if self.dtype == dtype else self.apply(ew.CastOp, to=np.dtype(dtype))

    def bitcast(self, dtype: Any) -> Value:
        return self if self.dtype == dtype else self.apply(ew.BitcastOp, to=np.dtype(dtype))

    def reshape(self, shape: Iterable[Size]) -> Value:
        """Every size is spelled out: -1 and 0 have no special meaning."""
        shape = tuple(shape)
        return self if shape == self.shape else self.apply(ReshapeOp, shape=shape)

    def unsqueeze(self, axes: Sequence[int]) -> Value:
        added, old = {self.axis(axis, len(axes)) for axis in axes}, iter(self.shape)
        expect(len(added) == len(axes), f"axes {list(axes)} must be distinct")
        return self.reshape([1 if axis in added else next(old) for axis in range(self.rank + len(added))])

    def squeeze(self, axes: Iterable[int]) -> Value:
        dropped = {self.axis(axis) for axis in axes}
        for axis in dropped:
            self.graph.require(self.shape[axis], 1, f"axis {axis} has size {{0}}, so it cannot be dropped", equal=True)
        return self.reshape(size for axis, size in enumerate(self.shape) if axis not in dropped)

    def with_rank(self, rank: int) -> Value:
        """With leading axes of size 1."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def transpose(self, perm: Iterable[int]) -> Value:
        perm = [self.axis(axis) for axis in perm]
        return self if perm == list(range(self.rank)) else self.apply(TransposeOp, perm=perm)

    def move_axis(self, source: int, destination: int) -> Value:
        perm = list(range(self.rank))
        perm.insert(self.axis(destination), perm.pop(self.axis(source)))
        return self.transpose(perm)

    def broadcast(self, shape: Iterable[Size]) -> Value:
        shape = tuple(shape)
        return self if shape == self.shape else self.apply(BroadcastOp, shape=shape)

    def slice(self, axis: int, start: Size, count: Size, step: Size = 1) -> Value:
        """`count` elements along one axis. Nothing wraps around or is clamped."""
        axis = self.axis(axis)
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        starts, steps = replaced([0] * self.rank, axis, start), replaced([1] * self.rank, axis, step)
        return self.apply(SliceOp, starts=starts, steps=steps, shape=replaced(self.shape, axis, count))

    def take(self, axis: int, position: Size) -> Value:
        """One position along an axis, which is dropped."""
        return self.slice(axis, position, 1).squeeze([axis])

    def element(self, position: int) -> Value:
        """One element in row-major order, from where it was made: it may be known though its neighbours are not."""
        source, casts = self.ssa, []
        while isinstance(op := source.owner, ReshapeOp | ConcatOp | ew.CastOp):
            pieces = [self.graph.wrap(operand) for operand in op.operands]
            if isinstance(op, ConcatOp) and (op.axis or not sizes.is_static([piece.count for piece in pieces])):
                break
            casts += [op.to] if isinstance(op, ew.CastOp) else []
            while len(pieces) > 1 and position >= (skipped := sizes.static([pieces[0].count])[0]):
                position, pieces = position - skipped, pieces[1:]
            source = pieces[0].ssa
        found = self.graph.wrap(source)
        found = found.reshape([]) if (found.count, position) == (1, 0) else found.flatten().take(0, position)
        for dtype in reversed(casts):
            found = found.cast(dtype)
        return found

    def flatten(self) -> Value:
        return self.reshape([self.count])

    def widened(self) -> Value:
        """Narrow floats as float32, for a formula that should round only once."""
        return self.cast(np.float32) if is_float(self.dtype) and self.dtype.itemsize < 4 else self

    def flip(self, axis: int) -> Value:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, pads: Sequence[Sequence[Size]], value: Any = 0, mode: str = "constant") -> Value:
        if all(tuple(pair) == (0, 0) for pair in pads) and len(pads) == self.rank:
            return self
        return self.apply(PadOp, self.graph.lift(value, self.dtype), pads=pads, mode=mode)

    def gather(self, *indices: Value, axis: int = 0, clamp: bool = False) -> Value:
        return self.apply(GatherOp, *indices, axis=self.axis(axis), clamp=clamp)

    def reduce(self, kind: str, axes: Iterable[int], keep: bool = True) -> Value:
        axes = sorted({self.axis(axis) for axis in axes})
        reduced = self.apply(ReduceOp, kind=kind, axes=axes) if axes else self
        return reduced if keep else reduced.squeeze(axes)

    def mean(self, axes: Iterable[int], keep: bool = True) -> Value:
        axes = sorted({self.axis(axis) for axis in axes})
        count = sizes.product(self.shape[axis] for axis in axes)
        # The mean of narrow integers fits their type even where their sum and their number do not.
        wide = self.cast(I64) if is_integer(self.dtype) and self.dtype.itemsize < 8 else self.widened()
        return (wide.reduce("add", axes, keep) / count).cast(self.dtype)

    def as_condition(self) -> Value:
        """The one element, as a boolean scalar."""
        return self.reshape([]).cast(BOOL)
