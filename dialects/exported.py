"""An ONNX node as an op. It exists only while a module is exported, so no parser or interpreter knows it."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, Operation
from xdsl.irdl import traits_def, var_operand_def, var_result_def
from xdsl.traits import Pure

from ..errors import UnsupportedError
from ..symbolic.sizes import Expr
from .base import Op, node_name, op_definition, param
from .nn import Value


@op_definition
class NodeOp(Op):
    name = "onnx.node"
    inputs = var_operand_def()
    outputs = var_result_def()
    kind: str = param()
    settings: tuple[tuple[str, Any], ...] = param(())  # the node's attributes
    absent: tuple[int, ...] = param(())  # the positions of the optional inputs that are left out
    defines: tuple[Expr, ...] = param(())  # sizes of its results that only it can tell
    traits = traits_def(Pure())

    def defined_symbols(self) -> Sequence[str]:
        return [str(symbol) for symbol in self.defines]


def nodes(
    kind: str, types: Sequence[Attribute], *inputs: Value | None, defines: Sequence[Expr] = (), **settings: Any
) -> list[Value]:
    """The results of a new node. Nothing infers their types, so the caller states them."""
    given = [x for x in inputs if x is not None]
    absent = [at for at, x in enumerate(inputs) if x is None]
    op = NodeOp.make(
        [x.ssa for x in given], types, kind=kind, settings=list(settings.items()), absent=absent, defines=defines
    )
    return [given[0].graph.wrap(result) for result in given[0].graph.insert(op).results]


def node(kind: str, result: Attribute, *inputs: Value | None, **settings: Any) -> Value:
    return nodes(kind, [result], *inputs, **settings)[0]


def refusal(op: Operation, form: str, cause: str, way_out: str) -> UnsupportedError:
    subject = f"node '{node_name(op)}'" if node_name(op) else "the model"
    return UnsupportedError(f"{subject} cannot be written as {form}: {cause}", way_out)
