"""Chooses the order in which each tensor's axes are stored, so that transposes cancel or end up at the model's edges.

One sweep backwards finds the order that each value's users want. One sweep forwards then gives each op the order
that moves the fewest elements, and leaves a transpose back to the written order, which the next op looks through.
"""

import math
from collections import Counter, defaultdict
from functools import lru_cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import nn
from ...dialects.nn import shape_of
from ...dialects.quick_operation import walk
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..rewriting import producer, remove_dead_ops
from .movement import transposed
from .orders import Flexible, Order, flexible, natural, significant

TYPICAL_SIZE = 256  # what an open size counts as when tensors are compared


class AssignLayouts(ModulePass):
    """Sinks and cancels transposes, so that a convolutional network is channels-last from its inputs to its outputs."""

    name = "assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in {inner.parent: None for inner in walk(op) if isinstance(inner, nn.TransposeOp)}:
            assert block is not None
            _Sweep(block).run()
        remove_dead_ops(op)


@lru_cache(maxsize=1024)
def _typical(size: Size) -> int:
    return max(sizes.substitute(size, dict.fromkeys(sizes.symbols_of(size), TYPICAL_SIZE)), 1)


def _volume(value: SSAValue) -> int:
    return math.prod(map(_typical, shape_of(value)))


def _lowered(order: Order, rank: int) -> Order:
    """The axis order for a broadcast operand of lower rank."""
    missing = len(order) - rank
    return tuple(axis - missing for axis in order if axis >= missing)


def _raised(order: Order, rank: int) -> Order:
    missing = rank - len(order)
    return (*range(missing), *(axis + missing for axis in order))


def _alike(value: SSAValue, a: Order, b: Order) -> bool:
    return a == b or significant(a, shape_of(value)) == significant(b, shape_of(value))


class _Sweep:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.plans = {op: flexible(op) for op in block.ops}
        self.votes: dict[SSAValue, Counter[Order]] = defaultdict(Counter)
        self.paid: set[tuple[SSAValue, Order]] = set()  # the transposes that are needed anyway, so cost nothing more

    def run(self) -> None:
        for op, plan in reversed(self.plans.items()):
            self.vote(op, plan)
        for op, plan in self.plans.items():
            if isinstance(op, nn.TransposeOp):
                self.merge(op)
            elif plan:
                self.assign(plan)
            else:
                for operand in op.operands:
                    if producer(operand, nn.TransposeOp):
                        self.paid.add(self.transpose_for(operand, natural(len(shape_of(operand)))))

    def wanted(self, value: SSAValue) -> tuple[Order, int] | None:
        """The axis order that the value's users vote for most, and its votes."""
        return next(iter(self.votes[value].most_common(1)), None)

    def vote(self, op: Operation, plan: Flexible | None) -> None:
        if plan is None and not isinstance(op, nn.TransposeOp):
            weight = 2 if isinstance(op, nn.ConvOp | nn.PoolOp) else 1
            for operand in op.operands:
                if isinstance(operand.type, nn.TensorType):
                    self.votes[operand][natural(operand.type.rank)] += weight
        elif wanted := self.wanted(op.results[0]):
            order, weight = wanted
            if isinstance(op, nn.TransposeOp):
                self.votes[op.input][tuple(op.perm[axis] for axis in order)] += weight
            elif plan:
                taken = plan.operand_order(order)
                # If the op cannot produce the preferred order, its result needs a transpose whatever its operands'
                # order.
                if isinstance(op, nn.MatmulOp) or _alike(op.results[0], plan.result_order(taken), order):
                    for operand in plan.data:
                        self.votes[operand][_lowered(taken, len(shape_of(operand)))] += min(weight, 2)

    def stored(self, value: SSAValue) -> tuple[SSAValue, Order]:
        """The value before any transposes, and its axis order."""
        transpose = producer(value, nn.TransposeOp)
        if transpose and transpose.parent is self.block:
            return transpose.input, tuple(map(transpose.perm.index, range(len(transpose.perm))))
        return value, natural(len(shape_of(value)))

    def transpose_for(self, value: SSAValue, order: Order) -> tuple[SSAValue, Order]:
        """What has to be transposed, and how, to have the value in this order."""
        source, have = self.stored(value)
        return source, significant(tuple(map(have.index, _lowered(order, len(have)))), shape_of(source))

    def cost(self, plan: Flexible, operands: Order, wanted: Order | None) -> float:
        """The number of elements that are transposed, before the op or after it."""
        op, total = plan.op, 0.0
        for value in set(plan.data):
            source, perm = needed = self.transpose_for(value, operands)
            if list(perm) != sorted(perm) and needed not in self.paid and not producer(source, nn.ConstantOp):
                total += _volume(value)
        if wanted is not None and not _alike(op.result, plan.result_order(operands), wanted):
            total += _volume(op.result)
        if isinstance(op, nn.SoftmaxOp | nn.NormalizeOp):  # they are quicker along the innermost axes
            axes = op.axes if isinstance(op, nn.NormalizeOp) else (op.axis,)
            if not set(significant(operands, shape_of(op.input))[-1:]) <= set(axes):
                total += _volume(op.result) / 2
        return total

    def assign(self, plan: Flexible) -> None:
        op, rank = plan.op, plan.operand_rank
        wanted = (self.wanted(op.result) or [None])[0]
        # Ties go to the largest operand's order, so an element-wise op stays next to the op before it.
        computed = sorted((x for x in plan.data if not producer(x, nn.ConstantOp)), key=_volume, reverse=True)
        offers = [plan.result_order(_raised(self.stored(value)[1], rank)) for value in computed]
        offers += [natural(len(shape_of(op.result))) if wanted is None else wanted]
        options = list(dict.fromkeys(map(plan.operand_order, offers)))
        order = min(options, key=lambda option: self.cost(plan, option, wanted)) if options[1:] else options[0]
        self.paid.update(self.transpose_for(value, order) for value in plan.data)
        result = plan.result_order(order)
        if isinstance(op, nn.ReshapeOp) and wanted is not None and _alike(op.result, result, wanted):
            result = wanted
        if order == natural(rank) and result == natural(len(result)):
            return
        graph = nn.Graph.before(op)
        operands = [self.arranged(graph, value, order) for value in plan.data]
        operands += map(graph.wrap, op.operands[len(operands) :])
        built = graph.build(type(op), *operands, **plan.parameters(order, result))
        if isinstance(op, nn.ReshapeOp) and built.shape == operands[0].shape:
            built = operands[0]
        built.ssa.name_hint = built.ssa.name_hint or op.result.name_hint
        back = built.reshape(shape_of(op.result)[axis] for axis in result).transpose(map(result.index, sorted(result)))
        Rewriter.replace_op(op, [], [back.ssa])
        if isinstance(transpose := back.ssa.owner, nn.TransposeOp):
            self.merge(transpose)

    def arranged(self, graph: nn.Graph, value: SSAValue, order: Order) -> nn.Value:
        if len(shape_of(value)) < len(order) and all(size == 1 for size in shape_of(value)):
            return graph.wrap(value)
        source, have = self.stored(value)
        return transposed(graph.wrap(source).with_rank(len(order)), [*map(_raised(have, len(order)).index, order)])

    def merge(self, op: nn.TransposeOp) -> None:
        source, have = self.stored(op.input)
        if source is not op.input:
            merged = nn.Graph.before(op).wrap(source).transpose(map(have.index, op.perm))
            Rewriter.replace_op(op, [], [merged.ssa])
