"""What a caller may fix when a model is imported."""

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
    borrow_weights: bool = False  # they may be views of the file, since the module will not outlive the compilation
