"""Splits attention over its keys where there are few queries, as in decoding."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.ir import SSAValue

from ...dialects import loop
from ...dialects.attributes import TensorType
from ...dialects.loop import AttentionProducts, Copier, Factor, MapAnalysis, MapBuilder, MapOp, Scalar
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ..kernels.alternatives import replace_with_alternatives
from ..kernels.online_softmax import Running, key_range, weight_of
from ..remarks import remark
from .grid import named

_MOST_ROWS = 16  # queries of the heads that share their keys; more are worth a work-group
_BLOCK = 64  # keys of a part
_SHORT_CONTEXT = 4 * _BLOCK  # up to this, the parts would not repay their two more launches


def split_context(kernel: MapOp) -> None:
    """Where the sizes are open, the whole map stays too, and the maps that do not apply have no points."""
    found = loop.attention_products(MapAnalysis(kernel))
    if found is None or kernel.initial is not None or kernel.strategy != "attention":
        return
    is_few = sizes.is_less(found.scores.row_count, _MOST_ROWS + 1) * sizes.is_less(_SHORT_CONTEXT, found.attend.trips)
    is_uncached = is_few != 1 and sizes.symbols_of(found.attend.trips) <= sizes.symbols_of(found.scores.row_count)
    if is_few == 0 or kernel.trips == 0 or is_uncached:
        return
    remark(kernel, f"split in blocks of {_BLOCK} keys" + " when there are few queries and many keys" * (is_few != 1))
    splitter = _Splitter(kernel, found, is_few)
    scores = splitter.scores()
    parts = splitter.parts(scores.results[0])
    writers = [splitter.merged(*parts.results), *([splitter.whole()] if is_few != 1 else [])]
    replace_with_alternatives(kernel, [scores, parts], writers)


class _Splitter:
    def __init__(self, kernel: MapOp, found: AttentionProducts, is_few: Size) -> None:
        self.kernel, self.found, self.is_few, self.attend = kernel, found, is_few, found.attend
        self.extents = tuple(extent for _, extent in kernel.axes)
        self.queries, self.keys = sizes.product(self.extents[:-1]), found.attend.trips
        self.blocks, self.dtype = sizes.ceildiv(self.keys, _BLOCK), found.attend.result.type.dtype

    def _tensor(self, count: Size) -> TensorType:
        return TensorType.of(self.dtype, [self.is_few * self.queries * count])

    def _query(self, copier: Copier) -> Size:
        return indices.flatten([copier.bindings[str(name)] for name, _ in self.kernel.axes[:-1]], self.extents[:-1])

    def _at_key(self, copier: Copier, factor: Factor, key: Size) -> Scalar:
        own = Copier(copier.body, copier.bindings | named(self.attend.axes, [key]))
        for op in factor.ops:
            own.copy(op)
        return own.values[factor.value]

    def scores(self) -> MapOp:
        body = MapBuilder([self.is_few, *self.extents[:-1], self.keys], [self._tensor(self.keys)])
        copier, key = Copier(body, named(self.kernel.axes[:-1], body.point[1:-1])), body.point[-1]
        score = self._at_key(copier, self.found.score, key)
        body.write(body.outputs[0], [self._query(copier) * self.keys + key], score)
        return body.finish(strategy="attention scores", nodes=self.kernel.nodes)

    def parts(self, scores: SSAValue) -> MapOp:
        """For each block of keys and each result: the peak, the total of the weights, and the weighted sum."""
        width = self.found.width
        body = MapBuilder([self.is_few, self.blocks, *self.extents], [self._tensor(self.blocks * width)] * 3)
        copier, block = Copier(body, named(self.kernel.axes, body.point[2:])), body.point[1]
        (first, end), query = key_range(copier, self.attend), self._query(copier)

        def reduced(kind: str, term: Callable[[Scalar, Size], Scalar], unseen: float) -> Scalar:
            def masked(at: Size) -> Scalar:
                place, key = body.index(block * _BLOCK + at), sizes.minimum(block * _BLOCK + at, self.keys - 1)
                own = term(body.read(scores, [query * self.keys + key]), key)
                return ((place >= first) & (place < end)).select(own, unseen)

            return body.reduce(kind, [_BLOCK], masked)

        peak = reduced("max", lambda score, _: score, -math.inf)
        weight = lambda score: weight_of(self.attend, score, peak)
        total = reduced("add", lambda score, _: weight(score), 0.0)
        summed = reduced("add", lambda score, key: weight(score) * self._at_key(copier, self.found.value, key), 0.0)
        for output, value in zip(body.outputs, (peak, total, summed)):
            body.write(output, [(query * self.blocks + block) * width + body.point[-1]], value)
        return body.finish(strategy="attention parts", nodes=self.kernel.nodes)

    def merged(self, peaks: SSAValue, totals: SSAValue, sums: SSAValue) -> MapOp:
        body, copier = self._writer(self.is_few)
        start, width = self._query(copier) * self.blocks, self.found.width
        read = lambda tensor, block: body.read(tensor, [(start + block) * width + body.point[-1]])
        peak = body.reduce("max", [self.blocks], lambda block: read(peaks, block))
        weight = lambda block: weight_of(self.attend, read(peaks, block), peak)
        weighed = lambda tensor: body.reduce("add", [self.blocks], lambda block: weight(block) * read(tensor, block))
        first, end = key_range(copier, self.attend)
        (result,) = Running(self.attend, peak, weighed(totals), [weighed(sums)]).results(first < end)
        copier.values[self.attend.result] = result
        for op in (op for op in self.kernel.body.ops if op is not self.attend):
            copier.copy(op)
        loop.drop_unused_values(body.block)
        return body.finish(strategy="attention parts", nodes=self.kernel.nodes)

    def whole(self) -> MapOp:
        body, copier = self._writer(1 - self.is_few)
        copier.copy_block(self.kernel.body.block)
        return body.finish(strategy="attention of many", nodes=self.kernel.nodes)

    def _writer(self, is_used: Size) -> tuple[MapBuilder, Copier]:
        body = MapBuilder([is_used, *self.extents], self.kernel.result_types)
        outputs: dict[SSAValue, SSAValue] = dict(zip(self.kernel.body.block.args, body.outputs))
        return body, Copier(body, named(self.kernel.axes, body.point[1:]), outputs)
