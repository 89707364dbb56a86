"""What a back end implements for its kernels: how to print one operation on one vector. `walker.py` calls it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple

from xdsl.ir import SSAValue

from ..dialects import device, host, loop, simd
from ..dialects.simd import Tile
from ..errors import NotReady, UnsupportedError
from ..symbolic.sizes import Size
from ..system.records import record
from ..tensors.dtypes import DType
from .indexing import Variables
from .scopes import Code, V
from .tiles import Chunk, LazyTile, Widths, positions


@record
class Access:
    """Where in a buffer a tile lies. Its expressions are resolved, and may mention `row` and `lane`."""

    buffer: SSAValue
    dtype: DType  # of the tile, which for a load may be a wider integer than the buffer holds
    tile: Tile
    offset: Size  # in the buffer's elements
    count: Size | None  # of the lanes that exist, if the others are masked
    depth: int  # of the op's scope, where a load goes however late it is emitted
    version: int | None  # how many stores to the buffer precede it, or None if the kernel only reads the buffer
    is_nontemporal: bool


class Loop(NamedTuple, Generic[V]):
    """Counts from `start` by `step` while below `end`."""

    start: V
    end: V
    step: int
    initial: Sequence[V]  # the vectors that it carries
    exits: bool  # whether it also ends once the first of these is false
    always_enters: bool
    is_innermost: bool


class Memory(ABC, Generic[V]):
    """Prints the loads or the stores of one access."""

    def __init__(self, access: Access, variables: Variables[V], widths: Widths) -> None:
        self.access, self.variables, self.widths = access, variables, widths
        self.row_stride, self.lane_stride = variables.strides(access.offset)

    @abstractmethod
    def load(self, row: int, chunk: Chunk) -> V: ...

    @abstractmethod
    def store(self, row: int, chunk: Chunk, vector: V) -> None: ...

    def store_tile(self, value: LazyTile[V]) -> None:
        count = self.access.count
        for row, chunk in positions(self.access.tile, self.widths):
            if not isinstance(count, int) or chunk.start < count:
                self.store(row, chunk, value.at(row, chunk))

    def prefetch(self) -> None:
        """Only a hint, so a back end need print nothing."""


class Printer(ABC, Generic[V]):
    """Prints one kernel. The operands of an operation all have one width."""

    MACHINE: ClassVar[str]  # as an error calls it
    PASSES: ClassVar[str]  # that a kernel must have been through

    def __init__(self, kernel: host.KernelOp, code: Code[V], widths: Widths) -> None:
        self.kernel, self.code, self.widths, self.variables = kernel, code, widths, Variables(code, widths)

    def refusal(self, subject: str = "") -> UnsupportedError:
        where = f"{subject} in " if subject else ""
        way_out = "run vectorize" if subject == loop.TileOp.name else f"run {self.PASSES} before outline-kernels"
        return NotReady(f"{where}the kernel '{self.kernel.symbol}' is not scheduled for {self.MACHINE}", way_out)

    @abstractmethod
    def begin(self) -> None:
        """Receives the kernel's buffers, and defines its sizes and its axis in `variables`."""

    @abstractmethod
    def local(self, op: loop.LocalOp) -> None: ...

    @abstractmethod
    def memory(self, access: Access) -> Memory[V]: ...

    @abstractmethod
    def constant(self, number: Any, dtype: DType) -> V: ...

    @abstractmethod
    def index(self, size: Size, row: int, chunk: Chunk) -> V:
        """A resolved expression as int64 data."""

    def named(self, index: V) -> V:
        """For `loop.define`, where `Code.index_op` gives expressions that have no name."""
        return index

    @abstractmethod
    def clamp(self, integer: V, last: V | None, extent: Size) -> V:
        """Data as an index from 0 to `last`, a scalar that is one less than the extent. None says that it is so."""

    @abstractmethod
    def compute(self, function: str, operands: Sequence[V], source: DType, result: DType) -> V:
        """One of `simd.COMPUTE`, or "fma". `source` is the type of the last operand."""

    def dot(self, op: simd.DotOp, operands: Sequence[V]) -> V:
        raise self.refusal(simd.DotOp.name)

    def pack(self, parts: Sequence[V]) -> V:
        raise self.refusal(simd.PackOp.name)

    @abstractmethod
    def padded(self, vector: V, count: int, filler: V) -> V:
        """With a scalar in the lanes from `count` on."""

    @abstractmethod
    def reduce(self, kind: str, vector: V, dtype: DType) -> V:
        """Combines all the lanes."""

    @abstractmethod
    def loop(self, bounds: Loop[V], trip: Callable[[V, Sequence[V]], Sequence[V]]) -> Sequence[V]:
        """`trip` prints the body: it takes the counter and the carried vectors, and gives their next values."""

    @abstractmethod
    def when(self, low: V, high: V, body: Callable[[], object]) -> None:
        """Runs the body if `low < high`."""


class DevicePrinter(Printer[V]):
    """For a machine with work-groups."""

    MACHINE, PASSES = "a device", "choose-schedules and distribute"

    @abstractmethod
    def work_item(self) -> V:
        """The number of this item in its group."""

    @abstractmethod
    def group_local(self, op: device.LocalOp) -> None: ...

    @abstractmethod
    def barrier(self, op: device.BarrierOp) -> None: ...

    def shuffle(self, op: device.ShuffleOp, value: V) -> V:
        raise self.lacking(op.name)

    def matrix(self, op: device.MatrixOp, operands: Sequence[V]) -> V:
        raise self.lacking(op.instruction)

    def lacking(self, what: str) -> UnsupportedError:
        message = f"the kernel '{self.kernel.symbol}' uses {what}, which this target's device lacks"
        return UnsupportedError(message, "schedule the model again for this target and profile")
