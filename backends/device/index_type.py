"""The integer type of a kernel's indices."""

from __future__ import annotations

import math

from ...dialects import host, loop, simd
from ...dialects.base import Op
from ...symbolic import sizes
from ...symbolic.sizes import Atom, Expr, Size
from ...tensors.dtypes import I32, I64, DType


def index_type(kernel: host.KernelOp) -> DType:
    """32 bits where no index, nor any part of one, can overflow them. GPUs are much slower with 64."""
    ops = [op for op in kernel.walk() if isinstance(op, Op)]
    tiles = [simd.tile_of(value) for op in ops for value in op.results if isinstance(value.type, simd.TileType)]
    tiles += [op.tile for op in ops if isinstance(op, simd.StoreOp)]
    extents = loop.ranges_in(kernel).extents | {str(variable): extent for variable, extent in kernel.axes}
    extents |= dict(zip(("row", "lane"), simd.widest(tiles)))

    def magnitude(size: Size) -> float:
        return sum(abs(scale) * math.prod(map(of_atom, atoms)) for atoms, scale in sizes.terms_of(size).items())

    def of_atom(atom: Atom) -> float:
        if not atom.args:
            return max(magnitude(extents[atom.text]), 1) if atom.text in extents else math.inf
        a, b = map(magnitude, atom.args)
        if max(a, b) >= 1 << 31 or not isinstance(atom.args[1], int) or atom.kind in ("min", "max"):
            return max(a, b, 1)
        return a // b + 1 if atom.kind == "//" else b

    def expressions(value: object) -> list[Size]:
        if isinstance(value, tuple):
            return [size for item in value for size in expressions(item)]
        return [value] if isinstance(value, int | Expr) else []

    parameters = tuple(value for op in ops if not isinstance(op, simd.ConstantOp) for value in op.parameters.values())
    return I32 if all(magnitude(size) < 1 << 31 for size in set(expressions(parameters))) else I64
