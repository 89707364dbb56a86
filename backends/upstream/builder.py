"""Builds standard ops: types, constants, index arithmetic, and tensors under other shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, IndexType, IntegerAttr, TensorType, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...symbolic import sizes
from ...symbolic.sizes import Atom, Expr, Shape, Size
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, DType

INDEX = IndexType()
_FLOATS = {dtypes.F16: builtin.f16, dtypes.BF16: builtin.bf16, dtypes.F32: builtin.f32, dtypes.F64: builtin.f64}


def scalar_type(dtype: DType) -> Any:
    """Integers have no sign, and the types that kernels only move are bytes."""
    return _FLOATS.get(dtype) or builtin.IntegerType(1 if dtype == BOOL else 8 * dtype.itemsize)


def tensor_type(element: Attribute, shape: Sequence[Size]) -> TensorType[Any]:
    return TensorType(element, [size if isinstance(size, int) else DYNAMIC_INDEX for size in shape])


class Tensor(NamedTuple):
    """A value, and the sizes of its axes. It stands for any tensor with the same elements in row-major order."""

    ssa: SSAValue
    shape: Shape

    @property
    def element(self) -> Any:
        assert isinstance(self.ssa.type, TensorType)
        return self.ssa.type.element_type


def _groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """For each coarse axis, the run of fine axes that makes it up."""
    groups, axis = [], 0
    for size in coarse:
        start, axis = axis, axis + 1
        while axis < len(fine) and sizes.product(fine[start:axis]) != size:
            axis += 1
        if axis > len(fine) or sizes.product(fine[start:axis]) != size:
            return None
        groups.append(list(range(start, axis)))
    if any(size != 1 for size in fine[axis:]):
        return None
    for group in groups[-1:]:
        group += range(axis, len(fine))
    return groups


def _reassociation(groups: Sequence[Sequence[int]]) -> Any:
    return ArrayAttr([ArrayAttr([IntegerAttr(axis, i64) for axis in group]) for group in groups])


class Builder:
    """Adds ops to the end of a block. What it remembers having built is forgotten when the block ends."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.known: dict[Any, Any] = {}

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, known = self.block, self.known
        self.block, self.known = block, dict(known)
        yield
        self.block, self.known = outer, known

    def constant(self, value: Any, dtype: DType) -> SSAValue:
        array = np.asarray(value).astype(dtype)
        if (key := (dtype, array.tobytes())) not in self.known:
            kind = scalar_type(dtype)
            if dtype in _FLOATS:
                number = builtin.FloatAttr(float(array), kind)
            else:
                number = IntegerAttr(int(array.view(f"int{8 * dtype.itemsize}")), kind)
            self.known[key] = self.add(arith.ConstantOp(number))
        return self.known[key]

    def dense(self, array: np.ndarray) -> Tensor:
        kind = tensor_type(scalar_type(array.dtype), array.shape)
        if not array.size:
            return self.empty(kind.element_type, array.shape)
        elements = builtin.DenseIntOrFPElementsAttr(kind, builtin.BytesAttr(array.tobytes()))
        return Tensor(self.add(arith.ConstantOp(elements)), array.shape)

    def index(self, size: Size) -> SSAValue:
        if size not in self.known:
            is_fixed = isinstance(size, int)
            self.known[size] = self.add(arith.ConstantOp(IntegerAttr(size, INDEX))) if is_fixed else self._formula(size)
        return self.known[size]

    def _formula(self, size: Expr) -> SSAValue:
        if size.atom:
            return self._compound(size.atom)
        terms = []
        for atoms, coefficient in size.terms.items():
            factors = [*(atom.as_size() for atom in atoms), *[coefficient] * (coefficient != 1 or not atoms)]
            terms.append(reduce(lambda a, b: self.add(arith.MuliOp(a, b)), map(self.index, factors)))
        return reduce(lambda a, b: self.add(arith.AddiOp(a, b)), terms)

    def _compound(self, atom: Atom) -> SSAValue:
        a, b = atom.args
        if atom.kind in ("min", "max"):
            return self.add((arith.MinSIOp if atom.kind == "min" else arith.MaxSIOp)(self.index(a), self.index(b)))
        dividend, divisor = self.index(a), self.index(sizes.maximum(b, 1))
        if sizes.at_most(0, a):
            return self.add((arith.DivSIOp if atom.kind == "//" else arith.RemSIOp)(dividend, divisor))
        quotient = self.add(arith.FloorDivSIOp(dividend, divisor))
        if atom.kind == "//":
            return quotient
        return self.add(arith.SubiOp(dividend, self.add(arith.MuliOp(quotient, divisor))))

    def mixed(self, values: Sequence[Size]) -> list[SSAValue | int]:
        return [size if isinstance(size, int) else self.index(size) for size in values]

    def open_sizes(self, values: Sequence[Size]) -> list[SSAValue]:
        return [self.index(size) for size in values if not isinstance(size, int)]

    def empty(self, element: Attribute, shape: Sequence[Size]) -> Tensor:
        return Tensor(self.add(tensor.EmptyOp(self.open_sizes(shape), tensor_type(element, shape))), tuple(shape))

    def typed(self, value: SSAValue, kind: Attribute) -> SSAValue:
        return value if value.type == kind else self.add(tensor.CastOp(value, kind))  # pyright: ignore

    def shaped(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        if (shape := tuple(shape)) == x.shape:
            return x
        if (key := (x.ssa, shape)) not in self.known:
            self.known[key] = Tensor(self._reshaped(x, shape), shape)
        return self.known[key]

    def _reshaped(self, x: Tensor, shape: Shape) -> SSAValue:
        kind = tensor_type(x.element, shape)
        if 0 in shape or 0 in x.shape:
            return self.empty(x.element, shape).ssa
        if len(shape) < len(x.shape) and (groups := _groups(x.shape, shape)) is not None:
            properties = {"reassociation": _reassociation(groups)}
            return self.add(tensor.CollapseShapeOp(operands=[x.ssa], result_types=[kind], properties=properties))
        groups = _groups(shape, x.shape) if len(shape) > len(x.shape) else None
        if groups is not None and all(sum(not isinstance(shape[at], int) for at in group) < 2 for group in groups):
            fixed = kind.get_shape()
            return self.add(tensor.ExpandShapeOp(x.ssa, self.open_sizes(shape), _reassociation(groups), fixed, kind))
        if sizes.is_static((shape, x.shape)) and (count := math.prod(shape)) == math.prod(x.shape):
            return self.shaped(self.shaped(x, [count]), shape).ssa
        if not shape:
            return self.shaped(self.shaped(x, [1]), []).ssa
        return self.add(tensor.ReshapeOp(x.ssa, self.add(tensor.FromElementsOp(*map(self.index, shape))), kind))

    def window(self, x: Tensor, starts: Sequence[Size], shape: Sequence[Size]) -> Tensor:
        if tuple(shape) == x.shape and all(start == 0 for start in starts):
            return x
        kind, steps = tensor_type(x.element, shape), [1] * len(shape)
        cut = tensor.ExtractSliceOp(x.ssa, self.mixed(starts), self.mixed(shape), steps, kind)
        return Tensor(self.add(cut), tuple(shape))

    def placed(self, part: Tensor, whole: Tensor, starts: Sequence[Size], steps: Sequence[int]) -> Tensor:
        lists = {"offsets": starts, "sizes": part.shape, "strides": steps}
        fixed = lambda values: [size if isinstance(size, int) else DYNAMIC_INDEX for size in values]
        op = tensor.InsertSliceOp.build(
            operands=[part.ssa, whole.ssa, *map(self.open_sizes, lists.values())],
            properties={f"static_{name}": DenseArrayBase.from_list(i64, fixed(own)) for name, own in lists.items()},
            result_types=[whole.ssa.type],
        )
        return Tensor(self.add(op), whole.shape)
