"""What `export_onnx` and `-t onnx` write, as ONNX's checker, ONNX Runtime and LiteRT see it."""

import json
import random
import subprocess
import sys

import lowerdeck
import numpy as np
import onnx
import onnxruntime
import pytest
import shipped_models
import small_models
from commands import command, succeeding
from lowerdeck.backends.onnx.graphs import all_nodes
from lowerdeck.extensions import full_context
from lowerdeck.passes.pipeline import expanded
from lowerdeck.testing import onnx_peer
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.strategies import ALL_TYPES, build_graph, generators_of
from onnx_models import assert_close, fed, noise, one_node, peer
from tflite_models import Net, T, assert_same, const, litert, out, single

F32 = [np.dtype("f4")]
PHASES = ("import", "legalize", "optimize")


def after(source, phase):
    module = lowerdeck.import_model(source)
    for step in expanded(module, (), phase):
        step.apply(full_context(), module)
    return module


def exported(source, phase="import", **options):
    model = lowerdeck.export_onnx(after(source, phase), **options)
    onnx.checker.check_model(model, full_check=True)
    return model


def operators(model):
    return [node.op_type for node in all_nodes(model.graph.node)]


def is_compared(subject, module, seed):
    try:
        example = find(subject, module, onnx_peer.finite_trials(module, 3, seed))
    except NothingCompared:
        return False
    assert example is None, example.describe(f"writing ONNX (seed {seed})")
    return True


@pytest.mark.parametrize("name", [name for name in GENERATORS if name not in ("nn.check", "nn.assert")])
def test_each_op_agrees_with_the_interpreter(name):
    """It draws until enough graphs have been compared, so that no op passes by being refused."""
    compared = 0
    for seed in range(40):
        chance = random.Random(f"{name} {seed}")
        module = build_graph(chance.randrange, generators_of([name]), 1, chance.choice([F32, onnx_peer.TYPES]))
        opset = chance.choice([13, 17, 20, 23])
        subjects = onnx_peer.in_onnxruntime(opset), onnx_peer.imported_again(opset)
        compared += all(is_compared(subject, module, seed) for subject in subjects)
        if compared == 3:
            return
    pytest.fail(f"only {compared} graphs could be compared")


@pytest.mark.parametrize("phase", PHASES)
def test_generated_graphs_agree_with_the_interpreter(phase):
    compared = 0
    for seed in range(16):
        chance = random.Random(f"{phase} {seed}")
        types = chance.choice([F32, onnx_peer.TYPES, ALL_TYPES])
        module = after(build_graph(chance.randrange, generators_of(None), 6, types), phase)
        if "sequence" not in str(module):  # once legalized, the two sides would take it in different forms
            compared += is_compared(onnx_peer.imported_again(), module, seed)
            compared += types is not ALL_TYPES and is_compared(onnx_peer.in_onnxruntime(), module, seed)
    assert compared >= 10


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("make", [shipped_models.classifier, shipped_models.suppression, shipped_models.recurrence])
def test_a_model_gives_its_own_results(make, phase):
    data, arrays = make()
    original = onnx.load_from_string(data)
    feeds = {value.name: array for value, array in zip(original.graph.input, arrays)}
    assert_close(peer(exported(data, phase), feeds), peer(original, feeds), 1e-5)


@pytest.mark.parametrize("phase", PHASES[:2])
def test_a_network_has_its_own_operators_and_names(phase):
    model = exported(small_models.classifier(), phase)
    assert operators(model) == "Conv Relu Conv Add Tanh GlobalAveragePool Reshape MatMul Softmax".split()  # noqa: SIM905
    assert [node.name for node in model.graph.node] == [node.name for node in small_models.classifier().graph.node]
    assert [*model.graph.input, *model.graph.output] == [
        *small_models.classifier().graph.input,
        *small_models.classifier().graph.output,
    ]


