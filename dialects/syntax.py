"""The literals that our attributes print, and how they are read back.

Sizes use `//` and `%`, which MLIR's lexer would misread, so a bracketed span is cut out of the source whole and
parsed as a Python expression.
"""

import ast
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.parser import AttrParser, Parser, UnresolvedOperand

from ..symbolic import sizes
from ..tensors import dtypes

T = TypeVar("T")
_OPENING, _CLOSING = "<([{", ">)]}"
_PLAIN = frozenset({int, float, bool, str, type(None), sizes.Expr})


def normalized(value: Any) -> Any:
    """A parameter in its one form: tuples for lists, and Python's own numbers for numpy's."""
    if type(value) in _PLAIN or (type(value) is tuple and _PLAIN.issuperset(map(type, value))):
        return value
    if isinstance(value, tuple | list | range | np.ndarray):
        return tuple([normalized(item) for item in value])
    return value.item() if isinstance(value, np.generic) else value


def show(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(show(item) for item in value)}]"
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, np.dtype):
        return f'dtype("{dtypes.NAMES[value]}")'
    return repr(value)


def short_float(value: np.float32) -> float:
    """The number with the fewest digits that gives this float32 again, even when it is read as a float64 first."""
    short = float(np.format_float_scientific(value))  # unlike `str`, it ignores numpy's print options
    return short if np.float32(short) == value else float(value)


def literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(None | int() | float() | str() as value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return tuple(literal(item) for item in items)
        case ast.UnaryOp(ast.USub(), ast.Constant(float(value))):
            return -value
        case ast.Call(ast.Name("float"), [ast.Constant(str(text))]):
            return float(text)
        case ast.Call(ast.Name("dtype"), [ast.Constant(str(name))]):
            return read_dtype(name)
    return sizes.from_syntax(node)


def read_literal(text: str) -> Any:
    return literal(ast.parse(text.strip(), mode="eval").body)


def read_keywords(text: str) -> dict[str, Any]:
    """`a=1, b=[2, 3]`."""
    match ast.parse(f"f({text})", mode="eval").body:
        case ast.Call(ast.Name("f"), [], keywords):
            return {str(keyword.arg): literal(keyword.value) for keyword in keywords}
    raise ValueError("expected name=value pairs")


def read_dtype(name: str) -> dtypes.DType:
    if name not in dtypes.BY_NAME:
        raise ValueError(f"unknown element type '{name}'")
    return dtypes.BY_NAME[name]


def next_is(parser: AttrParser, bracket: str) -> bool:
    return parser.lexer.input.content.startswith(bracket, parser.pos)


def defined_value(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Our syntax does not repeat an operand's type, so the value must be defined before its use."""
    if (values := parser.ssa_values.get(operand.operand_name)) is None:
        parser.raise_error("SSA value used before assignment", operand.span)
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} has no result {operand.index}", operand.span)
    return values[operand.index]


def parse_span(parser: AttrParser, bracket: str, read: Callable[[str], T]) -> T:
    """Applies `read` to the text between the bracket that comes next and its partner."""
    if not next_is(parser, bracket):
        parser.raise_error(f"expected '{bracket}'")
    source, start = parser.lexer.input.content, parser.pos
    closing = _CLOSING[_OPENING.index(bracket)]
    position, depth, quoted = start, 0, False
    while position < len(source):
        character = source[position]
        if quoted and character == "\\":
            position += 1
        elif character == '"':
            quoted = not quoted
        elif not quoted:
            depth += (character == bracket) - (character == closing)
        position += 1
        if not depth:
            try:
                value = read(source[start + 1 : position - 1])
            except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError) as error:
                parser.raise_error(error.msg if isinstance(error, SyntaxError) else str(error))
            # The opening bracket is the current token. Consuming it reads the next one from the lexer's position.
            parser.lexer.pos = position
            parser.parse_characters(bracket)
            return value
    parser.raise_error(f"'{bracket}' is never closed")
