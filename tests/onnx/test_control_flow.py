"""If, Loop, Scan, optionals, and the models that are specialised at the call."""

import lowerdeck
import numpy as np
import pytest
from onnx_models import Fed, assert_close, assert_matches_peer, fed, floats, noise, one_node, parsed

from targets import TARGETS

on_each_target = pytest.mark.parametrize("target", TARGETS)

SQUEEZE_IF_ONE = """m (float[n, 3] x) => (float[] y) {
    one = Constant<value_ints = [1]>()
    rows = Shape<end = 1>(x)
    single = Equal(rows, one)
    y = If(single) <
        then_branch = a () => (float[] squeezed) { zero = Constant<value_ints = [0]>() squeezed = Squeeze(x, zero) },
        else_branch = b () => (float[] same) { same = Identity(x) }>
}"""


@on_each_target
def test_branches_of_different_rank_are_chosen_by_shape(target):
    assert_matches_peer(parsed(SQUEEZE_IF_ONE), {"x": noise(1, 3)}, {"x": noise(2, 3)}, target=target)


@on_each_target
def test_an_axis_that_a_branch_chooses_by_shape(target):
    model = parsed("""m (float[n, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        rows = Shape<end = 1>(x)
        single = Equal(rows, one)
        axis = If(single) <then_branch = a () => (int64[1] p) { p = Identity(one) },
            else_branch = b () => (int64[1] q) { q = Identity(zero) }>
        y = ReduceSum(x, axis)
    }""")
    assert_matches_peer(model, {"x": noise(1, 3)}, {"x": noise(2, 3)}, target=target)


def test_importing_such_a_model_says_what_to_pin():
    with pytest.raises(lowerdeck.UnsupportedError, match="pin 'x' with shapes="):
        lowerdeck.import_model(parsed(SQUEEZE_IF_ONE))


BY_DATA = """m (float[100] x) => (float[] y) {
    zero = Constant<value_float = 0.0>()
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <then_branch = a () => (float[] p) { THEN }, else_branch = b () => (float[] q) { q = Neg(x) }>
}"""


def test_a_rank_that_the_data_decides_is_refused():
    with pytest.raises(lowerdeck.UnsupportedError, match=r"(?s)node 'y' \(If.*from its data"):
        lowerdeck.compile(parsed(BY_DATA.replace("THEN", "p = Identity(total)")), target="interp")


@on_each_target
def test_an_invalid_branch_is_a_fault_only_when_taken(target):
    broken = "s = Constant<value_ints = [7]>() p = Reshape(x, s)"
    model, ones = lowerdeck.compile(parsed(BY_DATA.replace("THEN", broken)), target=target), np.ones(100, np.float32)
    with pytest.raises(lowerdeck.RunError, match="100 elements cannot be reshaped into 7"):
        model(ones)
    assert_close([model(-ones)], [ones])


@on_each_target
def test_nested_loops_capture_grow_and_exit_early(target):
    model = parsed("""m (float[n] x, int64 trips, float bound) => (float[?] grown, float[?] totals) {
        yes = Constant<value = bool {1}>()
        grown, totals = Loop(trips, yes, x) <body = outer (int64 i, bool go, float[?] a)
            => (bool on, float[?] c, float t) {
            b = Loop(i, yes, x) <body = inner (int64 j, bool go2, float[?] p) => (bool on2, float[?] q) {
                on2 = Identity(go2)
                q = Add(p, x)
            }>
            c = Concat<axis = 0>(a, b)
            t = ReduceSum<keepdims = 0>(c)
            on = Less(t, bound)
        }>
    }""")
    runs = [{"x": floats(1, 2), "trips": np.array(4), "bound": np.array(bound, np.float32)} for bound in (1e9, 10)]
    assert_matches_peer(model, *runs, target=target)


