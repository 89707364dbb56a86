"""Turns blocks of `onnx.node` ops into graphs, with the nodes that compute open sizes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects import nn
from ...dialects.attributes import Array, ShapedType
from ...dialects.base import node_name
from ...dialects.exported import NodeOp
from ...symbolic import sizes
from ...symbolic.sizes import Atom, Expr, Size
from ...tensors.dtypes import BOOL, I64
from .schemas import check_node, type_code


def declared(name: str, kind: Attribute, with_names: bool = False) -> ValueInfoProto:
    """Only a model's own inputs and outputs name their sizes: runtimes take equal names for equal sizes."""
    assert isinstance(kind, ShapedType)
    dims = [
        size if isinstance(size, int) else str(size) if with_names and size is not None else None for size in kind.shape
    ]
    if isinstance(kind, nn.TensorType):
        return helper.make_tensor_value_info(name, type_code(kind.dtype), dims)
    return helper.make_tensor_sequence_value_info(name, type_code(kind.dtype), None)


class Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.taken, self.numbers = set(reserved), itertools.count(1)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            name = f"{stem}_{next(self.numbers)}"
        self.taken.add(name)
        return name


class Scope:
    """One graph. It sees what the graphs around it have, and its initializers go to the outermost."""

    def __init__(self, opset: int, names: Names, outer: Scope | None = None) -> None:
        self.opset, self.names, self.nodes = opset, names, list[NodeProto]()
        self.values: dict[SSAValue, str] = outer.values if outer else {}
        self.constants: dict[Array, str] = outer.constants if outer else {}
        # Each open size as a vector of one element, and where to read those that no node has computed yet.
        self.sizes: dict[Any, str] = dict(outer.sizes) if outer else {}
        self.sources: dict[Expr, tuple[str, int]] = dict(outer.sources) if outer else {}
        self.origin = ""

    def constant(self, value: Any, hint: str | None = None) -> str:
        array = (
            value if isinstance(value, Array) else Array(np.asarray(value, I64 if isinstance(value, list) else None))
        )
        if array not in self.constants:
            self.constants[array] = self.names.fresh(hint or "constant")
        return self.constants[array]

    def add(self, kind: str, inputs: Sequence[str], outputs: Sequence[str], **settings: Any) -> None:
        plain: dict[str, Any] = {name: type_code(x) if isinstance(x, np.dtype) else x for name, x in settings.items()}
        self.nodes.append(helper.make_node(kind, inputs, outputs, self.origin or kind, **plain))

    def apply(self, kind: str, *inputs: str, **settings: Any) -> str:
        self.add(kind, inputs, [output := self.names.fresh("size")], **settings)
        return output

    def define(self, value: SSAValue, name: str | None = None) -> str:
        self.values[value] = name = name or self.names.fresh(value.name_hint or "value")
        for axis, size in enumerate(value.type.shape if isinstance(value.type, nn.TensorType) else ()):
            if isinstance(size, Expr):
                self.sources.setdefault(size, (name, axis))
        return name

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return self.constant([size])
        if size not in self.sizes:
            self.sizes[size] = self._measured(*self.sources[size]) if size in self.sources else self._computed(size)
        return self.sizes[size]

    def _measured(self, tensor: str, axis: int) -> str:
        if self.opset >= 15:
            return self.apply("Shape", tensor, start=axis, end=axis + 1)
        return self.apply("Gather", self.apply("Shape", tensor), self.size(axis))

    def _computed(self, size: Expr) -> str:
        if size.atom:
            return self._compound(size.atom)
        terms = []
        for atoms, coefficient in size.terms.items():
            factors = [*(atom.as_size() for atom in atoms), *[coefficient] * (coefficient != 1 or not atoms)]
            terms.append(reduce(lambda a, b: self.apply("Mul", a, b), map(self.size, factors)))
        return reduce(lambda a, b: self.apply("Add", a, b), terms)

    def _compound(self, atom: Atom) -> str:
        a, b = atom.args
        if atom.kind in ("min", "max"):
            return self.apply(atom.kind.title(), self.size(a), self.size(b))
        dividend, divisor = self.size(a), self.size(sizes.maximum(b, 1))
        if atom.kind == "%":
            return self.apply("Mod", dividend, divisor)
        if not sizes.at_most(0, a):  # `Div` rounds toward zero
            dividend = self.apply("Sub", dividend, self.apply("Mod", dividend, divisor))
        return self.apply("Div", dividend, divisor)

    def size_tensor(self, values: Sequence[Size], shape: Sequence[int]) -> str:
        if sizes.is_static(list(values)):
            return self.constant(np.array(values, I64).reshape(shape))
        if (key := (tuple(values), tuple(shape))) not in self.sizes:
            pieces = [self.size(value) for value in values]
            vector = pieces[0] if len(pieces) == 1 else self.apply("Concat", *pieces, axis=0)
            self.sizes[key] = vector if len(shape) == 1 else self.apply("Reshape", vector, self.constant(list(shape)))
        return self.sizes[key]

    def bind(self, symbol: Expr, scalar: str) -> None:
        self.sizes[symbol] = self.apply("Reshape", scalar, self.size(1))
        self.sizes[(symbol,), ()] = scalar

    def write_block(self, block: Block) -> list[str]:
        """The names of the values that it ends with."""
        *body, end = block.ops
        for op in body:
            self.origin = node_name(op)
            self.write(op)
        self.origin = ""
        return [self.values[value] for value in end.operands]

    def write(self, op: Operation) -> None:
        inputs = [self.values[operand] for operand in op.operands]
        match op:
            case nn.ConstantOp():
                self.values[op.result] = self.constant(op.data.data, op.result.name_hint)
            case nn.SizesOp():
                made = self.size_tensor(op.values, op.shape)
                self.values[op.result] = made if op.dtype == I64 else self.apply("Cast", made, to=op.dtype)
            case nn.BindSizeOp():
                self.bind(op.symbol, inputs[0])
            case nn.SequenceEmptyOp():
                self.add("SequenceEmpty", [], [self.define(op.result)], dtype=op.dtype)
            case nn.IfOp():
                then, otherwise = (self._branch(region.block, op) for region in op.regions)
                if op.results:
                    self.add("If", inputs, [*map(self.define, op.results)], then_branch=then, else_branch=otherwise)
            case nn.LoopOp():
                self._loop(op, inputs)
            case NodeOp():
                check_node(op, self.opset)
                for position in op.absent:
                    inputs.insert(position, "")
                self.add(op.kind, inputs, [*map(self.define, op.results)], **dict(op.settings))

    def _branch(self, block: Block, op: nn.IfOp) -> GraphProto:
        inner = Scope(self.opset, self.names, self)
        outputs = zip(inner.write_block(block), op.result_types)
        return inner.subgraph([], list(outputs))

    def _loop(self, op: nn.LoopOp, inputs: list[str]) -> None:
        """ONNX does not say how many trips were made, so one more value of the state counts them."""
        flag, number, block = nn.TensorType.of(BOOL), nn.TensorType.of(I64), op.body.block
        trips = "" if op.trips is None else self.size_tensor([op.trips], [])
        inner, (trip, going, count, done) = Scope(self.opset, self.names, self), map(self.names.fresh, ["trip"] * 4)
        arguments = [(trip, number), (going, flag), *((inner.define(x), x.type) for x in block.args), (count, number)]
        inner.bind(op.counter, trip)
        results = [*inner.write_block(block), inner.apply("Add", count, self.constant(np.int64(1)))]
        body = inner.subgraph(arguments, list(zip(results, [flag, *op.result_types, number])))
        outputs = [*map(self.define, op.results), done]
        self.add("Loop", [trips, *inputs, self.constant(np.int64(0))], outputs, body=body)
        self.bind(op.counter, done)

    def subgraph(self, inputs: Sequence[tuple[str, Attribute]], outputs: Sequence[tuple[str, Attribute]]) -> GraphProto:
        """Each output must come from a node of the graph itself, and be no other output."""
        own, given = {name for made in self.nodes for name in made.output}, []
        for name, kind in outputs:
            given.append(declared(name if name in own else self.copy(name, kind, self.names.fresh(name)), kind))
            own.discard(name)
        kept = needed(self.nodes, [value.name for value in given])[0]
        return helper.make_graph(kept, self.names.fresh("body"), [declared(*pair) for pair in inputs], given)

    def copy(self, name: str, kind: Attribute, new: str) -> str:
        check_node(NodeOp.make([], [kind], kind="Identity"), self.opset)
        self.add("Identity", [name], [new])
        return new


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """With those of their subgraphs."""
    for made in nodes:
        yield made
        for attribute in made.attribute:
            yield from all_nodes(attribute.g.node)


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and all the names that those use."""
    kept, used = [], set(outputs)
    for made in reversed(nodes):
        if not used.isdisjoint(made.output):
            kept.append(made)
            used.update(name for inner in all_nodes([made]) for name in inner.input)
    return kept[::-1], used
