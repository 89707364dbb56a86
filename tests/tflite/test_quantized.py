"""Each quantised operator beside LiteRT's reference kernels, over random scales, zero points and shapes."""

import zlib

import lowerdeck
import numpy as np
import pytest
from tflite_models import T, check, const, like, out, single

import targets

DRAWS = 4  # on the interpreter; a compiled target gets the first
ALL, BYTES, SIGNED = ("i1", "u1", "i2"), ("i1", "u1"), ("i1", "i2")
PROBLEMS = []


def problem(kinds, dtypes):
    def register(make):
        PROBLEMS.extend(
            pytest.param(make, kind, dtype, id=f"{make.__name__}-{kind}-{dtype}")
            for kind in kinds.split()
            for dtype in dtypes
        )
        return make

    return register


class Draw:
    """Random tensors of one type. A `reach` is about the largest real value."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype, self.info = np.random.default_rng(seed), np.dtype(dtype), np.iinfo(dtype)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def flag(self):
        return bool(self.int(0, 1))

    def factor(self, spread=3.0, size=None):
        return spread ** self.rng.uniform(-1, 1, size)

    def shape(self):
        return [self.int(1, 3), self.int(5, 12), self.int(10, 40)]

    def result(self, reach):
        zero_point = 0 if self.dtype == "i2" else self.int(self.info.min, self.info.max)
        return out(self.dtype, 2 * reach * self.factor() / (self.info.max - self.info.min), zero_point)

    def tensor(self, shape=None, reach=4):
        result = self.result(reach)
        array = self.rng.integers(self.info.min, self.info.max, shape or self.shape(), self.dtype, endpoint=True)
        return T(array, result.scale, result.zero_point)

    def weights(self, shape, axis, per_channel=None):
        if self.dtype == "u1":
            return const(self.rng.integers(0, 256, shape, "u1"), self.factor() / 128, self.int(100, 150))
        scales = self.factor(size=shape[axis] if (self.flag() if per_channel is None else per_channel) else None) / 128
        return const(self.rng.integers(-127, 128, shape, "i1"), scales, axis=axis)

    def bias(self, x, weights, count):
        reach, dtype = (2**20, "i8") if self.dtype == "i2" else (2**13, "i4")
        return const(self.rng.integers(-reach, reach, count, dtype), np.float32(x.scale) * np.float32(weights.scale))

    def geometry(self, dilated=True):
        options = {"stride_h": self.int(1, 3), "stride_w": self.int(1, 2), "padding": self.int(0, 1)}
        options |= {"dilation_h_factor": self.int(1, 2), "dilation_w_factor": self.int(1, 2)} if dilated else {}
        return options | self.activation()

    def activation(self):
        return {"fused_activation_function": max(self.int(-2, 3), 0)}

    def image(self, channels=None):
        return self.tensor([self.int(1, 2), self.int(6, 14), self.int(6, 14), channels or self.int(1, 9)])


@problem("CONV_2D", ALL)
def conv(draw, kind):
    groups, inputs = draw.int(1, 2), draw.int(1, 9)
    x, outputs = draw.image(groups * inputs), groups * draw.int(1, 20)
    weights = draw.weights([outputs, draw.int(1, 3), draw.int(1, 3), inputs], 0)
    return single(kind, [x, weights, draw.bias(x, weights, outputs)], draw.result(30), "Conv2D", **draw.geometry())


@problem("CONV_2D", ["i2"])
def narrow_sums(draw, kind):
    x, weights = draw.image(3), draw.weights([5, 2, 2, 3], 0)
    bias = const(draw.rng.integers(-9999, 9999, 5, "i4"), np.float32(x.scale) * np.float32(weights.scale))
    return single(kind, [x, weights, bias], draw.result(30), "Conv2D", quantized_bias_type=2, **draw.geometry())


@problem("DEPTHWISE_CONV_2D", ALL)
def depthwise(draw, kind):
    x, multiplier = draw.image(), draw.int(1, 3)
    weights = draw.weights([1, draw.int(1, 3), draw.int(1, 3), x.array.shape[3] * multiplier], 3)
    inputs = [x, weights, draw.bias(x, weights, weights.array.shape[3])]
    return single(kind, inputs, draw.result(12), "DepthwiseConv2D", depth_multiplier=multiplier, **draw.geometry())


@problem("TRANSPOSE_CONV", ALL)
def transposed(draw, kind):
    x, options = draw.image(), draw.geometry(dilated=False) | {"padding": 0}
    batch, height, width, channels = x.array.shape
    weights = draw.weights([3, draw.int(1, 4), draw.int(1, 3), channels], 0)
    size = [batch, height * options["stride_h"], width * options["stride_w"], 3]
    return single(kind, [size, weights, x, draw.bias(x, weights, 3)], draw.result(20), "TransposeConv", **options)


@problem("FULLY_CONNECTED", ALL)
def dense(draw, kind):
    depth, outputs = draw.int(1, 40) if draw.flag() else 1500, draw.int(1, 30)
    x, weights = draw.tensor([2, draw.int(1, 9), depth]), draw.weights([outputs, depth], 0)
    inputs, options = [x, weights, draw.bias(x, weights, outputs)], draw.activation()
    return single(kind, inputs, draw.result(5 * depth**0.5), "FullyConnected", keep_num_dims=draw.flag(), **options)


@problem("BATCH_MATMUL", SIGNED)
def matmul(draw, kind):
    depth, adj_x, adj_y = draw.int(1, 30), draw.flag(), draw.flag()
    a, b = draw.tensor([2, *[17, depth][:: 1 - 2 * adj_x]]), draw.tensor([depth, 23][:: 1 - 2 * adj_y])
    return single(kind, [a, b], draw.result(80), "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


@problem("AVERAGE_POOL_2D MAX_POOL_2D", ALL)
def pool(draw, kind):
    window = {"filter_height": draw.int(1, 6), "filter_width": draw.int(1, 4)}
    return single(kind, [draw.image()], None, "Pool2D", **window, **draw.geometry(dilated=False))


def pair(draw):
    a = draw.tensor()
    return [a, draw.tensor(a.array.shape[draw.int(0, 2) :], reach=4 * draw.factor(8))]


@problem("ADD SUB MUL", ALL)
def arithmetic(draw, kind):
    return single(kind, pair(draw), draw.result(12), kind.title(), **draw.activation())


@problem("ADD SUB", ["i2"])
def powers_of_two(draw, kind):
    a = draw.tensor()
    b = draw.tensor(a.array.shape)
    a.scale, b.scale = draw.rng.permutation([2.0**-12, 2.0 ** -draw.int(12, 15)])
    return single(kind, [a, b], out("i2", 2.0**-12), kind.title(), **draw.activation())


@problem("DIV", ALL)
def division(draw, kind):
    """Where a quotient is below one step, LiteRT shifts by more than 31 bits, which is undefined."""
    a, result = draw.tensor([900]), draw.result(2)
    b = draw.tensor([900])
    x, y = ((item.array - float(item.zero_point)) * item.scale for item in (a, b))
    defined = (y != 0) & (np.abs(x) > 2 * np.abs(y) * result.scale)
    a.array, b.array = a.array[defined], b.array[defined]
    return single(kind, [a, b], result, "Div", **draw.activation())


@problem("SQUARED_DIFFERENCE", ["i1"])
def squared(draw, kind):
    return single(kind, pair(draw), draw.result(90))


@problem("EQUAL NOT_EQUAL LESS GREATER_EQUAL", BYTES)
def comparison(draw, kind):
    a = draw.tensor(reach=0.2)
    return single(kind, [a, draw.tensor(a.array.shape, reach=0.2)], out("?"))


@problem("EQUAL NOT_EQUAL LESS GREATER_EQUAL", ["i2"])
def comparison_of_neighbours(draw, kind):
    a = draw.tensor(reach=0.2)
    return single(kind, [a, T(a.array ^ 1, a.scale)], out("?"))


@problem("MAXIMUM MINIMUM", ["i1"])
def extremum(draw, kind):
    a = draw.tensor()
    return single(kind, [a, T(a.array[0, 0].copy(), a.scale, a.zero_point)])


@problem("RELU RELU6", ALL)
@problem("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", BYTES)
@problem("ABS EXP", SIGNED)
@problem("ELU", ["i1"])
def pointwise(draw, kind):
    x = draw.tensor()
    return single(kind, [x], like(x) if draw.flag() else draw.result(4))


@problem("LOG SQRT RSQRT", SIGNED)
def of_positives(draw, kind):
    x = draw.tensor()
    x.array = np.maximum(x.array, x.zero_point)
    return single(kind, [x], draw.result(4))


@problem("GELU", ALL)
def gelu(draw, kind):
    return single(kind, [draw.tensor()], draw.result(4), "Gelu", approximate=draw.flag())


@problem("LEAKY_RELU", ALL)
def leaky(draw, kind):
    return single(kind, [draw.tensor()], draw.result(4), "LeakyRelu", alpha=draw.rng.uniform(-1, 2))


@problem("PRELU", ALL)
def prelu(draw, kind):
    x = draw.tensor()
    return single(kind, [x, draw.weights(x.array.shape[-1:], 0, per_channel=False)], draw.result(4))


@problem("RELU ABS LEAKY_RELU PRELU MUL", ["i2"])
def every_value(draw, kind):
    """Enough values to tell a ratio of scales in float32 from one in float64."""
    x = T(np.arange(-32768, 32768, dtype="i2"), draw.result(4).scale)
    other = [draw.weights([1], 0, False)] if kind == "PRELU" else [draw.tensor([1], 1)] if kind == "MUL" else []
    options = {"options": "LeakyRelu", "alpha": draw.factor()} if kind == "LEAKY_RELU" else {}
    return single(kind, [x, *other], draw.result(4), **options)


def unit_result(draw, signed=False):
    if draw.dtype == "i2":
        return out("i2", 2.0**-15)
    return out(draw.dtype, 2.0 ** (signed - 8), draw.info.min + 128 * signed)


@problem("LOGISTIC TANH", ALL)
def squashing(draw, kind):
    x = draw.tensor(reach=8)
    x.scale = 2.0 ** round(np.log2(x.scale)) if draw.flag() else x.scale
    return single(kind, [x], unit_result(draw, signed=kind == "TANH"))


@problem("SOFTMAX", ALL)
def softmax(draw, kind):
    result = out("i2", 2.0**-16, -32768) if draw.dtype == "i1" and draw.flag() else unit_result(draw)
    return single(kind, [draw.tensor(reach=6 * draw.factor(5))], result, "Softmax", beta=draw.factor())


@problem("LOG_SOFTMAX", BYTES)
def log_softmax(draw, kind):
    return single(kind, [draw.tensor(reach=6 * draw.factor(5))], out(draw.dtype, 1 / 16, draw.info.max))


@problem("L2_NORMALIZATION", BYTES)
def l2_norm(draw, kind):
    x = draw.tensor([40, draw.int(1, 60)])
    x.array[0], x.array[1, 1:] = x.zero_point, x.zero_point
    return single(kind, [x], unit_result(draw, signed=True), "L2Norm")


@problem("MEAN SUM", ALL)
@problem("REDUCE_MAX", ["i1"])
def reduction(draw, kind):
    x, axes = draw.image(), draw.rng.permutation(4)[: draw.int(1, 2)].tolist()
    x.open_axes = (1, 2) if draw.flag() else ()
    result = like(x) if kind == "REDUCE_MAX" or draw.flag() else draw.result(20 if kind == "SUM" else 3)
    return single(kind, [x, axes], result, "Reducer", keep_dims=draw.flag())


@problem("REDUCE_PROD", SIGNED)
def product(draw, kind):
    x = draw.tensor([2, 50, draw.int(1, 2)], reach=1)
    return single(kind, [x, [0, 2]], draw.result(1), "Reducer", keep_dims=draw.flag())


@problem("REDUCE_PROD", ["i1"])
def product_of_one_factor(draw, kind):
    return single(kind, [draw.tensor([50, 1], reach=1), [1]], draw.result(1), "Reducer")


@problem("RESIZE_BILINEAR", ALL)
@problem("RESIZE_NEAREST_NEIGHBOR", ["i1"])
def resize(draw, kind):
    options = [{}, {"align_corners": True}, {"half_pixel_centers": True}][draw.int(0, 2)]
    return single(
        kind, [draw.image(), [draw.int(1, 30), draw.int(1, 30)]], None, kind.title().replace("_", ""), **options
    )


@problem("PAD SPACE_TO_BATCH_ND", BYTES)
def padding(draw, kind):
    rest = [[[0, 1], [2, 0], [1, 1], [0, 0]]] if kind == "PAD" else [[2, 2], [[1, 1], [0, 1]]]
    return single(kind, [draw.tensor([1, 4, 3, 2]), *rest])


@problem("CONCATENATION", ["u1"])
def concatenation(draw, kind):
    return single(kind, [draw.tensor([9, 30]), draw.tensor([9, 40])], None, "Concatenation", axis=1)


@problem("QUANTIZE", ALL)
def quantize(draw, kind):
    result = draw.result(4)
    halves = np.arange(-150, 150, dtype="f4") * np.float32(result.scale / 2)
    return single(kind, [np.concatenate([halves, draw.rng.normal(0, 4, 300).astype("f4")])], result)


@problem("QUANTIZE", ALL)
def requantize(draw, kind):
    x = draw.tensor()
    result = Draw(draw.int(0, 999), draw.rng.choice(SIGNED if draw.dtype == "i2" else BYTES)).result(4)
    result.scale = x.scale if draw.flag() else result.scale
    return single(kind, [x], result)


@problem("DEQUANTIZE", ALL)
def dequantize(draw, kind):
    return single(kind, [draw.tensor()], out())


@problem("QUANTIZE DEQUANTIZE", ["i1"])
def per_channel(draw, kind):
    scales, points = draw.factor(size=5) / 50, draw.rng.integers(-20, 20, 5)
    if kind == "QUANTIZE":
        return single(
            kind, [draw.rng.normal(size=(3, 5, 7)).astype("f4")], out("i1", scales, points, axis=1, shape=[3, 5, 7])
        )
    return single(kind, [T(draw.tensor([3, 5, 7]).array, scales, points, axis=1)], out())


@problem("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL EMBEDDING_LOOKUP", ["i1"])
def dynamic_range(draw, kind):
    x, bias = draw.rng.normal(0.3, 1, (3, 6, 5, 4)).astype("f4"), const(draw.rng.normal(size=4).astype("f4"))
    x[1] = 0
    if kind == "CONV_2D":
        return single(kind, [x, draw.weights([4, 2, 3, 4], 0), bias], None, "Conv2D", **draw.geometry())
    if kind == "DEPTHWISE_CONV_2D":
        return single(kind, [x, draw.weights([1, 2, 3, 4], 3, True), bias], None, "DepthwiseConv2D", **draw.geometry())
    if kind == "TRANSPOSE_CONV":
        inputs = [[3, 12, 5, 4], draw.weights([4, 2, 3, 4], 0, True), x, bias]
        return single(kind, inputs, out(), "TransposeConv", stride_h=2, stride_w=1)
    if kind == "EMBEDDING_LOOKUP":
        return single(kind, [np.array([3, 0, 3], "i4"), draw.weights([4, 6], 0)], out())
    options = {"asymmetric_quantize_inputs": draw.flag()}
    if kind == "BATCH_MATMUL":
        return single(kind, [x.reshape(3, 30, 4), draw.weights([4, 7], 1, False)], None, "BatchMatMul", **options)
    return single(kind, [x, draw.weights([4, 20], 0), bias], None, "FullyConnected", **options)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("make", "kind", "dtype"), PROBLEMS)
def test_matches_reference_kernels(make, kind, dtype, target):
    for attempt in range(DRAWS if target == "interp" else 1):
        check(make(Draw([attempt, zlib.crc32(f"{kind}{dtype}".encode())], dtype), kind), target)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_sum_on_the_edge_of_two_results(target):
    """13049 rounds the other way if the scales are multiplied in float32."""
    x, weights = (
        T(np.arange(256, dtype="u1").reshape(1, 16, 16, 1), 0.023528477),
        const(np.ones((1, 1, 1, 1), "u1"), 0.0053257793),
    )
    inputs = [x, weights, const([13000], x.scale * weights.scale)]
    check(single("CONV_2D", inputs, like(x), "Conv2D", stride_h=1, stride_w=1), target)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_softmax_of_many_16_bit_pairs(target):
    x = Draw(0, "i2").tensor([20000, 2])
    check(single("SOFTMAX", [x], out("i2", 2.0**-15), "Softmax", beta=1.3), target)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_where_litert_is_undefined_the_answer_is_the_true_one(target):
    a, b = (
        T(np.array([-1, 0, 1, 100], "i1"), 1 / 64, name="a"),
        T(np.array([100, 100, -100, 50], "i1"), 1 / 64, name="b"),
    )
    for kind, scale, want in [("DIV", 1 / 16, [0, 0, 0, 32]), ("MUL", 1e-35, [-128, 0, -128, 127])]:
        net = single(kind, [a, b], out("i1", scale))
        assert lowerdeck.compile(net.bytes(), target).run(net.feeds)[0].tolist() == want


STEPS = np.array([[-7, 2, 30, 11], [5, 5, -20, 9]])
REALS = STEPS / 8
UNUSUAL_SCALES = {
    "SOFTMAX": ([], {"options": "Softmax", "beta": 1.0}, np.exp(REALS) / np.exp(REALS).sum(1, keepdims=True)),
    "L2_NORMALIZATION": ([], {}, REALS / np.linalg.norm(REALS, axis=1, keepdims=True)),
    "REDUCE_MAX": ([[1]], {}, REALS.max(1)),
}


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("kind", UNUSUAL_SCALES)
def test_a_result_has_the_scale_that_its_file_declares(kind, target):
    """LiteRT refuses these scales, so the formula is the judge."""
    others, options, want = UNUSUAL_SCALES[kind]
    net = single(kind, [T(STEPS.astype("i1"), 1 / 8), *others], out("i1", 1 / 32, 3), **options)
    (got,) = lowerdeck.compile(net.bytes(), target).run(net.feeds)
    np.testing.assert_allclose(got - 3, want * 32, atol=1)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_filler_with_a_scale_of_its_own(target):
    net = single("PADV2", [T(np.array([1], "i1"), 0.5), [[0, 1]], const(np.array([3], "i1"), 2.0)])
    assert lowerdeck.compile(net.bytes(), target).run(net.feeds)[0].tolist() == [1, 12]


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("kind", "want"), [("LESS", [True, False, False]), ("EQUAL", [False, False, True])])
def test_int16_numbers_are_compared_by_their_real_values(target, kind, want):
    net = single(kind, [T(np.array([1, 3, 4], "i2"), 2.0**-14), T(np.array([3, 5, 8], "i2"), 2.0**-15)], out("?"))
    assert lowerdeck.compile(net.bytes(), target).run(net.feeds)[0].tolist() == want
