"""Winograd's method takes any window. It mixes the pixels of a tile, so it stays off raw inputs, and `check` names it
where it does harm."""

import json

import lowerdeck
import numpy as np
import onnx
import pytest
from commands import command
from lowerdeck.dialects import nn
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowering import after
from onnx import numpy_helper
from onnx_models import noise, parsed, peer

import targets

CONV = "Conv<pads=[1, 1, 1, 1]>"
SHAPE = (1, 64, 24, 24)
TWO_LAYERS = f"a = Conv(x, same) y = {CONV}(a, w)"


def model_of(body):
    model = parsed(f"m (float{list(SHAPE)} x, int64 n) => (float[] y) {{ {body} }}")
    weights = {"w": noise(64, 64, 3, 3, scale=0.01), "same": np.eye(64, dtype="f4")[..., None, None]}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def with_fill_value(fill):
    x = noise(*SHAPE)
    x[0, 0, 9, 9] = fill
    return {"x": x, "n": np.array(1)}


def looped(start):
    body = f"b (int64 i, bool c, float{list(SHAPE)} s) => (bool c, float[] t) {{ t = {CONV}(s, w) }}"
    return f'a = Conv(x, same) y = Loop(n, "", {start}) <body = {body}>'


@pytest.mark.parametrize(
    ("body", "chosen"),
    [
        (f"y = {CONV}(x, w)", False),
        (f"a = Relu(x) b = MaxPool<kernel_shape=[1, 2]>(a) y = {CONV}(b, w)", False),
        (f"a = Conv(x, same) b = Add(a, x) y = {CONV}(b, w)", False),
        (f"a = Conv(x, same) m = Less(x, a) k = Cast<to=1>(m) b = Mul(a, k) y = {CONV}(b, w)", True),
        (f"a = Conv(x, same) m = Less(x, a) b = Where(m, a, x) y = {CONV}(b, w)", False),
        (f"a = Conv(x, same) i = Cast<to=7>(x) b = GatherElements<axis=1>(a, i) y = {CONV}(b, w)", True),
        (f"a = Conv(x, same) i = Cast<to=7>(a) b = GatherElements<axis=1>(x, i) y = {CONV}(b, w)", False),
        (looped("x"), False),
        (looped("a"), True),
        (TWO_LAYERS, True),
    ],
)
def test_it_is_chosen_only_behind_another_product(body, chosen):
    module = after(pipeline(SetTarget("cpu", "x86-64-v3"), until="optimize"), lowerdeck.import_model(model_of(body)))
    assert any(op.strategy.startswith("winograd") for op in module.walk() if isinstance(op, nn.ConvOp)) == chosen


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_fill_value_stays_in_its_windows(target):
    source = model_of(f"y = {CONV}(x, w)")
    model = lowerdeck.compile(source, target)
    for feeds in map(with_fill_value, (1e6, 3e38)):
        np.testing.assert_allclose(model.run(feeds)[0], peer(source, feeds)[0], rtol=1e-4, atol=1e-5)


WINDOWS = [(2,), (3,), (4,), (5,), (6,), (7,), (9,), (11,), (31,), (2, 2), (1, 7), (5, 5), (3, 1, 1), (3, 3, 3)]


def layer_of(window, channels, side, dilation=1):
    """Behind another product, so that its input is not raw."""
    rank, pads = len(window), [taps // 2 * dilation for taps in window] * 2
    body = f"a = Conv(x, same) y = Conv<pads={pads}, dilations={[dilation] * rank}>(a, w)"
    model = parsed(f"m (float{[1, channels, *[side] * rank]} x) => (float[] y) {{ {body} }}")
    same = np.eye(channels, dtype="f4").reshape(channels, channels, *[1] * rank)
    weights = {"w": noise(channels, channels, *window), "same": same}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


@pytest.mark.parametrize("strategy", ["winograd2", "winograd4"])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_any_window_errs_no_more_than_the_limits_say(window, strategy):
    source = layer_of(window, 16, side := {1: 101, 2: 13, 3: 7}[len(window)], dilation=1 + sum(window) % 2)
    module, feeds = lowerdeck.import_model(source), {"x": noise(1, 16, *[side] * len(window))}
    [op for op in module.walk() if isinstance(op, nn.ConvOp)][-1].strategy = strategy
    model, (want,) = lowerdeck.compile(module), peer(source, feeds)
    assert any(strategy in launch.strategy for launch in model.executable.program.launches)
    np.testing.assert_allclose(model.run(feeds)[0], want, rtol=0, atol=3e-6 * np.abs(want).max(), strict=True)


@pytest.mark.parametrize(
    ("window", "channels", "side", "strategy"),
    [
        ((7,), 64, 4000, "winograd4"),
        ((3, 3, 3), 16, 32, "winograd4"),
        ((5, 5), 64, 36, "winograd4"),
        ((2, 2), 128, 32, "winograd4"),
        ((7,), 4, 4000, "direct"),  # its transforms would cost more than they save
        ((33,), 64, 4000, "direct"),  # its transformed image would be too large
        ((7,), 512, 2, "direct"),  # a step of a stream, which waits for its weights
    ],
)
def test_it_is_chosen_where_products_take_the_time(window, channels, side, strategy):
    module = lowerdeck.import_model(layer_of(window, channels, side))
    optimized = after(pipeline(SetTarget("cpu", "x86-64-v3"), until="optimize"), module)
    assert [op.strategy for op in optimized.walk() if isinstance(op, nn.ConvOp)][-1] == strategy


def test_check_names_it_and_the_way_out_works(tmp_path):
    onnx.save(model_of(TWO_LAYERS), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **with_fill_value(3e38))
    line = ("lowerdeck", "check", tmp_path / "m.onnx", "-i", tmp_path / "in.npz")
    result = command(*line)
    assert result.status == 1 and "the cause is Winograd" in result.out and "--conv-strategy direct" in result.out
    report = json.loads(command(*line, "--conv-strategy", "direct", "--json").out)
    assert (report["ok"], report["cause"]) == (True, None)
