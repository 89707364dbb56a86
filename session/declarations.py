"""What an ONNX file says of itself, in ONNX Runtime's spelling. Field numbers are those of onnx.proto."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..errors import ModelError
from ..frontends.sources import Source
from ..frontends.wire import Buffer, Message
from ..system.memory import MappedFile
from ..tensors.interface import TensorInfo

# By `TensorProto.DataType`, from 1: ONNX's name, and numpy's where that differs.
_ELEMENTS = """float:float32 uint8 int8 uint16 int16 int32 int64 string:object bool float16 double:float64 uint32 uint64
    complex64 complex128 bfloat16 float8e4m3fn:float8_e4m3fn float8e4m3fnuz:float8_e4m3fnuz float8e5m2:float8_e5m2
    float8e5m2fnuz:float8_e5m2fnuz uint4 int4 float4e2m1:float4_e2m1fn float8e8m0:float8_e8m0fnu uint2 int2"""
ONNX_NAMES = {code: names.split(":")[0] for code, names in enumerate(_ELEMENTS.split(), 1)}
NUMPY_NAMES = {code: names.split(":")[-1] for code, names in enumerate(_ELEMENTS.split(), 1)}
ELEMENT_CODES = {name: code for code, name in NUMPY_NAMES.items()}
_NO_VERSION = (1 << 63) - 1

Dim = int | str | None


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `shape` is empty where no rank is known, as it is for a scalar."""

    name: str
    type: str
    shape: list[Dim]
    denotations: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Declarations:
    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    about: ModelMetadata


def read_declarations(source: Source) -> Declarations:
    try:
        if source.path is None:
            return _declarations(source.serialized() or b"")
        with open(source.path, "rb") as file, MappedFile.of(file) as data:
            return _declarations(data)
    except (ValueError, IndexError):
        message = f"{source.label} is not an ONNX model, or is cut short"
        raise ModelError(message, "download or export it again") from None


def _declarations(data: Buffer) -> Declarations:
    model = Message(data, [slice(0, len(data))])
    graph = model.message(7)
    stored = {tensor.text(8) for tensor in graph.messages(5)} | {x.message(1).text(8) for x in graph.messages(15)}
    inputs, outputs = ([_node_arg(value.text(1), value.message(2)) for value in graph.messages(at)] for at in (11, 12))
    about = ModelMetadata(
        producer_name=model.text(2),
        graph_name=graph.text(2),
        domain=model.text(4),
        description=model.text(6),
        graph_description=graph.text(10),
        version=model.number(5, _NO_VERSION),
    )
    overridable = [arg for arg in inputs if arg.name in stored and model.number(1) >= 4]  # the IR's version
    return Declarations([arg for arg in inputs if arg.name not in stored], outputs, overridable, about)


def _node_arg(name: str, kind: Message) -> NodeArg:
    if kind.has(4):
        return NodeArg(name, f"seq({_node_arg(name, kind.message(4).message(1)).type})", [])
    if kind.has(5):
        key, value = ONNX_NAMES.get(kind.message(5).number(1)), _node_arg(name, kind.message(5).message(2))
        return NodeArg(name, f"map({key},{value.type})", [])
    if kind.has(9):
        inner = _node_arg(name, kind.message(9).message(1))
        return replace(inner, type=f"optional({inner.type})")
    tensor = kind.message(1)
    dims = tensor.message(2).messages(1)
    shape = [dim.number(1) if dim.number(1, -1) >= 0 else dim.text(2) or None for dim in dims]
    element = ONNX_NAMES.get(tensor.number(1))
    return NodeArg(name, f"tensor({element})" if element else "", shape, tuple(dim.text(3) for dim in dims))


def completed(output: NodeArg, compiled: TensorInfo, names: dict[Dim, Dim]) -> NodeArg:
    """With what the compiler has inferred, as ONNX Runtime adds what it infers. `names` is from `size_names`."""
    if compiled.shape is None or compiled.dtype is None or "seq(" in output.type:
        return output
    declared = output.shape if len(output.shape) == len(compiled.shape) else [None] * len(compiled.shape)
    shape = [
        found if isinstance(found, int) else names.get(found) if said is None else said
        for said, found in zip(declared, compiled.shape)
    ]
    return NodeArg(output.name, output.type or f"tensor({ONNX_NAMES[ELEMENT_CODES[compiled.dtype.name]]})", shape)


def size_names(declared: Sequence[NodeArg], compiled: Sequence[TensorInfo]) -> dict[Dim, Dim]:
    """The file's own name for each of the compiler's symbols."""
    shapes = {info.name: info.shape or () for info in compiled}
    return {symbol: dim for arg in declared for symbol, dim in zip(shapes.get(arg.name, ()), arg.shape) if symbol}
