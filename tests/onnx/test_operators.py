"""Single operators against ONNX Runtime, in forms that ONNX's own node tests leave out: open sizes, old opsets."""

import itertools

import numpy as np
import pytest
from onnx_models import Fed, assert_matches_peer, fed, floats, noise, one_node

from targets import TARGETS

SPATIAL = (0, 2, 3)
IMAGE = fed(2, 4, 7, 9, open_axes=SPATIAL)
CUBE = fed(4, 5, 6, open_axes=(0, 1, 2))
MAX, MIN = np.iinfo(np.int64).max, np.iinfo(np.int64).min
REGIONS = floats([0, 0, 8, 6], [1.3, 0.7, 4.2, 5.9], [-2, -3, 12, 4], [3, 3, 3, 3])
DIGITS = np.random.default_rng(0).integers(0, 3, (9, 2)).astype(np.float32)


def int32(*values):
    return np.array(values, np.int32)


def case(op_type, *inputs, **options):
    described = "-".join(f"{value}" for value in options.values() if isinstance(value, str | int))
    return pytest.param(op_type, inputs, options, id=f"{op_type}-{described}")


def fused(op_type, *inputs, **options):
    return case(op_type, *inputs, domain="com.microsoft", **options)


def slices():
    for start, end, step in [(1, -1, 1), (-9, MAX, 2), (7, 9, 1), (-1, MIN, -1), (9, 1, -2), (-9, -9, -1), (2, 4, -1)]:
        yield case("Slice", CUBE, [start], [end], [1], [step])
    yield case("Slice", CUBE, Fed([-1, 1]), Fed([MIN, MAX]), [0, -1], Fed([-2, 3]))
    yield case("Slice", CUBE, Fed(int32(-3)), int32(2**31 - 1))
    yield case("Slice", CUBE, starts=[1, -3], ends=[1000, -1], axes=[2, 0], opset=9)


def resizes():
    transforms = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for transform, mode in itertools.product(transforms, ["nearest", "linear", "cubic"]):
        how = {"coordinate_transformation_mode": transform, "mode": mode, "opset": 19}
        yield case("Resize", IMAGE, None, floats(1, 1, 1.7, 0.6), **how)
    for transform, rounding in itertools.product(["half_pixel", "asymmetric"], ["floor", "ceil", "round_prefer_ceil"]):
        how = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        yield case("Resize", IMAGE, None, floats(1, 1, 2, 3), **how)
    for mode, shape in [("linear", (2, 3, 1, 1)), ("cubic", (2, 3, 1, 4)), ("nearest", (2, 3, 4, 1))]:
        yield case("Resize", fed(*shape), None, None, [2, 3, 5, 7], mode=mode)
    yield case("Resize", IMAGE, None, None, Fed([2, 4, 3, 13]), mode="linear")
    yield case("Resize", IMAGE, None, Fed(floats(1, 1, 0.3, 2.2)), mode="linear", antialias=1)
    yield case("Resize", IMAGE, None, None, [3, 4], axes=[2, 3], mode="cubic", antialias=1, exclude_outside=1)
    yield case("Resize", IMAGE, None, None, [5, 5], axes=[2, 3], keep_aspect_ratio_policy="not_smaller")
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "mode": "linear"}
    yield case("Resize", IMAGE, floats(0, 0, 0.2, -0.1, 1, 1, 1.2, 0.8), None, [2, 4, 5, 6], **crop)
    yield case(
        "Resize", Fed(np.arange(24, dtype=np.uint8).reshape(1, 2, 3, 4) * 9), None, floats(1, 1, 2, 2), mode="linear"
    )
    yield case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10)
    yield case("Resize", IMAGE, floats(1, 1, 0.6, 1.5), mode="linear", opset=10)
    for size, new_size, rounding in [(20, 6, "round_prefer_ceil"), (22, 13, "round_prefer_floor")]:
        yield case("Resize", fed(1, 1, 1, size, open_axes=(3,)), None, None, [1, 1, 1, new_size], nearest_mode=rounding)
    yield case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7)


