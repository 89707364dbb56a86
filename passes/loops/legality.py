"""What may remain after `loops`, and what the passes on maps need."""

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation

from ...dialects import loop, nn
from ..legalize.core import outside_core
from ..needs import CheckPass, Lack, Need, before

HOST_OPS = (nn.ConstantOp, nn.CheckOp, nn.AssertOp, nn.BindSizeOp, nn.ControlOp, nn.YieldOp, loop.ViewOp, ReturnOp)


def _outside_maps(op: Operation) -> Lack | None:
    if isinstance(op, nn.AssertOp) and nn.shape_of(op.condition):
        return Lack("tests a whole tensor", before("lower-to-loops"))
    if isinstance(op, HOST_OPS) or op.dialect_name() in ("loop", "simd", "device", "host", "func", "builtin"):
        return None
    earlier = outside_core(op)
    return Lack("is not", before("lower-to-loops") if earlier is None else earlier.way_out)


ALL_IN_MAPS = Need("every computation in a map", _outside_maps)


class CheckLoops(CheckPass):
    """Checks that every computation on tensors is in a map."""

    name = "check-loops"
    needs = (ALL_IN_MAPS,)
