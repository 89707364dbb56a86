"""The valid models that mutations start from. Weights are few, so that most damage falls on the structure."""

import numpy as np
import small_models
from flatbuffers import flexbuffers
from tflite_models import Net, T, const, noise, out, single

_ONNX = [
    """m (float[n, 2, 6, 6] x) => (float y, int64 where) {
        c = Conv<pads = [1, 1, 1, 1], strides = [2, 1], dilations = [1, 1], group = 1>(x, filters, two)
        b = BatchNormalization<epsilon = 0.001>(c, two, two, two, two)
        p, where = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER", ceil_mode = 0>(b)
        t = ConvTranspose<strides = [2, 2], output_padding = [1, 1]>(p, filters)
        a = AveragePool<kernel_shape = [3, 3], pads = [1, 0, 1, 0], count_include_pad = 1>(t)
        scales = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>()
        y = Resize<mode = "linear">(a, "", scales)
    }""",
    """m (int64[n, 4] ids) => (float y, int64 best) <int64[1] one = {1}, int64[3] shape = {0, -1, 2}> {
        e = Gather<axis = 0>(square, ids)
        norm = LayerNormalization<axis = -1>(e, two, two)
        t = Transpose<perm = [0, 2, 1]>(norm)
        m = MatMul(norm, t)
        s = Softmax<axis = -1>(m)
        r = Reshape(s, shape)
        a, b = Split<axis = 1, num_outputs = 2>(r)
        c = Concat<axis = 2>(a, b)
        k, best = TopK<axis = 1>(c, one)
        y = ReduceMean<keepdims = 0>(k, one)
    }""",
    """m (float[3, 4] x) => (float y, int64 found) <int64[1] start = {3}, int64[1] end = {0}, int64[1] back = {-1},
            int64[4] pads = {1, 0, 1, 1}, int64[2] twice = {2, 1}, int64 zero = {0}, int64 five = {5},
            int64 one = {1}> {
        s = Slice(x, start, end, back, back)
        p = Pad<mode = "reflect">(s, pads)
        t = Tile(p, twice)
        shape = Shape(t)
        f = ConstantOfShape<value = float[1] {2.0}>(shape)
        r = Range(zero, five, one)
        g = Gather(f, r)
        e = Einsum<equation = "ij,kj->ik">(t, g)
        y = CumSum(e, one)
        found = NonZero(y)
    }""",
    """m (float[2] x, bool flag) => (float y, float all) <int64 trips = {3}> {
        y, all = Loop(trips, "", x) <body = b (int64 i, bool go, float[2] a)
                => (bool again, float[2] next, float[2] row) {
            again = Identity(go)
            next = If(flag) <then_branch = t () => (float[2] p) { p = Add(a, x) },
                             else_branch = e () => (float[2] q) { q = Mul(a, two) }>
            row = Neg(next)
        }>
    }""",
    """m (float[1, 5, 4] boxes, float[1, 2, 5] scores) => (int64 kept, float joined)
            <int64[1] limit = {3}, float[1] overlap = {0.5}, int64 one = {1}> {
        kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, limit, overlap)
        parts = SplitToSequence<axis = 1, keepdims = 0>(boxes)
        part = SequenceAt(parts, one)
        more = SequenceInsert(parts, part)
        joined = ConcatFromSequence<axis = 0, new_axis = 1>(more)
    }""",
    """m (float[steps, 1, 2] x) => (float y, float h) <float scale = {0.1}, uint8 zero = {128}> {
        q = QuantizeLinear(x, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        all, h = GRU<hidden_size = 2, direction = "reverse">(d, gates, gates)
        half = Cast<to = 10>(all)
        y = my.ops.Twice(half)
    }
    <domain: "my.ops", opset_import: ["" : 18]>
    Twice (a) => (b) { b = Add(a, a) }""",
]


