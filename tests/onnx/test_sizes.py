"""Shape arithmetic becomes size expressions, and no kernel."""

import lowerdeck
import numpy as np
import onnx
import pytest
from onnx_models import assert_matches_peer, fed, floats, noise, one_node, op_names, parsed

from targets import TARGETS

SPLIT_HEADS = """m (float[batch, length, 12] x) => (float[] y)
    <int64[1] one = {1}, int64[2] heads = {4, -1}, int64 zero = {0}> {
    shape = Shape(x)
    b = Gather(shape, zero)
    b1 = Mul(b, one)
    l1 = Shape<start = 1, end = 2>(x)
    target = Concat<axis = 0>(b1, l1, heads)
    y = Reshape(x, target)
}"""
IN_FLOATS = """m (float[1, 1, h, w] x) => (float[] y)
    <float[2] factors = {1.5, 2}, float three = {3}, int64[2] lead = {1, 1}> {
    hw = Shape<start = 2>(x)
    real = Cast<to = 1>(hw)
    scaled = Mul(real, factors)
    third = Div(scaled, three)
    up = Ceil(third)
    whole = Cast<to = 7>(up)
    target = Concat<axis = 0>(lead, whole)
    y = ConstantOfShape(target)
}"""


def test_a_computed_shape_leaves_only_the_reshape():
    assert op_names(parsed(SPLIT_HEADS)) == ["nn.reshape"]
    assert lowerdeck.compile(parsed(SPLIT_HEADS), target="interp").outputs[0].shape == ("batch", "length", 4, 3)


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_that_are_computed_in_floats(target):
    assert set(op_names(parsed(IN_FLOATS))) == {"nn.check", "nn.constant", "nn.broadcast"}
    assert_matches_peer(parsed(IN_FLOATS), *({"x": noise(1, 1, n, n + 1)} for n in range(7)), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_shape_keeps_what_is_known_beside_what_is_not(target):
    model = parsed("""m (float[n] x, int64[1] rows) => (float[] y) <int64[2] rest = {-1, 2}> {
        target = Concat<axis = 0>(rows, rest)
        y = Reshape(x, target)
    }""")
    assert lowerdeck.compile(model, target=target).outputs[0].shape[2] == 2
    assert_matches_peer(model, {"x": noise(12), "rows": np.array([3])}, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_the_exporter_derives_anew_is_recognised(target):
    model = parsed("""m (float[1, 1, n] x) => (float[] y) <int64[1] one = {1}, int64[1] two = {2}> {
        halved = MaxPool<kernel_shape = [1], strides = [2]>(x)
        n = Shape<start = 2>(x)
        less = Sub(n, one)
        half = Div(less, two)
        length = Add(half, one)
        flat = Reshape(halved, length)
        y = Add(flat, halved)
    }""")
    assert not {"nn.broadcast", "nn.bind_size"} & set(op_names(model))
    assert_matches_peer(model, {"x": noise(1, 1, 1)}, {"x": noise(1, 1, 6)}, target=target)


def test_enlarging_by_a_whole_factor_gathers_nothing():
    model, _ = one_node("Resize", fed(1, 2, 3, 4, open_axes=(2, 3)), None, floats(1, 1, 2, 3))
    assert op_names(model) == ["nn.reshape", "nn.broadcast", "nn.reshape"]


def test_a_fixed_resize_computes_no_coordinates():
    model, _ = one_node("Resize", fed(1, 2, 3, 4), None, floats(1, 1, 1.5, 3), mode="linear")
    assert set(op_names(model)) == {"nn.constant", "nn.gather", "nn.mul", "nn.add"}


def chain(inputs, step, count):
    lines = "\n".join(step.format(i=i, j=i + 1) for i in range(count))
    return parsed(f"m ({inputs}) => (float[] x{count}) <int64[1] one = {{1}}, int64[1] less = {{-1}}> {{ {lines} }}")


def test_constants_that_keep_doubling_are_left_to_the_run():
    step = "n{i} = Neg(x{i}) x{j} = Concat<axis = 0>(x{i}, n{i})"
    model = chain("", step, 34)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, np.int8), "x0"))
    constants = [op.array for op in lowerdeck.import_model(model).walk() if op.name == "nn.constant"]
    assert 0 < sum(array.nbytes for array in constants) <= 2**28


def test_a_huge_window_over_a_constant_is_left_to_the_run():
    model, _ = one_node("MaxPool", noise(1, 1, 1), kernel_shape=[2**30], pads=[2**29, 2**29])
    assert "nn.pool" in op_names(model)


def test_ten_thousand_nodes_in_reverse_order():
    step = "s{i} = Shape(x{i}) t{i} = Add(s{i}, one) u{i} = Sub(t{i}, one) x{j} = Reshape(x{i}, u{i})"
    model = chain("float[n] x0", step, 2500)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(nodes[::-1])
    assert op_names(model) == []


@pytest.mark.parametrize(
    ("inputs", "step", "count"),
    [
        ("float[a] x0, float[b] y, float[c] z", "p{i} = Add(x{i}, y) x{j} = Mul(p{i}, z)", 30),
        ("float[a] x0", "p{i} = Slice(x{i}, one, less) x{j} = Concat<axis = 0>(p{i}, x{i}, p{i})", 40),
        (
            "float[a] x0",
            "s{i} = Shape(x{i}) t{i} = Add(s{i}, one) u{i} = Mul(s{i}, t{i}) x{j} = ConstantOfShape(u{i})",
            40,
        ),
    ],
)
def test_sizes_stay_short(inputs, step, count):
    model = lowerdeck.compile(chain(inputs, step, count), target="interp")
    assert len(model.outputs[0].shape[0]) < 400
