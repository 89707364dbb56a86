"""Operators that keep every element, under another shape or in another order."""

from ....dialects.nn import Graph, Value, common_shape
from ....dialects.nn.op import replaced
from ....symbolic import sizes
from ....symbolic.sizes import Size
from ....tensors.dtypes import I64
from ...compositions import left_over, tiled, with_left_over
from ...limits import RANK
from ..node import Node
from ..registry import converter


@converter("Identity")
def identity(graph: Graph, node: Node) -> list[Value | None]:
    return [node.value(0)]


@converter("Reshape", since=1)
def reshape_with_attribute(graph: Graph, node: Node) -> Value:
    return _reshape(node, node.input(0), graph.constant(node.integers("shape"), I64))


@converter("Reshape", since=5)
def reshape(graph: Graph, node: Node) -> Value:
    return _reshape(node, node.input(0), node.input(1).cast(I64))


def _reshape(node: Node, x: Value, target: Value) -> Value:
    graph, zero_copies = x.graph, not node.flag("allowzero")
    rank = node.fixed(target.count, "the length of the new shape")
    node.expect(rank <= RANK, f"the new shape has {rank} axes, and the limit is {RANK}")
    known = target.known_sizes
    entries = [target.element(axis).known_sizes for axis in range(rank)] if known is None else known.reshape(-1, 1)
    shape: list[Size] = []
    resolved = None
    for axis, entry in enumerate(entries):
        size = None if entry is None else entry.item()
        if size is None or not (isinstance(size, int) or sizes.at_most(0, size) or _grows_with(x, size)):
            resolved = _resolved_at_run_time(x, target.flatten(), zero_copies) if resolved is None else resolved
            size = graph.bind_size(resolved.element(axis), node.input_name(1))
        elif zero_copies and not sizes.at_most(size, -1) and not sizes.at_most(1, size):
            size = _copied_if_zero(node, x, axis, size)
        shape.append(size)
    node.expect(shape.count(-1) <= 1, "only one size of the new shape may be -1")
    shape = _in_own_terms(x, shape)
    if -1 in shape:
        shape[shape.index(-1)] = left_over(x.shape, [size for size in shape if size != -1])
    return x.reshape(shape)


def _grows_with(x: Value, size: Size) -> bool:
    """Whether it is a formula such as `h - 2` in the input's sizes, which is taken never to be the special -1."""
    symbols = sizes.symbols_of(size)
    return symbols <= sizes.symbols_of(x.shape) and sizes.substitute(size, dict.fromkeys(symbols, 1 << 20)) > 0


