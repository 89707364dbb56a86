"""Runs chains of maps band by band, so that what passes between them stays in one core's cache.

This is what fuses depthwise with pointwise convolutions, a convolution with its pool, the three steps of Winograd, and
attention. None of them is named here: the chains follow from the offsets and from an estimate of the cycles.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import loop, nn, program
from ...dialects.loop import Copier, MapBuilder, MapOp, Scalar
from ...support import sizes
from ...support.sizes import Size
from ...support.targets import Target
from ..target import target_of
from .plan import plan_for
from .stages import ITEM, STEP, Layout, Stage, lay_out, stage_of, whole_of
from .survey import Survey, estimate

_LONGEST_CHAIN = 8  # maps, with the frames
_BARRIER = 1200  # cycles between two kernels that threads share
_SPILLED = 0.16  # cycles for each byte that goes out to a shared cache and comes back
_RESTREAMED = 0.05  # for each byte of weights that one more band has to fetch from there
_SLOWNESS = 1.5  # of real kernels, against the cycles that plans count
_STAGE = 150  # cycles to start a stage of a band
_BAND_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128)  # for each thread


@dataclass(frozen=True)
class FuseBands(ModulePass):
    """Nests each chain's maps in one map over bands, with the tensors between them as its local memory."""

    name = "fuse-bands"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        planner = _Planner(target_of(op))
        for run in list(_runs(program.main_function(op).body.block)):
            for chain in planner.best_chains(run):
                _nest(chain)


def _runs(block: Block) -> Iterator[list[MapOp]]:
    """Maps with nothing between them that a map could not be moved past."""
    run: list[MapOp] = []
    for op in block.ops:
        if isinstance(op, MapOp) and op.initial is None and not any(isinstance(i, MapOp) for i in op.body.ops):
            run.append(op)
        elif not isinstance(op, nn.ConstantOp | loop.JoinOp):
            yield run
            run = []
            for region in op.regions if isinstance(op, nn.ControlOp) else ():
                yield from _runs(region.block)


@dataclass
class _Chain:
    gain: float
    stages: list[Stage]
    items: Size
    inner: list[SSAValue]
    bands: int


def _bytes(tensor: SSAValue, count: Size | None = None) -> int:
    kind = nn.type_of(tensor)
    return estimate(kind.count if count is None else count, 1) * kind.dtype.itemsize


class _Planner:
    def __init__(self, target: Target) -> None:
        self.cpu, self.threads = target.machine, target.threads
        self.survey = cache(Survey)
        self.plan = cache(lambda kernel: plan_for(self.survey(kernel), self.cpu))
        self.stage = cache(lambda kernel, items: stage_of(self.survey(kernel), items))
        self.inputs = cache(lambda kernel: {whole_of(value) for value in loop.captured(kernel)})
        self.users = cache(self._users)

    def best_chains(self, run: list[MapOp]) -> list[_Chain]:
        best: list[tuple[float, list[_Chain]]] = [(0, [])]
        for end in range(1, len(run) + 1):
            best.append(best[-1])
            for start in range(end - 2, max(end - _LONGEST_CHAIN, 0) - 1, -1):
                chain = self._chain(run[start:end])
                if chain is not None and best[start][0] + chain.gain > best[end][0]:
                    best[end] = best[start][0] + chain.gain, [*best[start][1], chain]
        return best[-1][1]

    @staticmethod
    def _users(tensor: SSAValue) -> set[MapOp | None]:
        """The maps that write or read it, and None for any other user."""
        parts = tensor.owner.parts if isinstance(tensor.owner, loop.JoinOp) else []
        users = {
            loop.map_of(use.operation)
            for value in (tensor, *parts)
            for use in value.uses
            if use.operation is not tensor.owner
        }
        return users | {value.owner for value in parts or [tensor] if isinstance(value.owner, MapOp)}

    def _chain(self, maps: list[MapOp]) -> _Chain | None:
        made = {whole_of(result): None for kernel in maps for result in kernel.results}
        inner = [tensor for tensor in made if any(tensor in self.inputs(kernel) for kernel in maps)]
        if not inner or any(not self.users(tensor) <= set(maps) for tensor in inner):
            return None
        if not all(any(whole_of(result) in inner for result in kernel.results) for kernel in maps[:-1]):
            return None
        if any(whole_of(result) in inner for result in maps[-1].results):
            return None
        apart = sum(map(self._cycles, maps)) / self.threads + (len(maps) - 1) * _BARRIER * (self.threads > 1)
        for tensor in inner:
            spilled = min(1.0, max(0.0, (_bytes(tensor) / self.threads / self.cpu.l2_bytes - 0.2) / 0.4))
            apart += _bytes(tensor) * _SPILLED * spilled / self.threads
        if apart <= 1.01 * sum(map(self._cycles, maps)) / self.threads:
            return None
        shape = nn.shape_of(inner[-1])
        for items in dict.fromkeys(sizes.product(shape[:axes]) for axes in range(max(1, min(3, len(shape) - 1)))):
            stages = [stage for kernel in maps if (stage := self.stage(kernel, items))]
            reaches = [r for s in stages for table in (s.reads, s.writes) for t, r in table.items() if t in inner]
            if len(stages) == len(maps) and all(reaches):
                options = [(cost, bands) for bands, cost in self._costs(stages, items, inner)]
                if options:
                    return _Chain(apart - min(options)[0], stages, items, inner, min(options)[1])
        return None

    def _cycles(self, kernel: MapOp) -> float:
        return self.plan(kernel).cycles * estimate(kernel.trips, 1) * _SLOWNESS

    def _costs(self, stages: Sequence[Stage], items: Size, inner: Sequence[SSAValue]) -> Iterator[tuple[int, float]]:
        count, l2 = max(estimate(items, 1), 1), self.cpu.l2_bytes
        weights = sum(
            {
                a.op.tensor: a.constant.nbytes for s in stages for a in s.survey.accesses if a.constant is not None
            }.values()
        )
        fewest = sum(map(_bytes, inner)) / count / (0.6 * l2)
        step = self.threads // math.gcd(self.threads, count)
        for bands in [step * n for n in _BAND_COUNTS if step * n >= fewest][:5]:
            layout = lay_out(stages, inner, bands, 0)
            held = 0 if layout is None else sum(_bytes(tensor, span.count) for tensor, span in layout.kept.items())
            if layout is None or held > 0.6 * l2:
                continue
            cycles = 0.0
            for stage, span in zip(stages, layout.steps):
                plan, share = self.plan(stage.survey.kernel), span.count / stage.steps / count
                rows = max(estimate(sizes.product(extent for _, extent in plan.row_axes), 1), 1)
                banded = any(str(variable) in stage.bindings for variable, _ in plan.row_axes)
                waste = 1 + 1.5 / (rows * share) if banded and plan.rows > 1 else 1
                cycles += self._cycles(stage.survey.kernel) * share * waste + _STAGE
            if held + weights > 0.7 * l2:
                cycles += weights * _RESTREAMED * (1 - self.threads / (bands * count) * 0.5) + held * _SPILLED * 0.1
            yield bands, cycles * math.ceil(bands * count / self.threads)


