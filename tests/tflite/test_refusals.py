"""Bad files and bad data get an error that names the cause."""

import lowerdeck
import numpy as np
import pytest
from lowerdeck import ModelError, RunError, UnsupportedError
from tflite_models import Net, T, const, noise, out, single, table

import targets

X = noise(2, 8)


def dense():
    return single("FULLY_CONNECTED", [X, const(noise(4, 8)), const(noise(4))], out(name="layer"), "FullyConnected")


def changed(change):
    net = dense()
    change(net)
    return net


def setting(owner, **fields):
    return changed(lambda net: vars(owner(net)).update(fields))


def operator(net):
    return net.graph.operators[0]


def calls_itself():
    return single("IF", [np.array(True)], None, "If", then_subgraph_index=0, else_subgraph_index=0)


def reads_nothing():
    net = Net()
    handle = net.op("VAR_HANDLE", [], out("RESOURCE"), "VarHandle", shared_name="v")
    return net.gives(net.op("READ_VARIABLE", [handle], out()))


def axis_from_data():
    net = Net()
    return net.gives(net.op("SUM", [X, net.op("CAST", [noise(1)], out("i4", name="axis"))], None, "Reducer"))


BAD = [
    (setting(operator, inputs=[0, 99, 2]), ModelError, "operator 0 refers to tensor 99, but there are 4"),
    (setting(operator, inputs=[0, -2, 2]), ModelError, "refers to tensor -2"),
    (setting(operator, outputs=[-1]), ModelError, "refers to tensor -1"),
    (setting(operator, opcodeIndex=5), ModelError, "refers to operator code 5, but there are 1"),
    (
        setting(operator, inputs=[0]),
        ModelError,
        r"node 'layer' \(FULLY_CONNECTED\) is not valid:\n  its input 1 is missing",
    ),
    (setting(operator, inputs=[3, 1, 2]), ModelError, "'layer' has no data, and no earlier operator computes it"),
    (setting(lambda net: net.graph, outputs=[4]), ModelError, "a subgraph refers to tensor 4"),
    (setting(lambda net: net.graph.tensors[1], buffer=9), ModelError, "refers to buffer 9, but there are 3"),
    (setting(lambda net: net.graph.tensors[1], shape=[4, 9]), ModelError, "128 bytes for 36 elements"),
    (setting(lambda net: net.graph.tensors[3], type=2), ModelError, "'layer' is declared as INT32, but gets float32"),
    (setting(lambda net: net.graph.tensors[0], type=5), UnsupportedError, "has the type STRING"),
    (setting(lambda net: net.graph.tensors[1], externalBuffer=1), UnsupportedError, "is stored in another file"),
    (setting(lambda net: net.model.buffers[1], offset=10**6, size=128), ModelError, "a buffer ends at byte 1000128"),
    (setting(lambda net: net.model, subgraphs=[]), ModelError, "it has no subgraph"),
    (setting(lambda net: net.model, version=4), UnsupportedError, "version 4 of the TFLite schema"),
    (setting(lambda net: net.model.operatorCodes[0], builtinCode=999), UnsupportedError, "builtin operator 999"),
    (setting(lambda net: operator(net).builtinOptions, weightsFormat=1), UnsupportedError, "option 'weights_format'"),
    (setting(lambda net: operator(net).builtinOptions, quantSpec=[1]), UnsupportedError, "option 'field 5'"),
    (
        setting(lambda net: operator(net).builtinOptions, fusedActivationFunction=5),
        UnsupportedError,
        "fused activation",
    ),
    (
        changed(lambda net: setattr(net.model, "signatureDefs", [table("SignatureDef", subgraph_index=3)])),
        ModelError,
        "subgraph 3",
    ),
    (
        single("Unheard", [X], custom=b""),
        UnsupportedError,
        r"\(Unheard\)(?s:.*)custom operator(?s:.*)tflite\.converter",
    ),
    (single("FlexErf", [X], custom=b""), UnsupportedError, r"Flex operator(?s:.*)SELECT_TF_OPS"),
    (single("SKIP_GRAM", [X]), UnsupportedError, r"\(SKIP_GRAM\) cannot be compiled"),
    (single("TFLite_Detection_PostProcess", [X], custom=b"\1\2\3"), ModelError, "not a FlexBuffer map"),
    (single("NEG", [T(noise(3, dtype="i1"), 0.5)]), UnsupportedError, "is quantised"),
    (single("RELU", [T(noise(3, dtype="i1"), 0.5, 300)]), ModelError, "zero point 300"),
    (single("RELU", [T(noise(3, dtype="i1"), np.nan)]), ModelError, "a scale of"),
    (single("DEQUANTIZE", [T(noise(3, 2, dtype="i1"), [0.5, 2])], out()), ModelError, "2 scales for 3 channels"),
    (single("ADD", [X, noise(3)]), ModelError, "must agree, but are 8 and 3"),
    (single("WHILE", [X], None, "While", body_subgraph_index=7), ModelError, "refers to subgraph 7"),
    (single("QUANTIZE", [T(noise(3, dtype="i1"), 0.5)], out("i8", 0.5)), ModelError, "is not a quantised tensor"),
    (calls_itself(), UnsupportedError, "calls itself"),
    (reads_nothing(), UnsupportedError, "'v' may be read before"),
    (axis_from_data(), UnsupportedError, "needs the value of 'axis' when compiling"),
]


@pytest.mark.parametrize(("net", "kind", "message"), BAD, ids=[message[:40] for *_, message in BAD])
def test_bad_models(net, kind, message, tmp_path):
    (path := tmp_path / "bad.tflite").write_bytes(net.bytes())
    with pytest.raises(kind, match=message) as caught:
        lowerdeck.compile(path, "interp")
    assert str(caught.value).startswith(str(path))


def test_every_truncation():
    data = dense().bytes()
    for length in range(8, len(data.rstrip(b"\0"))):
        with pytest.raises(ModelError, match="truncated or corrupt"):
            lowerdeck.import_model(data[:length])


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_stops_the_run(index, target):
    net = single("GATHER", [T(X, name="x"), T(np.zeros(1, "i4"), name="i")], out(name="rows"), "Gather")
    with pytest.raises(RunError, match=r"'rows'.*out of range"):
        lowerdeck.compile(net.bytes(), target).run({"x": X, "i": np.array([index], "i4")})


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("kind", "message"), [("SQRT", "no square root"), ("DIV", "divided by zero")])
def test_integers_have_no_nan(kind, message, target):
    x = T(np.array([5, 2, 1], "i1"), 0.5, 2)
    net = single(kind, [x] * (1 + (kind == "DIV")))
    with pytest.raises(RunError, match=message):
        lowerdeck.compile(net.bytes(), target).run(net.feeds)
