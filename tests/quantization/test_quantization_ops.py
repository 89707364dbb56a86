"""The quantisation ops against formulas in Python's exact numbers, before and after they are spelled out."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from legalizing import ENGINES, compile_on, module_of, tensor
from lowerdeck import RunError
from lowerdeck.dialects import nn
from lowerdeck.dialects.nn.quantization import dequantized
from lowerdeck.passes.legalize.quantization_pairs import FoldQuantizationPairs
from lowering import after

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def half_away(x):
    return int(math.copysign(math.floor(abs(Fraction(x)) + Fraction(1, 2)), x))


def fixed31(x, scale):
    fraction, shift = math.frexp(scale)
    multiplier = half_away(fraction * 2**31)
    multiplier, shift = (multiplier // 2, shift + 1) if multiplier == 2**31 else (multiplier, shift)
    shifted = ((x << max(shift, 0)) + 2**31) % 2**32 - 2**31
    high = (shifted * multiplier + 2**30) >> 31
    return 0 if shift < -31 else half_away(Fraction(high, 2 ** max(-shift, 0)))


def fixed15(x, scale):
    fraction, shift = math.frexp(scale)
    short = min((half_away(fraction * 2**31) + 2**15) >> 16, 2**15 - 1)
    return math.floor(x * short * Fraction(2) ** (shift - 15) + Fraction(1, 2))


FORMULAS = {
    "fixed31": fixed31,
    "fixed15": fixed15,
    "half_away": lambda x, scale: half_away(x * scale),
    "half_even": lambda x, scale: round(x * scale),
}


def run(engine, kind, x, scale, zero_point, at_run_time=False, **parameters):
    fed = [x, scale, zero_point] if at_run_time else [x]

    def build(graph, *values):
        return graph.build(kind, *values, *map(graph.constant, [x, scale, zero_point][len(values) :]), **parameters)

    return compile_on(engine, module_of(build, *(tensor(array.dtype, *array.shape) for array in fed)))(*fed)


@pytest.mark.parametrize(
    ("rounding", "scales", "zero_point", "limits", "at_run_time"),
    [
        ("fixed31", [0.25, 2**-9, 0.003, 0.31], np.int8(-7), None, False),
        ("fixed31", [0.25, 2**-9, 0.003, 0.31], np.uint8(9), (9, 200), False),
        ("fixed31", [0.4999999999, 2**-31, 3e-9, 1e-12], np.int8(100), None, False),
        ("fixed31", [0.75, 1 - 2**-40, 3.3, 0.1], np.int16(0), None, False),
        ("fixed31", [0.75, 1 - 2**-40, 1e-12, -0.1], np.int16(5), None, True),
        ("fixed31", [0.99, 0.25], np.int32(1000), None, False),
        ("fixed15", [0.25, 0.99999, 3e-5, 7.5], np.int16(0), (-100, 32767), False),
        ("fixed15", [0.25, 0.99999, 3e-5, 7.5], np.int16(3), None, True),
        ("half_away", [0.5, 0.003, 40.0], np.int8(3), None, False),
        ("half_even", [0.5, 0.003, 40.0], np.uint8(3), (1, 250), True),
    ],
)
def test_requantize(rounding, scales, zero_point, limits, at_run_time, engine):
    rng = np.random.default_rng(0)
    sums = [
        *range(-300, 300),
        2**31 - 1,
        -(2**31),
        *(rng.integers(-(2**31), 2**31, 600) >> np.arange(600) % 24).tolist(),
    ]
    x = np.array(sums, "i8" if rounding == "fixed15" else "i4")[:, None]
    low, high = limits or (np.iinfo(zero_point.dtype).min, np.iinfo(zero_point.dtype).max)
    want = [
        [min(max(FORMULAS[rounding](item, scale) + int(zero_point), low), high) for scale in scales] for item in sums
    ]
    how = {"rounding": rounding, "limits": limits}
    assert run(engine, nn.RequantizeOp, x, np.array(scales), np.array(zero_point), at_run_time, **how).tolist() == want


@pytest.mark.parametrize("bound", [2**29 - 1, 2**29, 2**30])
@pytest.mark.parametrize(
    ("scales", "zero_point", "limits"),
    [
        ([0.25, 2**-9, 0.003, 0.4999999997] * 5, np.int8(-7), None),
        ([0.25, 2**-9, 0.003, 0.31], np.uint8(9), (9, 200)),
        ([0.4999999997, 2**-14, 5e-5], np.int16(-1000), None),
        ([0.4999999997, 0.25], np.int32(2**27 - 1), None),
        ([0.4999999997, 0.25], np.int32(-(2**30)), None),
        ([2**-28, 3e-8], np.int8(0), None),
    ],
)
def test_requantize_sums_whose_bounds_are_known(bound, scales, zero_point, limits, engine):
    scattered = np.random.default_rng(0).integers(-bound, bound, 600) >> np.arange(600) % 24
    halves = [sign * (1 << bit) + step for sign in (1, -1) for bit in range(8, 29) for step in range(-2, 3)]
    sums = [*range(-300, 300), bound, bound - 1, -bound, *halves, *scattered.tolist()]
    low, high = limits or (np.iinfo(zero_point.dtype).min, np.iinfo(zero_point.dtype).max)
    want = [[min(max(fixed31(item, scale) + int(zero_point), low), high) for scale in scales] for item in sums]

    def build(graph, x):
        parameters = map(graph.constant, (np.array(scales), np.array(zero_point)))
        return x.clip(-bound, bound).apply(nn.RequantizeOp, *parameters, rounding="fixed31", limits=limits)

    model = compile_on(engine, module_of(build, tensor("i4", len(sums), 1)))
    assert model(np.array(sums, "i4")[:, None]).tolist() == want


@pytest.mark.parametrize(
    "channels",
    [
        [(2**30, 3e-8), (-(2**30), 2**-22 * 1.5), (2**30 + 12345, 2**-31), (-(2**30), 2**-31 * 0.99), (7, 0.003)],
        [(2**31 - 2**24, 2**-29), (2**24 - 2**31, 7e-9), (2**30, 2**-31 * 0.7), (2**30, 1e-12), (-5, 0.25)],
        [(-3, 0.5), (100, 0.75), (0, 1.0), (1, 3.3), (9, 0.0), (-40, 0.125)],
        [(2**29, 2**-23), (3, 0.01)],
        [(2**31 - 1, 2**-23), (2**28, 100.0)],
    ],
    ids=["dead", "nearly-wrapping", "large-scales", "across-a-lap", "wrapping"],
)
def test_requantize_with_a_bias_and_a_scale_for_each_channel(channels, engine):
    def build(graph, x):
        biases, scales = zip(*channels)
        biased = x.clip(-(2**23), 2**23) + graph.constant(biases, "i4")
        return biased.apply(nn.RequantizeOp, graph.constant(scales, "f8"), graph.constant(-9, "i2"), rounding="fixed31")

    sums = [*range(-100, 100), *range(-(2**23), 2**23 + 1, 2**15), *range(-(2**23) + 1, 2**23, 2**15)]
    got = compile_on(engine, module_of(build, tensor("i4", len(sums), 1)))(np.array(sums, "i4")[:, None])
    for column, (bias, scale) in zip(got.T, channels):
        wrapped = [(item + bias + 2**31) % 2**32 - 2**31 for item in sums]
        assert column.tolist() == [min(max(fixed31(item, scale) - 9, -32768), 32767) for item in wrapped]


@pytest.mark.parametrize("entries", [255, 256, 257])
@pytest.mark.parametrize("shape", [(3,), (301,), (41, 7), ("n",)], ids=str)
def test_a_table_of_bytes(entries, shape, engine):
    table = np.random.default_rng(0).permutation(entries).astype("i1")
    module = module_of(lambda graph, x: graph.constant(table).gather(x, clamp=True), tensor("i4", *shape))
    positions = np.resize(np.arange(-5, 270, dtype="i4"), [291 if size == "n" else size for size in shape])
    assert compile_on(engine, module)(positions).tolist() == table[positions.clip(0, entries - 1)].tolist()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_the_upper_half_of_a_product(dtype, engine):
    kind = np.iinfo(dtype)
    numbers = [kind.min, kind.min + 1, kind.min // 3, max(kind.min, -1), 0, 1, 5, kind.max // 3, kind.max]
    a, b = zip(*itertools.product(numbers, repeat=2))
    module = module_of(lambda graph, x, y: x.apply(nn.MulHighOp, y), *[tensor(dtype, len(a))] * 2)
    got = compile_on(engine, module)(np.array(a, dtype), np.array(b, dtype))
    assert got.tolist() == [x * y >> kind.bits for x, y in zip(a, b)]


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, ml_dtypes.int4])
def test_quantize(rounding, dtype, engine):
    finite = np.array([*np.arange(-20, 20) / 4, 0.24999999, -0.24999999, 2**22 + 0.5, 1e30, -1e30], "f4")
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    want = [min(max(FORMULAS[rounding](float(item), 2) + 3, low), high) for item in finite]
    x = np.append(finite, np.array([np.inf, -np.inf, np.nan], "f4"))
    got = run(engine, nn.QuantizeOp, x, np.array(0.5, "f4"), np.array(3, dtype), rounding=rounding)
    assert got.astype(int).tolist() == [*want, high, low, 3]


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_quantize_the_floats_around_each_half(rounding, dtype, engine):
    halves = np.array([0, 1, 2, *(2**bit - less for bit in range(2, 25) for less in (0, 1, 2))], dtype) + 0.5
    around = (halves.view(dtype.replace("f", "i"))[:, None] + np.arange(-3, 4, dtype="i1")).view(dtype).ravel()
    x = np.concatenate([around, -around, np.array([0.0, -0.0, -3 * 2.0**22, -3 * 2.0**51], dtype)])
    want = [min(max(FORMULAS[rounding](float(item), 1) + 32767, 0), 65535) for item in x]
    got = run(engine, nn.QuantizeOp, x, np.array(1, dtype), np.array(32767, "u2"), rounding=rounding)
    assert got.tolist() == want


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
@pytest.mark.parametrize("scale", [0.5, -0.25, 63.5, -(2.0**20), 2.0**100])
def test_requantize_short_sums_with_floats(rounding, scale, engine):
    def build(graph, x):
        parameters = graph.constant(scale, "f4"), graph.constant(-3, "i2")
        return x.cast("i4").apply(nn.RequantizeOp, *parameters, rounding=rounding)

    sums = [-32768, *range(-600, 600), 32767]
    got = compile_on(engine, module_of(build, tensor("i2", len(sums))))(np.array(sums, "i2"))
    assert got.tolist() == [min(max(FORMULAS[rounding](item, scale) - 3, -32768), 32767) for item in sums]


def test_dequantize_per_axis(engine):
    stored, scales, points = (
        np.array([[0, 255], [7, 9]], "u1"),
        np.array([[0.5], [2]], "f4"),
        np.array([[255], [8]], "u1"),
    )
    assert run(engine, nn.DequantizeOp, stored, scales, points).tolist() == [[-127.5, 0], [-2, 2]]


@pytest.mark.parametrize(
    ("kind", "dtype"), [(nn.QuantizeOp, "f4"), (nn.DequantizeOp, "i1"), (nn.RequantizeOp, "i4")], ids=["q", "dq", "rq"]
)
def test_an_open_axis_must_have_an_element_for_each_scale(kind, dtype, engine):
    def build(graph, x):
        return x.apply(kind, graph.constant([1, 1, 1], "f4"), graph.constant(0, "i1"))

    model = compile_on(engine, module_of(build, tensor(dtype, "n")))
    assert model(np.array([4, 5, 6], dtype)).tolist() == [4, 5, 6]
    with pytest.raises(RunError, match="are 1 and 3"):
        model(np.array([4], dtype))


def test_a_pair_with_open_scales_checks_their_number(engine):
    def build(graph, x, scales):
        real = x.apply(nn.DequantizeOp, graph.constant([2, 2, 2], "f4"), graph.constant(0, "i4"))
        return real.apply(nn.QuantizeOp, scales, graph.constant(0, "i1"))

    model, x = compile_on(engine, module_of(build, tensor("i4", 3), tensor("f4", "n"))), np.array([4, 4, 4], "i4")
    assert model(x, np.array([1, 2, 4], "f4")).tolist() == [8, 4, 2]
    with pytest.raises(RunError, match="are 3 and 1"):
        model(x, np.ones(1, "f4"))


def test_a_bias_stays_in_float_where_the_integer_sum_could_overflow(engine):
    def build(graph, x):
        sums = x.cast("u2").apply(nn.MatmulOp, graph.constant(np.full((128, 1), 255, "u2")), accumulator=np.dtype("i4"))
        scale, zero = graph.constant(1, "f4"), graph.constant(0, "i4")
        return dequantized(sums, scale, zero) + dequantized(graph.constant([10**8], "i4"), scale, zero)

    got = compile_on(engine, module_of(build, tensor("i1", 1, 128)))(np.full((1, 128), -1, "i1"))
    assert got.item() == np.float32(65535 * 255 * 128 + 10**8)


@pytest.mark.parametrize(("weight", "is_folded"), [(0, True), (6, True), (7, False), (-7, False)])
def test_a_huge_bias_joins_the_sum_if_its_own_channel_leaves_room(weight, is_folded, engine):
    """128 terms of 255 × 6 are 195,840, and of 255 × 7 are 228,480."""
    weights, bias = np.tile(np.int8([127, weight]), (128, 1)), np.int32([5, 2**31 - 200_000])

    def build(graph, x):
        real = lambda x: dequantized(x, graph.constant(1, "f4"), graph.constant(0, x.dtype))
        return real(x) @ real(graph.constant(weights)) + real(graph.constant(bias))

    folded = after([FoldQuantizationPairs()], module := module_of(build, tensor("u1", 1, 128)))
    assert [op.result.type.dtype.kind for op in folded.walk() if isinstance(op, nn.AddOp)] == ["fi"[is_folded]]
    x = np.full((1, 128), 255, "u1")
    np.testing.assert_allclose(compile_on(engine, module)(x), x.astype("f8") @ weights + bias, rtol=2e-7)
