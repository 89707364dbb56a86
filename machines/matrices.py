"""The matrix instructions of GPUs, with the work-item that holds each element of their operands.

The layouts are those of NVIDIA's PTX ISA ("Matrix Fragments for mma") and of AMD's CDNA 2, CDNA 3 and RDNA 3 manuals.
"""

from __future__ import annotations

from itertools import takewhile
from typing import Any, NamedTuple

from ..tensors.dtypes import BF16, F16, F32, I8, I32, DType


class Layout(NamedTuple):
    """Where the bits of a position in a matrix come from, lowest first.

    `i2` is bit 2 of the item's number in its subgroup, and `e0` is bit 0 of the element's number in the item.
    """

    down: str
    across: str

    def position(self, item: Any, element: Any) -> tuple[Any, Any]:
        """For numbers, arrays or index expressions. Higher bits of `item` are ignored."""
        sources = {"i": item, "e": element}
        down, across = (sum(sources[s] // low % span * place for s, low, span, place in _fields(bits)) for bits in self)
        return down, across

    @property
    def shape(self) -> tuple[int, int]:
        return 1 << len(self.down.split()), 1 << len(self.across.split())

    @property
    def elements(self) -> int:
        """That one item holds."""
        return 1 << (self.down + self.across).count("e")

    @property
    def run(self) -> int:
        """How many of an item's elements in a row lie side by side."""
        return 1 << len([*takewhile(lambda pair: pair[1] == f"e{pair[0]}", enumerate(self.across.split()))])


def _fields(bits: str) -> list[tuple[str, int, int, int]]:
    """For each run of neighbouring bits: its source, its lowest bit's worth there, its range, and its worth here."""
    fields: list[tuple[str, int, int, int]] = []
    for place, bit in enumerate(bits.split()):
        source, worth = bit[0], 1 << int(bit[1:])
        if fields and (last := fields[-1])[0] == source and last[1] * last[2] == worth:
            fields[-1] = (source, last[1], 2 * last[2], last[3])
        else:
            fields.append((source, worth, 2, 1 << place))
    return fields


class MatrixInstruction(NamedTuple):
    """The items of one subgroup together compute `lhs @ rhs.T + total`."""

    name: str
    items: int
    factors: DType
    sums: DType
    lhs: Layout  # rows by terms
    rhs: Layout  # columns by terms
    total: Layout  # rows by columns

    @property
    def terms(self) -> int:
        return self.lhs.shape[1]


def _mma(name: str, factors: DType, rows: str, terms: str, rhs_terms: str, total_rows: str) -> MatrixInstruction:
    layouts = Layout(rows, terms), Layout("i2 i3 i4", rhs_terms), Layout(total_rows, "e0 i0 i1")
    return MatrixInstruction(f"mma.{name}", 32, factors, I32 if factors == I8 else F32, *layouts)


def _amd(name: str, items: int, factors: DType, terms: str, total_rows: str) -> MatrixInstruction:
    factor, total = Layout("i0 i1 i2 i3", terms), Layout(total_rows, "i0 i1 i2 i3")
    return MatrixInstruction(name, items, factors, I32 if factors == I8 else F32, factor, factor, total)


TURING = (
    _mma("m16n8k8.f16", F16, "i2 i3 i4 e1", "e0 i0 i1", "e0 i0 i1", "i2 i3 i4 e1"),
    _mma("m8n8k16.s8", I8, "i2 i3 i4", "e0 e1 i0 i1", "e0 e1 i0 i1", "i2 i3 i4"),
)
AMPERE = (
    _mma("m16n8k16.f16", F16, "i2 i3 i4 e1", "e0 i0 i1 e2", "e0 i0 i1 e1", "i2 i3 i4 e1"),
    _mma("m16n8k16.bf16", BF16, "i2 i3 i4 e1", "e0 i0 i1 e2", "e0 i0 i1 e1", "i2 i3 i4 e1"),
    _mma("m16n8k32.s8", I8, "i2 i3 i4 e2", "e0 e1 i0 i1 e3", "e0 e1 i0 i1 e2", "i2 i3 i4 e1"),
)
CDNA2 = (
    _amd("mfma.f32.16x16x16f16", 64, F16, "e0 e1 i4 i5", "e0 e1 i4 i5"),
    _amd("mfma.f32.16x16x16bf16.1k", 64, BF16, "e0 e1 i4 i5", "e0 e1 i4 i5"),
    _amd("mfma.i32.16x16x16i8", 64, I8, "e0 e1 i4 i5", "e0 e1 i4 i5"),
)
CDNA3 = (*CDNA2[:2], _amd("mfma.i32.16x16x32.i8", 64, I8, "e0 e1 e2 i4 i5", "e0 e1 i4 i5"))
# Both halves of the subgroup hold the same factors.
RDNA3 = (
    _amd("wmma.f32.16x16x16.f16", 32, F16, "e0 e1 e2 e3", "i4 e0 e1 e2"),
    _amd("wmma.f32.16x16x16.bf16", 32, BF16, "e0 e1 e2 e3", "i4 e0 e1 e2"),
    _amd("wmma.i32.16x16x16.iu8", 32, I8, "e0 e1 e2 e3", "i4 e0 e1 e2"),
)
MATRIX_INSTRUCTIONS = {one.name: one for family in (TURING, AMPERE, CDNA2, CDNA3, RDNA3) for one in family}
