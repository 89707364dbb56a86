"""Cuts a long reduction into blocks. Each is a kernel that adds to the sums of the one before."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import ShapedType
from ...dialects.loop import Body, Scalar
from ...dialects.quick_operation import ops_in
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ..optimize.narrow_weights import stored
from .lowering import LoopBuilder

_ALIGNMENT = 64  # terms, so that a block starts at a cache line and holds whole words of a dot product
_MOST_BLOCKS = 8  # since each is a kernel to compile
_FEW_ROWS = 16  # use a panel of weights too seldom to gain by its staying in the cache


class Block(NamedTuple):
    start: int
    terms: Size


def even_blocks(terms: int, most: int, alignment: int = 1) -> list[Block]:
    count = math.ceil(terms / most)
    starts = [at * terms // count // alignment * alignment for at in range(count)]
    return [Block(start, stop - start) for start, stop in pairwise([*starts, terms])]


def product_blocks(op: nn.MatmulOp, builder: LoopBuilder, weights: SSAValue) -> list[Block]:
    """Several where the columns of the weights are so long that a panel of them would not stay in the cache."""
    kind, terms, longest = op.result.type, nn.shape_of(weights)[-2], builder.machine.longest_column_bytes
    most = longest // nn.type_of(stored(weights)).dtype.itemsize
    is_long = isinstance(terms, int) and 0 < most <= terms and kind.dtype.itemsize >= 4
    # Products that share weights must cut them alike, or each would hold a copy.
    is_seldom_read = sizes.at_most(sizes.product(kind.shape[:-1]), _FEW_ROWS) and op.rhs.has_one_use()
    if not is_long or is_seldom_read or _may_be_a_table(op):
        return [Block(0, terms)]
    return even_blocks(count := sizes.fixed(terms), max(most // 2, math.ceil(count / _MOST_BLOCKS)), _ALIGNMENT)


def _may_be_a_table(op: nn.MatmulOp) -> bool:
    """A tied embedding is looked up in the product's packed weights, which must be whole for that."""
    assert op.parent is not None
    tables = (nn.type_of(other.input) for other in ops_in(op.parent) if isinstance(other, nn.GatherOp))
    return any(table.shape == nn.shape_of(op.rhs)[::-1] for table in tables)


def blocked_sum(
    builder: LoopBuilder,
    kind: ShapedType,
    blocks: Sequence[Block],
    block_sum: Callable[[Body, Sequence[Size], Block], Scalar],
) -> Callable[[Body, Sequence[Size]], Scalar]:
    """Adds the maps for all but the last block, and gives the whole sum at an index, for the caller's own map."""
    *earlier, last = blocks
    if not earlier:
        return lambda body, index: block_sum(body, index, last)
    before = builder.tabulate(kind, blocked_sum(builder, kind, earlier, block_sum))
    return lambda body, index: block_sum(body, index, last) + body.read(before, index)
