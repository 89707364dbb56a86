"""What a check has covered."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .facts import Fact, possible_facts


@dataclass
class Report:
    """The examples are graphs, or for one model its sets of inputs."""

    tried: int = 0
    fired: int = 0  # the examples that the passes under test changed
    compared: int = 0
    faulting: int = 0  # discarded, as the unchanged module faults
    unjudged: int = 0  # discarded, as results differ and nothing bounds what rounding may do
    firings: Counter[str] = field(default_factory=Counter)  # by pattern, or by pass if it has none
    unit: str = "graphs"
    matched: set[Fact] = field(default_factory=set, repr=False)  # of the ops that were changed, in compared examples
    offered: set[Fact] = field(default_factory=set, repr=False)  # of all ops that the passes were given
    wanted: set[str] = field(default_factory=set, repr=False)  # the ops that the passes' code names

    @property
    def never_seen(self) -> dict[str, dict[str, list[str]]]:
        """By op and attribute, the values that could be generated but that no changed op had.

        If nothing fired, it is those that no graph had, for the ops that the passes name.
        """
        seen = self.matched if self.fired else self.offered
        ops = {fact.op for fact in seen} if self.fired else self.wanted
        possible = self.offered.union(*map(possible_facts, ops))
        missing: dict[str, dict[str, list[str]]] = {}
        for op, about, value in sorted(fact for fact in possible - seen if fact.op in ops):
            missing.setdefault(op, {}).setdefault(about, []).append(value)
        return missing

    def __str__(self) -> str:
        fired = f"fired on {self.fired}, " if self.firings else ""
        lines = [f"{self.tried} {self.unit}: {fired}compared {self.compared}"]
        if self.faulting or self.unjudged:
            lines.append(f"discarded: {self.faulting} that fault unchanged, {self.unjudged} that cannot be judged")
        if self.firings:
            lines.append("firings: " + ", ".join(f"{name} {count}" for name, count in self.firings.items()))
        known = {fact.op for fact in self.offered}
        for op, missing in self.never_seen.items():
            lines += [f"never seen in {op}:", *_listed(missing.items())] if op in known else [f"never seen: {op}"]
        return "\n".join(lines)


def _listed(missing: Iterable[tuple[str, list[str]]]) -> list[str]:
    return [f"  {about}: {', '.join(values)}" for about, values in missing]
