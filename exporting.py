"""The two exits: a module as an ONNX model, and as MLIR in the standard dialects."""

from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from .dialects import loop, nn, program
from .errors import InputError
from .extensions import full_context
from .passes.custom import ExpandCustomOps
from .passes.pipeline import expanded, phase_of
from .passes.rewriting import remove_dead_ops
from .passes.running import blamed_on, run_pass
from .passes.target import SetTarget

if TYPE_CHECKING:
    import onnx

_LOWERED = {"onnx": ("loop", "host"), "upstream": ("host",)}  # the dialects that each exit comes too late for


def _require_in_time(module: ModuleOp, form: str, last: str) -> None:
    if any(op.dialect_name() in _LOWERED[form] for op in module.walk()):
        raise InputError(
            f"the IR is lowered too far to be written as '{form}'",
            f"start from the model, or from IR that stops at '{last}' or earlier",
        )


def to_onnx(module: ModuleOp, opset: int | None) -> "onnx.ModelProto":
    """It uses the module up."""
    from .backends.onnx import checked_opset, to_model
    from .passes.export import prepare_for_onnx

    opset = checked_opset(opset)
    _require_in_time(module, "onnx", "optimize")
    run_pass(ExpandCustomOps(keep_kernels=False), full_context(), module, check=False)
    with blamed_on("writing ONNX"):
        remove_dead_ops(module)
        prepare_for_onnx(module, opset)
        return to_model(module, opset)


def to_upstream(module: ModuleOp) -> str:
    """It uses the module up. What is not in maps yet is lowered for no machine, and left for others to fuse."""
    from .backends.upstream import upstream_text
    from .passes.loops import CheckLoops, LowerToLoops, SpellOutChecks

    _require_in_time(module, "upstream", "loops")
    context = full_context()
    if phase_of(module) in ("import", "legalize", "optimize"):
        module.attributes.pop(program.TARGET_KEY, None)
        SetTarget("interp").apply(context, module)
        for step in expanded(module, (), "optimize"):
            run_pass(step, context, module, check=False)
        for op in module.walk():
            if isinstance(op, nn.ConvOp | nn.MatmulOp):  # Winograd is for a compiler that knows the machine to choose
                op.strategy = None
        for step in (SpellOutChecks(), LowerToLoops(), CheckLoops()):
            run_pass(step, context, module, check=False)
    with blamed_on("writing upstream MLIR"):
        for layers in loop.layers_in(module):
            layers.unroll()
        return upstream_text(module)
