"""Einsum, as transposes around matrix products."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from ....dialects.nn import Graph, Value, common_shape
from ....symbolic import sizes
from ..node import Node
from ..registry import converter

Label = str | int  # a letter, or a place in the ellipsis counted back from its end


@dataclass
class Term:
    value: Value
    labels: list[Label]

    def sizes_of(self, labels: list[Label]) -> list[sizes.Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: list[Label]) -> Value:
        return self.value.transpose(self.labels.index(label) for label in labels)

    def keeping(self, wanted: set[Label]) -> Term:
        """Sums over all the labels but these."""
        dropped = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return Term(self.value.reduce("add", dropped, keep=False), [label for label in self.labels if label in wanted])


@converter("Einsum")
def einsum(graph: Graph, node: Node) -> Value:
    equation, inputs = node.string("equation").replace(" ", ""), node.inputs()
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right))
    node.expect(valid and len(texts) == len(inputs), f"'{equation}' is not an equation for {len(inputs)} operands")
    terms = [Term(x.widened(), _labels(text, x.rank - len(text.replace("...", "")))) for text, x in zip(texts, inputs)]
    node.expect(all(len(term.labels) == term.value.rank for term in terms), f"'{equation}' does not fit the ranks")
    uses = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in uses.items() if isinstance(label, str) and count == 1))
    output = _labels(right, sum(isinstance(label, int) for label in uses))
    node.expect(len(set(output)) == len(output) and set(output) <= set(uses), f"the output of '{equation}' is invalid")

    result, *rest = map(_diagonal, terms)
    for position, term in enumerate(rest):
        result = _contracted(result, term, set(output).union(*(later.labels for later in rest[position + 1 :])))
    return result.keeping(set(output)).ordered(output).cast(inputs[0].dtype)


def _labels(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


def _diagonal(term: Term) -> Term:
    """Takes the diagonal of each repeated label, as in `ii->i`."""
    labels, graph = list(dict.fromkeys(term.labels)), term.value.graph
    if len(labels) == len(term.labels):
        return term
    positions = {}
    for axis, (label, size) in enumerate(zip(labels, term.sizes_of(labels))):
        positions[label] = graph.iota(size, axis, len(labels))
    for size, first in zip(term.value.shape, term.sizes_of(term.labels)):
        graph.require(size, first, "the axes of a diagonal have the sizes {0} and {1}", equal=True)
    return Term(term.value.gather(*(positions[label] for label in term.labels), clamp=True), labels)


def _contracted(a: Term, b: Term, later: set[Label]) -> Term:
    a, b = a.keeping(later | set(b.labels)), b.keeping(later | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in later]
    inner = [label for label in a.labels if label in b.labels and label not in later]
    rows, columns = ([label for label in x.labels if label not in y.labels] for x, y in ((a, b), (b, a)))
    height, width = a.sizes_of(rows), b.sizes_of(columns)
    depth = common_shape(tuple(a.sizes_of(inner)), tuple(b.sizes_of(inner)))
    left = a.ordered(batch + rows + inner).broadcast([*a.sizes_of(batch), *height, *depth])
    right = b.ordered(batch + inner + columns).broadcast([*b.sizes_of(batch), *depth, *width])
    left = left.reshape([*a.sizes_of(batch), sizes.product(height), sizes.product(depth)])
    right = right.reshape([*b.sizes_of(batch), sizes.product(depth), sizes.product(width)])
    product = left @ right if inner else left * right
    return Term(product.reshape([*product.shape[:-2], *height, *width]), batch + rows + columns)
