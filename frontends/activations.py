"""Activation functions of floats, as formulas that fuse into their neighbours."""

import math

from ..dialects import nn
from ..dialects.nn import Value


def leaky_relu(x: Value, alpha: float | Value) -> Value:
    return x.graph.select(x < 0, x * alpha, x)


def elu(x: Value, alpha: float) -> Value:
    below = x.apply(nn.Expm1Op)
    return x.graph.select(x < 0, below if alpha == 1 else below * alpha, x)


def thresholded_relu(x: Value, alpha: float) -> Value:
    return x.graph.select(x > alpha, x, 0)


def hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return (x * alpha + beta).clip(0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


def softplus(x: Value) -> Value:
    return x.maximum(0) + (-abs(x)).apply(nn.ExpOp).apply(nn.Log1pOp)


def softsign(x: Value) -> Value:
    return x / (abs(x) + 1)


def swish(x: Value, alpha: float) -> Value:
    return x * (x if alpha == 1 else x * alpha).apply(nn.SigmoidOp)


def gelu(x: Value, approximate: bool) -> Value:
    if approximate:
        slope = math.sqrt(2 / math.pi)
        return x * 0.5 * ((x * (x * x * (0.044715 * slope) + slope)).apply(nn.TanhOp) + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply(nn.ErfOp) + 1)
