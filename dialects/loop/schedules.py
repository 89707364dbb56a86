"""What the schedules of all targets share: their syntax, and the choices for the loops inside a map."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self, TypeVar

from xdsl.utils.exceptions import VerifyException

from ...symbolic import sizes
from ...symbolic.sizes import Expr
from .. import syntax
from ..attributes import SizedAttr
from ..base import expect

SCHEDULE_KEY = "schedule"
MOST_ELEMENTS = 1 << 12  # in a register tile; each becomes instructions of its own


@dataclass(frozen=True)
class Schedule:
    """How one map runs. A field that has its default is not printed."""

    def check(self, kernel: Any) -> None:
        """Raises VerifyException unless the map gives the right result under this schedule."""

    def expect_counts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            expect(type(value) is int and value > 0, f"{name} must be a positive integer, not {syntax.show(value)}")

    def expect_flags(self, *names: str) -> None:
        for name in names:
            expect(isinstance(getattr(self, name), bool), f"{name} must be True or False, capitalised as in Python")


@dataclass(frozen=True)
class LoopSchedule(Schedule):
    """Both fields pair the variable of a `loop.reduce`, `loop.contract` or `loop.each` with a number."""

    loop_lanes: tuple[tuple[Expr, int], ...] = ()  # trips that fill a vector, for the last axis of an innermost loop
    unroll: tuple[tuple[Expr, int], ...] = ()  # the unroll factor, as far as it divides the extent


ScheduleT = TypeVar("ScheduleT", bound=Schedule)


class ScheduleAttr(SizedAttr[ScheduleT]):
    SCHEDULE: ClassVar[type]

    @classmethod
    def read(cls, text: str) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        given, known = syntax.read_keywords(text), [field.name for field in fields(cls.SCHEDULE)]
        if unknown := given.keys() - set(known):
            raise ValueError(f"#{cls.name} has no field '{min(unknown)}'; it has {', '.join(known)}")
        return cls.SCHEDULE(**given)

    def text(self) -> str:
        own_first = sorted(fields(self.data), key=lambda field: hasattr(LoopSchedule, field.name))
        values = ((field, getattr(self.data, field.name)) for field in own_first)
        return ", ".join(f"{field.name}={syntax.show(value)}" for field, value in values if value != field.default)

    def mentioned_sizes(self) -> tuple[sizes.Size, ...]:
        return (getattr(self.data, "tasks", 1),)

    def with_sizes(self, values: Mapping[str, sizes.Size]) -> Self:
        changed = {name: sizes.substitute(value, values) for name, value in vars(self.data).items()}
        return type(self)(replace(self.data, **changed))

    def verify_on(self, kernel: Any) -> None:
        try:
            self.data.check(kernel)
        except VerifyException as error:
            raise VerifyException(f"#{self.name}<{self.text()}> is not a legal schedule: {error}") from None