def windows():
    for pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        yield case("Conv", IMAGE, noise(6, 2, 2, 3), noise(6), auto_pad=pad, strides=[2, 2], group=2)
        yield case("ConvTranspose", IMAGE, noise(4, 3, 3, 4), auto_pad=pad, strides=[2, 3], group=2)
    yield case("ConvTranspose", IMAGE, noise(4, 3, 3, 3), strides=[2, 2], pads=[1, 0, 1, 2], output_padding=[1, 1])
    yield case("ConvTranspose", IMAGE, noise(4, 1, 3, 3), strides=[2, 2], output_shape=[14, 16], dilations=[1, 2])
    yield case("Conv", fed(1, 2, 9), Fed(noise(3, 2, 3), (0, 2)), kernel_shape=[3], dilations=[2], pads=[3, 0])
    for order in (0, 1):
        cube = fed(2, 2, 4, 5, 3, open_axes=(0, 2))
        yield case("MaxPool", cube, kernel_shape=[2, 2, 2], strides=[2, 1, 1], storage_order=order, outputs=2)
    yield case("GlobalLpPool", IMAGE, p=3)
    yield case("LRN", IMAGE, size=3, alpha=0.5)
    yield case("LRN", IMAGE, size=5, alpha=0.5, beta=0.6, bias=2.0)
    yield case("Col2Im", fed(2, 12, 12, open_axes=(0,)), Fed([4, 5]), [2, 3], pads=[0, 1, 1, 1], strides=[1, 2])


