"""ONNX Runtime's options. Most steer its own machinery, and are only remembered."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from ..errors import InputError, UnsupportedError
from .declarations import NodeArg
from .values import OrtValue

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum("ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2})

# The entries that would change a result unless they are off, each with its way out.
_REFUSED_ENTRIES = {
    "session.set_denormal_as_zero": "leave it out: lowerdeck always computes with denormal numbers",
    "session.model_external_initializers_file_folder_path": "pass the path of a model that has its data beside it",
}


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # the class that ONNX Runtime raises
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0 is one for each core
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    execution_order: Any = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _named_sizes: dict[Any, int] = field(default_factory=dict, init=False, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key in _REFUSED_ENTRIES and value not in ("", "0"):
            raise UnsupportedError(f"the session entry '{key}' is not supported", _REFUSED_ENTRIES[key])
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._named_sizes[name] = _checked_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = _checked_size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        if not isinstance(value, OrtValue):
            raise InputError(f"the initializer '{name}' must be an OrtValue", "use OrtValue.ortvalue_from_numpy")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise InputError(f"there are {len(names)} names for {len(values)} initializers")
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError(
            f"{path} holds operators for ONNX Runtime, which lowerdeck cannot call",
            "write a converter for each: see docs/adding-an-op.md",
        )

    def _overridden(self, arg: NodeArg) -> NodeArg:
        shape = [
            dim if isinstance(dim, int) else self._denoted_sizes.get(meaning.lower(), self._named_sizes.get(dim, dim))
            for dim, meaning in zip(arg.shape, arg.denotations)
        ]
        return replace(arg, shape=shape)


def _checked_size(name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or size < 0:
        raise InputError(f"the size of '{name}' must be a whole number from 0 up, not {size!r}")
    return int(size)


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False  # read as a run starts
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("LoRA adapters are not supported", "feed the adapter's tensors as inputs")
