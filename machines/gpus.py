"""GPUs and other OpenCL devices: their limits, and the tiles that suit each family. Data, never logic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InputError
from .description import Machine, Rates


class Limits(NamedTuple):
    """What a device reports of itself."""

    items: int  # in a work-group
    local_bytes: int
    lanes: int  # float32s in its preferred vector
    doubles: int  # 1 if it has float64


@dataclass(frozen=True)
class Profile:
    """How a family of devices likes its work."""

    items: int  # in a work-group, where there is enough work
    lockstep: int  # items that run as one. With 1 they take turns on a core, and gain nothing from sharing work.
    rows: int  # of the register tile of a product
    vectors: int  # side by side in that tile
    depth: int  # terms of a product that are staged in local memory at once, or 0 for none
    rates: Rates
    usual: Limits  # for compiling without the device


# The rates for CPUs are checked against timings on PoCL. All the figures for GPUs are estimates.
PROFILES = {
    "nvidia": Profile(256, 32, 8, 1, 16, Rates(5000, 100, 40, 16), Limits(1024, 48 << 10, 1, 1)),
    "amd": Profile(256, 64, 4, 1, 16, Rates(5000, 100, 40, 16), Limits(256, 64 << 10, 1, 1)),
    "mobile": Profile(64, 16, 4, 1, 8, Rates(200, 5, 2, 8), Limits(128, 16 << 10, 4, 0)),
    "cpu": Profile(64, 1, 6, 4, 0, Rates(16, 1.2, 1.5, 16), Limits(1024, 32 << 10, 8, 1)),
}


def check_profile(name: object) -> None:
    if not isinstance(name, str) or name not in ("", *PROFILES):
        raise InputError(f"{name!r} is not a device profile", f"choose one of {', '.join(PROFILES)}")


def device_named(device: object) -> str:
    """The choice as `Target` takes it."""
    if isinstance(device, bool) or not (device is None or isinstance(device, str) or hasattr(device, "__index__")):
        raise InputError(f"device is a number or a name, not {device!r}", "`lowerdeck devices` lists them")
    return "" if device is None else str(device)


@dataclass(frozen=True)
class Gpu(Machine):
    profile: Profile
    limits: Limits

    @property
    def items(self) -> int:
        """A power of two."""
        return 1 << min(self.profile.items, self.limits.items).bit_length() - 1

    @property
    def lanes(self) -> int:
        """A GPU computes on scalars, but it moves 16 bytes at once."""
        return 4 if self.profile.lockstep > 1 else min(16, max(4, 1 << self.limits.lanes.bit_length() >> 1))

    @property
    def vectors(self) -> int:
        """Only CPUs with the widest vectors have 32 registers."""
        return self.profile.vectors if self.lanes == 16 else min(self.profile.vectors, 2)

    @property
    def rates(self) -> Rates:
        return self.profile.rates

    @property
    def has_vector_math(self) -> bool:
        return True

    @property
    def avoids_float64(self) -> bool:
        """If the device lacks it, or most devices of its profile do: a saved model should run on those too."""
        return not (self.limits.doubles and self.profile.usual.doubles)
