"""The `nn` dialect: tensors as values, with sizes that may be symbolic."""

from xdsl.ir import Dialect

from ..attributes import ArrayData, Param, TensorType
from . import quantization
from .builder import Graph, Value, common_shape
from .constants import AssertOp, BindSizeOp, CheckOp, ConstantOp, IotaOp, SizesOp, constant_array
from .control import ControlOp, IfOp, LoopOp, YieldOp, yielded
from .detection import GreedySelectOp, NmsOp
from .elementwise import (
    AbsOp,
    AcoshOp,
    AcosOp,
    AddOp,
    AndOp,
    AsinhOp,
    AsinOp,
    Atan2Op,
    AtanhOp,
    AtanOp,
    BinaryOp,
    BitcastOp,
    CastOp,
    CeilOp,
    CompareOp,
    CoshOp,
    CosOp,
    DividingOp,
    DivOp,
    ElementwiseOp,
    EqualOp,
    ErfOp,
    Expm1Op,
    ExpOp,
    FloorOp,
    LessEqualOp,
    LessOp,
    Log1pOp,
    LogOp,
    MaxOp,
    MinOp,
    ModOp,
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
    SigmoidOp,
    SignOp,
    SinhOp,
    SinOp,
    SqrtOp,
    SubOp,
    TanhOp,
    TanOp,
    UnaryOp,
    XorOp,
)
from .indexing import ArgReduceOp, GatherOp, ScatterOp, SortOp
from .movement import BroadcastOp, ConcatOp, MovementOp, PadOp, Pads, ReshapeOp, SliceOp, TransposeOp
from .op import OPS, NNOp, Requirement, Tensor, shape_of, type_of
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
from .windows import ConvOp, ConvTransposeOp, FilterOp, PoolOp

DIALECT = Dialect("nn", list(OPS), [ArrayData, Param, TensorType, SequenceType, EmptySequenceType])