class _StageCopier(Copier):
    """Moves accesses to the tensors inside the chain to the band's own memory."""

    homes: dict[SSAValue, tuple[SSAValue, Size]]  # with the offset that is taken off

    def place(self, op: loop.AccessOp) -> tuple[SSAValue, list[Size]]:
        home, base = self.homes.get(whole_of(op.tensor), (self.tensor(op.tensor), 0))
        return home, [self.body.ranges.simplify(self.size(op.offset) - base)]

    def copy_read(self, op: loop.ReadOp) -> Scalar:
        return self.body.read(*self.place(op))

    def copy_write(self, op: loop.WriteOp) -> None:
        self.body.write(*self.place(op), self.values[op.value])


def _nest(chain: _Chain) -> None:
    maps = [stage.survey.kernel for stage in chain.stages]
    results = [result for kernel in maps for result in kernel.results if whole_of(result) not in chain.inner]
    body = MapBuilder([chain.items, chain.bands], [result.type for result in results], prefix="b")
    item, band = body.point
    layout = lay_out(chain.stages, chain.inner, chain.bands, band)
    assert isinstance(layout, Layout)
    homes = {}
    for tensor, span in layout.kept.items():
        kind = nn.type_of(tensor)
        base = body.ranges.simplify(span.start) + item * sizes.split_multiples(kind.count, chain.items)[0]
        homes[tensor] = body.local(kind.dtype, (span.count,)), base
    outputs = dict(zip(results, body.outputs))
    for stage, span, kernel in zip(chain.stages, layout.steps, maps):
        start = body.define("s", body.ranges.simplify(span.start), stage.steps - span.count + 1)
        (step, *point), axes = body.axes("i", [span.count, *(extent for _, extent in stage.inner)])
        bindings = {
            name: sizes.substitute(value, {str(ITEM): item, str(STEP): start + step})
            for name, value in stage.bindings.items()
        }
        bindings |= {str(variable): value for (variable, _), value in zip(stage.inner, point)}
        tensors: dict[SSAValue, SSAValue] = {
            argument: outputs[result]
            for argument, result in zip(kernel.body.block.args, kernel.results)
            if result in outputs
        }
        with body.inside(block := Block()):
            body.known = {}  # a stage stands on its own
            copier = _StageCopier(body, bindings, tensors)
            copier.homes = homes
            copier.copy_block(kernel.body.block)
        body.add(MapOp.make(regions=[Region(block)], axes=axes, strategy=kernel.strategy))
    strategies = dict.fromkeys(kernel.strategy for kernel in maps if kernel.strategy not in ("", "frame"))
    nodes = tuple(dict.fromkeys(node for kernel in maps for node in kernel.nodes))
    _replace(maps, results, body.finish(strategy="+".join(strategies), nodes=nodes), chain.inner)


def _replace(maps: list[MapOp], results: Sequence[SSAValue], nested: MapOp, inner: Sequence[SSAValue]) -> None:
    block = maps[-1].parent
    assert block is not None
    nested.location = maps[0].location
    block.insert_op_after(nested, maps[-1])
    for old, new in zip(results, nested.results):
        old.replace_all_uses_with(new)
    joins = [tensor.owner for tensor in inner if isinstance(tensor.owner, loop.JoinOp)]
    for op in [*maps, *joins]:
        op.detach()
        op.drop_all_references()
    # A join that a map in the middle of the chain completed now has to wait for the whole chain.
    for join in {whole_of(result).owner for result in nested.results}:
        if isinstance(join, loop.JoinOp) and join.is_before_in_block(nested):
            join.detach()
            block.insert_op_after(join, nested)
