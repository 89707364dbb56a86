"""Gives tensors buffers: allocated before their first write, and freed after their last use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import host, loop, nn, program
from ...dialects.attributes import ShapedType
from ...symbolic import sizes
from ..loops.legality import ALL_IN_MAPS
from ..needs import is_checking, needs, require
from .forms import BUFFERS, OBEYED, has_buffers
from .outlining import layers_as_launches
from .overwrites import Overwrites


@needs(ALL_IN_MAPS, OBEYED)
class AssignBuffers(ModulePass):
    """Afterwards maps have no results: they write into buffers from `host.alloc` and `host.output`.

        %y = loop.map (i0 < 4) : tensor<4xf32> { ^bb0(%out: !nn.tensor<4xf32>): … loop.write %out[i0], %v }

    becomes

        %y = host.alloc : tensor<4xf32>
        loop.map (i0 < 4) { … loop.write %y[i0], %v }
        host.free %y

    A `loop.layers` is unrolled. Its maps become kernels at once, which every layer launches with its own buffers.
    """

    name = "assign-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if is_checking() and has_buffers(op):
            return require(op, "a second assign-buffers", BUFFERS)
        main = program.main_function(op)
        with layers_as_launches(op):
            _Assigner(main.body.block, Overwrites(main), owns_arguments=False, caches=program.caches(main)).run()


class _Assigner:
    """For one block, which frees every buffer that it owns, or else yields it."""

    def __init__(
        self, block: Block, overwrites: Overwrites, owns_arguments: bool, caches: Mapping[int, SSAValue] | None = None
    ) -> None:
        self.block, self.overwrites, self.caches = block, overwrites, caches or {}
        self.extended: dict[SSAValue, SSAValue] = {}  # each cache, once it has the size of its result
        self.rooms: dict[Operation, SSAValue] = {}  # the maps of a branch that write to such a cache
        self.owned: dict[SSAValue, None] = dict.fromkeys(block.args if owns_arguments else ())

    def run(self) -> None:
        for op in list(self.block.ops):
            if isinstance(op, loop.MapOp):
                self._give_buffers(op)
            elif isinstance(op, loop.JoinOp):
                op.result.replace_all_uses_with(op.parts[0])
                self.block.erase_op(op)
            elif isinstance(op, nn.ControlOp):
                if isinstance(op, nn.LoopOp):
                    self._hand_over(op, is_loop=True)
                elif isinstance(op, nn.IfOp):
                    op = self._without_caches(op)
                for region in op.regions:
                    (inner := _Assigner(region.block, self.overwrites, owns_arguments=True)).rooms = self.rooms
                    inner.run()
                self.owned |= dict.fromkeys(op.results)
            elif isinstance(op, nn.YieldOp):
                self._hand_over(op, is_loop=isinstance(op.parent_op(), nn.LoopOp))
            elif isinstance(op, ReturnOp):
                self._return(op)
        last_uses = {loop.source_of(value): op for op in self.block.ops for value in loop.captured(op)}
        for buffer in self.owned:
            free = host.FreeOp.make([buffer])
            last = last_uses.get(buffer, buffer.owner)
            if isinstance(last, Block):
                self.block.insert_op_before(free, next(iter(self.block.ops)))
            else:
                self.block.insert_op_after(free, last)

    def _insert(self, op: Operation, before: Operation) -> Operation:
        op.location = before.location
        self.block.insert_op_before(op, before)
        return op

    def _allocate(self, kind: ShapedType, before: Operation) -> SSAValue:
        buffer = self._insert(host.AllocOp.make((), [kind]), before).results[0]
        self.owned[buffer] = None
        return buffer

    def _seen_as(self, buffer: SSAValue, kind: nn.TensorType, before: Operation) -> SSAValue:
        return buffer if buffer.type == kind else self._insert(loop.ViewOp.make([buffer], [kind]), before).results[0]

    def _give_buffers(self, kernel: loop.MapOp) -> None:
        body = kernel.body.block
        for position, (result, argument) in enumerate(list(zip(kernel.outputs, body.args))):
            join = next((use.operation for use in result.uses if isinstance(use.operation, loop.JoinOp)), None)
            placed = [part for part in join.operands if isinstance(part.owner, host.AllocOp)] if join else []
            if placed:
                buffer = placed[0]
            elif position == 0 and kernel.initial is not None:
                buffer = self.rooms.get(kernel) or self._starting_with(kernel.initial, result.type, kernel)
                if isinstance(buffer.owner, host.ExtendOp) and loop.source_of(kernel.initial) is not buffer:
                    self._save(buffer.owner, kernel)
            else:
                buffer = self._allocate(result.type, kernel)
            result.replace_all_uses_with(buffer)
            argument.replace_all_uses_with(buffer)
            body.erase_arg(argument)
        new = loop.MapOp.make((), (), [kernel.detach_region(kernel.body)], **kernel.parameters)
        new.attributes = kernel.attributes
        self._insert(new, kernel)
        self.block.erase_op(kernel)

    def _starting_with(self, initial: SSAValue, kind: nn.TensorType, kernel: loop.MapOp) -> SSAValue:
        source = loop.source_of(initial)
        is_room = (source in self.extended.values() and source.type == kind) or self._has_room(source, kind)
        if is_room and self._is_last_use(source, kernel) and self._is_returned(kernel.results[0], source):
            return source if source in self.extended.values() else self._extend(source, kind, kernel)
        if source in self.owned and self._is_last_use(source, kernel):
            if nn.type_of(initial).count == kind.count:
                return self._seen_as(source, kind, kernel)
            del self.owned[source]
            grown = self._insert(host.GrowOp.make([source], [kind]), kernel).results[0]
            self.owned[grown] = None
            return grown
        buffer = self._allocate(kind, kernel)
        self._insert(host.CopyOp.make([initial, buffer]), kernel)
        return buffer

    def _has_room(self, value: SSAValue, kind: Attribute) -> bool:
        """Whether it is a cache, and that is the type of its result."""
        end = self.block.last_op
        assert end is not None
        return any(value is cache and end.operands[at].type == kind for at, cache in self.caches.items())

    def _without_caches(self, op: nn.IfOp) -> nn.IfOp:
        """A cache that both branches extend gets its room before them, and they have no need to yield it."""
        ends, kept = [nn.yielded(region) for region in op.regions], list[int]()
        for at, result in enumerate(op.results):
            chains = [_changes_in_place(end.operands[at], end.parent) for end in ends]
            cache = chains[0][-1].initial if all(chains) else None
            is_cache = cache is not None and self._has_room(cache, result.type) and self._is_returned(result, cache)
            is_alike = all(kernel.results[0].type == result.type for chain in chains for kernel in chain)
            if not (cache and is_cache and is_alike and set(_users(cache)) == {chain[-1] for chain in chains}):
                kept.append(at)
                continue
            result.replace_all_uses_with(room := self._extend(cache, nn.type_of(result), op))
            self.rooms |= {kernel: room for chain in chains for kernel in chain}
        if len(kept) == len(op.results):
            return op
        for end in ends:
            end.operands = [end.operands[at] for at in kept]
        regions = [op.detach_region(region) for region in op.regions]
        new = nn.IfOp.make(op.operands, [op.result_types[at] for at in kept], regions, **op.parameters)
        for at, result in zip(kept, self._insert(new, op).results):
            op.results[at].replace_all_uses_with(result)
        self.block.erase_op(op)
        return new

    def _is_returned(self, value: SSAValue, memory: SSAValue) -> bool:
        """Whether the value, perhaps as later maps change it, is the result of the cache in this memory."""
        while isinstance(user := value.get_user_of_unique_use(), loop.MapOp) and user.initial is value:
            value = user.results[0]
        positions = [use.index for use in value.uses if isinstance(use.operation, ReturnOp)]
        return any(memory in (cache, self.extended.get(cache)) for at, cache in self.caches.items() if at in positions)

    def _extend(self, cache: SSAValue, kind: ShapedType, before: Operation) -> SSAValue:
        self.extended[cache] = self._insert(host.ExtendOp.make([cache], [kind]), before).results[0]
        return self.extended[cache]

    def _save(self, extension: host.ExtendOp, writer: Operation) -> None:
        if (first := self.overwrites.first_row(extension.buffer, writer)) is not None:
            self._insert(host.SaveOp.make([extension.result], first=first), writer)

    def _is_last_use(self, buffer: SSAValue, op: Operation) -> bool:
        """Whether nothing but this op's one operand needs the buffer's elements from here on."""
        users = [user for user in _users(buffer) if not isinstance(user, loop.ViewOp)]
        later, following = set(), op
        while following is not None:
            later.add(following)
            following = following.next_op
        return [user for user in users if self.block.find_ancestor_op_in_block(user) in later] == [op]

    def _hand_over(self, op: Operation, is_loop: bool) -> None:
        """Each operand becomes a buffer of its own, which this block no longer frees."""
        for position, value in enumerate(op.operands):
            source = loop.source_of(value)
            if is_loop and position == 0 and isinstance(source.owner, nn.ConstantOp):
                continue
            if source not in self.owned or not (isinstance(op, nn.YieldOp) or self._is_last_use(source, op)):
                op.operands[position] = source = self._allocate(nn.type_of(value), op)
                self._insert(host.CopyOp.make([value, source]), op)
            del self.owned[source]

    def _return(self, op: ReturnOp) -> None:
        """Outputs of fixed size are written where the caller wants them. The others stay alive after the call."""
        for position in range(len(op.operands)):
            value = op.operands[position]  # only now: an earlier output may have replaced the same buffer
            source, kind = loop.source_of(value), nn.type_of(value)
            if position in self.caches:
                continue
            if not sizes.is_static(kind.shape):
                self.owned.pop(source, None)
                continue
            made = source.owner
            if isinstance(made, host.AllocOp) and source in self.owned and sizes.is_static(made.result.type.shape):
                output = self._insert(host.OutputOp.make((), [source.type], position=position), made)
                source.replace_all_uses_with(output.results[0])
                self.block.erase_op(made)
                del self.owned[source]
            else:
                output = self._insert(host.OutputOp.make((), [kind], position=position), op)
                self._insert(host.CopyOp.make([value, output.results[0]]), op)
                op.operands[position] = output.results[0]
        for position, cache in self.caches.items():
            value = op.operands[position]
            if loop.source_of(value) is not self.extended.get(cache):  # as a user's pass may leave it
                op.operands[position] = room = self.extended.get(cache) or self._extend(cache, nn.type_of(value), op)
                assert isinstance(room.owner, host.ExtendOp)
                self._save(room.owner, op)
                self._insert(host.CopyOp.make([value, room]), op)


def _changes_in_place(value: SSAValue, block: Block | None) -> list[loop.MapOp]:
    """The block's maps that lead to the value, last first. Each starts from a tensor that is needed no more."""
    chain: list[loop.MapOp] = []
    while isinstance(kernel := value.owner, loop.MapOp) and kernel.parent is block and kernel.initial is not None:
        if value is not kernel.results[0] or (chain and not value.has_one_use()):
            break
        chain.append(kernel)
        value = kernel.initial
    return chain


def _users(buffer: SSAValue) -> Sequence[Operation]:
    """Through views too."""
    direct = [use.operation for use in buffer.uses]
    return [*direct, *(user for op in direct if isinstance(op, loop.ViewOp) for user in _users(op.result))]
