"""Decides whether results are the interpreter's, but for rounding.

No one tolerance can do that for a random graph: `floor(exp(x))` may differ by a whole unit, while `x + y` may not
differ at all. So where results differ, the interpreter runs again many times, disturbing each op by as much as a
correct implementation may, and an element is only held to the precision that it keeps through those runs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..backends.interpreter import Interpreter
from ..backends.interpreter.arithmetic import drift
from ..dialects import nn
from ..dialects.custom import CustomOp
from ..errors import RunError
from ..machines import Machine
from ..passes.interface import signature_of
from ..passes.optimize.conv_strategies import (
    FEWEST_TRANSFORMED_CHANNELS,
    WINOGRAD_TILED,
    inner_product_pays,
    not_inner_product,
)
from ..runtime import CompiledModel
from ..symbolic import sizes
from ..tensors import dtypes
from .values import Inputs

DISTURBED_RUNS, REGROUPED_RUNS = 24, 8
MOST_FAULTS = 48  # disturbed runs that may fault, and be replaced by others
MARGIN = 8  # the allowed error, as a multiple of the largest change caused by perturbing the ops
JUMP = 1 / 16  # a change this large is taken to be a discontinuity, as of `floor`
ULPS = 4  # the error allowed in an approximated function, and in a sum relative to the magnitudes of its terms

_ROUNDED = {nn.AddOp: np.add, nn.SubOp: np.subtract, nn.MulOp: np.multiply, nn.DivOp: np.divide, nn.SqrtOp: np.sqrt}
_EXACT = (nn.NegOp, nn.AbsOp, nn.SignOp, nn.FloorOp, nn.CeilOp, nn.RoundOp, nn.RemOp, nn.ModOp, nn.CastOp)
_BOUNDS = (np.minimum, np.maximum)
_MOVING = (nn.SelectOp, nn.BitcastOp)
_SUMS = (nn.MatmulOp, nn.FilterOp, nn.PoolOp, nn.ReduceOp, nn.ScanOp)
_COMPUTING = (CustomOp, nn.ElementwiseOp, nn.SoftmaxOp, nn.NormalizeOp, nn.ScatterOp, nn.AttentionOp, *_SUMS)


def run_interpreted(module: ModuleOp, inputs: Inputs, interpreter: Interpreter | None = None) -> list[Any]:
    """The outputs as a caller gets them, whether or not sequences have been flattened."""
    model = CompiledModel(signature_of(module), lambda values: (interpreter or Interpreter()).run_main(module, values))
    return model.run(inputs)


def _blurred(scrambler: np.uint64, values: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Perturbs a kernel's sums and functions. Equal values move alike, since overlapping tiles may write one twice."""
    wide, info = values.astype(np.float64), np.finfo(values.dtype)
    signs = (values.view(dtypes.unsigned_like(values.dtype)) * scrambler >> np.uint64(63)) * 2.0 - 1
    error = ULPS * float(info.eps) * magnitudes + float(info.tiny)
    return np.where(np.isfinite(wide) & np.isfinite(error), wide + signs * error, wide).astype(values.dtype)


