"""`lowerdeck check`: compare with a reference, and find the first tensor that diverges."""

from argparse import Namespace
from dataclasses import asdict, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ....dialects import loop
from ....errors import InputError
from ....frontends.importing import outline_of
from ....machines import target_named
from ....runtime import CompiledModel, Model
from ...comparison.differences import Difference
from ...comparison.divergence import as_computed, cured_without_winograd, first_divergence
from ...comparison.peers import PeerError, installed_peer, require_peer
from ...comparison.references import judge
from ...console.display import print_json, printable, progress, report, table
from ...data.feeding import inputs_for
from ...data.outputs import tensors_of
from ...flags.opening import Opened, fed_signature, open_model, reference_for

_WINOGRAD = """the cause is Winograd's method, in which a huge value spoils the results near it: without it, all match
  help: compile with --conv-strategy direct, or conv_strategy="direct" in Python"""

_BFLOAT16_TOLERANCE = 0.05


def _may_use_winograd(opened: Opened) -> bool:
    if opened.how == "loaded" and isinstance(opened.model, CompiledModel):
        return any("winograd" in launch.strategy for launch in opened.model.saved_form().program.launches)
    return target_named(opened.target).compiles()


def run(flags: Namespace) -> int:
    kernels: list[tuple[str, ...]] = []  # the names of each kernel's nodes

    def note_kernels(stage: str, module: ModuleOp | None) -> None:
        if stage == "loops" and module is not None:
            kernels[:] = [op.nodes for op in module.walk() if isinstance(op, loop.MapOp)]

    if flags.precision == "bf16" and flags.tolerance is None:
        flags.tolerance = _BFLOAT16_TOLERANCE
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
            return judge(cut, against, inputs, [as_computed(cut, inputs)], flags.tolerance)[0]

        def is_right(other: Model) -> bool:
            return all(item.ok for item in judge(compilation, against, inputs, other.run(inputs), flags.tolerance))

        is_winograd = bool(wrong) and _may_use_winograd(opened) and cured_without_winograd(compilation, is_right)
        can_probe = not source.is_ir and opened.how != "loaded"  # recompiling would not test the code in a saved file
        first = first_divergence(outline_of(source).nodes, wrong, probe) if wrong and can_probe else None
    if not wrong and all(np.size(value) == 0 for *_, value in tensors_of(model.outputs, got)):
        report("note", "every output is empty, so no value was compared; try another --input")
    if first:
        together = (node for nodes in kernels if first["node"] in nodes for node in nodes)
        first["fused_with"] = [node for node in dict.fromkeys(together) if node != first["node"]]
    result = {"ok": not wrong, "target": compilation.target, "against": against, "first_divergence": first}
    result["cause"] = "winograd" if is_winograd else None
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
        if is_winograd:
            print(_WINOGRAD)
    return int(bool(wrong))
