"""Operators that run subgraphs, and resource variables."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ....dialects import nn
from ....dialects.nn import Graph, Value
from ....errors import UnsupportedError
from ....symbolic.sizes import Expr
from ..node import Node
from ..registry import converter, moves_data
from ..state import Item, Resource

MAX_BRANCHES = 20  # as in LiteRT


def _items(node: Node, first: int = 0) -> list[Item]:
    return [node.scope.read(node.tensor_index(position)) for position in range(first, node.input_count)]


def _tensors(items: Sequence[Item]) -> list[Value]:
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        raise UnsupportedError("which variable it gives is only known at run time")
    return values


class _Carried:
    """The variables that a region may change, which become its block arguments and results."""

    def __init__(self, node: Node) -> None:
        importer = node.scope.importer
        self.state, self.before = importer.state, dict(importer.state.values)
        changes = importer.changes_state(node.operator, node.scope.subgraph)
        self.keys: list[Hashable] = list(self.before) if changes else []

    def get(self) -> list[Value]:
        return [self.state.values[key] for key in self.keys]

    def set(self, values: Sequence[Value]) -> None:
        self.state.values = self.before | dict(zip(self.keys, values))


def _first_that_holds(node: Node, branches: Sequence[tuple[Value, int]], otherwise: int) -> Sequence[Item]:
    """Runs the subgraph of the first condition that is true, on the inputs after the first."""
    importer, arguments = node.scope.importer, _items(node, 1)
    if all(condition.array is not None for condition, _ in branches):
        return importer.call(next((index for condition, index in branches if condition.array), otherwise), arguments)
    carried = _Carried(node)

    def run(index: int) -> list[Value]:
        carried.set([])
        results = _tensors(importer.call(index, arguments))
        return [*carried.get(), *results]

    def among(left: Sequence[tuple[Value, int]]) -> list[Value]:
        if not left:
            return run(otherwise)
        (condition, index), *rest = left
        return nn.build_if(node.graph, condition, lambda: run(index), lambda: among(rest))

    results = among(branches)
    carried.set(results)
    return results[len(carried.keys) :]


@moves_data("IF")
def conditional(graph: Graph, node: Node) -> Sequence[Item]:
    then = node.input(0).as_condition(), node.integer("then_subgraph_index")
    return _first_that_holds(node, [then], node.integer("else_subgraph_index"))


@moves_data("STABLEHLO_CASE", limits=f"at most {MAX_BRANCHES} branches")
def case(graph: Graph, node: Node) -> Sequence[Item]:
    """An index that is out of range takes the last branch."""
    chosen, subgraphs = node.integer_input(0).reshape([]), node.integers("branch_subgraph_indices")
    node.expect(subgraphs, "it has no branch")
    if len(subgraphs) > MAX_BRANCHES:
        raise node.unsupported(f"it has {len(subgraphs)} branches, and the limit is {MAX_BRANCHES}")
    branches = [(chosen.equal(position), index) for position, index in enumerate(subgraphs[:-1])]
    return _first_that_holds(node, branches, subgraphs[-1])


@moves_data("WHILE")
def loop(graph: Graph, node: Node) -> Sequence[Item]:
    """Values that the body passes through unchanged stay outside the loop, so that weights and sizes stay constant."""
    importer, initial, carried = node.scope.importer, _items(node), _Carried(node)
    test, body = node.integer("cond_subgraph_index"), node.integer("body_subgraph_index")
    inner = importer.subgraph(body)
    node.expect(len(inner.inputs) == len(inner.outputs) == len(initial), "its body must take and give all its values")
    changing = [position for position, pair in enumerate(zip(inner.inputs, inner.outputs)) if pair[0] != pair[1]]

    def merged(state: Sequence[Value]) -> list[Item]:
        carried.set(state)
        latest = dict(zip(changing, state[len(carried.keys) :]))
        return [latest.get(position, item) for position, item in enumerate(initial)]

    def tested(items: Sequence[Item]) -> tuple[Value, list[Value]]:
        flags = _tensors(importer.call(test, items))
        node.expect(len(flags) == 1, "its condition must give one value")
        return flags[0], [*carried.get(), *_tensors([items[position] for position in changing])]

    def trip(counter: Expr, state: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        return *tested(importer.call(body, merged(state))), []

    return merged(nn.build_loop(graph, None, *tested(initial), trip)[0])


@moves_data("STABLEHLO_COMPOSITE", limits="runs its decomposition")
def composite(graph: Graph, node: Node) -> Sequence[Item]:
    node.ignore("name", "composite_attributes", "composite_attributes_format", "version")
    return node.scope.importer.call(node.integer("decomposition_subgraph_index"), _items(node))


@converter("CALL_ONCE", limits="in the main subgraph")
def call_once(graph: Graph, node: Node) -> list[Value]:
    """The subgraph's assignments give the variables' initial values, which a reset restores."""
    importer, index = node.scope.importer, node.integer("init_subgraph_index")
    state, before = importer.state, dict(importer.state.values)
    if len(importer.active) > 1:
        raise node.unsupported("it is not in the main subgraph")
    if index not in state.initializers:
        state.initializers.add(index)
        importer.call(index, [])
    for key, value in list(state.values.items()):
        if before.get(key) is not value:
            if key in before or not isinstance(key, Resource):
                raise node.unsupported("it initialises a variable that is already in use")
            state.keep(key, key.name, value)
    return []


@converter("VAR_HANDLE")
def var_handle(graph: Graph, node: Node) -> Resource:
    return Resource(node.string("container"), node.string("shared_name"))


def _resource(node: Node) -> Resource:
    handle = node.scope.read(node.tensor_index(0))
    if not isinstance(handle, Resource):
        raise node.invalid("its first input is not a variable's handle")
    return handle


@moves_data("READ_VARIABLE", limits="the variable is initialised, and keeps its shape between calls")
def read_variable(graph: Graph, node: Node) -> Value:
    handle, values = _resource(node), node.scope.importer.state.values
    if handle not in values:
        raise node.unsupported(f"the variable '{handle.name}' may be read before anything is assigned to it")
    return values[handle]


@moves_data("ASSIGN_VARIABLE")
def assign_variable(graph: Graph, node: Node) -> list[Value]:
    node.scope.importer.state.values[_resource(node)] = node.input(1)
    return []
