"""Draws ONNX Runtime's fused and quantised operators. Run it for a longer search than the tests make."""

import argparse
from dataclasses import replace

import drawn_attention
import ml_dtypes
import numpy as np
from drawing import Draw, problem
from onnx_models import Fed

BYTES = (np.uint8, np.int8)


def elementwise(draw):
    shape = [*draw.sizes(1, 3, draw.size(1, 2)), 8]
    x, bias, other = draw.fed(draw.floats(*shape, scale=3), 0), draw.floats(8), Fed(draw.floats(*shape))
    match op_type := draw.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "GatedAdd", "GatedRMSNorm", "Trilu"):
        case "BiasGelu" | "FastGelu":
            return problem(op_type, x, bias if op_type == "BiasGelu" else draw.maybe(bias))
        case "QuickGelu":
            return problem(op_type, x, alpha=draw.pick(None, 1.0, -0.5))
        case "GatedAdd":
            return problem(op_type, x, other, Fed(draw.floats(*shape[:-1], 1)))
        case "GatedRMSNorm":
            how = {"epsilon": draw.maybe(0.5), "activation": draw.pick(None, "swish", "sigmoid")}
            return problem(op_type, x, bias[: draw.pick(4, 8)], other, **how)
        case "Trilu":
            return problem(op_type, x, draw.maybe(np.int64(draw.size(-2, 2))), upper=draw.flag())
    return problem(op_type, x)


def linear_attention_gate(draw):
    x, rate = draw.fed(draw.floats(2, 3, 4, scale=9), 1), draw.maybe(Fed(draw.floats(2, 3, 4)))
    return problem("LinearAttentionGate", x, draw.floats(4), draw.floats(4), rate, outputs=2 if rate else 1)


def experimental(draw):
    x, how = draw.fed(draw.floats(2, 3, 6, 7), 0, 2, 3), {"domain": "", "opset": draw.pick(7, 9)}
    match op_type := draw.pick(
        "Affine", "ImageScaler", "Crop", "Crop", "Scale", "ScaledTanh", "ParametricSoftplus", "DynamicSlice"
    ):
        case "ImageScaler":
            return problem(op_type, x, scale=0.3, bias=draw.floats(3).tolist(), **how)
        case "Crop":
            return problem(op_type, x, border=draw.sizes(0, 2, 4), scale=draw.maybe(draw.sizes(1, 4, 2)), **how)
        case "Scale":
            return problem(op_type, x, scale=draw.maybe(0.3), **how)
        case "DynamicSlice":
            return problem(op_type, x, Fed(draw.sizes(-3, 1, 2)), Fed(draw.sizes(2, 9, 2)), draw.maybe([3, 2]), **how)
    return problem(op_type, x, alpha=1.5, beta=-0.7, **how)


def grid_sample(draw):
    how = {"mode": draw.pick(None, "bilinear", "nearest", "bicubic"), "align_corners": draw.flag()}
    how["padding_mode"] = draw.pick(None, "zeros", "border", "reflection")
    return problem("GridSample", draw.fed(draw.floats(2, 3, 4, 5), 2), Fed(draw.floats(2, 3, 4, 2)), **how)


def unfold(draw):
    shape = draw.sizes(3, 7, draw.size(1, 3))
    how = {"dim": draw.maybe(draw.size(-len(shape), len(shape) - 1)), "step": draw.maybe(draw.size(1, 3))}
    return problem("UnfoldTensor", draw.fed(draw.floats(*shape), len(shape) - 1), size=draw.size(1, 3), **how)


def time_warping(draw):
    shape = [*draw.pick([], [1]), *draw.sizes(1, 9, 2)]
    costs = draw.pick(draw.floats(*shape), draw.integers(0, 2, *shape, dtype=np.float32))  # the second has ties
    return problem("DynamicTimeWarping", draw.fed(costs, len(shape) - 2, len(shape) - 1))


