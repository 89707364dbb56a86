"""What users build maps with: a few of the inner builders' methods, which check what they are given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from ...dialects import loop, nn, simd, syntax
from ...dialects.attributes import TensorType
from ...dialects.base import node_name, show_type
from ...dialects.custom import CustomOp
from ...dialects.loop import ContractOp, Copier, MapBuilder, MapOp, Scalar
from ...errors import InputError
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import F32, HALVES, I32, I64, DType, is_integer

OpT = TypeVar("OpT", bound=Operation)


def contraction_of(kernel: MapOp) -> ContractOp | None:
    """The map's sum of products, if it has no other loop. Such a map gets the tiles of a matrix product."""
    return loop.MapAnalysis(kernel).contraction


class Loops:
    """Builds maps before an op, and gives them its location."""

    def __init__(self, op: Operation, builder: Builder) -> None:
        self._op, self._builder = op, builder

    @staticmethod
    def before(op: Operation, rewriter: Builder | None = None) -> Loops:
        if loop.map_of(op.parent_op()) is not None:
            raise InputError(f"no map can be built before {op.name}, which is inside one", "use Body.before there")
        return Loops(op, rewriter or Builder(InsertPoint.before(op)))

    def constant(self, array: Any) -> SSAValue:
        return self._insert(nn.ConstantOp(np.array(array))).result

    def map(self, extents: Sequence[Size], types: Sequence[TensorType], fill: Callable[..., None]) -> list[SSAValue]:
        """Tensors of these types. `fill` takes the body, a point's index and the tensors, and writes its elements."""
        if not isinstance(types, Sequence) or not types or not all(isinstance(kind, TensorType) for kind in types):
            raise InputError("a map needs a list of its results' types", "give one such as [x.type]")
        inner = MapBuilder(_sizes(extents, "extents"), types)
        fill(Body(inner), inner.point, *inner.outputs)
        for position, output in enumerate(inner.outputs):
            if not any(isinstance(use.operation, loop.WriteOp) for use in output.uses):
                raise InputError(f"the map never writes its result {position}", "call body.write(out, index, value)")
        nodes = self._op.nodes if isinstance(self._op, MapOp) else tuple(filter(None, [node_name(self._op)]))
        kernel = inner.finish(strategy=self._op.strategy if isinstance(self._op, MapOp) else "", nodes=nodes)
        _verify(kernel)
        return list(self._insert(kernel).results)

    def tabulate(self, kind: TensorType, element: Callable[[Body, list[Size]], Any]) -> SSAValue:
        """The tensor that has `element(body, index)` at each index."""
        if not isinstance(kind, TensorType):
            raise InputError(f"tabulate needs a TensorType, not {type(kind).__name__}", "give one such as x.type")
        return self.map(kind.shape, [kind], lambda body, index, out: body.write(out, index, element(body, index)))[0]

    def _insert(self, op: OpT) -> OpT:
        op.location = self._op.location
        return self._builder.insert(op, InsertPoint.before(self._op))


class _Inserting(loop.Body):
    """Adds to the body of a map that exists, and tells the pattern driver."""

    def __init__(self, op: Operation, kernel: MapOp, builder: Builder) -> None:
        assert op.parent is not None
        super().__init__(op.parent, op, loop.ranges_in(kernel))
        self.builder, self.map_axes, self.sources = builder, kernel.axes, _sources_in(kernel)
        self.written = _written_in(kernel)

    def add(self, op: Operation) -> None:
        if self.before is None:
            super().add(op)
        else:
            self.builder.insert(op, InsertPoint.before(self.before))


