"""Follows one layer through the compiler, for the listings in architecture.md."""

import difflib
import re
import textwrap

import lowerdeck
import numpy as np
import onnx
from lowerdeck.backends.llvm import emit_llvm
from lowerdeck.dialects import make_context
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tools.opt.tracing import SteadyPrinter
from xdsl.dialects.builtin import ModuleOp

LAYER = "layer (float[96, 256] x) => (float[96, 32] y) { p = MatMul(x, w) s = Add(p, b) y = Relu(s) }"
_NOISE = (r"(, )?operations( = #nn.param<\d+>|=\d+)", r" attributes \{(inputs.*?>)?\}", r", nodes=\[.*?\]| <nodes=.*?>")
_LISTING = re.compile(r"(?s)(<!-- after ([\w-]+)(, for a GPU)? -->\n```(\w+)\n).*?(```)")


def stages(target: SetTarget) -> dict[str, str]:
    """The IR after the import and after each pass that changes it, and last what the back end prints."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {LAYER}')
    weights = {"w": np.arange(256 * 32, dtype="f").reshape(256, 32), "b": np.arange(32, dtype="f")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    module, context = lowerdeck.import_model(model), make_context()
    printer = SteadyPrinter(locations=False)
    found = {"import": (last := _shown(printer, module))}
    for step in pipeline(target):
        step.apply(context, module)
        if (text := _shown(printer, module)) != last:
            found[step.name] = last = text
    if target.kind == "cpu":
        found["llvm"] = _innermost_loop(emit_llvm(module))
    return found


def _shown(printer: SteadyPrinter, module: ModuleOp) -> str:
    """Without the module around it, the values of weights, and what only profiles read."""
    inner = textwrap.dedent("\n".join(printer.lines(module)[1:-1])) + "\n"
    for noise in _NOISE:
        inner = re.sub(noise, "", inner)
    return re.sub(r"(nn.constant <\d\w+) = .*>", r"\1 = …>", inner)


def _innermost_loop(text: str) -> str:
    lines = text.splitlines()
    first = next(at for at, line in enumerate(lines) if "call" in line and "fm" in line)
    return "".join(f"{line.strip()}\n" for line in [*lines[first - 5 : first + 3], "…"])


def _changes(before: str, after: str) -> str:
    """A line that is only indented further is no change."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    edits = difflib.SequenceMatcher(None, *([line.strip() for line in side] for side in (old, new))).get_opcodes()
    hunks = ([f"-{x}" for x in old[a:b]] + [f"+{x}" for x in new[c:d]] for tag, a, b, c, d in edits if tag != "equal")
    return "".join(line for hunk in hunks for line in hunk)


def refreshed(page: str) -> str:
    """Fills each listing that follows a comment such as `<!-- after tile -->`. A `diff` gets only the changes."""
    on_cpu, on_gpu = stages(SetTarget("cpu", "x86-64-v3", 2)), stages(SetTarget("opencl", profile="nvidia"))
    if missing := on_cpu.keys() - {match[2] for match in _LISTING.finditer(page) if not match[3]}:
        raise ValueError(f"architecture.md needs a listing after {', '.join(sorted(missing))}")

    def listing(match: re.Match[str]) -> str:
        found = on_gpu if match[3] else on_cpu
        text, earlier = found[match[2]], list(found.values())[list(found).index(match[2]) - 1]
        return match[1] + (_changes(earlier, text) if match[4] == "diff" else text) + match[5]

    return _LISTING.sub(listing, page)
