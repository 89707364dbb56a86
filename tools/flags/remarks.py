"""`--remarks` and `--count-patterns`, which print to standard error."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ...extensions import registry
from ...machines import target_named
from ...passes.groups import ChooseSchedules
from ...passes.pipeline import scheduled_targets
from ...passes.remarks import Listener, Remark, listening
from ..console.display import printable, table


def _members(kind: type) -> list[str]:
    if kind is ChooseSchedules:
        return [step.name for name in scheduled_targets() for step in target_named(name)().planning_passes()]
    return [step.name for step in getattr(kind, "members", ())]


@contextmanager
def printing_remarks(flags: Namespace) -> Iterator[None]:
    """A remark from patterns that run together belongs to each of their names."""

    @cache
    def wanted() -> set[str]:
        """Not asked for before `--load` has been obeyed."""
        names = {name for names in flags.remarks for name in names.split(",")}
        return names.union(*(_members(registry().find(name)) for name in names if name))

    def show(remark: Remark) -> None:
        if "" in wanted() or not wanted().isdisjoint(remark.source.split(",")):
            print(printable(f"remark: {remark}"), file=sys.stderr)

    with listening(Listener(show)) as heard:
        yield
    wanted()
    if flags.count_patterns:
        rows = [
            (count, pattern, "" if pattern in own.split(",") else f"in {own}")
            for (own, pattern), count in heard.firings.items()
        ]
        print(table(rows, right=(0,)) or "no pass had patterns", file=sys.stderr)