def _in_own_terms(x: Value, shape: list[Size]) -> list[Size]:
    """Restates a size with the input's own formulas where they are equivalent, so later sizes compare equal."""
    count, symbols = x.count, sizes.symbols_of(x.shape)

    def fits(candidate: list[Size]) -> bool:
        product = sizes.product(size for size in candidate if size != -1)
        return count % product == 0 if -1 in candidate else count == product

    if sizes.is_static(shape) or not sizes.symbols_of(shape) <= symbols or fits(shape):
        return shape
    # Taking each symbol to be at least 1 drops the terms that only matter for an empty input.
    up, down = ({name: sizes.symbol(name) + by for name in symbols} for by in (1, -1))
    candidates = [list(sizes.substitute(sizes.substitute(tuple(shape), up), down))]
    for axis, size in enumerate(shape):
        if not isinstance(size, int) and -1 not in shape:
            candidates.append(list(replaced(shape, axis, count // sizes.product(replaced(shape, axis)))))
    chosen = next(filter(fits, candidates), shape)
    for given, own in zip(shape, chosen):
        x.graph.require(given, own, "the new shape has the size {0} where the input's elements need {1}", equal=True)
    return chosen


def _copied_if_zero(node: Node, x: Value, axis: int, size: Size) -> Size:
    if size == 0:
        node.expect(axis < x.rank, f"a 0 in the new shape copies axis {axis}, which the input lacks")
        return x.shape[axis]
    if axis >= x.rank or size == x.shape[axis] or node.in_standard_body:  # the operator has no such rule
        return size
    if sizes.symbols_of(size).isdisjoint(sizes.symbols_of(x.shape)):
        return sizes.choose(sizes.minimum(size, 1), size, x.shape[axis])
    # The size is meant literally, not as 0 or -1. Keeping its formula simple lets later sizes cancel.
    message = "the model computed the size 0, which Reshape would read as 'keep this axis'"
    x.graph.require(sizes.minimum(x.shape[axis], 1), size, message)
    return size


def _resolved_at_run_time(x: Value, target: Value, zero_copies: bool) -> Value:
    """The new shape, with each 0 and the -1 resolved by ops at run time."""
    graph, (rank,) = x.graph, sizes.static(target.shape)
    if zero_copies:
        target = graph.select(target.equal(0), graph.sizes([*x.shape, *[-2] * rank][:rank]), target)
    return with_left_over(target, x.count)


@converter("Flatten")
def flatten(graph: Graph, node: Node) -> Value:
    x, axis = node.input(0), node.integer("axis", 1)
    node.expect(-x.rank <= axis <= x.rank, f"axis {axis} does not fit a tensor of rank {x.rank}")
    return x.reshape([sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@converter("Squeeze")
def squeeze(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    if axes := node.integers("axes", None) if node.opset < 13 else node.constant_integers(1, []):
        return x.squeeze(axes)
    doubtful = [size for size in x.shape if not isinstance(size, int) and not sizes.at_most(2, size)]
    for size in doubtful:
        node.specialize_if_possible("it has no axes, so the input's sizes decide its rank", size)
        message = "a size that depends on the data is 1, which would change the rank: give Squeeze its axes"
        graph.require(sizes.is_equal(size, 1), 0, message)
    return x.reshape(size for size in x.shape if size != 1)


@converter("Unsqueeze")
def unsqueeze(graph: Graph, node: Node) -> Value:
    return node.input(0).unsqueeze(node.integers("axes") if node.opset < 13 else node.constant_integers(1))


@converter("Transpose")
def transpose(graph: Graph, node: Node) -> Value:
    x = node.input(0)
    return x.transpose(node.integers("perm", None) or range(x.rank)[::-1])


@converter("Expand")
def expand(graph: Graph, node: Node) -> Value:
    x, target = node.input(0), tuple(node.sizes_input(1))
    shape = common_shape(x.shape, target)
    for want, have in zip(target[::-1], shape[::-1]):
        if want not in (1, have):
            stretched = sizes.choose(sizes.is_equal(want, 1), have, want)
            graph.require(stretched, have, "{1} cannot expand to {0}", equal=True)
    return x.broadcast(shape)


@converter("Tile", since=6)
def tile(graph: Graph, node: Node) -> Value:
    x, repeats = node.input(0), node.sizes_input(1)
    node.expect(len(repeats) == x.rank, f"it has {len(repeats)} repeats for {x.rank} axes")
    return tiled(x, repeats)


def _blocks(node: Node) -> tuple[Value, int, bool]:
    x, block = node.input(0), node.integer("blocksize")
    node.expect(x.rank == 4 and block >= 1, "it takes a tensor of rank 4 and a positive block size")
    return x, block, node.choice("mode", "DCR", "CRD") == "CRD"


@converter("DepthToSpace")
def depth_to_space(graph: Graph, node: Node) -> Value:
    x, block, channels_first = _blocks(node)
    batch, depth, height, width = x.shape
    channels = depth // (block * block)
    if channels_first:
        x = x.reshape([batch, channels, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    else:
        x = x.reshape([batch, block, block, channels, height, width]).transpose([0, 3, 4, 1, 5, 2])
    return x.reshape([batch, channels, height * block, width * block])


@converter("SpaceToDepth")
def space_to_depth(graph: Graph, node: Node) -> Value:
    x, block, channels_first = _blocks(node)
    batch, channels, height, width = x.shape
    x = x.reshape([batch, channels, height // block, block, width // block, block])
    x = x.transpose([0, 1, 3, 5, 2, 4] if channels_first else [0, 3, 5, 1, 2, 4])
    return x.reshape([batch, channels * block * block, height // block, width // block])


@converter("Concat")
def concat(graph: Graph, node: Node) -> Value:
    pieces = [node.input(0), *node.inputs(1)]
    axis = pieces[0].axis(node.integer("axis", 1) if node.opset < 4 else node.integer("axis"))
    # Exporters start a list with an empty tensor whose other sizes mean nothing.
    return graph.concat([x for x in pieces if replaced(x.shape, axis) == x.shape or x.shape[axis] != 0] or pieces, axis)
