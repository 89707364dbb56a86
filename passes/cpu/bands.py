"""Runs chains of maps band by band, so that what passes between them stays in one core's cache.

This is what fuses depthwise with pointwise convolutions, a convolution with its pool, the three steps of Winograd, and
attention. None of them is named here: the chains follow from the offsets and from an estimate of the cycles.
A band is a run of rows of the chain's last map, with the rows of each earlier map that those need, halos included.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop, nn, program
from ...dialects.loop import MapAnalysis, MapOp
from ...dialects.program import target_of
from ...errors import InputError
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..costs import estimate
from ..host.forms import TENSORS
from ..kernels.scheduled import stands_alone
from ..kernels.structure import structural_key, type_and_constness
from ..needs import needs
from ..remarks import listener, remark, subject_of
from .band_layouts import Units, lay_out_fixed, units_of
from .band_nesting import Chain, nest
from .batches import batch_symbols
from .register_tiles import Choice, TileModel
from .stages import Stage, stage_of, whole_of

_LONGEST_CHAIN = 8  # maps, counting those that only write padding
_COUNTS_TRIED = 5  # from the first whose bands could fit the cache
_FORCED_GAIN = 1e15  # cycles, which no cost outweighs
_LARGE_SIZE = 1024  # at which a unit of a chain of open size must still fit the cache
_FEWEST_ROWS = 24  # of a product in a band of open size, so that its other operand is used often enough


@needs(TENSORS)
@dataclass(frozen=True)
class FuseBands(ModulePass):
    """Nests each chain's maps in one map over bands, with the tensors between them as its local memory.

    `bands` forces that many for each thread, and the longest chains that are legal.

        %h = loop.map (i0 < 56, …) { … }
        %y = loop.map (i0 < 56, …) { … }

    becomes

        %y = loop.map (b0 < 4) {
          %h = loop.local
          loop.map (i0 < 16, …) { … }
          loop.map (i3 < 14, …) { … }
        }
    """

    name = "fuse-bands"
    bands: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.bands is not None and self.bands < 1:
            raise InputError(f"{self.name} cannot make {self.bands} bands", "choose at least 1")
        main, target = program.main_function(op), target_of(op)
        planner = _Planner(target.machine_as(Cpu, self.name), target.threads, batch_symbols(main), self.bands)
        for run in list(_runs(main.body.block)):
            chains = planner.best_chains(run := planner.gathered(run))
            if listener():
                planner.explain(run, chains)
            for chain in chains:
                nest(chain)


def _runs(block: Block) -> Iterator[list[MapOp]]:
    """Maps with nothing between them that a map could not be moved past."""
    run: list[MapOp] = []
    for op in block.ops:
        if isinstance(op, MapOp) and op.initial is None and not stands_alone(op) and not loop.stages_of(op):
            run.append(op)
        elif not isinstance(op, nn.ConstantOp | nn.CheckOp | loop.JoinOp):
            yield run
            run = []
            for region in op.regions if isinstance(op, nn.ControlOp | loop.LayersOp) else ():
                yield from _runs(region.block)


class _Form(NamedTuple):
    first: MapOp  # of all the maps that do the same
    tensors: list[SSAValue]  # that this one reads, and then those that it writes


class _Planner:
    def __init__(self, cpu: Cpu, threads: int, batches: Iterable[str], forced: int | None) -> None:
        self.cpu, self.costs, self.threads, self.forced = cpu, cpu.costs, threads, forced
        self.batches = dict.fromkeys(batches, 1)
        self.analysis = cache(MapAnalysis)
        self.alike: dict[Hashable, tuple[MapOp, ...]] = {}
        self.form, self.chain = cache(self._form), cache(self._chain)
        best = cache(lambda kernel: TileModel(self.analysis(kernel), cpu).best())
        self.choice: Callable[[MapOp], Choice] = lambda kernel: best(self.form(kernel).first)
        self.stage = cache(lambda kernel, items: stage_of(self.analysis(kernel), items))
        self.captured = cache(loop.captured)
        self.inputs = cache(lambda kernel: {whole_of(value) for value in self.captured(kernel)})
        self.outputs = cache(lambda kernel: [whole_of(result) for result in kernel.results])
        self.cycles = cache(self._cycles)
        self.users = cache(self._users)

    def gathered(self, run: list[MapOp]) -> list[MapOp]:
        """Moves each map next to its only reader, past maps that have no part in it, unless that keeps more alive."""
        waiting, order = dict.fromkeys(run), list[MapOp]()
        while waiting:
            order.append(reader := waiting.popitem()[0])
            own = [t for t in self.captured(reader) if t.owner in waiting and self.users(t) == {t.owner, reader}]
            tensor = max(own, key=self._bytes, default=None)
            if tensor is None or not isinstance(writer := tensor.owner, MapOp) or len(writer.results) > 1:
                continue
            sources = [source for source in self.inputs(writer) if not loop.is_constant(source)]
            if writer is not next(reversed(waiting)) and self._bytes(tensor) >= sum(map(self._bytes, sources)):
                waiting[writer] = waiting.pop(writer)
                writer.detach()
                Rewriter.insert_op(writer, InsertPoint.before(reader))
        return order[::-1]

    def best_chains(self, run: list[MapOp]) -> list[Chain]:
        best: list[tuple[float, list[tuple[MapOp, ...]]]] = [(0, [])]
        for end in range(1, len(run) + 1):
            best.append(best[-1])
            overhead = 0.0  # of the last chain that was tried; one that starts earlier has all of its halos too
            for start in range(end - 2, max(end - _LONGEST_CHAIN, 0) - 1, -1):
                inner = self._inner_tensors(maps := tuple(run[start:end]))
                if not inner or best[start][0] + (saved := self._saving(maps, inner)) - overhead <= best[end][0]:
                    continue
                if (chain := self._chain_like(maps, inner)) is None:
                    continue
                overhead = saved - chain.gain if chain.units is None and not self.forced else 0.0
                if best[start][0] + chain.gain > best[end][0]:
                    best[end] = best[start][0] + chain.gain, [*best[start][1], maps]
        return [chain for maps in best[-1][1] if (chain := self.chain(maps))]

    def _chain_like(self, maps: tuple[MapOp, ...], inner: list[SSAValue]) -> Chain | None:
        """That of the first maps that do the same and are wired alike, as in an earlier layer."""
        numbers: dict[SSAValue, int] = {}
        wiring = [numbers.setdefault(tensor, len(numbers)) for kernel in maps for tensor in self.form(kernel).tensors]
        key = *(self.form(kernel).first for kernel in maps), *wiring, *map(numbers.get, inner)
        return self.chain(self.alike.setdefault(key, maps))

    def _form(self, kernel: MapOp) -> _Form:
        key, outer = structural_key(kernel, type_and_constness)
        return _Form(self.alike.setdefault(key, (kernel,))[0], [*map(whole_of, outer), *self.outputs(kernel)])

    def explain(self, run: list[MapOp], chains: list[Chain]) -> None:
        chain_of = {stage.analysis.kernel: chain for chain in chains for stage in chain.stages}
        for chain in chains:
            first, *_, last = (stage.analysis.kernel for stage in chain.stages)
            gain = "as forced" if self.forced else f"which saves about {chain.gain:,.0f} cycles"
            remark(last, f"runs in {chain.items * chain.bands} bands with the maps from {subject_of(first)} on, {gain}")
        for writer, reader in pairwise(run):
            passed = self.inputs(reader).intersection(self.outputs(writer))
            if passed and (writer not in chain_of or chain_of[writer] is not chain_of.get(reader)):
                is_shared = any(
                    len(self.users(tensor) - {writer, reader}) > len(self._parts(tensor)) - 1 for tensor in passed
                )
                why = (
                    "what passes between them has other users"
                    if is_shared
                    else "no way to cut them saves more than it costs"
                )
                remark(reader, f"not in bands with {subject_of(writer)}: {why}")

    @staticmethod
    def _parts(tensor: SSAValue) -> Sequence[SSAValue]:
        return tensor.owner.parts if isinstance(tensor.owner, loop.JoinOp) else [tensor]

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

    def _inner_tensors(self, maps: Sequence[MapOp]) -> list[SSAValue]:
        """Those that pass between the maps, or none if the maps are no chain."""
        read = {tensor for kernel in maps for tensor in self.inputs(kernel)}
        inner = {tensor: None for kernel in maps for tensor in self.outputs(kernel) if tensor in read}
        *earlier, last = [not inner.keys().isdisjoint(self.outputs(kernel)) for kernel in maps]
        is_chain = all(earlier) and not last and all(self.users(tensor) <= set(maps) for tensor in inner)
        return list(inner) if is_chain else []

    def _saving(self, maps: Sequence[MapOp], inner: list[SSAValue]) -> float:
        """In cycles, before what the bands cost."""
        barriers = (len(maps) - 1) * self.costs.barrier * (self.threads > 1)
        forced = (len(maps) - 1) * _FORCED_GAIN * bool(self.forced)
        return barriers + sum(map(self._spill_cycles, inner)) / self.threads + forced

    def _chain(self, maps: Sequence[MapOp]) -> Chain | None:
        saved = self._saving(maps, inner := self._inner_tensors(maps))
        work = sum(map(self.cycles, maps)) / self.threads
        if saved <= self.costs.least_gain * work:
            return None
        open_ways = []
        for items, stages in self._ways(maps, inner):
            if not all(stage.is_fixed(inner) for stage in stages):
                open_ways.append((items, stages))
            elif options := [(cost, bands) for bands, cost in self._costs(stages, items, inner)]:
                return Chain(work + saved - min(options)[0], stages, items, inner, min(options)[1])
        for items, stages in open_ways:
            if (units := units_of(stages, inner)) and self._suits(units):
                return self._open_chain(saved, stages, items, units)
        return None

    def _ways(self, maps: Sequence[MapOp], inner: list[SSAValue]) -> Iterator[tuple[Size, list[Stage]]]:
        """With none, one or two leading axes as the items."""
        shape = nn.shape_of(inner[-1])
        for items in dict.fromkeys(sizes.product(shape[:axes]) for axes in range(max(1, min(3, len(shape) - 1)))):
            stages = [stage for kernel in maps if (stage := self.stage(kernel, items))]
            footprints = [r for s in stages for table in (s.reads, s.writes) for t, r in table.items() if t in inner]
            if len(stages) == len(maps) and all(footprints):
                yield items, stages

    def _likely(self, size: Size) -> int:
        return size if isinstance(size, int) else estimate(sizes.substitute(size, self.batches))

    def _bytes(self, tensor: SSAValue, count: Size | None = None) -> int:
        kind = nn.type_of(tensor)
        return self._likely(kind.count if count is None else count) * kind.dtype.itemsize

    def _cycles(self, kernel: MapOp) -> float:
        return self.choice(kernel).cycles * self._likely(kernel.trips) * self.costs.slowdown

    def _spill_cycles(self, tensor: SSAValue) -> float:
        """A tensor of open size may be of any size, so some of the cost always counts."""
        least = 0.0 if sizes.is_static(nn.shape_of(tensor)) else self.costs.least_open_spill
        share, start = self._bytes(tensor) / self.threads / self.cpu.l2_bytes, self.costs.spill_start
        spilled = min(1.0, max(least, (share - start) / (self.costs.band_share - start)))
        return (
            self._bytes(tensor) * self.costs.spill_per_byte * spilled
            + max(self._bytes(tensor) - self.cpu.shared_cache_bytes, 0) * self.costs.memory_per_byte
        )

    def _costs(self, stages: Sequence[Stage], items: Size, inner: Sequence[SSAValue]) -> Iterator[tuple[int, float]]:
        count, l2, weights = max(self._likely(items), 1), self.cpu.l2_bytes, _weight_bytes(stages)
        fewest = sum(map(self._bytes, inner)) / count / (self.costs.band_share * l2)
        step = self.threads // math.gcd(self.threads, count)
        counts = (
            [self.forced] if self.forced else islice((n for n in _band_counts() if step * n >= fewest), _COUNTS_TRIED)
        )
        before = math.inf
        for bands in (step * n for n in counts):
            layout = lay_out_fixed(stages, inner, bands, 0)
            held = 0 if layout is None else sum(self._bytes(tensor, span.count) for tensor, span in layout.kept.items())
            if layout is None or held > self.costs.band_share * l2:
                continue
            cycles = 0.0
            for stage, span in zip(stages, layout.steps):
                share, rows = sizes.fixed(span.count) / sizes.fixed(stage.steps) / count, self._rows_in_step(stage)
                waste = 1 if rows is None else 1 + self.costs.wasted_rows / max(self._likely(rows * span.count), 1)
                cycles += self.cycles(stage.analysis.kernel) * share * waste + self.costs.stage_start
            if is_crowded := held + weights > self.costs.crowded_l2_share * l2:
                refetched = 1 - self.threads / (bands * count) / 2  # a thread's first band would fetch them anyway
                cycles += (
                    weights * self.costs.refetch_per_byte * refetched
                    + held * self.costs.spill_per_byte * self.costs.crowded_share
                )
            cycles *= math.ceil(bands * count / self.threads)
            if cycles > before and not is_crowded:  # still more bands would only add halos
                return
            yield bands, (before := cycles)

    def _rows_in_step(self, stage: Stage) -> Size | None:
        """How many rows of register tiles a step has, if bands cut through those tiles."""
        tiles, extents = self.choice(stage.analysis.kernel).tiles, dict(stage.analysis.kernel.axes)
        within = [extents[variable] for variable in tiles.row_axes if str(variable) not in stage.bindings]
        return sizes.product(within) if tiles.rows > 1 and len(within) < len(tiles.row_axes) else None

    def _suits(self, units: Units) -> bool:
        is_small = estimate(sizes.substitute(_unit_bytes(units), self.batches), _LARGE_SIZE) <= self.cpu.l2_bytes
        return is_small and self._likely(units.count) > 1

    def _open_chain(self, saved: float, stages: list[Stage], items: Size, units: Units) -> Chain | None:
        """The number of bands is left to the run, so the gain is that at likely sizes."""
        l2, weights = self.cpu.l2_bytes, _weight_bytes(stages)
        if weights > l2:  # for few rows, the threads must share them out
            return None
        fewest = 1
        for stage, steps in zip(stages, units.steps):
            tile, rows = self.choice(stage.analysis.kernel).tiles.rows, self._rows_in_step(stage)
            if isinstance(rows, int) and isinstance(steps, int):
                fewest = math.lcm(fewest, tile // math.gcd(tile, rows * steps))
        units = units.grouped(fewest if fewest <= _FEWEST_ROWS else 1)
        step = self.threads // math.gcd(self.threads, sizes.content(items))
        rounds = units.count * _unit_bytes(units) // (int(self.costs.open_band_share * l2) * step)
        if fewest > 1:
            rounds = sizes.minimum(rounds, units.count // (math.ceil(_FEWEST_ROWS / fewest) * step))
        bands = sizes.minimum(step * (self.forced or rounds + 1), units.count)
        turns = math.ceil(self._likely(items * bands) / self.threads)
        uneven = (self.threads - 1) / (2 * max(self._likely(items * units.count), 1))
        work = sum(self.cycles(stage.analysis.kernel) for stage in stages) / self.threads
        refetched = weights if weights > self.costs.resident_weights_share * l2 else 0
        cost = work * uneven + turns * (len(stages) * self.costs.stage_start + refetched * self.costs.refetch_per_byte)
        return Chain(saved - cost, stages, items, list(units.elements), bands, units)


def _band_counts() -> Iterator[int]:
    """For each thread: 1 to 8, and then four to each doubling, with no end. A large picture takes thousands."""
    count = 1
    while True:
        yield count
        count += 1 << max(count.bit_length() - 3, 0)


def _weight_bytes(stages: Sequence[Stage]) -> int:
    accesses = (access for stage in stages for access in stage.analysis.accesses)
    return sum({a.op.tensor: a.constant.nbytes for a in accesses if a.constant is not None}.values())


def _unit_bytes(units: Units) -> Size:
    return sizes.total(count * nn.type_of(tensor).dtype.itemsize for tensor, count in units.elements.items())
