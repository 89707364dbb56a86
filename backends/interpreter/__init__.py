"""Runs IR of any level with numpy, and refuses what compiled code would get wrong without a word."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from .programs import Interpreter

__all__ = ["Interpreter", "interpret"]


def interpret(module: ModuleOp, arguments: Sequence[Any]) -> list[Any]:
    """The values that `main` returns. A sequence is a list of arrays."""
    return Interpreter().run_main(module, arguments)
