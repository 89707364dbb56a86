"""Files as they come, and what a caller sees of them."""

import io
import zipfile
from pathlib import Path

import lowerdeck
import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from lowerdeck.dialects.attributes import Param, ShapedType
from lowerdeck.frontends import tflite
from lowerdeck.frontends.tflite import registry, support_table
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic.sizes import Expr
from tflite_models import Net, T, assert_same, check, const, litert, noise, out, single, table

import targets

X, WEIGHTS = noise(2, 8), noise(4, 8)
on_targets = pytest.mark.parametrize("target", targets.TARGETS)


def dense(weights=None):
    return single("FULLY_CONNECTED", [T(X, name="x"), weights or const(WEIGHTS), None], None, "FullyConnected")


def run(data, target="interp"):
    return lowerdeck.compile(data, target).run({"x": X})


def test_names_order_and_quantisation_show():
    net = Net()
    a, b = T(noise(2, 3, dtype="i1"), 0.5, -3, name="z", open_axes=(0,)), T(noise(3), name="größe")
    stored = net.op("QUANTIZE", [b], out("i1", [0.5, 0.25, 2], [0, 1, 2], shape=[3], name="q"))
    model = lowerdeck.compile(net.gives(net.op("DEQUANTIZE", [a], out(name="real")), stored).bytes(), "interp")
    assert [(info.name, info.dtype, info.shape, info.quantization) for info in (*model.inputs, *model.outputs)] == [
        ("größe", "f4", (3,), None),
        ("z", "i1", ("batch", 3), lowerdeck.Quantization((0.5,), (-3,))),
        ("real", "f4", ("batch", 3), None),
        ("q", "i1", (3,), lowerdeck.Quantization((0.5, 0.25, 2), (0, 1, 2), 0)),
    ]


def test_missing_and_repeated_names_become_distinct():
    net = single("ADD_N", [T(X, name=""), T(X, name="x"), T(X, name="x")], out(name=""))
    model = lowerdeck.compile(net.bytes(), "interp")
    assert [info.name for info in (*model.inputs, *model.outputs)] == ["input0", "x", "x_2", "output0"]


@on_targets
def test_open_sizes_stay_open(target):
    net = Net()
    image = net.op(
        "MAX_POOL_2D",
        [T(noise(1, 4, 4, 2), open_axes=(0, 1, 2))],
        None,
        "Pool2D",
        stride_h=2,
        stride_w=2,
        filter_height=3,
        filter_width=3,
    )
    batch = net.op(
        "STRIDED_SLICE",
        [net.op("SHAPE", [image], out("i4"), "Shape", out_type=2), [0], [1], [1]],
        None,
        "StridedSlice",
        shrink_axis_mask=1,
    )
    flat = net.op("RESHAPE", [image, net.op("PACK", [batch, -1], None, "Pack", values_count=2)])
    check(net.gives(flat), target, [noise(3, 5, 8, 2)], [noise(2, 1, 1, 2)])
    assert {op.name for op in lowerdeck.import_model(net.bytes()).walk() if op.results} == {"nn.pool", "nn.reshape"}


@on_targets
def test_a_model_is_specialised_on_what_decides_a_rank_or_an_axis(target):
    check(single("SUM", [X, np.array([0], "i4")], None, "Reducer"), target, [X, np.array([-1], "i4")])
    check(single("SQUEEZE", [T(noise(1, 3), open_axes=(0,))], None, "Squeeze"), target, [noise(2, 3)])


@on_targets
def test_shapes_resize_a_fixed_input(target):
    net = Net()
    image = T(noise(1, 4, 4, 2), name="image")
    inputs = [image, const(noise(3, 3, 3, 2)), const(noise(3))]
    features = net.op("CONV_2D", inputs, out(shape=[1, 4, 4, 3]), "Conv2D", stride_h=1, stride_w=1)
    scores = net.op("FULLY_CONNECTED", [features, const(noise(5, 3)), None], out(shape=[16, 5]), "FullyConnected")
    data = net.gives(scores, net.op("NEG", [T(X, name="rows")], out(shape=X.shape))).bytes()
    feeds = {"image": noise(3, 5, 2, 2), "rows": noise(7)}
    model = lowerdeck.compile(data, target, shapes={name: x.shape for name, x in feeds.items()})
    assert [info.shape for info in model.outputs] == [(30, 5), (7,)]
    assert_same(model.run(feeds), litert(data)(feeds))
    with pytest.raises(lowerdeck.InputError, match="must have the shape"):
        model.run(net.feeds)
    with pytest.raises(lowerdeck.InputError, match="must have the shape"):
        lowerdeck.compile(data, "interp").run(feeds)


