"""If, Loop and Scan, and optionals, whose presence is always known when compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import ValueInfoProto
from xdsl.utils.exceptions import VerifyException

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....dialects.nn.constants import SIZE_LIMIT
from ....errors import LowerdeckError, ModelError, NeedsInputs
from ....symbolic import sizes
from ....symbolic.sizes import Expr, Size
from ....tensors.dtypes import BOOL, I64
from ...compositions import step_of
from .. import limits
from ..node import Node, Subgraph
from ..registry import converter

Values = list[Value | None]


@converter("Optional")
def optional(graph: Graph, node: Node) -> Values:
    node.ignore("type")
    return [node.value(0)]


@converter("OptionalHasElement")
def has_element(graph: Graph, node: Node) -> Value:
    return graph.constant(node.has_input(0))


@converter("OptionalGetElement")
def get_element(graph: Graph, node: Node) -> Values:
    node.expect(node.has_input(0), "the optional holds nothing")
    return [node.value(0)]


def _present(values: Sequence[Value | None]) -> list[Value]:
    if any(value is None for value in values):
        raise VerifyException("whether an optional holds something must be known when compiling")
    return [value for value in values if value is not None]


@converter("If", limits="branches that differ in rank need a condition that shapes or a small input decide")
def conditional(graph: Graph, node: Node) -> Sequence[Value | None]:
    condition, branches = node.input(0).as_condition(), [node.subgraph("then_branch"), node.subgraph("else_branch")]
    if condition.array is not None:
        return branches[0 if condition.array else 1]([])
    entered = []

    def builder(branch: Subgraph) -> Callable[[], list[Value]]:
        def build() -> list[Value]:
            entered.append(branch)
            return _present(branch([]))

        return build

    location = graph.location
    try:
        return nn.build_if(graph, condition, *map(builder, branches))
    except NeedsInputs:
        raise
    except VerifyException as mismatch:
        node.specialize(f"its branches differ ({mismatch}), so it needs its condition when compiling", condition)
    except LowerdeckError as error:
        node.specialize_if_possible(f"one branch cannot be compiled for these sizes:\n  {error.message}", condition)
        if not isinstance(error, ModelError):
            raise
        # A branch that breaks a shape rule is a fault only if it is taken.
        graph.location, first_failed = location, len(entered) == 1
        cause = error.message.splitlines()[-1].strip()
        graph.require_all(~condition if first_failed else condition, f"the branch that was taken is invalid: {cause}")
        return branches[first_failed]([])


@converter("Loop", limits="state that changes rank needs a trip count and a condition that are known")
def loop(graph: Graph, node: Node) -> Sequence[Value | None]:
    body, declared = node.subgraph("body"), node.graph_proto("body").input
    count, given = node.optional_input(0), node.optional_input(1)
    if count is not None and count.known_sizes is None:
        count = count.cast(I64).clip(0, SIZE_LIMIT)
    trips = None if count is None else graph.bind_size(count, "trips")
    state = [node.value(position) for position in range(2, node.input_count)]
    node.expect(len(declared) >= 2, "its body must take the trip's number and the condition")
    shapes = [[1] * min(len(value.type.tensor_type.shape.dim), 1) for value in declared[:2]]

    def trip(number: Size, state: Sequence[Value | None]) -> tuple[Value | None, Values, list[Value]]:
        results = body([graph.sizes(number).reshape(shapes[0]), graph.full(shapes[1], True, BOOL), *state])
        node.expect(len(results) > len(state), "its body must give the condition and each value of the state")
        again = None if given is None else _present(results[:1])[0].as_condition()
        return again, results[1 : 1 + len(state)], _present(results[1 + len(state) :])

    def remaining(counter: Expr, state: list[Value]) -> tuple[Value | None, list[Value], list[Value]]:
        again, state_after, items = trip(counter + len(unrolled), state)
        return again, _present(state_after), items

    # A loop-carried value may change type in the first iteration, or in each. Such iterations are peeled.
    condition, location = None if given is None else given.as_condition(), graph.location
    unrolled: list[list[Value]] = []
    stacks: list[list[Value]] = []
    cause = ""
    while True:
        left = None if trips is None else trips - len(unrolled)
        if len(unrolled) <= 1:
            try:
                final, rest = nn.build_loop(graph, left, condition, _present(state), remaining)
                state, stacks = list(final), [rest]
                break
            except (NeedsInputs, ModelError):
                raise
            except (VerifyException, LowerdeckError) as error:
                graph.location, cause = location, str(getattr(error, "message", error)).splitlines()[-1].strip()
        if not _goes_on(node, left, condition, cause):
            break
        if len(unrolled) >= limits.UNROLLING:
            raise node.unsupported(f"{cause}, and it has too many trips to spell out")
        condition, state, items = trip(len(unrolled), state)
        unrolled.append(items)
    stacks = [*([item.unsqueeze([0]) for item in items] for items in unrolled), *stacks]
    stacked = zip(zip(*stacks), node.graph_proto("body").output[1 + len(state) :])
    return [*state, *(_as_declared_if_empty(graph.concat(pieces, 0), item) for pieces, item in stacked)]


def _as_declared_if_empty(stack: Value, item: ValueInfoProto) -> Value:
    """If the loop does not run, its scan outputs take the sizes that the file declares."""
    (length, *shape), dims = stack.shape, item.type.tensor_type.shape.dim
    if len(dims) != len(shape):
        return stack
    ran = sizes.minimum(length, 1)
    known = [
        own if isinstance(own, int) or dim.dim_value <= 0 else sizes.choose(ran, own, dim.dim_value)
        for own, dim in zip(shape, dims)
    ]
    return stack.reshape([length, *known])


def _goes_on(node: Node, left: Size | None, condition: Value | None, cause: str) -> bool:
    if (left is not None and sizes.at_most(left, 0)) or (condition is not None and condition.array == False):  # noqa: E712
        return False
    unknown = [] if left is None or sizes.at_most(1, left) else [left]
    unknown += [] if condition is None or condition.array is not None else [condition]
    if unknown:
        node.specialize(f"{cause}, so it needs to know when compiling whether the loop runs", *unknown)
    return True


def _scan(
    node: Node, state: list[Value], scanned: list[Value], backward: Sequence[int]
) -> tuple[list[Value], list[Value]]:
    """Builds a loop over the first axis of each scanned tensor."""
    graph, body, length = scanned[0].graph, node.subgraph("body"), scanned[0].shape[0]
    node.expect(len(backward) == len(scanned), "each scanned input needs one direction")
    for x in scanned[1:]:
        graph.require(x.shape[0], length, "the scanned inputs have the lengths {1} and {0}", equal=True)

    def trip(counter: Expr, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        items = [step_of(x, length - 1 - counter if back else counter) for x, back in zip(scanned, backward)]
        results = _present(body([*state, *items]))
        return None, results[: len(state)], results[len(state) :]

    return nn.build_loop(graph, length, None, state, trip)


def _state_and_scanned(node: Node, inputs: list[Value]) -> tuple[list[Value], list[Value]]:
    count = node.integer("num_scan_inputs")
    node.expect(1 <= count <= len(inputs), f"it cannot scan {count} of {len(inputs)} inputs")
    return inputs[:-count], inputs[-count:]


@converter("Scan", since=8, limits="no sequence_lens at opset 8")
def scan_batches(graph: Graph, node: Node) -> list[Value]:
    inputs = node.inputs(1)

    def one_batch(counter: Expr, _: list[Value]) -> tuple[None, list[Value], list[Value]]:
        state, scanned = _state_and_scanned(node, [step_of(x, counter) for x in inputs])
        final, stacks = _scan(node, state, scanned, node.integers("directions", [0] * len(scanned)))
        return None, [], [*final, *stacks]

    return nn.build_loop(graph, inputs[0].shape[0], None, [], one_batch)[1]


@converter("Scan", since=9)
def scan(graph: Graph, node: Node) -> list[Value]:
    def setting(name: str, count: int) -> list[int]:
        values = node.integers(name, []) or [0] * count
        node.expect(len(values) == count, f"its {name} has {len(values)} entries, not {count}")
        return values

    state, scanned = _state_and_scanned(node, node.inputs())
    scanned = [x.move_axis(axis, 0) for x, axis in zip(scanned, setting("scan_input_axes", len(scanned)))]
    final, stacks = _scan(node, state, scanned, setting("scan_input_directions", len(scanned)))
    placed = zip(stacks, setting("scan_output_directions", len(stacks)), setting("scan_output_axes", len(stacks)))
    return [*final, *((stack.flip(0) if backward else stack).move_axis(0, axis) for stack, backward, axis in placed)]
