"""What passes may know of the machine that they compile for: data, never logic."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from .dtypes import I8, U8, DType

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
    name: str  # as LLVM calls it
    features: str  # LLVM's list, such as "+avx2,+fma"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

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


@cache
def host_cpu() -> Cpu:
    from llvmlite import binding

    features = ",".join(f"+{name}" for name, present in sorted(binding.get_host_cpu_features().items()) if present)
    return Cpu(binding.get_process_triple(), binding.get_host_cpu_name(), features)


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
        Cpu(_X86, "cascadelake", f"{_V4},+avx512vnni"),
        Cpu(_ARM, "cortex-a53", "+neon"),
        Cpu(_ARM, "cortex-a76", "+neon,+dotprod"),
    )
}


@dataclass(frozen=True)
class Target:
    """The pass `set-target` stores this on a module, and its fields are that pass's options."""

    kind: str = "cpu"
    cpu: str = "host"  # or one of NAMED_CPUS
    threads: int = 1  # how many the schedule plans for; the code is right with any number

    @property
    def machine(self) -> Cpu:
        return host_cpu() if self.cpu == "host" else NAMED_CPUS[self.cpu]

    @property
    def rates(self) -> Rates:
        lanes = self.machine.vector_bytes // 4
        return Rates(products=min(2 * lanes, 20), weights=1.2, transforms=min(lanes / 4, 2.5), lanes=lanes)
