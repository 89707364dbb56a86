"""Suppression and SSD post-processing, beside LiteRT."""

import lowerdeck
import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_models import T, assert_same, check, const, litert, out, single

import targets

pytestmark = pytest.mark.parametrize("target", targets.TARGETS)


def scalar(value, dtype="f4"):
    return np.array(value, dtype)


def boxes_and_scores(count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 1, (count, 2))
    return np.hstack([corners, corners + rng.uniform(-0.7, 0.7, (count, 2))]).astype("f4"), rng.random(count, "f4")


@pytest.mark.parametrize("sigma", [None, 0.0, 0.3])
def test_suppression(sigma, target):
    boxes, scores = boxes_and_scores(40)
    inputs = [T(boxes, open_axes=(0,)), T(scores, open_axes=(0,)), scalar(30, "i4"), scalar(0.3), scalar(0.2)]
    kind, outputs = "NON_MAX_SUPPRESSION_V4", [out("i4"), out("i4")]
    if sigma is not None:
        kind, inputs, outputs = "NON_MAX_SUPPRESSION_V5", [*inputs, sigma], [out("i4"), out(), out("i4")]
    few = [*boxes_and_scores(25), scalar(3, "i4"), scalar(0.5), scalar(0)]
    none = [boxes, scores, scalar(4, "i4"), scalar(0.5), scalar(2)]
    check(single(kind, inputs, outputs), target, few, none)


def test_an_overlap_equal_to_the_threshold_suppresses(target):
    boxes, scores = np.array([[0, 0, 2, 2], [0, 0, 1, 2], [5, 5, 6, 6]], "f4"), np.array([0.9, 0.8, 0.25], "f4")
    check(single("NON_MAX_SUPPRESSION_V4", [boxes, scores, 3, 0.5, 0.25], [out("i4"), out("i4")]), target)


@pytest.mark.parametrize(
    ("regular", "per_box", "lowest"), [(False, 1, 0.5), (False, 2, 0.5), (True, 1, 0.5), (True, 1, 0.97)]
)
@pytest.mark.parametrize("quantized", [False, True])
def test_post_process(regular, per_box, lowest, quantized, target):
    rng = np.random.default_rng(0)
    stored = [rng.integers(0, 256, (1, 60, 4), "u1"), rng.permutation(256)[:240].astype("u1").reshape(1, 60, 4)]
    tensors = [T(stored[0], 0.04, 128), T(stored[1], 1 / 256), const(rng.integers(40, 256, (60, 4), "u1"), 0.004)]
    for tensor in [] if quantized else tensors:
        tensor.array, tensor.scale = ((tensor.array.astype("f4") - tensor.zero_point) * tensor.scale).astype("f4"), None
    options = {"max_detections": 12, "max_classes_per_detection": per_box, "detections_per_class": 5, "num_classes": 3}
    options |= {"use_regular_nms": regular, "nms_score_threshold": lowest, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    net = single("TFLite_Detection_PostProcess", tensors, [out() for _ in range(4)], custom=flexbuffers.Dumps(options))
    got, want = lowerdeck.compile(net.bytes(), target).run(net.feeds), litert(net.bytes())(net.feeds)
    found = int(want[3][0]) * per_box
    assert found > 0 and (lowest < 0.9 or found < 12)
    for array in want[:3]:
        array[:, found:] = 0  # LiteRT leaves them unwritten in fast mode
    assert_same(got, want)
