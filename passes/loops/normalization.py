"""Normalisation: row by row, or by way of the moments of blocks where a row is a whole picture or recording."""

from collections.abc import Callable, Sequence
from itertools import dropwhile

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.loop import Body, Scalar
from ...symbolic import indices, sizes
from ...symbolic.sizes import Size
from ..costs import estimate
from .lowering import LoopBuilder, lowering
from .reductions import Rows, summed

_BLOCK_PIXELS, _BLOCK_ELEMENTS = 128, 1 << 12  # at least; a block is read twice, the second time from the cache
_FEWEST_BLOCKS = 4  # which repay two more kernels
_FEW_ROWS = 8  # leave threads idle, or one of them with much more to do


@lowering(nn.NormalizeOp)
def normalize(op: nn.NormalizeOp, builder: LoopBuilder) -> SSAValue:
    if (blocks := _Blocks(op, builder)).pay():
        return blocks.normalized()
    rows = Rows(nn.shape_of(op.input), op.axes)
    with builder.map(rows.outer, op.result.type) as body:
        value, count = lambda *k: body.read(op.input, rows.at(body.point, k)), sizes.product(rows.extents)
        mean, squares = _moments(body, rows.extents, value, op.center)
        scale = 1 / (squares / count + op.epsilon).apply("sqrt")
        with body.each(rows.extents) as j:
            body.write(body.outputs[0], rows.at(body.point, j), (value(*j) - mean if op.center else value(*j)) * scale)
    return builder.results[0]


def _moments(body: Body, extents: Sequence[Size], value: Callable[..., Scalar], center: bool) -> tuple[Scalar, Scalar]:
    """The mean, and the sum of the squared distances from it."""
    mean = summed(body, extents, value) / sizes.product(extents) if center else None
    centered = lambda *k: value(*k) if mean is None else value(*k) - mean
    squares = summed(body, extents, lambda *k: centered(*k) * centered(*k))
    return body.constant(0, squares.dtype) if mean is None else mean, squares


class _Blocks:
    """The tensor as items × pixels × channels, where the pixels are the first run of axes that are normalised over.

    Later ones, as in a group of channels, are left to the merging of the blocks. So every pass over the tensor goes
    straight through memory, on any number of threads, and the last is element-wise and fuses.
    """

    def __init__(self, op: nn.NormalizeOp, builder: LoopBuilder) -> None:
        self.op, self.builder, shape = op, builder, nn.shape_of(op.input)
        first = next((axis for axis, size in enumerate(shape) if axis in op.axes and size != 1), len(shape))
        later = list(dropwhile(lambda axis: axis in op.axes or shape[axis] == 1, range(first, len(shape))))
        self.items, self.pixels = sizes.product(shape[:first]), sizes.product(shape[first : len(shape) - len(later)])
        self.channel_shape = tuple(shape[axis] for axis in later)
        self.groups = Rows(self.channel_shape, [at for at, axis in enumerate(later) if axis in op.axes])
        self.channels = sizes.product(self.channel_shape)
        self.length = max(_BLOCK_PIXELS, _BLOCK_ELEMENTS // max(estimate(self.channels), 1))
        self.count = sizes.ceildiv(self.pixels, self.length)

    def pay(self) -> bool:
        if self.channels == 1:
            is_large = estimate(self.pixels) >= _FEW_ROWS * _FEWEST_BLOCKS * self.length
            return is_large and estimate(self.items, 1) < _FEW_ROWS
        return sizes.product(self.groups.extents) != 1 or not sizes.at_most(self.count, _FEWEST_BLOCKS - 1)

    def _length_of(self, block: Size) -> Size:
        return (
            self.length
            if self.pixels % self.length == 0
            else sizes.minimum(self.pixels - block * self.length, self.length)
        )

    def _block_moments(self, x: SSAValue) -> Sequence[SSAValue]:
        kind = nn.type_of(x).with_shape([self.items, self.count, self.channels])
        with self.builder.map(kind.shape, kind, kind) as body:
            item, block, channel = body.point
            value = lambda k: body.read(x, [item, block * self.length + k, channel])
            for output, moment in zip(body.outputs, _moments(body, [self._length_of(block)], value, self.op.center)):
                body.write(output, body.point, moment)
        return self.builder.results

    def _merged(self, means: SSAValue, squares: SSAValue) -> Sequence[SSAValue]:
        """Each channel's mean and scale. As in Chan's method, no large sums are subtracted."""
        kind, groups = nn.type_of(means).with_shape([self.items, self.channels]), self.groups
        extents, count = [self.count, *groups.extents], self.pixels * sizes.product(groups.extents)
        with self.builder.map([self.items, *groups.outer], kind, kind) as body:
            item, *group = body.point
            channel = lambda member: indices.flatten(groups.at(group, member), self.channel_shape)
            read = lambda moments, block, member: body.read(moments, [item, block, channel(member)])
            weighted = lambda block, value: value * self._length_of(block)
            mean = summed(body, extents, lambda block, *k: weighted(block, read(means, block, k))) / count

            def spread(block: Size, *member: Size) -> Scalar:
                distance = read(means, block, member) - mean
                return read(squares, block, member) + weighted(block, distance * distance)

            scale = 1 / (summed(body, extents, spread) / count + self.op.epsilon).apply("sqrt")
            with body.each(groups.extents) as member:
                for output, value in zip(body.outputs, (mean, scale)):
                    body.write(output, [item, channel(member)], value)
        return self.builder.results

    def normalized(self) -> SSAValue:
        x = self.builder.view(self.op.input, [self.items, self.pixels, self.channels])
        means, scales = self._merged(*self._block_moments(x))
        own = lambda body, tensor, index: body.read(tensor, index[::2])
        element = lambda body, i: (body.read(x, i) - own(body, means, i)) * own(body, scales, i)
        return self.builder.view(self.builder.tabulate(nn.type_of(x), element), nn.shape_of(self.op.input))