class _Disturbed(Interpreter):
    """An interpreter that adds rounding noise to each op. With `regrouped`, even an exact sum gets its terms' noise."""

    def __init__(self, seed: int, regrouped: bool = False) -> None:
        super().__init__()
        self.regrouped = regrouped
        self.random = np.random.default_rng(seed)
        self.blur = partial(_blurred, self.random.integers(1 << 62, dtype=np.uint64) * np.uint64(2) + np.uint64(1))

    def run_op(self, op: Operation, operands: list[Any]) -> Sequence[Any]:
        dtype = nn.type_of(op.results[0]).dtype if isinstance(op, _COMPUTING) and len(op.results) == 1 else dtypes.BOOL
        if not dtypes.is_float(dtype) or dtype in dtypes.STORAGE_ONLY or isinstance(op, _MOVING):
            return super().run_op(op, operands)
        assert isinstance(op, nn.NNOp)
        (result,) = super().run_op(op, operands)
        with np.errstate(all="ignore"):
            error, value = self.error(op, operands, result), result.astype(np.float64)
            change = error * self.signs(result) * self.random.uniform(0.6, 1, result.shape)
            moved = np.where(np.isfinite(value) & (error != 0), value + change, value)
            if isinstance(op, (*_SUMS, nn.MinOp, nn.MaxOp, nn.SignOp, nn.ModOp, nn.ScatterOp)):
                moved = np.where(moved == 0, 0.0 * self.signs(result), moved)  # the sign of their zero is unspecified
            if isinstance(op, nn.ElementwiseOp) and type(op) not in _ROUNDED:  # an approximation may underflow early
                subnormal = (np.abs(value) < np.finfo(_working_type(dtype)).tiny) & (error != 0)
                moved = np.where(subnormal & (self.signs(result) > 0), 0 * value, moved)
            if type(op) not in _ROUNDED:  # it may land on a whole number, which `pow` tells from its neighbours
                is_near = (np.abs(np.round(value) - value) <= error) & (np.round(value) != value)
                moved = np.where(is_near & (self.signs(result) > 0), np.round(value), moved)
            anything = np.where(value == value, np.nan, self.random.choice([0, np.inf, -np.inf], result.shape))
            moved = np.where((error == np.inf) & (self.signs(result) > 0), anything, moved)
            moved = moved.astype(dtype)
            # The sign and the payload of a NaN are unspecified too.
            bits = np.array(moved).view(dtypes.unsigned_like(dtype))
            other = bits ^ self.flips(bits) | np.array(np.nan, dtype).view(bits.dtype)
            return [np.where((moved != moved) & (self.signs(result) > 0), other, bits).view(dtype)]

    def signs(self, like: np.ndarray) -> np.ndarray:
        return self.random.integers(0, 2, like.shape) * 2.0 - 1

    def flips(self, bits: np.ndarray) -> np.ndarray:
        return self.random.integers(0, np.iinfo(bits.dtype).max, bits.shape, bits.dtype, endpoint=True)

    def evaluate(self, op: Any, operands: Sequence[np.ndarray]) -> np.ndarray:
        parameters = {name: self.size(value) for name, value in op.parameters.items()}
        return np.asarray(op.evaluate(*operands, **parameters))

    def error(self, op: nn.NNOp, operands: list[np.ndarray], result: np.ndarray) -> Any:
        """An error bound for each element. It is infinite where the order of operations decides an overflow."""
        kind = getattr(op, "kind", getattr(op, "combine", ""))
        if isinstance(op, (*_EXACT, nn.MinOp, nn.MaxOp)) or kind in ("max", "min", "set"):
            return 0.0
        own, wide = ml_dtypes.finfo(result.dtype), np.finfo(_working_type(result.dtype))
        size, ulps = _finite_size(result), ULPS * float(wide.eps)
        if self.regrouped and isinstance(op, nn.AddOp | nn.SubOp):
            return sum(map(_finite_size, operands)) * float(own.eps)
        if function := _ROUNDED.get(type(op)):
            precise = function(*(x.astype(np.float64).astype(np.longdouble) for x in operands))
            return np.where(precise == result.astype(np.float64), 0, size * float(own.eps))
        error = size * max(ulps, float(own.eps)) + float(wide.tiny) * (result == 0)
        if isinstance(op, nn.ElementwiseOp | nn.ScatterOp):
            return error
        finite = [_finite_size(x) for x in operands]
        if isinstance(op, CustomOp):  # its steps are unknown, so assume errors on the scale of its operands
            return error + ulps * max(x.max(initial=0) for x in [size, *finite])
        if isinstance(op, nn.AttentionOp):  # an error in a score is a relative one in its weight
            reach = finite[0].sum(3).max(initial=0) * finite[1].max(initial=0) + sum(
                x.max(initial=0) for x in finite[5:]
            )
            terms = self.evaluate(op, [*operands[:2], finite[2].astype(operands[2].dtype), *operands[3:]])
            largest = finite[2].max(initial=0)
            error = error + ulps * (2 + reach) * (np.nan_to_num(terms) if ulps * reach < 0.1 else largest)
            # Whether an infinite value gives NaN depends on whether its weight underflows.
            return np.where(np.isinf(operands[2]).any() & ~np.isfinite(result), np.inf, error)
        if isinstance(op, nn.SoftmaxOp | nn.NormalizeOp):  # each has a sum along its axes
            axes = [op.axis] if isinstance(op, nn.SoftmaxOp) else op.axes
            ulps *= _drift(math.prod(result.shape[axis] for axis in axes), operands)
            error = np.maximum(error, size * ulps)
        if isinstance(op, nn.SoftmaxOp):
            reach = finite[0].max(op.axis, keepdims=True, initial=1)
            return error + ulps * (reach if op.log else size * np.minimum(reach, 100))
        if isinstance(op, nn.NormalizeOp):
            jittered = operands[0].astype(np.float64) + ulps * finite[0] * self.signs(result)
            error = error + ulps + np.nan_to_num(np.abs(self.evaluate(op, [jittered]) - result.astype(np.float64)))
            if op.center and result.size:  # the mean's own rounding moves all the results the same way
                spread = np.sqrt(operands[0].astype(np.float64).var(op.axes, keepdims=True) + op.epsilon)
                error = error + np.nan_to_num(ulps * finite[0].mean(op.axes, keepdims=True) / spread, posinf=np.inf)
            return np.where((finite[0] ** 2).sum(op.axes, keepdims=True) > wide.max, np.inf, error)
        if kind == "mul":
            extremes = [self.evaluate(op, [bound(np.where(finite[0], finite[0], 1), 1)]) for bound in _BOUNDS]
            count = self.evaluate(op, [np.full(finite[0].shape, 1 + ulps)]) - 1
            return np.where((extremes[0] < wide.tiny) | (extremes[1] > wide.max), np.inf, error + size * count)
        magnitude = np.nan_to_num(self.evaluate(op, finite), posinf=np.inf)
        if isinstance(op, nn.ConvOp) and _may_mix_pixels(op):
            sides = tuple(range(1, result.ndim - 1))
            spread = finite[0].max(sides, keepdims=True, initial=0) @ finite[1].sum(tuple(range(len(sides))))
            spoilt = ~np.isfinite(operands[0].astype(np.float64)).all((*sides, -1), keepdims=True)
            magnitude = np.where(spoilt, np.inf, np.maximum(magnitude, spread))
        if isinstance(op, nn.MatmulOp | nn.ConvOp) and _may_pair_terms(op):
            spoilt = ~np.isfinite(self.evaluate(op, [operands[0].astype(np.float64), np.ones(operands[1].shape)]))
            magnitude = np.where(spoilt, np.inf, magnitude)
        if isinstance(op, nn.FilterOp):  # padding may or may not be multiplied by a weight that is not finite
            sound = np.isfinite(operands[1].astype(np.float64)).all(tuple(range(result.ndim - 1)))
            magnitude = np.where(sound, magnitude, np.inf)
        terms = _terms_of(op, operands, result)
        largest = magnitude**op.p if isinstance(op, nn.PoolOp) and kind == "lp" else magnitude
        largest = largest * terms if kind == "average" else largest  # the sum comes first
        drifted = _drift(terms, operands)
        if isinstance(op, nn.ReduceOp) and result.size:  # each sum may repeat a few terms of its own
            first = operands[0][tuple(slice(None) if axis in op.axes else 0 for axis in range(result.ndim))]
            drifted = max(drifted, _drift(terms, [np.asarray(first)]))
        error = size * float(own.eps) + ulps * drifted * magnitude
        if isinstance(op, nn.PoolOp) and kind == "lp":  # the powers may underflow
            error = error + (terms * float(wide.smallest_subnormal)) ** (1 / op.p)
        return np.where(largest > wide.max, np.inf, error)


