"""What ONNX Runtime's tools write and lowerdeck cannot compile. Each error says how to get a file without it."""

from ....dialects.nn import Graph, Value
from ..node import Node
from ..registry import converter
from .microsoft import DOMAIN

_BLOCKED = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
_SEARCHES = "BeamSearch GreedySearch Sampling WhisperBeamSearch"
_GPU_ONLY = """
    DecoderMaskedSelfAttention GatedDeltaNet GatedRelativePositionBias LongformerAttention MatMulBlockQuantizedFp4Weight
    MatMulBlockQuantizedFp8Weight PackedAttention PackedMultiHeadAttention PagedAttention QOrderedAttention QOrderedGelu
    QOrderedLayerNormalization QOrderedMatMul RelativePositionBias RemovePadding RestorePadding
    VarlenCausalConvWithState
"""


@converter(*_BLOCKED.split(), domain=f"{DOMAIN}.nchwc", limits="always refused: it is for one processor")
@converter("NhwcFusedConv", "EPContext", domain=DOMAIN, limits="always refused: it is for one processor")
def for_one_processor(graph: Graph, node: Node) -> Value:
    way_out = "use the original model, or save it on the CPU provider with ORT_ENABLE_EXTENDED, not ORT_ENABLE_ALL"
    raise node.unsupported("ONNX Runtime wrote it for the processor that optimised the model", way_out)


@converter(*_SEARCHES.split(), domain=DOMAIN, limits="always refused: it generates whole texts")
def search(graph: Graph, node: Node) -> Value:
    way_out = "export the encoder and the decoder as models of their own, and call the decoder for each token"
    raise node.unsupported("it holds a whole search for a text", way_out)


@converter(*_GPU_ONLY.split(), domain=DOMAIN, limits="always refused: it is for ONNX Runtime's GPU kernels")
def for_a_gpu(graph: Graph, node: Node) -> Value:
    way_out = "use the original model, or build or optimise it for the CPU; that file compiles for GPUs too"
    raise node.unsupported("ONNX Runtime's tools write it for their GPU kernels", way_out)
