"""Prints the standard dialects as MLIR's own parser reads them."""

from io import StringIO

import numpy as np
from xdsl.dialects import cf
from xdsl.dialects.builtin import ArrayAttr, DenseIntOrFPElementsAttr, IntegerAttr, ModuleOp, i1
from xdsl.ir import Attribute, Block
from xdsl.printer import Printer

_SPELLED_OUT = 16  # elements; more are printed as their bytes


def remove_unused(block: Block) -> None:
    """Tensors are values, so only an assertion, or control flow that may hold one, has an effect."""
    for op in reversed(list(block.ops)):
        is_unused = op.results and not any(result.first_use for result in op.results)
        if is_unused and not any(isinstance(inner, cf.AssertOp) for inner in op.walk()):
            block.erase_op(op)
            continue
        for region in op.regions:
            for inner in region.blocks:
                remove_unused(inner)


class _Printer(Printer):
    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, DenseIntOrFPElementsAttr):
            self.print_elements(attribute)
        elif isinstance(attribute, ArrayAttr) and all(isinstance(axis, IntegerAttr) for axis in attribute):
            self.print_string(str([axis.value.data for axis in attribute]))  # with no type after each
        else:
            super().print_attribute(attribute)

    def print_elements(self, attribute: DenseIntOrFPElementsAttr) -> None:
        """xDSL unpacks every element of a weight to print it, and takes [0.0, -0.0] for one repeated number."""
        data, count = attribute.data.data, len(attribute)
        if attribute.get_element_type() == i1:  # whose bytes MLIR's versions pack in different ways
            flags = np.frombuffer(data, bool).reshape(attribute.get_shape()).tolist()
            self.print_string(f"dense<{str(flags).lower()}> : ")
        elif count <= _SPELLED_OUT and (count == 1 or not attribute.is_splat()):
            return super().print_attribute(attribute)
        else:
            self.print_string(f'dense<"0x{data.hex().upper()}"> : ')
        super().print_attribute(attribute.get_type())


def text_of(module: ModuleOp) -> str:
    _Printer(stream := StringIO()).print_op(module)
    return stream.getvalue() + "\n"
