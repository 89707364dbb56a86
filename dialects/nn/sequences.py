"""Sequences: lists of tensors of one element type and rank, whose length is known at run time.

A position is an int64 scalar. A negative one counts from the end, and one that is still out of range is a fault.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.irdl import (
    irdl_attr_definition,
    operand_def,
    opt_operand_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import I64, DType
from ..attributes import ShapedType, TensorType
from ..base import SHORT_TYPES, expect, param
from ..effects import DefinesSymbols
from .op import Fault, NNOp, Requirement, check_axis, nn_op, replaced

BAD_LENGTHS = "the lengths of the pieces must not be negative, and must add up to the size of the axis"
UNEVEN_ELEMENTS = "the elements of the sequence cannot be joined, because their sizes differ"


@irdl_attr_definition
class SequenceType(ShapedType):
    """The shape is that of every element, with `?` (None) where they may differ: `sequence<?x4xf32>`."""

    name = "nn.sequence"


@irdl_attr_definition
class EmptySequenceType(ShapedType):
    """A sequence that is known to hold nothing, and so has no rank yet. It fits any sequence of its element type."""

    name = "nn.empty_sequence"


SHORT_TYPES.update(sequence=SequenceType, empty_sequence=EmptySequenceType)
AnySequence = SequenceType | EmptySequenceType


def sequence_holding(*types: ShapedType) -> AnySequence:
    """The type of a sequence with all these tensors in it, and all the elements of these sequences."""
    dtype = types[0].dtype
    for other in types:
        expect(other.dtype == dtype, f"a sequence cannot hold both {dtype} and {other.dtype}")
    shapes = [kind.shape for kind in types if not isinstance(kind, EmptySequenceType)]
    if not shapes:
        return EmptySequenceType.of(dtype)
    ranks = sorted(set(map(len, shapes)))
    expect(len(ranks) == 1, f"the elements of a sequence must have one rank, but have the ranks {ranks}")
    return SequenceType.of(dtype, [column[0] if len(set(column)) == 1 else None for column in zip(*shapes)])


def _named(dtype: DType, shape: Sequence[Size | None], defines: Sequence[Expr]) -> TensorType:
    """A tensor type with one of the symbols in place of each `?`."""
    fits = len(defines) == list(shape).count(None) and all(map(sizes.symbol_name, defines))
    expect(fits, "the op must define a bare symbol for each size that the sequence's type leaves open")
    names = iter(defines)
    return TensorType.of(dtype, [next(names) if size is None else size for size in shape])


def _check_positions(*positions: TensorType) -> None:
    expect(all(position == TensorType.of(I64) for position in positions), "a position must be an int64 scalar")


def position_requirements(position: Size, length: Size, spare: int = 0) -> list[Requirement]:
    """With a `spare` of 1, the position after the last element counts too."""
    return [
        Requirement(position, length - 1 + spare, "position {0} is outside the sequence, whose positions end at {1}"),
        Requirement(-length, position, "position {1} is outside the sequence, whose positions start at {0}"),
    ]


def _resolved(position: Any, length: int, spare: int = 0) -> int:
    for need in position_requirements(int(position), length, spare):
        if need.fails:
            raise Fault(need.explain())
    return int(position) + (length if position < 0 else 0)


@nn_op
class UnbindOp(NNOp):
    """Splits a tensor along an axis and drops that axis, as `torch.unbind` does.

    A static length gives that many results. An open length, or `as_sequence`, gives one sequence.

        %a, %b = nn.unbind %x <axis=1> : tensor<3xf32>, tensor<3xf32>
        %rows = nn.unbind %y <axis=0> : sequence<4xf32>
    """

    name = "nn.unbind"
    input = operand_def(TensorType)
    axis: int = param()
    as_sequence: bool = param(False)
    outputs = var_result_def()

    @staticmethod
    def infer_type(x: TensorType, *, axis: int, as_sequence: bool) -> list[ShapedType]:
        check_axis(axis, x.rank)
        length, shape = x.shape[axis], replaced(x.shape, axis)
        if as_sequence or not isinstance(length, int):
            return [SequenceType.of(x.dtype, shape)]
        return [x.with_shape(shape)] * length

    def evaluate(self, x: np.ndarray, *, axis: int, as_sequence: bool) -> Any:
        rows = np.moveaxis(x, axis, 0)
        elements = [rows[position, ...] for position in range(len(rows))]
        return elements if any(isinstance(kind, SequenceType) for kind in self.result_types) else tuple(elements)


class SequenceOp(NNOp):
    """An op that takes or gives a sequence. None remains after `legalize-sequences`."""


class SequenceReadOp(SequenceOp):
    """It gives a tensor. The sizes that the sequence's type does not tell are the symbols in `defines`."""

    defines: tuple[Expr, ...] = param(())
    result = result_def(TensorType)
    traits = traits_def(DefinesSymbols())

    def defined_symbols(self) -> Sequence[str]:
        return [str(symbol) for symbol in self.defines]


@nn_op
class SequenceEmptyOp(SequenceOp):
    """A sequence with no element.

    %s = nn.sequence_empty <dtype=dtype("f32")> : empty_sequence<f32>
    """

    name = "nn.sequence_empty"
    dtype: DType = param()
    result = result_def(EmptySequenceType)

    @staticmethod
    def infer_type(*, dtype: DType) -> EmptySequenceType:
        return EmptySequenceType.of(dtype)

    @staticmethod
    def evaluate(*, dtype: DType) -> list[np.ndarray]:
        return []


