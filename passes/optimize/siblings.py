"""Merges contractions that read the same input, such as attention's Q, K and V, into one with more channels."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn import shape_of
from ...dialects.quick_operation import walk
from ...system.records import record
from ...tensors import dtypes
from ..remarks import remark, subject_of
from ..rewriting import remove_dead_ops
from .rules import CONTRACTIONS, along_last_axis, may_be_rewritten


class MergeSiblings(ModulePass):
    """Merges matmuls or convolutions with one input and constant weights, and their epilogues, into one plus slices."""

    name = "merge-siblings"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        families: dict[Hashable, list[_Sibling]] = defaultdict(list)
        for inner in walk(op):
            if isinstance(inner, CONTRACTIONS) and (sibling := _Sibling.of(inner)):
                families[sibling.family()].append(sibling)
        for family in families.values():
            if len(family) > 1:
                remark(family[0].op, f"merged with {', '.join(subject_of(other.op) for other in family[1:])}")
                _merge(family)
        remove_dead_ops(op)


@record
class _Sibling:
    """A contraction, its bias, and the element-wise ops that follow from those and per-channel constants alone."""

    op: nn.ConvOp | nn.MatmulOp
    weights: np.ndarray
    bias: np.ndarray
    values: list[SSAValue]  # the biased product, then the result of each step
    # Each op, with its operands as positions in `values` or as constants.
    steps: list[tuple[nn.ElementwiseOp, list[int | np.ndarray]]]

    @staticmethod
    def of(op: nn.ConvOp | nn.MatmulOp) -> "_Sibling | None":
        graph = nn.Graph.before(op)
        weights, product = graph.wrap(op.operands[1]), graph.wrap(op.result)
        plain = op.groups == 1 if isinstance(op, nn.ConvOp) else weights.rank == 2
        if weights.array is None or not (plain and weights.dtype == dtypes.F32 and may_be_rewritten(weights)):
            return None

        def constant(value: SSAValue) -> np.ndarray | None:
            return along_last_axis(graph.wrap(value), product)

        found = _Sibling(op, weights.array, np.array([-0.0], np.float32), [op.result], [])  # x + -0.0 is x
        if isinstance(add := op.result.get_user_of_unique_use(), nn.AddOp) and add.result.type == product.type:
            bias = constant(add.rhs if add.lhs is op.result else add.lhs)
            if bias is not None:
                found.bias, found.values = bias, [add.result]
        positions = {found.values[0]: 0}
        for value in found.values:  # the list grows during the loop
            for user in _elementwise_users(value):
                operands: list[Any] = [positions[x] if x in positions else constant(x) for x in user.operands]
                inside = user.parent is op.parent and shape_of(user.result) == product.shape
                if inside and user.result not in positions and all(x is not None for x in operands):
                    positions[user.result] = len(positions)
                    found.values.append(user.result)
                    found.steps.append((user, operands))
        # Any other element-wise op would be an epilogue of this contraction, but not of a slice of the merged one.
        whole = all(user.result in positions for value in found.values for user in _elementwise_users(value))
        return found if whole and weights.array.size else None

    def family(self) -> Hashable:
        steps = tuple(
            (type(op), *op.parameters.values(), *(x if isinstance(x, int) else x.dtype.name for x in operands))
            for op, operands in self.steps
        )
        op = self.op
        return op.parent, op.operands[0], type(op), *op.parameters.values(), self.weights.shape[:-1], steps


def _elementwise_users(value: SSAValue) -> list[nn.ElementwiseOp]:
    return [use.operation for use in value.uses if isinstance(use.operation, nn.ElementwiseOp)]


def _merge(family: Sequence[_Sibling]) -> None:
    first, widths = family[0], [sibling.weights.shape[-1] for sibling in family]
    graph = nn.Graph.before(first.op)

    def joined(vectors: Sequence[Any]) -> nn.Value:
        if all(len(vector) == 1 and vector.tobytes() == vectors[0].tobytes() for vector in vectors):
            return graph.constant(vectors[0][0])
        return graph.constant(np.concatenate([np.broadcast_to(*pair) for pair in zip(vectors, widths)]))

    weights = graph.constant(np.concatenate([sibling.weights for sibling in family], -1))
    merged = [graph.build(type(first.op), graph.wrap(first.op.operands[0]), weights, **first.op.parameters)]
    if any(sibling.values[0] is not sibling.op.result for sibling in family):
        merged[0] += joined([sibling.bias for sibling in family])
    for steps in zip(*(sibling.steps for sibling in family)):
        op, columns = steps[0][0], zip(*(operands for _, operands in steps))
        operands = [merged[column[0]] if isinstance(column[0], int) else joined(column) for column in columns]
        graph.location = op.location
        merged.append(graph.build(type(op), *operands, **op.parameters))

    start = 0
    for sibling, width in zip(family, widths):
        graph.location = sibling.op.location
        for old, new in zip(sibling.values, merged):
            old.replace_all_uses_with(new.slice(-1, start, width).ssa)
        start += width
