"""Chooses how a map runs on a CPU: what fills the vectors, the register tile, and the order of the tiles.

The figures are cycles on a core with two vector units. They only have to rank the choices.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...dialects import loop
from ...support import dtypes, sizes
from ...support.indices import Axes
from ...support.sizes import Expr, Size
from ...support.targets import Cpu
from .survey import Access, Survey, cost_of, estimate

_POINTERS = 8  # rows that can each have an address in a register
_LATENCY = 4  # of a multiply-add
_L2_BYTES_PER_CYCLE = 24
_DIVISION = 4  # by an open size, as far as the vector units do not hide it
_FEW_TOKENS = 32  # stands for a short batch or sequence, which is often a power of two
_FOLD = 8  # combining the lanes of a vector


@dataclass(frozen=True)
class Plan:
    cycles: float  # for one point of the map
    lane_axis: tuple[Expr, Size] | None = None  # if there is none, the innermost loops of the body fill the vectors
    lanes: int = 1
    row_axes: Axes = ()  # taken as one axis
    rows: int = 1
    is_stencil: bool = False  # neighbouring rows read the same elements
    clamps_rows: bool = False  # past the end of an open axis, a tile repeats its last row, so each has its own address
    # With this, one panel of weights is used for that many rows before the next is. Else rows are outermost.
    row_block: int | None = None


def plan_for(survey: Survey, cpu: Cpu, panel_lanes: int | None = None) -> Plan:
    """A product takes `panel_lanes` if it can."""
    width = cpu.vector_bytes // survey.element_bytes
    axes = [axis for axis in survey.kernel.axes if str(axis[0]) not in survey.control and not survey.has_data_control]
    options = [Plan(_cycles_across(survey, axis, width), axis) for axis in reversed(axes)]
    plan = min([*options, Plan(_cycles_within(survey, width))], key=lambda option: option.cycles)
    if plan.lane_axis is None:
        return _tile_dot_products(survey, plan, cpu)
    if survey.reduction is not None and survey.is_repeatable:
        return _tile_reduction(survey, plan, cpu, width, panel_lanes)
    return _tile_plain(survey, plan, width)


def _filled(extent: Size, width: int) -> float:
    """How many lanes of a vector do useful work."""
    count = max(estimate(extent), 1)
    return count / math.ceil(count / width) * (1 if isinstance(extent, int) else 0.9)


def _access_cycles(access: Access, variable: Expr, lanes: float, others: Axes = ()) -> float:
    step = access.stride(variable)
    if step in (0, 1) or (access.constant is not None and access.is_reduced and not access.looked_up):
        return 0.5 + 0.25 * access.is_write
    if any(access.stride(other) == 1 for other, _ in others) and step is not None:
        return 3 + access.is_write  # transposed in registers
    if isinstance(step, int) and abs(step) <= 4 and not access.is_write:
        return abs(step) + 0.5
    return lanes * (1.5 if step is None else 1) * (1.5 if access.is_write else 1)


def _cycles_across(survey: Survey, axis: tuple[Expr, Size], width: int) -> float:
    # An open size that is not the innermost is likely to be a batch of one.
    lanes = _filled(axis[1], width) if isinstance(axis[1], int) or axis == survey.kernel.axes[-1] else 1
    can_transpose = survey.is_repeatable and not any(op.regions for op in survey.ops)
    others = tuple(other for other in survey.kernel.axes if other != axis and can_transpose)
    cycles = 0.0
    for access in survey.accesses:
        each = 0.5 if access.is_private else _access_cycles(access, axis[0], lanes, others)
        shared = access.is_reduced and not all(access.varies_with(variable) for variable, _ in survey.kernel.axes)
        cycles += estimate(survey.trips(access.op)) * each * (0.3 if shared and each == 0.5 else 1)
    cycles += sum(estimate(survey.trips(op)) * cost_of(op) / 2 for op in survey.ops if cost_of(op))
    narrow = [access.dtype.itemsize for access in survey.accesses if access.is_reduced and access.constant is not None]
    terms_at_once = 4 / min(4, *narrow) if narrow and survey.reduction is not None else 1  # in a dot product
    return (cycles + 0.25) / lanes / terms_at_once


def _cycles_within(survey: Survey, width: int) -> float:
    accesses, cycles = {access.op: access for access in survey.accesses}, 0.25
    for op in survey.ops:
        nest = op.parent_op()
        axis = nest.axes[-1] if isinstance(nest, loop.NestOp) and survey.is_innermost(nest) else None
        lanes = _filled(survey.most(axis[1]), width) if axis else 1
        each = cost_of(op) / 2 + _FOLD * (isinstance(op, loop.ReduceOp) and survey.is_innermost(op))
        if isinstance(op, loop.AccessOp):
            each = _access_cycles(accesses[op], axis[0], lanes) if axis else 0.5 + 0.25 * accesses[op].is_write
        if each:
            cycles += estimate(survey.trips(op)) * each / lanes
    return cycles


def _lane_choices(extent: Size, width: int, most: int) -> list[int]:
    """Whole vectors, or all of a short axis."""
    counts = [vectors * width for vectors in range(1, most + 1)]
    return sorted({max(1, min(count, extent)) for count in counts}) if isinstance(extent, int) else counts


def _tile_dot_products(survey: Survey, plan: Plan, cpu: Cpu) -> Plan:
    """With too few results in a row to fill a vector, several rows share each vector of weights."""
    inner = [access for access in survey.accesses if access.is_reduced]
    if survey.reduction is None or not survey.is_repeatable or survey.control & survey.ranges.extents.keys():
        return plan
    for shared in reversed(inner if len(inner) == 2 else []):
        for axis in reversed(survey.kernel.axes):
            if not shared.varies_with(axis[0]) and estimate(axis[1], 1) > 1:
                return replace(
                    plan, row_axes=(axis,), rows=min(estimate(axis[1], 1), cpu.registers // 4), clamps_rows=True
                )
    return plan


def _tile_plain(survey: Survey, plan: Plan, width: int) -> Plan:
    assert plan.lane_axis is not None
    variable, extent = plan.lane_axis
    crossing = [access for access in survey.accesses if access.stride(variable) not in (0, 1, None)]
    if survey.is_repeatable and not any(op.regions for op in survey.ops):
        for axis in survey.kernel.axes:
            if isinstance(axis[1], int) and any(access.stride(axis[0]) == 1 for access in crossing):
                lanes = _lane_choices(extent, width, 1)[0]
                return replace(plan, lanes=lanes, row_axes=(axis,), rows=min(axis[1], max(8, min(width, 16))))
    weight = sum(cost_of(op) for op in survey.ops) + len(survey.accesses)
    most = 1 if crossing or survey.has_locals or weight > 40 else 2 if weight > 8 else 4
    covered = lambda lanes: math.ceil(estimate(extent) / lanes) * (math.ceil(lanes / width) + 0.3)
    return replace(plan, lanes=min(_lane_choices(extent, width, most), key=covered))


def _tile_reduction(survey: Survey, plan: Plan, cpu: Cpu, width: int, panel_lanes: int | None) -> Plan:
    assert plan.lane_axis is not None and survey.reduction is not None
    variable, extent = plan.lane_axis
    inner = [access for access in survey.accesses if access.is_reduced]
    vectors = [access for access in inner if access.varies_with(variable)]
    others = tuple(axis for axis in survey.kernel.axes if axis[0] != variable and str(axis[0]) not in survey.control)
    if len(vectors) == 1 and len(inner) == 2:
        row_axes = tuple(axis for axis in others if not vectors[0].varies_with(axis[0]))
        scalar = next(access for access in inner if access is not vectors[0])
        return _tile_product(survey, replace(plan, row_axes=row_axes), cpu, width, scalar, vectors[0], panel_lanes)
    terms = estimate(survey.reduction.trips)
    if not others or terms > 128 or any(access.stride(variable) not in (0, 1) for access in inner):
        return _tile_plain(survey, plan, width)
    count = estimate(others[-1][1])
    most = 8 if cpu.registers > 16 else 6 if len(inner) > 1 else 4
    rows = min(range(1, min(most, max(count, 1)) + 1), key=lambda rows: math.ceil(count / rows) * (rows + 1.5))
    # An open side is often a multiple of 7 or 8, and seven rows and a single one serve both.
    rows = rows if isinstance(others[-1][1], int) else min(most, 7)
    lanes = _lane_choices(extent, width, 2 if rows <= 2 else 1)[-1]
    return replace(plan, lanes=lanes, row_axes=others[-1:], rows=rows, is_stencil=True)


def counts_tokens(length: Size) -> bool:
    """Whether that many rows are just an open batch or sequence. Unlike a picture's pixels, those are often few."""
    return not isinstance(length, int) and length == sizes.product(map(sizes.symbol, sizes.symbols_of(length)))


