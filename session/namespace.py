"""The names of `lowerdeck.onnxruntime`."""

import sys
from typing import Any

from ..errors import InputError, LowerdeckError, ModelError, RunError
from .declarations import ModelMetadata, NodeArg
from .inference import InferenceSession
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .providers import get_all_providers, get_available_providers, get_device
from .values import IOBinding, OrtValue

__version__ = "1.32.0"  # the release whose interface this follows: libraries choose their code by it
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

Fail, RuntimeException = LowerdeckError, RunError
InvalidArgument = NoSuchFile = InputError
InvalidGraph = InvalidProtobuf = ModelError


def _no_effect(*arguments: Any, **named: Any) -> None:
    """lowerdeck has no telemetry, no log and no libraries to load."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _no_effect
set_default_logger_severity = set_default_logger_verbosity = _no_effect


def install() -> None:
    """Makes every later `import onnxruntime` give `lowerdeck.onnxruntime`, for packages that you do not edit."""
    ours: Any = sys.modules["lowerdeck.onnxruntime"]
    if sys.modules.get("onnxruntime") not in (None, ours):
        raise InputError("ONNX Runtime is imported already", "call install() before importing what uses it")
    ours.capi = ours.onnxruntime_pybind11_state = ours  # where programs find the exceptions
    for name in ("onnxruntime", "onnxruntime.capi", "onnxruntime.capi.onnxruntime_pybind11_state"):
        sys.modules[name] = ours
