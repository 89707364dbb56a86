"""Processors: their instructions, their caches and the constants of the cost model. Data, never logic."""

from __future__ import annotations

import ctypes
import re
import sys
from dataclasses import dataclass, replace
from functools import cache, cached_property

from ..errors import InputError
from ..tensors.dtypes import BF16, I8, I16, U8, DType
from .description import Machine, Rates


@dataclass(frozen=True)
class CoreCosts:
    """What the CPU schedules are ranked by. Times are in cycles of one core.

    "Documented" figures are those that Intel, AMD and Arm publish for their large cores since about 2017. "Fitted"
    ones were adjusted on x86-64 until the choices for the models of `benchmarks/` stopped improving.
    """

    # Documented.
    vector_ops_per_cycle: float = 2  # multiply-adds among them
    fma_latency: float = 4
    load: float = 0.5  # of a whole vector that is in the first-level cache
    address_registers: int = 8  # rows of a tile that can each keep a pointer, next to counters and other pointers

    # Fitted, for register tiles.
    loads_per_cycle: float = 1.7  # sustained next to multiply-adds
    load_interference: float = 1 / 30  # that each load adds even when it is not the bottleneck
    store: float = 0.75
    transposing_load: float = 3  # for a vector that is shuffled out of several; a store takes one more
    scalar_penalty: float = 1.5  # for each lane of a gather or of a scattered store, against a plain strided load
    shared_load_share: float = 0.3  # of a load that a tile's rows or lanes have in common
    masked_lane_share: float = 0.9  # of the lanes that do useful work along an axis of open size
    loop_step: float = 0.25
    step_in_vectors: float = 0.3  # what a step of an element-wise loop costs besides its vectors
    halo_in_rows: float = 1.5  # what a tile of a window loads besides its own rows
    fold: float = 8  # to combine the lanes of a vector
    paired_step: float = 2.5  # for each term, where sums feed the multiply-adds: only large tiles hide their latency
    tile_start: float = 12
    row_address: float = 3  # for a row that is not a fixed distance from the one before
    division: float = 4  # by an open size, as far as the vector units do not hide it
    l2_bytes_per_cycle: float = 24
    beyond_l2_slowdown: float = 3

    # Fitted, for threads and bands.
    least_shared_work: int = 2500  # less is done sooner than another thread could join in
    task: int = 30_000  # threads that finish early take over tasks of about this size from the others
    barrier: float = 1200  # between two kernels that threads share
    stage_start: float = 150  # for each stage of each band
    spill_per_byte: float = 0.16  # out to a shared cache and back
    memory_per_byte: float = 0.35  # more, for a byte that goes on to main memory
    refetch_per_byte: float = 0.05  # of weights that one more band has to fetch from a shared cache
    slowdown: float = 1.5  # of real kernels, against the cycles that the model of register tiles counts
    wasted_rows: float = 1.5  # of register tiles, each time that a band cuts through them
    crowded_share: float = 0.1  # of a band's tensors that spills when its weights compete for the cache
    least_open_spill: float = 0.5  # of a tensor of open size, which is taken to leave the cache
    least_gain: float = 0.01  # of a chain's work; a smaller saving is within the model's error

    # Fitted, as shares of the second-level cache.
    spill_start: float = 0.2  # a tensor between two kernels begins to leave the cache at this size for each thread
    band_share: float = 0.6  # all of it has left at this size, which is also the most that a band may keep
    open_band_share: float = 0.25  # that a band of open size aims to keep
    crowded_l2_share: float = 0.7  # above this, weights are fetched again each time that they are used
    resident_weights_share: float = 0.4  # weights above this do not stay from one pass over them to the next
    row_block_share: float = 0.45  # for the rows that stay while weights stream past

    # Fitted, as a share of the first-level cache.
    window_share: float = 1.5  # the rows of an image that one window spans; more are taken in strips


_USUAL_COSTS = CoreCosts()
# Measured on Zen 3: its small second-level cache holds too few rows to repay fetching the weights again for each block.
_AVX2_COSTS = CoreCosts(row_block_share=4)


