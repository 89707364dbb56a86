"""A pattern that sets the register tile of each matrix product. As a program, it times a few tiles."""

import timeit
from dataclasses import dataclass

import lowerdeck
import numpy as np
from lowerdeck.loops import MapOp, contraction_of, cpu, set_schedule
from lowerdeck.rewriting import PatternRewriter, RewritePattern, op_type_rewrite_pattern


@dataclass
class Retile(RewritePattern):
    rows: int = 4
    lanes: int = 16

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MapOp, rewriter: PatternRewriter) -> None:
        product = contraction_of(op)
        if product is not None and product.rows and product.columns:
            axes = {"row_axes": product.rows, "lane_axis": product.columns[-1]}
            set_schedule(op, cpu.Tiles(**axes, rows=self.rows, lanes=self.lanes, pack=True), rewriter)


def seconds(model: lowerdeck.Model, x: np.ndarray) -> float:
    return timeit.timeit(lambda: model(x), number=1)


if __name__ == "__main__":
    choices = {"chosen": [], "1 x 16": [Retile(1, 16)], "4 x 16": [Retile(4, 16)], "6 x 64": [Retile(6, 64)]}
    models = [lowerdeck.compile("layer.onnx", threads=1, passes={"loops": passes}) for passes in choices.values()]
    x = np.random.default_rng(0).random((96, 256), np.float32)
    best = np.min([[seconds(model, x) for model in models] for _ in range(50)], axis=0)  # they take turns
    for name, time in zip(choices, best):
        print(f"{name}: {time * 1e6:.0f} µs, {time / best[0]:.2f} of the chosen schedule's time")
