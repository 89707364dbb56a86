"""Every `nn` op prints and parses back, and its verifier refuses what its shape rule does not allow."""

import io
import re

import lowerdeck
import numpy as np
import pytest
from legalizing import assert_same, compile_on, legalized, module_of, tensor
from lowerdeck.dialects import make_context, nn
from lowerdeck.passes.running import first_defect
from lowerdeck.tensors import dtypes
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

ARGUMENTS = {
    "x": "2x3xf32",
    "open": "{n}x3xf32",
    "s": "f32",
    "i": "2xi64",
    "k": "i64",
    "flag": "i1",
    "image": "1x5x2xf32",
    "w": "3x2x4xf32",
    "boxes": "1x2x4xf32",
}
WINDOW = "strides=[2], dilations=[1]"
LIST = "%l = nn.sequence_construct %x, %open : sequence<?x3xf32>\n"

HEAD = """%h = nn.reshape %x <shape=[1, 1, 2, 3]> : tensor<1x1x2x3xf32>
%b = nn.reshape %i <shape=[1, 2]> : tensor<1x2xi64>
"""
CODES = """%c = nn.constant <2x4xui8 = [0, 1, 2, 3, 4, 5, 6, 7]>
%scales = nn.constant <2x1xf32 = [1.0, 2.0]>
"""
VALID = [
    HEAD + "%y = nn.attention %h, %h, %h, %b, %b <cap=30.0> : tensor<1x2x1x3xf32>",
    "%y = nn.append %open, %x <axis=0, size=n + 2> : tensor<{n + 2}x3xf32>",
    CODES + "%y = nn.dequantize_blocks %c, %scales, %scales <bits=4, block=8> : tensor<2x8xf32>",
    "%y = nn.round_blocks %x <block=3> : tensor<2x3xf32>",
    "%y = nn.constant <2xf32 = [0.1, -0.0]>",
    "%y = nn.sizes <values=[n // 2, max(1, n)], shape=[2]> : tensor<2xi64>",
    "%y = nn.iota <count=n + 1> : tensor<{n + 1}xi64>",
    "nn.bind_size %k <symbol=m>",
    'nn.check <low=2, high=n, message="{0} > \\"{1}\\"">',
    'nn.assert %flag <message="no">',
    "%y = nn.select %flag, %x, %s : tensor<2x3xf32>",
    '%y = nn.cast %x <to=dtype("f8E5M2")> : tensor<2x3xf8E5M2>',
    '%y = nn.bitcast %x <to=dtype("ui32")> : tensor<2x3xui32>',
    "%y = nn.reshape %open <shape=[n * 3]> : tensor<{n * 3}xf32>",
    "%y = nn.transpose %open <perm=[1, 0]> : tensor<3x{n}xf32>",
    "%y = nn.broadcast %s <shape=[n, 0]> : tensor<{n}x0xf32>",
    "%y = nn.slice %open <starts=[0, 2], steps=[1, -2], shape=[n, 2]> : tensor<{n}x2xf32>",
    '%y = nn.pad %x, %s <pads=[[1, 0], [-1, n]], mode="edge"> : tensor<3x{n + 2}xf32>',
    "%y = nn.concat %x, %open <axis=0> : tensor<{n + 2}x3xf32>",
    "%y = nn.gather %x, %i, %k <axis=0, clamp=True> : tensor<2xf32>",
    '%y = nn.scatter %open, %x, %i <axis=0, combine="add"> : tensor<{n}x3xf32>',
    "%y = nn.sort %x, %flag <count=2, descending=True> : tensor<2x2xi32>",
    '%y = nn.arg_reduce %x <kind="min", axis=1, last=True> : tensor<2x1xi64>',
    '%y = nn.reduce %open <kind="max", axes=[0]> : tensor<1x3xf32>',
    '%y = nn.scan %x <kind="mul", axis=1> : tensor<2x3xf32>',
    "%y = nn.softmax %x <axis=1, log=True> : tensor<2x3xf32>",
    "%y = nn.normalize %x <axes=[1], epsilon=1e-05> : tensor<2x3xf32>",
    "%y = nn.matmul %image, %w : tensor<3x5x4xf32>",
    f'%y = nn.conv %image, %w <{WINDOW}, pads="same_lower"> : tensor<1x3x4xf32>',
    f"%y = nn.conv_transpose %image, %w <{WINDOW}, pads=[[1, 0]]> : tensor<1x10x4xf32>",
    f'%y = nn.pool %image <kind="max_index", window=[2], {WINDOW}, pads=[[0, 0]], ceil_mode=True> : tensor<1x3x2xi64>',
    "%y = nn.nms %boxes, %image, %k, %s <count=found, center=True> : tensor<{found}x3xi64>",
    "%a, %b = nn.unbind %x <axis=0> : tensor<3xf32>, tensor<3xf32>",
    "%y = nn.unbind %open <axis=0> : sequence<3xf32>",
    '%y = nn.sequence_empty <dtype=dtype("i8")> : empty_sequence<i8>',
    "%y = nn.sequence_split %x, %i <axis=1> : sequence<2x?xf32>",
    LIST + "%y = nn.sequence_insert %l, %x, %k : sequence<?x3xf32>",
    LIST + "%y = nn.sequence_erase %l, %k : sequence<?x3xf32>",
    LIST + "%y = nn.sequence_length %l : tensor<i64>",
    LIST + "%y = nn.sequence_at %l, %k <defines=[m]> : tensor<{m}x3xf32>",
    LIST + "%y = nn.sequence_concat %l <axis=2, stack=True, defines=[a, b]> : tensor<{a}x3x{b}xf32>",
    "%y = nn.if %flag <defines=[m]> : tensor<{m}x3xf32> {\nnn.yield %x\n} {\nnn.yield %open\n}",
    "%y = nn.loop %flag, %x <counter=trip, trips=n> : tensor<2x3xf32> {\n^bb0(%z: !nn.tensor<2x3xf32>):\n"
    "nn.yield %flag, %z\n}",
]
for kind in nn.DIALECT.operations:
    if issubclass(kind, nn.UnaryOp | nn.BinaryOp):
        operand, shown = ("%x", "2x3xf32") if "f" in kind.ACCEPTS else ("%i", "2xi64")
        operands = ", ".join([operand] * (1 + issubclass(kind, nn.BinaryOp)))
        VALID.append(f"%y = {kind.name} {operands} : tensor<{'2x3xi1' if issubclass(kind, nn.CompareOp) else shown}>")

