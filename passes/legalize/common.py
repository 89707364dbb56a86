"""Small steps that several lowerings to the core share."""

from __future__ import annotations

from ...dialects import nn
from ...dialects.nn.constants import check_op
from ...symbolic.sizes import Size
from ...tensors import dtypes
from ...tensors.dtypes import DType

NARROW = dtypes.HALVES | dtypes.STORAGE_ONLY


def computing_dtype(dtype: DType) -> DType:
    """The type in which kernels do arithmetic on this type."""
    if dtype not in NARROW:
        return dtype
    return dtypes.F32 if dtypes.is_float(dtype) else dtypes.I8 if dtypes.is_signed(dtype) else dtypes.U8


def widen(value: nn.Value) -> nn.Value:
    return value.cast(computing_dtype(value.dtype))


def check_at_run_time(graph: nn.Graph, *needs: nn.Requirement) -> None:
    """Emits run-time checks, even for one that is sure to fail, since the run may never take this branch."""
    for need in needs:
        if not need.holds:
            graph.insert(check_op(need))


def define(graph: nn.Graph, symbol: Size, value: nn.Value | Size) -> None:
    """Binds a size symbol to a value, replacing the op that defined the symbol."""
    scalar = value.reshape([]) if isinstance(value, nn.Value) else graph.sizes(value)
    graph.insert(nn.BindSizeOp.make([scalar.ssa], symbol=symbol))
