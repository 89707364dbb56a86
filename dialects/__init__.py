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
    """Each of our dialects loads when IR first names it."""
    context = Context()
    for dialect in (Builtin, Func):
        context.load_dialect(dialect)
    for name, load in (DIALECTS | {"gpu": _both_gpu_dialects}).items():
        context.register_dialect(name, load)
    return context


def _both_gpu_dialects() -> Dialect:
    """xDSL has one of that name too."""
    from xdsl.dialects.gpu import GPU

    return Dialect(GPU.name, list(GPU.operations), [*GPU.attributes, *DIALECTS["gpu"]().attributes])
