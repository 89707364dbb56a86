"""Runs passes and verifies IR. A failure names the pass and the node, and never dumps the module."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import nn, program
from ..dialects.base import node_name
from ..dialects.custom import CustomOp
from ..dialects.source_lines import source_line
from ..errors import LowerdeckError, ModelError, RunError
from .remarks import listener


class PassError(LowerdeckError):
    """A pass or a back end raised an exception or left invalid IR: a bug in it, not in the model."""


def _was_checked_when_built(op: Operation) -> bool:
    """An `nn` op's constructor applies its shape rule, but takes its operands to be of the right kind."""
    if not isinstance(op, nn.NNOp | nn.ConstantOp) or isinstance(op, nn.SequenceOp | CustomOp):
        return False
    return all(type(operand.type) is nn.TensorType for operand in op.operands)


def first_defect(module: ModuleOp) -> str | None:
    """Why the module is invalid, if it is."""
    return (found := _first_invalid(module, is_new=False)) and _described(*found)


def _first_invalid(module: ModuleOp, is_new: bool) -> tuple[Operation, str] | None:
    """`is_new` says that the ops are as their constructors made them."""
    op: Operation = module
    try:
        for op in module.walk(region_first=True):
            if not (is_new and _was_checked_when_built(op)):
                op.verify(verify_nested_ops=False)
        op = module
        for function in module.ops:
            if isinstance(function, FuncOp) and len(function.body.blocks) == 1:
                program.check_scopes(function)
    except Exception as error:  # a verifier may trip over a malformed parameter before it can object to it
        return error.op if isinstance(error, program.OutOfScope) else op, _cause(error)
    return None


def _described(op: Operation, cause: str) -> str:
    if isinstance(op, ModuleOp):
        return cause
    line, hint = source_line(op), op.results[0].name_hint if op.results else None
    written = re.match(r"%[\w$.-]+", line.text) if line else None
    value = f"{written[0]} = " if written else f"%{hint} = " if hint else ""
    return f"{value}{op.name} of node '{node_name(op)}': {cause}" if node_name(op) else f"{value}{op.name}: {cause}"


def verify(module: ModuleOp, label: str, is_new: bool = False) -> None:
    if found := _first_invalid(module, is_new):
        line = source_line(found[0])
        shown = f"\n{line.shown}" if line else ""
        raise ModelError(f"{line or label} is not valid: {_described(*found)}{shown}")


def run_pass(step: ModulePass, context: Context, module: ModuleOp, check: bool) -> None:
    if (heard := listener()) is not None:
        heard.running = step.name
    with blamed_on(f"the pass '{step.name}'"):
        step.apply(context, module)
    if check:
        verify_after(step, module)


def verify_after(step: ModulePass, module: ModuleOp) -> None:
    if defect := first_defect(module):
        raise PassError(f"the pass '{step.name}' left invalid IR: {defect}")


@contextmanager
def blamed_on(culprit: str) -> Iterator[None]:
    try:
        yield
    except LowerdeckError as error:
        vars(error).pop("__notes__", None)  # where xDSL leaves the whole module
        raise
    except MemoryError:
        raise RunError(f"{culprit} ran out of memory") from None
    except Exception as error:
        vars(error).pop("__notes__", None)
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        ops = [frame.f_locals.get("op") for frame in frames]
        nodes = [node_name(op) for op in ops if isinstance(op, Operation) and hasattr(op, "location")]
        at = next((f" at node '{node}'" for node in nodes if node), "")
        last = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {_cause(error)} ({last.filename}, line {last.lineno})"
        raise PassError(f"{culprit} failed{at}: {cause}") from error


def _cause(error: BaseException) -> str:
    return " ".join(str(error).split())[:600]