@nn_op
class SequenceConstructOp(SequenceOp):
    """A sequence of one or more tensors.

    %s = nn.sequence_construct %a, %b : sequence<?x4xf32>
    """

    name = "nn.sequence_construct"
    elements = var_operand_def(TensorType)
    result = result_def(SequenceType)

    @staticmethod
    def infer_type(*elements: TensorType) -> AnySequence:
        expect(elements, "there must be at least one element")
        return sequence_holding(*elements)

    @staticmethod
    def evaluate(*elements: np.ndarray) -> list[np.ndarray]:
        return list(elements)


@nn_op
class SequenceSplitOp(SequenceOp):
    """Cuts a tensor along an axis into pieces whose lengths are an int64 vector.

    %s = nn.sequence_split %x, %lengths <axis=0> : sequence<?x4xf32>
    """

    name = "nn.sequence_split"
    input = operand_def(TensorType)
    lengths = operand_def(TensorType)
    axis: int = param()
    result = result_def(SequenceType)

    @staticmethod
    def infer_type(x: TensorType, lengths: TensorType, *, axis: int) -> SequenceType:
        check_axis(axis, x.rank)
        expect(lengths.dtype == I64 and lengths.rank == 1, "the lengths must be an int64 vector")
        return SequenceType.of(x.dtype, replaced(x.shape, axis, None))

    @staticmethod
    def evaluate(x: np.ndarray, lengths: np.ndarray, *, axis: int) -> list[np.ndarray]:
        if (lengths < 0).any() or sum(lengths.tolist()) != x.shape[axis]:
            raise Fault(BAD_LENGTHS)
        return np.split(x, np.cumsum(lengths), axis)[:-1]


@nn_op
class SequenceInsertOp(SequenceOp):
    """The sequence with one more element, at a position or else at the end.

    %longer = nn.sequence_insert %s, %x : sequence<?x4xf32>
    """

    name = "nn.sequence_insert"
    sequence = operand_def(AnySequence)
    element = operand_def(TensorType)
    position = opt_operand_def(TensorType)
    result = result_def(SequenceType)

    @staticmethod
    def infer_type(sequence: AnySequence, element: TensorType, *position: TensorType) -> AnySequence:
        _check_positions(*position)
        return sequence_holding(sequence, element)

    @staticmethod
    def evaluate(sequence: list[np.ndarray], element: np.ndarray, position: Any = None) -> list[np.ndarray]:
        place = len(sequence) if position is None else _resolved(position, len(sequence), spare=1)
        return [*sequence[:place], element, *sequence[place:]]


@nn_op
class SequenceEraseOp(SequenceOp):
    """The sequence without the element at a position.

    %shorter = nn.sequence_erase %s, %position : sequence<?x4xf32>
    """

    name = "nn.sequence_erase"
    sequence = operand_def(AnySequence)
    position = operand_def(TensorType)
    result = result_def(AnySequence)

    @staticmethod
    def infer_type(sequence: AnySequence, position: TensorType) -> AnySequence:
        _check_positions(position)
        return sequence

    @staticmethod
    def evaluate(sequence: list[np.ndarray], position: np.ndarray) -> list[np.ndarray]:
        return list(replaced(sequence, _resolved(position, len(sequence))))


@nn_op
class SequenceLengthOp(SequenceOp):
    """The number of elements.

    %n = nn.sequence_length %s : tensor<i64>
    """

    name = "nn.sequence_length"
    sequence = operand_def(AnySequence)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(sequence: AnySequence) -> TensorType:
        return TensorType.of(I64)

    @staticmethod
    def evaluate(sequence: list[np.ndarray]) -> np.ndarray:
        return np.array(len(sequence), I64)


@nn_op
class SequenceAtOp(SequenceReadOp):
    """The element at a position.

    %x = nn.sequence_at %s, %position <defines=[n]> : tensor<{n}x4xf32>
    """

    name = "nn.sequence_at"
    sequence = operand_def(SequenceType)
    position = operand_def(TensorType)

    @staticmethod
    def infer_type(sequence: SequenceType, position: TensorType, *, defines: Sequence[Expr]) -> TensorType:
        _check_positions(position)
        return _named(sequence.dtype, sequence.shape, defines)

    @staticmethod
    def evaluate(sequence: list[np.ndarray], position: np.ndarray, *, defines: Any) -> np.ndarray:
        return sequence[_resolved(position, len(sequence))]


@nn_op
class SequenceConcatOp(SequenceReadOp):
    """Joins the elements along an axis, which with `stack` is a new one. With no element, each `?` is 0.

    %x = nn.sequence_concat %s <defines=[n], axis=0> : tensor<{n}x4xf32>
    """

    name = "nn.sequence_concat"
    sequence = operand_def(SequenceType)
    axis: int = param()
    stack: bool = param(False)

    @staticmethod
    def joined_shape(sequence: ShapedType, axis: int, stack: bool) -> tuple[Size | None, ...]:
        check_axis(axis, sequence.rank + stack)
        return (*sequence.shape[:axis], None, *sequence.shape[axis + (not stack) :])

    @classmethod
    def infer_type(cls, sequence: SequenceType, *, axis: int, stack: bool, defines: Sequence[Expr]) -> TensorType:
        return _named(sequence.dtype, cls.joined_shape(sequence, axis, stack), defines)

    @staticmethod
    def evaluate(sequence: list[np.ndarray], *, axis: int, stack: bool, defines: Any) -> np.ndarray:
        """For one element or more: only the interpreter knows the sizes of an empty result."""
        pieces = [np.expand_dims(element, axis) if stack else element for element in sequence]
        if len({replaced(piece.shape, axis) for piece in pieces}) > 1:
            raise Fault(UNEVEN_ELEMENTS)
        return np.concatenate(pieces, axis)
