"""Which function converts which operator."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ...dialects.nn import Graph
from ...errors import InputError
from . import ops
from .reading import OPERATOR_NAMES

if TYPE_CHECKING:
    from .node import Node

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    function: Callable[[Graph, Node], Any]
    quantized: bool
    complex: bool
    limits: str


Key = tuple[str, bool]  # an operator's name, and whether it is a custom one
_BUILT_IN: dict[Key, Converter] = {}
_USERS: dict[Key, Converter] = {}


def converter(
    *names: str, custom: bool = False, quantized: bool = False, complex: bool = False, limits: str = ""
) -> Callable[[Function], Function]:
    """Registers `convert(graph, node)`, which returns the operator's output, or a list of them.

    Quantised and complex tensors are refused unless the converter says that it handles them. `limits` is for the table
    of operators. A later registration replaces an earlier one.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("converter needs an operator's name", 'write @converter("MyOp", custom=True)')
    if not custom and (unknown := set(names) - set(OPERATOR_NAMES.values())):
        raise InputError(f"'{min(unknown)}' is not a builtin TFLite operator", "pass custom=True for a custom one")

    def register(function: Function) -> Function:
        table = _BUILT_IN if getattr(function, "__module__", "").startswith(ops.__name__) else _USERS
        table.update({(name, custom): Converter(function, quantized, complex, limits) for name in names})
        return function

    return register


def moves_data(*names: str, limits: str = "") -> Callable[[Function], Function]:
    """For an operator that copies elements without reading them, and so takes any type."""
    return converter(*names, quantized=True, complex=True, limits=limits)


def find_converter(key: Key) -> Converter | None:
    for family in ops.FAMILIES:
        if key in _USERS or key in _BUILT_IN:
            break
        import_module(f"{ops.__name__}.{family}")
    return _USERS.get(key) or _BUILT_IN.get(key)


def built_in() -> dict[Key, Converter]:
    for family in ops.FAMILIES:
        import_module(f"{ops.__name__}.{family}")
    return _BUILT_IN
