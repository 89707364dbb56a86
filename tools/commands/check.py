"""`lowerdeck check`: compare with a reference, and find the first tensor that diverges."""

from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import loop, nn, program
from ...driver import Compilation
from ...frontends.outline import Node, outline_of
from ...passes.rewriting import producer, remove_dead_ops
from ...support.errors import InputError, LowerdeckError
from ..comparing import Difference
from ..data.feeding import inputs_for
from ..opening import fed_signature, open_model, reference_for
from ..peers import PeerError, installed_peer, require_peer
from ..references import judge
from ..terminal import print_json, printable, progress, report, table


def run(flags: Namespace) -> int:
    kernels: list[tuple[str, ...]] = []  # the nodes of each

    def note_kernels(stage: str, module: ModuleOp | None) -> None:
        if stage == "loops" and module is not None:
            kernels[:] = [op.nodes for op in module.walk() if isinstance(op, loop.MapOp)]

    opened = open_model(flags, on_stage=note_kernels)
    if (compilation := reference_for(opened, flags)) is None:
        raise InputError(
            f"{opened.label} holds only compiled code, so there is nothing to compare it with",
            "give the model that it was compiled from with --source",
        )
    model, source = opened.model, compilation.source
    against = flags.against or installed_peer(source) or "interp"
    if against != "interp":
        require_peer(against, source)
    inputs = inputs_for(fed_signature(opened, flags), flags)
    with progress("running") as show:
        got = model.run(inputs)
        try:
            differences = judge(compilation, against, inputs, got, flags.tolerance)
        except PeerError as error:
            if flags.against:
                raise
            report("note", f"{error}; comparing with the interpreter instead")
            differences = judge(compilation, against := "interp", inputs, got, flags.tolerance)
        outputs = [(info.name, difference) for info, difference in zip(model.outputs, differences)]
        wrong = {name: difference for name, difference in outputs if not difference.ok}

        def probe(tensor: str) -> Difference:
            show(f"looking for the first tensor that diverges: {tensor}")
            cut = replace(compilation, options=replace(compilation.options, outputs=(tensor,)))
            return judge(cut, against, inputs, [_as_computed(cut, inputs)], flags.tolerance)[0]

        can_probe = not source.is_ir and opened.how != "loaded"  # a new compilation says nothing of a file's code
        first = first_divergence(outline_of(source).nodes, wrong, probe) if wrong and can_probe else None
    if first:
        together = (node for nodes in kernels if first["node"] in nodes for node in nodes)
        first["fused_with"] = [node for node in dict.fromkeys(together) if node != first["node"]]
    result = {"ok": not wrong, "target": compilation.target, "against": against, "first_divergence": first}
    if flags.json:
        print_json({**result, "outputs": [{"name": name, **asdict(difference)} for name, difference in outputs]})
    else:
        fed = f" on {source.label}" * (opened.how == "loaded")
        print(printable(f"{opened.label} on {opened.target}, against {against}{fed}"))
        print(table([("ok" if item.ok else "WRONG", name, item.description) for name, item in outputs]))
        if first:
            origin = f"from node '{first['node']}' ({first['operator']})"
            print(printable(f"the first tensor that diverges is '{first['name']}', {origin}"))
            print(f"  {first['description']}")
            if first["fused_with"]:
                print(printable(f"  its kernel also computes {', '.join(map(repr, first['fused_with']))}"))
    return int(bool(wrong))


def _as_computed(cut: Compilation, inputs: Mapping[str, Any]) -> Any:
    """The one output, from the kernel that computes it in the whole model.

    That is in the compiler's layout. A transpose back to the file's would fuse with the last ops and take them out of
    their kernel, so it is left to numpy.
    """
    perms = []

    class KeepLayout(ModulePass):
        name = "keep-layout"

        def apply(self, ctx: Context, op: ModuleOp) -> None:
            main = program.main_function(op)
            end = program.returned(main)
            if transpose := producer(end.operands[0], nn.TransposeOp) if end.operands else None:
                perms.append(transpose.perm)
                end.operands[0] = transpose.input
                main.update_function_type()
                remove_dead_ops(op)

    if cut.target != "interp":
        cut = replace(cut, extra={**cut.extra, "optimize": [*cut.extra.get("optimize", ()), KeepLayout()]})
    (value,) = cut.model().run(inputs)
    return value.transpose(perms[-1]) if perms else value


def first_divergence(
    nodes: Sequence[Node], wrong: Mapping[str, Difference], probe: Callable[[str], Difference]
) -> dict[str, Any] | None:
    """A wrong tensor whose node has only right inputs, found by bisection.

    Each probe compiles the model up to one tensor. To expose them all at once would undo the fusion that may be at
    fault.
    """
    producers = {name: node for node in nodes for name in node.outputs if node.inputs}
    order = list(producers)
    if (bad := next((name for name in order if name in wrong), None)) is None:
        return None
    known: dict[str, Difference | None] = dict(wrong)  # None for a tensor that cannot be exposed
    cleared: set[str] = set()

    def ancestors(tensor: str, through: Callable[[str], bool] = lambda name: True) -> set[str]:
        found, pending = set(), [tensor]
        while pending:
            new = {name for name in producers[pending.pop()].inputs if name in producers} - found
            found |= new
            pending += filter(through, new)
        return found

    while True:
        suspects = ancestors(bad) - cleared
        # A right tensor can hide a wrong one before it, so the nearest ones are always tested.
        suspects = suspects or ancestors(bad, lambda name: known.get(name, True) is None) - known.keys()
        if not suspects:
            node, difference = producers[bad], known[bad]
            assert difference is not None
            return {"name": bad, "node": node.name, "operator": node.operator, **asdict(difference)}
        tensor = [name for name in order if name in suspects][len(suspects) // 2]
        try:
            known[tensor] = difference = probe(tensor)
        except LowerdeckError:
            known[tensor] = difference = None
        cleared.add(tensor)
        if difference is not None and difference.ok:
            cleared |= ancestors(tensor)
        elif difference is not None:
            bad = tensor
