"""Property tests for rewrites and lowerings: generated graphs, and checks that shrink what they find."""

from .checks import assert_equivalent, check_pipeline, check_rewrite
from .report import Report
from .strategies import graphs, inputs, tensors

__all__ = ["Report", "assert_equivalent", "check_pipeline", "check_rewrite", "graphs", "inputs", "tensors"]
