"""Draws ONNX Runtime's attention operators."""

import os

import numpy as np
from drawing import problem
from onnx import TensorProto
from onnx_models import Fed

# Its two kernels differ where a bias hides every key of a query: the flash kernel gives zeros, and this one a softmax.
os.environ["ORT_GQA_DISABLE_FLASH_ATTENTION"] = "1"


def angle_tables(draw, pairs):
    angles = draw.floats(64, pairs, scale=2)
    return np.cos(angles), np.sin(angles)


def key_mask(draw, batch, length, total):
    ends, starts = draw.integers(1, total, batch), draw.integers(0, total - 1, batch)
    bounds = np.concatenate([ends, starts % ends])
    masks = [ends, bounds, draw.integers(0, 1, batch, total), draw.integers(0, 1, batch, length, total)]
    # Where every key is masked, the result depends on how scores round beside the penalty.
    masks[2][:, 0] = masks[3][:, :, 0] = 1
    return masks


def score_bias(draw, batch, heads, length, total):
    bias = draw.floats(draw.pick(1, batch), draw.pick(1, heads), length, total)
    if draw.maybe(True, 0.3):  # a mask for padding on the left
        bias[..., 0] = np.finfo(np.float32).min
    return draw.maybe(Fed(bias))


def attention(draw):
    batch, length, heads, earlier = draw.size(1, 3), draw.size(1, 4), draw.size(1, 3), draw.pick(0, 0, 3)
    depth, causal = heads * 4, draw.flag()
    widths = None if earlier else draw.maybe([depth, depth, heads * 6])
    columns, total = sum(widths or [depth] * 3), earlier + length
    masks = key_mask(draw, batch, length, total)
    mask = draw.maybe(Fed(draw.pick(masks[0], *masks[2 if causal else 1 :])), 0.7)
    past = Fed(draw.floats(2, batch, heads, earlier, 4)) if earlier else None
    bias = None if earlier else score_bias(draw, batch, heads, length, total)
    x, weights = draw.fed(draw.floats(batch, length, 10), 1), draw.floats(10, columns, scale=0.3)
    how = {"scale": draw.maybe(0.3), "mask_filter_value": draw.maybe(-2.0), "qkv_hidden_sizes": widths}
    how |= {"num_heads": heads, "unidirectional": causal, "do_rotary": draw.maybe(0), "outputs": 2 if earlier else 1}
    return problem("Attention", x, weights, draw.floats(columns), mask, past, bias, **how)


def quantized_attention(draw):
    batch, length, heads, earlier = draw.size(1, 3), draw.size(1, 4), draw.size(1, 3), draw.pick(0, 3)
    columns, dtype, causal = heads * 12, draw.pick(np.int8, np.uint8), draw.flag()
    each, masks = draw.pick([], [columns]), key_mask(draw, batch, length, earlier + length)
    inputs = [draw.fed(draw.stored(np.uint8, batch, length, 10), 1), draw.weights(dtype, 10, columns)]
    inputs += [draw.floats(columns), Fed(draw.scales() / 4), draw.scales(*each)]
    inputs += [draw.maybe(Fed(draw.pick(masks[0], *masks[2 if causal else 1 :]))), draw.maybe(Fed(np.uint8(120)))]
    inputs += [draw.maybe(draw.weights(dtype, *each)), Fed(draw.floats(2, batch, heads, 3, 4)) if earlier else None]
    how = {"scale": draw.maybe(0.3), "mask_filter_value": draw.maybe(-2.0), "unidirectional": causal}
    return problem("QAttention", *inputs, num_heads=heads, outputs=2 if earlier else 1, **how)


def multi_head_attention(draw):
    batch, length, heads, form = draw.size(1, 3), draw.size(1, 4), draw.size(1, 3), draw.pick("plain", "past", "cross")
    added, earlier = draw.pick(length, draw.size(1, 5)), 3 if form == "past" else 0
    width, causal = draw.pick(4, 6) if form == "plain" else 4, draw.flag()
    shapes = [(batch, heads, added, n) if form == "cross" else (batch, added, heads * n) for n in (4, width)]
    masks, bias = key_mask(draw, batch, length, earlier + added), draw.floats(heads * (8 + width))
    inputs = [draw.fed(draw.floats(batch, length, heads * 4), 1), *(Fed(draw.floats(*shape)) for shape in shapes)]
    inputs += [draw.maybe(bias), draw.maybe(Fed(draw.pick(masks[0], *masks[2:])))]
    inputs += [score_bias(draw, batch, heads, length, earlier + added)]
    inputs += [Fed(draw.floats(batch, heads, 3, 4)) for _ in range(2 if earlier else 0)]
    outputs = ["y", *(["keys", "values"] if earlier else ["", ""]), *draw.pick([], ["scores"])]
    how = {"scale": draw.maybe(0.3), "mask_filter_value": draw.maybe(-2.0), "unidirectional": causal}
    made = problem("MultiHeadAttention", *inputs, num_heads=heads, outputs=outputs, **how)
    made.model.graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT  # ONNX Runtime cannot infer the scores'
    return made


