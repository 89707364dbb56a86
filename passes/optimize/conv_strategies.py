"""The one table of ways to compute a convolution. Targets supply figures, never logic."""

from __future__ import annotations

import math
from collections import Counter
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
from ...machines import Machine, Rates
from ...symbolic import sizes
from ...tensors import dtypes
from ..costs import LONG_SEQUENCE
from ..remarks import listener, remark
from .rules import CONTRACTIONS
from .winograd_tiles import Cut, cuts_of

WINOGRAD_TILED = ("winograd2", "winograd4")  # the strategies that transform tiles of pixels
WINOGRAD_DOT = "winograd_dot"  # the one strategy that matrix products have too
# What repays a scaled copy of the activations, and one more kernel. Fitted on Zen 5.
_FEWEST_ROWS, _FEWEST_CHANNELS, _FEWEST_COLUMNS, _FEWEST_PRODUCTS = 24, 64, 128, 1 << 23
FEWEST_TRANSFORMED_CHANNELS = 8  # with fewer, Winograd's transforms cost about what they save
_MOST_TAPS = 32  # along an axis; the transformed image grows with them, to 14 times the size
_TYPICAL_SIDE = 56  # assumed for a dynamic height or width
_WINOGRAD_MARGIN = 1.1  # it is less precise, so it has to win clearly
_PAIRED_GAIN = 1.1  # of Winograd's inner product over a plain sum, after the copy that it takes
_FLOAT16_GAIN = 8  # of matrix instructions over float32


class Strategy(NamedTuple):
    name: str
    priority: int  # among those that apply and are profitable, the highest wins
    obstacle: Callable[[nn.ConvOp], str | None]  # why it does not apply
    pays: Callable[[nn.ConvOp, Rates], bool] = lambda op, rates: True
    mixes_terms: bool = False  # an input that is huge or infinite spoils more than it would in a plain sum


def _not_pointwise(op: nn.ConvOp) -> str | None:
    if op.groups != 1:
        return "it has groups"
    return None if all(size == 1 for size in nn.shape_of(op.weights)[:-2]) else "its window is not 1×1"


def _not_depthwise(op: nn.ConvOp) -> str | None:
    return None if op.groups > 1 and nn.shape_of(op.weights)[-2] == 1 else "it is not one group for each input channel"


