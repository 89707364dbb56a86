"""All in which the code for Linux, macOS and Windows differs. LLVM takes the calling convention from the triple."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ...machines.cpus import Cpu
from .codegen import code_triple, data_layout

_INLINE_PROBES = '"probe-stack"="inline-asm"'


class System(NamedTuple):
    layer: str  # the file with the runtime's memory, clock, threads and waiting
    constants: Mapping[str, object]  # that it leaves open
    probes: str  # the attribute by which a frame that is too large for the stack faults, and overwrites nothing


SYSTEMS = {
    "Linux": System("posix.ll", {"monotonic_clock": 1, "has_huge_pages": "true"}, _INLINE_PROBES),
    "macOS": System("posix.ll", {"monotonic_clock": 6, "has_huge_pages": "false"}, _INLINE_PROBES),
    "Windows": System("windows.ll", {}, ""),  # where LLVM calls `__chkstk` unasked
}


@cache
def preamble(cpu: Cpu) -> str:
    """The first lines of a module. Only a data layout gives Mach-O's symbols their leading underscore."""
    layout = f'target datalayout = "{data_layout(cpu)}"\n' if cpu.system == "macOS" else ""
    return f'{layout}target triple = "{code_triple(cpu)}"'
