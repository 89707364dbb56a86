"""Damaged files, hostile names and absurd sizes."""

import subprocess
import sys

import lowerdeck
import mutations
import numpy as np
import pytest
import small_models as models
from commands import succeeding
from lowerdeck.passes.pipeline import PHASES
from tflite_models import T, out, single

import targets

NAMES = [
    'a"b\\',
    "line\nbreak\r",
    "*/ %s %n // -----",
    "模型 é 🙂",
    "x > } ] ) {0}",
    "../../up",
    "\0nul",
    "main",
    "i0",
    "if",
]


@pytest.mark.parametrize("target", ["interp", "cpu"])  # its workers are forked, which OpenCL drivers do not survive
def test_a_sample_of_mutations(target):
    count = 900 if target == "interp" else 150
    command = [sys.executable, mutations.__file__, "--count", str(count), "--target", target]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    results, refusals = (int(part.split()[0]) for part in result.stdout.split(", ")[:2])
    assert min(results, refusals) > count / 10


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [("[][0]", "IndexError"), ("os.abort()", "crash with status -6"), ("while True: pass", "hang")],
)
def test_the_mutation_harness_notices_failures(statement, verdict):
    script = f"""
import mutations, os
def compile(*arguments, **options):
    if options:  # which only the workers give
        {statement}
mutations.lowerdeck.compile, mutations.COMPILE_SECONDS = compile, 0.05
raise SystemExit(mutations.main())"""
    command = [sys.executable, "-c", script, "--count", "2", "--formats", "onnx"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=mutations.Path(mutations.__file__).parent)
    assert result.returncode == 1 and result.stdout.count(verdict) == 2


def named_everywhere(name):
    """`name` as an input, an open size and a node; its neighbour as the output."""
    model = models.from_text("m (float[n] x, int64[1] at) => (float[1] y) { e = Neg(x) y = Gather(e, at) }")
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[0].name = graph.node[1].name = graph.name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.output[0].name = graph.node[1].output[0] = f"{name}!"
    return model


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_names_stay_names_in_every_phase(name, tmp_path):
    source = models.saved(named_everywhere(name), tmp_path / "m.onnx")
    for phase in PHASES:
        succeeding("lowerdeck-opt", source, "--until", phase, "-o", source := tmp_path / f"{phase}.mlir")
    model, x = lowerdeck.compile(source), np.float32([1, 2, 3])
    assert (model.inputs[0].name, model.outputs[0].name) == (name, f"{name}!")
    assert model.run({name: x, "at": [1]})[0].tolist() == [-2]
    with pytest.raises(lowerdeck.RunError) as caught:
        model(x, [3])
    assert f"node '{name}'" in caught.value.message


def test_names_do_not_reach_the_file_system(tmp_path):
    source = models.saved(named_everywhere("../../up"), tmp_path / "m.onnx")
    succeeding("lowerdeck", "run", source, "--target=interp", "--shape=../../up=2", "-o", tmp_path / "out.npz")
    (name,) = np.load(tmp_path / "out.npz")
    assert ".." not in name.split("/") and sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out.npz"]


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m (float[1000000, 1000000] x) => (float y) { y = Neg(x) }", "past the limit"),
        ("m () => (float y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }", "past the limit"),
        ("m (float x) => (float y) { a = Add(x, y) y = Neg(a) }", "cycle"),
        (f"m (float[{', '.join(['1'] * 100)}] x) => (float y) {{ y = Neg(x) }}", "rank 100"),
    ],
    ids=["input", "constant", "cycle", "rank"],
)
def test_a_tiny_file_that_asks_for_too_much_is_refused(text, cause, target):
    with pytest.raises((lowerdeck.ModelError, lowerdeck.UnsupportedError), match=cause):
        lowerdeck.compile(models.from_text(text), target)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_failed_allocation_is_an_error_and_the_model_goes_on(target):
    model = lowerdeck.compile(models.from_text("m (float x, int64[2] s) => (float y) { y = Expand(x, s) }"), target)
    for shape in ([2**23, 2**23], [2**40, 2**40]):
        with pytest.raises(lowerdeck.RunError, match=r"memory|large"):
            model(1, shape)
    assert model(1, [1, 2]).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "source",
    [
        single("ABS", [T(np.float32(0), shape=[10**6, 10**6])]).bytes(),
        single("ABS", [out(shape=[2**31 - 1] * 3, variable=True)]).bytes(),
        b"func.func @main(%x: !nn.tensor<1000000x1000000xf32>) { func.return }",
    ],
    ids=["tflite input", "tflite state", "ir"],
)
def test_the_limits_hold_in_every_format(source):
    with pytest.raises(lowerdeck.UnsupportedError, match="past the limit"):
        lowerdeck.compile(source, "interp")


def test_a_string_that_is_never_closed_does_not_hang_the_parser():
    with pytest.raises(lowerdeck.ModelError, match="closing string"):
        lowerdeck.compile(b'"builtin.module ' + b"x" * 200)
