"""Which function converts which operator, at which opset."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from onnx import defs

from ...dialects.nn import Graph, Value
from . import ops

if TYPE_CHECKING:
    from .node import Node

NEWEST_OPSET = 29  # the newest known opset of the default domain; later versions of an operator may differ

Convert = Callable[[Graph, "Node"], Value | Sequence[Value | None] | None]
ConvertT = TypeVar("ConvertT", bound=Convert)


@dataclass(frozen=True)
class Converter:
    convert: Convert
    limits: str  # what it refuses, for the table of operators


_BUILT_IN: dict[tuple[str, str], dict[int, Converter]] = {}
_CUSTOM: dict[tuple[str, str], dict[int, Converter]] = {}


def converter(*op_types: str, since: int = 1, domain: str = "", limits: str = "") -> Callable[[ConvertT], ConvertT]:
    """Registers `convert(graph, node)`, which returns the node's output, or a list of them.

    A model gets the converter with the highest `since` that its opset reaches. A user's converter wins over ours.

        @converter("Square", domain="my.ops")
        def square(graph: Graph, node: Node) -> Value:
            return node.input(0) * node.input(0)
    """

    def register(convert: ConvertT) -> ConvertT:
        table = _BUILT_IN if getattr(convert, "__module__", "").startswith(ops.__name__) else _CUSTOM
        for op_type in op_types:
            table.setdefault((plain_domain(domain), op_type), {})[since] = Converter(convert, limits)
        return convert

    return register


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@cache
def built_in() -> dict[tuple[str, str], dict[int, Converter]]:
    """Our converters, by domain and operator and then by first opset."""
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")
    return _BUILT_IN


@cache
def schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def _reached(versions: dict[int, Converter], opset: int) -> Convert | None:
    since = max((since for since in versions if since <= opset), default=None)
    return None if since is None else versions[since].convert


def find_custom(domain: str, op_type: str, opset: int) -> Convert | None:
    return _reached(_CUSTOM.get((domain, op_type), {}), opset)


def find_built_in(domain: str, op_type: str, opset: int) -> Convert | None:
    if not domain and opset > NEWEST_OPSET:
        known = schema(domain, op_type, opset)
        if known is None or known.since_version > NEWEST_OPSET:
            return None
    return _reached(built_in().get((domain, op_type), {}), opset)
