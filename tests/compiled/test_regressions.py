"""Small graphs on which compiled code once went wrong."""

import lowerdeck
import numpy as np
import onnx.parser
import pytest
from ir import function, in_map
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.symbolic import sizes
from lowerdeck.testing import assert_equivalent, check_pipeline

import targets

F32 = np.float32

CASES = {
    "one buffer is two outputs": (lambda graph, x: [y := -x, y], tensor(F32, 3)),
    "an image that is all padding": (
        lambda graph, x, w: x.apply(nn.ConvOp, w, strides=[3, 1], dilations=[1, 1], pads=[(1, 1), (2, 2)], groups=8),
        tensor(F32, 8, 0, "n", 8),
        tensor(F32, 2, 5, 1, 8),
    ),
    "a batch that is empty for small sizes": (
        lambda graph, x, w: x.slice(0, 2, sizes.maximum(x.shape[0] - 2, 0)).apply(
            nn.ConvOp, w, strides=[1, 2, 1], dilations=[2, 1, 2], pads=[(0, 0), (2, 0), (1, 1)], groups=3
        ),
        tensor(np.int32, "n", 3, 11, 1, 3),
        tensor(np.int32, 1, 3, 1, 1, 6),
    ),
    "a factor that is an empty product": (
        lambda graph, x, column: graph.constant(np.zeros((1, 1, 9, 0), np.int32)).apply(
            nn.MatmulOp, column.apply(nn.MatmulOp, x, accumulator=np.dtype(np.int32))
        ),
        tensor(np.int16, 8, "m", 1, 3),
        tensor(np.int16, 0, 1),
    ),
    "an empty tensor of open shape": (
        lambda graph, x: x.apply(nn.ArgReduceOp, kind="max", axis=2).reduce("max", [1]),
        tensor(F32, "n", 0, 5),
    ),
}


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("case", CASES)
def test_case(case, target):
    check_pipeline(module_of(*CASES[case]), target)


