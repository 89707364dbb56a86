"""The C header of a compiled model: `header.h`, filled in with the model's tensors and faults."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from string import Template
from typing import NamedTuple

from ...dialects.nn.constants import SIZE_LIMIT
from ...errors import node_fault
from ...runtime.binding import show_type
from ...runtime.native import CONTEXT_BYTES, FIRST_SIZE, NO_MEMORY, Fault, NativeProgram, Operand
from ...runtime.signature import Signature, Slot, operands_of
from ...system.memory import ALIGNMENT
from ...system.threads import MAX_THREADS
from ...tensors import dtypes
from ...tensors.dtypes import DType
from ...tensors.interface import STATE_FORMS
from .open_state import OpenState

_LONGEST_NAME, _LONGEST_QUOTE = 48, 200
_DIGITS = 20  # of an int64, with its sign


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST_NAME].rstrip("_")


def _escaped(text: str) -> str:
    """Safe in a string and in a comment: no quote, line break, trigraph, `/*` or `*/` is left."""
    plain = "".join(
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", lambda found: f"\\{ord(found[0]):03o}", plain)


def _shortened(name: str) -> str:
    """Without the characters that the implementation gives a meaning."""
    return re.sub("[\0-\2]", "\ufffd", name[:_LONGEST_QUOTE])


def _c_type(dtype: DType) -> str:
    if dtype in (dtypes.F32, dtypes.F64):
        return "float" if dtype == dtypes.F32 else "double"
    return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def _rounded(count: int) -> int:
    return -(-count // ALIGNMENT) * ALIGNMENT


class _Tensor(NamedTuple):
    position: int  # among the native function's buffers
    operand: Operand
    slot: Slot
    is_table: bool  # the second tensor of a sequence

    @property
    def count(self) -> int:
        return math.prod(size for size in self.operand.shape if isinstance(size, int))

    @property
    def description(self) -> str:
        slot, dtype = self.slot, self.operand.dtype
        text = f"'{_shortened(slot.name)}': {show_type(dtype, self.operand.shape)}"
        if slot.form == "sequence":
            rows = "a row for each item, with the offset of its first element and then its shape"
            text += f", {rows}" if self.is_table else ", the items of a sequence, flattened and joined"
        if dtype == dtypes.BOOL:
            text += ", each 0 or 1"
        elif dtype in dtypes.HALVES | dtypes.STORAGE_ONLY:
            text += ", as the bits of each element"
        if (scaling := slot.quantization) and len(scaling.scales) == 1:
            text += f", real = {scaling.scales[0]:.9g} * (stored - {scaling.zero_points[0]})"
        elif scaling:
            text += f", along axis {scaling.axis} the scales are {list(scaling.scales)}"
            text += f" and the zero points {list(scaling.zero_points)}"
        return _escaped(text)


def _tensors(slots: Sequence[Slot], operands: Sequence[Operand], first: int) -> Iterator[_Tensor]:
    owners = [(slot, part == 1) for slot in slots for part in range(operands_of(slot))]
    return (
        _Tensor(at, operand, *owner) for at, (operand, owner) in enumerate(zip(operands, owners, strict=True), first)
    )


class _Interface:
    """The lines that differ from one model to the next."""

    def __init__(self, name: str, signature: Signature, program: NativeProgram) -> None:
        self.name, self.macro = name, name.upper()
        self.input_fields, self.output_fields, self.counts, self.before, self.after = ([] for _ in range(5))
        self.taken: set[str] = set()
        self.size_count, self.state_bytes = FIRST_SIZE, 0
        inputs = list(_tensors(signature.inputs, program.inputs, 0))
        outputs = list(_tensors(signature.outputs, program.outputs, len(program.inputs)))
        given = {size for tensor in inputs if tensor.slot.form not in STATE_FORMS for size in tensor.operand.shape}
        slots = {symbol: slot for slot, symbol in enumerate(program.symbols, FIRST_SIZE)}
        self.open = OpenState(name, slots, bool(program.caches))
        self.dims = {symbol: self._add_size(symbol) for symbol in program.symbols if symbol in given}
        self.size_count += len(program.symbols)
        states = iter([tensor for tensor in inputs if tensor.slot.form in STATE_FORMS])
        for tensor in (tensor for tensor in inputs if tensor.slot.form not in STATE_FORMS):
            self._add_input(tensor)
        for tensor in outputs:
            self._add_state(next(states), tensor) if tensor.slot.form in STATE_FORMS else self._add_output(tensor)
        for symbol, at in self.open.dims.items():
            if symbol in given:
                message = f"{self.dims[symbol].removeprefix('inputs->')} is not that of the state: reset it first"
                self._refuse(f"model->has_run && model->dims[{at}] != {self.dims[symbol]}", message)
            else:
                self.before.append(f"sizes[{self.open.symbols[symbol]}] = model->has_run ? model->dims[{at}] : 0;")
        self.before += self.open.before
        self.after += [*self.open.after, *self.open.commit, "model->has_run = 1;"] if self.open.rooms else []

    def _field(self, kind: str, name: str) -> str:
        """The kind keeps it from being a keyword or a macro."""
        stem = field = f"{kind}_{identifier(name) or 'tensor'}"
        number = 1
        while field.upper() in self.taken:
            field = f"{stem}_{(number := number + 1)}"
        self.taken.add(field.upper())
        return field

    def _refuse(self, condition: str, message: str) -> None:
        failure = f'{self.name}_fail_(model, {self.macro}_BAD_ARGUMENT, "{message}", sizes)'
        self.before += [f"if ({condition})", f"    return {failure};"]

    def _add_size(self, symbol: str) -> str:
        value = f"inputs->{(field := self._field('dim', symbol))}"
        self.input_fields.append(f"int64_t {field}; /* the open size {_escaped(symbol)} */")
        self._refuse(f"{value} < 0 || {value} > INT64_C({SIZE_LIMIT})", f"{field} is out of range")
        self.before.append(f"sizes[{self.open.symbols[symbol]}] = {value};")
        return value

    def _add_buffer(self, tensor: _Tensor, side: str, field: str) -> None:
        if tensor.operand.is_fixed:
            self.counts.append(f"#define {self.macro}_{field.upper()}_COUNT {tensor.count}")
        if tensor.count:
            filled = [self.dims[size] for size in dict.fromkeys(tensor.operand.shape) if isinstance(size, str)]
            self._refuse(" && ".join([f"!{side}->{field}", *filled]), f"{field} is null")
        self.before.append(f"buffers[{tensor.position}] = {side}->{field};")

    def _add_input(self, tensor: _Tensor) -> None:
        field = self._field("table" if tensor.is_table else "in", tensor.slot.name)
        self.input_fields.append(f"const {_c_type(tensor.operand.dtype)} *{field}; /* {tensor.description} */")
        self._add_buffer(tensor, "inputs", field)

    def _add_output(self, tensor: _Tensor) -> None:
        field = self._field("out", tensor.slot.name + "_table" * tensor.is_table)
        kind, rank = _c_type(tensor.operand.dtype), len(tensor.operand.shape)
        if tensor.operand.is_fixed:
            self.output_fields.append(f"{kind} *{field}; /* {tensor.description}; set by the caller */")
            return self._add_buffer(tensor, "outputs", field)
        shape = f"shape{field.removeprefix('out')}"
        self.output_fields += [
            f"const {kind} *{field}; /* {tensor.description}; set by a run */",
            f"int64_t {shape}[{rank}];",
        ]
        self.after.append(f"outputs->{field} = (const {kind} *)buffers[{tensor.position}];")
        self.after.append(f"memcpy(outputs->{shape}, sizes + {self.size_count}, sizeof outputs->{shape});")
        self.size_count += rank

    def _add_state(self, old: _Tensor, new: _Tensor) -> None:
        positions, is_cache = (old.position, new.position), old.slot.form == "cache"
        if is_cache or not (old.operand.is_fixed and new.operand.is_fixed):
            self.open.add(old.operand, new.operand, positions, self.size_count, is_cache)
            self.size_count += 0 if new.operand.is_fixed else len(new.operand.shape)
            return
        for side, position in enumerate(positions):
            self.before.append(f"buffers[{position}] = model->state[{side}] + {self.state_bytes};")
        self.state_bytes += _rounded(old.count * old.operand.dtype.itemsize)


def _fault_text(fault: Fault) -> str:
    return node_fault(_shortened(fault.node), _shortened(fault.message), "\1", "\2").message


def _indented(lines: Sequence[str], depth: int = 1) -> str:
    return "\n".join("    " * depth + line for line in lines)


def header_text(name: str, signature: Signature, program: NativeProgram, facts: Mapping[str, object]) -> str:
    """`name` begins every identifier. `facts` are the template's other values, which are about the object."""
    parts, macro, texts = _Interface(name, signature, program), name.upper(), list(map(_fault_text, program.faults))
    longest = max(len(text.encode(errors="replace")) + _DIGITS * len(re.findall("[\1\2]", text)) for text in texts)
    message_bytes = _rounded(max(longest, 3 * _LONGEST_NAME if parts.open.rooms else 2 * _LONGEST_NAME) + 1)
    handle_bytes = message_bytes + ALIGNMENT + _rounded(parts.open.handle_bytes)
    own_bytes, context_bytes = handle_bytes + 2 * parts.state_bytes, CONTEXT_BYTES + _rounded(program.arena_bytes)
    statuses = [f"{macro}_{'NO_MEMORY' if fault.message == NO_MEMORY else 'FAULT'}" for fault in program.faults]
    return Template(resources.files(str(__package__)).joinpath("header.h").read_text("utf-8")).substitute(
        {key: _escaped(str(value)) for key, value in facts.items()} | parts.open.template_values(),
        p=name,
        P=macro,
        cpu=program.cpu.name,
        triple=program.cpu.triple,
        features=program.cpu.features.replace("+", "").replace(",", " "),
        max_threads=MAX_THREADS,
        arena_note=f"The least that {name}_create_in takes. "
        + (
            "Sizes that are open need more: a run that lacks it gives NO_MEMORY."
            if program.heap_bytes is None or parts.open.rooms
            else "It is enough for every run."
        ),
        arena_bytes=ALIGNMENT + own_bytes + context_bytes + (program.heap_bytes or 0),
        is_enough=int(program.heap_bytes is not None and not parts.open.rooms),
        counts="\n".join(["/* The elements of each tensor of fixed shape. */", *parts.counts]) if parts.counts else "",
        input_fields=_indented(parts.input_fields or ["char unused;"]),
        output_fields=_indented(parts.output_fields or ["char unused;"]),
        reset_note="Clears the state that one run leaves for the next."
        if parts.state_bytes or parts.open.rooms
        else "This model has no state to clear.",
        message_bytes=message_bytes,
        handle_bytes=handle_bytes,
        state_bytes=parts.state_bytes,
        own_bytes=own_bytes,
        context_bytes=context_bytes,
        faults=_indented([f'{{{status}, "{_escaped(text)}"}},' for status, text in zip(statuses, texts)], 2),
        buffer_count=len(program.inputs) + len(program.outputs) or 1,
        size_count=parts.size_count,
        before=_indented(parts.before),
        after=_indented(parts.after),
    )
