"""The `nn` dialect: tensors as values, with sizes that may be symbolic."""

from xdsl.ir import Dialect

from ..attributes import ArrayData, Param, TensorType
from .attention import AppendOp, AttentionOp
from .blocks import DequantizeBlocksOp, RoundBlocksOp
from .broadcasting import common_shape
from .builder import Graph, Value
from .constants import AssertOp, BindSizeOp, CheckOp, ConstantOp, IotaOp, SizesOp, constant_array
from .control import ControlOp, IfOp, LoopOp, YieldOp, yielded
from .detection import GreedySelectOp, NmsOp
from .elementwise import (
    AbsOp,
    AddOp,
    AndOp,
    Atan2Op,
    BinaryOp,
    BitcastOp,
    CastOp,
    CeilOp,
    CompareOp,
    DividingOp,
    DivOp,
    ElementwiseOp,
    EqualOp,
    FloorOp,
    LessEqualOp,
    LessOp,
    MaxOp,
    MinOp,
    ModOp,
    MulHighOp,
    MulOp,
    NegOp,
    NotOp,
    OrOp,
    PowOp,
    RemOp,
    RoundOp,
    SelectOp,
    ShlOp,
    ShrOp,
    SignOp,
    SqrtOp,
    SubOp,
    UnaryOp,
    XorOp,
)
from .indexing import ArgReduceOp, GatherOp, ScatterOp, SortOp
from .movement import BroadcastOp, ConcatOp, MovementOp, PadOp, Pads, ReshapeOp, SliceOp, TransposeOp
from .op import OPS, NNOp, Requirement, Tensor, in_precision, same_size, shape_of, type_of
from .quantization import DequantizeOp, QuantizationOp, QuantizeOp, RequantizeOp
from .reductions import MatmulOp, NormalizeOp, ReduceOp, ScanOp, SoftmaxOp
from .regions import build_if, build_loop
from .sequences import (
    EmptySequenceType,
    SequenceAtOp,
    SequenceConcatOp,
    SequenceConstructOp,
    SequenceEmptyOp,
    SequenceEraseOp,
    SequenceInsertOp,
    SequenceLengthOp,
    SequenceOp,
    SequenceSplitOp,
    SequenceType,
    UnbindOp,
)
from .transcendental import (
    AcoshOp,
    AcosOp,
    AsinhOp,
    AsinOp,
    AtanhOp,
    AtanOp,
    CoshOp,
    CosOp,
    ErfOp,
    Expm1Op,
    ExpOp,
    Log1pOp,
    LogOp,
    SigmoidOp,
    SinhOp,
    SinOp,
    TanhOp,
    TanOp,
)
from .windows import ConvOp, ConvTransposeOp, FilterOp, PoolOp

DIALECT = Dialect("nn", list(OPS), [ArrayData, Param, TensorType, SequenceType, EmptySequenceType])