INVALID = {
    HEAD + "%y = nn.attention %h, %h, %h, %i, %b : tensor<1x2x1x3xf32>": "matrices of int64",
    "%y = nn.append %x, %x <axis=0, size=5> : tensor<5x3xf32>": "the rows of a cache and its size",
    CODES + "%y = nn.dequantize_blocks %c, %scales <bits=4, block=4> : tensor<2x8xf32>": "fills words",
    "%y = nn.round_blocks %x <block=2> : tensor<2x3xf32>": "must fill a row",
    "%y = nn.add %x, %i : tensor<2x3xf32>": "element types must agree",
    "%y = nn.add %x, %image : tensor<2x3xf32>": "must agree, but are",
    "%y = nn.exp %i : tensor<2xi64>": "does not take int64",
    "%y = nn.neg %x : tensor<3x2xf32>": "must give tensor<2x3xf32>",
    "%y = nn.select %s, %x, %x : tensor<2x3xf32>": "must be boolean",
    '%y = nn.bitcast %x <to=dtype("i64")> : tensor<2x3xi64>': "cannot be read as",
    "%y = nn.iota <count=m> : tensor<{m}xi64>": "nothing before it defines",
    "nn.bind_size %i <symbol=m>": "int64 scalar",
    "%y = nn.reshape %x <shape=[5]> : tensor<5xf32>": "6 elements cannot be reshaped into 5",
    "%y = nn.transpose %x <perm=[0, 0]> : tensor<2x2xf32>": "each of the 2 axes once",
    "%y = nn.transpose %x <perm=1> : tensor<2x2xf32>": "malformed",
    "%y = nn.slice %x <starts=[1, 0], steps=[1, 1], shape=[2, 3]> : tensor<2x3xf32>": "reaches element 3 of 2",
    "%y = nn.concat %x, %image <axis=0> : tensor<2x3xf32>": "one rank",
    "%y = nn.gather %x, %s <axis=0> : tensor<3xf32>": "indices must be int32 or int64",
    "%y = nn.sort %x, %flag <count=4> : tensor<2x4xi32>": "4 elements cannot be selected from 3",
    '%y = nn.reduce %x <kind="add", axes=[2]> : tensor<2x3xf32>': "not an axis",
    "%y = nn.matmul %x, %x : tensor<2x3xf32>": "inner sizes",
    f'%y = nn.conv %image, %w <{WINDOW}, pads="same"> : tensor<1x3x4xf32>': "'same' is not one of",
    f'%y = nn.conv %image, %w <{WINDOW}, pads="valid", groups=2> : tensor<1x2x4xf32>': "channels",
    f'%y = nn.pool %image <kind="max", window=[0], {WINDOW}> : tensor<1x3x2xf32>': "fixed and positive",
    '%y = nn.pool %image <kind="max_index"> : tensor<1x1x2xi64>': "no indices",
    "%y = nn.nms %image, %image, %k, %s <count=found> : tensor<{found}x3xi64>": "numbers of boxes",
    "%y = nn.unbind %x <axis=0> : tensor<3xf32>": "must give tensor<3xf32>, tensor<3xf32>",
    "%y = nn.sequence_construct %x, %s : sequence<?x3xf32>": "one rank",
    LIST + "%y = nn.sequence_insert %l, %i : sequence<?x3xf32>": "cannot hold both",
    LIST + "%y = nn.sequence_at %l, %k : tensor<2x3xf32>": "must define a bare symbol",
    "%y = nn.if %flag : tensor<2x3xf32> {\nnn.yield %x\n} {\nnn.yield %open\n}": "does not fit the result",
    "nn.loop %flag <counter=trip> {\nnn.yield %s\n}": "boolean scalar",
}