STATE = [noise(1, 9, 5), noise(1, 9, 3), noise(1, 18)]
IDIOMS = [
    ("Clip", [fed(2, 5), np.float32(-0.5), np.float32(0.25)], {}),
    ("HardSigmoid", [fed(2, 5)], {"alpha": 0.7}),
    ("LeakyRelu", [fed(2, 5)], {"alpha": 0.3}),
    ("PRelu", [fed(2, 5), noise(5)], {}),
    ("Elu", [fed(2, 5)], {"alpha": 0.3}),
    ("Gelu", [fed(2, 5)], {}),
    ("ReduceMean", [fed(2, 5, 3, open_axes=[1]), np.int64([1])], {}),
    ("LayerNormalization", [fed(2, 5), noise(5), noise(5, scale=2)], {}),
    ("Gather", [fed(2, 5, 3), np.int64(3)], {"axis": 1}),
    ("Resize", [fed(1, 2, 3, 4, open_axes=[2]), None, np.float32([1, 1, 2, 3])], {}),
    ("AveragePool", [fed(1, 2, 5, 5)], {"kernel_shape": [3, 3], "pads": [1, 0, 1, 0]}),
    (
        "MaxPool",
        [fed(1, 2, 6, 5, open_axes=[2])],
        {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ),
    ("ConvTranspose", [fed(1, 4, 3), noise(4, 3, 3), noise(6)], {"strides": [2], "group": 2, "output_padding": [1]}),
    ("GRU", [fed(4, 2, 5, open_axes=[0]), *STATE], {"hidden_size": 3}),
    ("GRU", [fed(4, 2, 5), *STATE], {"hidden_size": 3, "linear_before_reset": 1, "direction": "reverse"}),
    ("LSTM", [fed(4, 2, 5, open_axes=[1]), noise(1, 12, 5), noise(1, 12, 3), noise(1, 24)], {"hidden_size": 3}),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes"), IDIOMS, ids=[case[0] for case in IDIOMS])
def test_an_operator_that_the_importer_spells_out_comes_back(kind, inputs, attributes):
    original, feeds = one_node(kind, *inputs, opset=20, **attributes)
    model = exported(original)
    around = {"Shape", "Concat", "Expand", "Reshape", "Slice"} if kind in ("GRU", "LSTM") else set()
    assert [name for name in operators(model) if name not in around] == [kind]
    assert_close(peer(model, feeds), peer(original, feeds), 1e-5)


def test_a_loop_that_only_resembles_an_lstm_stays_a_loop():
    weights = noise(1, 12, 5), noise(1, 12, 3)
    original, feeds = one_node("LSTM", fed(4, 2, 5), *weights, hidden_size=3, activations=["Sigmoid", "Tanh", "Relu"])
    model = exported(original)
    assert "Loop" in operators(model)
    assert_close(peer(model, feeds), peer(original, feeds), 1e-5)


def test_what_a_runtime_may_lack_is_spelled_out():
    padded, image = one_node("Conv", fed(1, 2, 6, open_axes=[2]), noise(3, 2, 3), strides=[2], auto_pad="SAME_UPPER")
    fused, rows = one_node("SkipLayerNormalization", fed(1, 2, 4), noise(1, 2, 4), noise(4), domain="com.microsoft")
    for original, feeds in ((padded, image), (fused, rows)):
        model = exported(original, "legalize", opset=13)
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 13)]
        assert "auto_pad" not in str(model) and "microsoft" not in str(model)
        assert_close(peer(model, feeds), peer(original, feeds), 1e-5)


def test_a_tflite_network_has_a_transpose_only_at_each_end():
    net, window = Net(), {"stride_w": 1, "stride_h": 1, "fused_activation_function": 3}
    y = x = T(noise(1, 6, 6, 4))
    for _ in range(3):
        y = net.op("CONV_2D", [y, const(noise(4, 3, 3, 4)), const(noise(4))], out(), "Conv2D", **window)
    model = exported(data := net.gives(net.op("ADD", [y, x], out(), "Add")).bytes())
    assert (operators(model).count("Transpose"), operators(model).count("Clip")) == (2, 3)
    assert_same(peer(model, net.feeds), litert(data)(net.feeds))


@pytest.mark.parametrize(("phase", "opset"), [("import", 13), ("optimize", 20)])
def test_an_int8_tflite_network_gives_the_same_bytes(phase, opset):
    data, (x,) = shipped_models.int8_network()
    model = exported(data, phase, opset=opset)
    feeds = {(name := model.graph.input[0].name): x}
    assert {"ConvInteger", "MatMulInteger"} <= set(operators(model))
    assert_same(peer(model, feeds), litert(data)(feeds))
    noted = json.loads({entry.key: entry.value for entry in model.metadata_props}[f"quantization.{name}"])
    assert (noted["scales"], noted["zero_points"]) == ([0.5], [-3])


def test_rows_keep_their_own_scales_when_the_runtime_fuses():
    rows, weights = noise(4, 8) * np.float32([[1], [5], [20], [50]]), const(noise(4, 8, scale=30).astype("i1"), 0.01)
    net = single("FULLY_CONNECTED", [T(rows), weights, None], out(), "FullyConnected")
    session = onnxruntime.InferenceSession(exported(net.bytes()).SerializeToString())
    assert_same(session.run(None, net.feeds), litert(net.bytes())(net.feeds))


@pytest.mark.parametrize("phase", PHASES[:2])
def test_a_qdq_model(phase):
    text = """m (float[1, 2, 5, 5] x) => (int8[1, 3, 3, 3] y) <float s = {0.0625}, int8 z = {3}> {
        q = QuantizeLinear(x, s, z)
        seen = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis = 0>(stored, scales, zeros)
        sums = Conv(seen, w)
        y = QuantizeLinear(sums, s, z)
    }"""
    weights = {"stored": noise(3, 2, 3, 3, scale=20).astype("i1"), "zeros": np.int8([0, 0, 0])}
    original = small_models.from_text(text, **weights, scales=np.float32([2**-6, 2**-7, 2**-8]))
    model, feeds = exported(original, phase), {"x": noise(1, 2, 5, 5)}
    assert sorted(operators(model)) == sorted(operators(original)) or phase == "legalize"
    assert_close(peer(model, feeds), peer(original, feeds))


