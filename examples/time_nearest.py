"""Times the kernel of points.nearest against its expansion. They take turns, so a busy machine slows both."""

import timeit

import lowerdeck
import nearest  # noqa: F401  it registers the op
import numpy as np

kernel = lowerdeck.compile("clouds.onnx", threads=1)
expansion = lowerdeck.compile("clouds.onnx", threads=1, passes="expand-custom-ops{keep_kernels=false}")
points, cloud = np.random.default_rng(0).random((2, 2048, 3), np.float32)
np.testing.assert_allclose(kernel(points, cloud), expansion(points, cloud), rtol=1e-5)


def seconds(model: lowerdeck.Model) -> float:
    return timeit.timeit(lambda: model(points, cloud), number=1)


own, expanded = np.min([(seconds(kernel), seconds(expansion)) for _ in range(30)], axis=0)
print(f"kernel {own * 1e3:.2f} ms, expansion {expanded * 1e3:.2f} ms: {expanded / own:.1f} times as fast")
