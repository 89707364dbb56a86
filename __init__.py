"""lowerdeck compiles ONNX and TFLite models to native code for CPUs and GPUs."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, LowerdeckError, ModelError, RunError, UnsupportedError
from .runtime import Model
from .runtime.saving import load
from .tensors.interface import Quantization, TensorInfo

if TYPE_CHECKING:
    from . import loops, rewriting, testing
    from .api import compile, export_onnx, import_model
    from .session import InferenceSession

__version__ = "0.1.0"
__all__ = [
    "InferenceSession",
    "InputError",
    "LowerdeckError",
    "Model",
    "ModelError",
    "Quantization",
    "RunError",
    "TensorInfo",
    "UnsupportedError",
    "compile",
    "export_onnx",
    "import_model",
    "load",
    "loops",
    "rewriting",
    "testing",
]


def __getattr__(name: str) -> Any:
    """The compiler loads on first use, so that a program which only runs models never imports xDSL."""
    if name in ("compile", "export_onnx", "import_model"):
        return getattr(_import_module(".api", __name__), name)
    if name == "InferenceSession":
        return _import_module(".session", __name__).InferenceSession
    if name in ("loops", "rewriting", "testing"):
        return _import_module(f".{name}", __name__)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
