"""The arithmetic that an imported model asks for, counted from its IR."""

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn, program
from ...dialects.base import node_name, shapes_of
from ...passes.costs import multiply_adds
from ...symbolic import sizes
from ..data.feeding import OPEN_SIZE


@dataclass(frozen=True)
class Cost:
    """Two FLOPs for each multiply-add of the convolutions and matrix products."""

    by_node: Counter[str]
    assumed: dict[str, int]  # the values that the inputs' open sizes were given
    exact: bool  # False if data decides a size, a branch or a trip count: the cost is then a lower bound


def cost_of(module: ModuleOp) -> Cost:
    main, values = program.main_function(module), {}
    for shape in shapes_of(main.args):
        for axis, size in enumerate(shape):
            if name := sizes.symbol_name(size):
                values.setdefault(name, OPEN_SIZE if axis else 1)
    by_node, assumed, exact = Counter[str](), set[str](), True
    for op in main.walk():
        if (count := multiply_adds(op)) == 0:
            continue
        outer = op
        while (outer := outer.parent_op()) is not main and outer is not None:
            counted = isinstance(outer, nn.LoopOp) and outer.trips is not None and _never_exits(outer)
            count, exact = (count * outer.trips, exact) if counted else (0, False)  # pyright: ignore
        assumed |= sizes.symbols_of(count)
        if isinstance(count := sizes.substitute(count, values), int):
            by_node[node_name(op)] += 2 * count
        else:
            exact = False
    return Cost(by_node, {name: value for name, value in values.items() if name in assumed}, exact)


def _never_exits(loop: nn.LoopOp) -> bool:
    conditions = map(nn.constant_array, (loop.operands[0], nn.yielded(loop.body).operands[0]))
    return all(condition is not None and condition.all() for condition in conditions)