def _row_tiles(length: Size, rows: int) -> float:
    count = max(estimate(length), 1)
    if isinstance(length, int):
        return math.ceil(count / rows)
    if counts_tokens(length):
        return math.ceil(_FEW_TOKENS / rows) * count / _FEW_TOKENS
    return (count + (rows - 1) / 2) / rows


def _tile_product(
    survey: Survey, plan: Plan, cpu: Cpu, width: int, scalar: Access, vector: Access, panel_lanes: int | None
) -> Plan:
    assert plan.lane_axis is not None and survey.reduction is not None
    extent, terms = plan.lane_axis[1], max(estimate(survey.reduction.trips), 1)
    columns, term_bytes = max(estimate(extent), 1), vector.dtype.itemsize
    steps = terms * min(term_bytes, 4) / 4
    epilogue = sum(cost_of(op) + isinstance(op, loop.AccessOp) for op in survey.kernel.body.ops) / 2
    spare = 1 + (dtypes.is_integer(vector.dtype) and cpu.byte_dot is None)
    whole_rows = estimate(sizes.product(size for _, size in plan.row_axes))
    best: tuple[float, Plan] | None = None
    for axes in dict.fromkeys((plan.row_axes[-1:], plan.row_axes)):
        length = sizes.product(size for _, size in axes)
        count = max(estimate(length), 1)
        step = scalar.stride(axes[0][0]) if len(axes) == 1 else None
        regular = isinstance(step, int) and step * scalar.dtype.itemsize % 1024 != 0
        # Taking a few rows one by one would fetch large weights for each.
        is_large = vector.constant is not None and vector.constant.nbytes > cpu.l1_bytes
        clamps = not isinstance(length, int) and (len(axes) > 1 or is_large)
        addressing = 3 * (clamps or len(axes) > 1) + _DIVISION * sum(not isinstance(size, int) for _, size in axes[1:])
        choices = _lane_choices(extent, width, 8 if count < 3 or panel_lanes else 6)
        for lanes in [panel_lanes] if panel_lanes in choices else choices:
            vectors, panel = math.ceil(lanes / width), terms * lanes * term_bytes
            streaming = vectors * cpu.vector_bytes / _L2_BYTES_PER_CYCLE * (3 if panel > 0.7 * cpu.l2_bytes else 1)
            for rows in range(1, min(count, 14 if regular and not clamps else _POINTERS) + 1):
                if rows * vectors + (vectors if rows > 1 else 1) + spare > cpu.registers:
                    break
                cycle = max(rows * vectors / 2, (rows + vectors) / 1.7, _LATENCY, streaming) + (rows + vectors) / 30
                tiles = whole_rows / count * _row_tiles(length, rows) * math.ceil(columns / lanes)
                cycles = tiles * (steps * cycle + rows * (vectors * epilogue + addressing) + 12)
                if best is None or cycles < best[0]:
                    best = cycles, replace(plan, lanes=lanes, row_axes=axes, rows=rows, clamps_rows=clamps)
    assert best is not None
    tiled = replace(best[1], cycles=best[0] / max(whole_rows * columns, 1))
    weights = terms * columns * term_bytes
    row_step = scalar.stride(plan.row_axes[-1][0]) if plan.row_axes else 0
    row_bytes = min(terms, max(estimate(terms if row_step in (None, 0) else row_step), 1)) * scalar.dtype.itemsize
    streamed = weights if vector.constant is None else vector.constant.nbytes
    if streamed > 0.4 * cpu.l2_bytes or weights > max(cpu.l1_bytes, whole_rows * row_bytes):
        return replace(tiled, row_block=max(4 * tiled.rows, int(0.45 * cpu.l2_bytes) // row_bytes))
    return tiled
