"""Which nodes a graph's outputs need, and in which order they can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto

from ...errors import ModelError


def display_name(node: NodeProto) -> str:
    """A node with no name goes by its first output."""
    name = node.name or next((output for output in node.output if output), node.op_type)
    return name if isinstance(name, str) else bytes(name).decode(errors="replace")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def stored_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {sparse.values.name for sparse in graph.sparse_initializer}


def used_names(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs capture."""
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {output.name for output in graph.output}.union(*map(used_names, graph.node))
        own = stored_names(graph).union((value.name for value in graph.input), *(item.output for item in graph.node))
        names |= inner - own
    return names - {""}


def needed_in_order(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that the outputs need, in topological order. The file's order is kept wherever it is valid."""
    nodes, producers = list(nodes), {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise ModelError(f"the tensor '{name}' is computed twice, the second time by '{display_name(node)}'")
            producers[name] = position

    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (position := pending.pop()) not in sources:
            sources[position] = sorted({producers[name] for name in used_names(nodes[position]) if name in producers})
            pending += sources[position]

    done: dict[int, None] = {}
    for root in sorted(sources):
        path = {} if root in done else {root: iter(sources[root])}
        while path:
            position = next(reversed(path))
            source = next((source for source in path[position] if source not in done), None)
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                raise ModelError(f"the graph has a cycle through node '{display_name(nodes[source])}'")
            else:
                path[source] = iter(sources[source])
    return [nodes[position] for position in done]
