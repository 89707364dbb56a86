"""Winograd's method mixes the pixels of a tile, so it stays off raw inputs, and `check` names it where it does harm."""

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


def test_check_names_it_and_the_way_out_works(tmp_path):
    onnx.save(model_of(TWO_LAYERS), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **with_fill_value(3e38))
    line = ("lowerdeck", "check", tmp_path / "m.onnx", "-i", tmp_path / "in.npz")
    result = command(*line)
    assert result.status == 1 and "the cause is Winograd" in result.out and "--conv-strategy direct" in result.out
    report = json.loads(command(*line, "--conv-strategy", "direct", "--json").out)
    assert (report["ok"], report["cause"]) == (True, None)
