"""What all our ops share: plain-valued parameters, one syntax, and the symbols that they use and define.

    %y = dialect.op %a[index], %b (i < 4) <name=value> : type { region }

Every part is optional, and a parameter that has its default is not printed.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, ClassVar, Self, TypeVar

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import OptionalDef, VariadicDef, irdl_op_definition, prop_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryEffect, Pure
from xdsl.utils.exceptions import VerifyException

from ..symbolic import sizes
from ..symbolic.sizes import Expr, Size
from . import syntax
from .attributes import Param, ShapedType, SizedAttr, TensorType
from .quick_operation import QuickOperation

Axes = tuple[tuple[Expr, Size], ...]  # index variables, each with its extent

_REQUIRED: Any = object()
# Types that our ops print without their dialect's name. The one under "" prints bare.
SHORT_TYPES: dict[str, type[ShapedType]] = {"tensor": TensorType}


def param(default: Any = _REQUIRED) -> Any:
    """Declares a property that reads as its plain Python value."""
    return prop_def(Param, default_value=None if default is _REQUIRED else Param(default))


class Op(QuickOperation):
    PARAMETER_NAMES: ClassVar[tuple[str, ...]] = ()
    DEFAULTS: ClassVar[dict[str, Attribute]] = {}  # of its properties
    HAS_ATTRIBUTES: ClassVar[bool] = True  # of which xDSL has defaults to fill in

    def __post_init__(self) -> None:
        if self.HAS_ATTRIBUTES:
            super().__post_init__()
        elif self.DEFAULTS:
            self.properties = self.DEFAULTS | self.properties

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **parameters: Any,
    ) -> Self:
        """Builds the op as given, with no inference and no check."""
        properties = cls.DEFAULTS.copy()
        for name, value in parameters.items():
            properties[name] = Param(syntax.normalized(value))
        if cls.HAS_ATTRIBUTES:
            return cls.create(operands=operands, result_types=result_types, properties=properties, regions=regions)
        return cls.__new__(cls).assemble(operands, result_types, properties, regions)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.PARAMETER_NAMES}

    def defined_symbols(self) -> Sequence[str]:
        """The symbols that this op brings in, for its own regions and results and for the ops after it."""
        return ()

    def local_symbols(self) -> Sequence[str]:
        """The index variables that exist only inside this op."""
        return [str(variable) for variable, _ in getattr(self, "axes", ())] if self.regions else ()

    def print(self, printer: Printer) -> None:
        shown = self.parameters
        for position, operand in enumerate(self.operands):
            printer.print_string(", " if position else " ")
            printer.print_ssa_value(operand)
            if not position and "index" in shown:
                printer.print_string(syntax.show(shown.pop("index")))
        if self.regions and "axes" in shown:
            printer.print_string(f" ({', '.join(f'{name} < {extent}' for name, extent in shown.pop('axes'))})")
        definitions = self.get_irdl_definition().properties
        pairs = [
            f"{name}={syntax.show(value)}"
            for name, value in shown.items()
            if definitions[name].default_value != self.properties[name]
        ]
        if pairs:
            printer.print_string(f" <{', '.join(pairs)}>")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : " + ", ".join(map(show_type, self.result_types)))
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: list[SSAValue] = []
        parameters: dict[str, Any] = {}
        # With no terminator in the syntax, only the end of the line tells operands from the next op's results.
        before = parser.lexer.input.content[max(0, parser.pos - 200) : parser.pos]
        if before.rstrip(" \t").endswith(cls.name) and (first := parser.parse_optional_unresolved_operand()):
            operands.append(syntax.defined_value(parser, first))
            if syntax.next_is(parser, "["):
                parameters["index"] = syntax.parse_span(parser, "[", lambda text: syntax.read_literal(f"[{text}]"))
            while parser.parse_optional_punctuation(","):
                operands.append(syntax.defined_value(parser, parser.parse_unresolved_operand()))
        if syntax.next_is(parser, "("):
            parameters["axes"] = syntax.parse_span(parser, "(", _read_axes)
        if syntax.next_is(parser, "<"):
            parameters |= syntax.parse_span(parser, "<", syntax.read_keywords)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        types: list[Attribute] = []
        while parser.parse_optional_punctuation("," if types else ":"):
            types.append(parse_type(parser))
        regions = []
        while (region := parser.parse_optional_region()) is not None:
            regions.append(region if region.blocks else Region(Block()))
        op = cls.make(operands, types, regions, **parameters)
        op.attributes.update(attributes.data if attributes else {})
        return op


OpT = TypeVar("OpT", bound=Op)


def op_definition(cls: type[OpT]) -> type[OpT]:
    """`irdl_op_definition`, after which each `param` reads as its plain value."""
    cls = irdl_op_definition(cls)
    definitions = cls.get_irdl_definition().properties
    names = [name for name, definition in definitions.items() if definition.constr.get_bases() == {Param}]
    cls.PARAMETER_NAMES = tuple(names)
    for name in names:
        setattr(cls, name, _plain_property(name))
    _shorten_accessors(cls)
    # Traits add up over base classes, and an op with an effect is not pure.
    if any(isinstance(trait, MemoryEffect) and not isinstance(trait, Pure) for trait in cls.traits):
        cls.traits = traits_def(*(trait for trait in cls.traits if not isinstance(trait, Pure)))
    return cls


def _shorten_accessors(cls: type[Op]) -> None:
    """An operand, result or region that is always at one position needs none of xDSL's general machinery."""
    definition = cls.get_irdl_definition()
    kinds = {"operands": definition.operands, "results": definition.results, "regions": definition.regions}
    for kind, members in kinds.items():
        for position, (name, _) in enumerate(takewhile(lambda pair: not isinstance(pair[1], VariadicDef), members)):
            setattr(cls, name, property(_READERS[kind](position)))
    required = {name: d for name, d in definition.properties.items() if not isinstance(d, OptionalDef)}
    cls.DEFAULTS = {name: d.default_value for name, d in required.items() if d.default_value is not None}
    cls.HAS_ATTRIBUTES = bool(definition.attributes)


