"""Each pattern that prepares a module for ONNX: the model that is written gives the graph's results when it is read."""

import random

import export_motifs
import pytest
from lowerdeck.errors import UnsupportedError
from lowerdeck.tensors.dtypes import F32
from lowerdeck.testing import onnx_peer
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.facts import most_varied
from lowerdeck.testing.strategies import ALL_TYPES, generators_of
from pass_checks import built, family

# The generators, their element types, and the number of graphs.
CASES = {
    "recurrent": ([export_motifs.recurrence], [F32], 90),
    "windows-filters": (generators_of(["nn.conv", "nn.conv_transpose"]), onnx_peer.TYPES, 60),
    "windows-biases": ([export_motifs.biased_filter], [F32], 60),
    "windows-pools": ([*generators_of(["nn.pool"] * 3), export_motifs.mean_of_a_window], onnx_peer.TYPES, 120),
    "products": ([export_motifs.product_of_bytes], [F32], 60),
    "quantization": (generators_of(["nn.quantize", "nn.dequantize", "nn.requantize"]), ALL_TYPES, 90),
    "common": (generators_of(["nn.nms", "nn.dequantize"]), ALL_TYPES, 16),
}


@pytest.mark.parametrize("name", CASES)
def test_exported_graphs_keep_results(name):
    generators, dtypes, count = CASES[name]
    compared = 0
    for seed, module in enumerate(most_varied(built([family(generators, 1, dtypes)] * 2 * count, name), count)):
        subject = onnx_peer.imported_again(random.Random(seed).choice([13, 17, 20, 23]))
        try:
            example = find(subject, module, onnx_peer.finite_trials(module, 3, seed))
        except NothingCompared as reason:
            assert not isinstance(reason.args[0], UnsupportedError) or "opset" in str(reason), f"{reason}\n{module}"
            continue
        assert example is None, example.describe(f"writing ONNX (seed {seed})")
        compared += 1
    assert compared > count // 2
