"""The structural key of a map, which leaves out the names of nodes and the values of weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from xdsl.ir import Block, SSAValue

from ...dialects.host import KernelOp
from ...dialects.loop import SCHEDULE_KEY, LocalOp, MapOp, is_constant
from ...dialects.quick_operation import ops_in


def structural_key(
    kernel: MapOp | KernelOp, describe: Callable[[SSAValue], Hashable]
) -> tuple[tuple[Hashable, ...], list[SSAValue]]:
    """Equal for maps that do the same to tensors of which `describe` says the same. Also gives those tensors."""
    numbers: dict[SSAValue, int] = {}
    outer: list[SSAValue] = []
    parts: list[Hashable] = [kernel.axes, kernel.attributes.get(SCHEDULE_KEY), not kernel.operands]

    def visit(block: Block) -> None:
        for argument in () if isinstance(block.parent_op(), KernelOp) else block.args:
            numbers[argument] = len(numbers)
            parts.append(argument.type)
        for op in ops_in(block):
            parts.extend((type(op), *op.properties, *op.properties.values(), *op.attributes.values()))
            for operand in op.operands:
                if operand not in numbers:
                    numbers[operand] = len(numbers)
                    outer.append(operand)
                    parts.append((describe(operand),))
                parts.append(numbers[operand])
            for result in op.results:
                numbers[result] = len(numbers)
                parts.append(result.type)
            for region in op.regions:
                visit(region.block)
                parts.append(None)

    visit(kernel.body.block)
    return tuple(parts), outer


def type_and_constness(tensor: SSAValue) -> Hashable:
    """All that a schedule may depend on."""
    return tensor.type, is_constant(tensor), isinstance(tensor.owner, LocalOp)
