"""With default settings, the checks find a pattern's rare mistakes, and say what they covered."""

import random

import pytest
from lowerdeck.dialects import cpu, loop
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.rewriting import (
    Graph,
    ModulePass,
    RewritePattern,
    constant_array,
    nn,
    op_type_rewrite_pattern,
    producer,
    replace,
)
from lowerdeck.symbolic import sizes
from lowerdeck.testing import check_pipeline, check_rewrite, checks, graphs
from lowerdeck.testing.plans import Plan, Step
from lowerdeck.testing.strategies import recipe_of
from lowering import after


class FoldPad(RewritePattern):
    """conv(pad(x, 0)) → conv(x) with more padding. It may forget one of the things that it must look at."""

    def __init__(self, forgets=None):
        self.forgets = forgets

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvOp, rewriter):
        pad = producer(op.operands[0], nn.PadOp)
        if pad is None or isinstance(op.pads, str) or pad.pads[0] != (0, 0) or pad.pads[-1] != (0, 0):
            return
        adds = all(sizes.at_most(0, count) for pair in pad.pads for count in pair)
        if not adds or (self.forgets != "mode" and pad.mode != "constant"):
            return
        value = constant_array(pad.operands[1])
        if self.forgets != "value" and (value is None or value != 0):
            return
        pads = [(a + c, b + d) for (a, b), (c, d) in zip(pad.pads[1:-1], op.pads)]
        x, weights = map(Graph.before(op, rewriter).wrap, (pad.operands[0], op.operands[1]))
        replace(op, rewriter, x.apply(nn.ConvOp, weights, **op.parameters | {"pads": pads}))


@pytest.mark.parametrize(("forgets", "seed"), [("value", 0), ("value", 1), ("value", 2), ("mode", 0)])
def test_what_a_pattern_forgets_is_found_among_all_ops(forgets, seed, monkeypatch):
    monkeypatch.setattr(checks, "SHRINK_STEPS", 0)
    monkeypatch.setattr(checks, "shrink", lambda subject, example: example)
    with pytest.raises(AssertionError, match=r"^the pass 'fold-pad' changes output"):
        check_rewrite(FoldPad(forgets), seed=seed)


def test_the_report_says_what_the_pattern_met_and_is_repeatable():
    report, again = (check_rewrite(FoldPad(), graphs(["nn.pad", "nn.conv"]), examples=15) for _ in range(2))
    assert report.tried > report.fired == report.compared == 15 <= report.firings["fold-pad"]
    assert report.never_seen["nn.pad"]["mode"] == ["edge", "reflect", "symmetric", "wrap"]
    assert "0" not in report.never_seen["nn.pad"]["value"] and "1" in report.never_seen["nn.pad"]["value"]
    assert "fired on 15" in str(report) and "mode: edge, reflect, symmetric, wrap" in str(report)
    assert again == report


def test_a_pattern_that_never_fires_is_told_which_op_was_missing():
    with pytest.raises(AssertionError, match=r"(?s)'fold-pad' never fired on 30 graphs.*never seen: nn\.pad"):
        check_rewrite(FoldPad(), graphs(["nn.conv"]), examples=3)


def test_a_strategy_of_the_users_is_checked_too():
    own = graphs(["nn.neg"], max_ops=3).map(lambda module: module.clone())
    assert check_rewrite("simplify", own, examples=3).compared == 3


def test_some_graphs_cross_vectors_tiles_and_threads():
    schedules = []

    class Look(ModulePass):
        name = "look"

        def apply(self, ctx, op):
            steps = pipeline(SetTarget("cpu", "x86-64-v3", threads=2))
            chosen = after(steps[: [step.name for step in steps].index("choose-cpu-schedules") + 1], op)
            for kernel in loop.all_maps(chosen):
                if isinstance(schedule := kernel.attributes[loop.SCHEDULE_KEY], cpu.TilesAttr):
                    schedules.append((schedule.data, dict(kernel.axes).get(schedule.data.lane_axis)))

    check_pipeline(graphs(["nn.matmul"], max_ops=1), "interp", passes=[Look()], allow_unfired=True)
    assert any(isinstance(tiles.tasks, int) and tiles.tasks > 1 for tiles, _ in schedules)
    assert any(isinstance(size, int) and size > tiles.lanes >= 16 and size % tiles.lanes for tiles, size in schedules)


def test_a_plan_builds_the_same_graph_again():
    recipe, chance = recipe_of(graphs()), random.Random(0)
    for _ in range(20):
        module, plan = recipe.build(Plan(tuple(map(Step, chance.sample(recipe.generators, 4)))), chance.randrange)
        assert str(recipe.build(plan, lambda options: 0)[0]) == str(module)
