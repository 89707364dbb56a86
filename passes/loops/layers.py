"""Writes equal layers once, so that they are lowered, fused and scheduled once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import loop, nn, program
from ...dialects.base import node_name
from ...dialects.custom import CustomOp
from ...dialects.quick_operation import ops_in
from ...errors import InputError
from ..legalize.core import CORE_FORMS
from ..needs import is_checking, needs
from ..remarks import remark, subject_of
from .checks import spell_out_checks
from .repeats import Layer, equal_layers, results_of

# Padding and bands reach from one window to the next, and a user's kernel may look at any constant.
_NEVER_SHARED = (nn.ConvOp, nn.PoolOp, CustomOp)


@needs(CORE_FORMS)
@dataclass(frozen=True)
class ShareLayers(ModulePass):
    """Moves at least `layers` equal layers, of at least `ops` ops each, into one `loop.layers`.

    They may differ in their weights, and in the inputs and outputs that they have to themselves, such as caches. A
    layer starts at a tensor that would be stored in any case, so its maps fuse as they would have.

        %h = nn.matmul %x, %w0 : tensor<8x64xf32>
        %y = nn.matmul %h, %w1 : tensor<8x64xf32>

    becomes

        %y = loop.layers %x, %w0, %w1 <count=2> : tensor<8x64xf32> { … }
    """

    name = "share-layers"
    layers: int = 4
    ops: int = 24

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.layers < 2 or self.ops < 1:
            raise InputError(
                f"{self.name} cannot share {self.layers} layers of {self.ops} ops", "ask for 2 of 1 or more"
            )
        if is_checking():  # what an op requires is told from the constants that it reads
            spell_out_checks(op)
        runs = _runs(program.main_function(op).body.block)
        for layers in [own for run in runs for own in equal_layers(run, self.layers, self.ops)]:
            remark(layers[0][0], f"starts {len(layers)} equal layers, which end at {subject_of(layers[-1][-1])}")
            _share(layers)


def _runs(block: Block) -> Iterator[list[Operation]]:
    run: list[Operation] = []
    for op in ops_in(block):
        if isinstance(op, (nn.NNOp, nn.AssertOp)) and not isinstance(op, _NEVER_SHARED) and not op.defined_symbols():
            run.append(op)
        elif not isinstance(op, nn.ConstantOp):
            yield run
            run = []
            for region in op.regions if isinstance(op, nn.IfOp) else ():
                yield from _runs(region.block)


def _is_one_value(column: Sequence[SSAValue]) -> bool:
    first, *rest = column
    if isinstance(constant := first.owner, nn.ConstantOp):
        return all(isinstance(x.owner, nn.ConstantOp) and x.owner.data == constant.data for x in rest)
    return all(value is first for value in rest)


def _names(layers: Sequence[Layer]) -> tuple[tuple[str, ...], ...]:
    places = {name: at for at, op in enumerate(layers[0]) if (name := node_name(op))}
    return tuple(tuple(node_name(layer[at]) for at in places.values()) for layer in layers) if places else ()


def _share(layers: Sequence[Layer]) -> None:
    """The first layer becomes the body. A column is what one value of it is in each of the layers."""
    first, inside = layers[0], {op for layer in layers for op in layer}
    made = {column[0]: column for column in zip(*map(results_of, layers))}
    users: dict[tuple[SSAValue, ...], list[tuple[Operation, int]]] = {}
    for ops in zip(*layers):
        for at, column in enumerate(zip(*(op.operands for op in ops))):
            if column[0] not in made and not _is_one_value(column):
                users.setdefault(column, []).append((ops[0], at))
    carried = [column for column in users if column[1] in made]
    own = [column for column in users if column[1] not in made]
    returned = [column for value, column in made.items() if any(use.operation not in inside for use in value.uses)]

    body = Block(arg_types=[column[0].type for column in carried + own])
    for argument, column in zip(body.args, carried + own):
        argument.name_hint = column[0].name_hint
        for user, at in users[column]:
            user.operands[at] = argument
    operands = [*(column[0] for column in carried), *(value for column in own for value in column)]
    ends = [*(made[column[1]][-1] for column in carried), *(value for column in returned for value in column)]
    parameters = {"count": len(layers), "carried": len(carried), "nodes": _names(layers)}
    op = loop.LayersOp.make(operands, [value.type for value in ends], [Region(body)], **parameters)
    op.location = first[0].location
    Rewriter.insert_op(op, InsertPoint.after(layers[-1][-1]))
    for value, result in zip(ends, op.results):
        result.name_hint = value.name_hint
        value.replace_uses_with_if(result, lambda use: use.operation not in inside)
    for inner in inside:
        inner.detach()
    for inner in inside.difference(first):
        inner.operands = ()
    body.add_ops([*first, nn.YieldOp.make([*(column[1] for column in carried), *(column[0] for column in returned)])])
