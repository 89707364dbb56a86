"""Ops that rearrange elements by position alone. Most become index arithmetic in their neighbours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.irdl import operand_def, result_def, var_operand_def

from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ..attributes import TensorType
from ..base import expect, param
from .op import NNOp, Requirement, check_axis, nn_op, one_of, replaced, same_dtype, same_size, simplest

Pads = tuple[tuple[Size, Size], ...]


class MovementOp(NNOp):
    input = operand_def(TensorType)
    result = result_def(TensorType)
    MOVES_DATA: ClassVar[bool] = True


def _no_negative_size(shape: Shape) -> Iterator[Requirement]:
    return (Requirement(0, size, "a size cannot be negative, but is {1}") for size in shape)


@nn_op
class ReshapeOp(MovementOp):
    """The same elements in row-major order, under another shape.

    %y = nn.reshape %x <shape=[batch, 12]> : tensor<{batch}x12xf32>
    """

    name = "nn.reshape"
    shape: Shape = param()

    @staticmethod
    def infer_type(x: TensorType, *, shape: Shape) -> TensorType:
        return x.with_shape(shape)

    @staticmethod
    def requirements(x: TensorType, *, shape: Shape) -> Iterator[Requirement]:
        yield from _no_negative_size(shape)
        yield Requirement(x.count, sizes.product(shape), "{0} elements cannot be reshaped into {1}", equal=True)

    @staticmethod
    def evaluate(x: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
        return x.reshape(shape)


@nn_op
class TransposeOp(MovementOp):
    """Reorders axes: axis `i` of the result is axis `perm[i]` of the input.

    %y = nn.transpose %x <perm=[2, 0, 1]> : tensor<6x4x5xf32>
    """

    name = "nn.transpose"
    perm: tuple[int, ...] = param()

    @staticmethod
    def infer_type(x: TensorType, *, perm: Sequence[int]) -> TensorType:
        expect(sorted(perm) == list(range(x.rank)), f"perm {list(perm)} must name each of the {x.rank} axes once")
        return x.with_shape(x.shape[axis] for axis in perm)

    @staticmethod
    def evaluate(x: np.ndarray, *, perm: Sequence[int]) -> np.ndarray:
        return np.transpose(x, perm)


@nn_op
class BroadcastOp(MovementOp):
    """Repeats the input to fill a shape. An open size of the input may turn out to be 1, and stretches then.

    %y = nn.broadcast %x <shape=[batch, 3]> : tensor<{batch}x3xf32>
    """

    name = "nn.broadcast"
    shape: Shape = param()

    @staticmethod
    def infer_type(x: TensorType, *, shape: Shape) -> TensorType:
        expect(len(shape) >= x.rank, f"rank {x.rank} cannot broadcast to rank {len(shape)}")
        return x.with_shape(shape)

    @staticmethod
    def requirements(x: TensorType, *, shape: Shape) -> Iterator[Requirement]:
        yield from _no_negative_size(shape)
        for have, want in zip(x.shape[::-1], shape[::-1]):
            if have != want:
                stretched = sizes.choose(sizes.is_equal(have, 1), want, have)
                yield same_size(stretched, want, "the sizes of operands that broadcast")

    @staticmethod
    def evaluate(x: np.ndarray, *, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(x, shape)


@nn_op
class SliceOp(MovementOp):
    """Element `i` of each axis is element `start + i * step` of the input. Nothing wraps around or is clamped.

    %y = nn.slice %x <starts=[0, 7], steps=[1, -2], shape=[n, 4]> : tensor<{n}x4xf32>
    """

    name = "nn.slice"
    starts: Shape = param()
    steps: Shape = param()
    shape: Shape = param()

    @staticmethod
    def infer_type(x: TensorType, *, starts: Shape, steps: Shape, shape: Shape) -> TensorType:
        expect(len(starts) == len(steps) == len(shape) == x.rank, "each axis needs a start, a step and a size")
        return x.with_shape(shape)

    @staticmethod
    def requirements(x: TensorType, *, starts: Shape, steps: Shape, shape: Shape) -> Iterator[Requirement]:
        yield from _no_negative_size(shape)
        for start, step, count, size in zip(starts, steps, shape, x.shape):
            if start == 0 and step == 1:
                yield Requirement(count, size, "a slice takes {0} elements of {1}")
                continue
            taken = sizes.minimum(count, 1)  # an empty slice may start anywhere
            for end in (start, start + (count - 1) * step):
                yield Requirement(0, taken * end, "a slice reaches position {1}")
                yield Requirement(taken * (end + 1), size, "a slice reaches element {0} of {1}")

    @staticmethod
    def evaluate(x: np.ndarray, *, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> np.ndarray:
        view = x[(*(slice(start, None, step or 1) for start, step in zip(starts, steps)), ...)]
        return np.broadcast_to(view[(*(slice(n if step else min(n, 1)) for n, step in zip(shape, steps)), ...)], shape)


@nn_op
class PadOp(NNOp):
    """Adds elements before and after each axis; a negative count crops.

    The mode says what they are: the scalar `value` ("constant"), the nearest element ("edge"), the mirror image
    without or with the edge itself ("reflect", "symmetric"), or the far end ("wrap"). Mirrors see the whole input,
    even where the other end is cropped.

        %y = nn.pad %x, %zero <pads=[[1, 1], [0, 2]]> : tensor<6x7xf32>
    """

    name = "nn.pad"
    input = operand_def(TensorType)
    value = operand_def(TensorType)
    pads: Pads = param()
    mode: str = param("constant")
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, value: TensorType, *, pads: Pads, mode: str) -> TensorType:
        one_of(mode, "constant", "edge", "reflect", "symmetric", "wrap")
        expect(len(pads) == x.rank and value.rank == 0, "each axis needs a pair of pads, and the value is a scalar")
        return TensorType.of(same_dtype(x, value), [size + a + b for size, (a, b) in zip(x.shape, pads)])

    @staticmethod
    def requirements(x: TensorType, value: TensorType, *, pads: Pads, mode: str) -> Iterator[Requirement]:
        for size, (before, after) in zip(x.shape, pads):
            yield Requirement(0, size + before + after, "the pads crop an axis to {1} elements")
            if mode != "constant":
                yield Requirement(sizes.minimum(size + before + after, 1), size, "an empty axis has nothing to repeat")

    @staticmethod
    def evaluate(x: np.ndarray, value: np.ndarray, *, pads: Sequence[tuple[int, int]], mode: Any) -> np.ndarray:
        shape = [size + a + b for size, (a, b) in zip(x.shape, pads)]
        if not x.size or not pads:
            return np.full(shape, value) if pads else x
        options: Any = {"constant_values": value} if mode == "constant" else {}
        grown = np.pad(x, [(max(a, 0), max(b, 0)) for a, b in pads], mode, **options)
        return grown[tuple(slice(max(-a, 0), max(-a, 0) + size) for (a, _), size in zip(pads, shape))]


@nn_op
class ConcatOp(NNOp):
    """Joins tensors along an axis.

    %z = nn.concat %x, %y <axis=1> : tensor<2x7xf32>
    """

    name = "nn.concat"
    inputs = var_operand_def(TensorType)
    axis: int = param()
    result = result_def(TensorType)

    @staticmethod
    def infer_type(*pieces: TensorType, axis: int) -> TensorType:
        expect(len({piece.rank for piece in pieces}) == 1, "the pieces must have one rank")
        check_axis(axis, pieces[0].rank)
        shape = [simplest(column) for column in zip(*(piece.shape for piece in pieces))]
        length = sizes.total(piece.shape[axis] for piece in pieces)
        return TensorType.of(same_dtype(*pieces), replaced(shape, axis, length))

    @staticmethod
    def requirements(*pieces: TensorType, axis: int) -> Iterator[Requirement]:
        for piece in pieces[1:]:
            for a, b in zip(replaced(pieces[0].shape, axis), replaced(piece.shape, axis)):
                yield same_size(a, b, "the sizes of the pieces on the other axes")

    @staticmethod
    def evaluate(*pieces: np.ndarray, axis: int) -> np.ndarray:
        return np.concatenate(pieces, axis)
