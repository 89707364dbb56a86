"""Rows that a model drops need not be computed, as where a classifier reads one token of its last layer."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn import Value, shape_of
from ...dialects.quick_operation import ops_in, walk
from ..costs import estimate, multiply_adds
from ..remarks import remark
from ..rewriting import remove_dead_ops
from .rows import Feeders, feeders, is_pointwise, keeps_rows_whole, never_has_more_rows, row_count

_LEAST_SAVING = 1 / 32  # of all multiply-adds; less would not repay compiling one of several equal layers apart

Selection = nn.SliceOp | nn.GatherOp


class HoistSlices(ModulePass):
    """Takes a slice or a gather of a few rows before the products, and the other ops, that work on each row alone."""

    name = "hoist-slices"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        is_changed = False
        for selection in [own for own in walk(op) if isinstance(own, Selection) and _takes_a_few_rows(own)]:
            if _pays(selection, ops := feeders(selection, 0, _row_operands)):
                products = sum(isinstance(own, nn.MatmulOp) for own in ops)
                remark(selection, f"its rows are taken before {products} of the products that make them")
                _hoist(selection, ops)
                is_changed = True
        if is_changed:
            remove_dead_ops(op)


def _takes_a_few_rows(op: Selection) -> bool:
    is_few = 0 < 2 * estimate(row_count(op.result)) <= estimate(row_count(op.input))
    return is_few and keeps_rows_whole(op) and never_has_more_rows(op.result, op.input)


def _row_operands(op: Operation) -> Sequence[int]:
    """The positions of the operands that have a row for each of the result's, if it needs no other row of them."""
    match op:
        case nn.ElementwiseOp():
            return [at for at, x in enumerate(op.operands) if shape_of(x) and row_count(x) == row_count(op.result)]
        case nn.MatmulOp():
            is_row_wise = is_pointwise(op)
        case nn.NormalizeOp() | nn.ReduceOp():
            is_row_wise = op.axes == (len(shape_of(op.input)) - 1,)
        case nn.SoftmaxOp():
            is_row_wise = op.axis == len(shape_of(op.input)) - 1
        case nn.ReshapeOp():
            is_row_wise = keeps_rows_whole(op) and row_count(op.input) == row_count(op.result)
        case _:
            is_row_wise = False
    return [0] * is_row_wise


def _pays(selection: Selection, ops: Feeders) -> bool:
    """With no product among them, fusion drops the other rows anyway."""
    assert selection.parent is not None
    work = lambda ops: sum(estimate(multiply_adds(op)) for op in ops)
    saved = work(ops) * (1 - estimate(row_count(selection.result)) / estimate(row_count(selection.input)))
    return saved > 0 and saved >= _LEAST_SAVING * work(ops_in(selection.parent))


def _hoist(selection: Selection, ops: Feeders) -> None:
    """Builds the ops again, on matrices that have the selected rows."""
    graph, narrowed = nn.Graph.before(selection), dict[SSAValue, Value]()
    indices, kept = [graph.wrap(x) for x in selection.operands[1:]], row_count(selection.result)

    def selected(x: Value) -> Value:
        graph.location, width = selection.location, x.shape[-1]
        shape = {"shape": (*selection.shape[:-1], width)} if isinstance(selection, nn.SliceOp) else {}
        rows = x.reshape([*shape_of(selection.input)[:-1], width])
        return rows.apply(type(selection), *indices, **selection.parameters | shape).reshape([kept, width])

    def operand(op: nn.NNOp, position: int) -> Value:
        x = graph.wrap(op.operands[position])
        if position in ops[op]:
            return narrowed[x.ssa] if x.ssa in narrowed else narrowed.setdefault(x.ssa, selected(x))
        if isinstance(op, nn.MatmulOp):
            return x
        if row_count(x.ssa) == 1:
            return x.reshape(x.shape[-1:])
        return selected(x.broadcast([*shape_of(op.results[0])[:-1], x.shape[-1]]))

    for op in reversed(ops):
        operands = [operand(op, position) for position in range(len(op.operands))]
        graph.location = op.location
        parameters = {name: {"axis": 1, "axes": (1,)}.get(name, value) for name, value in op.parameters.items()}
        is_view = isinstance(op, nn.ReshapeOp)
        narrowed[op.results[0]] = operands[0] if is_view else graph.build(type(op), *operands, **parameters)
    selection.result.replace_all_uses_with(narrowed[selection.input].reshape(shape_of(selection.result)).ssa)
    graph.builder.insertion_point.block.erase_op(selection)
