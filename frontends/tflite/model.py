"""A TFLite file as plain data, with Python's own numbers and every index checked."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...dialects.base import expect
from ...errors import UnsupportedError
from ...system.records import record
from ...tensors import dtypes
from ...tensors.dtypes import DType
from ...tensors.interface import Quantization


@record
class Tensor:
    name: str
    type_name: str  # as in the schema, such as "INT8"
    dtype: DType | None  # None for strings, resources and other non-numeric types
    shape: tuple[int, ...]  # with a placeholder for each open size
    open_axes: tuple[int, ...]
    has_rank: bool  # old files leave this unset, so an empty shape without it may be a scalar or unranked
    quantization: Quantization | None
    data: np.ndarray | None
    is_variable: bool
    obstacle: str | None  # why the tensor is unsupported, if it is
    block_scales: np.ndarray | None  # `data` then has integers

    @property
    def is_complex(self) -> bool:
        return self.type_name == "COMPLEX64"

    @property
    def is_quantized(self) -> bool:
        """TFLite's converter leaves scales on index tensors too, where they mean nothing."""
        return self.quantization is not None and self.dtype in (dtypes.I8, dtypes.U8, dtypes.I16)

    @property
    def scales(self) -> np.ndarray:
        """In float32, like the file's."""
        expect(self.quantization, f"the tensor '{self.name}' has no scale")
        assert self.quantization
        scales = np.array(self.quantization.scales, np.float32)
        expect(np.isfinite(scales).all() and (scales >= 0).all(), f"a scale of '{self.name}' is negative or infinite")
        return scales

    @property
    def scale(self) -> np.float32:
        if len(scales := self.scales) > 1:
            raise UnsupportedError(f"its tensor '{self.name}' has a scale for each channel", "quantise it per tensor")
        return scales[0]

    @property
    def zero_point(self) -> int:
        points = set(self.quantization.zero_points) if self.quantization else {0}
        if len(points) > 1:
            raise UnsupportedError(f"its tensor '{self.name}' has a zero point for each channel")
        (point,), (low, high) = points, self.limits
        expect(low <= point <= high, f"the zero point {point} of '{self.name}' is outside its type")
        return point

    @property
    def limits(self) -> tuple[int, int]:
        expect(self.dtype is not None and dtypes.is_integer(self.dtype), f"'{self.name}' must hold integers")
        info = np.iinfo(self.dtype)  # pyright: ignore[reportArgumentType, reportCallIssue]
        return info.min, info.max


class Operator(NamedTuple):
    kind: str
    is_custom: bool
    inputs: tuple[int, ...]  # -1 is an omitted one
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: dict[str, Any]
    chosen: frozenset[str]  # the options that do not have their default
    custom_options: bytes


class Subgraph(NamedTuple):
    tensors: list[Tensor]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]

    def name_of(self, operator: Operator) -> str:
        """A node has the name of its first output."""
        return (self.tensors[operator.outputs[0]].name if operator.outputs else "") or operator.kind


class Signature(NamedTuple):
    """An entry point, with names of its own for a subgraph's inputs and outputs."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Model(NamedTuple):
    subgraphs: list[Subgraph]
    signatures: list[Signature]
