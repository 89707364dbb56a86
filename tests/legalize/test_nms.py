"""Non-maximum suppression against its definition in plain Python."""

import math

import lowerdeck
import numpy as np
import pytest
from legalizing import ENGINES, assert_same, compile_on, legalized, module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.symbolic import sizes

INT64_MAX = 2**63 - 1


def overlap(a, b, center):
    def extent(box, axis):
        first, second = float(box[axis]), float(box[axis + 2])
        return (first - second / 2, first + second / 2) if center else (min(first, second), max(first, second))

    sides = [(extent(a, axis), extent(b, axis)) for axis in range(2)]
    shared = math.prod(max(min(p[1], q[1]) - max(p[0], q[0]), 0) for p, q in sides)
    union = sum(math.prod(side[which][1] - side[which][0] for side in sides) for which in range(2)) - shared
    return shared / union if shared else 0


def nms_by_definition(boxes, scores, limit, iou, threshold=None, center=False):
    rows = []
    for batch, group in np.ndindex(scores.shape[:2]):
        row, kept = scores[batch, group].tolist(), []
        for box in sorted(range(len(row)), key=lambda box: (-row[box], box)):
            wanted = len(kept) < limit and (threshold is None or row[box] > threshold)
            if wanted and all(overlap(boxes[batch, box], boxes[batch, other], center) <= iou for other in kept):
                kept.append(box)
        rows += [(batch, group, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def nms(graph, boxes, scores, limit, *thresholds, center=False):
    scalars = [graph.lift(limit, np.int64), *(graph.lift(value, scores.dtype) for value in thresholds)]
    return graph.build(nn.NmsOp, boxes, scores, *scalars, count=graph.fresh_symbol("found"), center=center)


def open_types(dtype=np.float32):
    return tensor(dtype, "batch", "n", 4), tensor(dtype, "batch", "classes", "n")


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("center", "thresholded"), [(False, True), (True, True), (False, False)])
def test_it_matches_the_definition(engine, center, thresholded):
    """Small whole coordinates make every overlap exact, and give ties, flipped corners and boxes with no area."""
    scalars = [tensor(np.int64), *[tensor(np.float32)] * (1 + thresholded)]
    model = compile_on(engine, module_of(lambda *values: nms(*values, center=center), *open_types(), *scalars))
    random, found = np.random.default_rng(0), 0
    for _ in range(80):
        batch, classes, n = random.choice([0, 1, 2, 2, 3]), random.choice([0, 1, 3, 3]), random.choice([0, 1, 9, 40])
        boxes = random.integers(0, 6, (batch, n, 4)).astype(np.float32)
        scores = (random.integers(-2, 5, (batch, classes, n)) / 4).astype(np.float32)
        limits = [int(random.choice([-1, 0, 1, 3, 100, INT64_MAX])), float(random.choice([0, 0.25, 0.5, 1]))]
        limits += [float(random.choice([-1, 0, 0.5, 1]))] * thresholded
        want = nms_by_definition(boxes, scores, *limits, center=center)
        assert_same(model(boxes, scores, *limits), want)
        found += len(want)
    assert found > 200


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("limit", [2, INT64_MAX])
def test_fixed_sizes_and_limits(engine, dtype, limit):
    random = np.random.default_rng(1)
    boxes, scores = random.integers(0, 900, (2, 50, 4)).astype(dtype), random.random((2, 3, 50)).astype(dtype)
    types = tensor(dtype, *boxes.shape), tensor(dtype, *scores.shape)
    model = compile_on(engine, module_of(lambda *values: nms(*values, limit, 0.25, 0.5), *types))
    assert_same(model(boxes, scores), nms_by_definition(boxes, scores, limit, 0.25, 0.5))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_nan_score_comes_last_and_passes_no_threshold(engine):
    def build(*values):
        return nms(*values, 5, 0.5), nms(*values, 5, 0.5, -1.0)

    boxes = np.array([[[i, 0, i + 1, 1] for i in range(3)]], np.float32)
    without, thresholded = compile_on(engine, module_of(build, *open_types()))(boxes, [[[np.nan, 0.1, 0.2]]])
    assert (without[:, 2].tolist(), thresholded[:, 2].tolist()) == ([2, 1, 0], [2, 1])


@pytest.mark.parametrize("engine", ENGINES)
def test_ops_after_it_work_when_nothing_is_detected(engine):
    def build(graph, boxes, scores):
        rows = nms(graph, boxes, scores, 10, 0.5, 0.5)
        chosen = boxes.gather(rows.take(1, 0), rows.take(1, 2))
        return chosen * 2, chosen.reduce("add", [0]), graph.sizes(rows.shape[0])

    model, boxes = compile_on(engine, module_of(build, *open_types())), np.array([[[0, 0, 1, 2]]], np.float32)
    assert_same(model(boxes, [[[0.1]]]), [boxes[0, :0], 0 * boxes[0], np.int64(0)])
    assert_same(model(boxes, [[[0.9]]]), [2 * boxes[0], boxes[0], np.int64(1)])


@pytest.mark.parametrize("engine", ENGINES)
def test_sizes_that_disagree_are_a_fault(engine):
    types = tensor(np.float32, 1, "n", 4), tensor(np.float32, 1, 1, "m")
    model = compile_on(engine, module_of(lambda *values: nms(*values, 10, 0.5), *types))
    with pytest.raises(lowerdeck.LowerdeckError, match=r"'subject'.*numbers of boxes and of scores.* 2 and 3"):
        model(np.ones((1, 2, 4), np.float32), np.ones((1, 1, 3), np.float32))
    assert model(np.ones((1, 2, 4), np.float32), np.ones((1, 1, 2), np.float32)).tolist() == [[0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("thresholds", [(0.5,), (0.5, 0.1)])
def test_memory_is_bounded_by_the_boxes(thresholds):
    boxes, classes = 20_000, 80
    types = tensor(np.float32, 1, boxes, 4), tensor(np.float32, 1, classes, boxes)
    module = legalized(module_of(lambda *values: nms(*values, INT64_MAX, *thresholds), *types))
    worst = {"candidates": boxes, "found": boxes * classes}
    counts = [sizes.substitute(result.type.count, worst) for op in module.walk() for result in op.results]
    assert max(counts) == 3 * boxes * classes  # the result itself