def test_state_becomes_an_input_and_an_output():
    data, (x,) = shipped_models.streaming()
    model, reference = exported(data), litert(data)
    given, *held = model.graph.input
    state = {value.name: np.zeros((1, 2), "f4") for value in held}
    assert [value.name for value in model.graph.output[1:]] == [f"{name}.next" for name in state]
    for _ in range(2):
        y, *following = peer(model, {given.name: x, **state})
        state = dict(zip(state, following))
        assert_same([y], reference({given.name: x}))


def test_metadata_and_external_data_survive_a_file_of_ir(tmp_path):
    original = small_models.classifier()
    original.doc_string, original.domain, original.model_version = 'Says "hello" <é>\n', "org.example", 7
    onnx.helper.set_model_props(original, {"labels": "{0: 'cat', 1: 'dog'}"})
    want = peer(original, feeds := {"image": small_models.image(2)})
    onnx.save(original, tmp_path / "in.onnx", save_as_external_data=True, location="out.onnx.data")
    refused = command("lowerdeck-opt", tmp_path / "in.onnx", "-t", "onnx", "-o", tmp_path / "out.onnx")
    assert "out.onnx.data holds the model's weights" in refused.err and not (tmp_path / "out.onnx").exists()

    succeeding("lowerdeck-opt", tmp_path / "in.onnx", "--until", "optimize", "-o", tmp_path / "m.mlir")
    succeeding("lowerdeck-opt", tmp_path / "m.mlir", "-t", "onnx", "-o", path := tmp_path / "new.onnx")
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path, load_external_data=False)
    for field in ("doc_string", "domain", "model_version", "metadata_props"):
        assert getattr(model, field) == getattr(original, field)
    assert model.graph.name == "m" and any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer))
    assert_close(onnxruntime.InferenceSession(path).run(None, feeds), want, 1e-5)


def test_it_goes_through_a_pipe_and_leaves_a_module_as_it_was(tmp_path):
    module = lowerdeck.import_model(path := small_models.saved(small_models.classifier(), tmp_path / "m.onnx"))
    before, model = str(module), lowerdeck.export_onnx(module)
    piped = subprocess.check_output([sys.executable, "-m", "lowerdeck.tools.opt", path, "-t", "onnx"])
    assert str(module) == before and piped == model.SerializeToString()


MASK = '%y = nn.not %x : tensor<4xi32> loc("mask")'
BITS = '%y = nn.bitcast %x <to=dtype("f8E5M2")> : tensor<4xf8E5M2> loc("bits")'


@pytest.mark.parametrize(
    ("types", "body", "flags", "message"),
    [
        ("i32 i32", MASK, ["--opset", "17"], "node 'mask' cannot be written as ONNX: opset 17 has no BitwiseNot"),
        ("i32 i32", MASK, ["--opset", "13"], "choose opset 18 or later"),
        ("i32 i32", MASK, ["--opset", "12"], "opset 12 cannot be written"),
        ("i32 i32", MASK, ["--until", "loops"], "lowered too far"),
        ("i32 i32", MASK, ["--opset", "18", "-t", "mlir"], "--opset is for ONNX output"),
        ("i32 i32", MASK, ["--split-input-file"], "-t onnx writes one model"),
        ("ui8 f8E5M2", BITS, [], "node 'bits' cannot be written as ONNX: there is no operator for nn.bitcast"),
    ],
)
def test_refusals(types, body, flags, message, tmp_path):
    given, result = (f"!nn.tensor<4x{name}>" for name in types.split())
    text = f"func.func @main(%x: {given}) -> {result} {{\n{body}\nfunc.return %y : {result}\n}}"
    done = command("lowerdeck-opt", "-t", "onnx", "-o", tmp_path / "m.onnx", *flags, stdin=text)
    assert done.status and message in done.err and not [*tmp_path.iterdir()], done.err


KERNEL_ONLY = """
from lowerdeck.rewriting import CustomOp, custom_op, nn, operand_def, result_def

@custom_op
class TwiceOp(CustomOp):
    name = "exits.twice"
    input = operand_def(nn.TensorType)
    result = result_def(nn.TensorType)
    infer_type = staticmethod(lambda x: x)
    evaluate = staticmethod(lambda x: 2 * x)
    build_kernel = staticmethod(lambda loops, x: loops.tabulate(x.type, lambda body, i: body.read(x, i) * 2))
"""


def test_an_op_that_has_only_a_kernel_is_refused_by_name(tmp_path):
    (tmp_path / "twice.py").write_text(KERNEL_ONLY)
    kind, flags = "!nn.tensor<4xf32>", ["--load", tmp_path / "twice.py", "-o", tmp_path / "out"]
    text = (
        f'func.func @main(%x: {kind}) -> {kind} {{\n%y = exits.twice %x : {kind} loc("y")\nfunc.return %y : {kind}\n}}'
    )
    done = subprocess.run(
        [sys.executable, "-m", "lowerdeck.tools.opt", *flags, "-t", "onnx"], input=text, text=True, capture_output=True
    )
    assert "node 'y' cannot be written as ONNX: there is no operator for exits.twice" in done.stderr
    assert done.returncode and not (tmp_path / "out").exists()
