"""Arrays to test with, and whole sets of inputs for a module."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import program
from ..dialects.attributes import Param
from ..passes.interface import signature_of
from ..symbolic import sizes
from ..tensors import dtypes
from ..tensors.dtypes import BOOL, DType
from ..tensors.interface import STATE_FORMS

Inputs = dict[str, Any]
Range = tuple[Any, Any]  # floats, or integers for whole numbers

# From the easiest to read to the hardest to get right.
STYLES = ("counting", "halves", "random", "special")
# An attribute of the main function: for some inputs, the name and the lowest and highest value that make sense.
RANGES_KEY = "testing.ranges"
OPEN_SIZES = (2, 3, 1, 5, 0, 4, 8, 17)


def _special(dtype: DType) -> list[Any]:
    if dtypes.is_float(dtype):
        return [0.0, -0.0, math.nan, math.inf, -math.inf, 1.0, -1.0, 0.5, -2.5, 1e-3, 100.0, -100.0, 300.5, -7e4]
    low, high = dtypes.extremes(dtype)
    return [0, 1, max(low, -1), low, high, low + 1, high - 1, high // 2 + 1]


def make_array(dtype: DType, shape: Sequence[int], style: str, seed: int, within: Range | None = None) -> np.ndarray:
    random, count = np.random.default_rng([seed, *shape]), math.prod(shape)
    if dtype == BOOL:
        return (np.arange(count) % 2 == seed % 2 if style == "counting" else random.random(count) < 0.5).reshape(shape)
    if within is not None:
        low, high = within
        drawn = random.uniform(low, high, count) if isinstance(low, float) else random.integers(low, high + 1, count)
        if style == "special" and not isinstance(low, float):  # a proof about a range is most often wrong at its ends
            drawn = np.where(random.random(count) < 0.5, random.choice([low, high], count), drawn)
        return drawn.astype(dtype).reshape(shape)
    if style == "counting":
        values = (np.arange(count) + seed) % 61 + 1
    elif dtypes.is_float(dtype):
        values = random.integers(-8, 9, count) / 2 if style == "halves" else random.standard_normal(count)
    else:
        low, high = map(int, dtypes.extremes(dtype))
        reach = 4 if style == "halves" else 1 << 15
        values = random.integers(max(low, -reach), min(high, reach) + 1, count)
    with np.errstate(all="ignore"):
        array = values.astype(np.float32 if dtypes.is_float(dtype) and dtype.itemsize < 4 else values.dtype)
        array = array.astype(dtype)
        if style == "special" and count:
            # Special values are kept rare, so that a sum over the tensor is not always NaN.
            places = random.integers(0, count, random.integers(1, 2 + min(count // 2, 12)))
            wide = np.float32 if dtypes.is_float(dtype) else np.int64 if ml_dtypes.iinfo(dtype).min else np.uint64
            array[places] = random.choice(np.array(_special(dtype), wide), len(places)).astype(dtype)
    return array.reshape(shape)


def make_inputs(module: ModuleOp, style: str, seed: int, open_sizes: Sequence[int]) -> Inputs:
    """The module's open sizes take the values of `open_sizes` in turn."""
    main = program.main_function(module)
    symbols = {name: open_sizes[i % len(open_sizes)] for i, name in enumerate(program.input_symbols(main))}
    declared = main.attributes.get(RANGES_KEY)
    ranges = {name: (low, high) for name, low, high in declared.data} if isinstance(declared, Param) else {}
    inputs: Inputs = {}
    for position, slot in enumerate(signature_of(module).inputs):
        if slot.form in (*STATE_FORMS, "absent") or slot.dtype is None or slot.shape is None:
            continue
        within = ranges.get(slot.name)
        if within is not None:
            low, high = sizes.substitute(within, dict.fromkeys(sizes.symbols_of(within), 1) | symbols)
            within = (low, max(low, high))
        items = []
        for item in range(open_sizes[-1] % 4 if slot.form == "sequence" else 1):
            varying = open_sizes[item % len(open_sizes)]
            shape = [size if isinstance(size, int) else symbols.get(size or "", varying) for size in slot.shape]
            items.append(make_array(slot.dtype, shape, style, seed + position + item, within))
        inputs[slot.name] = items if slot.form == "sequence" else items[0]
    return inputs


def trial_inputs(module: ModuleOp, count: int, seed: int = 0) -> Iterator[Inputs]:
    """Every style in turn, with plain sizes first and then empty, single and odd ones."""
    random = np.random.default_rng(seed)
    for trial in range(count):
        open_sizes = OPEN_SIZES[:3] if trial == 0 else random.choice(OPEN_SIZES, 4).tolist()
        yield make_inputs(module, STYLES[trial % len(STYLES)], seed + trial, open_sizes)
