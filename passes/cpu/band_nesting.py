"""Builds the map over bands that takes the place of a chain of maps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from xdsl.ir import Block, Region, SSAValue

from ...dialects import loop, nn
from ...dialects.loop import Copier, MapBuilder, MapOp, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from .band_layouts import Units, lay_out_fixed
from .stages import ITEM, STEP, Stage, whole_of


class Chain(NamedTuple):
    gain: float  # in cycles
    stages: list[Stage]
    items: Size
    inner: list[SSAValue]  # the tensors that pass between its stages
    bands: Size  # of each item
    units: Units | None = None  # if its sizes are open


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


def nest(chain: Chain) -> None:
    maps = [stage.analysis.kernel for stage in chain.stages]
    results = [result for kernel in maps for result in kernel.results if whole_of(result) not in chain.inner]
    body = MapBuilder([chain.items, chain.bands], [result.type for result in results], prefix="b")
    (item, band), band_axes = body.point, body.map_axes
    if chain.units is None:
        layout = lay_out_fixed(chain.stages, chain.inner, sizes.fixed(chain.bands), band)
    else:
        layout = chain.units.lay_out(chain.stages, chain.bands, band, partial(body.define, "s"))
    assert layout is not None
    homes = {}
    for tensor, span in layout.kept.items():
        kind = nn.type_of(tensor)
        base = body.ranges.simplify(span.start) + item * sizes.split_multiples(kind.count, chain.items)[0]
        homes[tensor] = body.local(kind.dtype, (span.count,)), base
    outputs = dict(zip(results, body.outputs))
    starts = [body.ranges.simplify(span.start) for span in layout.steps]
    if chain.units is None:  # all before the first stage, since one stage may prefetch for a later one
        spare = (stage.steps - span.count for stage, span in zip(chain.stages, layout.steps))
        starts = [body.define("s", start, most + 1) for start, most in zip(starts, spare)]
    for stage, span, start, kernel in zip(chain.stages, layout.steps, starts, maps):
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
            body.known, body.lets, body.map_axes = {}, {}, axes  # a stage shares no value with another
            copier = _StageCopier(body, bindings, tensors)
            copier.homes = homes
            copier.copy_block(kernel.body.block)
        body.add(MapOp.make(regions=[Region(block)], axes=axes, strategy=kernel.strategy, nodes=kernel.nodes))
    body.map_axes = band_axes
    strategies = dict.fromkeys(kernel.strategy for kernel in maps if kernel.strategy not in ("", "border"))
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
    for kernel in maps:
        loop.discard(kernel)
    for op in joins:
        op.detach()
        op.drop_all_references()
    # A join that a map in the middle of the chain completed now has to wait for the whole chain.
    for join in {whole_of(result).owner for result in nested.results}:
        if isinstance(join, loop.JoinOp) and join.is_before_in_block(nested):
            join.detach()
            block.insert_op_after(join, nested)
