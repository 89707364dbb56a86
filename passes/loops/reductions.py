"""Lowerings of the ops that combine the elements along axes."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.attributes import TensorType
from ...dialects.loop import Body, Scalar, identity
from ...symbolic import sizes
from ...symbolic.sizes import Shape, Size
from ...tensors import dtypes
from . import parallel
from .lowering import LoopBuilder, lowering

# A float32 sum that may have more terms than this is taken in blocks, whose rounding errors do not pile up.
_LONG_SUM, _BLOCK = 1 << 14, 1 << 10


class Rows:
    """A tensor as rows: the map runs over the other axes, and `at` gives the index of an element of one row."""

    def __init__(self, shape: Shape, axes: Sequence[int]) -> None:
        self.axes = axes
        self.outer = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.extents = [shape[axis] for axis in axes]

    def at(self, point: Sequence[Size], inner: Sequence[Size]) -> list[Size]:
        along = dict(zip(self.axes, inner))
        return [along.get(axis, item) for axis, item in enumerate(point)]


def summed(body: Body, extents: Sequence[Size], term: Callable[..., Scalar]) -> Scalar:
    count = sizes.product(extents)
    long = [axis for axis, extent in enumerate(extents) if extent != 1]
    if isinstance(count, int) and count <= _LONG_SUM:
        return body.reduce("add", extents, term)
    if len(long) > 1:
        cut = long[0] + 1
        return body.reduce("add", extents[:cut], lambda *a: body.reduce("add", extents[cut:], lambda *b: term(*a, *b)))

    def block(start: Size, length: Size) -> Scalar:
        return body.reduce("add", [length], lambda k: term(*(start + k if n != 1 else 0 for n in extents)))

    total = body.reduce("add", [count // _BLOCK], lambda number: block(number * _BLOCK, _BLOCK))
    return total + block(count - count % _BLOCK, count % _BLOCK) if count % _BLOCK != 0 else total


@lowering(nn.ReduceOp)
def reduce(op: nn.ReduceOp, builder: LoopBuilder) -> SSAValue:
    rows = Rows(nn.shape_of(op.input), op.axes)

    def element(body: Body, point: list[Size]) -> Scalar:
        term = lambda *k: body.read(op.input, rows.at(point, k))
        if op.kind == "add" and op.result.type.dtype == dtypes.F32:
            return summed(body, rows.extents, term)
        return body.reduce(op.kind, rows.extents, term)

    return builder.tabulate(op.result.type, element)


@lowering(nn.AssertOp)
def assert_all(op: nn.AssertOp, builder: LoopBuilder) -> list[SSAValue] | None:
    """The host reads one boolean."""
    if shape := nn.shape_of(op.condition):
        every = lambda body, _: body.reduce("min", shape, lambda *k: body.read(op.condition, k))
        builder.insert(nn.AssertOp.make([builder.tabulate(TensorType.of(dtypes.BOOL), every)], message=op.message))
        return []
    return None


def position_of(value: Scalar, best: Scalar, position: Scalar, kind: str) -> Scalar:
    """A term for the first ("min") or last ("max") position that holds the best value, which may be NaN."""
    wins = value.equals(best) | value.is_nan() if dtypes.is_float(value.dtype) else value.equals(best)
    return wins.select(position, identity(kind, position.dtype))


@lowering(nn.ArgReduceOp)
def arg_reduce(op: nn.ArgReduceOp, builder: LoopBuilder) -> SSAValue:
    rows, end = Rows(nn.shape_of(op.input), [op.axis]), "max" if op.last else "min"
    counter = dtypes.I32 if sizes.at_most(rows.extents[0], 2**31 - 1) else dtypes.I64

    def element(body: Body, point: list[Size]) -> Scalar:
        value = lambda k: body.read(op.input, rows.at(point, [k]))
        best = body.reduce(op.kind, rows.extents, value)
        found = body.reduce(end, rows.extents, lambda k: position_of(value(k), best, body.index(k).cast(counter), end))
        return found.cast(dtypes.I64)

    return builder.tabulate(op.result.type, element)


@lowering(nn.ScanOp)
def scan(op: nn.ScanOp, builder: LoopBuilder) -> SSAValue:
    rows, kind = Rows(nn.shape_of(op.input), [op.axis]), op.result.type
    # Reordering a product of floats could meet 0 × inf where the order that is given does not.
    if (op.kind == "add" or dtypes.is_integer(kind.dtype)) and parallel.pays(builder, rows.outer, rows.extents[0]):
        return parallel.scan(op, builder)
    with builder.map(rows.outer, kind) as body:

        def step(k: Size, total: Scalar) -> list[Scalar]:
            total = body.compute(op.kind, total, body.read(op.input, rows.at(body.point, [k])))
            body.write(body.outputs[0], rows.at(body.point, [k]), total)
            return [total]

        body.loop(rows.extents[0], step, [body.constant(identity(op.kind, kind.dtype), kind.dtype)])
    return builder.results[0]


@lowering(nn.SoftmaxOp)
def softmax(op: nn.SoftmaxOp, builder: LoopBuilder) -> SSAValue:
    rows = Rows(nn.shape_of(op.input), [op.axis])
    short = sizes.at_most(rows.extents[0], 8)  # cheaper to compute again, which also lets its users fuse
    with builder.map(rows.outer, op.result.type) as body:
        out, at = body.outputs[0], lambda k: rows.at(body.point, [k])
        peak = body.reduce("max", rows.extents, lambda k: body.read(op.input, at(k)))
        shifted = lambda k: body.read(op.input, at(k)) - peak
        raised = lambda k: shifted(k).min(0.0).apply("exp")  # the bound changes nothing, and makes `exp` shorter

        def term(k: Size) -> Scalar:
            power = raised(k)
            if not op.log and not short:
                body.write(out, at(k), power)
            return power

        total = body.reduce("add", rows.extents, term)
        scale = total.apply("log") if op.log else 1 / total
        with body.each(rows.extents) as (j,):
            if op.log:
                body.write(out, at(j), shifted(j) - scale)
            else:
                body.write(out, at(j), (raised(j) if short else body.read(out, at(j))) * scale)
    return builder.results[0]