class Body:
    """The scalar code of a map. It reads 16-bit floats as float32, and rounds them when it writes them."""

    def __init__(self, inner: loop.Body) -> None:
        self._inner, inner.is_users = inner, True

    @staticmethod
    def before(op: Operation, rewriter: Builder | None = None) -> Body:
        """For the scalar ops that replace `op`, which is inside a map."""
        if (kernel := loop.map_of(op.parent_op())) is None:
            raise InputError(f"{op.name} is not inside a map", "use Loops.before to build whole maps")
        return Body(_Inserting(op, kernel, rewriter or Builder(InsertPoint.before(op))))

    def wrap(self, value: SSAValue) -> Scalar:
        if not isinstance(getattr(value, "type", None), simd.TileType):
            raise InputError("wrap takes a scalar value of the map", "take an element of a tensor with body.read")
        return Scalar(self._inner, value)

    def scalar(self, value: Any, dtype: Any) -> Scalar:
        """A number, a size or an index as a value to compute with."""
        return self._inner.like(value, _computing(dtype))

    def read(self, tensor: SSAValue, index: Sequence[Size]) -> Scalar:
        value = self._inner.read(tensor, _index_into(tensor, index))
        return value.cast(_computing(value.dtype))

    def write(self, tensor: SSAValue, index: Sequence[Size], value: Any) -> None:
        place = _index_into(tensor, index)
        if tensor not in self._inner.written:
            raise InputError("a map can write only its own results")
        dtype, scalar = simd.dtype_of(tensor), self._term(value, simd.dtype_of(tensor))
        if scalar.dtype not in (dtype, _computing(dtype)):
            raise InputError(f"a {scalar.dtype} cannot be written to a tensor of {dtype}", "convert it with .cast")
        self._inner.write(tensor, place, scalar.cast(dtype))

    def look_up(self, value: Scalar, extent: Size) -> Size:
        """An index from data, clamped to lie below `extent`."""
        if not isinstance(value, Scalar) or not is_integer(value.dtype):
            raise InputError("look_up takes a Scalar of integers")
        return self._inner.let(value if value.dtype == I32 else value.cast(I64), extent)

    def reduce(self, kind: str, extents: Sequence[Size], term: Callable[..., Scalar]) -> Scalar:
        if kind not in simd.REDUCTIONS:
            raise InputError(f"{kind!r} is not a reduction", f"choose one of {', '.join(simd.REDUCTIONS)}")
        return self._inner.reduce(kind, _sizes(extents, "extents"), lambda *index: self._term(term(*index)))

    def contract(self, dtype: Any, extents: Sequence[Size], factors: Callable[..., Sequence[Scalar]]) -> Scalar:
        """The sum in `dtype` of the products of the pairs that `factors` gives."""

        def pair(*index: Size) -> list[Scalar]:
            if not isinstance(given := factors(*index), Sequence) or len(given) != 2:
                raise InputError("a contraction's function must give two factors", "return (a, b), not a * b")
            return [self._term(factor) for factor in given]

        return self._inner.contract(_computing(dtype), _sizes(extents, "extents"), pair)

    @contextmanager
    def each(self, extents: Sequence[Size]) -> Iterator[list[Size]]:
        """A loop whose trips may run in any order."""
        with self._inner.each(_sizes(extents, "extents")) as index:
            yield index

    def loop(self, extent: Size, trip: Callable[..., Sequence[Scalar]], initial: Sequence[Scalar]) -> list[Scalar]:
        """A loop in order. `trip` takes the counter and the carried values, and returns the next ones."""
        first = [self._term(value) for value in initial]

        def checked(*arguments: Any) -> list[Scalar]:
            given = () if (returned := trip(*arguments)) is None else returned
            if not isinstance(given, Sequence) or len(given) != len(first):
                raise InputError(f"each trip must give a list of {len(first)}, as the loop carries that many values")
            return [self._term(value, start.dtype) for value, start in zip(given, first)]

        return self._inner.loop(_sizes([extent], "extents")[0], checked, first)

    def recompute(self, value: SSAValue, at: Mapping[Expr, Size]) -> Scalar:
        """A scalar of another map, computed here. `at` gives that map's variables in terms of this one's."""
        scalar = self.wrap(value)
        if not isinstance(value.owner, Operation) or (kernel := loop.map_of(value.owner)) is None:
            raise InputError("a value that a loop carries cannot be recomputed")
        formula, written = loop.factor_of(scalar.ssa, _sources_in(kernel)), _written_in(kernel)
        ops = [inner for op in formula.ops for inner in op.walk()]
        scalars = (x for op in ops for x in op.operands if isinstance(x.type, simd.TileType))
        carried = (x.owner.parent_op() for x in scalars if not isinstance(x.owner, Operation))
        if any(not written.isdisjoint(op.operands) for op in ops) or not set(carried) <= set(ops):
            raise InputError("a value that depends on what its map writes or carries cannot be recomputed")
        bindings = {str(variable): item for variable, item in at.items()}
        own = {str(variable) for op in ops for variable, _ in loop.variables_of(op)}
        if missing := (formula.symbols & loop.ranges_in(kernel).extents.keys()) - own - bindings.keys():
            raise InputError(f"the value depends on {min(missing)}, which recompute was given no index for")
        copier, self._inner.is_users = Copier(self._inner, bindings), False
        for op in formula.ops:
            copier.copy(op)
        self._inner.is_users = True
        return copier.values[value]

    def _term(self, value: Any, dtype: DType | None = None) -> Scalar:
        if isinstance(value, Scalar):
            return value
        if dtype is None or not isinstance(value, int | float | np.generic | Expr):
            way_out = "read one with body.read, or make one with body.scalar(number, dtype)"
            raise InputError(f"expected a Scalar, not {type(value).__name__}", way_out)
        return self.scalar(value, dtype)


