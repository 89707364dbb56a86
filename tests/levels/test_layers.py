"""Layers that are written once give what they give apart, with the same kernels and under their own names."""

import lowerdeck
import numpy as np
import pytest
from decoders import STATE, STYLES, calls, decoder, logits_by_onnxruntime
from legalizing import module_of, tensor
from lowerdeck import RunError
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import host, loop, nn
from lowerdeck.passes.cpu import FuseBands, SplitBatches
from lowerdeck.passes.loops import ShareLayers
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.passes.rewriting import as_passes
from lowerdeck.passes.running import first_defect
from lowerdeck.passes.target import SetTarget
from lowerdeck.tensors.dtypes import BF16, F32, I64
from lowerdeck.testing.counterexamples import find
from lowerdeck.testing.layers import equal_layers
from lowerdeck.testing.subjects import Rewriting
from lowerdeck.testing.values import trial_inputs
from lowering import AVX2, GPU, after, random_array
from pass_checks import built, family
from xdsl.pattern_rewriter import RewritePattern

import targets

EAGER = ShareLayers(layers=2, ops=1)


def sharing(passes, step=EAGER):
    return [step if own == ShareLayers() else own for own in passes]


def counts(module):
    return [op.count for op in loop.layers_in(module)]


@pytest.mark.parametrize("target", [AVX2, SetTarget("cpu", "cascadelake", 3), GPU], ids=str)
def test_drawn_layers_keep_their_results(target):
    passes, shared = sharing(pipeline(target)), 0
    for seed, module in enumerate(built([family([equal_layers], 1)] * 16, str(target))):
        shared += bool(counts(after(passes[: passes.index(EAGER) + 1], module)))
        subject = Rewriting(passes)
        example = find(subject, module, list(trial_inputs(module, 2, seed)))
        assert example is None, subject.explain(example)
    assert shared > 8


@pytest.mark.parametrize("target", targets.COMPILED)
@pytest.mark.parametrize("style", STYLES)
def test_a_deep_decoder(style, target):
    source, feeds = decoder(style, layers=9), calls(20, 1, 2)
    lowered = after(pipeline(AVX2, until="loops"), lowerdeck.import_model(source, state=STATE))
    assert sum(counts(lowered)) >= 4
    model = lowerdeck.compile(source, target, state=STATE)
    for inputs, want in zip(feeds, logits_by_onnxruntime(source, feeds)):
        np.testing.assert_allclose(model.run(inputs)[0], want, atol=2e-3)


def launches(module):
    return [op for op in module.walk() if isinstance(op, host.LaunchOp)]


@pytest.mark.parametrize("style", STYLES)
def test_the_host_program_is_that_of_layers_apart(style):
    source = decoder(style, layers=6)
    for number, node in enumerate(source.graph.node):
        node.name = f"node {number}"
    module = lowerdeck.import_model(source, state=STATE)
    passes = [step for step in pipeline(AVX2) if step != FuseBands()]  # bands end where a layer does
    shared, apart = (after(sharing(passes, step), module) for step in (EAGER, ShareLayers(layers=99)))
    assert sorted(op.nodes for op in launches(shared)) == sorted(op.nodes for op in launches(apart))
    for kind in (host.KernelOp, host.ExtendOp, host.CopyOp):
        assert len({sum(isinstance(op, kind) for op in own.walk()) for own in (shared, apart)}) == 1


def residual_layers(x, count, step):
    for layer in range(count):
        x.graph.at_node(f"layer {layer}")
        x = x + step(x.apply(nn.NormalizeOp, axes=[x.rank - 1], epsilon=0.1, center=False), layer)
    return x


def dense(x, layer):
    return x @ x.graph.constant(random_array(F32, x.shape[-1], x.shape[-1], seed=layer) / x.shape[-1] ** 0.5)


