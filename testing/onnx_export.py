"""Writes a generated graph as an ONNX model, so that ONNX Runtime and our importer can both be given it.

It covers static float32 graphs, in the forms on which ONNX Runtime follows the specification.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import nn, program
from ..dialects.nn.windows import spans
from ..symbolic import sizes

OPSET = 21
_NAMESAKES = "Neg Abs Sign Floor Ceil Round Sqrt Exp Log Erf Sin Cos Tanh Atan Add Sub Mul Div Min Max"
_SAME = {f"nn.{name.lower()}": name for name in _NAMESAKES.split()} | {"nn.matmul": "MatMul", "nn.select": "Where"}
_STRUCTURED = "reshape transpose broadcast slice pad concat gather reduce softmax normalize conv conv_transpose pool"
EXPORTED_OPS = (*_SAME, "nn.sigmoid", *[f"nn.{name}" for name in _STRUCTURED.split()] * 3)


class NotExportable(Exception):
    pass


def export(module: ModuleOp) -> onnx.ModelProto:
    main, writer = program.main_function(module), _Writer()
    inputs, outputs = ([port.name for port in program.ports(main, side)] for side in ("inputs", "outputs"))
    writer.names.update(zip(main.args, inputs))
    *body, end = main.body.block.ops
    for op in body:
        _need(len(op.results) == 1 and all(isinstance(size, int) and size for size in nn.shape_of(op.results[0])))
        writer.names[op.results[0]] = writer.write(op, *(writer.names[operand] for operand in op.operands))
    writer.nodes += [helper.make_node("Identity", [writer.names[x]], [name]) for x, name in zip(end.operands, outputs)]
    sides = (list(map(_declared, *side)) for side in ((inputs, main.args), (outputs, end.operands)))
    graph = helper.make_graph(writer.nodes, "generated", next(sides), next(sides), writer.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


def _need(condition: object) -> None:
    if not condition:
        raise NotExportable


def _declared(name: str, value: SSAValue) -> onnx.ValueInfoProto:
    kind = nn.type_of(value)
    _need(0 not in kind.shape)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind.dtype), sizes.static(kind.shape))


def _flat(pads: Any) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pads]


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names: dict[SSAValue, str] = {}
        self.numbers = count()

    def constant(self, value: Any) -> str:
        array = np.array(value, np.int64) if isinstance(value, list | tuple) else np.array(value)
        self.initializers.append(numpy_helper.from_array(array, name := f"c{next(self.numbers)}"))
        return name

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        names, output = [x if isinstance(x, str) else self.constant(x) for x in inputs], f"t{next(self.numbers)}"
        self.nodes.append(helper.make_node(kind, names, [output], name=output, **attributes))
        return output

    def write(self, op: Operation, *x: str) -> str:
        match op:
            case nn.ConstantOp():
                return self.constant(op.array)
            case nn.ReshapeOp() | nn.BroadcastOp():
                return self.node("Reshape" if isinstance(op, nn.ReshapeOp) else "Expand", *x, op.shape)
            case nn.TransposeOp():
                return self.node("Transpose", *x, perm=op.perm)
            case nn.SliceOp():
                ends = [start + n * step for start, n, step in zip(op.starts, op.shape, op.steps)]
                ends = [end if end >= 0 else -(2**62) for end in sizes.static(ends)]
                return self.node("Slice", *x, op.starts, ends, list(range(len(ends))), op.steps)
            case nn.PadOp():
                _need(op.mode in ("constant", "edge") and min(_flat(op.pads)) >= 0)
                return self.node("Pad", x[0], _flat(op.pads), x[1], mode=op.mode)
            case nn.ConcatOp():
                return self.node("Concat", *x, axis=op.axis)
            case nn.GatherOp():
                _need(len(x) == 2 and not op.clamp)
                return self.node("Gather", *x, axis=op.axis)
            case nn.ReduceOp():
                return self.node("Reduce" + {"add": "Sum", "mul": "Prod"}.get(op.kind, op.kind.title()), *x, op.axes)
            case nn.SoftmaxOp():
                return self.node("LogSoftmax" if op.log else "Softmax", *x, axis=op.axis)
            case nn.SigmoidOp():  # ONNX Runtime's own loses the digits of a small result
                one = np.float32(1)
                return self.node("Div", one, self.node("Add", one, self.node("Exp", self.node("Neg", *x))))
            case nn.NormalizeOp():
                centred = self.node("Sub", *x, self.node("ReduceMean", *x, op.axes)) if op.center else x[0]
                variance = self.node("ReduceMean", self.node("Mul", centred, centred), op.axes)
                return self.node("Div", centred, self.node("Sqrt", self.node("Add", variance, np.float32(op.epsilon))))
            case nn.FilterOp() | nn.PoolOp():
                last = nn.type_of(op.input).rank - 1
                result = self.window(op, self.node("Transpose", x[0], perm=[0, last, *range(1, last)]), *x[1:])
                return self.node("Transpose", result, perm=[0, *range(2, last + 1), 1])
        _need(op.name in _SAME)
        return self.node(_SAME[op.name], *x)

    def window(self, op: nn.FilterOp | nn.PoolOp, image: str, weights: str = "") -> str:
        if isinstance(op, nn.PoolOp) and op.window is None:
            _need(op.kind in ("max", "average"))
            return self.node(f"Global{op.kind.title()}Pool", image)
        _need(not isinstance(op.pads, str) and min(_flat(op.pads)) >= 0)
        geometry: Any = {"strides": op.strides, "dilations": op.dilations, "pads": _flat(op.pads)}
        if isinstance(op, nn.PoolOp):
            window: Any = op.window
            padded = [size + a + b for size, (a, b) in zip(nn.shape_of(op.input)[1:], op.pads)]  # pyright: ignore
            _need(op.kind in ("max", "average") and all(map(sizes.at_most, spans(window, op.dilations), padded)))
            extra = {"count_include_pad": int(op.count_include_pad)} if op.kind == "average" else {}
            kind = f"{op.kind.title()}Pool"
            return self.node(kind, image, kernel_shape=window, ceil_mode=int(op.ceil_mode), **geometry, **extra)
        *window, inputs, outputs = sizes.static(nn.shape_of(op.weights))
        rank = len(window)
        if isinstance(op, nn.ConvOp):
            stored = self.node("Transpose", weights, perm=[rank + 1, rank, *range(rank)])
            return self.node("Conv", image, stored, group=op.groups, **geometry)
        grouped = self.node("Reshape", weights, [*window, inputs, op.groups, outputs // op.groups])
        grouped = self.node("Transpose", grouped, perm=[rank + 1, rank, rank + 2, *range(rank)])
        stored = self.node("Reshape", grouped, [op.groups * inputs, outputs // op.groups, *window])
        return self.node("ConvTranspose", image, stored, group=op.groups, **geometry)
