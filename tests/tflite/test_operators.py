"""Each operator on floats and plain integers, beside LiteRT."""

import lowerdeck
import numpy as np
import pytest
from lowerdeck.frontends.tflite.reading import OPERATOR_NAMES
from lowerdeck.frontends.tflite.registry import built_in
from tflite_models import Net, T, assert_same, check, const, litert, noise, out, single

import targets

X, ROW, IMAGE = noise(2, 3, 4), noise(4), noise(2, 7, 6, 4)
POSITIVE = noise(2, 3, 4, low=0.1)
WHOLE, DIVISORS = noise(3, 4, dtype="i4"), np.array([7, -3, 1, -8], "i4")
FLAGS, FLAG_ROW = noise(2, 3, 4, dtype="?"), noise(4, dtype="?")
HALVES = np.arange(-12, 12, dtype="f4").reshape(2, 3, 4) / 2
SAME, VALID = 0, 1


def ints(*values):
    return np.array(values, "i4")


def extremes(dtype):
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


def opened(array, *axes):
    return T(array, open_axes=axes)


def weights(*shape):
    return const(noise(*shape))


def strides(h, w, padding, **others):
    return {"stride_h": h, "stride_w": w, "padding": padding, **others}


def together(*operators):
    """Several operators in one model, which is quicker to compile than a model for each."""
    net, results = Net(), []
    for kind, inputs, outputs, options, fields in operators:
        given = net.op(kind, inputs, outputs, options, **fields)
        results += [given] if isinstance(given, T) else given
    return net.gives(*results)


def op(kind, inputs, outputs=None, options=None, **fields):
    return kind, inputs, outputs, options, fields


def sliced(x, begin, end, step, **masks):
    return op("STRIDED_SLICE", [x, begin, end, step], None, "StridedSlice", **masks)


def resized(kind, options, x, size):
    flags = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    return [op(kind, [x, size], None, options, **chosen) for chosen in flags]


UNARY = "ABS NEG SIGN SQUARE SIN COS EXP LOGISTIC TANH ELU HARD_SWISH RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
DILATED = {"dilation_h_factor": 2, "dilation_w_factor": 3}
WINDOW = {"filter_height": 3, "filter_width": 2}

