"""Attention over a range of keys, and the cache that holds them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from xdsl.irdl import operand_def, opt_operand_def, result_def

from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors.dtypes import I64, is_float
from ..attributes import TensorType
from ..base import expect, param
from .op import NNOp, Requirement, check_axis, nn_op, replaced, same_dtype, same_size, simplest, widened


def _stretches_to(kind: TensorType, shape: Shape, what: str) -> Iterator[Requirement]:
    return (same_size(have, want, what) for have, want in zip(kind.shape, shape) if have != 1)


@nn_op
class AttentionOp(NNOp):
    """`softmax(queries @ keys.T + bias) @ values`, from tensors of [batch, heads, sequence, features].

    The result is [batch, queries, heads, features]. Neighbouring heads share one head of keys and values. `first` and
    `end` are [batch, queries]: a query sees only the keys from its `first` up to its `end`, and gives zeros if there
    are none. With `cap`, each product becomes `cap * tanh(product / cap)`.

        %y = nn.attention %q, %k, %v, %first, %end : tensor<1x{n}x9x64xf32>
    """

    name = "nn.attention"
    queries = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    first = operand_def(TensorType)
    end = operand_def(TensorType)
    bias = opt_operand_def(TensorType)
    cap: float = param(0.0)
    result = result_def(TensorType)

    @staticmethod
    def infer_type(q: TensorType, k: TensorType, v: TensorType, *rest: TensorType, cap: float) -> TensorType:
        first, end, *bias = rest
        expect(all(x.rank == 4 for x in (q, k, v, *bias)), "the queries, keys, values and bias have four axes")
        expect(all((x.dtype, x.rank) == (I64, 2) for x in (first, end)), "first and end are matrices of int64")
        heads, shared = q.shape[1], k.shape[1]
        expect(isinstance(heads, int) and isinstance(shared, int) and shared > 0, "the numbers of heads are fixed")
        expect(heads % shared == 0, "the heads must divide into groups")
        expect(is_float(same_dtype(q, k, v, *bias)) and cap >= 0, "it takes floats, and a cap that is not negative")
        return q.with_shape([q.shape[0], q.shape[2], heads, v.shape[3]])

    @staticmethod
    def requirements(q: TensorType, k: TensorType, v: TensorType, *rest: TensorType, **_: Any) -> Iterator[Requirement]:
        yield same_size(q.shape[0], k.shape[0], "the batches of queries and keys")
        yield same_size(q.shape[3], k.shape[3], "the features of queries and keys")
        yield from (same_size(a, b, "the sizes of keys and values") for a, b in zip(k.shape[:3], v.shape))
        for bound in rest[:2]:
            yield from _stretches_to(bound, (q.shape[0], q.shape[2]), "the sizes of the queries and their bounds")
        for bias in rest[2:]:
            yield from _stretches_to(bias, (*q.shape[:3], k.shape[2]), "the sizes of the scores and their bias")

    @staticmethod
    def evaluate(q: np.ndarray, k: np.ndarray, v: np.ndarray, *rest: np.ndarray, cap: float) -> np.ndarray:
        k, v = (np.repeat(widened(x), q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores, key = widened(q) @ k.swapaxes(2, 3), np.arange(k.shape[2])
        scores = sum(map(widened, rest[2:]), cap * np.tanh(scores / cap) if cap else scores)
        seen = np.broadcast_to((key >= rest[0][:, None, :, None]) & (key < rest[1][:, None, :, None]), scores.shape)
        scores = np.where(seen, scores, -np.inf)
        weights = np.exp(scores - scores.max(3, keepdims=True, initial=-np.inf))
        weights = np.where(seen, weights / weights.sum(3, keepdims=True), 0)
        if np.isfinite(v).all():
            return (weights @ v).swapaxes(1, 2)
        terms = weights[..., None] * v[:, :, None]
        return terms.sum(3, where=seen[..., None]).swapaxes(1, 2)  # a weight of zero would not cancel a NaN


@nn_op
class AppendOp(NNOp):
    """A cache of `size` rows along `axis`: the old rows before `start`, then the new ones, and then zeros.

    `start` has the result's rank and broadcasts, so each sequence can have its own. It is clamped so that the new rows
    fit and leave no gap. Without it, this is a concatenation. With `leads`, the old cache and the result have that axis
    first, which is how [state](api.md#state) is extended in place.

        %present = nn.append %past, %new <axis=0, size=past + n> : tensor<{past + n}x3x64xf32>
    """

    name = "nn.append"
    past = operand_def(TensorType)
    new = operand_def(TensorType)
    start = opt_operand_def(TensorType)
    axis: int = param()
    size: Size = param()
    leads: bool = param(False)
    result = result_def(TensorType)

    @staticmethod
    def order(rank: int, axis: int, leads: bool) -> list[int]:
        """The axes of `new` and `start`, as the cache has them."""
        return sorted(range(rank), key=lambda own: leads and own != axis)

    @staticmethod
    def infer_type(
        past: TensorType, new: TensorType, *start: TensorType, axis: int, size: Size, leads: bool
    ) -> TensorType:
        check_axis(axis, past.rank)
        expect(all(x.rank == past.rank for x in (new, *start)), "the operands must have one rank")
        expect(all(x.dtype == I64 and x.shape[axis] == 1 for x in start), "start is int64, and 1 long on the axis")
        pairs = zip(AppendOp.order(new.rank, axis, leads), past.shape)
        shape = [size if own == axis else simplest([old, new.shape[own]]) for own, old in pairs]
        return TensorType.of(same_dtype(past, new), shape)

    @staticmethod
    def requirements(
        past: TensorType, new: TensorType, *start: TensorType, axis: int, size: Size, leads: bool
    ) -> Iterator[Requirement]:
        old = dict(zip(AppendOp.order(new.rank, axis, leads), past.shape))
        kept, added = old.pop(axis), new.shape[axis]
        yield from (same_size(old[own], new.shape[own], "the sizes of a cache and of its new rows") for own in old)
        if not start:
            yield same_size(kept + added, size, "the rows of a cache and its size")
        for own in start:
            yield Requirement(sizes.maximum(kept, added), size, "{0} rows do not fit in a cache of {1}")
            yield from _stretches_to(own, new.shape, "the sizes of a cache and of its starts")

    @staticmethod
    def evaluate(past: np.ndarray, *others: np.ndarray, axis: int, size: int, leads: bool) -> np.ndarray:
        new, *start = (x.transpose(AppendOp.order(past.ndim, axis, leads)) for x in others)
        kept, added = past.shape[axis := 0 if leads else axis], new.shape[axis]
        rows = np.concatenate([past, new, np.zeros(replaced(new.shape, axis, 1), new.dtype)], axis)
        first = np.clip(start[0], 0, min(kept, size - added)) if start else kept
        row = np.arange(size).reshape(replaced([1] * new.ndim, axis, size))
        return np.take_along_axis(rows, np.where(row < first, row, kept + np.minimum(row - first, added)), axis)
