"""Holds a tied embedding once: lookups read it in the panels that a product packed from the same weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import loop, nn, program
from ...dialects.attributes import Derived, same_bits
from ...dialects.quick_operation import walk
from ...symbolic import sizes
from ...symbolic.sizes import Size
from .packing import redirect, release_unused

_SMALLEST = 1 << 16  # bytes; a smaller table is not worth lookups that stride through panels

Weights = np.ndarray | Derived


class Panels(NamedTuple):
    """A matrix of terms × columns, packed `lanes` columns at a time."""

    matrix: Weights
    packed: SSAValue  # panels × terms × lanes, perhaps with unused lanes
    lanes: int
    is_padded: bool = False  # else the last panel moves back, to end with the columns

    def offset(self, term: Size, column: Size) -> Size:
        (terms, columns), panel = self.matrix.shape, column // self.lanes
        first = panel * self.lanes if self.is_padded else sizes.minimum(panel * self.lanes, columns - self.lanes)
        return (panel * terms + term) * nn.shape_of(self.packed)[-1] + column - first


def matrix_at(array: Weights, offset: Size, term: Size, terms: int, column: Size) -> Weights | None:
    """The array as terms × columns, if the offset is that of this term and column in it or in its transpose."""
    columns = math.prod(array.shape) // terms
    if isinstance(array, Derived):
        return array if (array.shape, offset) == ((terms, columns), term * columns + column) else None
    if offset == term * columns + column:
        return array.reshape(terms, columns)
    return array.reshape(columns, terms).T if offset == column * terms + term else None


class TiedTables:
    """The large constants that maps look up in."""

    def __init__(self, module: ModuleOp) -> None:
        self.start = program.main_function(module).body.block
        self.lookups: dict[SSAValue, list[loop.ReadOp]] = {}
        for kernel in {loop.map_of(op): None for op in walk(module) if isinstance(op, loop.LetOp)}:
            names = loop.looked_up_in(kernel) if kernel else set()
            for op in kernel.walk() if kernel else ():
                if isinstance(op, loop.ReadOp) and names & sizes.symbols_of(op.index) and _is_large(op.tensor):
                    self.lookups.setdefault(op.tensor, []).append(op)

    def has_one_like(self, array: Weights) -> bool:
        return any(_is_like(table, array) for table in self.lookups)

    def offer(self, panels: Panels) -> None:
        """Moves the lookups in a table to the panels, if those hold it or its transpose."""
        terms, columns = panels.matrix.shape
        for table, reads in list(self.lookups.items()):
            if (is_transposed := _transposed_in(table, panels.matrix)) is None:
                continue
            for read in reads:
                ranges = loop.ranges_in(loop.map_of(read) or read)
                place = (
                    ranges.divmod(read.offset, terms)[::-1] if is_transposed else ranges.divmod(read.offset, columns)
                )
                redirect(read, panels.packed, panels.offset(*place))
            del self.lookups[table]
            constant = panels.packed.owner
            assert isinstance(constant, nn.ConstantOp)
            constant.detach()
            self.start.insert_op_before(constant, next(iter(self.start.ops)))
            release_unused([table])


def _is_large(tensor: SSAValue) -> bool:
    return isinstance(op := tensor.owner, nn.ConstantOp) and op.data.data.nbytes >= _SMALLEST


def _is_like(table: SSAValue, array: Weights) -> bool:
    return (nn.type_of(table).dtype, nn.type_of(table).count) == (array.dtype, math.prod(array.shape))


def _transposed_in(table: SSAValue, matrix: Weights) -> bool | None:
    """None if the table is neither the matrix nor its transpose."""
    if not _is_like(table, matrix):
        return None
    (held,) = loop.weights_of(table)
    if isinstance(matrix, Derived) or isinstance(held, Derived):
        return False if held is matrix else None
    if same_bits(held.array.reshape(matrix.shape[::-1]).T, matrix):
        return True
    return False if same_bits(held.array.reshape(matrix.shape), matrix) else None
