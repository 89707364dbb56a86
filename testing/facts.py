"""Coarse facts about an op: its attributes, its types and its constant operands, each sorted into a few classes."""

import math
import random
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn
from ..dialects.base import Op
from ..symbolic.sizes import Expr
from ..tensors import dtypes
from .draft import LARGE_VOLUME, VOLUME
from .generators import GENERATORS
from .strategies import build_graph

SAMPLES = 100  # of an op's generator, which tell what values it can make
OF_TYPES = ("type", "rank", "size")  # what a fact is about, if not an attribute or an operand
LONG_AXES = (64, 16)  # longer than any register tile, and than any vector


class Fact(NamedTuple):
    op: str
    about: str
    value: str


def facts_of(op: Operation) -> Iterator[Fact]:
    if not isinstance(op, Op) or isinstance(op, nn.ConstantOp):
        return
    for name, value in op.parameters.items():
        yield from (Fact(op.name, name, kind) for kind in _classes(value))
    if not op.name.startswith("nn."):
        return
    names = [name for name, _ in op.get_irdl_definition().operands]
    for position, operand in enumerate(op.operands):
        yield Fact(op.name, names[min(position, len(names) - 1)], _origin(operand))
    for value in op.results[:1]:
        yield Fact(op.name, "users", "one" if value.has_one_use() else "several")
    for kind in (value.type for value in (*op.operands[:1], *op.results[:1])):
        if isinstance(kind, nn.TensorType):
            yield Fact(op.name, "type", dtypes.NAMES[kind.dtype])
            yield Fact(op.name, "rank", str(kind.rank))
            yield from (Fact(op.name, "size", _size_class(size)) for size in kind.shape)


def pairs_of(facts: Iterable[Fact]) -> Iterator[tuple[Fact, Fact]]:
    """A mistake often shows only where two attributes of an op are both unusual."""
    own = sorted({fact for fact in facts if fact.about not in OF_TYPES and fact.op.startswith("nn.")})
    return ((first, second) for first, second in combinations(own, 2) if first.about != second.about)


def _classes(value: Any) -> list[str]:
    if isinstance(value, tuple):
        unequal = ["unequal"] if any(item != value[0] for item in value) else []
        return [*(kind for item in value for kind in _classes(item)), *unequal]
    if isinstance(value, Expr):
        return ["open"]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return [_number_class(value)]
    return [dtypes.NAMES.get(value, str(value)) if isinstance(value, np.dtype) else str(value)]


def _number_class(number: float) -> str:
    if number in (0, 1) or not math.isfinite(number):
        return f"{number + 0:g}"
    return "negative" if number < 0 else "above 1" if number > 1 else "fraction"


def _size_class(size: Any) -> str:
    if not isinstance(size, int):
        return "open"
    return next((f"above {limit}" for limit in LONG_AXES if size > limit), _number_class(size))


def _origin(operand: SSAValue) -> str:
    if (array := nn.constant_array(operand)) is None:
        return "not constant"
    first = array.flat[:64].astype(np.float64)
    return _number_class(float(first[0])) if first.size and len(np.unique(first)) == 1 else "varied"


def most_varied(modules: Iterable[ModuleOp], count: int) -> list[ModuleOp]:
    """Those that between them show the most facts and pairs of facts. Building costs far less than running."""

    def shown(module: ModuleOp) -> set[object]:
        facts = [list(facts_of(op)) for op in module.walk()]
        return {item for own in facts for item in (*own, *pairs_of(own))}

    waiting, chosen, seen = {module: shown(module) for module in modules}, [], set[object]()
    for _ in range(min(count, len(waiting))):
        chosen.append(best := max(waiting, key=lambda module: len(waiting[module] - seen)))
        seen |= waiting.pop(best)
    return chosen


@cache
def possible_facts(name: str) -> frozenset[Fact]:
    """Those that the op's generator shows in a fixed sample."""
    choose, rooms = random.Random(name).randrange, [VOLUME, VOLUME, VOLUME, LARGE_VOLUME]
    rooms *= SAMPLES // len(rooms) if name in GENERATORS else 0
    modules = (build_graph(choose, [GENERATORS[name]], 1, room=room) for room in rooms)
    return frozenset(fact for module in modules for op in module.walk() if op.name == name for fact in facts_of(op))
