"""Matrices of a few bits for each element, with a scale for each block of them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from xdsl.irdl import operand_def, opt_operand_def, result_def

from ...symbolic import sizes
from ...tensors.dtypes import F32, U8
from ..attributes import TensorType
from ..base import expect, param
from .op import NNOp, Requirement, nn_op, one_of, same_size

MOST_STEPS = 127  # of a rounded activation, on either side of zero


def step_of(block: int, bits: int) -> int:
    """The part of a block that a kernel takes at once."""
    return math.gcd(block, min(128, 512 // bits))


@nn_op
class DequantizeBlocksOp(NNOp):
    """`(code - zero_point) * scale` as a float32 matrix. Each row's codes fill its bytes, lowest bits first.

    Each `block` of codes in a row has a scale and a zero point, which is half the range if there is no third operand.
    It is not folded for a product with its transpose or a look-up of its rows, which decode only what they read.

        %w = nn.dequantize_blocks %codes, %scales <bits=4, block=32> : tensor<960x576xf32>
    """

    name = "nn.dequantize_blocks"
    codes = operand_def(TensorType)
    scales = operand_def(TensorType)
    zero_points = opt_operand_def(TensorType)
    bits: int = param()
    block: int = param()
    result = result_def(TensorType)

    @staticmethod
    def infer_type(codes: TensorType, *factors: TensorType, bits: int, block: int) -> TensorType:
        one_of(bits, 2, 4, 8)
        expect(block > 0 and block * bits % 32 == 0, "a block fills words of 32 bits")
        expect(all(x.rank == 2 and sizes.is_static(x.shape) for x in (codes, *factors)), "it takes fixed matrices")
        expect(codes.dtype == U8 and all(x.dtype == F32 for x in factors), "codes are bytes, and the rest float32")
        return TensorType.of(F32, [codes.shape[0], codes.shape[1] * 8 // bits])

    @staticmethod
    def requirements(codes: TensorType, *factors: TensorType, bits: int, block: int) -> Iterator[Requirement]:
        for factor in factors:
            yield same_size(codes.shape[0], factor.shape[0], "the rows of the codes and of their scales")
            yield same_size(codes.shape[1], factor.shape[1] * block * bits // 8, "a row's bytes and its blocks' bytes")

    @staticmethod
    def evaluate(codes: np.ndarray, scales: np.ndarray, *zero_points: np.ndarray, bits: int, block: int) -> np.ndarray:
        numbers = (codes[..., None] >> np.arange(0, 8, bits, dtype=U8)) & (2**bits - 1)
        zero = zero_points[0][..., None] if zero_points else 2 ** (bits - 1)
        values = (numbers.reshape(*scales.shape, block).astype(F32) - zero) * scales[..., None]
        return values.reshape(len(codes), scales.shape[1] * block)


@nn_op
class RoundBlocksOp(NNOp):
    """Rounds each `block` along the last axis to whole steps of 1/127 of its largest magnitude, as int8 would hold it.

    A product of this and `nn.dequantize_blocks` can use integers. A block that is not all finite becomes NaN.

        %r = nn.round_blocks %x <block=32> : tensor<{n}x576xf32>
    """

    name = "nn.round_blocks"
    input = operand_def(TensorType)
    block: int = param()
    result = result_def(TensorType)

    @staticmethod
    def infer_type(x: TensorType, *, block: int) -> TensorType:
        expect(x.dtype == F32 and x.rank and isinstance(x.shape[-1], int), "it takes float32 rows of fixed length")
        expect(block > 0 and x.shape[-1] % block == 0, "the blocks must fill a row")
        return x

    @staticmethod
    def evaluate(x: np.ndarray, *, block: int, **_: Any) -> np.ndarray:
        blocks = x.reshape(-1, block)
        scale = np.abs(blocks).max(1, keepdims=True) / F32.type(MOST_STEPS)
        steps = np.round(blocks / np.maximum(scale, np.finfo(F32).smallest_normal))
        return (steps * (scale + (scale - scale))).reshape(x.shape)
