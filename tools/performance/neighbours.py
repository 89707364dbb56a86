"""Schedules that differ a little from a given one."""

import random
from dataclasses import fields, replace
from typing import Any

from xdsl.utils.exceptions import VerifyException

from ...dialects.loop import MapOp, ScheduleAttr
from ...symbolic.sizes import Expr

_ATTEMPTS = 40
_FIXED = ("mask_lanes", "dot", "pack", "subgroup", "instruction")  # the rules know these for certain
_WEIGHTS = {"rows": 5, "lanes": 5, "item": 5, "group": 5, "fragments": 5, "tasks": 3, "row_block": 2, "unroll": 2}
_BLOCKS = {"row_block": (16, 64, 256), "strip": (8, 32)}  # fields that may be None, and sizes to try then


def _near(name: str, value: Any, chance: random.Random) -> Any:
    if isinstance(value, bool):
        return not value
    if name in _BLOCKS:
        return chance.choice([None, *_BLOCKS[name]] if value is None else [None, value // 2, 2 * value])
    if isinstance(value, int):
        step = (value & -value if value.bit_count() > 1 else value // 4 or 1) if name in ("lanes", "queries") else 1
        return max(1, chance.choice([value // 2, 2 * value, *(value + step * n for n in (-2, -1, 1, 2))]))
    if isinstance(value, tuple) and value:
        at = chance.randrange(len(value))
        return (*value[:at], _near(name, value[at], chance), *value[at + 1 :])
    return chance.choice([2 * value, value // 2 + 1]) if name == "tasks" and isinstance(value, Expr) else value


def neighbour(kernel: MapOp, schedule: ScheduleAttr, tried: set[str], chance: random.Random) -> ScheduleAttr | None:
    """A legal one that is not among those `tried`, with one or two fields changed."""
    names = [field.name for field in fields(schedule.data) if field.name not in _FIXED]
    for _ in range(_ATTEMPTS):
        chosen = chance.choices(names, [_WEIGHTS.get(name, 1) for name in names], k=chance.randint(1, 2))
        changes = {name: _near(name, getattr(schedule.data, name), chance) for name in chosen}
        candidate = type(schedule)(replace(schedule.data, **changes))
        try:
            candidate.verify_on(kernel)
        except VerifyException:
            continue
        if str(candidate) not in tried:
            return candidate
    return None
