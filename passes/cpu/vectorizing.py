"""Turns the scalar body of each register tile into ops on whole tiles."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import host, loop
from ...dialects.loop import Body
from ...dialects.program import target_of
from ...dialects.quick_operation import ops_in
from ...dialects.simd import LANE, ROW
from ...machines.cpus import Cpu
from ...symbolic import sizes
from ...symbolic.indices import Ranges
from ...symbolic.sizes import Size
from ..kernels.vectorizer import Vectorizer
from ..needs import needs
from .forms import TILED


@needs(TILED)
class Vectorize(ModulePass):
    """Replaces each `loop.tile` with `simd` ops on whole tiles, and the loops inside it with `loop.for`.

        loop.tile <lanes=16> {
          loop.define <symbol=i0, extent=64, value=t0 * 16 + lane>
          %v = loop.read %x[i0] : f32
          loop.write %y[i0], %v
        }

    becomes

        %v = simd.load %x[t0 * 16 + lane] : <1x16xf32>
        simd.store %y[t0 * 16 + lane], %v <tile=[1, 16]>
    """

    name = "vectorize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine = target_of(op).machine_as(Cpu, self.name)
        for kernel in [*loop.maps_of(op), *(inner for inner in op.ops if isinstance(inner, host.KernelOp))]:
            ranges, tiles = Ranges(kernel.axes), list[loop.TileOp]()
            _find_tiles(kernel.body.block, ranges, tiles)
            written = {inner.tensor for inner in kernel.walk() if isinstance(inner, loop.WriteOp)} if tiles else set()
            for tile in tiles:
                _vectorize(tile, ranges, written, machine.vector_bytes)
            if tiles:
                loop.drop_unused_values(kernel.body.block)


def _find_tiles(block: Block, ranges: Ranges, tiles: list[loop.TileOp]) -> None:
    """Also adds the variables outside the tiles to `ranges`."""
    for op in ops_in(block):
        if isinstance(op, loop.TileOp):
            tiles.append(op)
            continue
        for axis in loop.variables_of(op):
            ranges.add(*axis)
        for region in op.regions:
            _find_tiles(region.block, ranges, tiles)


def _vectorize(tile: loop.TileOp, ranges: Ranges, written: set[SSAValue], vector_bytes: int) -> None:
    assert tile.parent is not None
    body, ops = Body(tile.parent, tile, ranges), list(tile.body.block.ops)
    body.written |= written
    whole = Vectorizer(body, {}, {}, (tile.rows, tile.lanes), tile.count)
    reductions = [at for at, op in enumerate(ops) if isinstance(op, loop.ReductionOp)]
    cut = reductions[-1] + 1 if tile.roll_epilogue and reductions else len(ops)
    for op in ops[:cut]:
        whole.copy(op)
    if ops[cut:]:
        _roll_epilogue(whole, ops[:cut], ops[cut:], vector_bytes)
    tile.parent.erase_op(tile)


def _roll_epilogue(whole: Vectorizer, before: list[Operation], after: list[Operation], vector_bytes: int) -> None:
    """The sums go to memory, and a loop finishes them row by row."""
    body, (rows, lanes), result = whole.body, whole.tile, before[-1].results[0]
    total = whole.values[result]
    pitch = sizes.ceildiv(lanes, width := vector_bytes // total.dtype.itemsize) * width
    spilled = body.local(total.dtype, (rows * pitch,))
    whole.store(spilled, ROW * pitch + LANE, total)

    def finish(row: Size) -> None:
        epilogue = Vectorizer(body, {"row": row}, whole.tensors, (1, lanes), whole.count)
        for op in before:  # whatever of this the epilogue does not need is dropped afterwards
            is_known = all(value in epilogue.values for value in op.operands[isinstance(op, loop.ReadOp) :])
            if is_known and not op.regions and not isinstance(op, loop.WriteOp):
                epilogue.copy(op)
        epilogue.values[result] = epilogue.load(spilled, row * pitch + LANE)
        for op in after:
            epilogue.copy(op)

    body.loop(rows, finish, prefix="r")