@on_each_target
@pytest.mark.parametrize("step", ["axis = Constant<value_ints = [0]>() b = Unsqueeze(a, axis)", "b = Add(a, x)"])
def test_state_that_changes_rank(step, target):
    model = parsed(f"""m (float[2] x, int64 trips) => (float[] y) {{
        start = Constant<value_float = 1.0>()
        yes = Constant<value = bool {{1}}>()
        y = Loop(trips, yes, start) <body = body (int64 i, bool go, float[] a) => (bool on, float[] b) {{
            on = Identity(go) {step}
        }}>
    }}""")
    assert_matches_peer(model, *({"x": floats(1, 2), "trips": np.array(n)} for n in (0, 1, 3)), target=target)


@on_each_target
def test_a_stack_with_no_trip_has_the_declared_sizes(target):
    model = parsed("""m (float[5] x, int64 trips) => (float[] all) <int64[1] one = {1}> {
        all = Loop(trips, "") <body = body (int64 i, bool go) => (bool on, float[1] item) {
            on = Identity(go) start = Mul(i, one) end = Add(i, one) item = Slice(x, start, end)
        }>
    }""")
    assert_matches_peer(model, *({"x": noise(5), "trips": np.array(n)} for n in (0, 3)), target=target)


@on_each_target
@pytest.mark.parametrize("open_axes", [(), (0,)])
def test_a_recurrent_layer_with_no_step_keeps_its_state(open_axes, target):
    start = noise(1, 2, 4)
    model, feeds = one_node(
        "RNN", fed(0, 2, 3, open_axes=open_axes), noise(1, 4, 3), noise(1, 4, 4), None, None, start, outputs=2
    )
    assert_close(lowerdeck.compile(model, target=target).run(feeds), [noise(0, 1, 2, 4), start])


@on_each_target
def test_scan_axes_and_directions(target):
    model = parsed("""m (float[3] start, float[3, n] x, float[n, 3] z) => (float[] last, float[] all) {
        last, all = Scan(start, x, z) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = body (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] u) {
                t = Add(s, a) u = Mul(t, b)
            }>
    }""")
    assert_matches_peer(model, {"start": noise(3), "x": noise(3, 4), "z": noise(4, 3)}, target=target)


@on_each_target
def test_an_optional_input_may_be_absent(target):
    model = parsed("""m (float[2] x, optional(float[2]) extra) => (float[2] y) {
        there = OptionalHasElement(extra)
        y = If(there) <
            then_branch = a () => (float[2] p) { e = OptionalGetElement(extra) p = Add(x, e) },
            else_branch = b () => (float[2] q) { q = Neg(x) }>
    }""")
    compiled, x = lowerdeck.compile(model, target=target), floats(1, 2)
    assert [compiled.run({"x": x, "extra": extra})[0].tolist() for extra in (None, x)] == [[-1, -2], [2, 4]]
    assert lowerdeck.compile(model, target=target, constants={"extra": None})(x).tolist() == [-1, -2]


@on_each_target
def test_an_input_that_decides_an_axis_or_has_no_rank(target):
    model = parsed("m (float[] x, int64[k] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    runs = [{"x": noise(2, 3), "axes": np.array([1])}, {"x": noise(2, 3, 4), "axes": np.array([0, -1])}]
    assert_matches_peer(model, *runs, target=target)


@on_each_target
@pytest.mark.parametrize(
    ("op_type", "data", "good", "bad"),
    [
        ("Gather", fed(3), [-3], [3]),
        ("Reshape", fed(6), [3, -1], [4, -1]),
        ("Reshape", fed(6), [3, -1], [-1, -1]),
        ("Reshape", fed(0), [0, 1], [2**40, 2**40]),
        ("Expand", fed(3), [2, 1], [2, 2]),
        ("Tile", fed(3), [2], [-1]),
        ("Pad", fed(3), [1, -2], [-2, -2]),
        ("Div", Fed([4]), [2], [0]),
    ],
)
def test_a_fault_names_its_node_and_spares_the_next_call(op_type, data, good, bad, target):
    model, feeds = one_node(op_type, data, Fed(good))
    compiled = lowerdeck.compile(model, target=target)
    before = compiled.run(feeds)
    with pytest.raises(lowerdeck.RunError, match="the_node"):
        compiled.run(feeds | {"in1": np.array(bad)})
    assert_close(compiled.run(feeds), before)
