"""Tiny language models, with their caches spelled in the three ways that exporters have."""

import copy

import numpy as np
import onnx
import onnxruntime

WORDS, HEADS, SHARED, FEATURES = 96, 4, 2, 16
WIDTH = HEADS * FEATURES
STATE = {"past_key_values.*": "present.*"}
STYLES = ("GroupQueryAttention", "Attention", "Concat")

_ATTENTIONS = {
    "GroupQueryAttention": """
        a@, pk@, pv@ = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            q@, k@, v@, k_@, v_@, lengths, total, cos, sin)""",
    "Attention": "a@, pk@, pv@ = Attention<q_num_heads=4, kv_num_heads=2>(q@, k@, v@, allowed, k_@, v_@)",
    "Concat": """
        qr@ = Reshape(q@, heads) qt@ = Transpose<perm=[0, 2, 1, 3]>(qr@)
        kr@ = Reshape(k@, heads) kt@ = Transpose<perm=[0, 2, 1, 3]>(kr@) pk@ = Concat<axis=2>(k_@, kt@)
        vr@ = Reshape(v@, heads) vt@ = Transpose<perm=[0, 2, 1, 3]>(vr@) pv@ = Concat<axis=2>(v_@, vt@)
        ku@ = Unsqueeze(pk@, two) ke@ = Expand(ku@, twice) kk@ = Reshape(ke@, repeated)
        vu@ = Unsqueeze(pv@, two) ve@ = Expand(vu@, twice) vv@ = Reshape(ve@, repeated)
        kf@ = Transpose<perm=[0, 1, 3, 2]>(kk@) qs@ = Mul(qt@, half) ks@ = Mul(kf@, half) s@ = MatMul(qs@, ks@)
        m@ = Where(allowed, s@, lowest) w@ = Softmax<axis=-1>(m@) o@ = MatMul(w@, vv@)
        ot@ = Transpose<perm=[0, 2, 1, 3]>(o@) a@ = Reshape(ot@, joined)""",
}
_POSITIONS = """
    ends = ReduceSum<keepdims=0>(attention_mask, axis1) last = Sub(ends, one) lengths = Cast<to=6>(last)
    mask_shape = Shape(attention_mask) length = Gather(mask_shape, one) total = Cast<to=6>(length)
    ids_shape = Shape(input_ids) count = Gather(ids_shape, one) start = Sub(length, count)
    keys = Range(zero, length, one) own = Range(start, length, one) queries = Unsqueeze(own, axis1)
    allowed = LessOrEqual(keys, queries)"""


def decoder(style, dtype="float32", past="batch, 2, past, 16", layers=2):
    """`input_ids` and `attention_mask` give `logits`. The embedding is tied."""
    random, kind = np.random.default_rng(0), {"float32": "float", "float16": "float16"}[dtype]
    normal = lambda *shape: (random.standard_normal(shape) / shape[0] ** 0.5).astype(dtype)
    angles = np.outer(np.arange(400), 100.0 ** -np.linspace(0, 1, FEATURES // 2))
    arrays = {
        "table": 4 * normal(WORDS, WIDTH),
        "cos": np.cos(angles).astype(dtype),
        "sin": np.sin(angles).astype(dtype),
    }
    arrays |= {"half": np.array(0.5, dtype), "lowest": np.array(-np.inf, dtype), "zero": 0, "one": 1}
    arrays |= {"axis1": [1], "two": [2], "heads": [0, 0, -1, 16], "joined": [0, 0, -1], "twice": [1, 1, 2, 1, 1]}
    arrays["repeated"] = [0, 4, -1, 16]
    lines, inputs, outputs = [_POSITIONS, "x0 = Gather(table, input_ids)"], [], []
    for layer in range(layers):
        arrays |= {f"w{x}{layer}": normal(WIDTH, WIDTH // (1 + (x in "kv"))) for x in "qkvo"}
        text = " ".join(f"{x}@ = MatMul(x@, w{x}@)" for x in "qkv") + " " + _ATTENTIONS[style]
        lines.append(f"{text} p@ = MatMul(a@, wo@) x{layer + 1} = Add(x@, p@)".replace("@", str(layer)))
        inputs += [f"{kind}[{past}] {x}_{layer}" for x in "kv"]
        outputs += [f"{kind}[batch, 2, total, 16] p{x}{layer}" for x in "kv"]
    lines.append(f"head = Transpose(table) logits = MatMul(x{layers}, head)")
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        m (int64[batch, n] input_ids, int64[batch, total] attention_mask, {", ".join(inputs)})
        => ({kind}[batch, n, {WORDS}] logits, {", ".join(outputs)}) {{ {" ".join(lines)} }}"""
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    names = {}
    for layer in range(layers):
        for word in ("key", "value"):
            names |= {
                f"{word[0]}_{layer}": f"past_key_values.{layer}.{word}",
                f"p{word[0]}{layer}": f"present.{layer}.{word}",
            }
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    return model


def merged(layers=2):
    """As Optimum merges two decoders: `use_cache_branch` chooses the one with caches, or that for a first call."""
    model = decoder("Concat", layers=layers)
    outputs, branches = [value.name for value in model.graph.output], {}
    for branch in ("then_branch", "else_branch"):
        nodes = copy.deepcopy(list(model.graph.node))
        own = {name: f"{branch} {name}" for node in nodes for name in node.output}
        for node in nodes:
            if branch == "else_branch" and node.input[0].startswith("past_key_values"):
                node.CopyFrom(onnx.helper.make_node("Identity", node.input[1:], node.output))
            node.input[:], node.output[:] = ([own.get(x, x) for x in side] for side in (node.input, node.output))
        ends = [onnx.helper.make_tensor_value_info(own[name], onnx.TensorProto.FLOAT, None) for name in outputs]
        branches[branch] = onnx.helper.make_graph(nodes, branch, [], ends)
    del model.graph.node[:]
    model.graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], outputs, **branches))
    model.graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    return model


def calls(*counts, batch=1, seed=0):
    """The inputs of one conversation, with that many new tokens each."""
    tokens, ends = np.random.default_rng(seed).integers(0, WORDS, (batch, sum(counts))), np.cumsum(counts)
    return [
        {"input_ids": tokens[:, end - count : end].copy(), "attention_mask": np.ones((batch, end), np.int64)}
        for count, end in zip(counts, ends)
    ]


def logits_by_onnxruntime(model, feeds):
    """It hands the caches from call to call itself."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    pasts, dtype = (
        session.get_inputs()[2:],
        onnx.helper.tensor_dtype_to_np_dtype(model.graph.output[0].type.tensor_type.elem_type),
    )
    caches, found = [np.zeros((len(feeds[0]["input_ids"]), SHARED, 0, FEATURES), dtype)] * len(pasts), []
    for inputs in feeds:
        logits, *caches = session.run(None, inputs | {past.name: cache for past, cache in zip(pasts, caches)})
        found.append(logits)
    return found
