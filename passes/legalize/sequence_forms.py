"""The two ways in which tensors hold a sequence, and what each sequence op is in them.

A sequence whose elements all have one shape is `Stacked`. Any other is `Packed`, as are the model's inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import nn
from ...dialects.nn.op import replaced
from ...dialects.nn.sequences import BAD_LENGTHS, UNEVEN_ELEMENTS, position_requirements
from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...system.records import record
from ...tensors.dtypes import I64
from .common import check_at_run_time, define


def checked_place(position: nn.Value, length: Size, spare: int = 0) -> Size | None:
    """Checks a sequence index and makes it non-negative. None if the check is sure to fail."""
    given = position.graph.bind_size(position, "position", signed=True)
    needs = position_requirements(given, length, spare)
    check_at_run_time(position.graph, *needs)
    if length + spare == 0 or any(need.fails for need in needs):
        return None
    return given + sizes.is_less(given, 0) * length


def element_at(x: nn.Value, axis: int, position: nn.Value) -> nn.Value:
    """One slice of the tensor, without the axis."""
    place = checked_place(position, x.shape[axis])
    return x.graph.full(replaced(x.shape, axis), 0, x.dtype) if place is None else x.take(axis, place)


def _joined(*pieces: nn.Value) -> nn.Value:
    return pieces[0].graph.concat([piece for piece in pieces if piece.shape[0] != 0] or pieces[:1], 0)


def _head(x: nn.Value, count: Size) -> nn.Value:
    return x.slice(0, 0, count)


def _tail(x: nn.Value, start: Size) -> nn.Value:
    return x.slice(0, start, x.shape[0] - start)


def _rows_of_pieces(lengths: nn.Value, outer: Size, total: Size) -> nn.Value:
    """For a tensor [outer, total, …] cut along axis 1: the row that each [i, j] has when the pieces lie end to end."""
    graph, ends = lengths.graph, lengths.apply(nn.ScanOp, kind="add", axis=0)
    ones = graph.full(lengths.shape, 1, I64)
    cuts = graph.build(nn.ScatterOp, graph.full([total + 1], 0, I64), ones, ends, axis=0, combine="add")
    piece = _head(cuts, total).apply(nn.ScanOp, kind="add", axis=0)
    start, length = (column.gather(piece) for column in (ends - lengths, lengths))
    return graph.iota(outer, rank=2) * length + (start * (outer - 1) + graph.iota(total))


@record
class Stacked:
    """The elements lie along the first axis of one tensor."""

    elements: nn.Value

    @property
    def tensors(self) -> list[nn.Value]:
        return [self.elements]

    @property
    def length(self) -> Size:
        return self.elements.shape[0]

    def packed(self) -> Packed:
        graph, shape = self.elements.graph, self.elements.shape[1:]
        stride = graph.sizes([sizes.product(shape), *[0] * len(shape)])
        table = graph.iota(self.length, rank=2) * stride + graph.sizes([0, *shape])
        return Packed(self.elements.reshape([self.elements.count]), table)

    def inserted(self, place: Size, element: nn.Value) -> Stacked:
        return Stacked(_joined(_head(self.elements, place), element.unsqueeze([0]), _tail(self.elements, place)))

    def erased(self, place: Size) -> Stacked:
        return Stacked(_joined(_head(self.elements, place), _tail(self.elements, place + 1)))

    def at(self, position: nn.Value, op: nn.SequenceAtOp) -> nn.Value:
        return element_at(self.elements, 0, position)

    def concatenated(self, op: nn.SequenceConcatOp) -> nn.Value:
        moved, shape = self.elements.move_axis(0, op.axis), self.elements.shape[1:]
        joined = moved if op.stack else moved.reshape(replaced(shape, op.axis, self.length * shape[op.axis]))
        define(joined.graph, op.defines[0], joined.shape[op.axis])
        return joined


@record
class Packed:
    """The elements lie end to end in `flat`, in order. Each has a row in `table`: its offset and then its shape."""

    flat: nn.Value
    table: nn.Value

    @staticmethod
    def of(elements: Sequence[nn.Value]) -> Packed:
        graph, offset, cells = elements[0].graph, 0, []
        for element in elements:
            cells += [offset, *element.shape]
            offset += element.count
        flat = _joined(*(element.reshape([element.count]) for element in elements))
        return Packed(flat, graph.sizes(cells).reshape([len(elements), 1 + elements[0].rank]))

    @staticmethod
    def split(x: nn.Value, lengths: nn.Value, axis: int) -> Packed:
        graph, (count,) = x.graph, lengths.shape
        outer, total, inner = sizes.product(x.shape[:axis]), x.shape[axis], sizes.product(x.shape[axis + 1 :])
        graph.require_all((lengths >= 0) & (lengths <= total), BAD_LENGTHS)
        graph.require_all(lengths.reduce("add", [0]).equal(total), BAD_LENGTHS)
        if outer != 1 and count != 0:
            blank, rows = graph.full([outer * total, inner], 0, x.dtype), _rows_of_pieces(lengths, outer, total)
            flat = graph.build(nn.ScatterOp, blank, x.reshape([outer, total, inner]), rows, axis=0)
        else:
            flat = x
        offsets = (lengths.apply(nn.ScanOp, kind="add", axis=0) - lengths) * (outer * inner)
        columns = replaced([graph.full([count], size, I64) for size in x.shape], axis, lengths)
        return Packed(flat.reshape([x.count]), graph.stack([offsets, *columns], 1))

    @property
    def tensors(self) -> list[nn.Value]:
        return [self.flat, self.table]

    @property
    def length(self) -> Size:
        return self.table.shape[0]

    def packed(self) -> Packed:
        return self

    def stacked(self, shape: Shape) -> Stacked:
        """Converts to the stacked form, for elements that are known to have this shape."""
        return Stacked(self.flat.reshape([self.length, *shape]))

    def sizes_along(self, axis: int) -> nn.Value:
        return self.table.take(1, 1 + axis)

    def largest_along(self, axis: int) -> nn.Value:
        """The largest size of any element along the axis, or 0 if there is no element."""
        return self.sizes_along(axis).reduce("max", [0]).maximum(0)

    def _offset(self, place: Size) -> Size:
        """Where an element starts. One past the last starts at the end."""
        if place == self.length:
            return self.flat.count
        graph = self.flat.graph
        offsets = graph.concat([self.table.take(1, 0), graph.sizes([self.flat.count])], 0)
        return 0 if place == 0 else graph.bind_size(offsets.take(0, place), "offset")

    def _shifted_rows(self, start: Size, shift: Size) -> nn.Value:
        (width,) = sizes.static(self.table.shape[1:])
        return _tail(self.table, start) + self.table.graph.sizes([shift, *[0] * (width - 1)])

    def inserted(self, place: Size, element: nn.Value) -> Packed:
        offset = self._offset(place)
        row = element.graph.sizes([offset, *element.shape]).unsqueeze([0])
        flat = _joined(_head(self.flat, offset), element.reshape([element.count]), _tail(self.flat, offset))
        return Packed(flat, _joined(_head(self.table, place), row, self._shifted_rows(place, element.count)))

    def erased(self, place: Size) -> Packed:
        start, end = self._offset(place), self._offset(place + 1)
        flat = _joined(_head(self.flat, start), _tail(self.flat, end))
        return Packed(flat, _joined(_head(self.table, place), self._shifted_rows(place + 1, start - end)))

    def at(self, position: nn.Value, op: nn.SequenceAtOp) -> nn.Value:
        graph, row, result = self.flat.graph, element_at(self.table, 0, position), op.result.type
        for axis, (known, size) in enumerate(zip(nn.shape_of(op.sequence), result.shape)):
            if known is None:
                define(graph, size, row.take(0, 1 + axis))
        return self.flat.slice(0, graph.bind_size(row.take(0, 0), "offset"), result.count)

    def concatenated(self, op: nn.SequenceConcatOp) -> nn.Value:
        graph, known, joined = self.flat.graph, nn.shape_of(op.sequence), op.result.type.shape
        shape, total = replaced(joined, op.axis) if op.stack else joined, joined[op.axis]
        for axis, size in enumerate(shape):
            if known[axis] is None and (op.stack or axis != op.axis):
                graph.require_all(self.sizes_along(axis).equal(self.largest_along(axis)), UNEVEN_ELEMENTS)
                define(graph, size, self.largest_along(axis))
        if op.stack:
            define(graph, total, self.length)
            return self.stacked(shape).elements.move_axis(0, op.axis)
        define(graph, total, self.sizes_along(op.axis).reduce("add", [0]))
        outer, inner = sizes.product(shape[: op.axis]), sizes.product(shape[op.axis + 1 :])
        if outer == 1 or self.length == 0:
            return self.flat
        pieces = self.flat.reshape([outer * total, inner])
        return pieces.gather(_rows_of_pieces(self.sizes_along(op.axis), outer, total))
