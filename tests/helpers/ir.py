"""Modules from short pieces of text."""

import io

from lowerdeck.dialects import make_context
from xdsl.parser import Parser
from xdsl.printer import Printer


def parsed(text):
    return Parser(make_context(), text).parse_module()


def printed(module, generic=False):
    Printer(stream := io.StringIO(), print_generic_format=generic).print_op(module)
    return stream.getvalue()


def function(arguments, body, result=None, before="", attributes=""):
    """`main`, with arguments by name and type. With a `result` type, it returns `%y`."""
    listed = ", ".join(f"%{name}: !nn.tensor<{kind}>" for name, kind in arguments.items())
    gives, ends = (f" -> !nn.tensor<{result}>", f" %y : !nn.tensor<{result}>") if result else ("", "")
    main = f"func.func @main({listed}){gives} {{\n{body}\nfunc.return{ends}\n}}"
    return parsed(f"builtin.module attributes {{{attributes}}} {{\n{before}\n{main}\n}}")


def in_map(body, axes="i0 < 4", result="4xf32", initial=""):
    """A map that gives `%y`, and whose body writes `%out`."""
    return f"%y = loop.map {initial} ({axes}) : tensor<{result}> {{\n^bb0(%out: !nn.tensor<{result}>):\n{body}\n}}"
