"""Each pass of `legalize` keeps the results of generated graphs, and changes at least one of those graphs."""

import motifs
import pytest
from lowerdeck.dialects import nn
from lowerdeck.passes import legalize
from lowerdeck.testing import check_rewrite, graphs
from motifs import graphs_with

SEQUENCES = [kind for kind in nn.OPS if issubclass(kind, nn.SequenceOp)]

CASES = {
    "recognize-unbind": graphs_with(motifs.every_slice, ops=["nn.unbind", *SEQUENCES]),
    "legalize-unbind": graphs(["nn.unbind", "nn.sequence_at", "nn.neg"], max_ops=3),
    "note-sequences,legalize-unbind,legalize-sequences": graphs(
        [*SEQUENCES, "nn.unbind", "nn.loop", "nn.if"], max_ops=4
    ),
    "fold-quantization-pairs": graphs_with(motifs.quantized_layer, motifs.quantized_concat, max_ops=1),
    "legalize-quantization": graphs(["nn.quantize", "nn.dequantize", "nn.requantize"], max_ops=2),
    "legalize-autopad": graphs(["nn.conv", "nn.conv_transpose", "nn.pool"], max_ops=3),
    "legalize-pools": graphs(["nn.pool"], max_ops=2),
    "legalize-conv-transpose": graphs(["nn.conv_transpose"], max_ops=1),
    "legalize-nms": graphs(["nn.nms"], max_ops=1),
    "legalize-narrow-types": graphs(
        ["nn.cast", "nn.add", "nn.select", "nn.matmul"], dtypes=["f16", "f8E5M2", "i4", "f32"]
    ),
}


@pytest.mark.parametrize("pipeline", CASES)
def test_results_are_kept(pipeline):
    check_rewrite(pipeline, CASES[pipeline], examples=25)


def test_every_pass_is_covered():
    elsewhere = {"check-core", "expand-custom-ops"}  # one changes nothing, and the other only users' ops
    assert {step.name for step in legalize.PASSES} - elsewhere <= {name for key in CASES for name in key.split(",")}
