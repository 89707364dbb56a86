"""What a model file declares, read without converting it: so it also serves models that cannot be imported yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..runtime.signature import Signature, Slot
from .options import ImportOptions


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    inputs: tuple[str, ...]  # with the outer tensors that its subgraphs read
    outputs: tuple[str, ...]
    inner: tuple["Node", ...] = ()  # the nodes of its subgraphs


@dataclass(frozen=True)
class Outline:
    """A model's interface and graph, read without converting it. Unknown parts of a type are None."""

    description: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    optional: frozenset[str]  # the inputs that may be absent
    weights: Mapping[str, Slot]
    nodes: tuple[Node, ...]  # in an order in which they can run
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names that inputs go by
    defaults: tuple[Slot, ...] = ()  # the inputs that have initializers, which `inputs` leaves out
    metadata: tuple[tuple[str, str], ...] = ()

    def signature(self, options: ImportOptions) -> Signature:
        shapes = {self.aliases.get(name, name): shape for name, shape in options.shapes.items()}
        pinned = {self.aliases.get(name, name) for name in options.constants}
        defaults = tuple(slot for slot in self.defaults if slot.name not in {*shapes, *pinned})
        fed = [slot for slot in self.defaults if slot.name in shapes]
        inputs = [
            replace(slot, shape=tuple(None if size < 0 else size for size in shapes[slot.name]))
            if slot.name in shapes
            else slot
            for slot in (*self.inputs, *fed)
            if slot.name not in pinned
        ]
        known = {slot.name: slot for slot in self.outputs}
        outputs = self.outputs if options.outputs is None else [known.get(name, Slot(name)) for name in options.outputs]
        if any(_is_resized(slot, shapes[slot.name]) for slot in self.inputs if slot.name in shapes):
            # The file's output shapes hold only for its own input shapes.
            outputs = [replace(slot, shape=None) for slot in outputs]
        state = options.state_among([slot.name for slot in inputs])
        inputs = [slot for slot in inputs if slot.name not in state]
        outputs = [slot for slot in outputs if slot.name not in state.values()]
        return Signature(tuple(inputs), tuple(outputs), False, self.optional - pinned, defaults, self.metadata)


def _is_resized(slot: Slot, shape: tuple[int, ...]) -> bool:
    declared = shape if slot.shape is None else slot.shape
    return len(declared) != len(shape) or any(isinstance(old, int) and old != new for old, new in zip(declared, shape))
