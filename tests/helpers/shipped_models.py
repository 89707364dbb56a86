"""Small models of each kind that a file, a pickle or a C program must carry, each with inputs."""

import numpy as np
import small_models
from tflite_models import Net, T, const, out, single


def _uniform(*shape, low=-1, high=1, dtype="f4"):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(dtype)


def classifier():
    return small_models.classifier().SerializeToString(), [small_models.image(3)]


def int8_network():
    """Channel counts that fill no vector evenly."""
    bytes_ = lambda *shape: _uniform(*shape, low=-127, high=128, dtype="i1")
    bias = lambda count, scale: const(_uniform(count, low=-2000, high=2000, dtype="i4"), scale)
    net, window, x = Net(), {"stride_w": 1, "stride_h": 1}, T(bytes_(1, 9, 9, 8), 0.5, -3)
    filters = const(bytes_(20, 3, 3, 8), 2**-10)
    y = net.op("CONV_2D", [x, filters, bias(20, 2**-11)], out("i1", 0.6, 5), "Conv2D", **window)
    parts = [y, const(bytes_(1, 3, 3, 20), 2**-8), bias(20, 0.6 * 2**-8)]
    y = net.op("DEPTHWISE_CONV_2D", parts, out("i1", 0.5, -9), "DepthwiseConv2D", depth_multiplier=1, **window)
    parts = [y, const(bytes_(12, 1, 1, 20), 2**-9), bias(12, 2**-10)]
    y = net.op("CONV_2D", parts, out("i1", 0.35, 1), "Conv2D", **window)
    parts = [y, const(bytes_(10, 972), 2**-12), bias(10, 0.35 * 2**-12)]
    scores = net.op("FULLY_CONNECTED", parts, out("i1", 0.3, 0), "FullyConnected")
    return net.gives(y, scores).bytes(), [x.array]


def suppression():
    text = """m (float[1, n, 4] boxes, float[1, 2, n] scores) => (int64[k, 3] kept, float[1, 2] best)
            <int64[1] limit = {20}, float[1] overlap = {0.3}, float[1] least = {0.4}, int64[1] last = {2}> {
        kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, limit, overlap, least)
        best = ReduceSum<keepdims = 0>(scores, last)
    }"""
    return small_models.from_text(text).SerializeToString(), [_uniform(1, 50, 4, low=0.1), _uniform(1, 2, 50, low=0)]


def recurrence():
    """Static, with a loop."""
    text = (
        """m (float[7, 1, 5] x) => (float[7, 1, 1, 6] y, float[1, 1, 6] h) { y, h = LSTM<hidden_size = 6>(x, w, r) }"""
    )
    model = small_models.from_text(text, w=_uniform(1, 24, 5), r=_uniform(1, 24, 6))
    return model.SerializeToString(), [_uniform(7, 1, 5)]


def halves():
    text = """m (float16[n] x, float[m] wide) => (float[n] up, float16[m] down) {
        up = Cast<to = 1>(x)
        down = Cast<to = 10>(wide)
    }"""
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ordered = every[:0x7C00].astype("f4")
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, np.float32([65520, 1e9, np.inf, np.nan, 1e-40]))
    near = np.concatenate([ordered, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, np.float32(np.inf))])
    return small_models.from_text(text).SerializeToString(), [every, np.concatenate([near, -near])]


def streaming():
    gates, biases = [const(_uniform(2, 2) + i / 9) for i in range(8)], [const(_uniform(2))] * 4
    state, x = [out(shape=[1, 2], variable=True) for _ in range(2)], _uniform(1, 3, 2)
    inputs = [x, *gates, None, None, None, *biases, None, None, *state]
    kind = "UnidirectionalSequenceLSTM"
    return single("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, out(), kind, fused_activation_function=4).bytes(), [x]


def sequences():
    text = (
        "m (seq(float[?, 2]) items, float[3, 2] more) => (seq(float) longer) { longer = SequenceInsert(items, more) }"
    )
    return small_models.from_text(text).SerializeToString(), [[_uniform(1, 2), _uniform(4, 2)], _uniform(3, 2)]


def lookup():
    text = "m (float[n] x, float[n] z, int64[1] at) => (float[1] y) { s = Add(x, z) [pick] y = Gather(s, at) }"
    return small_models.from_text(text).SerializeToString(), [_uniform(5), _uniform(5), np.int64([3])]


ALL = (classifier, int8_network, suppression, recurrence, streaming, sequences, lookup)


def written(make, folder):
    data, inputs = make()
    (path := folder / f"{make.__name__}.model").write_bytes(data)
    return path, inputs


def run(model, inputs):
    return model.run({info.name: value for info, value in zip(model.inputs, inputs, strict=True)})


def assert_identical(got, want):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_identical(*pair)
    else:
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
