"""What convolutions and pools read."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.loop import Body, Scalar
from ...dialects.nn.windows import spans
from ...symbolic import sizes
from ...symbolic.sizes import Size
from ...tensors import dtypes
from .elements import padded
from .lowering import LoopBuilder


class Windows:
    """A channels-last image with its padding, read through a window."""

    def __init__(
        self,
        builder: LoopBuilder,
        op: nn.ConvOp | nn.PoolOp,
        x: SSAValue,
        window: Sequence[Size],
        fill: float,
        channels: int = 0,
    ) -> None:
        self.strides, self.dilations = op.strides, op.dilations
        pads = [(0, 0)]
        geometry = zip(nn.shape_of(x)[1:], op.result.type.shape[1:], op.strides, spans(tuple(window), op.dilations))
        for (size, count, step, span), (before, _) in zip(geometry, op.pads):
            after = (count - 1) * step + span - size - before  # pyright: ignore[reportOperatorIssue]
            pads.append((before, after))  # pyright: ignore[reportArgumentType]
        pads.append((0, channels))
        # Few channels gain nothing from lying side by side, so each row of such an image keeps its channels apart.
        # The rows come first all the same, so that a band of them is one run of memory.
        self.order: Sequence[int] = range(len(pads))
        source = x.owner
        is_plain = isinstance(op, nn.ConvOp) and op.groups == 1 and dtypes.is_float(op.result.type.dtype)
        if isinstance(source, nn.TransposeOp) and is_plain and sizes.at_most(nn.shape_of(x)[-1], 4):
            *outer, width, channel = self.order
            self.order, kind, image = [*outer, channel, width], nn.type_of(x), x
            swapped = lambda body, index: body.read(image, [index[axis] for axis in self.order])
            x = builder.tabulate(kind.with_shape([kind.shape[axis] for axis in self.order]), swapped)
        self.image, self.starts = padded(builder, x, [pads[axis] for axis in self.order], fill)

    def positions(self, point: Sequence[Size], tap: Sequence[Size]) -> list[Size]:
        return [o * step + k * gap for o, k, step, gap in zip(point, tap, self.strides, self.dilations)]

    def read(self, body: Body, batch: Size, point: Sequence[Size], tap: Sequence[Size], channel: Size) -> Scalar:
        index = [batch, *self.positions(point, tap), channel]
        return body.read(self.image, [index[axis] + start for axis, start in zip(self.order, self.starts)])
