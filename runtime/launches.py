"""What a profile knows of each kernel launch, on any target."""

from typing import NamedTuple


class Launch(NamedTuple):
    kernel: str
    strategy: str
    nodes: tuple[str, ...]
    operations: str  # this and the next are size expressions
    bytes: str
    arithmetic: str = "f32"  # or the integers of its dot products, "i8" or "i16"
