"""Symbolic integers, for open sizes and for indices. Nothing here imports xDSL."""
