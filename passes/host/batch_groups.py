"""The note on a loop that takes a batch a group of items at a time."""

from xdsl.ir import Operation

from ...dialects import loop, nn
from ...dialects.attributes import Param
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size

GROUP_KEY = "group"  # on the nn.loop: the symbol for the items of one trip, and that for all of them


def per_trip(kernel: Operation, amount: Size) -> Size:
    """An amount of the map's work, as its mean over the groups. That is known from the inputs' sizes."""
    around = kernel.parent_op()
    while isinstance(around, loop.MapOp | loop.LayersOp):
        around = around.parent_op()
    if not isinstance(around, nn.LoopOp) or around.trips is None or not (group := group_of(around)):
        return amount
    base, whole = (sizes.substitute(amount, dict.fromkeys(map(str, group), items)) for items in (0, group[1]))
    return base + (whole - base) // sizes.maximum(around.trips, 1)


def group_of(op: Operation) -> tuple[Expr, Expr] | None:
    return group.data if isinstance(group := op.attributes.get(GROUP_KEY), Param) else None
