"""IR as text, with its large weights in a file beside it."""

import re
from contextlib import nullcontext, suppress
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Attribute, Operation
from xdsl.parser import GenericParser, Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from ..dialects import make_context
from ..dialects.attributes import Array, Param, array_store
from ..dialects.program import IR_VERSION, VERSION_KEY
from ..dialects.source_lines import SOURCE_KEY, SourceLine
from ..errors import ModelError
from ..system.files import replacing
from .weights import read_weights, weights_beside, write_weights


class _Lexer(MLIRLexer):
    """xDSL's lexer takes exponential time on an unclosed string, and reads non-ASCII strings as bytes."""

    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        token = super()._lex_string_literal(start_pos)
        if token.kind is MLIRTokenKind.BYTES_LIT and isinstance(token.span, StringLiteral):
            with suppress(UnicodeDecodeError):
                token.span.bytes_contents.decode()
                return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token


class _Parser(Parser):
    def __init__(self, context: Context, text: str, label: str) -> None:
        super().__init__(context, "", label)
        GenericParser.__init__(self, ParserState(_Lexer(Input(text, label))))  # `Parser` takes no lexer

    def parse_operation(self) -> Operation:
        start = self.pos
        vars(op := super().parse_operation())[SOURCE_KEY] = SourceLine(self.lexer.input, start)
        return op


class TidyPrinter(Printer):
    """Leaves out `loc(unknown)`, and the space that xDSL prints before it."""

    _owes_space = False

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if self._owes_space:
            super().print_string(" ")
        self._owes_space = self.print_debuginfo and text == " "
        if not self._owes_space:
            super().print_string(text, indent=indent)

    def print_attribute(self, attribute: Attribute) -> None:
        if self._owes_space and isinstance(attribute, UnknownLoc):
            self._owes_space = False
        else:
            super().print_attribute(attribute)


def module_text(module: Operation, generic: bool = False, locations: bool = False, weights: bool = False) -> str:
    stream = StringIO()
    with array_store(None) if weights else nullcontext():
        TidyPrinter(stream, print_generic_format=generic, print_debuginfo=locations).print_op(module)
    return stream.getvalue() + "\n"


def write_module(module: ModuleOp, path: Path, generic: bool = False) -> None:
    """Prints locations too, for error messages. The weights are written first, so the text never lacks them."""
    arrays: dict[str, Array] = {}
    with array_store(arrays):
        text = module_text(module, generic, locations=True)
    with replacing(path) as file:
        if arrays and (path.is_file() or not path.exists()):
            write_weights(weights_beside(path), arrays)
        file.write(text.encode())


def read_module(data: bytes, label: str, context: Context | None = None, weights: Path | None = None) -> ModuleOp:
    """Parses, and does not verify. With no weights file, the arrays are those that this process has printed."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(f"{label} begins like IR, but is not UTF-8 text") from None
    with array_store(read_weights(weights)) if weights else nullcontext():
        try:
            module = _Parser(context or make_context(), text, label).parse_module()
        except ParseError as error:
            where = SourceLine(Input(text, label), error.span.start)
            raise ModelError(f"{where}: {error.msg}\n{where.shown}") from None
        except Exception as error:  # xDSL builds ops as it parses, and lets through whatever that raises
            raise ModelError(f"{label} is not valid IR: {error or type(error).__name__}") from error
    version = module.attributes.get(VERSION_KEY, Param(IR_VERSION))
    if version == Param(1):
        from .ir_upgrade import upgrade_from_version_1

        with suppress(VerifyException):  # IR that is not valid stays as it is, for the caller to report
            module.verify()
            upgrade_from_version_1(module)
        module.attributes[VERSION_KEY] = Param(IR_VERSION)
    elif version != Param(IR_VERSION):
        raise ModelError(
            f"{label} is in another version of the IR than this lowerdeck's, which is {IR_VERSION}",
            "write it again from the model, or use the lowerdeck that wrote it",
        )
    return module
