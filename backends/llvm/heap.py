"""How much memory a program can need beyond its arena, for callers who provide all of it."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ...dialects import host, nn, program
from ...symbolic import sizes
from ...symbolic.indices import Ranges
from ...symbolic.sizes import Size
from .kernel import Kernel

_ENTRY_BYTES = 24  # before the saved bytes, in journal.ll
_USEFUL_BOUND = 1 << 32  # a loop that stops on its data often states 2⁶³ trips


class _Unbounded(Exception):
    pass


def heap_bytes(module: ModuleOp, kernels: Mapping[str, Kernel]) -> int | None:
    """An upper bound, with one heap block for each value that can hold one. None if it depends on the inputs."""
    try:
        most = _Estimate(kernels).of_block(program.main_function(module).body.block)
    except _Unbounded:
        return None
    return most if most <= _USEFUL_BOUND else None


class _Estimate:
    def __init__(self, kernels: Mapping[str, Kernel]) -> None:
        self.kernels, self.ranges = kernels, Ranges()

    def _most(self, size: Size) -> int:
        found = self.ranges.bounds(size)
        if found is None or not isinstance(found[1], int):
            raise _Unbounded
        return max(found[1], 0)

    def _limit(self, symbol: str, most: int) -> None:
        self.ranges.add(sizes.symbol(symbol), most + 1)

    def _of_value(self, value: SSAValue) -> int:
        """Doubled for an open size: a growing buffer leaves smaller blocks behind, which sum to less than its last."""
        kind = nn.type_of(value)
        most = sizes.product(map(self._most, kind.shape)) * kind.dtype.itemsize
        return self._block_for(most) * (1 if sizes.is_static(kind.shape) else 2)

    def _block_for(self, size: Size) -> int:
        return 1 << (self._most(size) + 127).bit_length()  # as `allocate` in runtime.ll rounds it

    def of_block(self, block: Block) -> int:
        total = 0
        for op in block.ops:
            if isinstance(op, host.GrowOp) or (isinstance(op, host.AllocOp) and op.offset is None):
                total += self._of_value(op.result)
            elif isinstance(op, host.SaveOp):
                total += self._block_for(_ENTRY_BYTES + nn.type_of(op.room).count * nn.type_of(op.room).dtype.itemsize)
            elif isinstance(op, host.LaunchOp):  # the caller's memory serves one thread
                total += sum(2 * self._block_for(size) for size in self.kernels[op.kernel].open_locals.values())
            elif isinstance(op, nn.LoopOp):
                self._limit_state(op)
                total += sum(map(self._of_value, op.body.block.args)) + self.of_block(op.body.block)
            elif isinstance(op, nn.IfOp):
                total += sum(self.of_block(region.block) for region in op.regions)
                arms = [dict(op.bindings(nn.yielded(region).operand_types)) for region in op.regions]
                for symbol in map(str, op.defines):
                    self._limit(symbol, max(self._most(arm[symbol]) for arm in arms))
        return total

    def _limit_state(self, op: nn.LoopOp) -> None:
        """A size is bounded if each trip adds a bounded amount to it."""
        if op.trips is not None and isinstance((self.ranges.bounds(op.trips) or (None,))[-1], int):
            self._limit(str(op.counter), self._most(op.trips))
        first = dict(op.bindings([value.type for value in op.initial]))
        later = dict(op.bindings(nn.yielded(op.body).operand_types[1:]))
        for symbol in op.defines:
            growth = self._most(later[str(symbol)] - symbol)
            self._limit(str(symbol), self._most(first[str(symbol)]) + (growth and growth * self._most(op.counter)))
