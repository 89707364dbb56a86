"""The accuracy that passes/kernels/approximations.py states, and its conversions of every 16-bit float."""

import math

import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn
from lowerdeck.tensors.dtypes import BF16, F16, F32, F64, U16, U32
from lowering import RUNNABLE_CPUS, compiled_for

# The oldest x86 has neither FMA nor instructions for float16.
pytestmark = [
    pytest.mark.parametrize("cpu", [cpu for cpu in ("x86-64", "host") if cpu in RUNNABLE_CPUS]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
FUNCTIONS = {
    "exp": (nn.ExpOp, np.exp, 2.5),
    "exp up to one": (lambda x: x.minimum(0).apply(nn.ExpOp), lambda x: np.exp(np.minimum(x, 0)), 2.5),
    "log": (nn.LogOp, np.log, 1.5),
    "expm1": (nn.Expm1Op, np.expm1, 2.5),
    "log1p": (nn.Log1pOp, np.log1p, 2.5),
    "sin": (nn.SinOp, np.sin, 3),
    "cos": (nn.CosOp, np.cos, 3),
    "atan": (nn.AtanOp, np.arctan, 3),
    "tanh": (nn.TanhOp, np.tanh, 2),
    "sigmoid": (nn.SigmoidOp, lambda x: 1 / (1 + np.exp(-x)), 2.5),
    "erf": (nn.ErfOp, np.vectorize(math.erf), 5.5),
}
SPECIAL = np.array([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 3.4028235e38, -3.4028235e38], F32)


def samples():
    """Every exponent, densely where activations lie, and every float around the places where a formula changes."""
    everywhere = np.arange(0, 2**32, 16_411).astype(U32)
    seams = np.array(
        [0.25, 0.41421356, 2.41421356, 0.625, 0.70710678, 1, 4, 15, 30, 87.3365, 88.7, 88.72284, 103.97, 2.0**-126], F32
    )
    near = (seams.view(U32)[:, None] + np.arange(-2000, 2000)).astype(U32).ravel().view(F32)
    return np.concatenate([SPECIAL, everywhere.view(F32), near, -near, np.linspace(-8, 8, 200_001, dtype=F32)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(cpu, name):
    kind, exact, ulps = FUNCTIONS[name]
    x, build = samples(), lambda g, x: x.apply(kind) if isinstance(kind, type) else kind(x)
    got, want = compiled_for(cpu, 1, module_of(build, tensor(F32, "n")))(x), exact(x.astype(F64))
    finite = np.isfinite(rounded := want.astype(F32))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert np.array_equal(np.signbit(got[:2]), np.signbit(want[:2]))
    allowed = ulps * np.spacing(np.minimum(np.abs(rounded), F32.type(3e38))).astype(F64)
    if name == "sigmoid":
        allowed[want < 2.0**-127] = 2.0**-127
    wrong = finite & ~(np.abs(got - want) <= allowed)
    assert not wrong.any(), (x[wrong][:5], got[wrong][:5], want[wrong][:5])


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "sigmoid"])
def test_a_bounded_function_stays_within_one(cpu, name):
    (kind, exact, _), x = FUNCTIONS[name], np.append(samples(), F32.type(math.pi / 2))
    got = compiled_for(cpu, 1, module_of(lambda g, x: x.apply(kind), tensor(F32, "n")))(x)
    assert np.nanmax(np.abs(got)) == 1 and got[0] == exact(0.0)


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_accuracy_when_added_to_one(cpu, name):
    (kind, exact, _), x = FUNCTIONS[name], samples()
    got = compiled_for(cpu, 1, module_of(lambda g, x: x.apply(kind) + 1, tensor(F32, "n")))(x)
    np.testing.assert_allclose(got, exact(x.astype(F64)) + 1, rtol=0, atol=2.5 * 2.0**-23)
    assert not got[x < -10].any()


def pairs():
    """Any bits, every pair of special values, and powers that neither overflow nor vanish."""
    random, few = np.random.default_rng(0), np.append(SPECIAL, F32.type([1, -1, 2, -2, 3, -3, 0.5, -0.5, 2**24]))
    bits, special = random.integers(0, 2**32, (2, 200_000), U32).view(F32), np.reshape(np.meshgrid(few, few), (2, -1))
    bases = np.concatenate([abs(bits[0]), random.uniform(0.5, 2, 100_000), 1 + random.normal(0, 1e-6, 1000)]).astype(
        F32
    )
    exponents = random.uniform(-104, 89, len(bases)) / np.log(bases)
    return np.concatenate([bits, special, [bases, exponents], [-bases, exponents.round()]], 1).astype(F32)


def test_powers(cpu):
    module, (x, y) = module_of(lambda g, x, y: x.apply(nn.PowOp, y), tensor(F32, "n"), tensor(F32, "n")), pairs()
    got, want = compiled_for(cpu, 1, module)(x, y), np.power(x.astype(F64), y.astype(F64)).astype(F32)
    is_exact = ~np.isfinite(want) | ~np.isfinite(x) | (x == 0)
    assert_same_bits(got[is_exact], want[is_exact])
    np.testing.assert_array_max_ulp(got[~is_exact], want[~is_exact], 1)
    whole = np.mgrid[-8:9, 0:9].reshape(2, -1)
    np.testing.assert_array_equal(compiled_for(cpu, 1, module)(*whole.astype(F32)), whole[0] ** whole[1])


def test_remainders_are_exact(cpu):
    module, (x, y) = module_of(lambda g, x, y: x.apply(nn.RemOp, y), tensor(F32, "n"), tensor(F32, "n")), pairs()
    assert_same_bits(compiled_for(cpu, 1, module)(x, y), np.fmod(x, y))


def assert_same_bits(got, want):
    is_nan = np.isnan(want.astype(F32))
    assert np.array_equal(np.isnan(got.astype(F32)), is_nan)
    np.testing.assert_array_equal(*(array[~is_nan].view(f"u{want.itemsize}") for array in (got, want)))


@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_conversions(cpu, half):
    """Narrowing gets every such value, every tie between two of them, and the floats next to those."""
    narrow = np.arange(1 << 16).astype(U16).view(half)
    values = narrow.astype(F64)
    ties = ((values[:-1] + values[1:]) / 2).astype(F32)
    exact = np.concatenate([values.astype(F32), ties, SPECIAL, np.array([65520, -65520, 3.3961775e38], F32)])
    wide = np.concatenate([(exact.view(U32) + U32.type(step)).view(F32) for step in (0, 1, 2**32 - 1)])
    module = module_of(lambda g, a, b: [a.cast(F32), b.cast(half)], tensor(half, "n"), tensor(F32, "m"))
    widened, narrowed = compiled_for(cpu, 1, module)(narrow, wide)
    assert_same_bits(widened, narrow.astype(F32))
    assert_same_bits(narrowed, wide.astype(half))
