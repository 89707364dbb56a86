"""Writes a module of maps as MLIR in the standard dialects."""

from .functions import upstream_text