def _terms_of(op: nn.NNOp, operands: Sequence[np.ndarray], result: np.ndarray) -> int:
    """The most that one element of a sum has."""
    x = operands[0]
    match op:
        case nn.MatmulOp():
            return x.shape[-1]
        case nn.FilterOp():
            return math.prod(operands[1].shape[:-1])
        case nn.ScanOp():
            return x.shape[op.axis]
        case nn.PoolOp() if op.window is not None and sizes.is_static(op.window):
            return math.prod(sizes.static(op.window))
    return x.size // max(result.size, 1)


def _drift(terms: int, operands: Sequence[np.ndarray]) -> float:
    """Equal terms round the same way, so their errors add up in full. MARGIN covers some of that."""
    return float(drift(terms + (terms * min(map(_commonest_share, operands)) / MARGIN) ** 2))


def _commonest_share(array: np.ndarray) -> float:
    """Of the elements that are not zero."""
    counts = np.unique(array[array != 0].astype(np.float64), return_counts=True)[1]
    return counts.max(initial=0) / max(counts.sum(), 1)


def _finite_size(array: np.ndarray) -> np.ndarray:
    """The magnitudes in float64, with 0 for NaN and infinities."""
    return np.nan_to_num(np.abs(array.astype(np.float64)), posinf=0)


def _working_type(dtype: dtypes.DType) -> dtypes.DType:
    return dtype if dtype == dtypes.F64 else dtypes.F32


def _may_mix_pixels(op: nn.ConvOp) -> bool:
    """Whether Winograd may be used, which spreads the rounding error and NaNs of a pixel to its neighbours."""
    *window, inputs, _ = nn.shape_of(op.weights)
    is_wide = sizes.at_most(FEWEST_TRANSFORMED_CHANNELS, inputs) and any(taps != 1 for taps in window)
    is_marked = op.strategy in WINOGRAD_TILED
    return {*op.strides, op.groups} == {1} and (is_wide or is_marked or window == [3, 3])


