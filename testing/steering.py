"""Chooses the next graph: a new one, or a variation on one that showed something rare.

What a graph shows is how far the code under test got, which leads to the graphs on which it fires, and the facts
about the ops that it changed, which leads to variety among those.
"""

import random
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from .draft import LARGE_SHARE, Generator
from .generators import GENERATORS
from .plans import Choice, Place, Plan, Recipe, Site, Step
from .watching import Sighting, Watch

FIRST_NEW = 12  # graphs before any variation
NEW_SHARE = 0.3  # of the graphs after those


class Steering:
    def __init__(self, recipe: Recipe, watch: Watch, seed: int) -> None:
        self.recipe, self.watch, self.chance = recipe, watch, random.Random(seed)
        self.proposed = 0
        self.shown = Counter[Hashable]()  # by how many graphs
        self.showing: dict[Hashable, Plan] = {}  # the latest of the smallest plans that show it
        self.taken = Counter[Hashable]()  # how often its plan was varied
        self.fired_with = Counter[tuple[Site, int]]()  # how many graphs that fired made each choice
        self.tried_with = Counter[tuple[Site, int]]()

    def propose(self) -> Plan:
        self.proposed += 1
        if not self.showing or self.proposed <= FIRST_NEW or self.chance.random() < NEW_SHARE:
            return self._new()
        features = list(self.showing)
        weights = [(self.shown[feature] + self.taken[feature] / 4) ** -2 for feature in features]
        plan = self.showing[self.chance.choices(features, weights)[0]]
        self.taken.update(feature for feature in features if self.showing[feature] is plan)
        return replace(self._varied(plan), is_large=self._is_large())

    def learn(self, plan: Plan, sighting: Sighting) -> None:
        for feature in (*sighting.reached, *sighting.matched):
            self.shown[feature] += 1
            if len(plan.steps) <= len(self.showing.get(feature, plan).steps):
                self.showing[feature] = plan
        made = {(site, choice.number) for step in plan.steps for (site, _), choice in step.choices.items()}
        self.tried_with.update(made)
        self.fired_with.update(made if sighting.fired else ())

    def _is_large(self) -> bool:
        return self.chance.randrange(LARGE_SHARE) == 0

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
        share, steps = self.chance.choice([0.1, 0.25, 0.5, 1]), list(plan.steps)
        for position in self.chance.sample(range(count), self.chance.randint(1, count)):
            generator, choices = steps[position].generator, steps[position].choices
            steps[position] = Step(
                generator,
                {
                    place: self._redrawn(place, choice) if self.chance.random() < share else choice
                    for place, choice in choices.items()
                },
            )
        return replace(plan, steps=tuple(steps))

    def _redrawn(self, place: Place, choice: Choice) -> Choice:
        """A number is likelier if the pass has fired with it, as a share of its tries, and if it has done so seldom."""
        numbers = [choice.number, *self.chance.sample(range(choice.options), min(choice.options, 4))]
        numbers = list(dict.fromkeys(numbers))
        counts = [(self.fired_with[place[0], number], self.tried_with[place[0], number]) for number in numbers]
        weights = [((fired + 0.5) / (tried + 1)) / (fired + 1) ** 0.5 for fired, tried in counts]
        return choice._replace(number=self.chance.choices(numbers, weights)[0])