@dataclass(frozen=True)
class Cpu(Machine):
    triple: str
    name: str  # as LLVM calls it; it only tunes the code
    features: str  # all that the code may use, as LLVM's list, such as "+avx2,+fma"

    @cached_property
    def _present(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    def has(self, feature: str) -> bool:
        return feature in self._present

    def lacking_here(self) -> list[str]:
        """What its code needs and this machine does not have."""
        host = host_cpu()
        if self.platform != host.platform:
            return [self.triple]
        return [feature[1:] for feature in self.features.split(",") if feature and not host.has(feature[1:])]

    @property
    def system(self) -> str:
        return "Windows" if "windows" in self.triple else "macOS" if "apple" in self.triple else "Linux"

    @property
    def platform(self) -> str:
        return f"{self.system} on {'x86-64' if self.is_x86 else 'Arm' if self.is_arm else self.triple.split('-')[0]}"

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @cached_property
    def registers(self) -> int:
        return 32 if self.has("avx512bw") or self.is_arm else 16

    @cached_property
    def dot_products(self) -> tuple[tuple[DType, DType], ...]:
        has_vnni = self.has("avx512vnni") if self.has("avx512bw") else self.has("avxvnni")
        of_bytes = (*[(U8, I8)] * has_vnni, *[(I8, I8)] * self.has("dotprod"))
        return (*of_bytes, *[(I16, I16)] * self.is_x86, *[(BF16, BF16)] * self.has("avx512bf16"))

    @property
    def small_dot_products(self) -> tuple[tuple[DType, DType], ...]:
        return ((U8, I8),) * self.has("avx2")

    @property
    def word_lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def byte_lookup_instructions(self) -> int:
        return 8 if self.has("avx512vbmi") else super().byte_lookup_instructions

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def rates(self) -> Rates:
        """For one cycle of one core. Fitted."""
        lanes = self.vector_bytes // 4
        # Earlier Zen cores have the adders too, but the tiles that fit 16 registers gain nothing by them, and Zen 4 is
        # reported to sustain only three of the four instructions.
        has_spare_adders = self.name == "znver5" and lanes == 16
        return Rates(min(2 * lanes, 20), 1.2, min(lanes / 4, 2.5), lanes, has_spare_adders)

    @property
    def prefetch_level(self) -> int:
        """The cache that is named in a prefetch. Zen 5 streams weights faster if asked for its first, as measured."""
        return 1 if self.name == "znver5" else 2

    @property
    def costs(self) -> CoreCosts:
        return _AVX2_COSTS if self.vector_bytes == 32 else _USUAL_COSTS

    @property
    def line_bytes(self) -> int:
        return 64

    @property
    def longest_column_bytes(self) -> int:
        """A panel of two vectors of columns and the next one, which is prefetched, then fill the second-level cache."""
        return self.l2_bytes // (4 * self.word_lanes)

    @property
    def shared_cache_bytes(self) -> int:
        """As much of the last level as a model can be sure of."""
        return 8 << 20

    @property
    def l1_bytes(self) -> int:
        return 32 << 10

    @cached_property
    def l2_bytes(self) -> int:
        """The least that cores with this vector unit commonly have."""
        return 1 << 20 if self.has("avx512bw") else 512 << 10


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
        *(Cpu(_X86, name, f"{_V4},+avx512vnni,+avx512vbmi,+avx512bf16") for name in ("graniterapids", "znver5")),
        *(Cpu(_ARM, name, "+neon") for name in ("cortex-a53", "cortex-a57", "cortex-a72")),
        *(
            Cpu(_ARM, name, "+neon,+dotprod")
            for name in ("cortex-a55", "cortex-a76", "cortex-a78", "neoverse-n1", "neoverse-v1", "neoverse-v2")
        ),
    )
}
_FOR_LINUX = "-linux"
_TRIPLE = re.compile(r"(x86_64|aarch64|arm64)(-unknown|-pc|-none)?(-linux(-gnu|-musl)?)?")


def cpu_named(name: object, triple: str | None = None) -> str:
    """The choice as `Target` takes it. A triple alone means the least processor of its kind."""
    if name not in (None, "host") and (not isinstance(name, str) or name.removesuffix(_FOR_LINUX) not in NAMED_CPUS):
        raise InputError(f"{name!r} is not a known CPU", f"choose one of host, {', '.join(NAMED_CPUS)}")
    if triple is None:
        return name or "host"
    if not (parts := _TRIPLE.fullmatch(triple)):
        raise InputError(f"lowerdeck cannot compile for '{triple}'", "choose x86_64-linux-gnu or aarch64-linux-gnu")
    is_x86 = parts[1] == "x86_64"
    name = name or ("x86-64" if is_x86 else "cortex-a53")
    if cpu_for(name).is_x86 != is_x86:
        choices = ", ".join(cpu.name for cpu in NAMED_CPUS.values() if cpu.is_x86 == is_x86)
        raise InputError(f"the CPU '{name}' does not go with the triple '{triple}'", f"choose one of {choices}")
    if cpu_for(name).system == "Linux":
        return name
    if name == "host":
        raise InputError(f"the CPU 'host' does not go with the triple '{triple}'", "name a processor with --cpu")
    return name + _FOR_LINUX


def cpu_for(name: str) -> Cpu:
    """A processor of this machine's kind has this machine's system, unless its name asks for Linux."""
    if name == "host":
        return host_cpu()
    cpu, host = NAMED_CPUS[name.removesuffix(_FOR_LINUX)], host_cpu()
    is_alike = host.system != "Linux" and cpu.is_x86 == host.is_x86 and not name.endswith(_FOR_LINUX)
    return replace(cpu, triple=host.triple) if is_alike else cpu
