"""What a profile knows of each kernel launch, on any target."""

from typing import NamedTuple


class Launch(NamedTuple):
    kernel: str
    strategy: str
    nodes: tuple[str, ...]
    operations: str  # this and the next are size expressions
    bytes: str
    arithmetic: str = "f32"  # or the factors of its dot products or matrix instructions: "i8", "i16" or "f16"
