"""Non-maximum suppression, and the greedy pass at its core."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.irdl import operand_def, opt_operand_def, region_def, result_def, traits_def
from xdsl.traits import Pure

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from ...tensors.dtypes import BOOL, I32, I64
from ..attributes import TensorType
from ..base import Op, expect, param
from ..effects import DefinesSymbols
from .constants import ConstantOp
from .control import YieldOp, yielded
from .elementwise import DividingOp, ElementwiseOp
from .op import NNOp, Requirement, nn_op, same_dtype, same_size, widened


def greedy_select(order: np.ndarray, limit: int, clashes: Callable[[int, list[int]], Any]) -> list[int]:
    kept: list[int] = []
    for candidate in order.tolist():
        if candidate < 0 or len(kept) >= limit:
            break
        if not kept or not np.any(clashes(candidate, kept)):
            kept.append(candidate)
    return kept


@nn_op
class NmsOp(NNOp):
    """For each batch and class, keeps the best boxes that overlap no better kept box by more than a threshold.

    It takes boxes [batch, n, 4], scores [batch, classes, n] and scalars: the most to keep of a class, the threshold
    on intersection over union, and optionally one that a score must exceed. A box is two opposite corners, or with
    `center` its centre and its size. Equal scores go by position, and NaN counts as -inf. Each row of the result is
    (batch, class, box), and the op defines `count`, their number.

        %rows = nn.nms %boxes, %scores, %limit, %iou, %score <count=found> : tensor<{found}x3xi64>
    """

    name = "nn.nms"
    boxes = operand_def(TensorType)
    scores = operand_def(TensorType)
    limit = operand_def(TensorType)
    iou_threshold = operand_def(TensorType)
    score_threshold = opt_operand_def(TensorType)
    count: Expr = param()
    center: bool = param(False)
    result = result_def(TensorType)
    traits = traits_def(DefinesSymbols())

    def defined_symbols(self) -> Sequence[str]:
        return [str(self.count)]

    @staticmethod
    def infer_type(
        boxes: TensorType, scores: TensorType, limit: TensorType, *thresholds: TensorType, count: Expr, center: bool
    ) -> TensorType:
        expect(boxes.rank == scores.rank == 3, "boxes are [batch, n, 4] and scores are [batch, classes, n]")
        expect(dtypes.is_float(same_dtype(boxes, scores, *thresholds)), "boxes and scores must be floats")
        expect(limit.dtype == I64 and not any(kind.rank for kind in (limit, *thresholds)), "the limits are scalars")
        expect(sizes.symbol_name(count), "the count must be a bare name")
        return TensorType.of(I64, [count, 3])

    @staticmethod
    def requirements(boxes: TensorType, scores: TensorType, *scalars: Any, **others: Any) -> Iterator[Requirement]:
        yield same_size(boxes.shape[0], scores.shape[0], "the batch sizes of the boxes and of the scores")
        yield same_size(boxes.shape[1], scores.shape[2], "the numbers of boxes and of scores")
        yield Requirement(boxes.shape[2], 4, "a box has {1} coordinates, not {0}", equal=True)

    @staticmethod
    def evaluate(
        boxes: np.ndarray, scores: np.ndarray, limit: np.ndarray, *thresholds: np.ndarray, count: Expr, center: bool
    ) -> np.ndarray:
        a, b = widened(boxes[..., :2]), widened(boxes[..., 2:])
        low, high = (a - b / 2, a + b / 2) if center else (np.minimum(a, b), np.maximum(a, b))
        areas = (high - low).prod(-1)
        iou_threshold, *score_threshold = map(widened, thresholds)
        rows = []
        for batch, group in np.ndindex(scores.shape[:2]):

            def overlaps(box: int, kept: list[int], batch: int = batch) -> np.ndarray:
                sides = np.minimum(high[batch, box], high[batch, kept]) - np.maximum(low[batch, box], low[batch, kept])
                shared = np.maximum(sides, 0).prod(-1)
                return shared / (areas[batch, box] + areas[batch, kept] - shared) > iou_threshold

            row = widened(scores[batch, group])
            order = np.argsort(np.where(row != row, np.inf, -row), kind="stable")
            order = order[row[order] > score_threshold[0]] if score_threshold else order
            rows += [(batch, group, box) for box in greedy_select(order, int(limit), overlaps)]
        return np.array(rows, I64).reshape(-1, 3)


@nn_op
class GreedySelectOp(Op):
    """Walks each row of `order` up to its first -1, and keeps the items that clash with none kept before them.

    Items are [batch, n, features] and `order` is int32 [batch, groups, m]; a position past the last item stands for
    the last. The region takes the features of the candidate and then those of a kept item, as scalars, and yields
    whether they clash. It holds element-wise ops, which may also use scalars from outside. Each row of the result has
    the first `limit` positions kept, filled up with -1.

        %kept = nn.greedy_select %items, %order <limit=k> : tensor<1x80x{k}xi32> { … nn.yield %clash }
    """

    name = "nn.greedy_select"
    items = operand_def(TensorType)
    order = operand_def(TensorType)
    limit: Size = param()
    clash = region_def("single_block")
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def open_requirements(self) -> Iterator[Requirement]:
        items, order = self.items.type, self.order.type
        assert isinstance(items, TensorType) and isinstance(order, TensorType)
        needs = [
            same_size(items.shape[0], order.shape[0], "the batch sizes of the items and of their order"),
            Requirement(order.shape[2], items.shape[1], "{0} items cannot be ordered out of {1}"),
            Requirement(0, self.limit, "the limit cannot be negative, but is {1}"),
        ]
        return (need for need in needs if not need.holds)

    def verify_(self) -> None:
        items, order = self.items.type, self.order.type
        assert isinstance(items, TensorType) and isinstance(order, TensorType)
        expect(items.rank == order.rank == 3 and order.dtype == I32, "items and their int32 order have rank 3")
        expect(self.result.type == order.with_shape([*order.shape[:2], self.limit]), "a row has `limit` positions")
        arguments = self.clash.block.arg_types
        expect(2 * items.shape[2] == len(arguments), "the region takes the features of two items")
        expect(all(kind == items.with_shape(()) for kind in arguments), "features are scalars")
        expect(tuple(yielded(self.clash).operand_types) == (TensorType.of(BOOL),), "the region yields a boolean")
        for op in self.clash.ops:
            scalar = all(isinstance(kind, TensorType) and not kind.rank for kind in op.result_types)
            faults = isinstance(op, DividingOp) and dtypes.is_integer(op.result.type.dtype)
            allowed = isinstance(op, ElementwiseOp | ConstantOp | YieldOp) and scalar and not faults
            expect(allowed, f"the region holds only element-wise ops on scalars that cannot fault, not {op.name}")
        for need in self.open_requirements():
            expect(not need.fails, need.explain())
