"""Times NonMaxSuppression on 20,000 boxes and 80 classes beside ONNX Runtime."""

import argparse
import time
from collections.abc import Callable

import lowerdeck
import numpy as np
import onnx
import onnxruntime

BOXES, CLASSES = 20_000, 80
MODEL = f"""
<ir_version: 8, opset_import: ["": 11]>
nms (float[1, {BOXES}, 4] boxes, float[1, {CLASSES}, {BOXES}] scores, int64[1] limit, float[1] iou, float[1] score)
    => (int64[N, 3] rows) {{ rows = NonMaxSuppression(boxes, scores, limit, iou, score) }}
"""


def milliseconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    model, options = onnx.parser.parse_model(MODEL), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    ours, peer = (
        lowerdeck.compile(model, threads=threads),
        onnxruntime.InferenceSession(model.SerializeToString(), options),
    )
    random = np.random.default_rng(0)
    corners = random.uniform(0, 600, (1, BOXES, 2))
    boxes = np.concatenate([corners, corners + random.uniform(10, 120, corners.shape)], 2).astype(np.float32)
    feeds = {"boxes": boxes, "scores": random.random((1, CLASSES, BOXES), np.float32), "iou": np.array([0.5], "f")}
    print("| Scores that pass | Limit | lowerdeck, ms | ONNX Runtime, ms |\n| --- | --- | --- | --- |")
    for passing, limit in ((0.001, 100), (0.05, 100), (0.5, 100), (1, 100), (0.1, 2**63 - 1)):
        feeds.update(limit=np.array([limit]), score=np.array([1 - passing], "f"))
        np.testing.assert_array_equal(ours.run(feeds)[0], peer.run(None, feeds)[0])
        times = [milliseconds(run) for run in (lambda: ours.run(feeds), lambda: peer.run(None, feeds))]
        print(f"| {passing:.1%} | {limit if limit < BOXES else 'none'} | {times[0]:.2f} | {times[1]:.2f} |")


if __name__ == "__main__":
    main()
