"""The HTML page of `lowerdeck inspect`. Its content travels as JSON, which its script only ever shows as text."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.resources import files
from io import StringIO
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from ...dialects import host, program
from ...dialects.base import node_name
from ...driver import Compilation
from ...errors import LowerdeckError
from ...frontends.outline import Node, Outline
from ...machines import target_named
from ...passes.interface import signature_of
from ...passes.pipeline import phase_of
from ...runtime.binding import show_type
from ...system.collector import paused_collector
from ...system.files import replacing
from ..console.display import report
from ..performance.costs import cost_of


def write_page(
    path: Path,
    compilation: Compilation,
    outline: Outline | None,
    module: ModuleOp | None,
    summary: str,
    show: Callable[[str], None],
) -> None:
    """Lowers `module`, if there is one, and keeps the IR of each phase that it gets through."""
    nodes = [node for node in outline.nodes if node.operator != "Constant"] if outline else _nodes_of(module)
    signature = signature_of(module) if module is not None else outline.signature(compilation.options)  # pyright: ignore
    flops = cost_of(module).by_node if module is not None else {}
    rows = [_row(slot.name, "input", (), [slot.name], show_type(slot.dtype, slot.shape)) for slot in signature.inputs]
    links = _Links(nodes, first_row=len(rows))
    rows += [_row(node.name, node.operator, node.inputs, node.outputs, flops.get(node.name, "")) for node in nodes]
    rows += [
        _row(slot.name, "output", [slot.name], (), show_type(slot.dtype, slot.shape)) for slot in signature.outputs
    ]
    phases, kernels = [], []

    def keep(phase: str, module: Any) -> None:
        show(f"{phase} is done")
        phases.append({"name": phase, **_LinkingPrinter(links).listing(module)})

    if module is not None:
        keep(phase_of(module), module)
        try:
            with paused_collector():
                replace(compilation, on_stage=keep).lower(module, target_named(compilation.target).last_phase)
            kernels = [_kernel(op, links) for op in module.walk() if isinstance(op, host.LaunchOp)]
        except LowerdeckError as error:
            report("note", f"the page stops after '{phases[-1]['name']}': {error}")
            summary += f"\nbut compiling stopped after '{phases[-1]['name']}':\n  {error}"
    content = {
        "title": compilation.source.label,
        "summary": summary,
        "rows": rows,
        "phases": phases,
        "kernels": kernels,
    }
    data = json.dumps({**content, "groups": list(links.groups)}, separators=(",", ":")).replace("<", "\\u003c")
    template = files(__package__ or "").joinpath("page.html").read_text(encoding="utf-8")
    with replacing(path) as file:
        file.write(template.replace("CONTENT_AS_JSON", data).encode())


def _row(name: str, kind: str, reads: Iterable[str], writes: Iterable[str], note: str | int) -> dict[str, Any]:
    return {"name": name, "kind": kind, "reads": list(reads), "writes": list(writes), "note": note}


def _nodes_of(module: ModuleOp | None) -> list[Node]:
    """IR has no source graph, so this makes one by grouping ops by the node that they came from."""
    assert module is not None
    main, signature = program.main_function(module), signature_of(module)
    names: dict[Any, str] = {argument: slot.name for argument, slot in zip(main.args, signature.inputs)}
    names |= {value: slot.name for value, slot in zip(program.returned(main).operands, signature.outputs)}
    nodes: dict[str, Node] = {}
    for position, op in enumerate(main.body.block.ops):
        reads = [names[value] for inner in op.walk() for value in inner.operands if value in names]
        if reads and op.results:
            name = node_name(op) or f"%{position}"
            writes = [names.setdefault(value, f"%{position}#{value.index}") for value in op.results]
            old = nodes.pop(name, Node(name, op.name, (), ()))
            nodes[name] = replace(old, inputs=(*old.inputs, *reads), outputs=(*old.outputs, *writes))
    return list(nodes.values())


class _Links:
    """Numbers each set of graph rows that a line of IR or a kernel comes from."""

    def __init__(self, nodes: Iterable[Node], first_row: int) -> None:
        self.rows: dict[str, list[int]] = {}
        self.groups: dict[tuple[int, ...], int] = {(): 0}
        for row, node in enumerate(nodes, first_row):
            pending = [node]
            for item in pending:
                self.rows.setdefault(item.name, []).append(row)
                pending += item.inner

    def group(self, names: Iterable[str]) -> int:
        rows = set()
        for name in names:
            while name and name not in self.rows:  # a node of a function is named 'call/node'
                name = name.rpartition("/")[0]
            rows.update(self.rows.get(name, ()))
        return self.groups.setdefault(tuple(sorted(rows)), len(self.groups))


def _origins(op: Operation) -> tuple[str, ...]:
    return getattr(op, "nodes", ()) or ((node_name(op),) if node_name(op) else ())


class _LinkingPrinter(Printer):
    def __init__(self, links: _Links) -> None:
        self.text = StringIO()
        super().__init__(self.text)
        self.links = links
        self.spans: list[tuple[int, int, int]] = []
        self.launched: dict[str, list[str]] = {}

    def print_op(self, op: Operation) -> None:
        first = self._current_line
        super().print_op(op)
        names = self.launched.get(op.symbol, ()) if isinstance(op, host.KernelOp) else _origins(op)
        if group := self.links.group(names):
            self.spans.append((first, self._current_line, group))

    def listing(self, module: ModuleOp) -> dict[str, Any]:
        for op in module.walk():
            if isinstance(op, host.LaunchOp):
                self.launched.setdefault(op.kernel, []).extend(_origins(op))
        self.print_op(module)
        lines = self.text.getvalue().split("\n")
        groups = [0] * len(lines)
        for first, last, group in self.spans:  # spans are listed inner first, so a kernel's span overrides its body's
            groups[first : last + 1] = [group] * (last + 1 - first)
        return {"lines": lines, "groups": groups}


def _kernel(launch: host.LaunchOp, links: _Links) -> dict[str, Any]:
    names = _origins(launch)
    return {"name": launch.kernel, "strategy": launch.strategy, "nodes": names, "group": links.group(names)}