def kernel_of(op: CustomOp) -> list[SSAValue]:
    """Builds the maps of an op that has a kernel of its own."""
    which = f"the kernel of {op.name}" + (f" at node '{node_name(op)}'" if node_name(op) else "")
    try:
        made = op.build_kernel(Loops.before(op), *op.operands, **op.parameters)
    except InputError as error:
        raise InputError(f"{which}: {error.message}", error.way_out) from error
    results = list(made) if isinstance(made, Sequence) else [made]
    if [getattr(value, "type", None) for value in results] != list(op.result_types):
        given = [show_type(value.type) if isinstance(value, SSAValue) else type(value).__name__ for value in results]
        raise InputError(
            f"{which} gives {', '.join(given)}, but its infer_type says {', '.join(map(show_type, op.result_types))}",
            "return what loops.tabulate or loops.map gives, in those types",
        )
    return results


def _computing(dtype: Any) -> DType:
    return F32 if np.dtype(dtype) in HALVES else np.dtype(dtype)


def _sizes(items: Any, what: str) -> tuple[Size, ...]:
    found = syntax.normalized(items)
    if not isinstance(found, tuple) or not all(isinstance(item, int | Expr) for item in found):
        way_out = "give a list, and make an index of a value with body.look_up(value, extent)"
        raise InputError(f"{what} must be a list of integers, sizes or loop variables", way_out)
    return found


def _index_into(tensor: SSAValue, index: Sequence[Size]) -> tuple[Size, ...]:
    if not isinstance(kind := getattr(tensor, "type", None), TensorType):
        raise InputError(f"expected a tensor, not {type(tensor).__name__}", "make an array one with loops.constant")
    if len(found := _sizes(index, "an index")) not in (1, kind.rank):
        raise InputError(f"an index into {show_type(kind)} has {kind.rank} entries, or one offset, not {len(found)}")
    return found


def _sources_in(kernel: MapOp) -> dict[str, Operation]:
    return {str(op.symbol): op for op in kernel.walk() if isinstance(op, loop.NamingOp)}


def _written_in(kernel: MapOp) -> set[SSAValue]:
    return {*kernel.body.block.args, *(op.result for op in kernel.walk() if isinstance(op, loop.LocalOp))}


def _verify(kernel: MapOp) -> None:
    """The passes that follow take a map to be valid, and would fail far from the cause."""
    variables = loop.ranges_in(kernel).extents.keys()
    for op in kernel.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
        except VerifyException as error:
            raise InputError(f"{op.name} is not valid: {' '.join(str(error).split())[:300]}") from None
        scalars = (operand.owner for operand in op.operands if isinstance(operand.type, simd.TileType))
        homes = (owner.parent if isinstance(owner, Operation) else owner for owner in scalars)
        if not all(home is not None and home.is_ancestor(op) for home in homes):
            raise InputError(f"{op.name} uses a Scalar outside the loop or the map that made it")
        used = sizes.symbols_of(loop.expressions_of(op)) & variables
        if used and (stray := used - _visible_at(op)):
            raise InputError(f"{op.name} uses the variable {min(stray)} outside its loop")


def _visible_at(op: Operation) -> set[str]:
    nest = [op, *loop.enclosing(op)]
    named = [other for inner in nest if inner.parent for other in inner.parent.ops if isinstance(other, loop.NamingOp)]
    return {str(variable) for inner in (*nest, *named) for variable, _ in loop.variables_of(inner)}
