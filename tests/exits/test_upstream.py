"""What `-t upstream` prints, as MLIR's own tools verify and run it."""

import random
import re

import lowerdeck
import mlir_tools
import numpy as np
import onnx
import pytest
import shipped_models
import small_models
from commands import command, succeeding
from ir import parsed
from legalizing import module_of, tensor
from lowerdeck.backends.interpreter import interpret
from lowerdeck.dialects import nn
from lowerdeck.passes.loops import ShareLayers
from lowerdeck.passes.pipeline import pipeline
from lowerdeck.testing.counterexamples import NothingCompared, find
from lowerdeck.testing.draft import Draft
from lowerdeck.testing.generators import GENERATORS
from lowerdeck.testing.strategies import ALL_TYPES, build_graph, generators_of
from lowerdeck.testing.values import trial_inputs
from lowering import AVX2, after, random_array
from onnx_models import assert_close, peer
from requirements import require_program
from tflite_models import assert_same, litert

F32 = [np.dtype("f4")]
GROUPS = 16  # each starts two processes, so several ops share one


@pytest.fixture
def tools():
    require_program(mlir_tools.OPT)
    require_program(mlir_tools.RUNNER)


def is_compared(module, seed, phase=None):
    trials = list(trial_inputs(module, 4, seed))
    try:
        example = find(mlir_tools.subject(trials, phase), module, trials)
    except NothingCompared:
        return False
    assert example is None, example.describe(f"mlir-runner (seed {seed})")
    return True


@pytest.mark.parametrize("group", range(GROUPS))
def test_each_op_agrees_with_the_interpreter(group, tools):
    """A graph whose every run stops at a fault is drawn again."""
    for seed in range(20):
        chance = random.Random(f"{group} {seed}")
        draft = Draft(chance.randrange, [], ALL_TYPES, True, 200)
        for name in sorted(GENERATORS)[group::GROUPS]:
            draft.generators = generators_of([name])
            draft.step()
        if is_compared(draft.module(), seed):
            return
    pytest.fail("no graph could be compared")


def test_fused_maps_agree_with_the_interpreter(tools):
    ops = ["nn.concat", "nn.pad", "nn.conv", "nn.softmax", "nn.add", "nn.transpose", "nn.pool"]
    modules = [build_graph(random.Random(seed).randrange, generators_of(ops), 6, F32) for seed in range(4)]
    assert all(is_compared(module, 0, "loops") for module in modules)


def test_shared_layers_are_unrolled(tools):
    def build(g, x):
        for layer in range(6):
            x = (x @ g.constant(random_array(F32[0], 3, 3, seed=layer) / 2)).apply(nn.TanhOp)
        return [x]

    module = module_of(build, tensor(F32[0], 2, 3))
    shared = after([AVX2, ShareLayers(ops=2), *pipeline(AVX2, "optimize", "loops")], module)
    (want,) = interpret(module, inputs := [random_array(F32[0], 2, 3)])
    assert "loop.layers" in str(shared)
    np.testing.assert_allclose(mlir_tools.run_text(mlir_tools.text_of(shared), inputs)[0][0], want, atol=1e-5)


def test_paired_terms_and_guarded_attention(tools):
    def build(g, q, k, v):
        weights = (q @ k.transpose([1, 0])).apply(nn.SoftmaxOp, axis=1)
        attended = g.select(weights.equal(weights), weights, 0.0) @ v
        matrix = g.constant(random_array(F32[0], 12, 5))
        return [attended, g.select(abs(q) < 9, q, 1.0).apply(nn.MatmulOp, matrix, strategy="winograd_dot")]

    module = module_of(build, tensor(F32[0], 2, 12), tensor(F32[0], "n", 12), tensor(F32[0], "n", 3))
    lowered = str(after(pipeline(AVX2, until="loops"), module))
    assert 'form="paired"' in lowered and "nan_is_zero=True" in lowered and is_compared(module, 0, "loops")


