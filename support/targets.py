"""What passes may know of the machine that they compile for: data, never logic."""

from __future__ import annotations

import ctypes
import re
import sys
from dataclasses import dataclass
from functools import cache

from .devices import PROFILES, Device, Limits
from .dtypes import I8, U8, DType
from .errors import InputError

KINDS = ("cpu", "opencl", "interp")


@dataclass(frozen=True)
class Rates:
    """What a machine gets through in some unit of time. The choice between ways to convolve rests on these."""

    products: float  # multiply-adds
    weights: float  # elements that stream in from memory
    transforms: float  # elements through one of Winograd's transforms
    lanes: int  # channels are computed in multiples of this


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str  # as LLVM calls it; it only tunes the code
    features: str  # all that the code may use, as LLVM's list, such as "+avx2,+fma"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lacking_here(self) -> list[str]:
        """What its code needs and this machine does not have."""
        host = host_cpu()
        if _platform(self.triple) != _platform(host.triple):
            return [self.triple]
        return [feature[1:] for feature in self.features.split(",") if feature and not host.has(feature[1:])]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def registers(self) -> int:
        return 32 if self.has("avx512bw") or self.is_arm else 16

    @property
    def byte_dot(self) -> DType | None:
        """The bytes that one instruction multiplies by int8 weights and sums in fours, if there is one."""
        has_vnni = self.has("avx512vnni") if self.has("avx512bw") else self.has("avxvnni")
        return U8 if has_vnni else I8 if self.has("dotprod") else None

    @property
    def l1_bytes(self) -> int:
        return 32 << 10

    @property
    def l2_bytes(self) -> int:
        """The least that cores with this vector unit commonly have."""
        return 1 << 20 if self.has("avx512bw") else 512 << 10


def _platform(triple: str) -> tuple[str, list[str]]:
    return triple.partition("-")[0], [system for system in ("linux", "apple", "windows") if system in triple]


# Kernels have no use for the others, and a saved model should not be refused for the want of one.
_USEFUL = re.compile(r"s?sse[\d.]+|avx.*|popcnt|fma|f16c|bmi2?|lzcnt|movbe|neon|dotprod")
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@cache
def host_cpu() -> Cpu:
    from llvmlite import binding

    triple = binding.get_process_triple()
    found = {name for name, present in binding.get_host_cpu_features().items() if present and _USEFUL.fullmatch(name)}
    if triple.startswith(("aarch64", "arm64")):  # LLVM does not report these everywhere
        has_dot = sys.platform == "darwin" or (
            sys.platform == "linux" and ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP
        )
        found |= {"neon", "dotprod"} if has_dot else {"neon"}
    return Cpu(triple, binding.get_host_cpu_name(), ",".join(f"+{name}" for name in sorted(found)))


_V2 = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_V3 = f"{_V2},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe"
_V4 = f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
NAMED_CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu(_X86, "x86-64", "+sse2"),
        Cpu(_X86, "x86-64-v2", _V2),
        Cpu(_X86, "x86-64-v3", _V3),
        Cpu(_X86, "x86-64-v4", _V4),
        *(Cpu(_X86, name, _V3) for name in ("haswell", "skylake", "znver2", "znver3")),
        Cpu(_X86, "alderlake", f"{_V3},+avxvnni"),
        Cpu(_X86, "skylake-avx512", _V4),
        *(
            Cpu(_X86, name, f"{_V4},+avx512vnni")
            for name in ("cascadelake", "icelake-server", "sapphirerapids", "znver4")
        ),
        *(Cpu(_X86, name, f"{_V4},+avx512vnni,+avx512vbmi") for name in ("graniterapids", "znver5")),
        *(Cpu(_ARM, name, "+neon") for name in ("cortex-a53", "cortex-a57", "cortex-a72")),
        *(
            Cpu(_ARM, name, "+neon,+dotprod")
            for name in ("cortex-a55", "cortex-a76", "cortex-a78", "neoverse-n1", "neoverse-v1", "neoverse-v2")
        ),
    )
}
_TRIPLE = re.compile(r"(x86_64|aarch64|arm64)(-unknown|-pc|-none)?(-linux(-gnu|-musl)?)?")


def cpu_named(name: object, triple: str | None = None) -> str:
    """The choice as `Target` takes it. A triple alone means the least processor of its kind."""
    if name is not None and (not isinstance(name, str) or name not in ("host", *NAMED_CPUS)):
        raise InputError(f"{name!r} is not a known CPU", f"choose one of host, {', '.join(NAMED_CPUS)}")
    if triple is None:
        return name or "host"
    if not (parts := _TRIPLE.fullmatch(triple)):
        raise InputError(f"lowerdeck cannot compile for '{triple}'", "choose x86_64-linux-gnu or aarch64-linux-gnu")
    is_x86 = parts[1] == "x86_64"
    name = name or ("x86-64" if is_x86 else "cortex-a53")
    if Target(cpu=name).machine.is_x86 != is_x86:
        choices = ", ".join(cpu.name for cpu in NAMED_CPUS.values() if cpu.is_x86 == is_x86)
        raise InputError(f"the CPU '{name}' does not go with the triple '{triple}'", f"choose one of {choices}")
    return name


@dataclass(frozen=True)
class Target:
    """The pass `set-target` stores this on a module, and its fields are that pass's options."""

    kind: str = "cpu"
    cpu: str = "host"  # or one of NAMED_CPUS
    threads: int = 1  # how many the schedule plans for; the code is right with any number
    device: str = ""  # the OpenCL device to run on, as the user named it
    profile: str = ""  # one of PROFILES; without, the one that asks the least of a GPU
    limits: tuple[int, ...] = ()  # the fields of `Limits`; without, those that are usual for the profile

    @property
    def gpu(self) -> Device:
        profile = PROFILES[self.profile or "mobile"]
        return Device(profile, Limits(*self.limits) if self.limits else profile.usual)

    @property
    def avoids_float64(self) -> bool:
        """If the device lacks it, or most devices of its profile do: a saved model should run on those too."""
        return self.kind == "opencl" and not (self.gpu.limits.doubles and self.gpu.profile.usual.doubles)

    @property
    def machine(self) -> Cpu:
        return host_cpu() if self.cpu == "host" else NAMED_CPUS[self.cpu]

    @property
    def rates(self) -> Rates:
        if self.kind == "opencl":
            return Rates(*self.gpu.profile.rates)
        lanes = self.machine.vector_bytes // 4
        return Rates(products=min(2 * lanes, 20), weights=1.2, transforms=min(lanes / 4, 2.5), lanes=lanes)