def decoder_attention(draw):
    """One token, and caches of fixed size."""
    batch, beams, heads, earlier = draw.size(1, 2), draw.size(1, 3), draw.size(1, 3), draw.size(1, 6)
    count, op_type = batch * beams, draw.pick("MultiHeadAttention", "DecoderMaskedMultiHeadAttention")
    new = [Fed(draw.floats(count, 1, heads * 4)) for _ in range(3)]
    past = [*(Fed(draw.floats(count, heads, 8, 4)) for _ in range(2)), Fed(np.int32([earlier]))]
    sources, bias = Fed(draw.integers(0, beams - 1, batch, beams, 8)), draw.maybe(draw.floats(heads * 12))
    how = {"num_heads": heads, "scale": draw.maybe(0.3), "outputs": 3}
    if op_type == "MultiHeadAttention":
        made = problem(op_type, *new, bias, None, None, *past, sources, **how)
    else:
        mask = draw.maybe(Fed(key_mask(draw, count, 1, earlier + 1)[2]))
        inputs = [*new, mask, None, *past, Fed(np.int32([beams])), sources if beams > 1 else None, bias]
        made = problem(op_type, *inputs, past_present_share_buffer=1, **how)
    made.defined = dict.fromkeys((1, 2), np.arange(8)[:, None] <= earlier)
    return made


