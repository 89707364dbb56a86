"""Matrix products and determinants."""

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....symbolic.sizes import Expr
from ....tensors import dtypes
from ....tensors.dtypes import F64
from ..node import Node
from ..registry import converter


def as_matrices(node: Node, a: Value, b: Value) -> tuple[Value, Value]:
    """A vector stands for one row on the left, or one column on the right."""
    node.expect(a.rank and b.rank, "a scalar has no matrix product")
    return a.with_rank(max(a.rank, 2)), b if b.rank > 1 else b.unsqueeze([1])


def without_vector_axes(product: Value, a: Value, b: Value) -> Value:
    """Drops the axes that `as_matrices` gave to a and b."""
    return product.squeeze(axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1)


def numpy_matmul(node: Node, a: Value, b: Value) -> Value:
    left, right = as_matrices(node, a, b)
    return without_vector_axes(left @ right, a, b)


def scaled_matmul(node: Node, a: Value, b: Value) -> Value:
    """The product times `alpha`. Scaling is often what brings a float16 product into range."""
    if (alpha := node.real("alpha", 1.0)) == 1:
        return numpy_matmul(node, a, b)
    return _scaled(numpy_matmul(node, a.widened(), b.widened()), alpha).cast(a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if dtypes.is_float(x.dtype) or factor.is_integer() else (x.cast(F64) * factor).cast(x.dtype)


def swapped(x: Value, wanted: bool) -> Value:
    return x.move_axis(-1, -2) if wanted and x.rank > 1 else x


@converter("MatMul")
def matmul(graph: Graph, node: Node) -> Value:
    return numpy_matmul(node, node.input(0), node.input(1))


@converter("Gemm")
def gemm(graph: Graph, node: Node) -> Value:
    a, b, addend, beta = node.input(0), node.input(1), node.optional_input(2), node.real("beta", 1.0)
    node.ignore("broadcast")
    if node.opset < 7 and a.rank > 2:  # files from Caffe2 rely on implicit flattening
        a = a.reshape([a.shape[0], a.count // a.shape[0]])
    fits = b.rank == 2 and (a.rank == 2 or node.opset >= 29)
    node.expect(fits, f"it takes matrices, not ranks {a.rank} and {b.rank}")
    y = scaled_matmul(node, swapped(a, node.integer("transA", 0) != 0), swapped(b, node.integer("transB", 0) != 0))
    if addend is None or beta == 0:
        return y
    node.expect(addend.rank <= y.rank, f"an addend of rank {addend.rank} does not fit the product")
    return (y + _scaled(addend, beta)).reshape(y.shape)


@converter("Det")
def determinant(graph: Graph, node: Node) -> Value:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    x = node.input(0)
    node.expect(x.rank >= 2, "its input needs two axes")
    graph.require(x.shape[-2], x.shape[-1], "a matrix of {0} by {1} is not square", equal=True)
    size, batch = x.shape[-1], x.shape[:-2]
    if size == 0:
        return graph.full(batch, 1, x.dtype)
    rows = graph.iota(size, 0, 2)

    def eliminate(column: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        matrix, product = state
        candidates = graph.select(rows >= column, abs(matrix.slice(-1, column, 1)), -1)
        best = candidates.apply(nn.ArgReduceOp, kind="max", axis=x.rank - 2)
        pivot_row = graph.select(rows.equal(best), matrix, 0).reduce("add", [-2])
        matrix = graph.select(rows.equal(best), matrix.slice(-2, column, 1), matrix)
        pivot = pivot_row.slice(-1, column, 1)
        factors = graph.select((rows > column) & ~pivot.equal(0), matrix.slice(-1, column, 1) / pivot, 0)
        return None, [matrix - factors * pivot_row, product * graph.select(best.equal(column), pivot, -pivot)], []

    start = [x.cast(F64).reshape([*batch, size, size]), graph.full([*batch, 1, 1], 1, F64)]
    (_, product), _ = nn.build_loop(graph, size, None, start, eliminate)
    return product.reshape(batch).cast(x.dtype)
