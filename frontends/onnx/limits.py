"""Bounds on what a file may ask for, far above what real models need. docs/limits.md explains them."""

NODES = 1_000_000  # converted, counting function bodies and each pass over a loop's body
NESTING = 48  # subgraphs and function calls inside each other
SPARSE_BYTES = 1 << 31  # of a sparse tensor, once it is dense
UNROLLING = 1 << 14  # pieces that one node may be spelled out into
SPECIALIZED_ELEMENTS = 64  # of an input on whose value a model is specialised
