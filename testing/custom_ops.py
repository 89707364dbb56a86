"""Generators for users' ops, of which nothing is known but what their shape rule accepts."""

from functools import partial

from xdsl.utils.exceptions import VerifyException

from ..dialects.custom import CUSTOM_OPS, CustomOp
from ..dialects.nn import Value
from .draft import FLOATS, NUMBERS, Draft, Generator, declarable

_ATTEMPTS = 12


def custom_generators() -> dict[str, Generator]:
    """For the registered ops whose parameters all have defaults."""
    usable = {name: kind for name, kind in CUSTOM_OPS.items() if kind.DEFAULTS.keys() >= set(kind.PARAMETER_NAMES)}
    return {name: partial(_custom, kind=kind) for name, kind in usable.items()}


def _custom(d: Draft, kind: type[CustomOp]) -> list[Value] | None:
    for _ in range(_ATTEMPTS):
        x = d.tensor(NUMBERS if d.one_in(4) else FLOATS, fits=lambda shape: declarable(*shape))
        others = [_like(d, x) for _ in kind.get_irdl_definition().operands[1:]]
        try:
            return d.graph.build_all(kind, x, *others)
        except (VerifyException, TypeError, ValueError, IndexError):  # as a shape rule objects, or trips
            continue
    return None


def _like(d: Draft, x: Value) -> Value:
    """Of the same shape, of one that broadcasts to it, or of one that shares its last size."""
    form = d.choose(4)
    if form == 1:
        return d.partner(x.dtype, x.shape)
    return d.leaf(x.dtype, x.shape if form == 0 else [*d.shape(1, 16), *x.shape[-1:]][:: 1 if form == 2 else -1])
