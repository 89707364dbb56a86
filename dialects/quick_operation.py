"""xDSL's `Operation`, in less time. Making ops and reading their operands is most of what a compilation does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Self

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Block, Operation, OpOperands, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import IRDLOperation

from .attributes import PlainChecks

_NOWHERE = UnknownLoc()
_set_operands: Any = Operation.operands.fset


class _Operands(list[SSAValue]):
    """What xDSL's `OpOperands` shows of an op, as a list, so that going through it makes no call into Python."""

    __slots__ = ("op",)
    op: Operation

    def __getitem__(self, position: Any) -> Any:
        found = list.__getitem__(self, position)
        return SSAValues(found) if type(position) is slice else found

    def __setitem__(self, position: Any, value: Any) -> None:
        OpOperands(self.op)[position] = value
        super().__setitem__(position, value)

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Operands, (), (self.op, list(self))

    def __setstate__(self, state: tuple[Operation, list[SSAValue]]) -> None:
        self.op = state[0]
        super().extend(state[1])

    def _refuse(*arguments: Any, **options: Any) -> Any:
        raise TypeError("to add, remove or reorder operands, assign to `op.operands`")

    append = extend = insert = pop = remove = clear = sort = reverse = __delitem__ = __iadd__ = __imul__ = _refuse


class _Result(OpResult):
    __hash__, __eq__ = object.__hash__, object.__eq__  # pyright: ignore[reportAssignmentType]
    owner = property(attrgetter("op"))  # pyright: ignore[reportAssignmentType]
    type: Any = None  # a plain attribute, which xDSL never changes: a value of another type is a new value

    def __init__(self, kind: Attribute, op: Operation, index: int) -> None:
        OpResult.__init__(self, kind, op, index)
        self.type = kind


class QuickOperation(IRDLOperation, metaclass=PlainChecks):
    __hash__, __eq__ = object.__hash__, object.__eq__  # pyright: ignore[reportAssignmentType]

    def _replace_operands(self, new: Sequence[SSAValue]) -> None:
        if (shown := getattr(self, "_operand_list", None)) is None:
            shown = self._operand_list = _Operands(new)
            shown.op = self
        else:
            list.__setitem__(shown, slice(None), new)
        _set_operands(self, shown)

    operands: Any = property(attrgetter("_operand_list"), _replace_operands)

    def assemble(
        self,
        operands: Sequence[SSAValue],
        result_types: Sequence[Attribute],
        properties: dict[str, Attribute],
        regions: Sequence[Region] = (),
    ) -> Self:
        """Takes the place of `Operation.__init__`, for an op with no successors. It keeps `properties` as it is."""
        shown = self._operand_list = _Operands(operands)
        shown.op = self
        if shown:
            _set_operands(self, shown)
        if len(result_types) == 1:
            self.results = SSAValues((_Result(result_types[0], self, 0),))
        else:
            self.results = SSAValues([_Result(kind, self, index) for index, kind in enumerate(result_types)])
        self.properties, self.attributes, self.location, self.regions, self.parent = properties, {}, _NOWHERE, (), None
        for region in regions:
            self.add_region(region)
        return self

    def clone_without_regions(
        self,
        value_mapper: dict[SSAValue, SSAValue] | None = None,
        block_mapper: dict[Block, Block] | None = None,
        *,
        clone_name_hints: bool = True,
        clone_operands: bool = True,
    ) -> Self:
        copies = {} if value_mapper is None else value_mapper
        operands = [copies.get(operand) or operand for operand in self.operands] if clone_operands else ()
        types, regions = [result.type for result in self.results], [Region() for _ in self.regions]
        copy = type(self).__new__(type(self)).assemble(operands, types, self.properties.copy(), regions)
        copy.attributes, copy.location = self.attributes.copy(), self.location
        for old, new in zip(self.results, copy.results):
            copies[old] = new
            if clone_name_hints and old.name_hint is not None:
                new.name_hint = old.name_hint
        return copy

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        if not self.regions:
            return iter((self,))
        return super().walk(reverse=reverse, region_first=region_first) if reverse or region_first else walk(self)


def walk(root: Operation) -> Iterator[Operation]:
    """In the order of xDSL's `walk`, but with one generator and not three for each level of nesting."""
    yield root
    waiting = _first_ops(root)
    while waiting:
        op = waiting.pop()
        while op is not None:
            following = op._next_op
            yield op
            if op.regions:
                waiting += [following, *_first_ops(op)]
                break
            op = following


def _first_ops(op: Operation) -> list[Operation | None]:
    """Of each of its blocks, last block first."""
    firsts = []
    for region in op.regions:
        block = region.first_block
        while block is not None:
            firsts.append(block.first_op)
            block = block.next_block
    return firsts[::-1]


def ops_in(block: Block) -> list[Operation]:
    """`list(block.ops)` goes through the block twice, once to count."""
    found, op = [], block.first_op
    while op is not None:
        found.append(op)
        op = op._next_op
    return found