def fused_matmul(draw):
    how = {name: draw.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    batch = draw.sizes(1, 3, draw.size(int(any([how["transBatchA"], how["transBatchB"]])), 2))

    def operand(letter, rows, columns):
        rows, columns = (columns, rows) if how[f"trans{letter}"] else (rows, columns)
        return Fed(draw.floats(*([rows, *batch] if how[f"transBatch{letter}"] else [*batch, rows]), columns))

    return problem("FusedMatMul", operand("A", 2, 5), operand("B", 5, 4), alpha=draw.maybe(0.3), **how)


def fused_gemm(draw):
    plain = [(name, "") for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")]
    plain += [(name, "alpha") for name in ("LeakyRelu", "Elu", "ThresholdedRelu")]
    paired = [(name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")]
    name, settings = draw.pick(*plain, *paired, ("Selu", "alpha gamma"))
    how = {f"activation_{key}": float(draw.scales() * 30) for key in settings.split()}
    how |= {"alpha": draw.maybe(0.5), "beta": draw.maybe(2.0), "transA": draw.flag(), "transB": draw.flag()}
    addend = draw.maybe(draw.floats(*draw.pick([4], [4, 1], [4, 4])))
    return problem("FusedGemm", Fed(draw.floats(4, 4)), draw.floats(4, 4), addend, activation=name, **how)


def window_attributes(draw, axes, longest_stride=2):
    window, mode = draw.sizes(2, 3, axes), draw.pick(None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = draw.sizes(0, 1, 2 * axes) if mode in (None, "NOTSET") else None
    return {
        "kernel_shape": window,
        "auto_pad": mode,
        "pads": pads,
        "strides": draw.maybe(draw.sizes(1, longest_stride, axes), 0.8),
    }


def fused_convolution(draw):
    plain = [(name, None) for name in ("Relu", "Sigmoid", "Tanh", None)]
    name, settings = draw.pick(*plain, ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]), ("Clip", [-1.0, 2.0]))
    how, groups = window_attributes(draw, 2), draw.pick(1, 2, 4)
    addend = draw.maybe(Fed(draw.floats(2, 4, 5, 6)))
    how |= {"auto_pad": "SAME_UPPER", "pads": None, "strides": None} if addend else {}
    inputs = [draw.fed(draw.floats(2, 4, 5, 6), 0), draw.floats(4, 4 // groups, *how["kernel_shape"])]
    inputs += [draw.maybe(draw.floats(4)), addend]
    return problem("FusedConv", *inputs, group=groups, activation=name, activation_params=settings, **how)


def causal_convolution(draw):
    window, dilation, is_last = draw.size(1, 4), draw.pick(None, 1, 2), draw.flag()
    lengths = [draw.size(1, 5), (window - 1) * (dilation or 1)]
    features = draw.pick([6], [2, 3])
    x, past = (draw.floats(*([2, length, *features] if is_last else [2, 6, length])) for length in lengths)
    inputs = [
        draw.fed(x, 1 if is_last else 2),
        draw.floats(6, 1, window),
        draw.maybe(draw.floats(6)),
        draw.maybe(Fed(past)),
    ]
    how = {"dilation": dilation, "channels_last": is_last, "activation": draw.pick(None, "none", "silu", "swish")}
    return problem("CausalConvWithState", *inputs, ndim=draw.maybe(1), outputs=2, **how)


def skip_normalization(draw):
    op_type, shape = (
        draw.pick("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
        draw.pick([2, 3, 8], [3, 8]),
    )
    skip = draw.floats(*draw.pick(shape, [1, 3, 8], [3, 8]) if len(shape) == 3 else shape)
    optional = [draw.maybe(draw.floats(8)) for _ in range(1 if "Simplified" in op_type else 2)]
    how = {"epsilon": draw.maybe(0.5), "outputs": draw.pick(1, ["y", "", "", "sum"], 4)}
    return problem(op_type, draw.fed(draw.floats(*shape), 0), Fed(skip), draw.floats(8), *optional, **how)


def embedding(draw):
    batch, length, segments = draw.size(1, 3), draw.size(1, 5), draw.maybe(True)
    ids = [draw.fed(draw.integers(0, 8, batch, length), 0, 1), segments and Fed(draw.integers(0, 1, batch, length))]
    shapes, mask = (
        [(9, 8), (6, 8), segments and (2, 8), (8,), (8,)],
        draw.maybe(Fed(draw.integers(0, 1, batch, length))),
    )
    if draw.maybe(True):
        tables = [shape and draw.floats(*shape) for shape in shapes]
        positions = draw.maybe(Fed(draw.integers(0, 5, draw.pick(1, batch), length)))
        how = {"epsilon": draw.maybe(0.5), "mask_index_type": draw.maybe(1), "outputs": draw.size(2, 3)}
        return problem("EmbedLayerNormalization", *ids, *tables, mask, positions, **how)
    dtype = draw.pick(*BYTES)
    tables, zero_points = ([shape and draw.stored(dtype, *shape[:rank]) for shape in shapes] for rank in (2, 0))
    scales = [shape and draw.scales() for shape in shapes]
    how = {"epsilon": draw.maybe(0.5), "outputs": 2}
    return problem("QEmbedLayerNormalization", *ids, *tables, mask, *scales, *zero_points, **how)


def quantized_elementwise(draw):
    dtype, shape = draw.pick(*BYTES), [draw.size(2, 4), 5, 12]

    def pair(chance=1.0):
        return [draw.scales(), draw.maybe(draw.stored(dtype), chance)]

    x, other = Fed(draw.stored(dtype, *shape)), Fed(draw.stored(dtype, *draw.pick(shape, [12], [5, 1], [])))
    names = ["Add", "Mul", "Sigmoid", "LeakyRelu", "Where", "Concat", "Softmax"]
    match op_type := f"QLinear{draw.pick(*names)}":
        case "QLinearAdd" | "QLinearMul":
            made = problem(op_type, x, *pair(), other, *pair(), *pair())
        case "QLinearWhere":
            condition = Fed(draw.integers(0, 1, *draw.pick(shape, [5, 1]), dtype=bool))
            made = problem(op_type, condition, x, *pair(), other, *pair(), *pair())
        case "QLinearConcat":
            same = pair()
            made = problem(op_type, *same, x, *same, draw.stored(dtype, *shape), *pair(), axis=draw.size(-3, 2))
        case "QLinearSoftmax":
            result = [np.float32(1 / draw.pick(256, 255, 200.7)), dtype(np.iinfo(dtype).min)]
            made = problem(op_type, x, *pair(), *result, axis=draw.pick(None, 0, 1, -1), opset=draw.pick(11, 13))
        case _:
            made = problem(op_type, x, *pair(0.7), *pair(), alpha=draw.maybe(0.3) if "Leaky" in op_type else None)
    return replace(made, exact=False)


def quantized_windows(draw):
    dtype, axes, is_last = draw.pick(*BYTES), draw.size(1, 3), draw.flag()
    op_type = draw.pick(
        "QLinearAveragePool", "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearConv", "NhwcMaxPool"
    )
    how, spatial = window_attributes(draw, axes, 6 if "Pool" in op_type else 2), draw.sizes(3, 7, axes)
    x = draw.fed(draw.stored(dtype, *([2, *spatial, 4] if is_last or "Nhwc" in op_type else [2, 4, *spatial])), 0, 2)
    given, result = ([draw.scales(), draw.stored(dtype) // 4] for _ in range(2))
    ceil_mode = draw.flag()
    match op_type:
        case "NhwcMaxPool":
            return problem(op_type, x, ceil_mode=ceil_mode, **how)
        case "QLinearConv":
            groups, each = draw.pick(1, 2, 4), draw.pick([], [4])
            weights = [draw.weights(np.int8, 4, 4 // groups, *how["kernel_shape"]), draw.scales(*each) / 9, np.int8(0)]
            inputs = [x, *given, *weights, *result, draw.maybe(draw.integers(-999, 999, 4))]
            return problem(op_type, *inputs, group=groups, channels_last=is_last, **how)
        case "QLinearAveragePool":
            how |= {"ceil_mode": ceil_mode, "count_include_pad": draw.flag()}
        case _:
            how = {}
    return replace(problem(op_type, x, *given, *result, channels_last=is_last, **how), exact=False)


def integer_products(draw):
    dtype, each, batch = draw.pick(*BYTES), draw.pick([], [1], [5]), draw.pick([3], [2, 3], [5])
    b, b_scale, b_zero = draw.weights(dtype, 7, 5), draw.scales(*each), draw.weights(dtype, *each)
    own, bias = draw.pick(np.uint8, dtype), draw.maybe(draw.floats(5))
    a, a_zero = draw.fed(draw.stored(own, *batch, 7), 0), draw.stored(own)
    match op_type := draw.pick("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"):
        case "DynamicQuantizeMatMul":
            return problem(op_type, draw.fed(draw.floats(*batch, 7), 0), b, b_scale, draw.maybe(b_zero), bias)
        case "MatMulIntegerToFloat":
            return problem(op_type, a, b, Fed(draw.scales()), b_scale, draw.maybe(a_zero), draw.maybe(b_zero), bias)
    how = {"transA": draw.flag(), "transB": draw.flag(), "alpha": draw.maybe(0.7)}
    a, b = Fed(draw.stored(own, *((7, 3) if how["transA"] else (3, 7)))), b.T if how["transB"] else b
    addend = draw.maybe(draw.integers(-999, 999, *draw.pick([5], [3, 1], [3, 5], [])))
    result = draw.pick([], [draw.scales() * 9, draw.stored(own)])
    return problem(op_type, a, draw.scales(), a_zero, b, b_scale, b_zero, addend, *result, **how)


def quantize_and_dequantize(draw):
    dtype, axis = draw.pick(*BYTES, np.uint16, np.int16), draw.pick(None, 0, 1, -1)
    each = [] if axis is None else [(2, 3, 4)[axis]]
    op_type, x = draw.pick(("QuantizeLinear", draw.floats(2, 3, 4)), ("DequantizeLinear", draw.stored(dtype, 2, 3, 4)))
    return problem(op_type, Fed(x), draw.scales(*each), draw.stored(dtype, *each), axis=axis)


def quantized_lstm(draw):
    direction, dtype = draw.pick(None, "forward", "reverse", "bidirectional"), draw.pick(*BYTES)
    sides, steps, batch = 2 if direction == "bidirectional" else 1, draw.size(1, 4), draw.size(1, 3)
    each = draw.pick([sides], [sides, 16])
    inputs = [draw.fed(draw.floats(steps, batch, 5), 0), *(draw.weights(dtype, sides, depth, 16) for depth in (5, 4))]
    inputs += [draw.maybe(draw.floats(sides, 32)), draw.maybe(Fed(np.full(batch, steps, np.int32)))]
    inputs += [*(draw.maybe(Fed(draw.floats(sides, batch, 4))) for _ in range(2)), draw.maybe(draw.floats(sides, 12))]
    for _ in range(2):
        inputs += [draw.scales(*each), np.full(each, 0 if dtype == np.int8 else 30, dtype)]
    how = {"direction": direction, "input_forget": draw.flag(), "clip": draw.maybe(1.5)}
    how["activations"] = draw.maybe(["Sigmoid", "Softsign", "Tanh"] * sides)
    return problem("DynamicQuantizeLSTM", *inputs, hidden_size=4, outputs=3, **how)


def few_bit_products(draw):
    depth, outputs, block, bits = draw.pick(32, 40, 96), draw.size(1, 5), draw.pick(16, 32), draw.pick(2, 4, 4, 8)
    x, blocks = draw.fed(draw.floats(*draw.pick([3], [2, 3]), depth), 0), -(-depth // block)
    how = {"K": depth, "N": outputs, "block_size": block}
    if draw.maybe(True, 0.3):
        stored = [draw.stored(np.uint8, depth * outputs // 2), draw.scales(-(-depth * outputs // block)) * 50]
        return problem("MatMulBnb4", x, *stored, quant_type=draw.size(0, 1), transB=draw.maybe(1), **how)
    zero_points = [None, draw.stored(np.uint8, outputs, -(-blocks * bits // 8))]
    zero_points = draw.pick(*zero_points, *([draw.floats(outputs, blocks) + 8] if bits == 4 else []))
    groups = draw.maybe(draw.integers(0, blocks - 1, depth), 0.3) if bits == 4 and depth % block == 0 else None
    inputs = [
        draw.stored(np.uint8, outputs, blocks, block * bits // 8),
        draw.scales(outputs, blocks),
        zero_points,
        groups,
    ]
    level = None if bits == 8 else draw.pick(None, 0, 1)
    return problem("MatMulNBits", x, *inputs, draw.maybe(draw.floats(outputs)), bits=bits, accuracy_level=level, **how)


def gather_blocks(draw):
    dtype, rank = (
        draw.pick(np.uint8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn),
        draw.size(2, 3),
    )
    in_bytes, is_float = dtype == np.uint8, dtype == ml_dtypes.float8_e4m3fn
    axis, blocked = (0, rank - 1) if in_bytes else draw.sizes(-rank, rank - 1, 2)
    shape, bits = draw.sizes(2, 5, rank), draw.pick(2, 4, 8) if in_bytes else 4
    shape[blocked], block = draw.pick(16, 40, 48), draw.pick(16, 32, 0 if is_float else 16)
    grid = list(shape)
    grid[blocked] = -(-shape[blocked] // block) if block else 1

    def stored(*sizes):
        if in_bytes:
            return draw.stored(dtype, *sizes[:-1], -(-sizes[-1] * bits // 8))
        return (draw.integers(0, 15, *sizes) - 8 * (dtype != ml_dtypes.uint4)).astype(dtype)

    indices = draw.integers(
        -shape[axis] - 1, shape[axis], *draw.sizes(1, 4, draw.size(0, 2)), dtype=draw.pick("i4", "i8")
    )
    inputs = [stored(*shape), draw.fed(indices, 0), draw.scales(*grid), None if is_float else draw.maybe(stored(*grid))]
    return problem(
        "GatherBlockQuantized", *inputs, gather_axis=axis, quantize_axis=blocked, block_size=block, bits=bits
    )


def experts(draw, quantized=False):
    tokens, count = draw.pick([5], [2, 3], [1, 1]), draw.size(2, 4)
    kind = "swiglu" if quantized else draw.pick(None, "relu", "gelu", "silu", "identity", "swiglu")
    how = {"k": draw.size(1, 2), "activation_type": kind, "normalize_routing_weights": draw.flag()}
    if kind == "swiglu":
        how |= {"activation_alpha": draw.maybe(1.7), "activation_beta": draw.maybe(1.0)}
        how |= {"swiglu_limit": draw.maybe(0.7), "swiglu_fusion": 1}
    logits = draw.floats(int(np.prod(tokens)), count)
    inputs = [draw.fed(draw.floats(*tokens, 32), 0), draw.fed(draw.pick(logits, logits.round()), 0)]
    layers = [(128 if kind == "swiglu" else 64, 32), (32, 64)]
    if not quantized:
        for rows, depth in layers:
            inputs += [draw.floats(count, rows, depth, scale=0.2), draw.maybe(draw.floats(count, rows))]
        return problem("MoE", *inputs, use_sparse_mixer=draw.maybe(0), **how)
    bits, zero_points, shifted = draw.pick(2, 4, 8), [], draw.maybe(True)
    # ONNX Runtime quantises the tokens too for blocks of 8 bits, and for long blocks of 2 bits.
    block = draw.pick(*{2: [None, 16], 4: [None, 16, 32], 8: [None]}[bits])
    for rows, depth in layers:
        each = [rows, depth // block] if block else [rows]
        inputs += [
            draw.stored(np.uint8, count, rows, depth * bits // 8),
            draw.scales(count, *each) / (16 if bits == 8 else 1),
        ]
        inputs += [draw.maybe(draw.floats(count, rows))]
        zero_points += [shifted and draw.stored(np.uint8, count, *each[:-1], -(-each[-1] * bits // 8))]
    inputs += [None, None, None, *zero_points]
    return problem("QMoE", *inputs, expert_weight_bits=bits, block_size=block, **how)


def quantized_experts(draw):
    return experts(draw, quantized=True)


DRAWS = {
    draw.__name__: draw
    for draw in [
        *drawn_attention.DRAWS,
        *(elementwise, linear_attention_gate, experimental, grid_sample, fused_matmul, fused_gemm, fused_convolution),
        *(causal_convolution, skip_normalization, embedding, quantized_elementwise, quantized_windows),
        *(integer_products, quantize_and_dequantize, quantized_lstm, few_bit_products, gather_blocks),
        *(experts, quantized_experts, unfold, time_warping),
    ]
}


def drawn(name, seed):
    return DRAWS[name](Draw(name, seed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DRAWS))
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--target", default="interp")
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in range(arguments.count):
            try:
                drawn(name, seed).check(arguments.target)
            except Exception as error:
                error.add_note(f"in drawn({name!r}, {seed})")
                raise
