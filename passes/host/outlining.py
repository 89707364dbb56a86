"""Moves the body of each map out into a kernel, and leaves a launch."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import host, loop, nn, program, simd
from ...dialects.attributes import Param
from ...dialects.base import Op, mentioned_symbols
from ...symbolic import sizes
from ..kernels.scheduled import OPERATIONS_KEY, TRAFFIC_KEY
from ..kernels.structure import structural_key
from ..loops.legality import ALL_IN_MAPS
from ..needs import CheckPass, needs
from .batch_groups import per_trip
from .forms import BUFFERS, LAUNCHES


@needs(ALL_IN_MAPS, BUFFERS)
class OutlineKernels(ModulePass):
    """Moves the body of each map out into a kernel. Maps that differ only in their buffers share one.

        loop.map (w0 < 2) { … simd.load %x[…] … simd.store %y[…] … }

    becomes

        host.kernel (w0 < 2) <symbol="kernel_0"> { ^bb0(%in: !host.buffer<f32>, %out: !host.buffer<f32>): … }
        host.launch %x, %y <kernel="kernel_0">
    """

    name = "outline-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        outliner = _Outliner(op)
        for kernel in list(loop.maps_of(op)):
            outliner.replace(kernel)


class _Outliner:
    def __init__(self, module: ModuleOp) -> None:
        self.main, self.names = program.main_function(module), dict[Hashable, str]()
        earlier = [op for op in module.ops if isinstance(op, host.KernelOp)]
        self.numbers = count(len(earlier))
        for kernel in earlier:
            key, buffers = structural_key(kernel, simd.dtype_of)
            if buffers == list(kernel.body.block.args):
                self.names[key] = kernel.symbol

    def replace(self, kernel: loop.MapOp) -> None:
        """For a map that writes into buffers."""
        if kernel.body.block.first_op is None:
            return Rewriter.erase_op(kernel)
        _flatten_indices(kernel)
        key, buffers = structural_key(kernel, simd.dtype_of)
        if key not in self.names:
            self.names[key] = f"{re.sub(r'[^a-z0-9]', '_', kernel.strategy) or 'kernel'}_{next(self.numbers)}"
            Rewriter.insert_op(_outlined(kernel, buffers, self.names[key]), InsertPoint.before(self.main))
        described = {"strategy": kernel.strategy, "nodes": kernel.nodes, **_work(kernel, buffers)}
        launch = host.LaunchOp.make(buffers, kernel=self.names[key], **described)
        launch.location = kernel.location
        Rewriter.insert_op(launch, InsertPoint.before(kernel))
        loop.discard(kernel)


@contextmanager
def layers_as_launches(module: ModuleOp) -> Iterator[None]:
    """Unrolls shared layers with no copy of their maps' bodies, which become kernels first.

    Meanwhile each of those maps holds only a launch. It must then get its buffers, and the launch takes its place.
    """
    shared = loop.layers_in(module)
    outliner = _Outliner(module)
    for layers in shared:
        for kernel in list(loop.maps_of(layers)):
            outliner.replace(_nested_in_itself(kernel))
        layers.unroll()
    yield
    for kernel in list(loop.maps_of(module)) if shared else ():
        if isinstance(launch := kernel.body.block.first_op, host.LaunchOp):
            launch.detach()
            Rewriter.replace_op(kernel, launch)


def _nested_in_itself(kernel: loop.MapOp) -> loop.MapOp:
    """Leaves the map one point, and gives a map in it that does the work and writes to the outer one's results."""
    body, outer = kernel.detach_region(kernel.body), Block(arg_types=kernel.result_types)
    for old, new in zip(body.block.args, outer.args):
        old.replace_all_uses_with(new)
        body.block.erase_arg(old)
    outer.add_op(inner := loop.MapOp.make(regions=[body], **kernel.parameters))
    inner.attributes, inner.location, kernel.attributes, kernel.axes = kernel.attributes, kernel.location, {}, ()
    kernel.add_region(Region(outer))
    return inner


def _flatten_indices(kernel: loop.MapOp) -> None:
    """A buffer has no shape."""
    for op in kernel.walk():
        if isinstance(op, loop.AccessOp) and len(op.index) != 1:
            op.index, op.shape = (op.offset,), None


def _work(kernel: loop.MapOp, buffers: list[SSAValue]) -> dict[str, sizes.Size]:
    """A launch with no traffic stated touches all of its buffers."""
    touched = sizes.total(nn.type_of(buffer).count * nn.type_of(buffer).dtype.itemsize for buffer in buffers)
    work = {OPERATIONS_KEY: 0, TRAFFIC_KEY: 0 if per_trip(kernel, touched) == touched else touched}
    work |= {key: counted.data for key in work if isinstance(counted := kernel.attributes.get(key), Param)}
    return {key: per_trip(kernel, amount) for key, amount in work.items()}


def _free_symbols(kernel: Operation) -> list[str]:
    ops = [op for op in kernel.walk() if isinstance(op, Op) and not isinstance(op, simd.ComputeOp | simd.ConstantOp)]
    own = {name for op in ops for name in (*op.defined_symbols(), *op.local_symbols())}
    return sorted({name for op in ops for name in mentioned_symbols(op)} - own)


def _outlined(kernel: loop.MapOp, buffers: list[SSAValue], name: str) -> host.KernelOp:
    block, symbols = kernel.body.block, tuple(map(sizes.symbol, _free_symbols(kernel)))
    arguments = {b: block.insert_arg(host.BufferType.of(nn.type_of(b).dtype), len(block.args)) for b in buffers}
    for op in kernel.walk():
        if op.operands and op.operands[0] in arguments:
            op.operands[0] = arguments[op.operands[0]]
    outlined = host.KernelOp.make(
        regions=[kernel.detach_region(kernel.body)], axes=kernel.axes, symbol=name, sizes=symbols
    )
    outlined.location = kernel.location
    return outlined


class CheckHost(CheckPass):
    """Checks that the host program computes on no tensor: it only allocates, launches, copies and decides."""

    name = "check-host"
    needs = (ALL_IN_MAPS, BUFFERS, LAUNCHES)
