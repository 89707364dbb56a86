"""Kernels cannot fail, so whatever could go wrong in one is checked before it."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...dialects import loop, nn, program
from ...dialects.base import Op
from ...dialects.nn.constants import check_op
from ...dialects.nn.elementwise import DIVISION_BY_ZERO, DividingOp
from ...dialects.nn.indexing import OUT_OF_RANGE
from ...symbolic import sizes
from ...tensors import dtypes

_ASSERTED_KEY = "asserted"  # on an op whose data an `nn.assert` before it tests


class SpellOutChecks(ModulePass):
    """Turns what ops require of sizes into `nn.check`, and what they require of data into `nn.assert`.

    A check moves up to where its symbols are defined, so that it does not stand between maps that could fuse.
    """

    name = "spell-out-checks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        spell_out_checks(op)


def spell_out_checks(module: ModuleOp) -> None:
    _check_block(program.main_function(module).body.block, set())


def _check_block(block: Block, done: set[tuple]) -> None:
    # For each op that defines symbols, in order: the symbols, and the op after which the next check goes.
    anchors: list[tuple[set[str], Operation | None]] = [(set(), None)]

    def place(need: nn.Requirement, source: Operation) -> None:
        if need.holds or (key := (need.low, need.high, need.equal)) in done:
            return
        done.add(key)
        check = check_op(need)
        check.location = source.location
        needed = sizes.symbols_of((need.low, need.high))
        position = max((at for at, (names, _) in enumerate(anchors) if names & needed), default=0)
        names, after = anchors[position]
        if after is None:
            block.insert_op_before(check, next(iter(block.ops)))
        else:
            block.insert_op_after(check, after)
        anchors[position] = (names, check)

    for op in list(block.ops):
        if isinstance(op, nn.CheckOp):
            place(op.requirement, op)
            block.erase_op(op)
            continue
        if isinstance(op, nn.AssertOp):
            if (op.condition,) in done:
                block.erase_op(op)
            done.add((op.condition,))
        elif isinstance(op, nn.NNOp | nn.GreedySelectOp):
            for need in op.open_requirements():
                place(need, op)
            _assert_data(op)
        elif isinstance(op, nn.ControlOp | loop.LayersOp):
            for region in op.regions:
                _check_block(region.block, set(done))
        if isinstance(op, Op) and op.defined_symbols():
            anchors.append((set(op.defined_symbols()), op))


def _assert_data(op: Operation) -> None:
    if _ASSERTED_KEY in op.attributes:
        return
    if isinstance(op, nn.ScatterOp) or (isinstance(op, nn.GatherOp) and not op.clamp):
        graph = nn.Graph.before(op)
        indices = [graph.wrap(index) for index in op.indices]
        used = nn.common_shape(*(index.shape for index in indices))
        for index, size in zip(indices, nn.shape_of(op.input)[op.axis :]):
            wide = index.cast(dtypes.I64)
            _require((wide >= -size) & (wide < size), used, OUT_OF_RANGE)
        op.attributes[_ASSERTED_KEY] = UnitAttr()
    elif isinstance(op, DividingOp) and dtypes.is_integer(op.result.type.dtype):
        graph = nn.Graph.before(op)
        _require(~graph.elementwise(nn.EqualOp, graph.wrap(op.rhs), 0), op.result.type.shape, DIVISION_BY_ZERO)
        op.attributes[_ASSERTED_KEY] = UnitAttr()


def _require(valid: nn.Value, shape: sizes.Shape, message: str) -> None:
    """Nothing is required of an operand that is broadcast to an empty shape."""
    copies = sizes.minimum(sizes.product(shape), 1)
    if copies != 0 and (valid.array is None or not valid.array.all()):
        valid = valid if copies == 1 or valid.shape == shape else valid.broadcast([copies, *valid.shape])
        valid.graph.insert(nn.AssertOp.make([valid.ssa], message=message))
