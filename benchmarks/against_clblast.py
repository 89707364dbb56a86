"""Measures matrix products and ResNet's convolutions beside CLBlast on one OpenCL device, as a Markdown table.

    python benchmarks/against_clblast.py [--device D] [--device-profile P] [--seconds S] [--only TEXT]

It needs CLBlast's library (Debian's libclblast1), and exits with 1 if the geometric mean is below 1.0×.

lowerdeck's time is that of a whole call, with its transfers. CLBlast's operands are already on the device, and stay
there. Both take NCHW images. For a 1×1 convolution with no stride, CLBlast gets the faster of Convgemm and Gemm.
"""

import argparse
import ctypes
import ctypes.util
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import lowerdeck
import numpy as np
import onnx
import pyopencl as cl
from lowerdeck.dialects.program import target_of
from lowerdeck.passes.optimize.conv_strategies import best_strategy
from lowerdeck.rewriting import ModulePass, nn
from onnx import helper, numpy_helper

MATMULS = [(256, 256, 256), (512, 512, 512), (1024, 1024, 1024), (1, 2048, 1000), (16, 768, 3072), (4096, 256, 16)]
# The input's side and channels, the outputs, the window and the stride.
CONVOLUTIONS = [
    (224, 3, 64, 7, 2),
    (56, 64, 64, 3, 1),
    (56, 64, 256, 1, 1),
    (56, 128, 128, 3, 2),
    (28, 128, 128, 3, 1),
    (28, 512, 128, 1, 1),
    (14, 256, 256, 3, 1),
    (14, 1024, 256, 1, 1),
    (7, 512, 512, 3, 1),
    (7, 512, 2048, 1, 1),
]
_ROW_MAJOR, _NOT_TRANSPOSED, _CROSS_CORRELATION = 101, 111, 151
RANDOM = np.random.default_rng(0)


class Clblast:
    def __init__(self, context: cl.Context) -> None:
        if (name := ctypes.util.find_library("clblast")) is None:
            sys.exit("error: CLBlast is not installed\n  help: apt-get install libclblast1")
        self.library, self.queue = ctypes.CDLL(name), cl.CommandQueue(context)

    def upload(self, array: np.ndarray) -> cl.Buffer:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

    def call(self, routine: str, *arguments: Any) -> None:
        plain = lambda x: ctypes.c_void_p(x.int_ptr) if isinstance(x, cl.Buffer) else ctypes.c_size_t(x)
        converted = [ctypes.c_float(x) if isinstance(x, float) else plain(x) for x in arguments]
        if status := getattr(self.library, routine)(
            *converted, ctypes.byref(ctypes.c_void_p(self.queue.int_ptr)), None
        ):
            sys.exit(f"error: {routine} failed with the status {status}")
        self.queue.finish()

    def gemm(self, m: int, k: int, n: int, a: cl.Buffer, b: cl.Buffer, c: cl.Buffer) -> None:
        forms = _ROW_MAJOR, _NOT_TRANSPOSED, _NOT_TRANSPOSED
        self.call("CLBlastSgemm", *forms, m, n, k, 1.0, a, 0, k, b, 0, n, 0.0, c, 0, n)


@dataclass
class Case:
    name: str
    operations: int
    node: onnx.NodeProto
    x: np.ndarray
    weights: np.ndarray
    routines: list[Callable[[Clblast, cl.Buffer, cl.Buffer, cl.Buffer], None]]  # on x, the weights and the result

    def model(self) -> onnx.ModelProto:
        x, y = (helper.make_tensor_value_info(name, 1, shape) for name, shape in (("x", self.x.shape), ("y", None)))
        return helper.make_model(
            helper.make_graph([self.node], "case", [x], [y], [numpy_helper.from_array(self.weights, "w")]),
            opset_imports=[helper.make_opsetid("", 17)],
        )


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def matmul(m: int, k: int, n: int) -> Case:
    node, routine = helper.make_node("MatMul", ["x", "w"], ["y"]), lambda blas, x, w, y: blas.gemm(m, k, n, x, w, y)
    gemv = lambda blas, x, w, y: blas.call("CLBlastSgemv", _ROW_MAJOR, 112, k, n, 1.0, w, 0, n, x, 0, 1, 0.0, y, 0, 1)
    routines = [routine, gemv] if m == 1 else [routine]
    return Case(f"matmul {m}×{k}×{n}", 2 * m * k * n, node, normal(m, k), normal(k, n), routines)


