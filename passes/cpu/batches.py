"""Runs a large batch a few items at a time, so that the tensors between layers stay in the cache."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import loop, nn, program
from ...dialects.attributes import Param, TensorType
from ...dialects.loop import MapAnalysis, MapBuilder, MapOp, expressions_of
from ...dialects.program import target_of
from ...errors import InputError
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors import dtypes
from ..costs import estimate
from ..host.batch_groups import GROUP_KEY, group_of
from ..host.forms import TENSORS
from ..interface import substitute_sizes
from ..kernels.scheduled import stands_alone
from ..needs import needs
from ..remarks import remark, subject_of
from .stages import ITEM, STEP

_MOST_COPIED = 1 / 8  # of the bytes that a run writes; what it hands on is copied out of each group


@needs(TENSORS)
@dataclass(frozen=True)
class SplitBatches(ModulePass):
    """Loops over groups of an open batch, around maps that keep its items apart. The groups' size suits the cache.

    `items` forces that size, and a loop wherever one is legal.

        %h = loop.map (i0 < n, …) { … }
        %y = loop.map (i0 < n, …) { … }

    becomes

        %y = nn.loop … <trips=(n + 3) // 4> {
          %h = loop.map (i0 < group, …) { … }
          %part = loop.map (i0 < group, …) { … }
          …
        }
    """

    name = "split-batches"
    items: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.items is not None and self.items < 1:
            raise InputError(f"{self.name} cannot take {self.items} items at a time", "choose at least 1")
        main, target = program.main_function(op), target_of(op)
        if not (batches := _input_batches(main)):
            return
        room = target.threads * target.machine_as(Cpu, self.name).l2_bytes
        graph = nn.Graph.before(program.returned(main))  # one for all, since it has to learn which symbols are taken
        for batch in map(sizes.symbol, batches):
            for members in list(_runs(main.body.block, batch)):
                run = _Run(_with_whole_joins(members), batch)
                if (self.items or run.is_worth_splitting()) and run.can_be_split():
                    items = self.items or run.items_for(room)
                    remark(members[-1], f"takes {batch} in groups of {items}, from {subject_of(members[0])} on")
                    run.split(graph, items)


def batch_symbols(main: FuncOp) -> list[str]:
    """The sizes that count the items of a batch, or of a group of them."""
    return [*_input_batches(main), *(str(group[0]) for op in main.body.ops if (group := group_of(op)))]


def _input_batches(main: FuncOp) -> list[str]:
    return sorted(sizes.symbols_of([nn.shape_of(x)[:1] for x in main.args if len(nn.shape_of(x)) > 1]))


def _share(size: Size, batch: Expr) -> Size:
    """What each item has of a size, or 0 unless they all have the same whatever their number."""
    share, rest = sizes.split_multiples(size, batch)
    return share if rest == 0 and str(batch) not in sizes.symbols_of(share) else 0


def _keeps_items_apart(kernel: MapOp, batch: Expr) -> bool:
    """Whether each item does the same as the others, on its own part of each tensor that has the batch."""
    along = next((axis for axis in kernel.axes if _share(axis[1], batch) != 0), None)
    if along is None or kernel.initial is not None or not kernel.results or stands_alone(kernel):
        return False
    if any(_share(nn.type_of(result).count, batch) == 0 for result in kernel.results):
        return False
    analysis, steps = MapAnalysis(kernel), _share(along[1], batch)
    ranges = analysis.ranges
    ranges.add(ITEM, batch)
    ranges.add(STEP, steps)
    seen = lambda size: ranges.simplify(sizes.substitute(size, {str(along[0]): ITEM * steps + STEP}))
    alike: list[object] = [axis for axis in kernel.axes if axis != along]
    for op in analysis.ops:
        if isinstance(op, MapOp):
            return False
        if not isinstance(op, loop.AccessOp):
            alike += [*map(seen, expressions_of(op)), nn.shape_of(op.result) if isinstance(op, loop.LocalOp) else ()]
    for access in analysis.accesses:
        count = nn.type_of(access.op.tensor).count
        if (share := _share(count, batch)) == 0:
            alike += [seen(access.offset), count]
            continue
        alike.append(within := seen(access.offset) - ITEM * share)
        # An access that every item makes stays within its item, or else the first or last would leave the tensor.
        if access.looked_up or analysis.has_data_control:
            found = ranges.bounds(within)
            if found is None or not (sizes.at_most(0, found[0]) and sizes.at_most(found[1] + 1, share)):
                return False
    return sizes.symbols_of(alike).isdisjoint([str(ITEM), str(batch)])


def _can_join(op: Operation, run: Container[Operation | Block], batch: Expr) -> bool:
    if isinstance(op, loop.JoinOp | loop.ViewOp):
        return all(x.owner in run and nn.type_of(x).count == op.result.type.count for x in op.operands)
    if not isinstance(op, loop.LayersOp):
        return isinstance(op, MapOp) and _keeps_items_apart(op, batch)
    block, ends = op.body.block, nn.yielded(op.body).operands
    inside = {block, *block.ops}
    work = [inner for inner in block.ops if not isinstance(inner, nn.ConstantOp | nn.YieldOp)]
    has_items = all(x.owner in work and _share(nn.type_of(x).count, batch) != 0 for x in ends)
    is_fixed = all(map(loop.is_constant, block.args[op.carried :]))
    return has_items and is_fixed and all(_can_join(inner, inside, batch) for inner in work)


def _runs(block: Block, batch: Expr) -> Iterator[list[Operation]]:
    """Ops that can all wait until the last of them, as nothing else in between needs their results."""
    run: dict[Operation, None] = {}
    for op in block.ops:
        if _can_join(op, run, batch):
            run[op] = None
        elif run and any(value.owner in run for value in loop.captured(op)):
            yield list(run)
            run = {}


def _with_whole_joins(run: list[Operation]) -> list[Operation]:
    """Cut short before any map that writes a part of a tensor which is joined later."""
    inside = set(run)
    for at, op in enumerate(run):
        users = {use.operation for result in op.results for use in result.uses}
        if any(isinstance(user, loop.JoinOp) for user in users - inside):
            return _with_whole_joins(run[:at])
    return run


def _has_gaps(tensor: SSAValue) -> bool:
    """Whether its map leaves elements unwritten, as between rows that are aligned. Such a tensor cannot be copied."""
    tensor = loop.source_of(tensor)
    if not isinstance(kernel := tensor.owner, MapOp):
        return False
    analysis, own = MapAnalysis(kernel), kernel.body.block.args[kernel.results.index(tensor)]
    writes = sizes.total(analysis.trips(a.op) for a in analysis.accesses if a.is_write and a.op.tensor is own)
    return not sizes.at_most(nn.type_of(tensor).count, kernel.trips * writes)


def _times_run(op: Operation) -> int:
    return around.count if isinstance(around := op.parent_op(), loop.LayersOp) else 1


class _Run:
    def __init__(self, members: Sequence[Operation], batch: Expr) -> None:
        self.members, self.batch = members, batch
        layers = [op for op in members if isinstance(op, loop.LayersOp)]
        ops = [*members, *(inner for op in layers for inner in op.body.ops if not isinstance(inner, nn.ConstantOp))]
        self.inside, self.maps = {*ops, *(op.body.block for op in layers)}, [op for op in ops if isinstance(op, MapOp)]
        self.handed_on = [x for op in members for x in op.results if any(map(self._is_outside, x.uses))]
        self.sources = {x: None for op in self.maps for x in loop.captured(op) if x.owner not in self.inside}
        made = [x for op in ops if isinstance(op, MapOp | loop.JoinOp) for x in op.results]
        whole = [x for x in made if not any(isinstance(use.operation, loop.JoinOp) for use in x.uses)]
        self.written = sizes.total(self._bytes([x]) * _times_run(x.op) for x in whole)

    def _is_outside(self, use: Use) -> bool:
        return (loop.map_of(use.operation) or use.operation) not in self.inside

    def _share(self, tensor: SSAValue) -> Size:
        return _share(nn.type_of(tensor).count, self.batch)

    def _bytes(self, tensors: Sequence[SSAValue]) -> Size:
        """Of one item."""
        return sizes.total(self._share(tensor) * nn.type_of(tensor).dtype.itemsize for tensor in tensors)

    def is_worth_splitting(self) -> bool:
        return estimate(self._bytes(self.handed_on)) <= _MOST_COPIED * estimate(self.written)

    def can_be_split(self) -> bool:
        return estimate(self._bytes(self.handed_on)) > 0 and not any(map(_has_gaps, self.handed_on))

    def items_for(self, room: int) -> Size:
        """A group fills that many bytes. It is larger if it would else fetch more bytes of weights than it writes."""
        peak = max((self._bytes([*loop.captured(op), *op.results]) for op in self.maps), key=estimate)
        read_whole = {x for op in self.maps if not loop.looked_up_in(op) for x in loop.captured(op)}
        weights = sum(held.nbytes for x in read_whole for held in loop.weights_of(x))
        return sizes.maximum(room // sizes.maximum(peak, 1), weights // sizes.maximum(self.written, 1)) + 1

    def split(self, graph: nn.Graph, most_items: Size) -> None:
        graph.builder.insertion_point, graph.location = InsertPoint.after(self.members[-1]), self.members[0].location
        trips = sizes.ceildiv(self.batch, most_items)
        counter, first, items = (graph.fresh_symbol(hint) for hint in ("trip", "first", "group"))
        types = [value.type for value in self.handed_on]
        unwritten, goes_on = graph.insert(MapBuilder([0], types).finish()), graph.constant(True, dtypes.BOOL).ssa
        body = Block(arg_types=types)
        around = nn.LoopOp.make([goes_on, *unwritten.results], types, [Region(body)], counter=counter, trips=trips)
        around.attributes[GROUP_KEY] = Param((items, self.batch))
        graph.insert(around)
        for part, whole in zip(self.handed_on, around.results):
            part.replace_uses_with_if(whole, self._is_outside)
        with graph.inside(body):
            _bind(graph, first, counter * self.batch // sizes.maximum(trips, 1))
            _bind(graph, items, (counter + 1) * self.batch // sizes.maximum(trips, 1) - first)
            places = [(value.op, value.index) for value in self.handed_on]
            for op in self.members:
                for at in range(op.carried if isinstance(op, loop.LayersOp) else 0):
                    if (whole := op.operands[at]).owner not in self.inside:
                        op.operands[at] = self._group_of(graph, whole, first, items)
                self._move(op, first, items)
                body.add_op(op)
            state = [
                _copy_into(graph, whole, op.results[at], first * self._share(whole))
                for whole, (op, at) in zip(body.args, places)
            ]
            graph.insert(nn.YieldOp.make([goes_on, *state]))

    def _group_of(self, graph: nn.Graph, whole: SSAValue, first: Expr, items: Expr) -> SSAValue:
        kind = nn.type_of(whole).with_shape(sizes.substitute(nn.shape_of(whole), {str(self.batch): items}))
        body = MapBuilder([kind.count], [kind])
        body.write(body.outputs[0], body.point, body.read(whole, [first * self._share(whole) + body.point[0]]))
        return graph.insert(body.finish()).results[0]

    def _move(self, op: Operation, first: Expr, items: Expr) -> None:
        """From the whole batch to `items` of it, which start at `first` in the tensors from outside."""
        op.detach()
        substitute_sizes(op, {str(self.batch): items})
        for read in op.walk():
            if isinstance(read, loop.ReadOp) and read.tensor in self.sources and self._share(read.tensor) != 0:
                read.index, read.shape = (read.offset + first * self._share(read.tensor),), None


def _bind(graph: nn.Graph, symbol: Expr, value: Size) -> None:
    body = MapBuilder([], [TensorType.of(dtypes.I64)])
    body.write(body.outputs[0], [0], body.index(value))
    graph.insert(nn.BindSizeOp.make(graph.insert(body.finish()).results, symbol=symbol))


def _copy_into(graph: nn.Graph, whole: SSAValue, part: SSAValue, start: Size) -> SSAValue:
    body = MapBuilder([nn.type_of(part).count], [whole.type])
    body.write(body.outputs[0], [start + body.point[0]], body.read(part, body.point))
    return graph.insert(body.finish(whole)).results[0]
