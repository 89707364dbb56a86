"""What must be saved before a cache is changed where it lies, so that a call that fails can be undone."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import nn, program
from ...dialects.attributes import Param
from ...errors import ModelError
from ...symbolic.sizes import Size


class Overwrites:
    def __init__(self, main: FuncOp) -> None:
        noted = main.attributes.get(program.OVERWRITES_KEY)
        pairs = noted.data if isinstance(noted, Param) else ()
        if not isinstance(pairs, tuple) or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            raise ModelError(f"each row of '{program.OVERWRITES_KEY}' needs a cache's name and a symbol")
        arguments = dict(zip(program.value_names(main, "inputs"), main.args)) if pairs else {}
        binders = {str(op.symbol): op for op in main.walk() if isinstance(op, nn.BindSizeOp)} if pairs else {}
        self.binders: dict[SSAValue | None, list[nn.BindSizeOp]] = {}
        for name, symbol in pairs:
            self.binders.setdefault(arguments.get(name), []).extend([binders[symbol]] if symbol in binders else [])

    def first_row(self, cache: SSAValue, writer: Operation) -> Size | None:
        """None if the cache is only added to. It is 0 where a user's pass has moved or removed the symbol."""
        if cache not in self.binders:
            return None
        return next((binder.symbol for binder in self.binders[cache] if _comes_before(binder, writer)), 0)


def _comes_before(first: Operation, second: Operation) -> bool:
    ancestor = first.parent and first.parent.find_ancestor_op_in_block(second)
    return ancestor is not None and first.is_before_in_block(ancestor)