class AsInnerLayer(ModulePass):
    """Alone in a model, a convolution reads a raw input, which rules out Winograd. Inside ResNet it does not."""

    name = "as-inner-layer"

    def apply(self, ctx: Any, op: Any) -> None:
        for conv in op.walk():
            if isinstance(conv, nn.ConvOp):
                conv.strategy = best_strategy(conv, target_of(op).machine.rates, is_raw=False)


def convolution(side: int, inputs: int, outputs: int, window: int, stride: int) -> Case:
    pad = window // 2
    node = helper.make_node("Conv", ["x", "w"], ["y"], strides=[stride] * 2, pads=[pad] * 4)
    geometry = _CROSS_CORRELATION, inputs, side, side, window, window, pad, pad, stride, stride, 1, 1, outputs, 1
    routines = [lambda blas, x, w, y: blas.call("CLBlastSconvgemm", *geometry, x, 0, w, 0, y, 0)]
    if window == stride == 1:
        routines.append(lambda blas, x, w, y: blas.gemm(outputs, inputs, side * side, w, x, y))
    weights = normal(outputs, inputs, window, window)
    name = f"conv {window}×{window}/{stride}, {side}², {inputs}→{outputs}"
    return Case(name, 2 * weights.size * (side // stride) ** 2, node, normal(1, inputs, side, side), weights, routines)


def cases() -> Iterator[Case]:
    yield from (matmul(*shape) for shape in MATMULS)
    yield from (convolution(*shape) for shape in CONVOLUTIONS)


def best_seconds(runs: list[Callable[[], Any]], seconds: float) -> list[float]:
    """In turns, so that a disturbance meets them all."""
    times, stop = [list[float]() for _ in runs], time.perf_counter() + seconds
    while len(times[0]) < 3 or time.perf_counter() < stop:
        for run, taken in zip(runs, times):
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def compare(case: Case, flags: argparse.Namespace, peers: dict[Any, Clblast]) -> tuple[float, float]:
    """The seconds that lowerdeck and CLBlast take, once they have given the same result."""
    options = {"device": flags.device, "device_profile": flags.device_profile, "passes": {"optimize": [AsInnerLayer()]}}
    model: Any = lowerdeck.compile(case.model(), "opencl", **options)
    device, ours = model.executable.device, model(case.x)
    if device not in peers:
        peers[device] = Clblast(device.context)
        print(f"{device.name} ({device.platform}), profile {flags.device_profile or device.profile}\n")
        print("| Case | lowerdeck, GFLOP/s | CLBlast, GFLOP/s | Ratio |\n| --- | ---: | ---: | ---: |")
    blas, runs = peers[device], [lambda: model(case.x)]
    for routine in case.routines:
        buffers = [blas.upload(array) for array in (case.x, case.weights, np.zeros_like(ours))]
        runs.append(lambda routine=routine, buffers=buffers: routine(blas, *buffers))
        runs[-1]()
        cl.enqueue_copy(blas.queue, theirs := np.empty_like(ours), buffers[2])
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max(), err_msg=case.name)
    own, *others = best_seconds(runs, flags.seconds)
    return own, min(others)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--device-profile")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each case (default: 2)")
    parser.add_argument("--only", default="", metavar="TEXT", help="keep the cases whose names have this")
    flags, ratios, peers = parser.parse_args(), [], {}
    for case in (case for case in cases() if flags.only in case.name):
        ours, theirs = compare(case, flags, peers)
        ratios.append(theirs / ours)
        speeds = " | ".join(f"{case.operations / seconds / 1e9:.1f}" for seconds in (ours, theirs))
        print(f"| {case.name} | {speeds} | {ratios[-1]:.2f}× |", flush=True)
    if not ratios:
        parser.error(f"no case has '{flags.only}' in its name")
    print(f"\nGeometric mean: {(mean := statistics.geometric_mean(ratios)):.2f}×")
    return int(mean < 1)


if __name__ == "__main__":
    sys.exit(main())
