"""Writes the tensors that no cache could keep straight to memory."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import host, loop, nn, program, simd
from ...dialects.program import target_of
from ...dialects.quick_operation import walk
from ...machines.cpus import Cpu
from ...symbolic import sizes


class BypassCaches(ModulePass):
    """Marks the stores that fill whole cache lines of a very large buffer, which then need not be fetched first.

        simd.store %y[t0 * 64 + lane], %v <tile=[1, 64]>

    becomes

        simd.store %y[t0 * 64 + lane], %v <tile=[1, 64], nontemporal=True>

    Only the program's own buffers are known to start where a line does, so outputs are left alone.
    """

    name = "bypass-caches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu = target_of(op).machine_as(Cpu, self.name)
        launched: dict[str, list[host.LaunchOp]] = {}
        for launch in (inner for inner in walk(program.main_function(op)) if isinstance(inner, host.LaunchOp)):
            launched.setdefault(launch.kernel, []).append(launch)
        for kernel in (inner for inner in op.ops if isinstance(inner, host.KernelOp)):
            given = zip(*(launch.buffers for launch in launched.get(kernel.symbol, ())))
            for argument, buffers in zip(kernel.body.block.args, given):
                stores = [use.operation for use in argument.uses if isinstance(use.operation, simd.StoreOp)]
                is_read = any(isinstance(use.operation, simd.LoadOp) for use in argument.uses)
                if stores and not is_read and all(outgrows_caches(x, cpu) and _is_own(x) for x in buffers):
                    for store in stores:
                        store.nontemporal = store.fills_lines()


def outgrows_caches(tensor: SSAValue, cpu: Cpu) -> bool:
    """Whether it is best written past them. That has been timed only on x86."""
    kind = nn.type_of(tensor)
    return cpu.is_x86 and sizes.at_most(2 * cpu.shared_cache_bytes, kind.count * kind.dtype.itemsize)


def _is_own(buffer: SSAValue) -> bool:
    return isinstance(loop.source_of(buffer).owner, host.AllocOp)
