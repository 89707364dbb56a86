"""Ops, types, verifiers and meaning."""

from collections.abc import Callable
from importlib import import_module

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.dialects.func import Func
from xdsl.ir import Dialect

DIALECTS: dict[str, Callable[[], Dialect]] = {
    name: lambda name=name: import_module(f".{name}", __name__).DIALECT
    for name in ("nn", "simd", "loop", "cpu", "gpu", "host", "device")
}


def make_context() -> Context:
    context = Context()
    for dialect in (Builtin, Func, *(load() for load in DIALECTS.values())):
        if any(dialect.operations):
            context.load_dialect(dialect)
        else:  # which leaves the name `gpu` free for xDSL's dialect too
            for attribute in dialect.attributes:
                context.load_attr_or_type(attribute)
    return context
