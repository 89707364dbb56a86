"""Roughly how many instructions an element-wise function takes."""

_INSTRUCTIONS = {"mul_high": 4, "div": 4, "sqrt": 6, "mod": 30, "rem": 30, "pow": 40}
_INSTRUCTIONS |= {"exp": 14, "expm1": 18, "sigmoid": 18, "tanh": 18, "erf": 20, "log": 22, "log1p": 32}
_INSTRUCTIONS |= dict.fromkeys(["sin", "cos", "tan", "atan", "atan2", "asin", "acos"], 60)


def instructions_for(function: str) -> int:
    return _INSTRUCTIONS.get(function, 1)
