"""Control flow. Regions may use the values and the symbols around them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Attribute, Region
from xdsl.irdl import operand_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsTerminator, MemoryWriteEffect, Pure

from ...symbolic import sizes
from ...symbolic.sizes import Expr, Size
from ...tensors.dtypes import BOOL
from ..attributes import ShapedType, TensorType
from ..base import Op, expect, param, show_type
from ..effects import DefinesSymbols
from .op import nn_op
from .sequences import EmptySequenceType, SequenceType


@nn_op
class YieldOp(Op):
    """Ends a region with its values."""

    name = "nn.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


def yielded(region: Region) -> YieldOp:
    last = region.block.last_op
    expect(isinstance(last, YieldOp), "a region must end with nn.yield")
    assert isinstance(last, YieldOp)
    return last


class ControlOp(Op):
    """An op whose results may have sizes that only it can tell: the symbols in `defines`."""

    defines: tuple[Expr, ...] = param(())
    outputs = var_result_def()
    traits = traits_def(DefinesSymbols(), MemoryWriteEffect())  # it may stop the run, or take over buffers

    def defined_symbols(self) -> Sequence[str]:
        return [str(symbol) for symbol in self.defines]

    def bindings(self, types: Sequence[Attribute]) -> Iterator[tuple[str, Size]]:
        """The value that each defined symbol takes when values of these types become the results."""
        for declared, actual in zip(self.result_types, types):
            if isinstance(declared, TensorType) and isinstance(actual, TensorType):
                yield from ((str(a), b) for a, b in zip(declared.shape, actual.shape) if a in self.defines)

    def check_fit(self, types: Sequence[Attribute]) -> None:
        expect(len(types) == len(self.results), f"{len(types)} values do not fit {len(self.results)} results")
        values = dict(self.bindings(types))
        expect(len(values) == len(self.defines), "each defined symbol must be a size of a result")
        for declared, actual in zip(self.result_types, types):
            if isinstance(declared, SequenceType) and actual == EmptySequenceType.of(declared.dtype):
                continue
            expect(
                _fits(actual, declared, values), f"{show_type(actual)} does not fit the result {show_type(declared)}"
            )


def alike(a: ShapedType, b: ShapedType) -> bool:
    """Whether they differ at most in their sizes."""
    return type(a) is type(b) and (a.dtype, a.rank) == (b.dtype, b.rank)


def _fits(actual: Attribute, declared: Attribute, symbols: dict[str, Size]) -> bool:
    if not isinstance(declared, ShapedType) or not isinstance(actual, ShapedType) or not alike(declared, actual):
        return False
    shape = sizes.substitute(declared.shape, symbols)
    return all(want is None or want == have for want, have in zip(shape, actual.shape))


@nn_op
class IfOp(ControlOp):
    """Runs one of two regions. Where their sizes differ, the result's size is a symbol that this op defines.

    %y = nn.if %flag <defines=[n]> : tensor<{n}xf32> { nn.yield %a } { nn.yield %b }
    """

    name = "nn.if"
    condition = operand_def(TensorType)
    then_region = region_def("single_block")
    else_region = region_def("single_block")

    def verify_(self) -> None:
        expect(self.condition.type == TensorType.of(BOOL), "the condition must be a boolean scalar")
        for region in self.regions:
            expect(not region.block.args, "a branch has no arguments")
            self.check_fit(yielded(region).operand_types)


@nn_op
class LoopOp(ControlOp):
    """Runs its region while the condition holds, at most `trips` times. The region yields the next condition and state.

    The symbol `counter` counts the trips that are done, both inside the region and after it. A size of the state that
    changes from trip to trip is a symbol in `defines`, with its current value inside and its last value afterwards.

        %sum = nn.loop %true, %zero <counter=i, trips=10> : tensor<f32> {
        ^bb0(%state: !nn.tensor<f32>):
          %next = nn.add %state, %x : tensor<f32>
          nn.yield %true, %next
        }
    """

    name = "nn.loop"
    condition = operand_def(TensorType)
    initial = var_operand_def()
    counter: Expr = param()
    trips: Size | None = param(None)
    body = region_def("single_block")

    def defined_symbols(self) -> Sequence[str]:
        return [str(self.counter), *super().defined_symbols()]

    def verify_(self) -> None:
        expect(sizes.symbol_name(self.counter), "the counter must be a bare name")
        expect(tuple(self.body.block.arg_types) == tuple(self.result_types), "the state has the results' types")
        for types in (self.operand_types, yielded(self.body).operand_types):
            expect(types and types[0] == TensorType.of(BOOL), "the condition must be a boolean scalar")
            self.check_fit(types[1:])
