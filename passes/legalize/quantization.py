"""Spells out quantisation with element-wise ops."""

from dataclasses import dataclass

from ..rewriting import PatternPass


@dataclass(frozen=True)
class LegalizeQuantization(PatternPass):
    name = "legalize-quantization"