def _not_winograd(op: nn.ConvOp) -> str | None:
    reasons = {
        "its window is 1×1": all(taps == 1 for taps in nn.shape_of(op.weights)[:-2]),
        "its window is too long": not all(sizes.at_most(taps, _MOST_TAPS) for taps in nn.shape_of(op.weights)[:-2]),
        "it has strides": set(op.strides) != {1},
        "it has groups": op.groups != 1,
        "it is not in floating point": not dtypes.is_float(op.result.type.dtype),
        "its weights are not constant": nn.constant_array(op.weights) is None,
        "its pads are not explicit": isinstance(op.pads, str),
        "its weights are empty": nn.type_of(op.weights).count == 0,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def not_inner_product(op: nn.ConvOp | nn.MatmulOp) -> str | None:
    x, weights = map(nn.type_of, op.operands)
    is_batch = x.rank < weights.rank or any(size != 1 for size in weights.shape[:-2])
    reasons = {
        "it has groups": isinstance(op, nn.ConvOp) and op.groups != 1,
        "its pads are not explicit": isinstance(op, nn.ConvOp) and isinstance(op.pads, str),
        "it is not in float32": {x.dtype, op.result.type.dtype} != {dtypes.F32},
        "its weights are not constant": not isinstance(op.operands[1].owner, nn.ConstantOp),
        "it has too few terms": x.shape[-1] != weights.shape[-2] or sizes.at_most(weights.count, 2 * weights.shape[-1]),
        "its weights are a batch": isinstance(op, nn.MatmulOp) and is_batch,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def inner_product_pays(op: nn.ConvOp | nn.MatmulOp, rates: Rates) -> bool:
    """An open batch is likely to be 1, and an open sequence or side of a picture to be long."""
    (*outer, _), (channels, columns) = op.result.type.shape, sizes.static(nn.shape_of(op.operands[1])[-2:])
    fewest = sizes.substitute(rows := sizes.product(outer), dict.fromkeys(sizes.symbols_of(rows), 1))
    likely = fewest if sizes.is_static(outer[1:]) else max(fewest, LONG_SEQUENCE)
    is_wide = channels >= _FEWEST_CHANNELS and columns >= _FEWEST_COLUMNS
    products = likely * sizes.fixed(nn.type_of(op.operands[1]).count)
    is_large = is_wide and likely >= _FEWEST_ROWS and products >= _FEWEST_PRODUCTS
    return rates.has_spare_adders and is_large


def _cost(op: nn.ConvOp, rates: Rates, m: int) -> float:
    """The estimated cost of Winograd with m results along a side of a tile, or for m = 1 of direct convolution."""
    (batch, *sides, _), (*window, inputs, outputs) = op.result.type.shape, sizes.static(nn.shape_of(op.weights))
    cuts = cuts_of(window, m) if m > 1 else [Cut(1, 1, taps) for taps in window]
    typical = LONG_SEQUENCE if sum(side != 1 for side in sides) == 1 else _TYPICAL_SIDE
    sides = [side if isinstance(side, int) else typical for side in sides]
    tiles = sizes.fixed(sizes.product(cut.tiles(side, gap) for cut, side, gap in zip(cuts, sides, op.dilations)))
    tiles *= batch if isinstance(batch, int) else 1
    points, terms = math.prod(cut.points for cut in cuts), math.prod(cut.pieces for cut in cuts) * inputs
    filled = lambda channels: math.ceil(channels / rates.lanes) * rates.lanes
    arithmetic = tiles * points * terms * filled(outputs) / rates.products
    streaming = points * terms * outputs / rates.weights
    pieces = math.prod(cut.pieces for cut in cuts if cut.results > 1)
    transforms = 0 if m == 1 else tiles * points * (pieces * filled(inputs) + filled(outputs)) / rates.transforms
    return max(arithmetic, streaming) + 0.2 * min(arithmetic, streaming) + transforms


def _weighed_cost(op: nn.ConvOp, rates: Rates, m: int) -> float:
    if m > 1:
        return _cost(op, rates, m) * _WINOGRAD_MARGIN
    return _cost(op, rates, m) / rates.direct_gain / (_PAIRED_GAIN if inner_product_pays(op, rates) else 1)


def _is_thin(op: nn.ConvOp) -> bool:
    return sizes.at_most(nn.shape_of(op.weights)[-2], FEWEST_TRANSFORMED_CHANNELS - 1)


def _winograd(m: int, priority: int) -> Strategy:
    def pays(op: nn.ConvOp, rates: Rates) -> bool:
        if (weights := nn.constant_array(op.weights)) is None or _is_thin(op):
            return False
        costs = {tile: _weighed_cost(op, rates, tile) for tile in (1, 2, 4)}
        # It mixes the pixels of a tile, so an infinite weight would spoil results that it never touches.
        return min(costs, key=costs.__getitem__) == m and math.isfinite(weights.sum())

    return Strategy(f"winograd{m}", priority, _not_winograd, pays, mixes_terms=True)


STRATEGIES = (
    Strategy("direct", 0, lambda op: None),
    Strategy("depthwise", 10, _not_depthwise),
    Strategy("matmul", 20, _not_pointwise),
    Strategy(WINOGRAD_DOT, 30, not_inner_product, inner_product_pays, mixes_terms=True),
    _winograd(2, 40),
    _winograd(4, 50),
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
    safe = (strategy for strategy in applicable(op) if not (is_raw and strategy.mixes_terms))
    return max((strategy for strategy in safe if strategy.pays(op, rates)), key=lambda strategy: strategy.priority).name


def _reason(op: nn.ConvOp, chosen: str, rates: Rates, is_raw: bool) -> str:
    if chosen == WINOGRAD_DOT:
        return "it is a large product, and the processor has adders to spare"
    if chosen in ("matmul", "depthwise"):
        return "its window is 1×1" if chosen == "matmul" else "it has one group for each input channel"
    if obstacle := _not_winograd(op):
        return f"Winograd does not apply: {obstacle}"
    if is_raw:
        return "Winograd is not safe on a model's raw input"
    if _is_thin(op):
        return "it has too few channels for Winograd"
    direct, *others = (_weighed_cost(op, rates, m) for m in (1, 2, 4))
    if chosen != "direct":
        return f"direct would take {direct / max(min(others), 1):.1f}× as long"
    if min(others) < direct:
        return "a weight is not finite"
    return f"Winograd would take {min(others) / max(direct, 1):.1f}× as long"


def _rates_for(op: nn.ConvOp | nn.MatmulOp, machine: Machine) -> Rates:
    """Where the machine gains by the op's `precision`, it does so in plain products only. Winograd needs float32."""
    rates = machine.rates
    if op.precision is not None and machine.multiplies(op.precision):
        return rates._replace(products=rates.products * _FLOAT16_GAIN, weights=rates.weights * 2)
    if (op.precision, op.precision) in machine.dot_products:
        return rates._replace(direct_gain=2, has_spare_adders=False)
    return rates


def _raw_values(module: ModuleOp, ends: tuple[type, ...] = CONTRACTIONS) -> set[SSAValue]:
    """The values that inputs reach before any convolution or matmul. They may hold huge no-data markers.

    A mask cannot, nor can what an index looks up.
    """
    pending: list[SSAValue] = [x for op in module.ops if isinstance(op, FuncOp) for b in op.body.blocks for x in b.args]
    raw = set(pending)
    while pending:
        for use in pending.pop().uses:
            user = use.operation.parent_op() if isinstance(use.operation, nn.YieldOp) else use.operation
            if user is not None and not isinstance(user, ends) and not (isinstance(user, nn.GatherOp) and use.index):
                given = (*user.results, *(x for region in user.regions for x in region.block.args))
                reached = {x for x in given if getattr(x.type, "dtype", None) != dtypes.BOOL} - raw
                raw |= reached
                pending += reached
    return raw


@dataclass(frozen=True)
class ChooseConvStrategies(ModulePass):
    """Marks each convolution that has no strategy yet with the best one, or with `force`.

    It also marks the matrix products that gain by Winograd's inner product. Forcing any other strategy rules that out.
    """

    name = "choose-conv-strategies"
    force: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        machine, raw = target_of(op).machine, _raw_values(op)
        for conv in (inner for inner in walk(op) if isinstance(inner, nn.ConvOp)):
            if name := self.force or conv.strategy:
                require_applicable(conv, name)
                remark(conv, f"{name}, as {'forced' if self.force else 'already marked'}")
            else:
                rates = _rates_for(conv, machine)
                name = best_strategy(conv, rates, is_raw=conv.input in raw)
                if listener():
                    remark(conv, f"{name}, as {_reason(conv, name, rates, is_raw=conv.input in raw)}")
            conv.strategy = name
        self._mark_products(op, machine)

    def _mark_products(self, module: ModuleOp, machine: Machine) -> None:
        if not (self.force or machine.rates.has_spare_adders):
            return
        ops, raw = list(walk(module)), _raw_values(module, (*CONTRACTIONS, nn.NormalizeOp))
        # A tied embedding is held once only as long as all of its products take it in one form.
        products = Counter(nn.type_of(op.rhs).count for op in ops if isinstance(op, nn.MatmulOp))
        tables = {n for op in ops if isinstance(op, nn.GatherOp) and products[n := nn.type_of(op.input).count] > 1}
        for op in (op for op in ops if isinstance(op, nn.MatmulOp) and not not_inner_product(op)):
            is_free = op.strategy is None and op.lhs not in raw and nn.type_of(op.rhs).count not in tables
            if self.force:
                op.strategy = WINOGRAD_DOT if self.force == WINOGRAD_DOT else "direct"
            elif is_free and inner_product_pays(op, _rates_for(op, machine)):
                op.strategy = WINOGRAD_DOT
                remark(op, f"{WINOGRAD_DOT}, as it is a large product, and the processor has adders to spare")
