"""Operators for which numpy or the spec is the better judge."""

import lowerdeck
import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Fed, assert_close, fed, floats, noise, one_node, parsed

from targets import TARGETS

pytestmark = pytest.mark.parametrize("target", TARGETS)


def run(target, op_type, *inputs, **options):
    model, feeds = one_node(op_type, *inputs, **options)
    return lowerdeck.compile(model, target=target).run(feeds)


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


@pytest.mark.parametrize(("length", "open_axes"), [(1, ()), (12, ()), (400, ()), (134, ()), (37, (1,)), (1, (1,))])
def test_fourier_transforms(length, open_axes, target):
    x = fed(2, length, 2, dtype=np.float64, open_axes=open_axes)
    assert_close(run(target, "DFT", x), [as_pairs(np.fft.fft(x.array @ [1, 1j]))], 1e-9)


@pytest.mark.parametrize(("length", "open_axes"), [(12, ()), (400, ()), (67, ()), (37, (1,))])
def test_inverse_transforms_of_real_signals(length, open_axes, target):
    x = fed(2, length, 1, dtype=np.float64, open_axes=open_axes)
    assert_close(run(target, "DFT", x, inverse=1), [as_pairs(np.fft.ifft(x.array[..., 0]))], 1e-9)


@pytest.mark.parametrize("length", [8, 9, 14])
def test_one_sided_transforms_crop_and_pad(length, target):
    x = fed(2, 6, 2, dtype=np.float64)
    want = np.fft.irfft(x.array @ [1, 1j], length)[..., None]
    assert_close(run(target, "DFT", x, length, inverse=1, onesided=1), [want], 1e-9)
    assert_close(run(target, "DFT", Fed(want), 10, onesided=1), [as_pairs(np.fft.rfft(want[..., 0], 10))], 1e-9)


def test_short_time_transform(target):
    x, window = fed(2, 300, 1, open_axes=(0, 1)), noise(80)
    frames = np.lib.stride_tricks.sliding_window_view(x.array[..., 0], 80, axis=1)[:, ::30]
    assert_close(run(target, "STFT", x, 30, window), [as_pairs(np.fft.rfft(frames * window))])


def test_implicit_einsum_puts_capitals_first(target):
    a, b = fed(2, 3, 4), fed(4, 5)
    assert_close(run(target, "Einsum", a, b, equation="...ij,jK"), [np.einsum("...ij,jK", a.array, b.array)])


def test_old_broadcasting_lines_up_at_an_axis(target):
    a, b = fed(2, 3, 3), noise(3)
    assert_close(run(target, "Sub", a, b, broadcast=1, axis=1, opset=6), [a.array - b[:, None]])


def test_an_integer_mean_rounds_down_without_overflow(target):
    big = np.iinfo(np.int64).max
    got = run(target, "ScatterElements", Fed([big, -1]), [0, 1], Fed([big - 3, -2]), reduction="mean", opset=29)
    assert got[0].tolist() == [big - 2, -2]


@pytest.mark.parametrize(("mode", "want"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])])
def test_rounding_to_a_power_of_two(mode, want, target):
    (got,) = run(target, "Cast", Fed(floats(1, 1.4, 1.5, 2.1)), to=TensorProto.FLOAT8E8M0, round_mode=mode, opset=24)
    assert got.astype(np.float32).tolist() == want


def largest_gap(samples, cumulative):
    """The Kolmogorov-Smirnov statistic, scaled so that a right distribution stays under 2 but once in 1,500."""
    ordered = np.sort(samples.ravel().astype(float))
    return np.abs(cumulative(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max() * ordered.size**0.5


def test_random_distributions(target):
    from statistics import NormalDist

    (uniform,) = run(target, "RandomUniform", shape=[100, 200], low=-1.0, high=3.0, seed=1.0)
    assert largest_gap(uniform, lambda x: (x + 1) / 4) < 2
    assert abs(np.corrcoef(uniform.ravel()[1:], uniform.ravel()[:-1])[0, 1]) < 0.03
    (normal,) = run(target, "RandomNormalLike", fed(20000, dtype=np.float64), mean=2.0, scale=3.0)
    assert normal.dtype == np.float64 and largest_gap(normal, np.vectorize(NormalDist(2, 3).cdf)) < 2
    (coins,) = run(target, "Bernoulli", Fed(np.tile(floats(0, 0.3, 1), (10000, 1))))
    assert coins.mean(0).tolist() == [0, pytest.approx(0.3, abs=0.02), 1]
    (classes,) = run(target, "Multinomial", Fed(floats([0, -np.inf, np.log(3)])), sample_size=10000)
    assert (np.bincount(classes[0]) / 10000).tolist() == [
        pytest.approx(0.25, abs=0.02),
        0,
        pytest.approx(0.75, abs=0.02),
    ]
    y, kept = run(target, "Dropout", Fed(np.ones(10000, np.float32)), np.float32(0.75), True, outputs=2)
    assert kept.mean() == pytest.approx(0.25, abs=0.02) and np.array_equal(y, 4 * kept)


def test_random_numbers_differ_by_node_trip_and_call_but_follow_the_seed(target):
    text = """m (int64 n) => (float[2] a, float[2] b, float[?, 2] c) {
        a = RandomUniform<shape = [2], seed = SEED>()
        b = RandomUniform<shape = [2], seed = SEED>()
        c = Loop(n, "") <body = body (int64 i, bool go) => (bool go, float[2] r) {
            r = RandomUniform<shape = [2], seed = SEED>()
        }>
    }"""
    model, other = (lowerdeck.compile(parsed(text.replace("SEED", seed)), target=target) for seed in ("1.0", "2.0"))
    first, second, third = (np.vstack(one(np.array(3))) for one in (model, model, other))
    assert np.unique([first, second, third]).size == 30
    model.reset()
    np.testing.assert_array_equal(np.vstack(model(np.array(3))), first)
