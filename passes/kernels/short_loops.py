"""The unrolling that suits every target."""

import math
from collections.abc import Iterator

from ...dialects import loop
from ...dialects.loop import MapAnalysis
from ...symbolic.sizes import Expr
from ..costs import instructions_of

SHORT_LOOP = 9  # trips: a window of 3×3
_MOST_UNROLLED = 36  # instructions


def short_reductions(analysis: MapAnalysis, vectorized: dict[Expr, int]) -> Iterator[tuple[Expr, int]]:
    """The axes of reductions that are short enough to unroll whole, apart from those that fill the vectors."""
    for op in analysis.innermost:
        if isinstance(op, loop.ReductionOp) and op.axes[-1][0] not in vectorized:
            trips, instructions = 1, 1 + sum(map(instructions_of, op.body.block.ops))
            for variable, extent in reversed(op.axes):
                trips *= extent if isinstance(extent, int) else math.inf
                if isinstance(extent, int) and 0 < trips <= SHORT_LOOP and trips * instructions <= _MOST_UNROLLED:
                    yield variable, extent
