"""Prints the coefficients in `passes/kernels/approximations.py`."""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]


def fit(function: Function, low: float, high: float, terms: int, weight: Function = np.ones_like) -> tuple[float, ...]:
    """Least squares, reweighted by the error until that is level (Lawson's algorithm)."""
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    powers, wanted = np.vander(x, terms, increasing=True) * weight(x)[:, None], function(x) * weight(x)
    emphasis, found = np.ones_like(x), np.zeros(terms)
    for _ in range(300):
        found = np.linalg.lstsq(powers * np.sqrt(emphasis)[:, None], wanted * np.sqrt(emphasis))[0]
        emphasis *= np.abs(powers @ found - wanted)
        emphasis /= emphasis.mean()
    return tuple(float(str(value)) for value in found.astype(np.float32))


def main() -> None:
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    print("_EXP =", fit(lambda x: (np.expm1(x) - x) / x**2, -0.3467, 0.3467, 4, lambda x: x**2 / np.exp(x)))
    print("_EXPM1 =", fit(lambda x: (np.expm1(x) - x) / x**2, -0.3467, 0.3467, 5, np.abs))
    print("_SINE =", fit(lambda s: (np.sin(s**0.5) / s**0.5 - 1) / s, 0, (np.pi / 2) ** 2, 4, lambda s: s))
    print("_LOG =", fit(lambda x: (np.log1p(x) - x + x**2 / 2) / x**3, -0.2929, 0.4143, 7, np.square))
    print("_TANH =", fit(lambda s: (np.tanh(s**0.5) / s**0.5 - 1) / s, 0, 0.625**2, 5, lambda s: s))
    print("_ERF_NEAR =", fit(lambda s: erf(s**0.5) / s**0.5, 0, 0.25**2, 4))
    print("_ERF_FAR =", fit(lambda x: np.log(erfc(x)) / x, 0.25, 4, 8, lambda x: x * erfc(x) / erf(x)))


if __name__ == "__main__":
    main()
