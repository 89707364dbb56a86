"""How far one result is from another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.binding import show_type
from ...tensors import dtypes

# Tolerances are relative to the reference's largest magnitude. Floats under 32 bits get NARROW_TOLERANCE.
TOLERANCES = {dtypes.F64: 1e-6, dtypes.F32: 1e-3, dtypes.F16: 2e-2}
NARROW_TOLERANCE = 5e-2
NOISE = 1e-6  # an error that is always allowed in floats up to 32 bits: a few roundings of a number near 1


@dataclass(frozen=True)
class Difference:
    ok: bool
    description: str
    error: float | None = 0.0  # the largest error, or None if the values are not comparable
    relative_error: float | None = 0.0


def compare(got: Any, want: Any, tolerance: float | None = None) -> Difference:
    """Integers must be equal, but those of 8 or 16 bits, which are usually quantised, may be one step apart."""
    got, want = (np.asarray(value) if isinstance(value, np.generic) else value for value in (got, want))
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        items = [compare(a, b, tolerance) for a, b in zip(got, want)]
        return max(items, key=lambda item: (not item.ok, item.error or 0), default=Difference(True, "identical"))
    if _kind(got) != _kind(want):
        return Difference(False, f"it is {_kind(got)}, and should be {_kind(want)}", None, None)
    if not isinstance(got, np.ndarray) or not isinstance(want, np.ndarray):
        return Difference(True, "both are absent")
    is_float = want.dtype in dtypes.NAMES and dtypes.is_float(want.dtype)
    with np.errstate(all="ignore"):
        a, b = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
        same = (a == b) | (np.isnan(a) & np.isnan(b)) if is_float else (got == want).ravel()
        errors = np.where(same, 0, np.maximum(np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf), 1 - is_float))
    if same.all():
        return Difference(True, "identical")
    scale = float(np.abs(b[np.isfinite(b)]).max(initial=0)) or 1.0
    if tolerance is not None:
        limit = scale * tolerance
    elif is_float:
        limit = max(scale * TOLERANCES.get(want.dtype, NARROW_TOLERANCE), NOISE * (want.itemsize <= 4))
    else:
        limit = int(want.dtype.kind in "iu" and want.itemsize <= 2)
    worst = int(errors.argmax())
    error, beyond = float(errors[worst]), int(np.count_nonzero(errors > limit))
    text = f"largest error {error:.3g} ({error / scale:.1e} of the largest value)"
    if beyond:
        where = [int(index) for index in np.unravel_index(worst, want.shape)]
        values = f"{got.ravel()[worst]!s} instead of {want.ravel()[worst]!s}"
        text += f"; {beyond} of {want.size} values are off by more than {limit:.3g}; at {where}, {values}"
    return Difference(not beyond, text, error, error / scale)


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "absent" if value is None else show_type(value.dtype, value.shape)