def onnx_seeds():
    rng = np.random.default_rng(0)
    shapes = {"filters": (2, 2, 3, 3), "two": (2,), "square": (2, 2), "gates": (1, 6, 2)}
    weights = {name: rng.uniform(0.1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    models = [small_models.from_text(text, **{k: v for k, v in weights.items() if k in text}) for text in _ONNX]
    return [model.SerializeToString() for model in models]


def _quantized_classifier():
    net, window = Net(), {"stride_w": 1, "stride_h": 1}
    x = T(noise(1, 4, 4, 2, dtype="i1"), 0.1, 3, open_axes=(0,))
    bias = const([1, 2], 0.01)
    y = net.op("CONV_2D", [x, const(noise(2, 3, 3, 2, dtype="i1"), [0.1, 0.2]), bias], None, "Conv2D", **window)
    filters = const(noise(1, 3, 3, 2, dtype="i1"), 0.1)
    y = net.op("DEPTHWISE_CONV_2D", [y, filters, bias], None, "DepthwiseConv2D", depth_multiplier=1, **window)
    y = net.op("ADD", [x, y], None, "Add", fused_activation_function=1)
    y = net.op("AVERAGE_POOL_2D", [y], None, "Pool2D", filter_width=2, filter_height=2, **window)
    y = net.op("MEAN", [y, [1, 2]], None, "Reducer")
    y = net.op("FULLY_CONNECTED", [y, const(noise(2, 2, dtype="i1"), 0.1), bias], None, "FullyConnected")
    y = net.op("SOFTMAX", [y], out("i1", 1 / 256, -128), "Softmax", beta=1.0)
    return net.gives(net.op("DEQUANTIZE", [y], out()))


def _movements():
    net = Net()
    y = net.op("PAD", [noise(1, 3, 4, 2), [[0, 0], [1, 0], [0, 2], [0, 0]]])
    y = net.op("RESIZE_BILINEAR", [y, [4, 8]], None, "ResizeBilinear", half_pixel_centers=True)
    y = net.op("SPACE_TO_DEPTH", [y], None, "SpaceToDepth", block_size=2)
    y = net.op("TRANSPOSE", [net.op("RESHAPE", [y, [-1, 8]]), [1, 0]])
    y = net.op("STRIDED_SLICE", [y, [0, 7], [8, 0], [2, -1]], None, "StridedSlice", end_mask=2)
    y = net.op("CONCATENATION", net.op("SPLIT", [1, y], [out(), out()], "Split", num_splits=2), out(), "Concatenation")
    y = net.op("TILE", [net.op("GATHER", [y, [0, 3]], None, "Gather"), [1, 2]])
    return net.gives(*net.op("TOPK_V2", [y, 2], [out(), out("i4")]))


def _counting_loop():
    net = Net()
    test, body = Net(net), Net(net)
    count, _ = test.takes(out("i4", shape=[]), out(shape=[2]))
    test.gives(test.op("LESS", [count, 3], out("?")))
    count, value = body.takes(out("i4", shape=[]), out(shape=[2]))
    body.gives(body.op("ADD", [count, 1]), body.op("TANH", [value]))
    results = [out("i4", shape=[]), out(shape=[2])]
    return net.gives(*net.op("WHILE", [0, noise(2)], results, "While", cond_subgraph_index=1, body_subgraph_index=2))


def _streaming_lstm():
    gates, biases = [const(noise(2, 2))] * 8, [const(noise(2))] * 4
    state = [out(shape=[1, 2], variable=True) for _ in range(2)]
    inputs = [noise(1, 3, 2), *gates, None, None, None, *biases, None, None, *state]
    return single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, out(), "UnidirectionalSequenceLSTM", fused_activation_function=4
    )


def _detector():
    options = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": 0.1}
    options |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    inputs = [noise(1, 3, 4), noise(1, 3, 3), const(noise(3, 4, low=0.1))]
    return single("TFLite_Detection_PostProcess", inputs, [out() for _ in range(4)], custom=flexbuffers.Dumps(options))


def tflite_seeds():
    return [make().bytes() for make in (_quantized_classifier, _movements, _counting_loop, _streaming_lstm, _detector)]
