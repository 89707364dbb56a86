"""The valid models that mutations start from. Weights are few, so that most damage falls on the structure."""

import numpy as np
import small_models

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


def tflite_seeds():
    return []
