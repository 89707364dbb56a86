"""Pools, convolutions and transposed convolutions against their definitions, one window at a time."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from legalizing import ENGINES, assert_same, compile_on, examples, legalized, module_of, tensor
from lowerdeck.dialects import nn

MODES = ("same_upper", "same_lower", "valid")


@dataclass
class Axis:
    size: int
    window: int
    stride: int
    dilation: int
    pads: tuple[int, int]
    is_open: bool

    @property
    def span(self):
        return (self.window - 1) * self.dilation + 1


def axes_of(least_pad):
    pad = st.integers(least_pad, 3)
    size = st.sampled_from([5, 0, 1, 2, 3, 4, 6, 7])
    axis = st.builds(
        Axis, size, st.integers(1, 4), st.integers(1, 4), st.integers(1, 3), st.tuples(pad, pad), st.booleans()
    )
    return st.lists(axis, min_size=1, max_size=3)


def geometry(axes, mode):
    pads = mode or [axis.pads for axis in axes]
    return {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes], "pads": pads}


def image_type(axes, channels, dtype=np.float32):
    return tensor(dtype, 2, *(name if a.is_open else a.size for name, a in zip("dhw", axes)), channels)


def split(total, mode):
    before = total // 2 if mode == "same_upper" else total - total // 2
    return before, total - before


def windows_along(axis, mode, ceil_mode=False):
    """The pads and the number of windows, by the formulas of the ONNX specification."""
    if mode in ("same_upper", "same_lower"):
        count = math.ceil(axis.size / axis.stride)
        return *split(max((count - 1) * axis.stride + axis.span - axis.size, 0), mode), count
    before, after = (0, 0) if mode else axis.pads
    ceil_mode = ceil_mode and not mode
    count = (math.ceil if ceil_mode else math.floor)((axis.size + before + after - axis.span) / axis.stride) + 1
    if ceil_mode and (count - 1) * axis.stride >= axis.size + before:
        count -= 1
    return before, after, max(count, 0)


def taps_of(place, axes, layout):
    """Each position in the window, with the position in the image that it sees."""
    for tap in itertools.product(*(range(axis.window) for axis in axes)):
        yield tap, tuple(o * a.stride + k * a.dilation - pads[0] for o, k, a, pads in zip(place, tap, axes, layout))


def inside(position, shape):
    return all(0 <= i < size for i, size in zip(position, shape))


def pool_by_definition(x, axes, mode, kind, ceil_mode, count_include_pad, p):
    layout, spatial = [windows_along(axis, mode, ceil_mode) for axis in axes], x.shape[1:-1]
    result = np.zeros(
        [len(x), *(count for *_, count in layout), x.shape[-1]], np.int64 if kind == "max_index" else x.dtype
    )
    for n, *place, c in np.ndindex(result.shape):
        seen = [position for _, position in taps_of(place, axes, layout)]
        real = [position for position in seen if inside(position, spatial)]
        values = [float(x[n, *position, c]) for position in real]
        if kind == "max":
            value = max(values, default=-math.inf)
        elif kind == "max_index":
            value = np.ravel_multi_index(real[values.index(max(values))], spatial) if values else -1
        elif kind == "lp":
            value = sum(abs(v) ** p for v in values) ** (1 / p)
        else:
            padded = [at for at in seen if all(i < size + pads[1] for i, size, pads in zip(at, spatial, layout))]
            divisor = len(padded if count_include_pad else real)
            value = sum(values) / divisor if divisor else math.nan
        result[n, *place, c] = value
    return result


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["max", "max_index", "average", "lp"])
def test_pools_match_their_definition(engine, kind):
    @examples(engine, 60, 10)
    @given(axes_of(0), st.sampled_from([None, None, *MODES]), st.booleans(), st.booleans(), st.sampled_from([1, 2, 3]))
    def check(axes, mode, ceil_mode, count_include_pad, p):
        how = {"kind": kind, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad, "p": p}
        window = [axis.window for axis in axes]
        module = module_of(
            lambda graph, x: x.apply(nn.PoolOp, window=window, **geometry(axes, mode), **how), image_type(axes, 2)
        )
        model = compile_on(engine, module)
        for _ in range(2):
            # All negative, so that padding would win a max, and with ties for the indices.
            x = np.random.default_rng(0).integers(-5, 0, [2, *(axis.size for axis in axes), 2]).astype(np.float32)
            assert_same(model(x), pool_by_definition(x, axes, mode, **how), 1e-5)
            for axis in axes:
                axis.size += axis.is_open

    check()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("shape", [(2, 7, 3), (1, 3, 4, 5), (2, 2, 3, 2, 1)])
def test_global_pools_cover_the_whole_image(engine, shape):
    def build(graph, x):
        return [x.apply(nn.PoolOp, kind=kind, p=3) for kind in ("max", "average", "lp")]

    x, axes = np.random.default_rng(0).normal(size=shape).astype(np.float32), tuple(range(1, len(shape) - 1))
    want = [x.max(axes, keepdims=True), x.mean(axes, keepdims=True), np.cbrt((abs(x) ** 3).sum(axes, keepdims=True))]
    assert_same(compile_on(engine, module_of(build, tensor(x.dtype, shape[0], "h", *shape[2:])))(x), want, 1e-5)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_float16_average_sums_in_float32(engine):
    def build(graph, x):
        windowed = x.apply(nn.PoolOp, kind="average", window=[4], strides=[1], dilations=[1])
        return windowed, x.apply(nn.PoolOp, kind="average")

    x = np.full((1, 4, 1), 60000, np.float16)
    assert_same(compile_on(engine, module_of(build, tensor(x.dtype, *x.shape)))(x), [x[:, :1]] * 2)


def weights_for(axes, groups):
    return np.random.default_rng(1).integers(-3, 4, [*(axis.window for axis in axes), 2, 3 * groups]).astype(np.float32)


def weighted(pixels, matrix, groups):
    return np.concatenate([a @ b for a, b in zip(np.split(pixels, groups, 1), np.split(matrix, groups, 1))], 1)


def random_image(axes, channels):
    return np.random.default_rng(0).integers(-4, 5, [2, *(axis.size for axis in axes), channels]).astype(np.float32)


@pytest.mark.parametrize("engine", ENGINES)
def test_auto_padded_convolutions_match_their_definition(engine):
    @examples(engine, 40, 10)
    @given(axes_of(0), st.sampled_from(MODES), st.integers(1, 2))
    def check(axes, mode, groups):
        x, w = random_image(axes, 2 * groups), weights_for(axes, groups)
        layout = [windows_along(axis, mode) for axis in axes]
        want = np.zeros([2, *(count for *_, count in layout), w.shape[-1]], np.float32)
        for place in np.ndindex(want.shape[1:-1]):
            for tap, position in taps_of(place, axes, layout):
                if inside(position, x.shape[1:]):
                    want[:, *place] += weighted(x[:, *position], w[tap], groups)
        module = module_of(
            lambda graph, x: x.apply(nn.ConvOp, graph.constant(w), groups=groups, **geometry(axes, mode)),
            image_type(axes, 2 * groups),
        )
        assert_same(compile_on(engine, module)(x), want, 1e-4)

    check()


def transposed_by_definition(x, w, axes, mode, groups):
    layout = []
    for axis in axes:
        before, after = (0, 0) if mode else axis.pads
        size = (axis.size - 1) * axis.stride + axis.span - before - after
        if mode in ("same_upper", "same_lower"):
            (before, after), size = split(max(axis.span - axis.stride, 0), mode), axis.size * axis.stride
        layout.append((before, after, max(size, 0)))
    result = np.zeros([len(x), *(size for *_, size in layout), w.shape[-1]], np.float32)
    for place in np.ndindex(x.shape[1:-1]):
        for tap, position in taps_of(place, axes, layout):
            if inside(position, result.shape[1:]):
                result[:, *position] += weighted(x[:, *place], w[tap], groups)
    return result


@pytest.mark.parametrize("engine", ENGINES)
def test_transposed_convolutions_match_their_definition(engine):
    @examples(engine, 100, 12)
    @given(axes_of(-2), st.sampled_from([None, None, *MODES]), st.integers(1, 2), st.booleans())
    def check(axes, mode, groups, constant_weights):
        x, w = random_image(axes, 2 * groups), weights_for(axes, groups)

        def build(graph, x, given):
            weights = graph.constant(w) if constant_weights else given
            return x.apply(nn.ConvTransposeOp, weights, groups=groups, **geometry(axes, mode))

        model = compile_on(engine, module_of(build, image_type(axes, 2 * groups), tensor(w.dtype, *w.shape)))
        assert_same(model(x, w), transposed_by_definition(x, w, axes, mode, groups), 1e-4)

    check()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_transposed_convolution_takes_open_pads(engine):
    """A fixed output size with an open input size, as ONNX's `output_shape` gives."""
    w = weights_for([Axis(0, 3, 2, 1, (0, 0), True)], 1)

    def build(graph, x):
        total = 2 * x.shape[1] + 1 - 8
        return x.apply(
            nn.ConvTransposeOp, graph.constant(w), strides=[2], dilations=[1], pads=[(total // 2, total - total // 2)]
        )

    model = compile_on(engine, module_of(build, tensor(np.float32, 2, "n", 2)))
    for size in range(8):
        axes = [Axis(size, 3, 2, 1, split(2 * size + 1 - 8, "same_upper"), True)]
        x = random_image(axes, 2)
        assert_same(model(x), transposed_by_definition(x, w, axes, None, 1), 1e-4)


@pytest.mark.parametrize(("window", "stride", "pad", "convolutions"), [(2, 2, 0, 1), (4, 2, 1, 4), (16, 8, 4, 4)])
def test_a_transposed_convolution_does_no_wasted_work(window, stride, pad, convolutions):
    axes = [Axis(6, window, stride, 1, (pad, pad), False)] * 2
    w = weights_for(axes, 1)
    module = module_of(
        lambda graph, x: x.apply(nn.ConvTransposeOp, graph.constant(w), **geometry(axes, None)), image_type(axes, 2)
    )
    found = [op for op in legalized(module).walk() if isinstance(op, nn.ConvOp)]
    products = sum(op.result.type.count * math.prod(op.weights.type.shape[:-1]) for op in found)
    assert (len(found), products) == (convolutions, 2 * 6 * 6 * w.size)
