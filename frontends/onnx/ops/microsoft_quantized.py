"""ONNX Runtime's own operators on quantised tensors."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic import sizes
from ....tensors.dtypes import F32, DType
from ...activations import leaky_relu
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN, embedded, pooled
from .products import swapped, without_vector_axes
from .quantization import matmul_sums, per_column, per_row, quantized_now, requantized, scalar
from .windows import channels_last


@converter("MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=DOMAIN)
def matmul_to_float(graph: Graph, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    if node.op_type == "DynamicQuantizeMatMul":
        a, a_scale, a_zero = quantized_now(a)
        b_scale, b_zero, bias = node.input(2), node.optional_input(3), node.optional_input(4)
    else:
        a_scale, a_zero = node.input(2), node.optional_input(4)
        b_scale, b_zero, bias = node.input(3), node.optional_input(5), node.optional_input(6)
    # ONNX Runtime's optimiser may swap the two scales, so a vector as long as the columns is taken as per-column.
    a_scale = per_column(a_scale) if a_scale.shape == b.shape[-1:] else per_row(a_scale)
    scale = a_scale.cast(F32) * per_column(b_scale).cast(F32)
    y = matmul_sums(node, a, a_zero, b, b_zero).cast(F32) * scale
    y = without_vector_axes(y, a, b).cast(a_scale.dtype)
    return y if bias is None else y + bias


@converter("QGemm", domain=DOMAIN)
def qgemm(graph: Graph, node: Node) -> Value:
    a, b = swapped(node.input(0), node.flag("transA")), swapped(node.input(3), node.flag("transB"))
    sums, bias = matmul_sums(node, a, node.input(2), b, node.input(5)), node.optional_input(6)
    sums = sums if bias is None else sums + bias
    a_scale, b_scale = scalar(node.input(1)) * node.real("alpha", 1.0), per_column(node.input(4))
    if not node.has_input(7):
        return sums.cast(F32) * (a_scale * b_scale)
    return requantized(sums, a_scale, b_scale, scalar(node.input(7)), scalar(node.input(8)))


def _pair(node: Node, position: int, dtype: DType) -> tuple[Value, Value]:
    scale, zero_point = scalar(node.input(position)), scalar(node.optional_input(position + 1))
    return scale, scale.graph.constant(0, dtype) if zero_point is None else zero_point


def _real_input(node: Node, position: int) -> Value:
    """Dequantises an input whose scale and zero point are the next two inputs."""
    stored = node.input(position)
    return stored.apply(nn.DequantizeOp, *_pair(node, position + 1, stored.dtype))


def _stored_output(node: Node, y: Value, position: int, like: int = 0) -> Value:
    return y.apply(nn.QuantizeOp, *_pair(node, position, node.input(like).dtype))


@converter("QLinearAdd", "QLinearMul", domain=DOMAIN)
def qlinear_binary(graph: Graph, node: Node) -> Value:
    a, b = _real_input(node, 0), _real_input(node, 3)
    return _stored_output(node, a + b if node.op_type == "QLinearAdd" else a * b, 6)


@converter("QLinearSigmoid", domain=DOMAIN)
def qlinear_sigmoid(graph: Graph, node: Node) -> Value:
    return _stored_output(node, _real_input(node, 0).apply(nn.SigmoidOp), 3)


@converter("QLinearLeakyRelu", domain=DOMAIN)
def qlinear_leaky_relu(graph: Graph, node: Node) -> Value:
    return _stored_output(node, leaky_relu(_real_input(node, 0), node.real("alpha", 0.01)), 3)


@converter("QLinearSoftmax", domain=DOMAIN)
def qlinear_softmax(graph: Graph, node: Node) -> Value:
    x = _real_input(node, 0)
    axis = x.axis(node.integer("axis", -1))
    rows = x if node.integer("opset") >= 13 else x.reshape([*x.shape[:axis], sizes.product(x.shape[axis:])])
    scale, zero_point = _pair(node, 3, node.input(0).dtype)
    # As in ONNX Runtime, so that a probability of 1 is a whole number of steps.
    scale = 1 / (1 / scale).apply(nn.FloorOp)
    return rows.apply(nn.SoftmaxOp, axis=axis).reshape(x.shape).apply(nn.QuantizeOp, scale, zero_point)


@converter("QLinearAveragePool", "QLinearGlobalAveragePool", domain=DOMAIN)
def qlinear_average_pool(graph: Graph, node: Node) -> Value:
    x, is_last = _real_input(node, 0), node.flag("channels_last")
    x = x if is_last else channels_last(node, x)
    if node.op_type == "QLinearGlobalAveragePool":
        y = x.apply(nn.PoolOp, kind="average")
    elif node.flag("count_include_pad"):  # unlike AveragePool, it also counts what hangs beyond the padding
        y = pooled(node, x, "sum") / sizes.product(node.integers("kernel_shape"))
    else:
        y = pooled(node, x, "average")
    return _stored_output(node, y if is_last else y.move_axis(-1, 1), 3)


@converter("QLinearConcat", domain=DOMAIN)
def qlinear_concat(graph: Graph, node: Node) -> Value:
    pieces = [_real_input(node, position) for position in range(2, max(node.input_count, 3), 3)]
    return graph.concat([_stored_output(node, piece, 0, like=2) for piece in pieces], node.integer("axis"))


@converter("QLinearWhere", domain=DOMAIN)
def qlinear_where(graph: Graph, node: Node) -> Value:
    return _stored_output(node, graph.select(node.input(0), _real_input(node, 1), _real_input(node, 4)), 7, like=1)


@converter("QEmbedLayerNormalization", domain=DOMAIN)
def quantized_embed_layer_normalization(graph: Graph, node: Node) -> list[Value]:
    def real(position: int, stored: Value) -> Value:
        return stored.apply(nn.DequantizeOp, scalar(node.input(position + 6)), scalar(node.input(position + 11)))

    node.ignore(10, 15)  # the segments' scale and zero point, if there are no segments
    return embedded(node, real, None)[:2]
