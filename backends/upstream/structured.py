"""Maps as `linalg.generic` ops on tensors.

The loops of such a map are all unordered, so they can be distributed: each reduction becomes one op over the axes
around it and its own, and each write becomes one over the axes around it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from ...dialects import loop, simd
from ...dialects.base import Axes
from ...dialects.simd import dtype_of
from ...symbolic import indices, sizes
from ...symbolic.sizes import Expr, Shape, Size
from .builder import Builder, Tensor, scalar_type
from .scalars import Scalars, is_scalar

Steps = dict[Expr, int]  # the coefficient of each variable in an index


def _extents(axes: Axes) -> Shape:
    return tuple(extent for _, extent in axes)


def _around(op: Operation) -> Axes:
    nests = [outer for outer in loop.enclosing(op) if isinstance(outer, loop.NestOp)]
    return tuple(axis for nest in reversed(nests) for axis in nest.axes)


def _linear(index: Size, axes: Axes, inner: frozenset[str]) -> tuple[Steps, Size] | None:
    """The index as positive multiples of the axes' variables, and a start that has none of the `inner` symbols."""
    terms = sizes.terms_of(index)
    steps = {variable: step for variable, _ in axes if (step := terms.get((variable.atom,), 0))}  # pyright: ignore
    start = index - sizes.total(variable * step for variable, step in steps.items())
    return (steps, start) if inner.isdisjoint(sizes.symbols_of(start)) and min(steps.values(), default=1) > 0 else None


def _inner_symbols(kernel: loop.MapOp) -> frozenset[str]:
    return frozenset(map(str, loop.ranges_in(kernel).extents))


def _covering_order(op: loop.WriteOp) -> Axes | None:
    """The axes around the write, in the order in which they run through all of its tensor."""
    axes, flat = _around(op), indices.flatten(op.index, op.seen_shape)
    place = lambda axis: next((at for at, item in enumerate(op.index) if str(axis[0]) in sizes.symbols_of(item)), 0)
    order = tuple(sorted(axes, key=place))
    is_whole = sizes.product(_extents(order)) == sizes.product(op.seen_shape)
    return order if is_whole and flat == indices.flatten([x for x, _ in order], _extents(order)) else None


def _slice_of(op: loop.WriteOp, inner: frozenset[str]) -> list[tuple[Expr | None, int, Size]] | None:
    """For each axis of the tensor, the one variable that runs along it, its step and its start."""
    axes, found = _around(op), []
    for item in op.index:
        if (parts := _linear(item, axes, inner)) is None or len(parts[0]) > 1:
            return None
        found.append((*next(iter(parts[0].items()), (None, 1)), parts[1]))
    used = [str(variable) for variable, _, _ in found if variable is not None]
    return found if sorted(used) == sorted(str(variable) for variable, _ in axes) else None


def is_structured(kernel: loop.MapOp) -> bool:
    inner = _inner_symbols(kernel)
    for op in kernel.walk():
        if isinstance(op, loop.MapOp | loop.EachOp | loop.ReductionOp):
            fits = inner.isdisjoint(sizes.symbols_of(_extents(op.axes))) and not getattr(op, "dot", None)
            fits = fits and (op is kernel or not isinstance(op, loop.MapOp))
        elif isinstance(op, loop.WriteOp):
            fits = _covering_order(op) is not None or _slice_of(op, inner) is not None
        else:
            fits = is_scalar(op) or isinstance(op, loop.YieldOp)
        if not fits:
            return False
    return True


