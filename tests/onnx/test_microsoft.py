"""ONNX Runtime's own operators: on drawn attributes, as its tools write them, and where it has no CPU kernel."""

import lowerdeck
import numpy as np
import onnx
import onnxruntime
import pytest
from drawing import Draw, problem
from drawn_attention import angle_tables
from drawn_operators import DRAWS, drawn
from onnx import numpy_helper
from onnx_models import Fed, assert_close, fed, noise, parsed, peer
from onnxruntime import quantization

from targets import TARGETS


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", DRAWS)
def test_drawn_operators_match_onnxruntime(name, target):
    for seed in range(20 if target == "interp" else 1):
        drawn(name, seed).check(target)


def run(made, target):
    return lowerdeck.compile(made.model, target=target).run(made.feeds)


def with_weights(model, **arrays):
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


@pytest.mark.parametrize("target", TARGETS)
def test_padding_of_a_prompt_may_hold_nan(target):
    q, k, v = (noise(2, 3, 16) * factor for factor in (1, -1, 2))
    rest = [None, None, Fed(np.int32([2, 0])), Fed(np.int32(3))]
    made = problem("GroupQueryAttention", Fed(q), Fed(k), Fed(v), *rest, num_heads=1, kv_num_heads=1, outputs=3)
    want = peer(made.model, made.feeds)
    k[1, 1:] = v[1, 1:] = np.nan
    assert_close(run(made, target)[:1], want[:1])


@pytest.mark.parametrize("target", TARGETS)
def test_queries_and_keys_are_normalised_before_they_turn(target):
    draw = Draw("norms", 0)
    (q, k, v), scales = draw.floats(3, 1, 3, 16), draw.floats(2, 16)
    rest = [Fed(v), None, None, np.int32([2]), np.int32(3), *angle_tables(draw, 8)]
    how = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1, "outputs": 3}
    fused = problem("GroupQueryAttention", Fed(q), Fed(k), *rest, *[None] * 5, *scales, qk_norm_epsilon=0.5, **how)
    q, k = (Fed(x / np.sqrt((x * x).mean(2, keepdims=True) + 0.5) * scale) for x, scale in zip((q, k), scales))
    apart = problem("GroupQueryAttention", q, k, *rest, **how)
    assert_close(run(fused, target), peer(apart.model, apart.feeds))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("earlier", "length"), [(0, 50), (49, 1)])
