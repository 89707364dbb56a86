"""Bounds on what a file may ask for, far above what real models need. docs/limits.md explains them."""

NODES = 1_000_000  # the most nodes converted, counting inlined functions and each conversion of a loop body
NESTING = 48  # subgraphs and function calls inside each other
SPARSE_BYTES = 1 << 31  # of a sparse tensor, once it is dense
UNROLLING = 1 << 14  # the most pieces that one node may be unrolled into
SPECIALIZED_ELEMENTS = 64  # the largest input on whose value a model may be specialised
