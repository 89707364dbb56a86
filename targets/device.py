"""What the targets with work-groups share: the same passes, for a machine that a profile and its limits describe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from ..errors import InputError
from ..machines import Target
from ..machines.gpus import Gpu, Limits, Profile, check_profile

if TYPE_CHECKING:
    from xdsl.passes import ModulePass


@dataclass(frozen=True)
class DeviceTarget(Target):
    takes_device = True
    profiles: ClassVar[Mapping[str, Profile]]
    default_profile: ClassVar[str]  # where neither the user nor a device has chosen

    def __post_init__(self) -> None:
        super().__post_init__()
        check_profile(self.profile, self.profiles, f" of the target '{self.kind}'")
        if self.limits and (len(self.limits) != len(Limits._fields) or self.limits[0] < 1 or min(self.limits) < 0):
            raise InputError(f"{self.limits} are not a device's limits", f"give {', '.join(Limits._fields)}")

    @property
    def machine(self) -> Gpu:
        """Without limits, those that are usual for the profile."""
        profile = self.profiles[self.profile or self.default_profile]
        return Gpu(profile, Limits(*self.limits) if self.limits else profile.usual)

    def with_most_items(self, count: int) -> Self:
        return replace(self, limits=tuple(self.machine.limits._replace(items=count)))

    def planning_passes(self) -> Sequence[ModulePass]:
        from ..passes.gpu import PLANNING

        return PLANNING

    def lowering_passes(self) -> Sequence[ModulePass]:
        from ..passes.gpu import LOWERING

        return LOWERING
