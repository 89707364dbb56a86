"""The core: the ops that may remain after `legalize`, and that every later phase must handle."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation

from ...dialects import nn
from ...dialects.custom import CustomOp, has_own_kernel
from ..needs import CheckPass, Lack, Need, before
from .narrow_types import computes_narrow

CORE = (
    *(ModuleOp, FuncOp, ReturnOp, nn.IfOp, nn.LoopOp, nn.YieldOp),
    *(nn.ConstantOp, nn.SizesOp, nn.IotaOp, nn.BindSizeOp, nn.CheckOp, nn.AssertOp),
    *(nn.ElementwiseOp, nn.MovementOp, nn.PadOp, nn.ConcatOp),
    *(nn.GatherOp, nn.ScatterOp, nn.SortOp, nn.ArgReduceOp, nn.GreedySelectOp),
    *(nn.ReduceOp, nn.ScanOp, nn.SoftmaxOp, nn.NormalizeOp, nn.MatmulOp, nn.ConvOp, nn.PoolOp),
    *(nn.AttentionOp, nn.AppendOp, nn.DequantizeBlocksOp, nn.RoundBlocksOp),
)


_REMOVED_BY = {
    "expand-custom-ops": (CustomOp,),
    "legalize-unbind and legalize-sequences": (nn.UnbindOp,),
    "legalize-sequences": (nn.SequenceOp,),
    "legalize-quantization": (nn.QuantizeOp, nn.DequantizeOp, nn.RequantizeOp),
    "legalize-conv-transpose": (nn.ConvTransposeOp,),
    "legalize-nms": (nn.NmsOp,),
}


def outside_core(op: Operation) -> Lack | None:
    """Why the op is not in the core subset of `nn` that lowering accepts, or None if it is."""
    if not isinstance(op, CORE) and not has_own_kernel(op):
        if op.dialect_name() in ("loop", "host"):
            return Lack("is already below them", "put end-phase{phase=loops} after the passes that lower to loops")
        own = next((before(name) for name, kinds in _REMOVED_BY.items() if isinstance(op, kinds)), None)
        return Lack("is not one", own or "add a pass that rewrites it with core ops, which docs/legalization.md lists")
    if isinstance(op, nn.ConvOp | nn.PoolOp) and isinstance(op.pads, str) and getattr(op, "window", ()) is not None:
        return Lack(f"has the pads '{op.pads}'", before("legalize-autopad"))
    if isinstance(op, nn.PoolOp) and (op.window is None or op.ceil_mode or op.kind in ("average", "lp")):
        return Lack("is global, an average or a norm, or has ceil_mode", before("legalize-pools"))
    arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
    if others := [value.type for value in (*op.results, *arguments) if not isinstance(value.type, nn.TensorType)]:
        return Lack(f"has a value of the type {others[0]}", before("legalize-sequences"))
    return Lack("computes in a narrow type", before("legalize-narrow-types")) if computes_narrow(op) else None


ONLY_CORE = Need("only core ops", outside_core)
CORE_FORMS = Need(
    "each op in its core form", lambda op: outside_core(op) if isinstance(op, CORE) or has_own_kernel(op) else None
)


class CheckCore(CheckPass):
    """Refuses a module that has anything but core ops."""

    name = "check-core"
    needs = (ONLY_CORE,)