def rotary_embedding(draw):
    batch, length, heads, turned = draw.size(1, 3), draw.size(1, 4), draw.size(1, 3), draw.pick(None, 0, 8, 16)
    x = draw.floats(*draw.pick((batch, length, heads * 16), (batch, heads, length, 16)))
    pairs, positions = (turned or 16) // 2, draw.integers(0, 40, 3, batch, length, dtype=np.int64)
    how = {"interleaved": draw.flag(), "rotary_embedding_dim": turned, "scale": draw.maybe(1.0)}
    how["num_heads"] = heads if turned else draw.pick(None, 0, heads)
    if draw.maybe(True):
        pairs = draw.pick(pairs, 8)
        given = Fed(draw.pick(positions[0], positions[0, 0, :1]))
        return problem("RotaryEmbedding", draw.fed(x, 0), given, *angle_tables(draw, pairs), **how)
    height, width = draw.sizes(0, pairs // 3, 2)
    how |= {"mrope_section": [pairs - height - width, height, width], "mrope_layout": draw.flag(), "num_heads": heads}
    return problem("MRotaryEmbedding", Fed(x), Fed(positions), *angle_tables(draw, pairs), **how)


def projections(draw, batch, length, heads, shared):
    parts = [draw.floats(batch, length, count * 16) for count in (heads, shared, shared)]
    packed = [draw.fed(np.concatenate(parts, 2), 1), None, None]
    return draw.pick([draw.fed(part, 1) for part in parts], packed)


def group_query_attention(draw, cache="float"):
    phase = draw.pick("prompt", "token", "continuation", "chunks", *(["shared"] if cache == "float" else []))
    batch, length = 1 if phase == "continuation" else draw.size(1, 3), 1 if phase == "token" else draw.size(2, 4)
    batch, shared = 1 if phase == "shared" else batch, draw.size(1, 2)
    heads = shared * draw.size(1, 3)
    is_padded = phase == "chunks" or (phase == "prompt" and cache != "sliding")
    counts = draw.integers(1, length, batch) if is_padded else np.full(batch, length, np.int32)
    earlier = draw.integers(*((0, 0) if phase == "prompt" else (1, 9)), batch)
    ends, total = earlier + counts, int(earlier.max()) + length
    window = draw.size(1, 4) if cache == "sliding" else draw.pick(None, -1, 1, 3)
    rows = window + draw.size(0, 3) if cache == "sliding" else draw.pick(int(earlier.max()), 16)
    rows = total if phase == "shared" else rows
    past = [draw.floats(batch, shared, rows, 16) for _ in range(2)]
    if cache == "float" and phase != "shared":
        past = [np.where(np.arange(rows)[:, None] < earlier[:, None, None, None], x, np.nan) for x in past]
    how, scales = {"sliding_window_cache": 1 if cache == "sliding" else draw.maybe(0)}, [None, None]
    how["k_quant_type"] = how["v_quant_type"] = draw.maybe("NONE")
    if cache == "quantized":
        bits, kind = draw.pick(4, 8), draw.pick("PER_TENSOR", "PER_CHANNEL")
        past = [draw.stored(np.int8 if bits == 8 else np.uint8, batch, shared, rows, 2 * bits) for _ in range(2)]
        each = [1] if kind == "PER_TENSOR" else [1, shared, 1, 16]
        scales = [draw.scales(*each) * (1 if bits == 8 else 12) for _ in range(2)]
        how |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    rotary, inputs = draw.flag(), projections(draw, batch, length, heads, shared)
    if phase == "shared":
        inputs = [Fed(draw.floats(batch, length, heads * 16)), *[Fed(draw.floats(batch, 0, shared * 16))] * 2]
    inputs += [*(draw.fed(x, 2) for x in past), Fed(ends - 1), Fed(np.int32(total))]
    inputs += angle_tables(draw, 8) if rotary else [None, None]
    inputs += [draw.maybe(Fed(draw.integers(0, 30, batch, length + draw.size(0, 1), dtype=np.int64)))]
    inputs += [score_bias(draw, batch, heads, length, total), draw.maybe(draw.floats(heads, scale=2), 0.3), *scales]
    inputs += [None, None, Fed(counts) if phase == "chunks" else None]
    stage = draw.pick(None, 0, 1, 2) if cache == "float" else None
    how |= {"do_rotary": rotary, "rotary_interleaved": draw.flag(), "local_window_size": window, "qk_output": stage}
    how |= {
        "scale": draw.pick(None, 0.0, 0.1),
        "softcap": draw.pick(None, 0.0, 1.5),
        "qk_norm_epsilon": draw.maybe(1e-6),
    }
    how["smooth_softmax"] = draw.pick(None, -1, 0, 1)
    how["causal"] = draw.pick(None, 1, 0 if window in (None, -1) and phase != "chunks" else 1)
    made = problem(
        "GroupQueryAttention", *inputs, num_heads=heads, kv_num_heads=shared, outputs=4 if stage else 3, **how
    )
    real = np.arange(length)[:, None] < counts[:, None, None]
    made.defined = {0: real, 3: real[:, None]} if phase == "chunks" or window not in (None, -1) else {}
    if cache == "sliding":
        stride = rows - window + 1
        ends = ends - stride * np.ceil(np.maximum(ends - rows, 0) / stride)
    if cache == "sliding" or phase == "chunks":
        held = np.arange(rows if cache == "sliding" else max(rows, total))[:, None] < ends[:, None, None, None]
        made.defined |= {1: held, 2: held}
    return made


def attention_with_sliding_cache(draw):
    return group_query_attention(draw, "sliding")


def attention_with_quantized_cache(draw):
    return group_query_attention(draw, "quantized")


def linear_attention(draw):
    batch, length, rule = draw.size(1, 2), draw.size(1, 5), draw.pick(None, "linear", "gated", "delta", "gated_delta")
    queries, keys, heads = draw.pick((2, 2, 2), (4, 2, 2), (2, 2, 4), (1, 1, 1), (4, 2, 4), (2, 4, 4))
    shapes = [(queries, 4), (keys, 4), (heads, 6)]
    inputs = [draw.fed(draw.floats(batch, length, count * width, scale=0.5), 1) for count, width in shapes]
    decay, rate = (
        -abs(draw.floats(batch, length, heads * draw.pick(1, 4))),
        draw.scales(batch, length, draw.pick(1, heads)),
    )
    inputs += [draw.maybe(Fed(draw.floats(batch, heads, 4, 6))), Fed(decay) if "gated" in (rule or "gated") else None]
    inputs += [Fed(rate * 30) if "delta" in (rule or "delta") else None]
    how = {"update_rule": rule, "scale": draw.pick(None, 0.0, 0.3), "chunk_size": draw.maybe(16)}
    return problem("LinearAttention", *inputs, q_num_heads=queries, kv_num_heads=heads, outputs=2, **how)


DRAWS = [
    attention,
    quantized_attention,
    multi_head_attention,
    decoder_attention,
    rotary_embedding,
    group_query_attention,
    attention_with_sliding_cache,
    attention_with_quantized_cache,
    linear_attention,
]
