"""Element-wise exponentials, logarithms and trigonometry, which compiled code approximates.

%y = nn.exp %x : tensor<2x3xf32>
"""

import math

import numpy as np

from .elementwise import UnaryOp
from .op import nn_op


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@nn_op
class ExpOp(UnaryOp):
    """e to the power x."""

    name = "nn.exp"
    FUNCTION = staticmethod(np.exp)


@nn_op
class Expm1Op(UnaryOp):
    """exp(x) - 1, accurate near zero."""

    name = "nn.expm1"
    FUNCTION = staticmethod(np.expm1)


@nn_op
class LogOp(UnaryOp):
    """The natural logarithm."""

    name = "nn.log"
    FUNCTION = staticmethod(np.log)


@nn_op
class Log1pOp(UnaryOp):
    """log(1 + x), accurate near zero."""

    name = "nn.log1p"
    FUNCTION = staticmethod(np.log1p)


@nn_op
class ErfOp(UnaryOp):
    """The error function."""

    name = "nn.erf"
    FUNCTION = staticmethod(_erf)


@nn_op
class SigmoidOp(UnaryOp):
    """1 / (1 + exp(-x))."""

    name = "nn.sigmoid"
    FUNCTION = staticmethod(_sigmoid)


@nn_op
class SinOp(UnaryOp):
    """The sine."""

    name = "nn.sin"
    FUNCTION = staticmethod(np.sin)


@nn_op
class SinhOp(UnaryOp):
    """The hyperbolic sine."""

    name = "nn.sinh"
    FUNCTION = staticmethod(np.sinh)


@nn_op
class AsinOp(UnaryOp):
    """The inverse sine."""

    name = "nn.asin"
    FUNCTION = staticmethod(np.arcsin)


@nn_op
class AsinhOp(UnaryOp):
    """The inverse hyperbolic sine."""

    name = "nn.asinh"
    FUNCTION = staticmethod(np.arcsinh)


@nn_op
class CosOp(UnaryOp):
    """The cosine."""

    name = "nn.cos"
    FUNCTION = staticmethod(np.cos)


@nn_op
class CoshOp(UnaryOp):
    """The hyperbolic cosine."""

    name = "nn.cosh"
    FUNCTION = staticmethod(np.cosh)


@nn_op
class AcosOp(UnaryOp):
    """The inverse cosine."""

    name = "nn.acos"
    FUNCTION = staticmethod(np.arccos)


@nn_op
class AcoshOp(UnaryOp):
    """The inverse hyperbolic cosine."""

    name = "nn.acosh"
    FUNCTION = staticmethod(np.arccosh)


@nn_op
class TanOp(UnaryOp):
    """The tangent."""

    name = "nn.tan"
    FUNCTION = staticmethod(np.tan)


@nn_op
class TanhOp(UnaryOp):
    """The hyperbolic tangent."""

    name = "nn.tanh"
    FUNCTION = staticmethod(np.tanh)


@nn_op
class AtanOp(UnaryOp):
    """The inverse tangent."""

    name = "nn.atan"
    FUNCTION = staticmethod(np.arctan)


@nn_op
class AtanhOp(UnaryOp):
    """The inverse hyperbolic tangent."""

    name = "nn.atanh"
    FUNCTION = staticmethod(np.arctanh)