def test_one_map_may_write_two_parts_of_a_join(tools):
    text = """m (float[n, 8] x) => (float[k, 1] y) <int64[1] last = {1}> {
        sums = ReduceSum(x, last)
        powers = Exp(sums)
        y = Concat<axis = 0>(powers, powers, sums)
    }"""
    assert is_compared(lowerdeck.import_model(small_models.from_text(text)), 0, "loops")


CORNERS = """
func.func @main(%a: !nn.tensor<6xi32>, %b: !nn.tensor<6xi32>, %x: !nn.tensor<6xf32>) -> (T, T, T, T, T) {
  %0 = nn.div %a, %b : tensor<6xi32>
  %1 = nn.mod %a, %b : tensor<6xi32>
  %2 = nn.shl %a, %b : tensor<6xi32>
  %3 = nn.shr %a, %b : tensor<6xi32>
  %4 = nn.cast %x <to=dtype("i32")> : tensor<6xi32>
  func.return %0, %1, %2, %3, %4 : T, T, T, T, T
}""".replace("T", "!nn.tensor<6xi32>")


def test_what_arith_leaves_undefined_keeps_its_meaning(tools):
    low, high = -(2**31), 2**31 - 1
    a, b = np.int32([low, -7, 7, -7, 5, low]), np.int32([-1, 2, -2, 32, 33, 31])
    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, -2.7])
    (got,) = mlir_tools.run_text(mlir_tools.text_of(parsed(CORNERS)), [a, b, x])
    assert [result.tolist() for result in got] == [
        [low, -3, -3, 0, 0, -69273666],
        [0, 1, -1, 25, 5, 29],
        [0, -28, 0, 0, 0, 0],
        [-1, -2, 0, -1, 0, -1],
        [0, high, low, high, low, -2],
    ]


@pytest.mark.parametrize("make", [shipped_models.classifier, shipped_models.suppression, shipped_models.recurrence])
def test_a_model_gives_what_onnx_runtime_does(make, tools):
    data, arrays = make()
    model = onnx.load_from_string(data)
    (got,) = mlir_tools.run_text(succeeding("lowerdeck-opt", "-t", "upstream", stdin=data), arrays)
    assert_close(got, peer(model, {value.name: x for value, x in zip(model.graph.input, arrays)}), 1e-5)


def test_an_int8_model_gives_what_litert_does(tools):
    data, (x,) = shipped_models.int8_network()
    text = mlir_tools.text_of(lowerdeck.import_model(data))
    ((_, name, _),), _ = mlir_tools.ports(text)
    assert_same(mlir_tools.run_text(text, [x])[0], litert(data)({name: x}))


def test_a_network_is_all_linalg_with_a_dynamic_batch():
    text = mlir_tools.text_of(lowerdeck.import_model(small_models.classifier()))
    assert set(re.findall(r"(?m)(?:= |^ +)([a-z]+)\.[a-z_]+ ", text)) == {"func", "tensor", "linalg", "arith", "math"}
    assert "tensor.extract " not in text and "%image: tensor<?x3x8x8xf32>" in text
    assert text.count('"parallel", "reduction", "reduction", "reduction"]') == 2


@pytest.mark.parametrize("inputs", [[5, 5, [5]], [5, 4, [0]]], ids=["an index", "two sizes"])
def test_bad_input_stops_the_run(inputs, tools):
    text = mlir_tools.text_of(lowerdeck.import_model(shipped_models.lookup()[0]))
    assert "node 'pick' failed: an index is out of range" in text
    assert mlir_tools.run_text(text, [np.ones(5, "f4"), np.ones(5, "f4"), np.int64([-5])])[0][0] == 2
    with pytest.raises(lowerdeck.RunError, match=f"{mlir_tools.RUNNER} ended with -6"):
        mlir_tools.run_text(text, [np.ones(inputs[0], "f4"), np.ones(inputs[1], "f4"), np.int64(inputs[2])])


def test_scheduled_ir_is_refused(tmp_path):
    done = command("lowerdeck-opt", "--until", "schedule", "-t", "upstream", "-o", tmp_path / "m.mlir", stdin=CORNERS)
    assert done.status and "lowered too far" in done.err and not [*tmp_path.iterdir()]
