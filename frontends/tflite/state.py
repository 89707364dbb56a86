"""What a streaming model keeps between calls, as extra inputs and outputs of the main function."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Block

from ...dialects.nn import Value
from ...errors import UnsupportedError
from ...symbolic import sizes
from ...system.records import record
from ...tensors import dtypes


@dataclass(frozen=True)
class Resource:
    """The handle of a resource variable. It exists only when compiling."""

    container: str
    name: str


Item = Value | Resource


class Slot(NamedTuple):
    name: str
    initial: Value
    argument: Value
    on_entry: Value


@record
class State:
    """A variable's key is its `Resource`, or the `Tensor` that the file marks as variable."""

    body: Block
    values: dict[Hashable, Value] = field(default_factory=dict)
    slots: dict[Hashable, Slot] = field(default_factory=dict)
    initializers: set[int] = field(default_factory=set)  # the subgraphs that have run once

    def keep(self, key: Hashable, name: str, initial: Value) -> None:
        if not sizes.is_static(initial.shape):
            raise UnsupportedError(f"the variable '{name}' has no fixed shape")
        argument = initial.graph.wrap(self.body.insert_arg(initial.type, len(self.body.args)))
        self.values[key] = _toggled(argument, initial)
        self.slots[key] = Slot(name, initial, argument, self.values[key])

    def outputs(self) -> list[tuple[str, Value]]:
        """The name and the stored form of each variable that the call changes."""
        outputs = []
        for key, slot in self.slots.items():
            last, initial = self.values[key], slot.initial
            if last is slot.on_entry:
                continue
            differ = any(isinstance(have, int) and have != want for have, want in zip(last.shape, initial.shape))
            if differ or (last.dtype, last.rank) != (initial.dtype, initial.rank):
                raise UnsupportedError(f"the variable '{slot.name}' changes its type or its shape between calls")
            for have, want in zip(last.shape, initial.shape):
                last.graph.require(have, want, "a variable cannot change a size from {1} to {0}", equal=True)
            outputs.append((slot.name, _toggled(last.reshape(initial.shape), initial)))
        return outputs

    def drop_unchanged(self) -> None:
        """Removes variables that are never written from the state. Their uses get the initial value."""
        for key, slot in self.slots.items():
            if self.values[key] is slot.on_entry:
                slot.on_entry.ssa.replace_all_uses_with(slot.initial.ssa)
                slot.argument.ssa.replace_all_uses_with(slot.initial.ssa)  # the remaining uses are dead XOR ops
                self.body.erase_arg(slot.argument.ssa)  # pyright: ignore[reportArgumentType]


def _toggled(value: Value, initial: Value) -> Value:
    """XORs with the initial value. The runtime's state starts as zeros, which must decode to that value."""
    if initial.array is not None and not initial.array.tobytes().strip(b"\0"):
        return value
    bits = dtypes.unsigned_like(value.dtype) if dtypes.is_float(value.dtype) else value.dtype
    return (value.bitcast(bits) ^ initial.bitcast(bits)).bitcast(value.dtype)
