"""The one table of ways to compute a convolution. Targets supply figures, never logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.base import node_name
from ...dialects.program import target_of
from ...dialects.quick_operation import walk
from ...errors import InputError
from ...machines import Rates
from ...symbolic import sizes
from ...tensors import dtypes
from ..remarks import listener, remark
from .rules import CONTRACTIONS

_TYPICAL_SIDE = 56  # assumed for a dynamic height or width
_WINOGRAD_MARGIN = 1.1  # it is less precise, so it has to win clearly
_FLOAT16_GAIN = 8  # of matrix instructions over float32


class Strategy(NamedTuple):
    name: str
    priority: int  # among those that apply and are profitable, the highest wins
    obstacle: Callable[[nn.ConvOp], str | None]  # why it does not apply
    pays: Callable[[nn.ConvOp, Rates], bool] = lambda op, rates: True
    mixes_pixels: bool = False  # a huge input costs precision even in outputs whose windows exclude it


def _not_pointwise(op: nn.ConvOp) -> str | None:
    if op.groups != 1:
        return "it has groups"
    return None if all(size == 1 for size in nn.shape_of(op.weights)[:-2]) else "its window is not 1×1"


def _not_depthwise(op: nn.ConvOp) -> str | None:
    return None if op.groups > 1 and nn.shape_of(op.weights)[-2] == 1 else "it is not one group for each input channel"


def _not_winograd(op: nn.ConvOp) -> str | None:
    reasons = {
        "its window is not 3×3": nn.shape_of(op.weights)[:-2] != (3, 3),
        "it has strides": set(op.strides) != {1},
        "it is dilated": set(op.dilations) != {1},
        "it has groups": op.groups != 1,
        "it is not in floating point": not dtypes.is_float(op.result.type.dtype),
        "its weights are not constant": nn.constant_array(op.weights) is None,
        "its pads are not explicit": isinstance(op.pads, str),
        "its weights are empty": nn.type_of(op.weights).count == 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _cost(op: nn.ConvOp, rates: Rates, m: int) -> float:
    """The estimated cost of Winograd with m × m output tiles, or for m = 1 of direct convolution."""
    typical = (1, _TYPICAL_SIDE, _TYPICAL_SIDE)
    batch, height, width = (n if isinstance(n, int) else usual for n, usual in zip(op.result.type.shape, typical))
    inputs, outputs = sizes.static(nn.shape_of(op.weights)[2:])
    points = (m + 2) ** 2 * batch * math.ceil(height / m) * math.ceil(width / m)
    filled = lambda channels: math.ceil(channels / rates.lanes) * rates.lanes
    arithmetic = points * inputs * filled(outputs) / rates.products
    streaming = (m + 2) ** 2 * inputs * outputs / rates.weights
    transforms = 0 if m == 1 else points * (filled(inputs) + filled(outputs)) / rates.transforms
    return max(arithmetic, streaming) + 0.2 * min(arithmetic, streaming) + transforms


def _weighed_cost(op: nn.ConvOp, rates: Rates, m: int) -> float:
    return _cost(op, rates, m) * (1 if m == 1 else _WINOGRAD_MARGIN)


def _winograd(m: int, priority: int) -> Strategy:
    def pays(op: nn.ConvOp, rates: Rates) -> bool:
        # It mixes the pixels of a tile, so an infinite weight would spoil results that it never touches.
        weights = nn.constant_array(op.weights)
        costs = {tile: _weighed_cost(op, rates, tile) for tile in (1, 2, 4)}
        return min(costs, key=costs.__getitem__) == m and weights is not None and math.isfinite(weights.sum())

    return Strategy(f"winograd{m}", priority, _not_winograd, pays, mixes_pixels=True)


STRATEGIES = (
    Strategy("direct", 0, lambda op: None),
    _winograd(2, 10),
    _winograd(4, 20),
    Strategy("depthwise", 30, _not_depthwise),
    Strategy("matmul", 40, _not_pointwise),
)


def applicable(op: nn.ConvOp) -> list[Strategy]:
    return [strategy for strategy in STRATEGIES if strategy.obstacle(op) is None]


def require_applicable(op: nn.ConvOp, name: str) -> None:
    strategy = next((strategy for strategy in STRATEGIES if strategy.name == name), None)
    if strategy is None:
        raise InputError(f"'{name}' is not a strategy", f"choose one of {', '.join(s.name for s in STRATEGIES)}")
    if obstacle := strategy.obstacle(op):
        which = f"the convolution '{node_name(op)}'" if node_name(op) else "a convolution"
        choices = ", ".join(other.name for other in applicable(op))
        raise InputError(f"the strategy '{name}' does not apply to {which}: {obstacle}", f"choose one of {choices}")


def best_strategy(op: nn.ConvOp, rates: Rates, is_raw: bool) -> str:
    safe = (strategy for strategy in applicable(op) if not (is_raw and strategy.mixes_pixels))
    return max((strategy for strategy in safe if strategy.pays(op, rates)), key=lambda strategy: strategy.priority).name


def _reason(op: nn.ConvOp, chosen: str, rates: Rates, is_raw: bool) -> str:
    if chosen in ("matmul", "depthwise"):
        return "its window is 1×1" if chosen == "matmul" else "it has one group for each input channel"
    if obstacle := _not_winograd(op):
        return f"Winograd does not apply: {obstacle}"
    if is_raw:
        return "Winograd is not safe on a model's raw input"
    direct, *others = (_weighed_cost(op, rates, m) for m in (1, 2, 4))
    if chosen != "direct":
        return f"direct would take {direct / max(min(others), 1):.1f}× as long"
    if min(others) < direct:
        return "a weight is not finite"
    return f"Winograd would take {min(others) / max(direct, 1):.1f}× as long"


def _raw_values(module: ModuleOp) -> set[SSAValue]:
    """The values that inputs reach before any convolution or matmul. They may hold huge no-data markers."""
    pending: list[SSAValue] = [x for op in module.ops if isinstance(op, FuncOp) for b in op.body.blocks for x in b.args]
    raw = set(pending)
    while pending:
        for use in pending.pop().uses:
            user = use.operation.parent_op() if isinstance(use.operation, nn.YieldOp) else use.operation
            if user is not None and not isinstance(user, CONTRACTIONS):
                reached = {*user.results, *(x for region in user.regions for x in region.block.args)} - raw
                raw |= reached
                pending += reached
    return raw


@dataclass(frozen=True)
class ChooseConvStrategies(ModulePass):
    """Marks each convolution that has no strategy yet with the best one, or with `force`."""

    name = "choose-conv-strategies"
    force: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, raw = target_of(op).machine, _raw_values(op)
        for conv in (inner for inner in walk(op) if isinstance(inner, nn.ConvOp)):
            if name := self.force or conv.strategy:
                require_applicable(conv, name)
                remark(conv, f"{name}, as {'forced' if self.force else 'already marked'}")
            else:
                rates = machine.rates
                if conv.precision is not None and machine.multiplies(conv.precision):  # Winograd needs float32
                    rates = rates._replace(products=rates.products * _FLOAT16_GAIN, weights=rates.weights * 2)
                name = best_strategy(conv, rates, is_raw=conv.input in raw)
                if listener():
                    remark(conv, f"{name}, as {_reason(conv, name, rates, is_raw=conv.input in raw)}")
            conv.strategy = name
