"""Element types: numpy dtypes inside the compiler, MLIR's names in text."""

from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BF16 = np.dtype(ml_dtypes.bfloat16)

_NATIVE = {"i1": BOOL, "i8": I8, "i16": I16, "i32": I32, "i64": I64, "ui8": U8, "ui16": U16, "ui32": U32}
_NATIVE |= {"ui64": U64, "f16": F16, "bf16": BF16, "f32": F32, "f64": F64}
_PACKED = {
    "f8E4M3FN": "float8_e4m3fn",
    "f8E4M3FNUZ": "float8_e4m3fnuz",
    "f8E5M2": "float8_e5m2",
    "f8E5M2FNUZ": "float8_e5m2fnuz",
    "f8E8M0FNU": "float8_e8m0fnu",
    "f6E2M3FN": "float6_e2m3fn",
    "f6E3M2FN": "float6_e3m2fn",
    "f4E2M1FN": "float4_e2m1fn",
    "i4": "int4",
    "ui4": "uint4",
    "i2": "int2",
    "ui2": "uint2",
}

BY_NAME: dict[str, DType] = _NATIVE | {name: np.dtype(getattr(ml_dtypes, kind)) for name, kind in _PACKED.items()}
NAMES: dict[DType, str] = {dtype: name for name, dtype in BY_NAME.items()}

# One element to a byte, as in ml_dtypes. Kernels only move and bitcast them: `legalize` spells out their casts.
STORAGE_ONLY = frozenset(BY_NAME[name] for name in _PACKED)
# Kernels move, cast and bitcast them, but compute in float32.
HALVES = frozenset({F16, BF16})


def is_float(dtype: DType) -> bool:
    return "f" in NAMES[dtype]


def is_integer(dtype: DType) -> bool:
    return dtype != BOOL and not is_float(dtype)


def is_signed(dtype: DType) -> bool:
    return is_integer(dtype) and NAMES[dtype][0] == "i"


def unsigned_like(dtype: DType) -> DType:
    return np.dtype(f"uint{8 * dtype.itemsize}")


def extremes(dtype: DType) -> tuple[float, float]:
    """The values that lose every `max` and every `min`."""
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        return -np.inf, np.inf
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)
