"""Finds the loops that are an LSTM or a GRU, for which runtimes have one fast operator."""

from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn
from ...dialects.exported import nodes
from ...dialects.nn import AddOp, MatmulOp, MulOp, SigmoidOp, SubOp, TanhOp
from ...tensors.dtypes import F32
from ..legalize.common import define
from ..rewriting import producer, replace

# A formula is a name for any value, (op, *operands), or (n, x) for the nth gate: a slice of x as wide as the state.
Formula = Any


def _lstm() -> list[Formula]:
    total = (AddOp, "step", (MatmulOp, "h", "R"))
    admit, show, keep = ((SigmoidOp, (gate, total)) for gate in range(3))
    cell = (AddOp, (MulOp, keep, "c"), (MulOp, admit, (TanhOp, (3, total))))
    return [(MulOp, show, (TanhOp, cell)), cell]


def _gru(resets_after: bool) -> list[Formula]:
    seen = (AddOp, (MatmulOp, "h", "R"), "Rb") if resets_after else (MatmulOp, "h", "R")
    update, reset = ((SigmoidOp, (AddOp, (gate, "step"), (gate, seen))) for gate in range(2))
    memory = (MulOp, reset, (2, seen)) if resets_after else (MatmulOp, (MulOp, reset, "h"), "Rc")
    return [(AddOp, (MulOp, (SubOp, "one", update), (TanhOp, (AddOp, (2, "step"), memory))), (MulOp, update, "h"))]


# The operator, its number of gates, its attributes, and the next state.
_CELLS = [
    ("LSTM", 4, {}, _lstm()),
    *(("GRU", 3, {"linear_before_reset": int(after)}, _gru(after)) for after in (False, True)),
]


def _matches(formula: Formula, value: SSAValue, names: dict[str, SSAValue]) -> bool:
    if isinstance(formula, str):
        return names.setdefault(formula, value) is value
    head, *parts = formula
    if not isinstance(head, int):
        op: Any = producer(value, head)
        return op is not None and all(_matches(part, x, names) for part, x in zip(parts, op.operands))
    cut, shape = producer(value, nn.SliceOp), nn.shape_of(names["h"])
    is_gate = cut is not None and (cut.starts, cut.steps, cut.shape) == ((0, head * shape[1]), (1, 1), shape)
    return cut is not None and is_gate and _matches(parts[0], cut.input, names)


def _stacks_outputs(op: nn.LoopOp, count: int) -> bool:
    """Whether the state after the first `count` values, if there is any, collects the hidden state of each trip."""
    given, results = nn.yielded(op.body).operands[1:], op.body.block.args
    if len(given) != count + 1:
        return len(given) == count
    join = producer(given[-1], nn.ConcatOp)
    if join is None or join.axis or len(join.inputs) != 2 or join.inputs[0] is not results[-1]:
        return False
    row = producer(join.inputs[1], nn.ReshapeOp)
    is_row = row is not None and row.input is given[0] and row.shape == (1, *nn.shape_of(given[0]))
    return is_row and nn.shape_of(op.initial[-1])[0] == 0


def _projection(op: nn.LoopOp, step: SSAValue, width: int) -> tuple[SSAValue, np.ndarray, np.ndarray, bool] | None:
    """`x`, `w` and `b` of `(x @ w + b)[time]`, and whether the time runs backwards."""
    batch = nn.shape_of(op.results[0])[0]
    row = producer(step, nn.ReshapeOp)
    cut = row and row.shape == (batch, width) and producer(row.input, nn.SliceOp)
    if not cut or op.trips is None or nn.shape_of(cut.input) != (op.trips, batch, width):
        return None
    times = [(op.counter, 0, 0), (op.trips - 1 - op.counter, 0, 0)]
    if cut.starts not in times or (cut.steps, cut.shape) != ((1, 1, 1), (1, batch, width)):
        return None
    add = producer(cut.input, AddOp)
    product, bias = producer(add.lhs if add else cut.input, MatmulOp), np.zeros(width, F32)
    bias = nn.constant_array(add.rhs) if add else bias
    if product is None or op.is_ancestor(product) or product.result.type != cut.input.type:
        return None
    weights = nn.constant_array(product.rhs)
    if weights is None or weights.ndim != 2 or not weights.size or bias is None or bias.shape != (width,):
        return None
    return product.lhs, weights, bias, cut.starts != times[0]


def _recurrence(names: dict[str, SSAValue], hidden: int, width: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The weights for the hidden state, and their bias."""
    found = {name: nn.constant_array(names[name]) for name in ("R", "Rc", "Rb", "one") if name in names}
    arrays = {name: array for name, array in found.items() if array is not None}
    shapes = {"R": (hidden, width - hidden * ("Rc" in names)), "Rc": (hidden, hidden), "Rb": (width,), "one": ()}
    if any(name not in arrays or arrays[name].shape != shapes[name] for name in found) or arrays.get("one", 1) != 1:
        return None
    weights = np.concatenate([arrays[name] for name in ("R", "Rc") if name in arrays], 1)
    return weights, arrays.get("Rb", np.zeros(width, F32))


class RaiseRecurrence(RewritePattern):
    """loop { h, c = cell((x @ w + b)[trip], h, c) } → LSTM(x, w, r, b, h, c), and so for a GRU"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.LoopOp, rewriter: PatternRewriter) -> None:
        (again, *given), state = nn.yielded(op.body).operands, op.body.block.args
        kind = state[0].type if state else None
        if not isinstance(kind, nn.TensorType) or (kind.dtype, kind.rank) != (F32, 2):
            return
        hidden, flags = kind.shape[1], [nn.constant_array(flag) for flag in (op.condition, again)]
        if not isinstance(hidden, int) or not hidden or not all(flag is not None and flag for flag in flags):
            return
        for operator, gates, settings, formulas in _CELLS:
            count, names = len(formulas), dict[str, SSAValue](zip("hc", state))
            if not _stacks_outputs(op, count) or len(op.defines) != len(state) - count:
                continue
            if any(x.type != kind for x in state[:count]):
                continue
            if not all(_matches(formula, value, names) for formula, value in zip(formulas, given)):
                continue
            inputs = _projection(op, names["step"], gates * hidden)
            recurrence = _recurrence(names, hidden, gates * hidden)
            if inputs is None or recurrence is None:
                continue
            graph, (x, weights, bias, is_backward) = nn.Graph.before(op, rewriter), inputs
            x = graph.wrap(x).flip(0) if is_backward else graph.wrap(x)
            arrays = (weights.T, recurrence[0].T, np.concatenate([bias, recurrence[1]]))
            initial = [graph.wrap(value).unsqueeze([0]) for value in op.initial[:count]]
            types = [kind.with_shape([x.shape[0], 1, *kind.shape]), *(value.type for value in initial)]
            constants = [graph.constant(array[None]) for array in arrays]
            outputs, *last = nodes(operator, types, x, *constants, None, *initial, hidden_size=hidden, **settings)
            for symbol in (op.counter, *op.defines):
                define(graph, symbol, x.shape[0])
            return replace(op, rewriter, *[*last, outputs][: len(state)])
