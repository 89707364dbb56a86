"""Builds TFLite files for tests, and runs them on LiteRT's reference kernels."""

from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import lowerdeck
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass(eq=False)
class T:
    """A tensor. One with an `array` is a model input, unless it is `constant`."""

    array: Any = None
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    dtype: Any = None  # a numpy type, or a name in the schema
    shape: Any = None
    constant: bool = False
    variable: bool = False
    open_axes: tuple = ()
    name: str | None = None
    extra: dict = field(default_factory=dict)  # further fields of the schema's table


def const(array, scale=None, zero_point=0, **fields):
    """Python's integers are int32 and its floats are float32."""
    if not isinstance(array, np.ndarray | np.generic):
        array = np.array(array)
        array = array.astype({"i": "i4", "f": "f4"}.get(array.dtype.kind, array.dtype))
    return T(np.asarray(array), scale, zero_point, constant=True, **fields)


def out(dtype="f4", scale=None, zero_point=0, **fields):
    return T(None, scale, zero_point, dtype=dtype, **fields)


def like(tensor, **fields):
    """An output with the tensor's type and scale."""
    return replace(out(tensor.dtype or tensor.array.dtype, tensor.scale, tensor.zero_point), **fields)


def as_tensor(item):
    """An array is a model input, and a number or a list is a constant."""
    return item if item is None or isinstance(item, T) else T(item) if isinstance(item, np.ndarray) else const(item)


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        assert hasattr(made, _camel(name)), name
        setattr(made, _camel(name), value)
    return made


class Net:
    """A subgraph. `Net(parent)` adds one to the parent's model."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else table("Model", version=3, buffers=[table("Buffer")])
        if not parent:
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.number, self.indices, self.feeds = len(self.model.subgraphs), {}, {}
        self.model.subgraphs.append(self.graph)

    def index(self, tensor):
        if tensor is None:
            return -1
        if tensor not in self.indices:
            self.indices[tensor] = len(self.graph.tensors)
            self.graph.tensors.append(self._described(tensor))
        return self.indices[tensor]

    def _described(self, tensor):
        kind = tensor.dtype or tensor.array.dtype
        kind = kind if isinstance(kind, str) and kind.isupper() else np.dtype(kind).name.upper()
        shape = list(tensor.shape if tensor.shape is not None else np.shape(tensor.array))
        name = f"t{self.number}_{self.indices[tensor]}" if tensor.name is None else tensor.name
        made = table("Tensor", name=name, type=getattr(schema.TensorType, kind), shape=shape, **tensor.extra)
        made.isVariable = tensor.variable
        if tensor.open_axes:
            made.shapeSignature = [-1 if axis in tensor.open_axes else size for axis, size in enumerate(shape)]
            made.shape = [max(size, 1) for size in made.shapeSignature]
        if tensor.scale is not None:
            scales = np.ravel(tensor.scale).astype("f4")
            points = np.broadcast_to(tensor.zero_point, scales.shape).tolist()
            made.quantization = table(
                "QuantizationParameters", scale=scales, zero_point=points, quantized_dimension=tensor.axis
            )
        if tensor.constant:
            made.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(tensor.array.tobytes(), "u1")))
        elif tensor.array is not None:
            self.graph.inputs.append(self.indices[tensor])
            self.feeds[name] = tensor.array
        return made

    def takes(self, *tensors):
        self.graph.inputs = [self.index(tensor) for tensor in tensors]
        return tensors

    def gives(self, *tensors):
        self.graph.outputs = [self.index(tensor) for tensor in tensors]
        return self

    def op(self, kind, inputs, outputs=None, options=None, custom=None, intermediates=(), **fields):
        """`options` names the table, less its suffix. The output is like the first input, unless it is given."""
        inputs = [as_tensor(item) for item in inputs]
        outputs = like(inputs[0]) if outputs is None else outputs
        number = schema.BuiltinOperator.CUSTOM if custom is not None else getattr(schema.BuiltinOperator, kind)
        code = table("OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127))
        code.version = {"BROADCAST_TO": 2}.get(kind, 1)
        made = table("Operator", opcode_index=len(self.model.operatorCodes))
        made.inputs = [self.index(tensor) for tensor in inputs]
        made.outputs = [self.index(tensor) for tensor in ([outputs] if isinstance(outputs, T) else outputs)]
        made.intermediates = [self.index(tensor) for tensor in intermediates]
        if custom is not None:
            code.customCode, made.customOptions = kind, list(custom)
        elif options and hasattr(schema.BuiltinOptions, f"{options}Options"):
            made.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            made.builtinOptions = table(f"{options}Options", **fields)
        elif options:
            made.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{options}Options")
            made.builtinOptions2 = table(f"{options}Options", **fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(made)
        return outputs

    def bytes(self):
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(kind, inputs, outputs=None, options=None, **fields):
    """A model of one operator."""
    net = Net()
    results = net.op(kind, inputs, outputs, options, **fields)
    return net.gives(*([results] if isinstance(results, T) else results))


def litert(data, kernels="BUILTIN_REF"):
    """A function from feeds to outputs, which keeps the model's state."""
    model = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])

    def run(feeds):
        for detail in model.get_input_details():
            if tuple(detail["shape"]) != feeds[detail["name"]].shape:
                model.resize_tensor_input(detail["index"], feeds[detail["name"]].shape)
        model.allocate_tensors()
        for detail in model.get_input_details():
            model.set_tensor(detail["index"], feeds[detail["name"]])
        model.invoke()
        return [
            model.get_tensor(detail["index"]) if all(detail["shape"]) else np.zeros(detail["shape"], detail["dtype"])
            for detail in model.get_output_details()
        ]

    return run


def assert_same(got, want):
    """Integers bit for bit, and floats as near as another order of summation allows."""
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for x, y in zip(got, want):
        if y.dtype.kind == "f":
            np.testing.assert_allclose(x, y, rtol=1e-5, atol=2e-5)
        else:
            np.testing.assert_array_equal(x, y)


def check(net, target, *more_feeds, calls=1, kernels="BUILTIN_REF"):
    """Runs the net's own inputs `calls` times, and then the others, beside LiteRT."""
    data = net.bytes()
    reference, models = litert(data, kernels), [lowerdeck.compile(data, target)]
    if target == "interp":
        models.append(lowerdeck.compile(data, target, passes={"legalize": []}))
    for feeds in [net.feeds] * calls + [dict(zip(net.feeds, arrays)) for arrays in more_feeds]:
        want = reference(feeds)
        for model in models:
            assert_same(model.run(feeds), want)
    return models[0]


def noise(*shape, dtype="f4", low=None, high=None):
    """The same array for the same arguments."""
    rng = np.random.default_rng([len(shape), *shape])
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-2 if low is None else low, 2 if high is None else high, shape).astype(dtype)
    if np.dtype(dtype).kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(-50 if low is None else low, 50 if high is None else high, shape).astype(dtype)
