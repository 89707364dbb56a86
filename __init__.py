"""lowerdeck compiles ONNX and TFLite models to native code and OpenCL kernels."""

from .support.errors import LowerdeckError
