"""Random integer formulas, each built twice: as a size expression, and by brute force over a grid of values."""

import operator

import numpy as np
from lowerdeck.symbolic import sizes

OPERATORS = {
    "+": (operator.add, np.add),
    "-": (operator.sub, np.subtract),
    "*": (operator.mul, np.multiply),
    "//": (sizes.floordiv, np.floor_divide),
    "%": (sizes.mod, np.mod),
    "min": (sizes.minimum, np.minimum),
    "max": (sizes.maximum, np.maximum),
}


def grid(**extents):
    """Every combination of values, as flat arrays by name."""
    return dict(zip(extents, np.indices(tuple(extents.values())).reshape(len(extents), -1)))


def formula(chance, values, depth, divisors):
    """The expression and its values. Its divisors are numbers, or drawn from `divisors` and made positive."""
    if depth == 0 or chance.random() < 0.1:
        if chance.random() < 0.25:
            number = chance.choice([-7, -2, -1, 0, 1, 2, 3, 4, 5, 6, 8, 12])
            return number, number
        name, scale = chance.choice(sorted(values)), chance.choice([1, 1, 1, 2, 3, 4, 6])
        return sizes.symbol(name) * scale, values[name] * scale
    kind = chance.choice(["+", "+", "+", "-", "*", "//", "//", "%", "%", "min", "max"])
    left = formula(chance, values, depth - 1, divisors)
    if kind in ("//", "%") and chance.random() < 0.75:
        right = (chance.choice([1, 2, 2, 3, 4, 4, 6, 8, 12, -2, -3]),) * 2
    elif kind in ("//", "%"):
        name, extra = chance.choice(divisors), chance.choice([1, 1, 2])
        right = sizes.symbol(name) + extra, values[name] + extra
    else:
        right = formula(chance, values, min(depth - 1, 1) if kind == "*" else depth - 1, divisors)
    symbolic, numeric = OPERATORS[kind]
    return symbolic(left[0], right[0]), numeric(left[1], right[1])


def python_value(size, values):
    """By Python's own reading of the printed expression."""
    return eval(str(size), {"min": np.minimum, "max": np.maximum}, dict(values))
