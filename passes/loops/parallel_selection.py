"""The greedy pass of NMS for a GPU. The host takes the candidates in blocks, until no row wants more.

All the overlap tests of a block run at once: each candidate against what was kept before the block, and against the
block's earlier candidates, as a mask of bits. What is left to do in order is a few ANDs for each candidate.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
from xdsl.ir import Block, Region, SSAValue

from ...dialects import nn
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Scalar
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors.dtypes import BOOL, I32, I64, U32
from .comparing import clashes
from .lowering import LoopBuilder

_WORD, _WORDS = 32, 8
_BLOCK = _WORD * _WORDS


def greedy_select(op: nn.GreedySelectOp, builder: LoopBuilder) -> SSAValue:
    rows, counter = nn.shape_of(op.order)[:2], nn.Graph.before(op).fresh_symbol("block")
    kept = builder.tabulate(op.result.type, lambda body, _: body.constant(-1, I32))
    counts = builder.tabulate(TensorType.of(I32, rows), lambda body, _: body.constant(0, I32))
    block = Block([last := nn.YieldOp.make([])], arg_types=[kept.type, counts.type])
    last.location = op.location
    inner = LoopBuilder(last, builder.machine)
    inner.fused = [op]
    last.operands = _Block(op, inner, counter * _BLOCK, *block.args).taken()
    operands, trips = [builder.constant(np.array(True)), kept, counts], sizes.ceildiv(nn.shape_of(op.order)[2], _BLOCK)
    looped = nn.LoopOp.make(operands, block.arg_types, [Region(block)], counter=counter, trips=trips)
    return builder.insert(looped).results[0]


class _Block:
    def __init__(
        self, op: nn.GreedySelectOp, builder: LoopBuilder, start: Size, kept: SSAValue, counts: SSAValue
    ) -> None:
        self.op, self.builder, self.start, self.kept, self.counts = op, builder, start, kept, counts
        *self.rows, self.candidates = nn.shape_of(op.order)

    def taken(self) -> list[SSAValue]:
        """Whether to go on, what is kept, and how many that is."""
        builder = self.builder
        free = builder.tabulate(TensorType.of(BOOL, [*self.rows, _BLOCK]), self._is_free)
        masks = builder.tabulate(TensorType.of(U32, [*self.rows, _BLOCK, _WORDS]), self._clashing_bits)
        kept, counts, wanting = self._resolved(free, masks)
        any_wants = lambda body, _: body.reduce("max", self.rows, lambda *row: body.read(wanting, row))
        return [builder.tabulate(TensorType.of(BOOL), any_wants), kept, counts]

    def _candidate(self, body: Body, row: Sequence[Size], at: Size) -> Scalar:
        """-1 past the last."""
        found = body.read(self.op.order, [*row, sizes.minimum(self.start + at, self.candidates - 1)])
        found = found.min(body.index(nn.shape_of(self.op.items)[1] - 1).cast(I32))
        return (body.index(self.start + at) < self.candidates).select(found, -1)

    def _clash(self, body: Body, row: Sequence[Size], later: Scalar, earlier: Scalar) -> Scalar:
        _, count, width = nn.shape_of(self.op.items)
        places = [[row[0], body.let(item, count), at] for item in (later, earlier) for at in range(sizes.fixed(width))]
        return clashes(body, self.op, [body.read(self.op.items, place) for place in places])

    def _is_free(self, body: Body, index: list[Size]) -> Scalar:
        *row, at = index
        own, count = self._candidate(body, row, at), body.let(body.read(self.counts, row), self.op.limit + 1)
        return ~body.reduce("max", [count], lambda j: self._clash(body, row, own, body.read(self.kept, [*row, j])))

    def _clashing_bits(self, body: Body, index: list[Size]) -> Scalar:
        *row, at, word = index
        own = self._candidate(body, row, at)

        def bit(k: Size) -> Scalar:
            other = self._candidate(body, row, word * _WORD + k)
            return self._clash(body, row, own, other).cast(U32) << body.index(k).cast(U32)

        return body.reduce("add", [sizes.clamp(at - word * _WORD, 0, _WORD)], bit)

    def _resolved(self, free: SSAValue, masks: SSAValue) -> Sequence[SSAValue]:
        limit, types = self.op.limit, (self.kept.type, self.counts.type, TensorType.of(BOOL, self.rows))
        with self.builder.map(self.rows, *types, initial=self.kept) as body:  # pyright: ignore[reportArgumentType]
            row, (kept, counts, wanting), words = body.point, body.outputs, list[Scalar]()

            def consider(k: Size, goes_on: Scalar, count: Scalar, word: Scalar) -> list[Scalar]:
                candidate = self._candidate(body, row, at := len(words) * _WORD + k)
                hits = [body.read(masks, [*row, at, number]) & bits for number, bits in enumerate([*words, word])]
                is_kept = (candidate >= 0) & body.read(free, [*row, at]) & reduce(Scalar.__or__, hits).equals(0)
                with body.when(place := body.let(is_kept.select(count.cast(I64), limit), limit + 1), limit):
                    body.write(kept, [*row, place], candidate)
                count, word = count + is_kept.cast(I32), word | is_kept.cast(U32) << body.index(k).cast(U32)
                return [(candidate >= 0) & (count.cast(I64) < limit), count, word]

            count = body.read(self.counts, row)
            goes_on = (count >= 0) & (count.cast(I64) < limit)
            for _ in range(_WORDS):
                goes_on, count, word = body.loop(_WORD, consider, [goes_on, count, body.constant(0, U32)], exits=True)
                words.append(word)
            body.write(counts, row, goes_on.select(count, -1))  # which ends the row
            body.write(wanting, row, goes_on)
        return self.builder.results