def recurrent():
    for op_type, gates, more in [
        ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"linear_before_reset": 0, "clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ]:
        weights = [noise(2, gates * 4, 5), noise(2, gates * 4, 4, scale=0.5), noise(2, gates * 8)]
        state = [fed(2, 3, 4), Fed(-noise(2, 3, 4)), noise(2, 12)] if gates == 4 else [fed(2, 3, 4)]
        how = {"direction": "bidirectional", "hidden_size": 4, "outputs": 3 if gates == 4 else 2, **more}
        yield case(op_type, fed(6, 3, 5, open_axes=(0, 1)), *weights, Fed(int32(6, 0, 4)), *state, **how)
    yield case("LSTM", fed(1, 2, 5), noise(1, 16, 5), noise(1, 16, 4), hidden_size=4, direction="reverse", outputs=3)


def sampling():
    for mode, padding, align in itertools.product(
        ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        grid = fed(2, 5, 3, 2, open_axes=(0, 1), scale=1.3)
        yield case("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=align, opset=20)
    regions, batches = Fed(REGIONS, (0,)), Fed([1, 0, 0, 1], (0,))
    for mode, ratio, opset in [("avg", 0, 16), ("avg", 2, 10), ("max", 0, 16), ("max", 1, 10)]:
        how = {"output_height": 2, "output_width": 3, "spatial_scale": 0.9}
        yield case("RoiAlign", IMAGE, regions, batches, mode=mode, sampling_ratio=ratio, opset=opset, **how)
    yield case("MaxRoiPool", IMAGE, Fed(np.c_[floats(1, 0, 0, 1), REGIONS]), pooled_shape=[2, 3], spatial_scale=0.9)
    offsets, mask = fed(2, 24, 4, 7), fed(2, 12, 4, 7)
    how = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0], "opset": 19}
    yield case("DeformConv", IMAGE, noise(6, 2, 2, 3), offsets, noise(6), mask, **how)


def einsums():
    shapes = {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
        "...kj,ja": [(2, 3, 4), (4, 5)],
        "iij,jk,kl->li": [(3, 3, 4), (4, 5), (5, 2)],
        "a...b,...b->a...": [(2, 3, 4), (1, 4)],
        "ij,kl->ik": [(2, 3), (4, 5)],
    }
    for equation, operands in shapes.items():
        yield case("Einsum", *(fed(*shape, open_axes=(0,)) for shape in operands), equation=equation)


def others():
    yield case("Reshape", CUBE, Fed([0, -1, 3]))
    yield case("Reshape", CUBE, [0, -1, 2])
    yield case("Expand", fed(3, 1, 1, open_axes=(0, 1)), Fed([2, 1, 4, 5]))
    yield case("Add", fed(1, 5, open_axes=(0, 1)), fed(3, 1, open_axes=(0, 1)))
    yield case("Tile", CUBE, Fed([2, 0, 3]))
    yield case("Tile", CUBE, [2, 1, 3])
    yield case("Squeeze", fed(1, 3, 1, open_axes=(0, 1)))
    yield case("Split", CUBE, axis=1, num_outputs=3, outputs=3)
    yield case("Split", CUBE, Fed([1, 0, 5]), axis=-1, outputs=3)
    yield case("Split", CUBE, split=[1, 3], outputs=2, opset=11)
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield case("Pad", CUBE, Fed([2, -1, -1, 2]), None, [0, 2], mode=mode, opset=19)
    yield case("DepthToSpace", IMAGE, blocksize=2, mode="CRD")
    yield case("Hardmax", CUBE, opset=11)
    yield case("Hardmax", fed(2, 0, open_axes=(1,)))
    yield case("LogSoftmax", CUBE, axis=1, opset=11)
    yield case("Gather", CUBE, -2, axis=1)
    yield case("GatherElements", CUBE, Fed(-DIGITS[:6].reshape(2, 3, 2).astype(np.int32)), axis=1)
    yield case("GatherND", CUBE, Fed(DIGITS[:8].reshape(4, 2, 2).astype(np.int64), (0, 1)), batch_dims=1)
    yield case("ScatterND", CUBE, Fed(DIGITS.astype(np.int64), (0,)), fed(9, 6), reduction="max")
    yield case("TopK", Fed(DIGITS, (0,)), Fed([4]), axis=0, largest=0, outputs=2)
    yield case("TopK", CUBE, k=2, outputs=2, opset=9)
    yield case("NonZero", Fed(DIGITS.reshape(3, 3, 2), (0, 1, 2)))
    yield case("Compress", CUBE, Fed([False, True, True], (0,)), axis=-1)
    yield case("Unique", Fed(DIGITS, (0, 1)), axis=0, sorted=0, outputs=4)
    yield case("Unique", Fed(DIGITS, (0,)), outputs=4)
    yield case("Range", Fed(10), Fed(-3), Fed(-4))
    yield case("Range", Fed(np.float32(0.5)), Fed(np.float32(0.2)), np.float32(0.1))
    yield case("CumSum", CUBE, Fed(-2), exclusive=1, reverse=1)
    yield case("ReduceLogSumExp", fed(3, 4, scale=200), [1])
    yield case("ReduceMean", Fed(int32([1, 2], [-3, -4])), axes=[1], keepdims=0, opset=13)
    yield case("ReduceMean", Fed(int32(2**31 - 1, 2**31 - 1, 5)))
    yield case("Sum", *(Fed(np.float16([term])) for term in (6e4, 6e4, -6e4)))
    yield case("Gemm", Fed(np.full((1, 4), 200, np.float16)), np.full((4, 1), 200, np.float16), alpha=0.125)
    pool = {"pool_int64s": [1, 2, 2, 1, 1, 1], "ngram_counts": [0, 2], "ngram_indexes": [3, 0, 1, 2]}
    pool |= {"weights": [2.0, 3.0, 5.0, 7.0], "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    for mode in ["TF", "IDF", "TFIDF"]:
        yield case("TfIdfVectorizer", Fed([[1, 2, 1, 1], [2, 2, 3, 1]]), mode=mode, **pool)
    yield case("Det", fed(3, 6, 6, open_axes=(0, 1, 2)))
    yield case("Det", Fed(floats([0, 1, 2], [0, 3, 4], [0, 5, 7])))
    yield case("MatMul", fed(5), fed(2, 5, 3, open_axes=(0,)))
    yield case("Pow", Fed(int32(2, -3, 4)), floats(3, 2, 0.5))
    yield case("BatchNormalization", fed(2, 3, 4), *[abs(noise(3, 4))] * 4, spatial=0, opset=7)
    yield case("GroupNormalization", IMAGE, noise(4), -noise(4), num_groups=2, opset=21)
    yield case("LayerNormalization", CUBE, noise(5, 6), noise(5, 6), axis=1, outputs=3)
    yield case("Attention", *[fed(2, 4, 3, 8, open_axes=(0, 2))] * 3, is_causal=1, opset=23)


def microsoft():
    x, vector, mask = fed(2, 3, 32, open_axes=(0, 1)), noise(32), Fed(int32([1, 1, 1], [1, 1, 0]))
    yield from (fused(op_type, x) for op_type in ["Gelu", "FastGelu", "QuickGelu"])
    yield from (fused(op_type, x, vector) for op_type in ["BiasGelu", "FastGelu"])
    yield fused("FusedMatMul", fed(5, 2, 3), fed(2, 4, 5), transA=1, transB=1, transBatchA=1, alpha=0.5)
    yield fused("FusedConv", IMAGE, noise(3, 4, 3, 3), noise(3), activation="Clip", activation_params=[0.0, 6.0])
    yield fused("FusedGemm", fed(2, 3), noise(3, 4), noise(4), activation="LeakyRelu", activation_alpha=0.2)
    yield fused("SkipLayerNormalization", x, fed(3, 32), vector, -vector, vector * 2, outputs=["y", "", "", "sum"])
    yield fused("SkipSimplifiedLayerNormalization", x, fed(3, 32), vector, -vector, epsilon=1e-5)
    tables = [noise(9, 32), noise(5, 32), noise(2, 32), vector, -vector]
    yield fused("EmbedLayerNormalization", Fed(int32([1, 8, 3], [0, 2, 2])), mask, *tables, mask, outputs=3)
    projection = [noise(32, 96, scale=0.2), noise(96)]
    yield fused("Attention", x, *projection, Fed(int32(3, 2)), num_heads=2)
    yield fused("Attention", x, *projection, mask, None, fed(1, 2, 3, 3), num_heads=2, scale=0.1)
    yield fused("Attention", x, *projection, None, fed(2, 2, 2, 4, 16), num_heads=2, unidirectional=1, outputs=2)
    yield fused("MultiHeadAttention", fed(2, 5, 32), x, fed(2, 3, 16), noise(80), mask, num_heads=2)
    past = [fed(2, 2, 4, 16), Fed(-noise(2, 2, 4, 16))]
    yield fused("MultiHeadAttention", x, x, x, None, None, None, *past, num_heads=2, unidirectional=1, outputs=3)
    for queries, cache in itertools.product([1, 2, 5], [[], [None, None, None, *past]]):
        causal = {"num_heads": 2, "unidirectional": 1, "outputs": 3 if cache else 1}
        yield fused("MultiHeadAttention", fed(2, queries, 32, open_axes=(1,)), x, x, *cache, **causal)
    yield fused("Attention", x, *projection, Fed(int32(3, 2, 1, 0)), num_heads=2)
    angles = [np.cos(noise(12, 8)), np.sin(noise(12, 8))]
    yield fused("RotaryEmbedding", x, Fed([2]), *angles)
    yield fused(
        "RotaryEmbedding",
        fed(2, 2, 3, 32),
        Fed([[0, 1, 2], [5, 3, 1]]),
        *angles,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    )
    grouped = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    prompt = [fed(2, 3, 64), x, Fed(-x.array), None, None, Fed(int32(2, 2)), Fed(np.int32(3))]
    yield fused("GroupQueryAttention", *prompt, *angles, do_rotary=1, softcap=2.0, **grouped)
    step = [fed(2, 1, 128), None, None, *past, Fed(int32(4, 4)), Fed(np.int32(5))]
    yield fused("GroupQueryAttention", *step, *angles, do_rotary=1, local_window_size=2, **grouped)


def quantized():
    def stored(*shape, dtype=np.uint8):
        return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)

    a, b, zero = Fed(stored(3, 4)), stored(4, 3, dtype=np.int8) // 2, np.uint8(7)
    scale, scales = np.float32(0.01), floats(0.01, 0.02, 0.05)
    yield fused("MatMulIntegerToFloat", a, b, scale, scales, zero, np.int8([1, -2, 3]), noise(3))
    yield fused("MatMulIntegerToFloat", a, b, scales, scale, zero)
    yield fused("DynamicQuantizeMatMul", fed(2, 4), b, scales, np.int8([1, -2, 3]), noise(3))
    yield fused("QGemm", a, scale, zero, b, scale, np.int8(0), int32(1, 2, 3, 4), transA=1, transB=1, alpha=0.5)
    yield fused("QLinearLeakyRelu", a, np.float32(0.05), np.uint8(128), np.float32(0.043), zero, alpha=0.2)
    packed = [stored(3, 3, 8), noise(9), stored(6), None, noise(3)]
    yield fused("MatMulNBits", fed(40), *packed, K=40, N=3, bits=4, block_size=16)


FAMILIES = [slices, resizes, windows, recurrent, sampling, einsums, others, microsoft, quantized]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("op_type", "inputs", "options"), [item for family in FAMILIES for item in family()])
def test_matches_onnxruntime(op_type, inputs, options, target):
    assert_matches_peer(*one_node(op_type, *inputs, **options), target=target)
