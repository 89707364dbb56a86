"""Every `simd` function on the awkward values of every type, as scalars and as vectors, against numpy."""

import math
import re
from dataclasses import replace

import lowerdeck
import numpy as np
import pytest
from legalizing import module_of, tensor
from lowerdeck.dialects import nn, simd
from lowerdeck.dialects.loop import MapBuilder
from lowerdeck.passes.pipeline import PHASE_KEY, pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.runtime import opencl_devices
from lowerdeck.runtime.opencl import OpenCLExecutable
from lowerdeck.targets.gpu import assembly
from lowerdeck.tensors import dtypes
from lowerdeck.tensors.dtypes import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64
from lowering import after, random_array
from xdsl.dialects.builtin import StringAttr

from targets import DEVICES

TYPES = [BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
EXACT = {"neg", "abs", "sign", "floor", "ceil", "round", "sqrt", "add", "sub", "mul", "div", "rem", "mod", "min", "max"}
EXACT |= {"equal", "less", "less_equal", "cast", "select"}
ULPS = 16  # the most that OpenCL allows any of the other functions


def awkward(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        powers = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
        return np.array(
            [0.0, -0.0, 0.5, -1, 1, 1.5, 2.5, -2.5, 3, 0.1, 65519.9, np.nan, np.inf, -np.inf, *powers], dtype
        )
    low, high = dtypes.extremes(dtype)
    bits = 8 * dtype.itemsize
    numbers = low, low + 1, -7, -1, 0, 1, 2, 3, bits - 1, bits, 2**32 + 1, high - 1, high
    return np.array([n for n in numbers if low <= n <= high], dtype)


def formulas(dtype):
    """Each has a function, the positions of its operands among a, b and a divisor, and its parameters."""
    letter = "b" if dtype == BOOL else "f" if dtype.kind == "f" else "i"
    for function, op in simd.COMPUTE.items():
        count = len(op.MEANING.get_irdl_definition().operands)
        if function == "cast":
            yield from ((function, (0,), {"to": to}) for to in TYPES + [F16, BF16] * (dtype == F32) if to != dtype)
        elif function == "select":
            yield function, (3, 0, 1), {}
        elif letter in op.MEANING.ACCEPTS and function != "bitcast" and (function, letter) != ("pow", "i"):
            yield function, (0, 2) if function in ("div", "rem", "mod") else (0, 1)[:count], {}


def one_map(g, inputs, cases, step):
    """With a step, no access is contiguous, and the map stays scalar."""
    count = inputs[0].shape[0] // step
    types = [tensor(result_type(case, inputs), count * step) for case in cases]
    body = MapBuilder([count], types)
    values = [body.read(x.ssa, [step * body.point[0]]) for x in inputs]
    for (function, positions, parameters), output in zip(cases, body.outputs):
        result = body.compute(function, *(values[at] for at in positions), **parameters)
        for offset in range(step):
            body.write(output, [step * body.point[0] + offset], result)
    return [g.wrap(result) for result in g.insert(body.finish()).results]


def result_type(case, inputs):
    function, positions, parameters = case
    return simd.COMPUTE[function].MEANING.result_dtype(*(inputs[at].type for at in positions), **parameters)


def compiled(arrays, cases, step, profile, target):
    module = module_of(lambda g, *inputs: one_map(g, inputs, cases, step), *(tensor(x.dtype, len(x)) for x in arrays))
    module.attributes[PHASE_KEY] = StringAttr("loops")
    return lowerdeck.compile(module, target, device_profile=profile if target == "opencl" else None)


@pytest.mark.parametrize("step", [1, 2], ids=["vectors", "scalars"])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("target", DEVICES)
def test_functions(dtype, step, target):
    a, b = (np.resize(x, x.size + 17 | 1).repeat(step) for x in np.meshgrid(awkward(dtype), awkward(dtype)))
    arrays = [a, b, b if dtype.kind == "f" else np.where(b == 0, dtype.type(1), b), np.arange(len(a)) // 2 % 3 == 0]
    cases = list(formulas(dtype))
    model = compiled(arrays, cases, step, "nvidia" if dtype.kind == "u" else "cpu", target)
    assert target != "opencl" or ("load_some" in model.executable.program.source) == (step == 1)
    for (function, positions, parameters), got in zip(cases, model(*arrays), strict=True):
        with np.errstate(all="ignore"):
            want = simd.COMPUTE[function].MEANING.evaluate(*(arrays[at] for at in positions), **parameters)
            want = want.astype(got.dtype)
        label = f"{function} {parameters}"
        if function in EXACT or dtype.kind != "f":
            np.testing.assert_array_equal(*(x.astype(F32) if x.dtype == BF16 else x for x in (got, want)), label)
        else:
            limits = np.finfo(dtype)
            np.testing.assert_allclose(got, want, rtol=ULPS * limits.eps, atol=limits.tiny, err_msg=label)


@pytest.mark.parametrize("step", [1, 2], ids=["vectors", "scalars"])
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("target", DEVICES)
def test_functions_reach_their_limits_exactly(dtype, step, target):
    """From a little beyond where the C library's do, and never further. Before that they are not cut short."""
    sizes = np.concatenate([np.arange(0, 40, 0.125), np.geomspace(40, 1e38, 63), [np.inf]])
    x = np.concatenate([sizes, -sizes]).astype(dtype).repeat(step)
    formulas = {"tanh": np.tanh, "erf": np.vectorize(math.erf), "expm1": np.expm1}
    formulas["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))
    model = compiled([x], [(name, (0,), {}) for name in formulas], step, "cpu", target)
    for (name, formula), got in zip(formulas.items(), model(x), strict=True):
        with np.errstate(all="ignore"):
            want, earlier = (formula(x.astype(F64) * share).astype(dtype) for share in (1, 0.99))
            low, high = formula(np.array([-np.inf, np.inf]))
        saturated = (earlier == low) | (earlier == high)
        assert saturated.any() and low <= got.min() and got.max() <= high, name
        np.testing.assert_array_equal(got[saturated], want[saturated], name)
        np.testing.assert_allclose(got, want, rtol=ULPS * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny, err_msg=name)


@pytest.mark.parametrize("target", DEVICES)
def test_a_product_is_rounded_before_it_is_added(target):
    x = np.full(16, 1 + 2**-12, F32)
    model = lowerdeck.compile(module_of(lambda g, a, b: a * a - b, *[tensor(F32, 16)] * 2), target)
    assert not model(x, x * x).any()  # a fused multiply-add leaves 2⁻²⁴


def test_division_is_repaired_where_the_device_cannot_round_it(monkeypatch):
    a, b = abs(random_array(F32, 4096)), random_array(F32, 4096, seed=1)
    a[:4], b[:4] = [0, 1, np.inf, 6], [5, 0, 2, np.inf]
    program = compiled([a, b], [("div", (0, 1), {}), ("sqrt", (0,), {})], 1, "mobile", "opencl").executable.program
    loose = replace(opencl_devices.choose_device(), rounds_division=False)
    monkeypatch.setattr("lowerdeck.runtime.opencl.choose_device", lambda wanted: loose)
    source = program.source.replace("r = a / b;", "r = a / b * 1.0000002f;").replace(
        "sqrt(a);", "sqrt(a) * 1.0000002f;"
    )
    assert source.count("1.0000002f") == 2
    quotients, roots = OpenCLExecutable(replace(program, source=source))([a, b])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotients, a / b)
    np.testing.assert_array_equal(roots, np.sqrt(a))


@pytest.mark.parametrize("target", DEVICES)
def test_a_function_of_a_constant_nan_is_nan(target):
    module = module_of(
        lambda g, x: [(x - np.nan).apply(nn.ExpOp), (x - np.nan).apply(nn.SoftmaxOp, axis=0)], tensor(F32, "n")
    )
    assert np.isnan(lowerdeck.compile(module, target)(np.zeros(5, F32))).all()


@pytest.mark.parametrize("dtype", ["i1", "i4", "u4", "i8"])
@pytest.mark.parametrize("target", DEVICES)
def test_a_complement_of_nested_maxima(dtype, target):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 42)).astype(dtype)
    build = lambda g, a, b: [a.maximum(b).slice(0, 0, 21, 2).maximum(0).apply(nn.NotOp)]
    got = lowerdeck.compile(module_of(build, tensor(dtype, 42), tensor(dtype, 42)), target)(a, b)
    np.testing.assert_array_equal(got, ~np.maximum(np.maximum(a, b)[::2], 0))


@pytest.mark.parametrize("shift", [nn.ShlOp, nn.ShrOp])
def test_ptx_compares_all_of_a_shifts_count(shift):
    """The PTX ISA gives `shl` and `shr` a count of 32 bits, so 2³² would shift by nothing."""
    module = module_of(lambda g, a, b: a.apply(shift, b), *[tensor(U64, 16)] * 2)
    assert re.search(r"setp\.\w+\.u64", assembly(after(pipeline(SetTarget("cuda", profile="sm_90")), module)))


def test_ptx_forbids_fusing_a_product():
    """The simulation runs LLVM IR. NVIDIA's assembler may fuse any `mul` and `add` that name no rounding."""
    module = module_of(lambda g, a, b: a * a - b, *[tensor(F32, 16)] * 2)
    ptx = assembly(after(pipeline(SetTarget("cuda", profile="sm_80")), module))
    assert set(re.findall(r"(?:mul|sub|add|fma)\S*\.f32", ptx)) == {"mul.rn.f32", "sub.rn.f32"}


@pytest.mark.parametrize("target", DEVICES)
def test_functions_of_doubles_over_their_range(target):
    """CUDA and ROCm have no library for these, so they are our own polynomials."""
    x = np.concatenate([random_array(F64, 3000) * 4, np.geomspace(1e-300, 1e300, 500), -np.geomspace(1e-9, 700, 500)])
    names = [name for name, op in simd.COMPUTE.items() if name not in EXACT and "f" in op.MEANING.ACCEPTS]
    cases = [case for case in formulas(F64) if case[0] in {*names, "rem"}]
    arrays = [x, *[np.random.default_rng(0).permutation(x)] * 2]
    for (name, positions, _), got in zip(cases, compiled(arrays, cases, 1, "cpu", target)(*arrays), strict=True):
        with np.errstate(all="ignore"):
            want = simd.COMPUTE[name].MEANING.evaluate(*(arrays[at] for at in positions))
        np.testing.assert_allclose(got, want, rtol=ULPS * np.finfo(F64).eps, atol=np.finfo(F64).tiny, err_msg=name)
