"""What a caller may fix when a model is imported."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class ImportOptions:
    """An importer raises InputError for a name that the model lacks, or a shape or value that does not fit it."""

    label: str = "the model"  # how errors name the source
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # None pins an optional input as absent.
    constants: Mapping[str, np.ndarray | list[np.ndarray] | None] = field(default_factory=dict)
    outputs: Sequence[str] | None = None  # tensors to return in place of the model's outputs
    # Triples of input, axis and group (from 1). Axes that share a size name are equal only within a group.
    split_sizes: tuple[tuple[str, int, int], ...] = ()
    state: tuple[tuple[str, str], ...] = ()  # inputs, each with the output that feeds it
    precision: str = "f32"  # or "bf16", to which products may then round their factors
    schedules: tuple[tuple[str, str, str], ...] = ()  # from a tuning file: a machine, a kernel's key and its schedule
    borrow_weights: bool = False  # they may be views of the file, since the module will not outlive the compilation

    def state_among(self, inputs: Sequence[str]) -> dict[str, str]:
        """`state` for a model with these inputs. A `*` stands for any text, which is the same in the output's name."""
        found: dict[str, str] = {}
        for name, output in self.state:
            before, star, after = name.partition("*")
            matches = map(re.compile(f"{re.escape(before)}(.*){re.escape(after)}").fullmatch, inputs)
            pairs = {own[0]: output.replace("*", own[1]) for own in matches if own and star and name not in inputs}
            found |= pairs or {name: output}
        return found