def test_sparse_attention_is_dense_attention_with_a_mask(earlier, length, target):
    draw, total = Draw("sparse", 0), earlier + length
    layouts = np.array([[[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 1, 0, 1]], np.tril(np.ones((4, 4)))], bool)
    starts = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]).astype(np.int32)
    columns = np.int32([[*layout.nonzero()[1], *[-1] * (10 - layout.sum())] for layout in layouts])
    listed = layouts.repeat(16, 1).repeat(16, 2)[[0, 1, 0, 1], earlier:total, :total]
    inputs = [Fed(draw.floats(1, length, 128)), None, None, *(Fed(draw.floats(1, 2, 64, 16)) for _ in range(2))]
    tables, how = angle_tables(draw, 8), {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    lengths, bias = [Fed(np.int32(total)), Fed(np.int32([total]))], np.where(listed, 0, -1e9).astype("f4")[None]
    sparse = problem("SparseAttention", *inputs, starts, columns, *lengths, *tables, sparse_block_size=16, **how)
    dense = problem("GroupQueryAttention", *inputs, np.int32([total - 1]), np.int32(total), *tables, None, bias, **how)
    assert_close(run(sparse, target), peer(dense.model, dense.feeds))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("open_axes", [(), (0, 1)])
def test_no_costs_give_an_empty_path(open_axes, target):
    (path,) = run(problem("DynamicTimeWarping", Fed(np.zeros((0, 3), "f"), open_axes)), target)
    assert (path.dtype, path.shape) == (np.int32, (2, 0))


X, GAMMA, BETA, SKIP, FILTERS = noise(2, 3, 5, 4), noise(4), noise(4) ** 2, noise(2, 4), noise(4, 3, 2, 2)
FIRST, LAST = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
GROUPS = "GroupNormalization<num_groups = 2>"
SPELLED_OUT = [
    (
        problem("GroupNorm", Fed(X), GAMMA, BETA, groups=2, activation=1),
        f"a = {FIRST}(x) b = {GROUPS}(a, gamma, beta) c = Sigmoid(b) d = Mul(b, c) y = {LAST}(d)",
    ),
    (
        problem("GroupNorm", Fed(X.transpose(0, 3, 1, 2)), GAMMA, BETA, groups=2, activation=0, channels_last=0),
        f"a = {FIRST}(x) y = {GROUPS}(a, gamma, beta)",
    ),
    (
        problem("SkipGroupNorm", Fed(X), GAMMA, BETA, SKIP, GAMMA, groups=2, activation=0),
        f"a = Sum(x, skip, gamma) b = {FIRST}(a) c = {GROUPS}(b, gamma, beta) y = {LAST}(c)",
    ),
    (
        problem("NhwcConv", Fed(X), FILTERS, BETA, group=2, pads=[1, 0, 0, 1]),
        f"a = {FIRST}(x) w = {FIRST}(filters) b = Conv<group = 2, pads = [1, 0, 0, 1]>(a, w, beta) y = {LAST}(b)",
    ),
    (
        problem("GemmFastGelu", Fed(X), noise(4, 4), BETA),
        'a = MatMul(x, matrix) b = Add(a, beta) y = Gelu<approximate = "tanh">(b)',
    ),
    (
        problem("BiasSplitGelu", Fed(X), BETA),
        "a = Add(x, beta) b, c = Split<axis = 3, num_outputs = 2>(a) d = Gelu(c) y = Mul(b, d)",
    ),
    (problem("BiasAdd", Fed(X), BETA, X), "y = Sum(x, beta, x)"),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("made", "body"), SPELLED_OUT, ids=[made.model.graph.node[0].op_type for made, _ in SPELLED_OUT]
)
def test_operators_without_a_cpu_kernel_match_their_definitions(made, body, target):
    plain = parsed(f"m (float[2, 3, 5, 4] x) => (float[a, b, c, d] y) {{ {body} }}", opset=21)
    with_weights(plain, gamma=GAMMA, beta=BETA, skip=SKIP[:, None, None], filters=FILTERS, matrix=noise(4, 4))
    assert_close(run(made, target), peer(plain, {"x": X}))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.waiting = [feeds]

    def get_next(self):
        return self.waiting.pop() if self.waiting else None


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("tool", "written"),
    [
        ("optimiser", {"FusedConv", "FusedGemm"}),
        ("static", {"QLinearWhere", "QGemm"}),
        ("dynamic", {"DynamicQuantizeLSTM"}),
    ],
)
def test_what_the_tools_write(tool, written, target, tmp_path):
    model = parsed("""
        m (float[1, 4, 7, 7] x, bool[1, 8, 3, 3] mask) => (float[8, 1, 1, 4] y) {
            a = Conv(x, filters)
            b = LeakyRelu<alpha = 0.2>(a)
            c = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(b)
            d = Sigmoid(c)
            e = Where(mask, c, d)
            f = Flatten<axis = 2>(e)
            g = Gemm(f, matrix, bias)
            h = Selu(g)
            i = Unsqueeze(h, one)
            y = LSTM<hidden_size = 4>(i, w, r)
        }""")
    with_weights(model, filters=noise(8, 4, 3, 3, scale=0.2), matrix=noise(9, 5, scale=0.3), bias=noise(5))
    with_weights(model, one=np.int64([1]), w=noise(1, 16, 5, scale=0.3), r=noise(1, 16, 4, scale=0.3))
    feeds, path = {"x": noise(1, 4, 7, 7), "mask": noise(1, 8, 3, 3) > 0}, tmp_path / "written.onnx"
    if tool == "optimiser":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    elif tool == "static":
        how = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
        how["extra_options"] = {"ForceQuantizeNoInputCheck": True}  # without which it leaves a Where in floats
        quantization.quantize_static(model, path, Calibration(feeds), reduce_range=True, **how)
    else:
        quantization.quantize_dynamic(model, path, op_types_to_quantize=["LSTM", "MatMul"], reduce_range=True)
    assert written <= {node.op_type for node in onnx.load(path).graph.node}
    assert_close(lowerdeck.compile(path, target=target).run(feeds), peer(onnx.load(path), feeds))


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (problem("ReorderInput", fed(1, 8, 2, 2), domain="com.microsoft.nchwc"), "ORT_ENABLE_EXTENDED"),
        (problem("GreedySearch", Fed(np.int32([[1]]))), "call the decoder for each token"),
        (problem("PagedAttention", fed(2, 8)), "for the CPU"),
        (problem("MatMulNBits", fed(16), np.zeros(6, "u1"), noise(1), K=16, N=1, bits=3, block_size=16), "2, 4 or 8"),
        (problem("UnfoldTensor", fed(2, 3), size=4), "a window of 4 does not fit an axis of 3"),
        (problem("DynamicTimeWarping", fed(2, 3, 3)), "one matrix of costs, not 2"),
        (problem("Crop", fed(1, 1, 4, 4), domain="", border=[3, 0, 2, 0]), "needs 5 pixels along an axis that has 4"),
        (problem("ImageScaler", fed(1, 3, 2, 2), domain="", bias=[1.0, 2.0]), "2 values for 3 channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_node_and_the_cause(made, message):
    with pytest.raises(lowerdeck.LowerdeckError, match=f"(?s)the_node.*{message}"):
        lowerdeck.compile(made.model, target="interp")
