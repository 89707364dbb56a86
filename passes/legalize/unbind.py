"""Finds `nn.unbind` in the slices that exporters write for it, and lowers it to slices that copy nothing else."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.nn.op import replaced
from ...dialects.quick_operation import walk
from ..rewriting import PatternPass, apply_patterns, producer, replace
from .sequence_forms import element_at


def _position_taken(squeeze: nn.ReshapeOp, axis: int) -> int | None:
    """`i`, if the op gives `x[:, i]` by dropping the axis of a slice."""
    if not (piece := producer(squeeze.input, nn.SliceOp)):
        return None
    whole = nn.shape_of(piece.input)
    fits = piece.shape == replaced(whole, axis, 1) and squeeze.shape == replaced(whole, axis)
    fits = fits and set(replaced(piece.starts, axis)) <= {0} and set(replaced(piece.steps, axis)) <= {1}
    return start if fits and isinstance(start := piece.starts[axis], int) else None


def _squeezed_slices(x: SSAValue, axis: int, block: Block | None) -> dict[nn.ReshapeOp, int]:
    pieces = [use.operation for use in x.uses if isinstance(use.operation, nn.SliceOp)]
    users = [use.operation for piece in pieces for use in piece.result.uses if use.operation.parent is block]
    taken = {user: _position_taken(user, axis) for user in users if isinstance(user, nn.ReshapeOp)}
    return {user: position for user, position in taken.items() if position is not None}


class GatherSqueezedSlices(RewritePattern):
    """squeeze(x[0:1]), squeeze(x[1:2]), … for the whole axis → unbind(x)

    A Split is imported as its slices, so this covers Split + Squeeze as well as Slice + Squeeze.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ReshapeOp, rewriter: PatternRewriter) -> None:
        if not (piece := producer(op.input, nn.SliceOp)) or op.parent is None:
            return
        whole = nn.shape_of(piece.input)
        cut = [axis for axis, (have, taken) in enumerate(zip(whole, piece.shape)) if have != taken]
        if len(cut) != 1 or not isinstance(length := whole[cut[0]], int) or _position_taken(op, cut[0]) != 0:
            return
        squeezes = _squeezed_slices(piece.input, cut[0], op.parent)
        if len(set(squeezes.values())) != length:
            return
        graph = nn.Graph.before(next(other for other in op.parent.ops if other in squeezes), rewriter)
        rows = graph.insert(nn.UnbindOp(piece.input, axis=cut[0])).results
        for squeeze, position in squeezes.items():
            rewriter.replace(squeeze, [], [rows[position]])


class RecognizeUnbind(PatternPass):
    """Turns squeezed slices that cover a whole axis into one `nn.unbind`."""

    name = "recognize-unbind"
    patterns = (GatherSqueezedSlices(),)


class UnbindAsSequence(RewritePattern):
    """sequence_construct(every result of unbind(x)) → unbind(x) as a sequence"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.SequenceConstructOp, rewriter: PatternRewriter) -> None:
        unbind = producer(op.elements[0], nn.UnbindOp)
        if unbind and tuple(op.elements) == tuple(unbind.results):
            rewriter.replace(op, nn.UnbindOp(unbind.input, axis=unbind.axis, as_sequence=True))


class ReadInPlace(RewritePattern):
    """sequence_at(unbind(x), i) → x[i], and sequence_length(unbind(x)) → the size of the axis"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.SequenceAtOp | nn.SequenceLengthOp, rewriter: PatternRewriter) -> None:
        if not (unbind := producer(op.sequence, nn.UnbindOp)):
            return
        graph = nn.Graph.before(op, rewriter)
        if isinstance(op, nn.SequenceAtOp):
            replace(op, rewriter, element_at(graph.wrap(unbind.input), unbind.axis, graph.wrap(op.position)))
        else:
            replace(op, rewriter, graph.sizes(nn.shape_of(unbind.input)[unbind.axis]))


class SliceEachResult(RewritePattern):
    """unbind(x) with a result for each position → x[0], x[1], …"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.UnbindOp, rewriter: PatternRewriter) -> None:
        if all(isinstance(kind, nn.TensorType) for kind in op.result_types):
            x = nn.Graph.before(op, rewriter).wrap(op.input)
            replace(op, rewriter, *(x.take(op.axis, position) for position in range(len(op.results))))


class LegalizeUnbind(PatternPass):
    """Rewrites `nn.unbind` as slices. One whose sequence is used as a whole is left to `legalize-sequences`."""

    name = "legalize-unbind"
    patterns = (UnbindAsSequence(), ReadInPlace())

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(inner, nn.UnbindOp) for inner in walk(op)):
            apply_patterns(op, self.patterns)
            apply_patterns(op, [SliceEachResult()])  # last, as the others look for the op that it removes
