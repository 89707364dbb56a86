"""Patterns on maps and schedules, written with `lowerdeck.loops`. The expected values are numpy's."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import succeeding
from lowerdeck.loops import Loops, MapOp, WriteOp, contraction_of, cpu, gpu, schedule_of, set_schedule
from lowerdeck.rewriting import ModulePass, RewritePattern, op_type_rewrite_pattern

import targets

RNG = np.random.default_rng(0)
X, W = (RNG.integers(-4, 5, shape).astype("f") for shape in [(13, 24), (24, 40)])
LAYER = models.from_text("m (float[n, 24] x) => (float[n, 40] y) { [dense] p = MatMul(x, w) y = Relu(p) }", w=W)
RESULT = np.maximum(X @ W, 0)


class Spy(ModulePass):
    name = "spy"

    def __init__(self):
        vars(self)["maps"] = []

    def apply(self, ctx, op):
        self.maps.extend((inner.axes, schedule_of(inner)) for inner in op.walk() if isinstance(inner, MapOp))


@dataclass
class Setting(RewritePattern):
    change: object

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MapOp, rewriter):
        set_schedule(op, self.change(schedule_of(op)) if callable(self.change) else self.change, rewriter)


class ColumnsFirst(RewritePattern):
    """map (rows, columns) → map (columns, rows)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MapOp, rewriter):
        (row, rows), (column, columns) = op.axes
        if contraction_of(op).rows != (row,):
            return
        (write,) = (inner for inner in op.walk() if isinstance(inner, WriteOp))

        def fill(body, index, out):
            body.write(out, index[::-1], body.recompute(write.value, {column: index[0], row: index[1]}))

        rewriter.replace(op, [], Loops.before(op, rewriter).map([columns, rows], op.result_types, fill))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_pattern_replaces_a_map(target):
    model = lowerdeck.compile(LAYER, target, passes={"loops": [ColumnsFirst(), spy := Spy()]})
    assert [str(extent) for axes, _ in spy.maps for _, extent in axes] == ["40", "n"]
    np.testing.assert_array_equal(model(X), RESULT)


@pytest.mark.parametrize(
    ("text", "message"),
    [("y = Softmax(x)", "what its map writes"), ("y = CumSum(x, one)", "carries"), ("y = Exp(x)", "depends on i0")],
)
def test_what_cannot_be_recomputed(text, message):
    class Copy(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: WriteOp, rewriter):
            if op.next_op is None or op.parent_op().name == "loop.for":
                loops = Loops.before(lowerdeck.loops.map_of(op), rewriter)
                loops.tabulate(op.tensor.type, lambda body, index: body.recompute(op.value, {}))

    model = models.from_text(f"m (float[3, 40] x) => (float[3, 40] y) {{ {text} }}", one=np.int64(1))
    with pytest.raises(lowerdeck.InputError, match=message):
        lowerdeck.compile(model, passes={"loops": [Copy()]})


def test_the_scalar_pattern_of_the_reference(tmp_path):
    page = (Path(__file__).parents[2] / "docs/loops.md").read_text(encoding="utf-8")
    (tmp_path / "halve.py").write_text(re.findall(r"(?s)```python\n(.*?)```", page)[0], encoding="utf-8")
    text = "m (float[2] x) => (float[2] y) { y = Div(x, three) }"
    lowered = succeeding(
        "lowerdeck-opt", models.saved(models.from_text(text, three=np.float32(3)), tmp_path / "m.onnx"), "-p", "loops"
    )
    flags = ["--load", tmp_path / "halve.py", "-p", "halve-by-product"]
    rewritten = succeeding("lowerdeck-opt", *flags, stdin=lowered.replace("value=3.0", "value=2.0"))
    assert "simd.div" in lowered and "simd.div" not in rewritten
    assert lowerdeck.compile(rewritten.encode())([1, 3]).tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("target", "schedule"),
    [
        ("cpu", cpu.Tiles(lane_axis="i1", lanes=16, row_axes=["i0"], rows=3, unroll=[["k0", 4]], tasks=2)),
        ("opencl", gpu.Tiles(item=[2, 4], group=[4, 2], staged=8)),
    ],
)
def test_a_schedule_is_kept_and_obeyed(target, schedule):
    passes = ["loops", Setting(schedule), before := Spy(), "choose-schedules", after := Spy()]
    np.testing.assert_array_equal(lowerdeck.compile(LAYER, target, passes=passes)(X), RESULT)
    assert before.maps == after.maps and type(after.maps[0][1]) is type(schedule)


def test_the_chosen_schedule_is_changed_or_handed_back():
    passes = ["loops,choose-schedules", chosen := Spy(), Setting(lambda old: replace(old, rows=5)), changed := Spy()]
    np.testing.assert_array_equal(lowerdeck.compile(LAYER, passes=passes)(X), RESULT)
    assert changed.maps[0][1] == replace(chosen.maps[0][1], rows=5)
    passes = [*passes[:1], passes[2], Spy(), Setting(None), "choose-schedules", again := Spy()]
    np.testing.assert_array_equal(lowerdeck.compile(LAYER, passes=passes)(X), RESULT)
    assert again.maps == chosen.maps


@pytest.mark.parametrize(
    ("before", "schedule", "message"),
    [
        ("loops", cpu.Tiles(lane_axis="k0", lanes=8), "node 'dense'.*not a legal schedule: k0 is not an axis"),
        ("loops", cpu.Tiles(rows=4), "rows need row_axes"),
        ("loops", cpu.Tiles(lane_axis="i1", row_axes=("i0",), strip=2), "strip needs an axis besides"),
        ("loops", cpu.Tiles(lane_axis="i1", row_block=4, strip=2), "it can have only one"),
        ("loops", gpu.Rows(items=3), "items must be a power of two"),
        ("loops", gpu.Points(), "has #gpu.points"),
        ("loops", "fast", "'fast' is not a schedule"),
        ("optimize,spell-out-checks,lower-to-loops", cpu.Tiles(), "would be lost"),
        ("loops,choose-schedules,tile", cpu.Tiles(), "already follows a schedule"),
    ],
)
def test_a_schedule_is_refused_with_the_reason(before, schedule, message):
    with pytest.raises(lowerdeck.InputError, match=message):
        lowerdeck.compile(LAYER, passes=[before, Setting(schedule)])