def _may_pair_terms(op: nn.MatmulOp | nn.ConvOp) -> bool:
    """Whether Winograd's inner product may be used, in which an infinite activation gives NaN."""
    return not not_inner_product(op) and inner_product_pays(op, Machine().rates._replace(has_spare_adders=True))


def _arrays(outputs: Sequence[Any]) -> Iterator[np.ndarray]:
    for output in outputs:
        yield from output if isinstance(output, list) else [] if output is None else [output]


def _form(output: Any) -> Any:
    if isinstance(output, list):
        return [_form(item) for item in output]
    return None if output is None else (output.dtype, output.shape)


def _distance(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """0 where both are the same NaN or infinity, and infinite where only one is, or where integers differ."""
    if not dtypes.is_float(want.dtype):
        return np.where(got == want, 0, np.inf)
    a, b = got.astype(np.float64), want.astype(np.float64)
    same = (a == b) | ((a != a) & (b != b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _allowance(want: np.ndarray) -> Any:
    """The error that is always accepted as rounding."""
    if not dtypes.is_float(want.dtype) or want.dtype in dtypes.STORAGE_ONLY:
        return 0.0
    info = ml_dtypes.finfo(want.dtype)
    return _finite_size(want) * float(info.eps) * (1 if want.itemsize < 4 else 16) + float(info.tiny)


@dataclass(frozen=True)
class Difference:
    position: int  # of the output
    want: Any
    got: Any
    detail: str


class NothingCompared(Exception):
    """The module faults on all the inputs that were tried."""


class CannotJudge(NothingCompared):
    """Results differ, but rounding decides a size or whether the module faults, so nothing bounds its effect."""


def first_difference(module: ModuleOp, inputs: Inputs, want: Sequence[Any], got: Sequence[Any]) -> Difference | None:
    """The first mismatch that rounding cannot explain. `want` is the interpreter's result. It may raise CannotJudge."""
    if len(got) != len(want):
        position = min(len(got), len(want))
        return Difference(position, [*want, None][position], [*got, None][position], "the number of outputs differs")
    disturbed: list[list[Any]] = []
    regrouped: list[list[Any]] = []
    faults, is_in_doubt = 0, False
    for position, (have, right) in enumerate(zip(got, want)):
        # More perturbed runs only widen the bound, and one or two are enough for plain rounding.
        while detail := _mismatch(have, right, *([run[position] for run in runs] for runs in (disturbed, regrouped))):
            if faults > MOST_FAULTS or any(_form(run[position]) != _form(right) for run in disturbed):
                is_in_doubt = True
                break
            if len(regrouped) == REGROUPED_RUNS:
                return Difference(position, right, have, detail)
            runs = disturbed if len(disturbed) < DISTURBED_RUNS else regrouped
            try:
                runs.append(run_interpreted(module, inputs, _Disturbed(len(runs) + faults, runs is regrouped)))
            except RunError:
                if runs is disturbed:  # what is under test did not fault, so only such runs say how far it may be off
                    faults += 1
                else:
                    runs.append(list(want))
    if is_in_doubt:
        raise CannotJudge(None)
    return None


@np.errstate(all="ignore")
def _mismatch(got: Any, want: Any, variants: Sequence[Any], regrouped: Sequence[Any]) -> str | None:
    """`regrouped` variants excuse only small changes: a jump in them comes from a tie that is really exact."""
    if _form(got) != _form(want):
        return "its type or its shape differs"
    variants, regrouped = ([run for run in runs if _form(run) == _form(want)] for runs in (variants, regrouped))
    for have, right, *others in zip(*(_arrays([output]) for output in (got, want, *variants, *regrouped))):
        allowed = _allowance(right)
        for number, other in enumerate(others):
            moved = _distance(other, right)
            if number >= len(variants):
                moved = np.where(moved < JUMP, moved, 0)
            if dtypes.is_float(right.dtype):  # rounding has left it no digit, and near a pole it can then be anything
                moved = np.where(moved > np.maximum(_finite_size(right), 1), np.inf, moved)
            allowed = np.maximum(allowed, MARGIN * moved)
        if (wrong := _distance(have, right) > allowed).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            share = f"{wrong.sum()} of {wrong.size} elements differ"
            return f"{have[at]!s} in place of {right[at]!s} at {list(at)} ({share})"
    return None
