"""Shows what passes do to a module, and how long they take."""

import difflib
import sys
import time
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...frontends.ir_text import TidyPrinter
from ...passes.running import run_pass, verify_after
from ..console.display import print_styled, table

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class SteadyPrinter(TidyPrinter):
    """Keeps each value's name between prints, so that a new op does not renumber the rest of the diff."""

    def __init__(self, locations: bool) -> None:
        super().__init__(print_debuginfo=locations)
        self.names: dict[SSAValue, str] = {}
        self.uses: dict[str, int] = {}

    def print_ssa_value(self, value: SSAValue) -> str:
        if value not in self.names:
            stem = value.name_hint or ""
            number = self.uses[stem] = self.uses.get(stem, -1) + 1
            self.names[value] = f"{stem}_{number}" if stem and number else stem or str(number)
        self.print_string(f"%{self.names[value]}")
        return self.names[value]

    def lines(self, module: ModuleOp) -> list[str]:
        self.stream = text = StringIO()
        self.print_op(module)
        return text.getvalue().splitlines()


class Tracer:
    def __init__(self, module: ModuleOp, print_ir: bool, print_diff: bool, locations: bool) -> None:
        self.module, self.print_ir, self.print_diff = module, print_ir, print_diff
        self.printer = SteadyPrinter(locations)
        self.lines = self.printer.lines(module) if print_diff else []
        self.seconds: list[tuple[str, float]] = []

    def run(self, step: ModulePass, context: Context, verify: bool) -> None:
        start = time.perf_counter()
        run_pass(step, context, self.module, check=False)
        self.seconds.append((str(step), time.perf_counter() - start))
        if verify:
            verify_after(step, self.module)
        if self.print_ir or self.print_diff:
            before, self.lines = self.lines, self.printer.lines(self.module)
            if self.print_ir:
                print(f"// IR after {step}", *self.lines, sep="\n", file=sys.stderr)
            if self.print_diff:
                changes = list(difflib.unified_diff(before, self.lines, n=2, lineterm=""))[2:]
                heading = f"// {step}: {'changed' if changes else 'no change'}"
                print_styled([(heading, ""), *((f"\n{line}", _DIFF_STYLES.get(line[:1], "")) for line in changes)])

    def print_times(self) -> None:
        total = sum(seconds for _, seconds in self.seconds)
        rows = [(f"{s * 1e3:.1f} ms", f"{s / (total or 1):.0%}", name) for name, s in [*self.seconds, ("total", total)]]
        print(table(rows, right=(0, 1)), file=sys.stderr)
