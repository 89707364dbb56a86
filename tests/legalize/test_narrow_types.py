"""Casts and arithmetic of narrow types, against ml_dtypes."""

import numpy as np
import pytest
from legalizing import ENGINES, assert_same, compile_on, module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.tensors import dtypes

SMALL = sorted(dtypes.STORAGE_ONLY, key=str)
SMALL_FLOATS = [dtype for dtype in SMALL if dtypes.is_float(dtype)]
SMALL_INTEGERS = [dtype for dtype in SMALL if not dtypes.is_float(dtype)]

pytestmark = [pytest.mark.parametrize("engine", ENGINES), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def cast_on(engine, x, *targets):
    model = compile_on(engine, module_of(lambda graph, x: [x.cast(to) for to in targets], tensor(x.dtype, "n")))
    return model.run({"x0": x})


def assert_same_floats(got, want):
    """Down to the sign of zero."""
    assert_same(got, want)
    a, b = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(np.signbit(a) & (a == a), np.signbit(b) & (b == b))


def hard_values(dtype):
    """Every float16 and bfloat16, among which are all the ties of smaller floats, and their neighbours."""
    codes = np.arange(1 << 16, dtype=np.uint16)
    values = np.concatenate([codes.view(half).astype(dtype) for half in (dtypes.F16, dtypes.BF16)])
    return np.concatenate([values, np.nextafter(values, dtype(np.inf)), np.nextafter(values, dtype(-np.inf))])


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_round_to_every_narrow_float(engine, source):
    x, targets = hard_values(source), [*SMALL_FLOATS, dtypes.F16, dtypes.BF16]
    for got, to in zip(cast_on(engine, x, *targets), targets):
        assert_same_floats(got, x.astype(to))


def test_float64_rounds_to_float16_once(engine):
    just_above_a_tie = np.array([1 + 2.0**-11 + 2.0**-40])
    assert_same(cast_on(engine, just_above_a_tie, np.float16), [np.array([1 + 2.0**-10], np.float16)])


def test_every_code_of_a_small_type_is_read(engine):
    codes = [np.arange(256, dtype=np.uint8).view(dtype) for dtype in SMALL]
    module = module_of(lambda graph, *xs: [x.cast(np.float32) for x in xs], *(tensor(dtype, 256) for dtype in SMALL))
    for got, x in zip(compile_on(engine, module)(*codes), codes):
        assert_same_floats(got, x.astype(np.float32))


def test_small_integers_wrap_from_integers_and_saturate_from_floats(engine):
    whole, real = np.arange(-40, 40), np.array([-np.inf, -9.5, -1.9, -0.5, 0.9, 2.5, 7.9, 300, np.nan], np.float32)
    for got, to in zip(cast_on(engine, whole, *SMALL_INTEGERS), SMALL_INTEGERS):
        assert got.tobytes() == whole.astype(to).tobytes()
    for got, to in zip(cast_on(engine, real, *SMALL_INTEGERS), SMALL_INTEGERS):
        assert got.tobytes() == np.clip(np.nan_to_num(real), *dtypes.extremes(to)).astype(np.int8).astype(to).tobytes()


def test_narrow_types_cast_among_themselves_and_to_anything(engine):
    x = np.array([-6, -1.5, 0, 0.25, 3, 7], np.float16)
    targets = [dtypes.BF16, dtypes.BY_NAME["f8E5M2"], dtypes.BY_NAME["i4"], dtypes.BOOL, dtypes.I64, dtypes.F64]
    assert_same(cast_on(engine, x, *targets), [x.astype(np.float32).astype(to) for to in targets])


@pytest.mark.parametrize("dtype", [dtypes.F16, dtypes.BF16], ids=str)
def test_halves_compute_in_float32_and_round_each_result(engine, dtype):
    def build(graph, x):
        best = x.apply(nn.ArgReduceOp, kind="max", axis=0)
        return x.reduce("add", [0]), (x + 4096) - 4096, graph.select(x > 1, x, -x), best

    x = np.ones(5000, dtype)  # summed in its own type, it would stop growing
    x[7] = 32
    want = [np.array([5031], dtype), np.where(x > 1, 32, 0).astype(dtype), np.where(x > 1, x, -x), np.array([7])]
    assert_same(compile_on(engine, module_of(build, tensor(dtype, "n")))(x), want)


def test_an_integer_rounds_to_bfloat16_once(engine):
    just_above_a_tie = np.array([2**24 + 2**16 + 1], np.int32)
    assert_same(cast_on(engine, just_above_a_tie, dtypes.BF16), [np.array([2**24 + 2**17], dtypes.BF16)])
