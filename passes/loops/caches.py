"""The lowering of `nn.append`. Along the first axis it writes only the rows that change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.loop import Body
from ...dialects.nn.op import replaced
from ...symbolic import sizes
from ...symbolic.sizes import Size
from .lowering import LoopBuilder, lowering, read_broadcast


@lowering(nn.AppendOp)
def append(op: nn.AppendOp, builder: LoopBuilder) -> SSAValue:
    kind, axis, order = op.result.type, 0 if op.leads else op.axis, op.order(op.result.type.rank, op.axis, op.leads)
    kept, added, moved = (
        nn.shape_of(op.past)[axis],
        nn.shape_of(op.new)[op.axis],
        lambda index: [index[x] for x in order],
    )

    def start_at(body: Body, index: Sequence[Size]) -> Size:
        if op.start is None:
            return kept
        start = read_broadcast(body, op.start, [index[at] for at in np.argsort(order)])
        return body.let(start, sizes.minimum(kept, op.size - added) + 1)

    old = op.past
    if any(size != 1 for size in kind.shape[:axis]):  # the old rows move apart
        with builder.map(kind.shape, kind) as body:
            with body.when(row := body.point[axis], kept):
                is_kept = body.index(row) < body.index(start_at(body, body.point))
                value = is_kept.select(body.read(op.past, body.point), body.constant(0, kind.dtype))
                body.write(body.outputs[0], body.point, value)
            with body.when(kept - 1, row):
                body.write(body.outputs[0], body.point, 0)
        old = builder.results[0]
    elif op.start is not None:
        # The axes along which the start is the same are loops, where they can fill vectors.
        outer = [size if own != 1 else 1 for size, own in zip(kind.shape, moved(nn.shape_of(op.start)))]
        inner = [size if own == 1 else 1 for size, own in zip(kind.shape, moved(nn.shape_of(op.start)))]
        with builder.map(outer, kind, initial=op.past) as body:
            end = start_at(body, body.point) + added
            with body.each(replaced(inner, axis, op.size - end)) as within:
                index = [a + b for a, b in zip(body.point, within)]
                body.write(body.outputs[0], replaced(index, axis, end + within[axis]), 0)
        old = builder.results[0]
    with builder.map(nn.shape_of(op.new), kind, initial=old) as body:
        point = moved(body.point)
        place = replaced(point, axis, start_at(body, point) + point[axis])
        body.write(body.outputs[0], place, body.read(op.new, body.point))
    return builder.results[0]
