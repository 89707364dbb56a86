"""What other devices compute in float64 gives the same bits on a device that has none."""

import math
from fractions import Fraction

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.machines.gpus import PROFILES
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors import dtypes
from lowering import after
from onnx import TensorProto, helper
from tflite_models import T, assert_same, const, litert, noise, out, single

import targets

on_targets = pytest.mark.parametrize("target", targets.TARGETS)


def without_float64(source, target, profile="mobile"):
    """The model as it is legalised for such a device, on any target. Scheduling it refuses any float64."""
    device = SetTarget("opencl", profile=profile, limits=tuple(PROFILES[profile].usual._replace(doubles=0)))
    after(pipeline(device), lowerdeck.import_model(source))
    return lowerdeck.compile(after(pipeline(device, until="legalize"), lowerdeck.import_model(source)), target)


def half_away(x):
    return (-1 if x < 0 else 1) * math.floor(abs(Fraction(x)) + Fraction(1, 2))


def near_halves(bits):
    """Sums, each with a scale that puts their product within a few last digits of a half."""
    rng = np.random.default_rng(bits)
    sums = (rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), 1500) >> np.arange(1500) % (bits - 1)) | 1
    halves = (rng.integers(0, 2**31, 1500) >> rng.integers(0, 36, 1500)) + 0.5
    scales = ((halves / np.abs(sums.astype("f8"))).view("i8") + rng.integers(-1, 2, 1500)).view("f8")
    ends = [0, 1, -1, 3, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
    odd = [0, 1e-300, 2.0**-65, 2.0**-64, 2.0**-63, 2.0**-32, np.nextafter(0.5, 0), 0.5, -0.5, 1, 2.5, 2.0**31, 1e200]
    pairs = [*zip(sums.tolist(), scales.tolist()), *((x, float(scale)) for x in ends for scale in odd)]
    return np.array([x for x, _ in pairs], f"i{bits // 8}"), np.array([scale for _, scale in pairs])


@on_targets
@pytest.mark.parametrize("bits", [32, 64])
def test_a_product_is_rounded_to_53_bits_first(bits, target):
    sums, scales = near_halves(bits)
    pairs = list(zip(sums.tolist(), scales.tolist()))
    steps = [half_away(float(x) * scale) for x, scale in pairs]
    assert sum(step != half_away(x * Fraction(scale)) for step, (x, scale) in zip(steps, pairs)) > 100
    zero_points = [np.int32(-9), np.int8(3)]

    def build(graph, x):
        scale = graph.constant(scales)
        return [x.apply(nn.RequantizeOp, scale, graph.constant(zero), rounding="half_away") for zero in zero_points]

    results = without_float64(module_of(build, tensor(sums.dtype, len(sums))), target)(sums)
    for got, zero in zip(results, zero_points):
        info = np.iinfo(zero.dtype)
        assert got.tolist() == [min(max(step + int(zero), info.min), info.max) for step in steps]


def dense(dtype, scales):
    x = T(noise(40, 6, dtype=dtype), 0.25, 3 if dtype == "i1" else 0)
    bias = const(noise(5, dtype="i4" if dtype == "i1" else "i8"), np.multiply(scales, 0.25))
    inputs = [x, const(noise(5, 6, dtype="i1", low=-4, high=5), scales), bias]
    return single("FULLY_CONNECTED", inputs, out(dtype, 0.75, -7 if dtype == "i1" else 0), "FullyConnected")


@on_targets
@pytest.mark.parametrize(("dtype", "scales"), [("i1", [0.5, 0.25, 0.1, 0.013, 1.5]), ("i2", 0.5)])
def test_an_integer_layer_matches_litert(dtype, scales, target):
    net = dense(dtype, scales)
    assert_same(without_float64(net.bytes(), target, "amd").run(net.feeds), litert(net.bytes())(net.feeds))


def test_the_mobile_profile_avoids_float64_that_this_device_has():
    model = lowerdeck.compile(dense("i1", 0.5).bytes(), "opencl", device_profile="mobile")
    assert not model.executable.program.uses_doubles


@on_targets
def test_the_length_of_a_float_range(target):
    names = ["start", "limit", "delta"]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in names]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None])]
    graph = helper.make_graph([helper.make_node("Range", names, ["y"])], "range", inputs, outputs)
    model = without_float64(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), target)
    cases = [(count * delta, delta) for count in range(40) for delta in (0.1, -0.3, 0.7)]
    cases += [(-1, 1), (1, -1), (0.5, 1), (1.2, 1.5), (1e-30, 1e30), (-1e-30, 1e30), (3e38, 1e36)]
    rounded_down = 0
    for limit, delta in np.array(cases, "f4"):
        count = max(math.ceil(Fraction(float(limit)) / Fraction(float(delta))), 0)
        rounded_down += count > np.ceil(limit / delta)
        got = model(*(np.array(value, "f4") for value in (0, limit, delta)))
        assert_same([got], [np.arange(count, dtype="f4") * delta])
    assert rounded_down > 10


@on_targets
def test_integers_round_to_bfloat16_once(target):
    def nearest(x):
        unit = 1 << max(abs(x).bit_length() - 8, 0)
        return round(Fraction(x, unit)) * unit

    ties = [(top << shift) + step for top in (256, 257, 259, 511) for shift in range(56) for step in (-1, 0, 1)]
    arrays = [
        np.array([x for x in (*ties, *(-x for x in ties), info.min, info.max) if info.min <= x <= info.max], info.dtype)
        for info in map(np.iinfo, ("i4", "u4", "i8", "u8"))
    ]
    module = module_of(lambda _, *xs: [x.cast(dtypes.BF16) for x in xs], *(tensor(x.dtype, len(x)) for x in arrays))
    for got, x in zip(without_float64(module, target)(*arrays), arrays):
        assert got.astype("f8").tolist() == [nearest(item) for item in x.tolist()]
