"""A model as a module: its main function, its named inputs and outputs, and the rules that span ops."""

from collections.abc import Sequence
from dataclasses import astuple
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..errors import ModelError
from ..machines import Target, stored_target
from ..symbolic import sizes
from ..tensors.interface import STATE_FORMS, Form, Port, Quantization
from . import syntax
from .attributes import Param, ShapedType, TensorType
from .base import Op, mentioned_symbols, shapes_of
from .naming import name_after

IR_VERSION = 2
VERSION_KEY = "lowerdeck.version"
TARGET_KEY = "lowerdeck.target"
OPTIONAL_KEY = "lowerdeck.optional"  # the inputs that the file lets be absent, and that this module takes as present
DEFAULTS_KEY = "lowerdeck.defaults"  # the name, type and shape of each input that this module takes as its initializer
# On `main`: pairs of a cache whose old rows a call may overwrite, and a symbol for the first of those rows.
OVERWRITES_KEY = "overwrites"


def build_module(body: Block, results: Sequence[SSAValue], inputs: Sequence[Port], outputs: Sequence[Port]) -> ModuleOp:
    """Closes `body`, whose arguments are the model's inputs, as the function `main`."""
    body.add_op(ReturnOp(*results))
    for argument, port in zip(body.args, [port for port in inputs if port.form != "absent"]):
        argument.name_hint = None  # a rearranged copy may have given it its own
        name_after(argument, port.name)
    main = FuncOp("main", (body.arg_types, [result.type for result in results]), Region(body))
    set_ports(main, "inputs", inputs)
    set_ports(main, "outputs", outputs)
    return ModuleOp([main], {VERSION_KEY: Param(IR_VERSION)})


def target_of(module: ModuleOp) -> Target:
    stored = module.attributes.get(TARGET_KEY)
    return stored_target(*stored.data) if isinstance(stored, Param) else stored_target()


def main_function(module: ModuleOp) -> FuncOp:
    """The function `main`, or the only function."""
    functions = [op for op in module.ops if isinstance(op, FuncOp)]
    functions = [function for function in functions if function.sym_name.data == "main"] or functions
    if len(functions) != 1 or len(functions[0].body.blocks) != 1:
        raise ModelError("the module has no main function", "give it one function, or name one of them @main")
    return functions[0]


def returned(main: FuncOp) -> ReturnOp:
    last = main.body.block.last_op
    assert isinstance(last, ReturnOp)
    return last


def set_ports(main: FuncOp, side: str, ports: Sequence[Port]) -> None:
    rows = [port.name if port == Port(port.name) else astuple(port) for port in ports]
    main.attributes[side] = Param(syntax.normalized(rows))


def ports(main: FuncOp, side: str) -> list[Port]:
    """The "inputs" or the "outputs". Hand-written IR may leave them out, and gets numbered names."""
    rows = main.attributes.get(side)
    if not isinstance(rows, Param):
        return numbered_ports(side.removesuffix("s"), main.args if side == "inputs" else returned(main).operands)
    return [
        Port(row) if isinstance(row, str) else Port(row[0], row[1], Quantization(*row[2]) if row[2] else None)
        for row in rows.data
    ]


def value_names(main: FuncOp, side: str) -> list[str]:
    """A name for each argument or result. The second tensor of a sequence and the result of a state get a suffix."""
    present = [port for port in ports(main, side) if port.form != "absent"]
    is_packed = len(present) != len(main.args if side == "inputs" else returned(main).operands)
    taken, names = {port.name for port in ports(main, "inputs") if side == "outputs"}, []
    for port in present:
        names.append(f"{port.name}.next" if port.form in STATE_FORMS and port.name in taken else port.name)
        names += [f"{port.name}.table"] * (is_packed and port.form == "sequence")
    return names


def numbered_ports(stem: str, values: Sequence[SSAValue]) -> list[Port]:
    return [Port(f"{stem}{position}", _form_of(value.type)) for position, value in enumerate(values)]


def _form_of(kind: Attribute) -> Form:
    return "sequence" if isinstance(kind, ShapedType) and not isinstance(kind, TensorType) else "tensor"


def input_symbols(main: FuncOp) -> list[str]:
    """The open sizes of the inputs, in order of first appearance."""
    names = (sizes.symbol_name(size) for shape in shapes_of(main.args) for size in shape)
    return list(dict.fromkeys(name for name in names if name))


def all_symbols(root: Operation) -> set[str]:
    return {name for op in root.walk() for name in mentioned_symbols(op)}


class OutOfScope(VerifyException):
    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(message)
        self.op = op


def check_block(block: Block, values: set[SSAValue], symbols: set[str]) -> None:
    """Given what is defined around it."""
    values = values | set(block.args)
    for op in block.ops:
        if not values.issuperset(op.operands):
            raise OutOfScope(op, "it uses a value before its definition")
        symbols.update(op.defined_symbols() if isinstance(op, Op) else ())
        inside = symbols.union(op.local_symbols()) if isinstance(op, Op) and op.local_symbols() else symbols
        if unknown := mentioned_symbols(op) - inside:
            raise OutOfScope(op, f"it uses the size '{min(unknown)}', which nothing before it defines")
        for region in op.regions:
            for inner in region.blocks:
                check_block(inner, values, set(inside))
        values.update(op.results)


def check_scopes(main: FuncOp) -> None:
    """Values and symbols are defined before they are used, which xDSL's `verify` does not check."""
    if any(isinstance(size, sizes.Expr) and not sizes.symbol_name(size) for s in shapes_of(main.args) for size in s):
        raise VerifyException("an input's size must be a number or a bare symbol")
    check_block(main.body.block, set(), set(input_symbols(main)))


def states(main: FuncOp) -> list[tuple[int, int, Port]]:
    """For each state, its position among the arguments and among the results."""

    def positions(side: str, count: int) -> list[tuple[int, Port]]:
        present = [port for port in ports(main, side) if port.form != "absent"]
        widths = [1 + (port.form == "sequence" and count != len(present)) for port in present]
        return [(at, port) for at, port in zip(accumulate(widths, initial=0), present) if port.form in STATE_FORMS]

    sides = positions("inputs", len(main.args)), positions("outputs", len(returned(main).operands))
    return [(argument, result, port) for (argument, port), (result, _) in zip(*sides)]


def caches(main: FuncOp) -> dict[int, SSAValue]:
    """The arguments whose memory is also a result's, by that result's position."""
    return {result: main.args[argument] for argument, result, port in states(main) if port.form == "cache"}
