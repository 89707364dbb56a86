"""What ops do to memory, in xDSL's terms. With these, its `dce`, `cse` and `canonicalize` are safe at every level."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, Resource


@dataclass(frozen=True)
class _State(Resource):
    """Something that an op can change and that is not a tensor."""

    label: str

    def name(self) -> str:
        return self.label


SYMBOLS, CACHE = _State("symbols"), _State("cache")


class DefinesSymbols(MemoryEffect):
    """Later ops use the op's symbols by name, and no SSA use shows that."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.WRITE, resource=SYMBOLS)}


class FillsCache(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.WRITE, resource=CACHE)}


class AllocatesResult(MemoryEffect):
    """Such an op is dead if its result is unused, but two of them are never the same."""

    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}


class ReadsFirstOperand(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.READ, op.operands[0])}


class WritesFirstOperand(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.WRITE, op.operands[0])}


class FreesFirstOperand(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.FREE, op.operands[0])}
