"""Chooses the next graph: a new one, or a variation on one that showed something rare.

What a graph shows is how far the code under test got, which leads to the graphs on which it fires, and the facts
about the ops that it changed, which leads to variety among those.
"""

import random
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from .draft import Generator
from .facts import OF_TYPES, Fact
from .generators import GENERATORS
from .plans import Choice, Place, Plan, Recipe, Step
from .watching import Sighting, Watch

FIRST_NEW = 12  # graphs before any variation
NEW_SHARE = 0.3  # of the graphs after those
LARGE_SHARE = 1 / 8


def _worth(feature: Hashable) -> float:
    """Element types and sizes are many, and would crowd out the attributes."""
    return 0.2 if isinstance(feature, Fact) and feature.about in OF_TYPES else 1


class Steering:
    def __init__(self, recipe: Recipe, watch: Watch, seed: int) -> None:
        self.recipe, self.watch, self.chance = recipe, watch, random.Random(seed)
        self.proposed = 0
        self.shown = Counter[Hashable]()  # by how many graphs
        self.showing: dict[Hashable, Plan] = {}  # the latest of the smallest plans that show it
        self.taken = Counter[Hashable]()  # how often its plan was varied
        self.firing: dict[int, Plan] = {}  # by id
        self.changed: list[Place] = []  # in the latest proposal, if that varies a plan that fired
        self.changes, self.kept_firing = Counter[Place](), Counter[Place]()

    def propose(self) -> Plan:
        self.proposed, self.changed = self.proposed + 1, []
        if not self.showing or self.proposed <= FIRST_NEW or self.chance.random() < NEW_SHARE:
            return self._new()
        features = list(self.showing)
        weights = [_worth(feature) / (self.shown[feature] + self.taken[feature] / 4) ** 2 for feature in features]
        plan = self.showing[self.chance.choices(features, weights)[0]]
        self.taken.update(feature for feature in features if self.showing[feature] is plan)
        varied = self._varied(plan)
        self.changed = self.changed if id(plan) in self.firing else []
        return replace(varied, is_large=self._is_large())

    def learn(self, plan: Plan, sighting: Sighting) -> None:
        for feature in (*sighting.reached, *sighting.matched, *sighting.together):
            self.shown[feature] += 1
            if len(plan.steps) <= len(self.showing.get(feature, plan).steps):
                self.showing[feature] = plan
        if sighting.fired:
            self.firing[id(plan)] = plan
            self.kept_firing.update(self.changed)
        self.changes.update(self.changed)

    def _is_large(self) -> bool:
        return self.chance.random() < LARGE_SHARE

    def _new(self) -> Plan:
        hinted, most = self.chance.choice([0, 0.7, 1]), self.recipe.max_ops
        count = self.chance.randint(min(2, most), most)
        return Plan(tuple(Step(self._generator(hinted)) for _ in range(count)), self._is_large())

    def _generator(self, hinted: float = 0.6) -> Generator:
        """With the chance `hinted`, that of an op which the code under test names."""
        if self.watch.hints and self.chance.random() < hinted:
            generator = GENERATORS[self.chance.choice(self.chance.choice(list(self.watch.hints)))]
            if generator in self.recipe.generators:
                return generator
        return self.chance.choice(self.recipe.generators)

    def _varied(self, plan: Plan) -> Plan:
        count, roll = len(plan.steps), self.chance.random()
        if roll < 0.25 and count > 1:
            return plan.spliced(self.chance.randrange(count), self.chance.randint(1, count // 2))
        if roll < 0.35 and count < self.recipe.max_ops:
            return plan.spliced(self.chance.randint(0, count), 0, Step(self._generator()))
        # Bold changes are worth their misses: a graph on which nothing fires is cheap, and a near copy shows little.
        share = self.chance.choice([0.25, 0.5, 1, 1])
        return replace(plan, steps=tuple(self._redrawn(step, share) for step in plan.steps))

    def _redrawn(self, step: Step, share: float) -> Step:
        choices, usual = dict(step.choices), (self.kept_firing.total() + 1) / (self.changes.total() + 2)
        for place, (number, options) in step.choices.items():
            if self.chance.random() < share * self._freedom(place, usual):
                choices[place] = Choice(self.chance.randrange(options), options)
                self.changed += [place] * (choices[place].number != number)
        return Step(step.generator, choices)

    def _freedom(self, place: Place, usual: float) -> float:
        """It falls towards 0 for a choice that has to stay as it is if the pass is to fire."""
        return min(1, (self.kept_firing[place] / usual + 1) / (self.changes[place] + 1))
