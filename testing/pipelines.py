"""Draws pipelines that nobody meant to write. Every one of them must be refused, or give the right result."""

import random
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..errors import InputError, UnsupportedError
from ..extensions import registry
from ..passes.cpu import FuseBands, SplitBatches
from ..passes.target import SetTarget
from .counterexamples import NothingCompared, Run
from .schedules import DrawSchedules

_OTHERS = "cse,dce,canonicalize"  # xDSL's


class Refused(NothingCompared):
    """The pipeline was refused, which is as good as a right result."""


def disordered(passes: Sequence[ModulePass], chance: random.Random) -> list[ModulePass]:
    """With a few passes dropped, repeated, swapped or moved, and xDSL's own in between. The first stays first."""
    first, *rest = passes
    others = [step for step in registry().parse(_OTHERS) if not isinstance(step, str)]
    for _ in range(chance.choice([1, 1, 2, 3, 6])):
        here, there = chance.randrange(len(rest)), chance.randrange(len(rest))
        near = min(max(here + chance.choice([-3, -2, -1, 1, 1, 2, 3]), 0), len(rest) - 1)
        match chance.choice(["drop", "drop many", "repeat", "swap", "move", "insert"]):
            case "drop" | "drop many" as change if len(rest) > 12:
                del rest[here : here + (1 if change == "drop" else chance.randrange(2, 12))]
            case "repeat":
                rest.insert(chance.choice([here, near, there]), rest[here])
            case "swap":
                rest[here], rest[near] = rest[near], rest[here]
            case "move":
                rest.insert(there, rest.pop(here))
            case _:
                rest.insert(here, chance.choice(others))
    return [first, *rest]


def drawn_schedules(machine: SetTarget, chance: random.Random) -> list[ModulePass]:
    """The passes that follow `loops`. On a CPU they may first force groups and bands, which small graphs never get."""
    forced = [SplitBatches(items=chance.randint(1, 3)), FuseBands(bands=chance.randint(1, 3))]
    chosen = [step for step in forced if machine.kind == "cpu" and chance.random() < 0.4]
    return [*chosen, DrawSchedules(chance.randrange(1 << 30))]


def _unless_refused(subject: Callable[[ModuleOp], Run], module: ModuleOp) -> Run:
    try:
        return subject(module)
    except (InputError, UnsupportedError) as refusal:
        if not refusal.way_out:
            raise
        raise Refused(refusal) from None


def allowing_refusal(subject: Callable[[ModuleOp], Run]) -> Callable[[ModuleOp], Run]:
    """A refusal has a way out. A pass that crashes, or that leaves invalid IR, is still a failure."""
    return partial(_unless_refused, subject)