def test_a_new_shape_that_an_operator_cannot_take():
    data = single("RESHAPE", [T(X, name="x"), [4, 4]], out(name="square")).bytes()
    with pytest.raises(lowerdeck.InputError, match=r"(?s)node 'square'.*the shape \[2, 8\], not \[3, 8\]"):
        lowerdeck.compile(data, "interp", shapes={"x": (3, 8)})


@pytest.mark.parametrize("name", ["x:0", "x"])
def test_resizing_a_model_that_compiles_at_the_call(name):
    net = single("SUM", [T(X, name="x:0"), np.array([1], "i4")], out(shape=[2]), "Reducer")
    net.model.signatureDefs = [table("SignatureDef", signature_key="sum", inputs=[table("TensorMap", name="x")])]
    model, x = lowerdeck.compile(net.bytes(), "interp", shapes={name: (5, 8)}), noise(5, 8)
    assert model.outputs[0].shape is None
    assert_same([model(x, np.array([1], "i4"))], [x.sum(1)])


def with_signatures():
    net = single("NEG", [T(X, name="first_x:0", open_axes=(0,))], out(name="call:0"))
    other = Net(net)
    other.gives(other.op("ABS", [T(X, name="second_x:0")], out(name="call_1:0")))
    x, y = ([table("TensorMap", name=name, tensor_index=index)] for index, name in enumerate("xy"))
    net.model.signatureDefs = [
        table("SignatureDef", signature_key=key, subgraph_index=index, inputs=x, outputs=y)
        for index, key in enumerate(["first", "second"])
    ]
    return net.bytes()


