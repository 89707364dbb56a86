"""What a module takes and gives, in any phase."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..dialects import metadata, program
from ..dialects.attributes import Param, ShapedType, SizedAttr
from ..dialects.base import Op
from ..errors import InputError, ModelError
from ..runtime import binding
from ..runtime.signature import Signature, Slot, states_match
from ..symbolic import sizes
from ..tensors import dtypes
from ..tensors.interface import STATE_FORMS
from .running import first_defect

SEQUENCES_KEY = "lowerdeck.sequences"


def signature_of(module: ModuleOp) -> Signature:
    main = program.main_function(module)
    sides = {"inputs": main.function_type.inputs.data, "outputs": main.function_type.outputs.data}
    noted = module.attributes.get(SEQUENCES_KEY)
    shapes = {(side, name): shape for side, name, shape in noted.data} if isinstance(noted, Param) else {}
    slots, packs = [], False
    for side, types in sides.items():
        try:
            ports = program.ports(main, side)
            present = [port for port in ports if port.form != "absent"]
            packed = len(types) != len(present)
            slots.append(tuple(_slots(ports, types, packed, {n: s for (at, n), s in shapes.items() if at == side})))
        except (TypeError, ValueError, IndexError) as error:
            raise ModelError(f"the attribute '{side}' of the main function does not fit its type: {error}") from None
        packs |= packed
    if not states_match(*slots):
        raise ModelError("the state inputs and state outputs of the main function must have the same types")
    optional = module.attributes.get(program.OPTIONAL_KEY)
    may_be_absent = frozenset(optional.data if isinstance(optional, Param) else ())
    return Signature(slots[0], slots[1], packs, may_be_absent, _defaults(module), metadata.read(module).properties)


def _defaults(module: ModuleOp) -> tuple[Slot, ...]:
    noted = module.attributes.get(program.DEFAULTS_KEY)
    try:
        rows = noted.data if isinstance(noted, Param) else ()
        return tuple(Slot(str(name), "tensor", dtypes.BY_NAME[dtype], shape) for name, dtype, shape in rows)
    except (TypeError, ValueError, KeyError):
        raise ModelError(f"each row of {program.DEFAULTS_KEY} needs a name, a type and a shape") from None


def _slots(ports: Sequence[program.Port], types: Sequence[Attribute], packed: bool, noted: dict) -> Iterator[Slot]:
    left = list(types)

    def take() -> ShapedType:
        if not left or not isinstance(kind := left.pop(0), ShapedType):
            raise ValueError("each needs a tensor of the nn dialect")
        return kind

    for port in ports:
        slot = Slot(port.name, port.form, quantization=port.quantization)
        if not isinstance(port.name, str) or port.form not in ("tensor", "sequence", "absent", *STATE_FORMS):
            raise ValueError("each needs a name and a form")
        if port.form != "absent":
            kind = take()
            shape = tuple(size if size is None or isinstance(size, int) else str(size) for size in kind.shape)
            if port.form == "sequence" and packed:
                shape = noted.get(port.name, (None,) * (int(str(take().shape[1])) - 1))
            slot = replace(slot, dtype=kind.dtype, shape=shape)
        yield slot
    if left:
        raise ValueError("some values have no name")


class NoteSequences(ModulePass):
    """Records the element shapes of the sequences among the inputs and outputs, which `legalize` flattens away."""

    name = "note-sequences"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if sum(isinstance(inner, FuncOp) for inner in op.ops) != 1:
            return  # a file of test cases, not a model
        signature = signature_of(op)
        sides = (("inputs", signature.inputs), ("outputs", signature.outputs))
        rows = tuple(
            (side, slot.name, slot.shape) for side, slots in sides for slot in slots if slot.form == "sequence"
        )
        if rows:
            op.attributes[SEQUENCES_KEY] = Param(rows)


def substitute_sizes(op: Operation, values: Mapping[str, sizes.Size]) -> None:
    """In the parameters and the types of the op and of all that it holds."""

    def changed(kind: Attribute) -> Attribute:
        if isinstance(kind, Param):
            return kind if isinstance(kind.data, str | int | None) else Param(sizes.substitute(kind.data, values))
        return kind.with_shape(sizes.substitute(kind.shape, values)) if isinstance(kind, ShapedType) else kind

    for inner in op.walk():
        inner.properties = {name: changed(value) for name, value in inner.properties.items()}
        for name, value in inner.attributes.items():
            if isinstance(value, SizedAttr):
                inner.attributes[name] = value.with_sizes(values)
            elif isinstance(inner, Op):
                inner.attributes[name] = changed(value)
        for value in [*inner.results, *(a for region in inner.regions for b in region.blocks for a in b.args)]:
            if (kind := changed(value.type)) != value.type:
                Rewriter.replace_value_with_new_type(value, kind)


def fix_shapes(op: ModuleOp, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Gives inputs of a module that is already imported the sizes of `shapes=`."""
    slots = {slot.name: slot for slot in signature_of(op).inputs if slot.form == "tensor"}
    symbols: binding.Symbols = {}
    for name, shape in shapes.items():
        if name not in slots:
            raise InputError(f"the model has no input named '{name}'", f"its inputs are {list(slots)}")
        binding.check_shape(slots[name], f"the input '{name}'", shape, symbols)
    main = program.main_function(op)
    substitute_sizes(main, {name: value for name, (value, _) in symbols.items()})
    main.update_function_type()
    if defect := first_defect(op):
        raise InputError(f"the IR cannot take these shapes: {defect}", "give them when the model is imported")
