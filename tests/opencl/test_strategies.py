"""One table of convolution strategies serves every target and profile."""

import lowerdeck
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from legalizing import examples, module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import host, nn
from lowerdeck.machines.gpus import PROFILES
from lowerdeck.passes.optimize.conv_strategies import STRATEGIES, ChooseConvStrategies
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import F32, I32
from lowering import after, random_array

import targets

MACHINES = [SetTarget("cpu"), *(SetTarget("opencl", profile=name) for name in PROFILES)]
NAMES = [strategy.name for strategy in STRATEGIES]


def convolution(window=3, side=8, groups=1, inputs=4, outputs=4, stride=1, dilation=1, dtype=F32, is_constant=True):
    """With the strategies that suit it, by their definitions."""
    shape, pad = (window, window, inputs, groups * outputs), window // 2 * dilation
    geometry = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [(pad, pad)] * 2, "groups": groups}
    types = [tensor(dtype, 1, side, side + 1, groups * inputs), *([] if is_constant else [tensor(dtype, *shape)])]
    build = lambda g, x, w=None: x.apply(
        nn.ConvOp, g.constant(random_array(dtype, *shape)) if w is None else w, **geometry
    )
    is_winograd = window > 1 and (stride, groups, dtype, is_constant) == (1, 1, F32, True)
    suits = {"direct": True, "matmul": window == groups == 1, "depthwise": groups > 1 and inputs == 1}
    suits |= {"winograd2": is_winograd, "winograd4": is_winograd}
    suits["winograd_dot"] = (groups, dtype, is_constant) == (1, F32, True) and window * window * inputs >= 3
    return module_of(build, *types), {name for name, holds in suits.items() if holds}


def convolutions(channels, sides):
    one_of = lambda *values: st.sampled_from(values)
    return st.builds(
        convolution,
        window=one_of(3, 3, 1, 2, 5),
        side=one_of(*sides),
        groups=one_of(1, 1, 1, 3),
        inputs=one_of(*channels),
        outputs=one_of(*channels),
        stride=one_of(1, 1, 1, 2),
        dilation=one_of(1, 1, 1, 2),
        dtype=one_of(F32, F32, F32, I32),
        is_constant=one_of(True, True, True, False),
    )


def chosen(module, machine, force=""):
    (conv,) = (op for op in after([machine, ChooseConvStrategies(force)], module).walk() if isinstance(op, nn.ConvOp))
    return conv.strategy


@examples("interp", 100, 0)
@given(convolutions(channels=(1, 3, 64, 128), sides=(1, 7, 56)))
def test_every_machine_chooses_what_applies_and_all_agree_on_that(case):
    module, suitable = case
    for machine in MACHINES:
        assert chosen(module, machine) in suitable
        for name in NAMES:
            if name in suitable:
                assert chosen(module, machine, name) == name
            else:
                with pytest.raises(lowerdeck.InputError, match=f"'{name}' does not apply to the convolution 'subject'"):
                    chosen(module, machine, name)


def inner_layer(side, inputs, outputs):
    """Behind a matmul, since Winograd is not chosen on a raw input."""
    first, weights = random_array(F32, 1, inputs), random_array(F32, 3, 3, inputs, outputs)
    geometry = {"strides": [1, 1], "dilations": [1, 1], "pads": [(1, 1)] * 2}
    build = lambda g, x: (x @ g.constant(first)).apply(nn.ConvOp, g.constant(weights), **geometry)
    return module_of(build, tensor(F32, 1, side, side + 1, 1))


def test_the_profile_decides_whether_winograd_pays():
    assert chosen(inner_layer(28, 128, 128), SetTarget("opencl", profile="cpu")) == "winograd4"
    assert chosen(inner_layer(56, 3, 16), SetTarget("opencl", profile="cpu")) == "direct"
    assert chosen(inner_layer(56, 32, 32), SetTarget("opencl", profile="nvidia")) == "direct"


def assert_gives_the_interpreters_result(module, run):
    inputs = [random_array(x.type.dtype, *x.type.shape, seed=1) for x in module.ops.first.args]
    (got,), (want,) = run(inputs), interpret(module, inputs)
    error = 64 * np.finfo(F32).eps * np.abs(want).max() if want.dtype == F32 else 0
    np.testing.assert_allclose(got, want, rtol=0, atol=error)


@examples("interp", 25, 0)
@given(convolutions(channels=(1, 3, 8, 18), sides=(1, 4, 7)), st.sampled_from(sorted(PROFILES)))
def test_every_strategy_that_applies_is_scheduled_rightly(case, profile):
    module, suitable = case
    for name in sorted(suitable):
        forced = {"optimize": [ChooseConvStrategies(name)]}
        scheduled = after(pipeline(SetTarget("opencl", profile=profile), extra=forced), module)
        assert_gives_the_interpreters_result(module, lambda inputs, scheduled=scheduled: interpret(scheduled, inputs))


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize(
    ("name", "options"),
    [("direct", {}), ("winograd2", {}), ("winograd4", {}), ("matmul", {"window": 1, "stride": 2})]
    + [("depthwise", {"groups": 6, "inputs": 1, "outputs": 1})],
)
def test_a_forced_strategy_runs(target, name, options):
    module = convolution(**{"inputs": 5, "outputs": 18, **options})[0]
    model = lowerdeck.compile(module, target, conv_strategy=name)
    assert any(name in launch.strategy for launch in model.executable.program.launches)
    assert_gives_the_interpreters_result(module, lambda inputs: [model(*inputs)])


def test_the_choice_shows_in_the_ir():
    module = after(pipeline(SetTarget("opencl", profile="amd")), convolution(groups=8, inputs=1, outputs=1)[0])
    assert "depthwise" in [op.strategy for op in module.walk() if isinstance(op, host.LaunchOp)]


@pytest.mark.parametrize(
    ("name", "cause"), [("winograd2", "its window is 1×1"), ("fft", "not a strategy"), (2, "not a strategy")]
)
def test_forcing_what_cannot_be_says_why(name, cause):
    with pytest.raises(lowerdeck.InputError, match=cause):
        lowerdeck.compile(convolution(window=1)[0], "opencl", device_profile="amd", conv_strategy=name)
