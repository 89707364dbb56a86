"""The choices behind a generated graph, kept so that it can be built again with some of them changed."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..tensors.dtypes import DType
from .draft import LARGE_VOLUME, VOLUME, Choose, Draft, Generator

Site = tuple[int, ...]  # the lines of the calls that led to a choice
Place = tuple[Site, int]  # and how often the step had been there before


class Choice(NamedTuple):
    number: int
    options: int


Choices = Mapping[Place, Choice]


@dataclass(frozen=True)
class Step:
    """One call of a generator. Its choices are kept by place, so that to change one does not shift the others."""

    generator: Generator
    choices: Choices = field(default_factory=dict)

    def choosing(self, place: Place, number: int) -> "Step":
        return Step(self.generator, {**self.choices, place: Choice(number, self.choices[place].options)})


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    is_large: bool = False
    ending: Choices = field(default_factory=dict)  # of the outputs

    def spliced(self, position: int, removed: int, *added: Step) -> "Plan":
        return replace(self, steps=(*self.steps[:position], *added, *self.steps[position + removed :]))

    def effort(self) -> tuple[bool, int, int]:
        """What shrinking lowers."""
        numbers = [choice.number for step in self.steps for choice in step.choices.values()]
        return self.is_large, len(self.steps), sum(numbers) + len(numbers)

    def simpler(self) -> Iterator["Plan"]:
        """Big cuts come first."""
        yield from (self.spliced(position, 1) for position in range(len(self.steps)) if self.steps[1:])
        yield from [replace(self, is_large=False)] * self.is_large
        for lower in (lambda number: 0, lambda number: number // 2, lambda number: number - 1):
            for position, step in enumerate(self.steps):
                for place, (number, _) in step.choices.items():
                    yield from [self.spliced(position, 1, step.choosing(place, lower(number)))] if number else []


class _Replay:
    """Repeats the choices that it knows, and asks `fill` for the others."""

    def __init__(self, known: Choices, fill: Choose) -> None:
        self.known, self.fill = known, fill
        self.made: dict[Place, Choice] = {}
        self.visits = Counter[Site]()

    def __call__(self, options: int) -> int:
        if options == 1:
            return 0
        site = _site(sys._getframe(1))
        place = (site, self.visits[site])
        self.visits[site] += 1
        number = self.known[place].number % options if place in self.known else self.fill(options)
        self.made[place] = Choice(number, options)
        return number


def _site(frame: FrameType | None) -> Site:
    lines = []
    while frame is not None and frame.f_code is not Recipe.build.__code__:
        lines.append(frame.f_lineno)
        frame = frame.f_back
    return tuple(lines)


@dataclass(frozen=True)
class Recipe:
    """What the graphs of one strategy may be made of."""

    generators: Sequence[Generator]
    max_ops: int
    dtypes: Sequence[DType]
    open_sizes: bool = True

    def build(self, plan: Plan, fill: Choose) -> tuple[ModuleOp, Plan]:
        """The graph, and the plan with exactly the choices that it took."""
        room = LARGE_VOLUME if plan.is_large else VOLUME
        draft, steps = Draft(fill, self.generators, self.dtypes, self.open_sizes, room), []
        for step in plan.steps:
            draft.choose = replay = _Replay(step.choices, fill)
            draft.step(step.generator)
            steps.append(Step(step.generator, replay.made))
        draft.choose = replay = _Replay(plan.ending, fill)
        return draft.module(), Plan(tuple(steps), plan.is_large, replay.made)
