"""Carries float32 between float16 operations, as ONNX Runtime does on a CPU.

Models count on that: the squares in a spelled-out normalisation often pass 65504, float16's largest number.
"""

from __future__ import annotations

from typing import Any

from xdsl.builder import Builder
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.custom import CustomOp
from ...dialects.nn import Graph, Value
from ...tensors.dtypes import F16, F32, DType

_MOVING = (nn.MovementOp, nn.PadOp, nn.ConcatOp, nn.AppendOp, nn.GatherOp, nn.SelectOp, nn.UnbindOp)
_NEED_FLOAT16 = (nn.BitcastOp, nn.QuantizeOp, nn.DequantizeOp, nn.SequenceOp, CustomOp)


def _extends_a_cache(kind: type[nn.NNOp], first: Value, parameters: dict[str, Any]) -> bool:
    """A twin of that would be a copy of the whole cache."""
    is_input = isinstance(first.ssa.owner, Block) and first.ssa.owner.parent is None
    return kind in (nn.ConcatOp, nn.AppendOp) and is_input and not isinstance(first.shape[parameters["axis"]], int)


class CarryingGraph(Graph):
    """Computes float16 ops in float32. Each float16 result has a float32 twin, which later ops use instead.

    Converters see float16 throughout, and the importer erases whichever of the two goes unused. What takes a value
    without `build`, as outputs and control flow do, gets the rounded one.
    """

    def __init__(self, block: Block) -> None:
        super().__init__(Builder(InsertPoint.at_end(block)), set())
        self._twins: dict[SSAValue, Value] = {}
        self._widened: dict[tuple[SSAValue, Block], Value] = {}  # so that shared weights are converted once

    def build_all(self, kind: type[nn.NNOp], /, *operands: Value, **parameters: Any) -> list[Value]:
        if kind is nn.CastOp and len(operands) == 1:
            return [self._cast(operands[0], **parameters)]
        if all(x.dtype != F16 for x in operands) or issubclass(kind, _NEED_FLOAT16):
            return super().build_all(kind, *operands, **parameters)
        if issubclass(kind, _MOVING) or (kind is nn.ScatterOp and parameters.get("combine", "set") == "set"):
            results = super().build_all(kind, *operands, **parameters)
            if any(x.ssa in self._twins for x in operands) and not _extends_a_cache(kind, operands[0], parameters):
                twins = super().build_all(kind, *map(self._wide, operands), **parameters)
                self._twins.update((result.ssa, twin) for result, twin in zip(results, twins))
            return results
        if any(x.dtype == F32 for x in operands):  # mixed types, which the op may have to refuse
            return super().build_all(kind, *operands, **parameters)
        results = super().build_all(kind, *map(self._wide, operands), **nn.in_precision(kind, F16) | parameters)
        return [result.cast(F16) if result.dtype == F32 else result for result in results]

    def lift(self, value: Any, dtype: DType) -> Value:
        """A converter's scalar constants, such as an epsilon, get a float32 twin too."""
        if dtype == F16 and isinstance(value, int | float):
            return self._cast(self.constant(value, F32), F16)
        return super().lift(value, dtype)

    def rounded(self, x: Value) -> Value:
        """The value rounded to float16, with no float32 twin."""
        x = self._twins.get(x.ssa, x)
        return x if x.dtype == F16 else super().build_all(nn.CastOp, x, to=F16)[0]

    def _cast(self, x: Value, to: DType) -> Value:
        x = self._twins.get(x.ssa, x)
        if x.dtype == to:
            return x
        (result,) = super().build_all(nn.CastOp, x, to=to)
        if to == F16:
            self._twins[result.ssa] = x.cast(F32)
        return result

    def _wide(self, x: Value) -> Value:
        if x.dtype != F16:
            return x
        if (key := (x.ssa, self.builder.insertion_point.block)) not in self._widened:
            self._widened[key] = x.cast(F32)
        return self._widened[key]


def rounded_to(x: Value, dtype: DType) -> Value:
    """A cast that the model states explicitly, so later ops must see its rounding."""
    return x.graph.rounded(x) if dtype == F16 and isinstance(x.graph, CarryingGraph) else x.cast(dtype)
