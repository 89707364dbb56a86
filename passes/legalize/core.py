"""The core: the ops that may remain after `legalize`, and that every later phase must handle."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.base import node_name
from ...dialects.custom import has_own_kernel
from ...dialects.quick_operation import walk
from ...errors import UnsupportedError
from .narrow_types import computes_narrow

CORE = (
    *(ModuleOp, FuncOp, ReturnOp, nn.IfOp, nn.LoopOp, nn.YieldOp),
    *(nn.ConstantOp, nn.SizesOp, nn.IotaOp, nn.BindSizeOp, nn.CheckOp, nn.AssertOp),
    *(nn.ElementwiseOp, nn.MovementOp, nn.PadOp, nn.ConcatOp),
    *(nn.GatherOp, nn.ScatterOp, nn.SortOp, nn.ArgReduceOp, nn.GreedySelectOp),
    *(nn.ReduceOp, nn.ScanOp, nn.SoftmaxOp, nn.NormalizeOp, nn.MatmulOp, nn.ConvOp, nn.PoolOp),
)


def outside_core(op: Operation) -> str | None:
    """Why the op is not in the core subset of `nn` that lowering accepts, or None if it is."""
    if not isinstance(op, CORE) and not has_own_kernel(op):
        return op.name
    if isinstance(op, nn.PoolOp) and (op.window is None or op.ceil_mode or op.kind in ("average", "lp")):
        return f"{op.name} that is global, an average or a norm, or has ceil_mode"
    if isinstance(op, nn.ConvOp | nn.PoolOp) and isinstance(op.pads, str):
        return f"{op.name} with the pads '{op.pads}'"
    arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
    if others := [value.type for value in (*op.results, *arguments) if not isinstance(value.type, nn.TensorType)]:
        return f"{op.name} with a value of the type {others[0]}"
    return f"{op.name} that computes in a narrow type" if computes_narrow(op) else None


class CheckCore(ModulePass):
    """Refuses a module that has anything but core ops."""

    name = "check-core"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in walk(op):
            if what := outside_core(inner):
                where = f"node '{node_name(inner)}'" if node_name(inner) else "the model"
                raise UnsupportedError(
                    f"{where} cannot be compiled: after legalize it still has {what}",
                    "add a pass that rewrites it with core ops, which docs/legalization.md lists",
                )
