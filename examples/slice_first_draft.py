from lowerdeck.rewriting import Graph, PatternRewriter, RewritePattern, nn, op_type_rewrite_pattern, replace, sole_user


class SliceFirst(RewritePattern):
    """(x @ w)[rows, columns] → x[rows, :] @ w[:, columns]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MatmulOp, rewriter: PatternRewriter) -> None:
        cut = sole_user(op.result, nn.SliceOp)
        if cut is None or op.result.type.rank != 2 or min(cut.steps) < 0:  # leave reversals alone
            return
        x, w = map(Graph.before(cut, rewriter).wrap, op.operands)
        rows = x.slice(0, cut.starts[0], cut.shape[0])
        columns = w.slice(1, cut.starts[1], cut.shape[1])
        replace(cut, rewriter, rows.apply(nn.MatmulOp, columns, accumulator=op.accumulator))