@pytest.mark.parametrize("case", CASES)
def test_case_scheduled_for_two_avx2_cores(case):
    assert_equivalent(pipeline(SetTarget("cpu", "x86-64-v3", threads=2)), module_of(*CASES[case]))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_huge_angle_leaves_its_neighbours_alone(target):
    x = np.tile(F32([0.0026, 1e10, 0.3, 1e-3, 0.01, 0.1, 2, 3e38]), 192)
    module = module_of(lambda graph, x: [x.apply(kind) for kind in (nn.SinOp, nn.CosOp, nn.TanOp)], tensor(F32, x.size))
    for got, exact in zip(lowerdeck.compile(module, target=target)(x), (np.sin, np.cos, np.tan)):
        np.testing.assert_allclose(got, exact(x.astype(np.float64)), rtol=2e-6)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_a_mean_of_more_integers_than_their_type_can_count_or_sum(dtype, target):
    x = np.iinfo(dtype).max - np.arange(600).reshape(2, 300) % 7
    model = lowerdeck.compile(module_of(lambda graph, x: x.mean([1], keep=False), tensor(dtype, 2, 300)), target)
    np.testing.assert_array_equal(model(x.astype(dtype)), (x.sum(1) // 300).astype(dtype), strict=True)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("length", [8_000_003, "n"])
def test_rounding_does_not_pile_up_in_a_long_sum(length, target):
    model = lowerdeck.compile(module_of(lambda graph, x: x.mean([0]), tensor(F32, length)), target)
    np.testing.assert_allclose(model(np.full(8_000_003, 0.1, F32)), 0.1, rtol=2e-4)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(("base", "power", "huge"), [("float", "int32", 2**24), ("double", "int64", 2**60)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_huge_odd_power_keeps_the_sign(base, power, huge, is_constant, target):
    powers = [huge + 1, huge + 2, -huge - 1]
    n = f"{power}[3] n"
    inputs, constants = ("", f"<{n} = {{{str(powers)[1:-1]}}}>") if is_constant else (f", {n}", "")
    text = f"g ({base}[5, 1] x{inputs}) => ({base}[5, 3] y) {constants} {{ y = Pow(x, n) }}"
    model = lowerdeck.compile(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 15]> {text}'), target)
    x = np.array([[-1], [-2], [-0.0], [0], [1]], model.inputs[0].dtype)
    got = model(x) if is_constant else model(x, np.array(powers, power))
    want = [[-1, 1, -1], [-np.inf, np.inf, -0.0], [-0.0, 0, -np.inf], [0, 0, np.inf], [1, 1, 1]]
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize(
    ("op", "source", "result"),
    [
        ("simd.exp %a", "f16", "f16"),
        ("simd.pow %a, %a", "bf16", "bf16"),
        ("simd.add %a, %a", "i4", "i4"),
        ("simd.cast %a", "i4", "i32"),
        ("simd.pow %a, %a", "i32", "i32"),
    ],
)
def test_what_only_an_earlier_phase_can_spell_out_is_refused(op, source, result, target):
    body = f"%a = loop.read %x[i0] : {source}\n%v = {op} : {result}\nloop.write %out[i0], %v"
    kernel = in_map(body, result=f"4x{result}")
    module = function({"x": f"4x{source}"}, kernel, f"4x{result}", attributes='lowerdeck.phase = "loops"')
    with pytest.raises(lowerdeck.UnsupportedError, match=op.split()[0]):
        lowerdeck.compile(module, target)


def test_local_memory_of_open_size_is_refused_on_a_device():
    body = """%own = loop.local : tensor<{n}xf32>
    %a = loop.read %x[i0] : f32
    loop.write %own[i0], %a
    %b = loop.read %own[i0] : f32
    loop.write %out[i0], %b"""
    kernel = in_map(body, "i0 < n", "{n}xf32")
    module = function({"x": "{n}xf32"}, kernel, "{n}xf32", attributes='lowerdeck.phase = "loops"')
    with pytest.raises(lowerdeck.UnsupportedError, match="memory of open size"):
        lowerdeck.compile(module, "opencl")


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize(("before", "after"), [((6, 2, 18), (18, 12)), ((4, 3, 10), (15, 8)), ((2, 3, 8), (12, 4))])
def test_axes_merge_where_only_a_split_made_the_offset_linear(before, after, target):
    module = module_of(lambda graph, x, y: (-x).reshape(after) + y, tensor(F32, *before), tensor(F32, *after))
    x = np.arange(np.prod(before), dtype=F32).reshape(before)
    np.testing.assert_array_equal(lowerdeck.compile(module, target)(x, np.ones(after, F32)), 1 - x.reshape(after))


def test_a_product_of_one_block_reads_its_bytes_as_words_beside_bands():
    codes = np.arange(4, 52, dtype=np.uint8).reshape(3, 16)
    scales, zero_points = F32([[2], [-2], [1]]), F32([[65], [250], [69]])

    def build(graph, x):
        weights = graph.constant(codes).apply(
            nn.DequantizeBlocksOp, graph.constant(scales), graph.constant(zero_points), bits=8, block=16
        )
        return x.apply(nn.RoundBlocksOp, block=16).apply(nn.MatmulOp, weights.apply(nn.TransposeOp, perm=(1, 0)))

    x = np.tile(np.arange(112, 128, dtype=F32), (3, 1))  # whole numbers up to 127, which the rounding keeps
    got = lowerdeck.compile(module_of(build, tensor(F32, 3, 16)), threads=2)(x)
    np.testing.assert_allclose(got, x @ ((codes - zero_points) * scales).T, rtol=1e-6)


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("guard", ["where it is NaN", "by a mask"])
def test_a_cleared_row_of_attention_times_a_nan_is_nan(guard, queries, target):
    def build(g, q, k, v, is_hidden):
        weights = g.select(is_hidden, -np.inf, q @ k.transpose([1, 0])).apply(nn.SoftmaxOp, axis=1)
        return g.select(is_hidden if guard == "by a mask" else ~weights.equal(weights), 0.0, weights) @ v

    types = tensor(F32, queries, 4), tensor(F32, "n", 4), tensor(F32, "n", 3), tensor(bool, queries, 1)
    values, is_hidden = np.ones((300, 3), F32), np.arange(queries)[:, None] == 0
    values[7, 1], values[299, 2] = np.nan, np.inf
    got = lowerdeck.compile(module_of(build, *types), target)(
        np.ones((queries, 4), F32), np.zeros((300, 4), F32), values, is_hidden
    )
    np.testing.assert_allclose(got, np.where(is_hidden, [0, np.nan, np.nan], [1, np.nan, np.inf]), rtol=1e-5)


def test_a_large_output_starts_at_a_cache_line():
    model, x = lowerdeck.compile(module_of(lambda g, x: -x, tensor(F32, 3, 20_001))), np.ones((3, 20_001), F32)
    for y in [model(x) for _ in range(8)]:
        assert y.ctypes.data % 64 == 0 and y.flags.writeable and y.flags.c_contiguous
        np.testing.assert_array_equal(y, -x, strict=True)
