"""One meaning for a pipeline, IR that can be read and debugged, and remarks."""

import os
import re
import subprocess
import sys

import lowerdeck
import pytest
import small_models as models
from commands import command, succeeding
from lowerdeck import rewriting, testing
from lowerdeck.testing.fuzz import Variations, fuzz

import targets

MINE = """
import sys
from lowerdeck.rewriting import *

class Look(ModulePass):
    def apply(self, ctx, module):
        print("sees", module.attributes["lowerdeck.phase"], sorted({op.name for op in module.walk()}), file=sys.stderr)

class DropTanh(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TanhOp, rewriter: PatternRewriter):
        if op.input.type.rank == 7:
            remark(op, "kept: too many axes")
        else:
            replace(op, rewriter, Graph.before(op, rewriter).wrap(op.input))

class Shift(ModulePass):
    def apply(self, ctx, module):
        raise ValueError("mine ran")
"""
READ = """func.func @main(%x: !nn.tensor<{n}x4xf32>) -> !nn.tensor<{n}x4xf32> {
  %y = loop.map (i0 < n, i1 < 4) : tensor<{n}x4xf32> {
  ^bb0(%out: !nn.tensor<{n}x4xf32>):
    %element = loop.read %x[INDEX] : f32
    loop.write %out[i0, i1], %element
  }
  func.return %y : !nn.tensor<{n}x4xf32>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(models.classifier(), tmp_path / "net.onnx")
    (tmp_path / "my.py").write_text(MINE)
    return tmp_path


def remarks(*arguments):
    result = command("lowerdeck-opt", *arguments)
    assert result.status == 0, result.err
    return result.err.splitlines()


def test_a_pass_after_a_phase_sees_the_same_everywhere(capsys):
    flags = ["net.onnx", "--load", "my.py", "-p", "optimize,look"]
    (seen,) = remarks(*flags)
    assert "optimize" in seen and "nn.pool" not in seen
    for name, *more in (["run"], ["check"], ["bench", "--seconds", "0"], ["profile", "--seconds", "0"]):
        assert seen in command("lowerdeck", name, *flags, *more).err.splitlines()
    rewriting.load("my.py")
    lowerdeck.compile("net.onnx", passes="optimize,look")
    lowerdeck.compile("net.onnx", passes={"optimize": "look"})
    assert capsys.readouterr().err.splitlines() == [seen, seen]


@pytest.mark.parametrize("target", targets.COMPILED)
def test_a_printed_pipeline_runs(target):
    printed = succeeding("lowerdeck-opt", "--print-pipeline", "--target", target).strip()
    assert f"on {target}" in succeeding("lowerdeck", "check", "net.onnx", "-p", printed)


def test_a_loaded_pattern_reaches_the_checks():
    rewriting.load("my.py")
    with pytest.raises(AssertionError, match="'drop-tanh' changes output"):
        testing.assert_equivalent("drop-tanh", "net.onnx")


def test_a_loaded_pass_reaches_the_fuzzer():
    report = fuzz("interp", seconds=0, variations=Variations("legalize,shift", ["my.py"]))
    assert "mine ran" in report.failures[0].description


def test_an_installed_pattern_reaches_xdsl_opt(folder):
    (folder / "my-1.dist-info").mkdir()
    (folder / "my-1.dist-info/METADATA").write_text("Name: my\nVersion: 1\n")
    (folder / "my-1.dist-info/entry_points.txt").write_text("[lowerdeck.plugins]\nmine = my\n")
    words = [sys.executable, "-m", "xdsl.tools.xdsl_opt", "net.onnx", "-p", "drop-tanh"]
    result = subprocess.run(words, capture_output=True, text=True, env=os.environ)
    assert "nn.conv" in result.stdout and "nn.tanh" not in result.stdout, result.stderr


def test_values_have_the_names_of_tensors_and_locations_are_known_or_absent():
    imported = succeeding("lowerdeck-opt", "net.onnx", "--print-debuginfo")
    assert "%image:" in imported and re.search(r"%squashed = nn.tanh %joined .* loc\(.squash.\)", imported)
    succeeding("lowerdeck-opt", "net.onnx", "--until", "loops", "-o", "a.mlir")
    with open("a.mlir") as file:
        text = file.read()
    assert "unknown" not in imported + text and " \n" not in text
    assert re.search(r"%scores = loop.map", text) and re.search(r"%squashed\w* = loop.map", text)


@pytest.mark.parametrize(("tensor", "name"), [("a/b:0", "a_b.0"), ("17", "t17"), ("y_2", "y.2"), ("ü", "0")])
def test_any_tensor_name_prints_and_parses(tensor, name, folder):
    model = models.from_text("m (float[2] x) => (float[2] y) { y = Exp(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = tensor
    text = succeeding("lowerdeck-opt", models.saved(model, folder / "m.onnx"))
    assert f"%{name} = nn.exp" in text and succeeding("lowerdeck-opt", stdin=text) == text


@pytest.mark.parametrize(
    ("index", "complaint"),
    [
        ("i0, i1 + 1", "the index i1 + 1 reaches 4 in axis 1, of size 4"),
        ("i0 - 1, i1", "the index i0 - 1 reaches -1 in axis 0"),
        ("i0 + 1, i1", "reaches n in axis 0, of size n"),
        ("i0 * 4 + i1 + 1000000", "in a tensor of n * 4 elements"),
        ("i0, i1 % 2 + 4", "reaches 4 in axis 1"),
        ("i0, j", "the size 'j'"),
    ],
)
def test_an_error_shows_the_file_the_line_and_the_value(index, complaint, folder):
    (folder / "bad.mlir").write_text(READ.replace("INDEX", index))
    headline, line = command("lowerdeck-opt", "bad.mlir").err.splitlines()
    assert headline.startswith("error: bad.mlir:4:5 is not valid: %element = loop.read") and complaint in headline
    assert line == f"  4 | %element = loop.read %x[{index}] : f32"


@pytest.mark.parametrize("index", ["n - 1 - i0, 3 - i1", "i0, min(i1 + 1, 3)", "i0, i1 - i1 % 2", "0, i1"])
def test_a_read_that_may_be_inside_verifies(index):
    assert "loop.read" in succeeding("lowerdeck-opt", stdin=READ.replace("INDEX", index))


def test_remarks_say_what_was_not_done_and_why(folder):
    text = "m (float[8] x) => (float[4] y, float[8] z) { [e] a = Exp(x) [s] y = Slice(a, b, c) [t] z = Softmax(a) }"
    models.saved(models.from_text(text, b=[0], c=[4]), folder / "m.onnx")
    lines = remarks("m.onnx", "--until", "loops", "--remarks", "fuse-producers")
    assert "remark: fuse-producers: 'e': not fused: two readers" in lines
    assert all(line.startswith("remark: fuse-producers: ") for line in lines)
    every = "\n".join(remarks("--remarks", "net.onnx", "--until", "schedule"))
    assert "'conv1': direct, as Winograd is not safe on a model's raw input" in every
    assert re.search(r"'conv2': \w+, as \w+ would take \d\.\d× as long", every) and "#cpu.tiles<" in every


def test_a_pattern_makes_remarks_and_is_counted(folder):
    text = "m (float[1,1,1,1,1,1,2] x, float[2] w) => (float y, float z) { [big] y = Tanh(x) a = Tanh(w) z = Tanh(a) }"
    flags = [models.saved(text, folder / "m.onnx"), "--load", "my.py", "-p", "drop-tanh"]
    assert remarks(*flags, "--remarks").count("remark: drop-tanh: 'big': kept: too many axes") == 1
    assert remarks(*flags, "--count-patterns") == ["  2  drop-tanh"]
    assert "did you mean 'drop-tanh'" in command("lowerdeck-opt", *flags, "--remarks", "drop-tan").err


def test_run_makes_remarks_even_of_a_cached_model():
    succeeding("lowerdeck", "run", "net.onnx")
    assert (
        "remark: choose-cpu-schedules" in command("lowerdeck", "run", "net.onnx", "--remarks", "choose-schedules").err
    )