class Structured:
    def __init__(
        self, builder: Builder, kernel: loop.MapOp, held: Callable[[SSAValue], Tensor], written: dict[SSAValue, Tensor]
    ) -> None:
        self.builder, self.held, self.written, self.inner = builder, held, written, _inner_symbols(kernel)
        self.order = {op: position for position, op in enumerate(kernel.walk(region_first=True))}
        self.namers = {str(op.symbol): op for op in self.order if isinstance(op, loop.NamingOp)}
        # The tensor that a read saw when its turn came, or that has a reduction's result at each point around it.
        self.sources: dict[Operation, Tensor] = {}

    def run(self) -> None:
        for op in self.order:
            if isinstance(op, loop.ReadOp):
                self.sources[op] = self.written[op.tensor] if op.tensor in self.written else self.held(op.tensor)
            elif isinstance(op, loop.ReductionOp):
                self.sources[op] = self.reduction(op)
            elif isinstance(op, loop.WriteOp) and 0 not in _extents(_around(op)):
                self.written[op.tensor] = self.write(op)

    def reduction(self, op: loop.ReductionOp) -> Tensor:
        builder, axes, dtype = self.builder, _around(op), dtype_of(op.result)
        if op.operands:
            totals = self.tabulated(op.operands[0], axes)
        else:
            totals = builder.empty(scalar_type(dtype), _extents(axes))
            totals = filled(builder, totals, builder.constant(loop.identity(op.kind, dtype), dtype))
        if 0 in _extents(axes + op.axes):
            return totals
        return self.generic(loop.yielded(op.body), axes, op.axes, totals, lambda body, old: body.combined(op, old))

    def tabulated(self, value: SSAValue, axes: Axes) -> Tensor:
        empty = self.builder.empty(scalar_type(dtype_of(value)), _extents(axes))
        return self.generic([value], axes, (), empty, lambda body, _: body.values[value])

    def computed(self, value: SSAValue, axes: Axes) -> Tensor:
        """The value at each point. A reduction's result, or what is only copied, is such a tensor already."""
        assert isinstance(value.owner, Operation)
        found = self.operand(value.owner, axes)
        return found[0] if found and found[1] == [{x: 1} for x, _ in axes] else self.tabulated(value, axes)

    def write(self, op: loop.WriteOp) -> Tensor:
        if (order := _covering_order(op)) is not None:
            return self.computed(op.value, order)
        builder, extents, cuts = self.builder, dict(_around(op)), _slice_of(op, self.inner) or []
        part = self.computed(op.value, tuple((x, extents[x]) for x, _, _ in cuts if x is not None))
        part = builder.shaped(part, [1 if x is None else extents[x] for x, _, _ in cuts])
        whole = builder.shaped(self.written[op.tensor], op.seen_shape)
        return builder.placed(part, whole, [start for _, _, start in cuts], [step for _, step, _ in cuts])

    def needed_for(self, values: Sequence[SSAValue]) -> list[Any]:
        """The ops that compute the values, in order, back to reads and to the results of reductions."""
        found, waiting = set[Any](), list[Any](value.owner for value in values)
        while waiting:
            if (op := waiting.pop()) not in found and not isinstance(op, loop.ReductionOp):
                waiting += [value.owner for value in op.operands if isinstance(value.type, simd.TileType)]
                waiting += [self.namers[x] for x in sizes.symbols_of(loop.expressions_of(op)) if x in self.namers]
            found.add(op)
        return sorted(found, key=self.order.__getitem__)

    def operand(self, op: Operation, axes: Axes) -> tuple[Tensor, list[Steps]] | None:
        """A tensor, and the affine index at which it has the op's value. Axes of size 1 are left out."""
        if isinstance(op, loop.ReductionOp):
            return self.sources[op], [{variable: 1} for variable, _ in _around(op)]
        if not isinstance(op, loop.ReadOp):
            return None
        kept = [(_linear(item, axes, self.inner), size) for item, size in zip(op.index, op.seen_shape) if size != 1]
        parts = [(*linear, size) for linear, size in kept if linear is not None]
        if len(parts) < len(kept):
            return None
        # `linalg` takes a loop's extent from an operand that it indexes plainly, so that one must have no more.
        extents, counts = dict(axes), list[Size]()
        for steps, start, size in parts:
            is_plain = list(steps.values()) == [1]
            counts.append(extents[next(iter(steps))] if is_plain else size - start if steps else 1)
        whole = self.builder.shaped(self.sources[op], [size for _, _, size in parts])
        window = self.builder.window(whole, [start for _, start, _ in parts], counts)
        varying = [(steps, count) for (steps, _, _), count in zip(parts, counts) if steps]
        return self.builder.shaped(window, [count for _, count in varying]), [steps for steps, _ in varying]

    def generic(
        self,
        values: Sequence[SSAValue],
        parallel: Axes,
        reduced: Axes,
        result: Tensor,
        finish: Callable[[Scalars, SSAValue], SSAValue],
    ) -> Tensor:
        builder, axes, ops = self.builder, parallel + reduced, self.needed_for(values)
        inputs = {op: found for op in ops if (found := self.operand(op, axes)) is not None}
        operands = list(inputs.values())
        if unbounded := [axis for axis in reduced if not any({axis[0]: 1} in index for _, index in operands)]:
            # As in linalg's own pools, an operand that is never read gives the window its size.
            operands.append((builder.empty(result.element, _extents(tuple(unbounded))), [{x: 1} for x, _ in unbounded]))
        operands.append((result, [{variable: 1} for variable, _ in parallel]))
        looked_up = {
            op: builder.shaped(self.sources[op], op.seen_shape)
            for op in ops
            if isinstance(op, loop.ReadOp) and op not in inputs
        }
        used = sizes.symbols_of([loop.expressions_of(op) for op in ops if op not in inputs])
        with builder.inside(block := Block(arg_types=[x.element for x, _ in operands])):
            body = Scalars(builder)
            body.values.update((op.results[0], argument) for op, argument in zip(inputs, block.args))
            for position, (variable, _) in enumerate(axes):
                if str(variable) in used:
                    builder.known[variable] = builder.add(linalg.IndexOp(position))
            for op in ops:
                if op in looked_up:
                    body.read(op, looked_up[op])
                elif op not in inputs:
                    body.write(op)
            block.add_op(linalg.YieldOp(finish(body, block.args[-1])))
        maps = [_affine_map(index, axes) for _, index in operands]
        kinds = [IteratorTypeAttr.parallel()] * len(parallel) + [IteratorTypeAttr.reduction()] * len(reduced)
        *given, out = (x.ssa for x, _ in operands)
        return result._replace(ssa=builder.add(linalg.GenericOp(given, [out], Region(block), maps, kinds, [out.type])))


def _affine_map(index: Sequence[Steps], axes: Axes) -> AffineMapAttr:
    dimensions = {variable: AffineExpr.dimension(position) for position, (variable, _) in enumerate(axes)}
    results = []
    for steps in index:
        first, *rest = (dimensions[x] if step == 1 else dimensions[x] * step for x, step in steps.items())
        results.append(sum(rest, first))
    return AffineMapAttr(AffineMap(len(axes), 0, tuple(results)))


def filled(builder: Builder, x: Tensor, value: SSAValue) -> Tensor:
    return x._replace(ssa=builder.add(linalg.FillOp([value], [x.ssa], [x.ssa.type])))
