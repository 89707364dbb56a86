"""Replaces a map with several that write its results, of which the sizes of a run leave only one any points."""

from collections.abc import Sequence

from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop
from ...dialects.loop import MapOp


def replace_with_alternatives(kernel: MapOp, helpers: Sequence[MapOp], writers: Sequence[MapOp]) -> None:
    """The helpers make what the writers read."""
    for made in (*helpers, *writers):
        made.location, made.nodes = kernel.location, kernel.nodes
        Rewriter.insert_op(made, InsertPoint.before(kernel))
    for position, old in enumerate(kernel.results):
        parts = [made.results[position] for made in writers]
        join = next((use.operation for use in old.uses if isinstance(use.operation, loop.JoinOp)), None)
        if join is not None:
            join.operands = [part for own in join.operands for part in (parts if own is old else [own])]
        elif len(parts) > 1:
            Rewriter.insert_op(join := loop.JoinOp.make(parts, [old.type]), InsertPoint.before(kernel))
        old.replace_all_uses_with(parts[0] if len(parts) == 1 else join.results[0])  # pyright: ignore
    loop.discard(kernel)
