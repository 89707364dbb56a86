"""Times each family of operators alone beside ONNX Runtime, at two sizes, as a Markdown table.

    python benchmarks/operators.py [--only REGEX] [--threads N] [--cpu NAME]

A ratio above 1 is in lowerdeck's favour. It exits with 1 if one is under 0.8.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import lowerdeck
import numpy as np
import onnx
import onnxruntime

RANDOM = np.random.default_rng(0)
SIZES = {"small": (16, 16), "large": (64, 96)}  # the channels and the side of an image
_LEAST_RATIO = 0.8


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def cases(c: int, s: int) -> Iterator[tuple[str, str, dict[str, Any], dict[str, Any]]]:
    """A name, the nodes, their inputs and their constants."""
    image, rows, f = {"x": normal(1, c, s, s)}, {"x": normal(s * 4, c * 8)}, np.float32
    positive, pair = {"x": abs(image["x"]) + 0.1}, image | {"z": normal(1, c, s, s)}
    plain = "Relu Sigmoid Tanh Exp Erf Gelu HardSwish Mish Softplus Elu Sin Tan Atan Sinh Round"
    yield from ((name, f"y = {name}(x)", image, {}) for name in plain.split())
    yield from ((name, f"y = {name}(x)", positive, {}) for name in ("Log", "Sqrt", "Reciprocal"))
    yield from ((name, f"y = {name}(x, z)", pair, {}) for name in ("Add", "Div", "Max", "Less"))
    yield "Pow", "y = Pow(x, z)", pair | positive, {}
    yield "Pow by a constant", "y = Pow(x, p)", positive, {"p": f(0.3)}
    yield "Mod", "y = Mod<fmod=1>(x, z)", pair, {}
    yield "Where", "m = Less(x, z) y = Where(m, x, z)", pair, {}
    yield "PRelu", "y = PRelu(x, w)", image, {"w": normal(c, 1, 1)}
    yield "Cast", "y = Cast<to=10>(x)", image, {}
    yield "QuantizeLinear", "y = QuantizeLinear(x, s, z)", image, {"s": f(0.1), "z": np.uint8(128)}
    yield "DynamicQuantizeLinear", "y, s, z = DynamicQuantizeLinear(x)", image, {}
    for name, axes in (("ReduceSum", [1]), ("ReduceMean", [2, 3]), ("ReduceMax", [3]), ("ReduceL2", [2])):
        yield name, f"y = {name}(x, axes)", image, {"axes": axes}
    yield "ArgMax", "y = ArgMax<axis=1>(x)", image, {}
    yield "CumSum", "y = CumSum(x, axis)", rows, {"axis": 1}
    yield "TopK", "y, at = TopK(x, k)", rows, {"k": [10]}
    yield "Softmax", "y = Softmax(x)", rows, {}
    yield "Softmax of channels", "y = Softmax<axis=1>(x)", image, {}
    yield "LayerNormalization", "y = LayerNormalization(x, w, w)", rows, {"w": normal(c * 8)}
    yield "InstanceNormalization", "y = InstanceNormalization(x, w, w)", image, {"w": normal(c)}
    yield "BatchNormalization", "y = BatchNormalization(x, w, w, w, w)", image, {"w": abs(normal(c))}
    yield "LRN", "y = LRN<size=5>(x)", image, {}
    yield "MatMul", "y = MatMul(x, w)", rows, {"w": normal(c * 8, c * 8)}
    yield "MatMul of inputs", "y = MatMul(x, z)", pair, {}
    yield "Einsum", 'y = Einsum<equation="bchw,bdhw->bcd">(x, z)', pair, {}
    for name, options, shape in (
        ("Conv 3×3", "pads=[1, 1, 1, 1]", (c, c, 3, 3)),
        ("Conv 1×1", "group=1", (c, c, 1, 1)),
        ("Conv in groups", "group=4", (c, c // 4, 3, 3)),
        ("Conv depthwise", f"group={c}, pads=[1, 1, 1, 1]", (c, 1, 3, 3)),
        ("Conv depthwise, dilated", f"group={c}, dilations=[4, 4], pads=[4, 4, 4, 4]", (c, 1, 3, 3)),
    ):
        yield name, f"y = Conv<{options}>(x, w)", image, {"w": normal(*shape)}
    yield "ConvTranspose", "y = ConvTranspose<strides=[2, 2]>(x, w)", image, {"w": normal(c, c // 2, 4, 4)}
    for name in ("MaxPool", "AveragePool"):
        yield name, f"y = {name}<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)", image, {}
    for mode in ("nearest", "linear", "cubic"):
        yield f"Resize {mode}", f'y = Resize<mode="{mode}">(x, "", scales)', image, {"scales": f([1, 1, 2, 2])}
    yield "GridSample", "y = GridSample(x, grid)", image | {"grid": np.tanh(normal(1, s, s, 2))}, {}
    boxes = {"boxes": np.sort(RANDOM.uniform(0, s, (s, 2, 2)).astype(f), 1).reshape(s, 4), "at": np.zeros(s, np.int64)}
    yield "RoiAlign", "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, boxes, at)", image | boxes, {}
    yield "Transpose", "y = Transpose<perm=[0, 2, 3, 1]>(x)", image, {}
    yield "DepthToSpace", "y = DepthToSpace<blocksize=2>(x)", image, {}
    yield "Concat", "y = Concat<axis=1>(x, z)", pair, {}
    yield "Slice", "y = Slice(x, a, b, axes, steps)", image, {"a": [1, 0], "b": [s, s], "axes": [2, 3], "steps": [2, 2]}
    yield "Pad", 'y = Pad<mode="reflect">(x, pads)', image, {"pads": [0, 0, 2, 2] * 2}
    yield "Tile", "y = Tile(x, times)", image, {"times": [1, 1, 2, 2]}
    yield "Gather", "y = Gather(x, at)", rows | {"at": RANDOM.integers(0, s * 4, s * 4)}, {}
    places = {"at": RANDOM.permuted(np.indices(rows["x"].shape)[1], axis=1)}
    yield "GatherElements", "y = GatherElements<axis=1>(x, at)", rows | places, {}
    yield "ScatterElements", "y = ScatterElements<axis=1>(x, at, x)", rows | places, {}
    updates = {"at": RANDOM.permutation(s * 4)[:s, None], "new": normal(s, c * 8)}
    yield "ScatterND", "y = ScatterND(x, at, new)", rows | updates, {}
    yield "NonZero", "m = Less(x, z) y = NonZero(m)", pair, {}
    for name, gates in (("LSTM", 4), ("GRU", 3)):
        weights = {"w": normal(1, gates * c * 4, c * 4) / c}
        yield name, f"y = {name}<hidden_size={c * 4}>(x, w, w)", {"x": normal(s, 1, c * 4)}, weights
    yield "Attention", "y = Attention(x, x, x)", {"x": normal(1, 4, s * 4, c)}, {}
    yield "DFT", "y = DFT(x)", {"x": normal(s, c * 8, 2)}, {}


def model_of(nodes: str, inputs: dict[str, Any], constants: dict[str, Any]) -> bytes:
    opset = 23 if "Attention" in nodes else 21  # ONNX Runtime lacks some later versions
    helper, model = (
        onnx.helper,
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> m () => () {{{nodes}}}'),
    )
    kinds = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    model.graph.input.extend(helper.make_tensor_value_info(name, kinds[name], x.shape) for name, x in inputs.items())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    model.graph.output.append(onnx.ValueInfoProto(name="y"))
    return model.SerializeToString()


def best_seconds(runs: list[Callable[[], Any]], seconds: float) -> list[float]:
    """In turns, so that a disturbance meets them all."""
    best, stop, rounds = [np.inf] * len(runs), time.perf_counter() + seconds, 0
    while (rounds := rounds + 1) < 3 or time.perf_counter() < stop:
        for at, run in enumerate(runs):
            for _ in range(3):
                start = time.perf_counter()
                run()
                best[at] = min(best[at], time.perf_counter() - start)
    return best


def ratio(nodes: str, inputs: dict[str, Any], constants: dict[str, Any], flags: argparse.Namespace) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = flags.threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    peer = onnxruntime.InferenceSession(source := model_of(nodes, inputs, constants), options)
    model = lowerdeck.compile(source, threads=flags.threads, cpu=flags.cpu)
    got, want = (np.float64(y) for (y,) in (model.run(inputs), peer.run(None, inputs)))
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3 * np.abs(want).max(), err_msg=nodes)
    own, other = best_seconds([lambda: model.run(inputs), lambda: peer.run(None, inputs)], flags.seconds)
    return other / own


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu", default="host")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each figure (default: 0.1)")
    flags, worst = parser.parse_args(), np.inf
    print(f"| Operator | {' | '.join(size.capitalize() for size in SIZES)} |\n| --- | ---: | ---: |")
    for sized in zip(*(cases(*size) for size in SIZES.values())):
        if re.search(flags.only, name := sized[0][0]):
            ratios = [ratio(*case[1:], flags) for case in sized]
            print(f"| {name} | {' | '.join(f'{own:.2f}×' for own in ratios)} |", flush=True)
            worst = min(worst, *ratios)
    return int(worst < _LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