def parse(text):
    return Parser(make_context(), text).parse_module()


def parse_body(body):
    arguments = ", ".join(f"%{name}: !nn.tensor<{kind}>" for name, kind in ARGUMENTS.items())
    return parse(f"func.func @main({arguments}) {{\n{body}\nfunc.return\n}}")


def printed(module, generic):
    Printer(stream := io.StringIO(), print_generic_format=generic).print_op(module)
    return stream.getvalue()


def assert_round_trips(module):
    assert first_defect(module) is None
    for generic in (False, True):
        assert parse(printed(module, generic)).is_structurally_equivalent(module)


@pytest.mark.parametrize("body", VALID, ids=lambda body: re.findall(r"nn\.\w+(?= )", body.removeprefix(LIST))[0])
def test_an_op_prints_as_it_was_written(body):
    module = parse_body(body)
    assert_round_trips(module)
    assert " ".join(body.split()) in " ".join(str(module).split())


def test_a_greedy_select_round_trips():
    def build(graph, boxes, scores):
        limits = graph.constant(3, np.int64), graph.constant(0.5, np.float32)
        return graph.build(nn.NmsOp, boxes, scores, *limits, count=graph.fresh_symbol())

    module = legalized(module_of(build, tensor("f4", 1, 9, 4), tensor("f4", 1, 2, 9)))
    assert any(isinstance(op, nn.GreedySelectOp) for op in module.walk())
    assert_round_trips(module)


def test_every_op_has_an_example():
    others = {kind.name for kind in nn.DIALECT.operations if kind.__module__ == nn.quantization.__name__}
    shown = set(re.findall(r"nn\.\w+", " ".join(VALID))) | {"nn.greedy_select"}
    assert {kind.name for kind in nn.DIALECT.operations} - shown == others


@pytest.mark.parametrize(("body", "complaint"), INVALID.items(), ids=INVALID.values())
def test_the_verifier_says_what_is_wrong(body, complaint):
    assert complaint in (first_defect(parse_body(body)) or "nothing")


def test_an_op_that_defines_a_symbol_is_not_pure():
    """Other ops use it by name alone, so a pass that saw no user would remove it."""
    defining = [op for body in VALID for op in parse_body(body).walk() if getattr(op, "defined_symbols", tuple)()]
    assert len(defining) == 6 and not any(op.has_trait(Pure) for op in defining)


@pytest.mark.parametrize("dtype", dtypes.NAMES, ids=str)
def test_a_constant_of_any_type_keeps_its_value(dtype):
    floats = [0.1, -0.0, 1e-40, 3e38, np.inf, np.nan]
    with np.errstate(all="ignore"):
        array = np.array(floats if dtypes.is_float(dtype) else dtypes.extremes(dtype), object).astype(dtype)
    module = module_of(lambda graph: graph.constant(array))
    assert_same(compile_on("interp", parse(str(module)))(), array)


@pytest.mark.parametrize("legacy", [False, "1.13"])
def test_a_float32_constant_keeps_its_last_bit(legacy):
    """The shortest digits of the first, 7.038531e-26, round to its neighbour when they are read as a float64."""
    bits = np.array([0x15AE43FD, 0x3F800001], np.uint32)
    with np.printoptions(legacy=legacy):
        text = str(module_of(lambda graph: graph.constant(bits.view(np.float32))))
    assert_same(compile_on("interp", parse(text))().view(np.uint32), bits)


@pytest.mark.parametrize("engine", ["interp", "cpu"])
def test_a_size_wraps_around_in_a_narrow_integer(engine):
    module = module_of(lambda graph, x: graph.sizes(x.shape[0], dtypes.I8).cast(np.int64), tensor("f4", "n"))
    assert compile_on(engine, module)(np.zeros(200, "f4")) == 200 - 256


def test_hand_written_ir_may_take_a_sequence():
    module = parse("""func.func @main(%s: !nn.sequence<?xf32>) -> !nn.tensor<i64> {
        %n = nn.sequence_length %s : tensor<i64>
        func.return %n : !nn.tensor<i64>
    }""")
    assert lowerdeck.compile(module, target="interp")([[1.0], [2.0, 3.0]]) == 2
