"""ONNX's quantised operators beside ONNX Runtime, and the folding of QDQ pairs."""

import lowerdeck
import numpy as np
import onnx
import pytest
from legalizing import ENGINES, compile_on, legalized
from lowerdeck.dialects import nn
from lowerdeck.passes.legalize.quantization_pairs import FoldQuantizationPairs
from onnx.reference import ReferenceEvaluator
from onnx_models import Fed, fed, noise, one_node, parsed, peer

MICROSOFT = {"domain": "com.microsoft"}
f4, u1, i1 = np.float32, np.uint8, np.int8


def unsigned(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, "u1")


def signed(*shape):
    """Seven bits, since ONNX Runtime's products saturate on some processors."""
    return np.random.default_rng(shape).integers(-63, 64, shape, "i1")


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.01, 0.03, shape).astype("f4")


IMAGE, ROWS = Fed(unsigned(2, 4, 7, 6), open_axes=(0,)), Fed(unsigned(2, 5, 12))
IN, OUT = (f4(0.0213), u1(120)), (f4(0.157), u1(99))
BITS = {"K": 40, "N": 5, "block_size": 16, **MICROSOFT}

NODES = {
    "quantize per axis": one_node("QuantizeLinear", fed(2, 3, 4), scales(4), signed(4), axis=-1),
    "quantize in blocks": one_node("QuantizeLinear", fed(3, 7), scales(3, 3), signed(3, 3), block_size=3, opset=21),
    "dequantize in blocks": one_node(
        "DequantizeLinear", Fed(signed(7, 3)), scales(3, 3), axis=0, block_size=3, opset=21
    ),
    "dequantize weights": one_node("DequantizeLinear", signed(3, 4), scales(3), signed(3), axis=0),
    "dynamic": one_node("DynamicQuantizeLinear", fed(3, 40), outputs=3),
    "dynamic of zeros": one_node("DynamicQuantizeLinear", Fed(np.zeros(4, "f4")), outputs=3),
    "conv integer": one_node("ConvInteger", IMAGE, unsigned(6, 2, 3, 2), u1(9), u1(130), group=2, pads=[1, 0, 2, 1]),
    "qlinear conv": one_node(
        "QLinearConv",
        IMAGE,
        *IN,
        signed(5, 4, 3, 3),
        scales(5),
        np.zeros(5, "i1"),
        *OUT,
        signed(5).astype("i4") * 50,
        auto_pad="SAME_LOWER",
        strides=[2, 1],
    ),
    "matmul integer": one_node("MatMulInteger", ROWS, signed(12, 3), Fed(u1(7)), signed(3)),
    "matmul integer of a vector": one_node("MatMulInteger", ROWS, Fed(signed(12))),
    "qlinear matmul": one_node("QLinearMatMul", ROWS, *IN, signed(12, 3), scales(3), signed(3), *OUT),
    "to float": one_node(
        "MatMulIntegerToFloat", ROWS, signed(12, 3), IN[0], scales(3), IN[1], signed(3), noise(3), **MICROSOFT
    ),
    "dynamic matmul": one_node(
        "DynamicQuantizeMatMul", fed(2, 12), signed(12, 3), scales(3), None, noise(3), **MICROSOFT
    ),
    "qgemm": one_node(
        "QGemm",
        Fed(unsigned(4, 12)),
        *IN,
        signed(3, 12),
        scales(3),
        signed(3),
        signed(3).astype("i4"),
        *OUT,
        transB=1,
        alpha=0.7,
        **MICROSOFT,
    ),
    "add": one_node("QLinearAdd", ROWS, *IN, unsigned(12), f4(0.0371), u1(3), *OUT, **MICROSOFT),
    "mul": one_node("QLinearMul", ROWS, *IN, unsigned(12), f4(0.0371), u1(70), *OUT, **MICROSOFT),
    "sigmoid": one_node("QLinearSigmoid", ROWS, *IN, f4(1 / 256), u1(0), **MICROSOFT),
    "leaky": one_node("QLinearLeakyRelu", ROWS, *IN, *OUT, alpha=0.3, **MICROSOFT),
    "average": one_node("QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[3, 2], pads=[1, 0, 1, 1], **MICROSOFT),
    "global average": one_node("QLinearGlobalAveragePool", IMAGE, *IN, *OUT, channels_last=1, **MICROSOFT),
    "concat": one_node("QLinearConcat", *OUT, ROWS, *IN, unsigned(2, 1, 12), *OUT, axis=1, **MICROSOFT),
    "4 bits": one_node(
        "MatMulNBits", fed(2, 3, 40), unsigned(5, 3, 8), scales(5, 3), unsigned(5, 2), None, noise(5), bits=4, **BITS
    ),
    "4 bits, float zero points": one_node(
        "MatMulNBits", fed(40), unsigned(5, 3, 8), scales(15), noise(15), bits=4, **BITS
    ),
    "4 bits in groups": one_node(
        "MatMulNBits", fed(2, 40), unsigned(5, 3, 8), scales(15), None, np.arange(40, dtype="i4") % 3, bits=4, **BITS
    ),
    "8 bits": one_node("MatMulNBits", fed(2, 40), unsigned(5, 3, 16), scales(5, 3), bits=8, **BITS),
    "2 bits": one_node("MatMulNBits", fed(2, 40), unsigned(5, 3, 4), scales(5, 3), bits=2, **BITS),
}
NODES["softmax"] = one_node("QLinearSoftmax", ROWS, *IN, f4(1 / 256), u1(0), axis=1, **MICROSOFT)
NODES["softmax"][0].graph.node[0].attribute.append(onnx.helper.make_attribute("opset", 13))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", NODES)
def test_operators(name, engine):
    model, feeds = NODES[name]
    for got, want in zip(compile_on(engine, model).run(feeds), peer(model, feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-5 * (want.dtype.kind == "f"), atol=1e-5)


def qdq(body, x_shape, weights, axis, bias_factor=1.0):
    """`body` makes `product` from `real_x`, `real_w` and `real_b`."""
    model = parsed(f"""
        m (float[{x_shape}] x) => (float y) {{
            qx = QuantizeLinear(x, x_scale, x_zero)
            real_x = DequantizeLinear(qx, x_scale, x_zero)
            real_w = DequantizeLinear<axis = {axis}>(w, w_scale, w_zero)
            real_b = DequantizeLinear<axis = 0>(b, b_scale)
            {body}
            qy = QuantizeLinear(product, y_scale, y_zero)
            y = DequantizeLinear(qy, y_scale, y_zero)
        }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    count = weights.shape[axis]
    arrays = {"x_scale": IN[0], "x_zero": IN[1], "y_scale": OUT[0], "y_zero": OUT[1], "w": weights}
    arrays |= {"w_scale": scales(count), "w_zero": signed(count) // 8, "b": signed(count).astype("i4") * 90}
    arrays["b_scale"] = IN[0] * scales(count) * f4(bias_factor)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items())
    return model, {"x": noise(*(3 if size == "n" else int(size) for size in x_shape.split(",")))}


CONV = "product = Conv<pads = [1, 1, 1, 1]>(real_x, real_w, real_b)"
POOLED = """
    pooled = MaxPool<kernel_shape = [2, 2], pads = [1, 0, 0, 1]>(real_x)
    sums = Conv<group = 4>(pooled, real_w, real_b)
    product = Relu(sums)"""
# Each with the type of its product, and whether anything is left in float between its ends.
PAIRS = {
    "conv": (qdq(CONV, "n,4,7,6", signed(5, 4, 3, 3), 0), "i4", False),
    "pool, depthwise, relu": (qdq(POOLED, "1,4,7,6", signed(4, 1, 3, 3), 0), "i4", False),
    "gemm": (qdq("product = Gemm<transB = 1>(real_x, real_w, real_b)", "n,12", signed(5, 12), 0), "i4", False),
    "matmul": (
        qdq("sums = MatMul(real_x, real_w) product = Add(real_b, sums)", "n,2,12", signed(12, 5), 1),
        "i4",
        False,
    ),
    "a bias of another scale": (qdq(CONV, "1,4,7,6", signed(5, 4, 3, 3), 0, bias_factor=3), "i4", True),
    "scales along the sum": (qdq("product = MatMul(real_x, real_w)", "2,12", signed(12, 5), 0), "f4", True),
    "a sum that could overflow": (
        qdq("product = MatMul(real_x, real_w)", "1,40000", signed(40000, 2) // 30, 1),
        "f4",
        True,
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", PAIRS)
def test_pairs_keep_their_meaning(name, engine):
    model, feeds = PAIRS[name][0]
    np.testing.assert_array_equal(compile_on(engine, model).run(feeds)[0], peer(model, feeds)[0])


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_fold_where_that_is_right(name):
    (model, _), dtype, has_floats = PAIRS[name]
    (product,) = (op for op in legalized(model).walk() if isinstance(op, nn.ConvOp | nn.MatmulOp))
    assert product.result.type.dtype == dtype
    module = lowerdeck.import_model(model)
    FoldQuantizationPairs().apply(None, module)
    assert (sum(isinstance(op, nn.DequantizeOp) for op in module.walk()) > 1) == has_floats


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("name", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_packed_weights(name, size, engine):
    blocks = unsigned(6, size)
    blocks[:, [0, 1, 3]] &= 0xBF  # keeps the scales finite
    model, feeds = one_node("DequantizePacked", Fed(blocks.ravel()), format=f"gguf:{name}", shape=[3, 64], opset=29)
    want = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_array_equal(compile_on(engine, model).run(feeds)[0], want, strict=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_a_quantised_silu_and_concat_on_every_byte(kind, engine):
    model = parsed(f"""
        m ({kind}[n, 64] x) => ({kind}[n, 128] y)
        <float x_scale = {{0.047}}, float gate_scale = {{0.0081}}, float y_scale = {{0.093}}, {kind} zero = {{11}}> {{
            real = DequantizeLinear(x, x_scale, zero)
            gate = Sigmoid(real)
            stored_gate = QuantizeLinear(gate, gate_scale, zero)
            rounded_gate = DequantizeLinear(stored_gate, gate_scale, zero)
            gated = Mul(real, rounded_gate)
            stored = QuantizeLinear(gated, x_scale, zero)
            rounded = DequantizeLinear(stored, x_scale, zero)
            joined = Concat<axis = 1>(rounded, real)
            y = QuantizeLinear(joined, y_scale, zero)
        }}""")
    feeds = {"x": np.arange(256).astype(kind).reshape(4, 64)}
    np.testing.assert_array_equal(compile_on(engine, model).run(feeds)[0], peer(model, feeds)[0], strict=True)