def test_the_work_after_sharing_does_not_grow_with_depth():
    def maps(count):
        module = module_of(lambda g, x: [residual_layers(x * 2, count, dense)], tensor(F32, 8, 16))
        return len(list(loop.maps_of(after(pipeline(AVX2, until="loops"), module))))

    assert maps(8 * 10) == maps(8 * 30) < 8 * 10


@pytest.mark.parametrize("until", ["loops", "schedule"])
def test_a_fault_names_its_own_layer(until):
    def build(g, x, *places):
        return [residual_layers(x * 2, 4, lambda y, layer: dense(y, layer).gather(places[layer], axis=1))]

    module = module_of(build, tensor(F32, 2, 8), *[tensor(I64, 8)] * 4)
    passes = sharing(pipeline(AVX2, until=until))
    assert counts(after(passes[: passes.index(EAGER) + 1], module)) == [4]
    with pytest.raises(RunError, match="'layer 2'"):
        interpret(after(passes, module), [np.ones((2, 8), F32), *(np.full(8, 8 * (at == 2)) for at in range(4))])


@pytest.mark.parametrize("start", [lambda x: x * 2, lambda x: x - x.mean([0])], ids=["apart", "mixed"])
def test_a_batch_goes_through_them_in_groups(start):
    module = module_of(lambda g, x: [residual_layers(start(x), 4, dense)], tensor(F32, "n", 3, 16))
    passes = [SplitBatches(items=2) if own == SplitBatches() else own for own in sharing(pipeline(AVX2))]
    split = after(passes[: passes.index(SplitBatches(items=2)) + 1], module)
    assert first_defect(split) is None and isinstance(loop.layers_in(split)[0].parent_op(), nn.LoopOp)
    for count in (5, 1, 0):
        (want,) = interpret(module, inputs := [random_array(F32, count, 3, 16)])
        for lowered in (split, after(passes, module)):
            np.testing.assert_allclose(interpret(lowered, inputs)[0], want, atol=1e-4)


@pytest.mark.parametrize(("strategy", "precision", "atol"), [("winograd_dot", "f32", 1e-4), (None, "bf16", 0.1)])
def test_each_layer_gets_its_own_derived_weights(strategy, precision, atol):
    module = module_of(lambda g, x: [residual_layers(x * 2, 3, dense)], tensor(F32, 9, 64))
    (want,) = interpret(module, inputs := [random_array(F32, 9, 64)])
    passes = sharing(pipeline(SetTarget("cpu", "znver5", 1)))
    module = after(passes[: passes.index(EAGER)], module)
    for product in (op for op in module.walk() if isinstance(op, nn.MatmulOp)):
        product.strategy, product.precision = strategy, BF16 if precision == "bf16" else None
    assert counts(after([EAGER], module)) == [3]
    lowered = after(passes[passes.index(EAGER) :], module)
    assert ("winograd_dot" if strategy else "bf16") in str(lowered)
    np.testing.assert_allclose(interpret(lowered, inputs)[0], want, atol=atol)


def test_through_ir_text(tmp_path):
    module = module_of(lambda g, x: [residual_layers(x * 2, 3, dense)], tensor(F32, 2, 8))
    (tmp_path / "m.mlir").write_text(text := str(after(sharing(pipeline(AVX2, until="loops")), module)))
    assert "loop.layers" in text
    (want,) = interpret(module, inputs := [random_array(F32, 2, 8)])
    np.testing.assert_allclose(lowerdeck.compile(tmp_path / "m.mlir", "interp")(*inputs), want, atol=1e-5)


@pytest.mark.parametrize(("phase", "are_shared"), [("optimize", True), ("loops", False)])
def test_a_users_pass_sees_every_layer_apart(phase, are_shared):
    class Nothing(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            pass

    module = module_of(lambda g, x: [residual_layers(x * 2, 40, dense)], tensor(F32, 2, 8))
    passes = pipeline(AVX2, until="loops", extra={phase: as_passes([Nothing()])})
    assert bool(counts(after(passes, module))) == are_shared
