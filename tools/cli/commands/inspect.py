"""`lowerdeck inspect`: what a model takes, gives and costs, and what in it cannot be compiled."""

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ....dialects import nn, program
from ....driver import Compilation
from ....errors import InputError, ModelError, NeedsInputs, UnsupportedError
from ....frontends.importing import outline_of
from ....frontends.outline import Node, Outline
from ....frontends.sources import Source, open_source
from ....machines import DEFAULT_TARGET, target_named
from ....passes.interface import signature_of
from ....passes.pipeline import phase_of
from ....runtime.binding import show_type
from ....runtime.saved import open_saved
from ....runtime.signature import Signature, Slot
from ....runtime.specializing import pinning_error
from ....tensors.interface import STATE_FORMS
from ...console.display import print_json, printable, progress, table
from ...data.outputs import describe_quantization
from ...flags.compiling import compilation_of
from ...flags.opening import protect_model, refuse_compile_flags
from ...performance.costs import cost_of


def run(flags: Namespace) -> int:
    protect_model(flags.model, flags.html)
    target_named(flags.target or DEFAULT_TARGET)
    source = open_source(flags.model)
    if source.format == "ldk":
        return _inspect_saved(source, flags)
    compilation = compilation_of(flags, source)
    with progress(f"reading {source.label}") as show:
        outline = None if source.is_ir else outline_of(source)
        module, obstacle = None, None
        try:
            module = compilation.imported()
        except (ModelError, UnsupportedError) as error:
            if outline is None:
                raise
            obstacle = error
        facts = _facts(compilation, outline, module, obstacle)
        if flags.html:
            from ...inspector.page import write_page

            write_page(flags.html, compilation, outline, module, "\n".join(_lines(facts)), show)
    if flags.json:
        print_json(facts)
    else:
        print(*_lines(facts), *([f"wrote {flags.html}"] if flags.html else []), sep="\n")
    return 0


def _inspect_saved(source: Source, flags: Namespace) -> int:
    """Reads the file, and loads none of its code."""
    refuse_compile_flags(source, flags)
    if flags.html:
        raise InputError(
            f"{source.label} is compiled code, with no graph to draw", "inspect the model that it came from"
        )
    saved, label = open_saved(source.content, source.label)
    cpu = getattr(saved.program, "cpu", None)
    facts = {
        "model": label,
        "format": f"compiled for {f'{cpu.name} ({cpu.triple})' if cpu else saved.target}",
        **_ports(saved.signature),
        "source": saved.source,
        "target": saved.target,
        "threads": saved.threads,
        "lacking_here": cpu.lacking_here() if cpu else [],
    }
    if flags.json:
        print_json(facts)
        return 0
    print(*_port_lines(facts), sep="\n")
    print(
        printable(
            f"from {saved.source or 'a model in memory'}, planned for {saved.threads} thread{'s' * (saved.threads > 1)}"
        )
    )
    if facts["lacking_here"]:
        print(printable(f"it cannot run on this machine, which lacks {', '.join(facts['lacking_here'])}"))
    return 0


def _ports(signature: Signature) -> dict[str, Any]:
    return {
        "inputs": [_port(slot) for slot in signature.inputs if slot.form not in STATE_FORMS],
        "outputs": [_port(slot) for slot in signature.outputs if slot.form not in STATE_FORMS],
        "state": [_port(slot) for slot in signature.inputs if slot.form in STATE_FORMS],
    }


def _facts(compilation: Compilation, outline: Outline | None, module: ModuleOp | None, obstacle: Any) -> dict[str, Any]:
    if outline is not None:
        signature = outline.signature(compilation.options) if module is None else signature_of(module)
        description, operators = outline.description, Counter(node.operator for node in _all_nodes(outline.nodes))
        weights = [(slot.dtype, slot.shape or ()) for slot in outline.weights.values()]
    else:
        assert module is not None
        ops = [op for op in program.main_function(module).body.walk() if op.name != "func.return"]
        signature, description = signature_of(module), f"IR after '{phase_of(module)}'"
        operators = Counter(op.name for op in ops)
        weights = [(op.array.dtype, op.array.shape) for op in ops if isinstance(op, nn.ConstantOp)]
    cost = cost_of(module) if module is not None and phase_of(module) in ("import", "legalize", "optimize") else None
    later = None
    if isinstance(obstacle, NeedsInputs):  # its own help text names Python arguments, not flags
        later = InputError(obstacle.message, pinning_error(obstacle).way_out)
    return {
        "model": compilation.source.label,
        "format": description,
        **_ports(signature),
        "operators": dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        "parameters": sum(math.prod(shape) for _, shape in weights),  # pyright: ignore
        "parameter_bytes": sum(math.prod(shape) * (dtype.itemsize if dtype else 0) for dtype, shape in weights),  # pyright: ignore
        "flops": cost and {"count": cost.by_node.total(), "exact": cost.exact, "assumed_sizes": cost.assumed},
        "cannot_compile": str(obstacle) if obstacle and not later else None,
        "compiles_at_the_call": str(later) if later else None,
    }


def _all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from _all_nodes(node.inner)


def _port(slot: Slot) -> dict[str, Any]:
    dtype, quantization = None if slot.dtype is None else str(slot.dtype), describe_quantization(slot.quantization)
    return {"name": slot.name, "form": slot.form, "dtype": dtype, "shape": slot.shape, "quantization": quantization}


def _port_lines(facts: dict[str, Any]) -> Iterator[str]:
    yield printable(f"{facts['model']}: {facts['format']}")
    for side in ("inputs", "outputs", "state"):
        if facts[side]:
            yield f"{side}:\n{table([_port_row(port) for port in facts[side]])}"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield from _port_lines(facts)
    yield f"operators: {sum(facts['operators'].values())}"
    if facts["operators"]:
        yield table([(count, name) for name, count in facts["operators"].items()], right=(0,))
    yield f"parameters: {facts['parameters']:,} ({_scaled(facts['parameter_bytes'], 'B')})"
    if flops := facts["flops"]:
        assumed = ", ".join(f"{name} = {value}" for name, value in flops["assumed_sizes"].items())
        amount = f"{'' if flops['exact'] else 'at least '}{_scaled(flops['count'], 'FLOP')}"
        yield f"convolutions and matrix products: {amount}" + (f" with {assumed} (see --shape)" if assumed else "")
    if facts["cannot_compile"]:
        yield printable(f"lowerdeck cannot compile it:\n  {facts['cannot_compile']}", keep="\n")
    elif facts["compiles_at_the_call"]:
        yield printable(
            f"lowerdeck compiles it only when it sees the inputs:\n  {facts['compiles_at_the_call']}", keep="\n"
        )
    else:
        yield "lowerdeck supports all of it"


def _port_row(port: dict[str, Any]) -> tuple[str, str, str]:
    kind = show_type(port["dtype"], port["shape"])
    kind = {"sequence": f"sequence of {kind}", "absent": "absent"}.get(port["form"], kind)
    match port["quantization"]:
        case {"scales": [scale], "zero_points": [point]}:
            return port["name"], kind, f"scale {scale:.6g}, zero point {point}"
        case {"axis": axis}:
            return port["name"], kind, f"a scale for each index of axis {axis}"
    return port["name"], kind, ""


def _scaled(count: int, unit: str) -> str:
    power = min((len(str(count)) - 1) // 3, 5)
    return f"{count / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}" if count < 1e30 else f"over 1e30 {unit}"