def test_signatures():
    data = with_signatures()
    first = lowerdeck.compile(data, "interp", shapes={"x": (2, 8)})
    assert [(info.name, info.shape) for info in first.inputs] == [("first_x:0", (2, 8))]
    assert_same(first.run({"first_x:0": X}), [-X])
    for name in ("second/y", "call_1:0"):
        assert_same(lowerdeck.compile(data, "interp", outputs=[name]).run({"second_x:0": X}), [abs(X)])
    with pytest.raises(lowerdeck.InputError, match="different signatures"):
        lowerdeck.compile(data, "interp", outputs=["first/y", "second/y"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"nobody": (1,)}}, "no input named 'nobody'"),
        ({"shapes": {"x": (2, 9)}, "constants": {"x": X}}, r"has the shape \[2, 9\], not \[2, 8\]"),
        ({"constants": {"x": X[0]}}, "has the shape"),
        ({"constants": {"x": None}}, "must be an array"),
        ({"constants": {"x": X * 1j}}, "array of numbers"),
        ({"outputs": ["nothing"]}, "no tensor named 'nothing'"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(lowerdeck.InputError, match=message):
        lowerdeck.compile(with_signatures(), "interp", **options)


def test_pinned_inputs_and_inner_outputs():
    net = Net()
    inner = net.op("SUB", [T(X, name="x"), T(X, name="y")], out(name="inner"), "Sub")
    data = net.gives(net.op("Unheard", [inner], custom=b"")).bytes()
    model = lowerdeck.compile(data, "interp", constants={"y": np.ones((2, 8))}, outputs=["inner"])
    assert_same(model.run({"x": X}), [X - 1])


@pytest.mark.parametrize(("old", "new"), [(9, 0), (0, 9), (9, 9)])
def test_either_opcode_field(old, new):
    net = dense()
    net.model.operatorCodes[0].deprecatedBuiltinCode, net.model.operatorCodes[0].builtinCode = old, new
    assert_same(run(net.bytes()), [X @ WEIGHTS.T])


def test_a_zip_of_metadata_may_follow():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("labels.txt", "cat\ndog\n")
    assert_same(run(dense().bytes() + archive.getvalue()), [X @ WEIGHTS.T])


@on_targets
@pytest.mark.parametrize("offset", [4096, 4099])
def test_buffers_after_the_flatbuffer_aligned_or_not(offset, target):
    net = dense()
    net.model.buffers[1] = table("Buffer", offset=offset, size=WEIGHTS.nbytes)
    assert_same(run(net.bytes().ljust(offset, b"\0") + WEIGHTS.tobytes(), target), [X @ WEIGHTS.T])


@on_targets
def test_float16_weights_become_constants(target):
    net = Net()
    weights = net.op("DEQUANTIZE", [const(WEIGHTS.astype("f2"))], out())
    check(net.gives(net.op("FULLY_CONNECTED", [X, weights, None], None, "FullyConnected")), target)
    assert [op.name for op in lowerdeck.import_model(net.bytes()).walk() if op.results] == ["nn.constant", "nn.matmul"]


def packed(values, bits):
    pieces = (values.reshape(-1, 8 // bits) & (2**bits - 1)) << np.arange(0, 8, bits)
    return pieces.sum(1).astype("u1")


@on_targets
@pytest.mark.parametrize("bits", [4, 2])
def test_packed_weights(bits, target):
    values = noise(4, 8, dtype="i4", low=-(2 ** (bits - 1)), high=2 ** (bits - 1))
    weights = const(packed(values, bits), [0.1, 0.2, 0.3, 0.4], dtype=f"INT{bits}", shape=[4, 8])
    check(
        single("FULLY_CONNECTED", [T(noise(3, 8, dtype="i1"), 0.1, 3), weights, None], None, "FullyConnected"), target
    )


@pytest.mark.parametrize("block", [4, 8])
def test_weights_with_a_scale_for_each_block(block):
    values, scales = noise(4, 8, dtype="i4", low=-8, high=8), noise(4, 8 // block, dtype="f2")
    net = dense(const(packed(values, 4), dtype="INT4", shape=[4, 8]))
    blocks = table("BlockwiseQuantization", scales=net.index(const(scales)), zero_points=-1, block_size=block)
    net.graph.tensors[1].quantization = table("QuantizationParameters", details_type=2, details=blocks)
    assert_same(run(net.bytes()), [X @ (values * scales.repeat(block, 1)).astype("f4").T])
    assert ("nn.dequantize_blocks" in str(lowerdeck.import_model(net.bytes()))) == (block == 8)  # a whole word


def compressed(segments, indices):
    return table(
        "DimensionMetadata",
        format=1,
        array_segments_type=1,
        array_segments=table("Int32Vector", values=segments),
        array_indices_type=3,
        array_indices=table("Uint8Vector", values=indices),
    )


@pytest.mark.parametrize("blocked", [False, True])
def test_sparse_weights(blocked):
    def whole(size):
        return table("DimensionMetadata", dense_size=size)

    if blocked:
        levels = {"dim_metadata": [whole(2), compressed([0, 1, 3], [1, 0, 1]), whole(2), whole(4)], "block_map": [0, 1]}
    else:
        levels = {"dim_metadata": [whole(4), compressed([0, 2, 2, 3, 6], [1, 7, 0, 2, 3, 4])]}
    sparsity = table("SparsityParameters", traversal_order=list(range(len(levels["dim_metadata"]))), **levels)
    net = single("DENSIFY", [const(noise(24 if blocked else 6), shape=[4, 8], extra={"sparsity": sparsity})])
    check(net, "interp")


def test_a_converter_for_a_custom_operator(monkeypatch):
    monkeypatch.setitem(registry._USERS, ("Scale", True), None)  # so that it is gone afterwards

    @tflite.converter("Scale", custom=True)
    def scale(graph, node):
        return node.input(0) * node.attributes["factor"]

    assert_same(run(single("Scale", [T(X, name="x")], custom=flexbuffers.Dumps({"factor": 2.5})).bytes()), [X * 2.5])


def test_a_custom_operator_reads_attributes_as_onnx_converters_do():
    @tflite.converter("Affine", custom=True)
    def affine(graph, node):
        assert (node.op_type, node.string("mode", "plain"), node.has("bias")) == ("Affine", "plain", False)
        return node.input(0) * node.real("factor") + sum(node.integers("terms", []))

    def imported(**attributes):
        return single("Affine", [T(X, name="x")], custom=flexbuffers.Dumps(attributes)).bytes()

    assert_same(run(imported(factor=2, terms=[1, 3])), [X * 2 + 4])
    with pytest.raises(lowerdeck.ModelError, match=r"(?s)\(Affine\).*'factor' is missing"):
        run(imported(terms=[1]))
    with pytest.raises(lowerdeck.ModelError, match="'terms' must be of type INTS"):
        run(imported(factor=2, terms=[1.5]))


def small_network():
    """The same layers in both formats, with the image channels-last in both."""
    filters, bias, depthwise, final = noise(8, 3, 3, 3), noise(8), noise(1, 3, 3, 8), noise(5, 8)
    net = Net()
    y = net.op(
        "CONV_2D",
        [T(noise(1, 9, 9, 3), name="x"), const(filters), const(bias)],
        None,
        "Conv2D",
        stride_h=2,
        stride_w=2,
        fused_activation_function=1,
    )
    z = net.op("DEPTHWISE_CONV_2D", [y, const(depthwise), const(bias)], None, "DepthwiseConv2D", stride_h=1, stride_w=1)
    y = net.op(
        "MAX_POOL_2D",
        [net.op("ADD", [y, z], None, "Add")],
        None,
        "Pool2D",
        stride_h=2,
        stride_w=2,
        filter_height=2,
        filter_width=2,
    )
    y = net.op(
        "FULLY_CONNECTED",
        [net.op("MEAN", [y, [1, 2]], None, "Reducer"), const(final), const(bias[:5])],
        None,
        "FullyConnected",
    )
    net.gives(net.op("SOFTMAX", [y], None, "Softmax", beta=1))
    twin = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        twin (float[1, 9, 9, 3] x) => (float[1, 5] y) {
            image = Transpose<perm = [0, 3, 1, 2]>(x)
            a = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(image, filters, bias)
            b = Relu(a)
            c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, depthwise, bias)
            d = Add(b, c)
            e = MaxPool<kernel_shape = [2, 2], strides = [2, 2], auto_pad = "SAME_UPPER">(d)
            f = GlobalAveragePool(e)
            g = Flatten(f)
            h = Gemm<transB = 1>(g, final, final_bias)
            y = Softmax(h)
        }""")
    arrays = {"filters": filters.transpose(0, 3, 1, 2), "depthwise": depthwise.transpose(3, 0, 1, 2)}
    arrays |= {"bias": bias, "final": final, "final_bias": bias[:5]}
    twin.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return net, twin


def optimized(source):
    module = lowerdeck.import_model(source)
    for step in pipeline(SetTarget("cpu"), "import", "optimize", {}):
        step.apply(None, module)
    return module


def test_both_formats_optimise_to_the_same_ops():
    net, twin = small_network()
    assert_same(lowerdeck.compile(twin, "interp").run(net.feeds), litert(net.bytes())(net.feeds))

    def computation(source):
        ops = (op for op in optimized(source).walk() if op.results and op.name not in ("nn.constant", "nn.reshape"))
        return [(op.name, op.parameters, op.results[0].type.count) for op in ops]

    assert computation(net.bytes()) == computation(twin)


def plain_values(value):
    if isinstance(value, tuple):
        return [item for part in value for item in plain_values(part)]
    return list(value.terms.values()) if isinstance(value, Expr) else [value]


def test_sizes_leave_the_importer_as_python_integers():
    from mutation_seeds import tflite_seeds

    huge = single("RESHAPE", [T(X, shape=[65536, 65536]), [-1, 2**30]])  # its count overflows int32
    found = []
    for data in [*tflite_seeds(), small_network()[0].bytes(), huge.bytes()]:
        for op in lowerdeck.import_model(data).walk():
            for held in (*op.properties.values(), *op.attributes.values(), *op.result_types):
                found += plain_values(held.data) if isinstance(held, Param | ShapedType) else []
    assert {type(item) for item in found if isinstance(item, int | np.integer)} <= {int, bool}
    assert lowerdeck.compile(huge.bytes(), "interp").outputs[0].shape == (4, 2**30)


def test_the_table_of_operators_is_current():
    page = (Path(__file__).parents[2] / "docs/tflite-operators.md").read_text(encoding="utf-8")
    assert page.endswith(support_table.table())
