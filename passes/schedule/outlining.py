"""Moves the body of each map out into a kernel, and leaves a launch."""

from __future__ import annotations

import re
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import host, loop, nn, program
from ...dialects.attributes import Param
from ...dialects.base import Op, mentioned_symbols
from ...support import sizes
from ..loops.legality import HOST_OPS, allow_only
from .batches import per_trip

OPERATIONS_KEY = "operations"  # on a scheduled map: how much arithmetic it did before it was scheduled
TRAFFIC_KEY = "traffic"  # and how many bytes it touched


@dataclass(frozen=True)
class OutlineKernels(ModulePass):
    """Maps that differ only in their buffers share one kernel."""

    name = "outline-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, names = program.main_function(op), {}
        for kernel in list(loop.maps_of(op)):
            if kernel.body.block.first_op is None:
                Rewriter.erase_op(kernel)
                continue
            buffers = loop.captured(kernel)
            key = _structure(kernel, buffers)
            if key not in names:
                names[key] = f"{re.sub(r'[^a-z0-9]', '_', kernel.strategy) or 'kernel'}_{len(names)}"
                op.body.block.insert_op_before(_outlined(kernel, buffers, names[key]), main)
            described = {"strategy": kernel.strategy, "nodes": kernel.nodes, **_work(kernel, buffers)}
            launch = host.LaunchOp.make(buffers, kernel=names[key], **described)
            launch.location = kernel.location
            Rewriter.replace_op(kernel, launch)


def _work(kernel: loop.MapOp, buffers: list[SSAValue]) -> dict[str, sizes.Size]:
    """A launch with no traffic stated touches all of its buffers."""
    touched = sizes.total(nn.type_of(buffer).count * nn.type_of(buffer).dtype.itemsize for buffer in buffers)
    work = {OPERATIONS_KEY: 0, TRAFFIC_KEY: 0 if per_trip(kernel, touched) == touched else touched}
    work |= {key: counted.data for key in work if isinstance(counted := kernel.attributes.get(key), Param)}
    return {key: per_trip(kernel, amount) for key, amount in work.items()}


def _structure(kernel: loop.MapOp, buffers: list[SSAValue]) -> tuple:
    numbers = {buffer: number for number, buffer in enumerate(buffers)}
    parts: list[object] = [kernel.axes, *(nn.type_of(buffer).dtype for buffer in buffers)]
    for op in kernel.body.walk():
        values = (*op.results, *(argument for region in op.regions for argument in region.block.args))
        parameters = (
            tuple(repr(p) if isinstance(p, float) else p for p in op.parameters.values()) if isinstance(op, Op) else op
        )
        inside = tuple(len(region.ops) for region in op.regions)
        parts.append((op.name, *(numbers[v] for v in op.operands), *(v.type for v in values), parameters, inside))
        numbers.update(zip(values, range(len(numbers), len(numbers) + len(values))))
    return tuple(parts)


def _free_symbols(kernel: Operation) -> list[str]:
    ops = [op for op in kernel.walk() if isinstance(op, Op)]
    own = {name for op in ops for name in (*op.defined_symbols(), *op.local_symbols())}
    return sorted({name for op in ops for name in mentioned_symbols(op)} - own)


def _outlined(kernel: loop.MapOp, buffers: list[SSAValue], name: str) -> host.KernelOp:
    block, symbols = kernel.body.block, tuple(map(sizes.symbol, _free_symbols(kernel)))
    arguments = {b: block.insert_arg(host.BufferType.of(nn.type_of(b).dtype), len(block.args)) for b in buffers}
    for op in block.walk():
        if op.operands and op.operands[0] in arguments:
            op.operands[0] = arguments[op.operands[0]]
    outlined = host.KernelOp.make(
        regions=[kernel.detach_region(kernel.body)], axes=kernel.axes, symbol=name, sizes=symbols
    )
    outlined.location = kernel.location
    return outlined


@dataclass(frozen=True)
class CheckHost(ModulePass):
    """Checks that the host program computes on no tensor: it only allocates, launches, copies and decides."""

    name = "check-host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        allow_only(program.main_function(op).body.block, (*HOST_OPS, host.EffectOp), "schedule")
