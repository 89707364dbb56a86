"""Reads FlatBuffers tables by the names of their fields.

The `tflite` package's generated classes do this too, but they are several times slower, and using any of them imports
all 180 modules of the package.
"""

from __future__ import annotations

import importlib.util
import struct
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# Each table's fields in the order of their slots, which the schema never changes.
_FIELDS = {
    "Model": "version operator_codes subgraphs description buffers metadata_buffer metadata signature_defs",
    "OperatorCode": "deprecated_builtin_code custom_code version builtin_code",
    "Buffer": "data offset size",
    "SubGraph": "tensors inputs outputs operators",
    "Operator": """opcode_index inputs outputs builtin_options_type builtin_options custom_options
        custom_options_format mutating_variable_inputs intermediates large_custom_options_offset
        large_custom_options_size builtin_options_2_type builtin_options_2""",
    "Tensor": """shape type buffer name quantization is_variable sparsity shape_signature has_rank variant_tensors
        external_buffer""",
    "QuantizationParameters": "min max scale zero_point details_type details quantized_dimension",
    "BlockwiseQuantization": "scales zero_points block_size",
    "SparsityParameters": "traversal_order block_map dim_metadata",
    "DimensionMetadata": "format dense_size array_segments_type array_segments array_indices_type array_indices",
    "SparseIndexVector": "values",
    "SignatureDef": "inputs outputs signature_key deprecated_tag subgraph_index",
    "TensorMap": "name tensor_index",
    "Options": "first",  # any table of builtin options, whose fields `generated_module` knows
}
_SLOTS = {kind: {name: slot for slot, name in enumerate(names.split())} for kind, names in _FIELDS.items()}
_MOST_SLOTS = 64


class Table:
    """Types are `struct`'s format characters. An absent field is 0, empty or None.

    An offset that leaves the data raises `struct.error` or `ValueError`.
    """

    def __init__(self, data: bytes, position: int, kind: str) -> None:
        self.data, self.position, self._slots = data, position, _SLOTS[kind]
        vtable = position - struct.unpack_from("<i", data, position)[0]
        if vtable < 0:
            raise ValueError("the vtable is before the start of the data")
        count = struct.unpack_from("<H", data, vtable)[0] // 2 - 2  # after its own size and the table's
        self.offsets: tuple[int, ...] = struct.unpack_from(f"<{min(count, _MOST_SLOTS)}H", data, vtable + 4)

    @staticmethod
    def root(data: bytes, kind: str) -> Table:
        return Table(data, _follow(data, 0), kind)

    def has(self, field: str) -> bool:
        return bool(self._address(field))

    def scalar(self, field: str, code: str) -> int:
        return struct.unpack_from(f"<{code}", self.data, at)[0] if (at := self._address(field)) else 0

    def numbers(self, field: str, code: str = "i") -> tuple[Any, ...]:
        start, count = self._vector(field)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def array(self, field: str, code: str = "B") -> np.ndarray:
        """A view of the data, not a copy."""
        start, count = self._vector(field)
        return np.frombuffer(self.data, f"<{code}", count, start)

    def text(self, field: str) -> str:
        start, count = self._vector(field)
        return self.data[start : start + count].decode(errors="replace")

    def table(self, field: str, kind: str) -> Table | None:
        return Table(self.data, _follow(self.data, at), kind) if (at := self._address(field)) else None

    def tables(self, field: str, kind: str) -> list[Table]:
        start, _ = self._vector(field)
        offsets = self.numbers(field, "I")
        return [Table(self.data, start + 4 * index + offset, kind) for index, offset in enumerate(offsets)]

    def _address(self, field: str) -> int:
        slot = self._slots[field]
        return self.position + self.offsets[slot] if slot < len(self.offsets) and self.offsets[slot] else 0

    def _vector(self, field: str) -> tuple[int, int]:
        """Where its elements start, and their number."""
        if not (at := self._address(field)):
            return 0, 0
        start = _follow(self.data, at)
        return start + 4, struct.unpack_from("<I", self.data, start)[0]


def _follow(data: bytes, position: int) -> int:
    return position + struct.unpack_from("<I", data, position)[0]


@cache
def generated_module(name: str) -> ModuleType:
    """One module of the `tflite` package, such as an enum or a table of options, loaded without the others."""
    package: Any = importlib.util.find_spec("tflite")
    spec: Any = importlib.util.spec_from_file_location(f"tflite.{name}", Path(package.origin).with_name(f"{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
