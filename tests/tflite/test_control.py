"""Subgraphs and resource variables, beside LiteRT."""

import lowerdeck
import numpy as np
import pytest
from tflite_models import Net, T, assert_same, check, const, noise, out

import targets

pytestmark = pytest.mark.parametrize("target", targets.TARGETS)


def handle(net, name):
    return net.op("VAR_HANDLE", [], out("RESOURCE"), "VarHandle", shared_name=name, container="")


def initialize(net, **values):
    inner = Net(net)
    for name, value in values.items():
        inner.op("ASSIGN_VARIABLE", [handle(inner, name), const(value)], [])
    net.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=inner.number)


def add_to(net, variable, x):
    total = net.op("ADD", [net.op("READ_VARIABLE", [variable], out()), x], out(), "Add")
    net.op("ASSIGN_VARIABLE", [variable, total], [])
    return total


def counted_loop(net, limit, values, types, step):
    """Runs `step(body, counter, *values)` `limit` times, and gives the last values."""
    test, body = Net(net), Net(net)
    counter, end, *_ = test.takes(out("i4"), out("i4"), *(kind() for kind in types))
    test.gives(test.op("LESS", [counter, end], out("?")))
    counter, end, *state = body.takes(out("i4"), out("i4"), *(kind() for kind in types))
    body.gives(body.op("ADD", [counter, 1], None, "Add"), end, *step(body, counter, *state))
    results = [out("i4"), out("i4"), *(kind() for kind in types)]
    return net.op(
        "WHILE", [0, limit, *values], results, "While", cond_subgraph_index=test.number, body_subgraph_index=body.number
    )[2:]


def test_if_with_branches_of_different_shapes(target):
    net, x = Net(), noise(2, 3)
    then, otherwise = Net(net), Net(net)
    then.gives(then.op("TILE", [*then.takes(out(shape=[2, 3])), [2, 1]]))
    otherwise.gives(otherwise.op("NEG", otherwise.takes(out(shape=[2, 3]))))
    y = net.op("IF", [np.array([True]), x], out(), "If", then_subgraph_index=1, else_subgraph_index=2)
    check(net.gives(y), target, [np.array([False]), x])


def test_while_with_a_growing_value(target):
    net, x = Net(), noise(3)

    def step(body, counter, history, factor):
        return body.op(
            "CONCATENATION", [body.op("MUL", [history, factor], None, "Mul"), [1.0]], None, "Concatenation"
        ), factor

    history, _ = counted_loop(net, np.array(4, "i4"), [x, 0.5], [lambda: out(shape=[3], open_axes=(0,)), out], step)
    check(net.gives(history), target, [np.array(0, "i4"), x])


def test_a_recurrence_as_keras_converts_it(target):
    """Each trip writes one row of its outputs by slicing the others off and joining them again."""
    net, x = Net(), noise(5, 2, 3)

    def step(body, i, rows, state, inputs):
        def vector(first, rest):
            return body.op("CONCATENATION", [body.op("RESHAPE", [first, [1]]), rest], None, "Concatenation")

        total = body.op("ADD", [body.op("GATHER", [inputs, i], None, "Gather"), state], None, "Add")
        state = body.op("FULLY_CONNECTED", [total, const(noise(3, 3) / 2), None], None, "FullyConnected")
        before = body.op("SLICE", [rows, [0, 0, 0], vector(i, [-1, -1])])
        after = body.op("SLICE", [rows, vector(body.op("ADD", [i, 1], None, "Add"), [0, 0]), [-1, -1, -1]])
        pieces = [before, body.op("EXPAND_DIMS", [state, 0]), after]
        return body.op("CONCATENATION", pieces, None, "Concatenation"), body.op("TANH", [state]), inputs

    types = [lambda: out(shape=[5, 2, 3]), lambda: out(shape=[2, 3]), lambda: out(shape=[5, 2, 3])]
    rows, state, _ = counted_loop(net, 5, [const(x * 0), const(x[0] * 0), x], types, step)
    assert check(net.gives(rows, state), target).outputs[0].shape[1:] == (2, 3)


def test_variables_last_until_a_reset(target):
    net, x = Net(), noise(4)
    initialize(net, total=np.array([1.5, -0.0, 0, 7], "f4"), gain=np.array([3], "f4"))
    gain = net.op("READ_VARIABLE", [handle(net, "gain")], out())
    net.gives(add_to(net, handle(net, "total"), net.op("MUL", [x, gain], None, "Mul")), gain)
    model = check(net, target, calls=3)
    model.reset()
    assert_same(model.run(net.feeds), [np.array([1.5, 0, 0, 7], "f4") + x * 3, np.array([3], "f4")])
    assert [info.name for info in model.inputs] == list(net.feeds)


def test_variables_change_inside_a_loop(target):
    net = Net()
    initialize(net, total=noise(4))

    def step(body, counter, x):
        add_to(body, handle(body, "total"), x)
        return [x]

    counted_loop(net, np.array(3, "i4"), [noise(4) + 1], [lambda: out(shape=[4])], step)
    check(net.gives(net.op("READ_VARIABLE", [handle(net, "total")], out())), target, calls=3)


def test_a_variable_changes_in_one_branch(target):
    net, x = Net(), noise(4)
    then, otherwise = Net(net), Net(net)
    initialize(net, total=noise(4) - 1)
    then.gives(add_to(then, handle(then, "total"), *then.takes(out(shape=[4]))))
    otherwise.takes(out(shape=[4]))
    otherwise.gives(otherwise.op("READ_VARIABLE", [handle(otherwise, "total")], out()))
    y = net.op("IF", [np.array(True), x], out(), "If", then_subgraph_index=1, else_subgraph_index=2)
    check(net.gives(y), target, [np.array(False), x], [np.array(True), x])


def test_a_composite_runs_its_decomposition(target):
    net, x = Net(), T(noise(5), name="x")
    inner = Net(net)
    inner.gives(inner.op("SQUARE", inner.takes(out(shape=[5]))))
    y = net.op("STABLEHLO_COMPOSITE", [x], None, "StableHLOComposite", name="my.square", decomposition_subgraph_index=1)
    assert_same(lowerdeck.compile(net.gives(y).bytes(), target).run({"x": x.array}), [x.array**2])