_READERS: dict[str, Callable[[int], Callable[[Any], Any]]] = {
    "operands": lambda position: lambda op: list.__getitem__(op.operands, position),
    "results": lambda position: lambda op: tuple.__getitem__(op.results, position),
    "regions": lambda position: lambda op: op.regions[position],
}


class OpList(list[type[Op]]):
    """The ops of one dialect."""

    def define(self, cls: type[OpT]) -> type[OpT]:
        """Decorates a class, as `op_definition` does, and adds it."""
        self.append(defined := op_definition(cls))
        return defined


def _plain_property(name: str) -> property:
    def read(op: Op) -> Any:
        return op.properties[name].data  # pyright: ignore[reportAttributeAccessIssue]

    def write(op: Op, value: Any) -> None:
        op.properties[name] = Param(syntax.normalized(value))

    return property(read, write)


def _read_axes(text: str) -> Axes:
    listing = ast.parse(f"[{text}]", mode="eval").body
    axes = []
    for item in listing.elts if isinstance(listing, ast.List) else [listing]:
        match item:
            case ast.Compare(ast.Name(name), [ast.Lt()], [extent]):
                axes.append((sizes.symbol(name), sizes.from_syntax(extent)))
            case _:
                raise ValueError("an axis is written 'name < extent'")
    return tuple(axes)


def show_type(kind: Attribute) -> str:
    for prefix, cls in SHORT_TYPES.items():
        if isinstance(kind, cls):
            return f"{prefix}<{kind.text()}>" if prefix or kind.shape else kind.text()
    return str(kind)


def parse_type(parser: Parser) -> Attribute:
    for prefix, cls in SHORT_TYPES.items():
        if parser.parse_optional_keyword(prefix) if prefix else syntax.next_is(parser, "<"):
            return cls(cls.parse_parameter(parser))
    if "" in SHORT_TYPES and (name := parser.parse_optional_keyword_in(syntax.dtypes.BY_NAME)):
        return SHORT_TYPES[""].of(syntax.read_dtype(name))
    return parser.parse_type()


def expect(condition: object, message: str) -> None:
    """For shape rules and verifiers."""
    if not condition:
        raise VerifyException(message)


def node_location(name: str) -> NameLoc:
    return NameLoc(StringAttr(name), NoneAttr())


def node_name(op: Operation) -> str:
    """The name of the model's node that the op came from, or ''."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else ""


def shapes_of(values: Iterable[SSAValue]) -> list[Any]:
    return [value.type.shape for value in values if isinstance(value.type, ShapedType)]


def mentioned_symbols(op: Operation) -> frozenset[str]:
    """The symbols in the op's own parameters and types, without its regions' ops."""
    values: list[Any] = [attribute.data for attribute in op.properties.values() if isinstance(attribute, Param)]
    if op.attributes:
        values += [item.mentioned_sizes() for item in op.attributes.values() if isinstance(item, SizedAttr)]
    values += shapes_of(op.results)
    for region in op.regions:
        values += [shapes_of(block.args) for block in region.blocks]
    return sizes.symbols_of(values)