CASES = {
    "unary": [op(kind, [X * 4]) for kind in UNARY.split()],
    "positive": [op(kind, [POSITIVE]) for kind in ("LOG", "SQRT", "RSQRT")],
    "rounding": [op(kind, [HALVES]) for kind in ("FLOOR", "CEIL", "ROUND")],
    "activations": [
        op("LEAKY_RELU", [X], None, "LeakyRelu", alpha=1.5),
        op("PRELU", [X, weights(1, 4)]),
        *(op("GELU", [X], None, "Gelu", approximate=flag) for flag in (False, True)),
        op("FAKE_QUANT", [X], None, "FakeQuant", min=-0.9, max=1.3, num_bits=5),
    ],
    "normalising": [
        op("SOFTMAX", [X], None, "Softmax", beta=0.7),
        op("LOG_SOFTMAX", [X]),
        op("L2_NORMALIZATION", [X], None, "L2Norm"),
        op("L2_NORMALIZATION", [X * 0], None, "L2Norm"),
    ],
    "arithmetic": [
        *(
            op(kind, [X, ROW], None, kind.title(), fused_activation_function=code)
            for code, kind in enumerate(["DIV", "ADD", "SUB", "MUL"])
        ),
        *(op(kind, [X, ROW]) for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")),
        op("POW", [POSITIVE, ROW]),
        op("ATAN2", [X, HALVES]),
        op("ADD_N", [X, HALVES, POSITIVE]),
    ],
    "integers": [
        *(op(kind, [WHOLE, DIVISORS]) for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "MAXIMUM")),
        *(
            op(kind, [WHOLE, DIVISORS], None, kind.title(), fused_activation_function=1)
            for kind in ("DIV", "ADD", "MUL")
        ),
        op("RIGHT_SHIFT", [WHOLE, ints(0, 3, 40, -2)]),
        op("POW", [WHOLE, ints(0, 1, 2, 3)]),
        op("MEAN", [WHOLE, [1]], None, "Reducer"),
    ],
    "extreme integers": [
        *(op("FLOOR_DIV", [extremes(dtype), np.array([3, -2], dtype)]) for dtype in ("i1", "i2", "i4")),
        *(op("RIGHT_SHIFT", [extremes(dtype), np.array([[100], [7]], dtype)]) for dtype in ("i1", "u1", "u4")),
    ],
    "empty shapes": [op("RESHAPE", [noise(0, 2), shape]) for shape in ([-1, 0], [0, -1], [-1, 4])],
    "comparisons": [op(kind, [HALVES, HALVES[1, 0]], out("?")) for kind in COMPARISONS.split()],
    "logic": [
        op("LOGICAL_NOT", [FLAGS]),
        *(op(kind, [FLAGS, FLAG_ROW]) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
        op("SELECT", [np.array([True, False]), X, HALVES], out()),
        op("SELECT_V2", [FLAG_ROW, X, 3.0], out()),
    ],
    "casts": [
        *(op("CAST", [HALVES], out(dtype)) for dtype in ("i4", "i8", "?")),
        op("CAST", [WHOLE], out("u1")),
        op("BITCAST", [X], out("i4")),
        op("BITCAST", [WHOLE], out("i1")),
        op("BITCAST", [noise(3, 2, dtype="i2")], out("u4")),
        op("DEQUANTIZE", [X.astype("f2")], out()),
    ],
    "conv": [
        op(
            "CONV_2D",
            [IMAGE, weights(5, 3, 2, 4), weights(5)],
            None,
            "Conv2D",
            **strides(2, 3, SAME, fused_activation_function=3),
        ),
        op("CONV_2D", [IMAGE, weights(6, 2, 2, 2), weights(6)], None, "Conv2D", **strides(1, 2, VALID, **DILATED)),
        op("CONV_2D", [opened(IMAGE, 0, 1, 2), noise(5, 3, 3, 4), noise(5)], None, "Conv2D", **strides(2, 2, SAME)),
    ],
    "depthwise": [
        op(
            "DEPTHWISE_CONV_2D",
            [IMAGE, weights(1, 3, 2, 8), weights(8)],
            None,
            "DepthwiseConv2D",
            **strides(2, 1, SAME, depth_multiplier=2),
        ),
        op(
            "DEPTHWISE_CONV_2D", [IMAGE, weights(1, 3, 2, 4)], None, "DepthwiseConv2D", **strides(1, 1, SAME, **DILATED)
        ),
    ],
    "transposed": [
        op(
            "TRANSPOSE_CONV",
            [size, weights(3, 3, 2, 4), IMAGE, *bias],
            out(),
            "TransposeConv",
            **strides(2, 3, padding),
        )
        for size, padding, bias in [
            ([2, 14, 18, 3], SAME, []),
            ([2, 13, 16, 3], SAME, [weights(3)]),
            ([2, 16, 19, 3], VALID, []),
        ]
    ],
    "3d": [
        op(
            "CONV_3D",
            [noise(1, 4, 5, 6, 2), weights(2, 3, 2, 2, 3), weights(3)],
            None,
            "Conv3D",
            **strides(2, 1, SAME, stride_d=3, dilation_d_factor=2),
        ),
        op(
            "CONV_3D_TRANSPOSE",
            [[1, 7, 6, 4, 3], weights(3, 2, 3, 3, 2), noise(1, 4, 3, 4, 2), weights(3)],
            out(),
            "Conv3D",
            **strides(2, 1, SAME, stride_d=2),
        ),
    ],
    "pools": [
        op(
            kind,
            [IMAGE],
            None,
            "Pool2D",
            **strides(2, 3 - padding, padding, fused_activation_function=2 * padding, **WINDOW),
        )
        for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
        for padding in (SAME, VALID)
    ],
    "dense": [
        op("FULLY_CONNECTED", [X, weights(5, 6), None], None, "FullyConnected", fused_activation_function=1),
        op("FULLY_CONNECTED", [opened(X, 0, 1), weights(5, 4), weights(5)], None, "FullyConnected", keep_num_dims=True),
        op("BATCH_MATMUL", [X, noise(3, 1, 4, 5)], None, "BatchMatMul"),
        op("BATCH_MATMUL", [X, noise(5, 3)], None, "BatchMatMul", adj_x=True, adj_y=True),
    ],
    "bilinear": resized("RESIZE_BILINEAR", "ResizeBilinear", IMAGE, [12, 4])
    + resized("RESIZE_BILINEAR", "ResizeBilinear", noise(1, 1, 1, 2), [1, 3]),
    "nearest": resized("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", IMAGE, [13, 4]),
    "resizing to computed sizes": [
        op("RESIZE_BILINEAR", [opened(IMAGE, 1, 2), ints(1, 9)], None, "ResizeBilinear", align_corners=True),
        op("RESIZE_NEAREST_NEIGHBOR", [opened(IMAGE, 1, 2), ints(10, 9)], None, "ResizeNearestNeighbor"),
    ],
    "reductions": [
        *(
            op(kind, [X, [0, -1, 2]], None, "Reducer")
            for kind in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
        ),
        *(op(kind, [FLAGS, 0], None, "Reducer", keep_dims=True) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
        op("MEAN", [opened(X, 1), [1]], None, "Reducer", keep_dims=True),
        op("SUM", [X, const(ints())], None, "Reducer"),
    ],
    "orders": [
        op("ARG_MAX", [np.floor(X), -2], out("i8"), "ArgMax", output_type=4),
        op("ARG_MIN", [np.floor(X), [2]], out("i4"), "ArgMin", output_type=2),
        op("TOPK_V2", [np.floor(X), 3], [out(), out("i4")]),
        op("TOPK_V2", [WHOLE, np.array(2, "i4")], [out("i4"), out("i4")]),
        op("UNIQUE", [noise(30, dtype="i4", low=0, high=9)], [out("i4"), out("i4")], "Unique"),
        op("BUCKETIZE", [HALVES], out("i4"), "Bucketize", boundaries=[-2, 0, 0.25, 4]),
    ],
    "scans": [
        op("CUMSUM", [X, -2], None, "Cumsum", exclusive=a, reverse=b) for a in (False, True) for b in (False, True)
    ],
    "reshaping": [
        op("RESHAPE", [opened(X, 0), [4, -1, 2]]),
        op("RESHAPE", [X, ints(-1, 8)]),
        op("RESHAPE", [X], None, "Reshape", new_shape=[6, -1]),
        op("RESHAPE", [noise(1, 1)], None, "Reshape", new_shape=[0]),
        op("SQUEEZE", [noise(1, 3, 1)], None, "Squeeze"),
        op("SQUEEZE", [noise(1, 3, 1)], None, "Squeeze", squeeze_dims=[-1]),
        op("EXPAND_DIMS", [X, -2]),
        op("TRANSPOSE", [X, [2, 0, 1]]),
        op("SHAPE", [opened(X, 1)], out("i8"), "Shape", out_type=4),
        op("RANK", [X], out("i4")),
    ],
    "joining": [
        op("CONCATENATION", [X, noise(2, 1, 4), noise(2, 0, 4)], None, "Concatenation", axis=-2),
        op("PACK", [X, HALVES], None, "Pack", axis=-2, values_count=2),
        op("UNPACK", [opened(noise(1, 2, 1), 1)], [out(), out()], "Unpack", axis=-2, num=2),
        op("SPLIT", [-1, X], [out(), out()], "Split", num_splits=2),
        op("SPLIT_V", [X, [1, -1, 0], 2], [out(), out(), out()], "SplitV", num_splits=3),
        op("SPLIT_V", [X, ints(-1, 1), 1], [out(), out()], "SplitV", num_splits=2),
    ],
    "making": [
        op("TILE", [X, [2, 1, 3]]),
        op("TILE", [X, ints(1, 2, 2)]),
        op("BROADCAST_TO", [noise(3, 1), [2, 3, 4]]),
        op("BROADCAST_ARGS", [ints(2, 1, 4), ints(3, 1)]),
        op("FILL", [ints(2, 3), np.array(1.5, "f4")], out()),
        op("ZEROS_LIKE", [WHOLE]),
        op("RANGE", [np.array(9, "i4"), -2, -4]),
        op("RANGE", [0.5, np.array(3, "f4"), 0.75]),
    ],
    "blocks": [
        op("SPACE_TO_DEPTH", [noise(2, 4, 6, 3)], None, "SpaceToDepth", block_size=2),
        op("DEPTH_TO_SPACE", [noise(2, 2, 3, 8)], None, "DepthToSpace", block_size=2),
        op("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [1, 2]]]),
        op("SPACE_TO_BATCH_ND", [X, [2], [[1, 2]]]),
        op("BATCH_TO_SPACE_ND", [noise(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]]),
        op("DILATE", [X, [1, 3, 2], 7.0]),
    ],
    "pads": [
        op("PAD", [X, [[0, 1], [2, 0], [1, 1]]]),
        op("PADV2", [X, ints([0, 1], [2, 0], [1, 1]), [4.0]]),
        *(op("MIRROR_PAD", [X, [[0, 1], [2, 0], [1, 3]]], None, "MirrorPad", mode=mode) for mode in (0, 1)),
    ],
    "slices": [
        op("SLICE", [X, [1, 0, 1], [-1, 2, 2]]),
        op("SLICE", [X, ints(1, 0, 1), ints(-1, 2, 0)]),
        op("REVERSE_V2", [X, [1]]),
        sliced(X, [0, -1, 9], [9, -9, 0], [1, -2, -3]),
        sliced(X, [1, 2], [0, 1], [1, 1]),
        sliced(X, [5, 5, 1], [0, 0, 0], [1, -1, 2], begin_mask=3, end_mask=7),
        sliced(X, [0, 0, -1], [0, 0, 0], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4),
        sliced(X, [1, 1, 1], [1, 1, 2], [1, 1, 1], offset=True),
    ],
    "computed slices": [
        sliced(opened(X, 1, 2), [0, -2, 1], [2**31 - 1, 5, -1], [1, 1, 2]),
        sliced(X, ints(-1, 2, -3), ints(0, -9, 3), [1, -1, 1], shrink_axis_mask=1),
    ],
    "gathers": [
        op("GATHER", [X, ints([2, 0], [1, 1])], None, "Gather", axis=-2),
        op("GATHER", [X, ints([3, 0, 1], [1, 1, 2])], None, "Gather", axis=2, batch_dims=1),
        op("GATHER", [X, np.array([[2], [1]], "i8")], None, "Gather", axis=1, batch_dims=-1),
        op("GATHER_ND", [X, ints([[1, 2]], [[0, 1]])]),
        op("EMBEDDING_LOOKUP", [ints(1, 0, 1), const(X)], out()),
        op("REVERSE_SEQUENCE", [X, ints(2, 0, 1, 2)], None, "ReverseSequence", seq_dim=0, batch_dim=2),
        op("ONE_HOT", [ints([0, 2], [-1, 5]), 3, 2.0, -1.0], out(), "OneHot", axis=1),
        op("WHERE", [FLAGS], out("i8")),
    ],
    "scatters": [
        op("SCATTER_ND", [ints([1], [3], [1]), noise(3, 2), [5, 2]], out()),
        op("SPARSE_TO_DENSE", [ints([0, 1], [2, 2]), [3, 4], noise(2), 9.0], out(), "SparseToDense"),
        op("SPARSE_TO_DENSE", [ints(1, 3), [5], 1.0, 0.0], out(), "SparseToDense"),
        op("DYNAMIC_UPDATE_SLICE", [X, noise(2, 2, 3), ints(0, 5, -1)]),
        op("MATRIX_DIAG", [X]),
        op("MATRIX_SET_DIAG", [X, noise(2, 3)]),
    ],
    "segments": [
        op("SEGMENT_SUM", [noise(4, 2), ints(0, 0, 1, 2)]),
        *(
            op(f"UNSORTED_SEGMENT_{name}", [X, ints([2, -1, 0], [0, 2, 2]), 4])
            for name in ("SUM", "PROD", "MAX", "MIN")
        ),
    ],
}


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_operators(name, target):
    check(together(*CASES[name]), target)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("lengths", [[1, 512], [4, 8], [128, 2]])
def test_spectra(lengths, target):
    net = Net()
    spectrum = net.op("RFFT2D", [noise(2, 3, 300) / 8, lengths], out("c8"))
    flat = net.op("RESHAPE", [spectrum, [2, -1]])
    scaled = net.op("MUL", [flat, net.op("CAST", [noise(2, 1)], out("c8"))], None, "Mul")
    check(net.gives(*(net.op(kind, [scaled], out()) for kind in ("REAL", "IMAG", "COMPLEX_ABS"))), target)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("padding", "size"), [(1, (10, 18)), (2, (11, 19))])
def test_mediapipe_transposed_convolution(padding, size, target):
    """It is TRANSPOSE_CONV with a bias, which is the one that the reference kernels have."""
    x, filters, bias = noise(1, 5, 6, 4), weights(3, 3, 4, 4), weights(3)
    options = ints(padding, 3, 2).tobytes()
    custom = single(
        "Convolution2DTransposeBias", [T(x, name="x"), filters, bias], out(shape=[1, *size, 3]), custom=options
    )
    builtin = single(
        "TRANSPOSE_CONV",
        [[1, *size, 3], filters, T(x, name="x"), bias],
        out(),
        "TransposeConv",
        **strides(2, 3, padding - 1),
    )
    assert_same(lowerdeck.compile(custom.bytes(), target).run({"x": x}), litert(builtin.bytes())({"x": x}))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_local_response_normalization(target):
    """The reference kernel leaves the last channel out of each window, unlike TensorFlow and the optimised kernel."""
    net = single(
        "LOCAL_RESPONSE_NORMALIZATION",
        [IMAGE],
        None,
        "LocalResponseNormalization",
        radius=1,
        bias=2,
        alpha=0.4,
        beta=0.6,
    )
    check(net, target, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_range_may_span_more_than_its_type_holds(target):
    bounds = [-2 * 10**9, 2 * 10**9, 10**9]
    net = single("RANGE", [np.array(bound, "i4") for bound in bounds])
    assert lowerdeck.compile(net.bytes(), target).run(net.feeds)[0].tolist() == list(range(*bounds))


def test_floor_division_of_an_open_size_stays_a_formula():
    net = Net()
    length = net.op("FLOOR_DIV", [net.op("SHAPE", [opened(ROW, 0)], out("i4"), "Shape", out_type=2), [3]])
    net.gives(net.op("FILL", [length, 1.0], out()))
    assert "nn.bind_size" not in [op.name for op in lowerdeck.import_model(net.bytes()).walk()]
    check(net, "interp", [noise(7)])


def test_at_least_120_builtins():
    assert sum(name in OPERATOR_NAMES.values() and not custom for name, custom in built_in()) >= 120
