"""`lowerdeck-opt`, IR files, and users' own passes."""

import os
import re
import shlex
import subprocess
import sys
import tempfile

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command, succeeding
from lowerdeck.passes.pipeline import PHASES
from lowerdeck.passes.registry import own_passes, summary_of

import targets

MINE = '''
from __future__ import annotations
from dataclasses import dataclass
from lowerdeck.rewriting import *

@dataclass
class ScaleTanh(RewritePattern):
    """tanh(x) → x * factor"""
    factor: float = 2.0

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TanhOp, rewriter: PatternRewriter):
        replace(op, rewriter, Graph.before(op, rewriter).wrap(op.operands[0]) * self.factor)

class Crash(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TanhOp, rewriter: PatternRewriter):
        1 / 0

class Spoil(ModulePass):
    def apply(self, ctx, module):
        next(op for op in module.walk() if isinstance(op, nn.SoftmaxOp)).axis = 9
'''
PDL = """
pdl.pattern @drop_double_neg : benefit(1) {
  %x = pdl.operand
  %type = pdl.type
  %inner = pdl.operation "nn.neg" (%x : !pdl.value) -> (%type : !pdl.type)
  %value = pdl.result 0 of %inner
  %outer = pdl.operation "nn.neg" (%value : !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %outer {
    pdl.replace %outer with (%x : !pdl.value)
  }
}
"""
TANH = "m (float[2] x) => (float[2] y) { [squash] y = Tanh(x) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    models.saved(models.classifier(), tmp_path / "m.onnx")
    models.saved(TANH, tmp_path / "tanh.onnx")
    (tmp_path / "my.py").write_text(MINE, encoding="utf-8")
    return tmp_path


def opt(line, stdin=""):
    return succeeding("lowerdeck-opt", *shlex.split(line), stdin=stdin)


def refusal(line):
    result = command("lowerdeck-opt", *shlex.split(line))
    assert result.status == 1 and "a bug in" not in result.err
    return result.err


def elsewhere(*arguments, **options):
    """In a new process, which cannot have the weights in memory."""
    return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("syntax", ["", "--print-op-generic"])
@pytest.mark.parametrize("phase", PHASES)
def test_ir_of_every_phase_compiles_to_the_same_results(phase, syntax):
    opt(f"m.onnx --until {phase} -o m.mlir {syntax}")
    assert opt("m.mlir") == opt(f"m.onnx --until {phase}")
    x = models.image(3)
    assert np.array_equal(lowerdeck.compile("m.mlir")(x), lowerdeck.compile("m.onnx")(x))


def test_weights_stay_out_of_the_text_unless_asked_for(folder):
    assert len(opt("m.onnx")) < 4000
    for flags, status in (("", 1), ("--inline-weights", 0)):
        result = elsewhere("lowerdeck.tools.opt", input=opt(f"m.onnx {flags}"))
        assert result.returncode == status and ("weights file" in result.stderr) == bool(status)
    assert result.stdout == opt("m.onnx")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "does not match its digest"),
        (lambda data: data.replace(b"weights 1", b"weights 2"), "version 2"),
        (lambda data: b"hello", "not a lowerdeck weights file"),
    ],
)
def test_a_bad_weights_file_is_refused(folder, damage, message):
    opt("m.onnx -o m.mlir")
    path = folder / "m.mlir.weights"
    path.write_bytes(damage(path.read_bytes()))
    assert message in refusal("m.mlir")


def test_ir_of_another_version_is_refused():
    text = opt("tanh.onnx").replace("lowerdeck.version = #nn.param<2>", "lowerdeck.version = #nn.param<3>")
    assert "another version" in command("lowerdeck-opt", stdin=text).err


def test_a_model_on_standard_input(folder):
    assert opt("-", stdin=(folder / "tanh.onnx").read_bytes()) == opt("tanh.onnx")


def test_the_printed_pipeline_is_the_real_one():
    pipeline = opt("--print-pipeline").strip()
    assert opt(f"m.onnx -p '{pipeline}'") == opt("m.onnx --until schedule") == opt(f"m.onnx -p {','.join(PHASES)}")


def test_code_is_emitted():
    assert re.search(r"(?m)^define ", opt("tanh.onnx -t llvm"))
    assert re.search(r"(?m)^\s*\.globl", opt("tanh.onnx -t asm"))


def test_ir_for_another_processor_is_not_run_here():
    other = "x86-64" if os.uname().machine in ("aarch64", "arm64") else "cortex-a53"
    opt(f"tanh.onnx --cpu {other} --until optimize -o t.mlir")
    with pytest.raises(lowerdeck.InputError, match="this machine cannot run"):
        lowerdeck.compile("t.mlir")


def test_passes_are_listed_printed_and_timed():
    listing = opt("--list-passes --load my.py")
    assert "scale-tanh{factor=2.0}\n      tanh(x) → x * factor" in listing and "legalize-nms" in listing
    shown = command("lowerdeck-opt", "tanh.onnx", "-p", "cse,dce", "--print-ir-after-all", "--time-passes").err
    assert re.fullmatch(r"// IR after cse\n.*nn\.tanh.*// IR after dce\n.* ms +\d+% +cse\n.* total\n", shown, re.DOTALL)


def test_every_pass_says_what_it_does():
    assert [name for name, kind in own_passes().items() if not summary_of(kind)] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.onnx -p legalize-nmz", "did you mean 'legalize-nms'?"),
        ("m.onnx -p 'cse{'", "cannot read the pipeline 'cse{': Expected argument name"),
        ("m.onnx -p 'set-target{thread=2}'", "its options are {kind="),
        ("m.onnx -p 'legalize{x=1}'", "takes no options"),
        ("m.onnx --until lops", "choose one of import, legalize"),
        ("m.onnx -p legalize --until import", "already been through 'legalize'"),
        ("m.onnx -t spirv", "choose one of mlir, onnx, upstream, llvm"),
        ("m.onnx -t llvm --until loops", "all of its phases"),
        ("m.onnx --target interp --until schedule", "has no schedule"),
        ("m.onnx --cpu z80", "choose one of host"),
        ("m.onnx -o absent/m.mlir", "cannot write absent/m.mlir"),
        ("m.onnx --load absent.py", "cannot read absent.py"),
        ("m.onnx --load my.py -p 'scale-tanh{x=1}'", "its options are {factor=2.0}"),
    ],
)
def test_mistakes(line, message):
    assert message in refusal(line)


def test_an_error_in_a_loaded_file_has_its_line(folder):
    (folder / "bad.py").write_text("x = 1\ny = z\n")
    assert "bad.py, line 2: NameError" in refusal("m.onnx --load bad.py")


def test_a_loaded_pattern_takes_options_and_keeps_the_location():
    text = opt("tanh.onnx --load my.py -p 'scale-tanh{factor=3.0}' --print-debuginfo")
    assert "[3.0]" in text and re.search(r'nn\.mul .* loc\("squash"\)', text) and "nn.tanh" not in text


@pytest.mark.parametrize("target", targets.TARGETS)
@pytest.mark.parametrize("pipeline", ["scale-tanh", "optimize,scale-tanh"])
def test_run_applies_a_loaded_pattern(folder, target, pipeline):
    (folder / "x.json").write_text("[1, 2]")
    line = f"run tanh.onnx --input x.json --target {target} --load my.py -p {pipeline}"
    assert succeeding("lowerdeck", *line.split()) == "y  float32[2]  [2, 4]\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("crash", "the pass 'crash' failed at node 'squash'"),
        ("spoil", "'spoil' left invalid IR: %scores = nn.softmax of node 'softmax'"),
    ],
)
def test_a_failing_pass_comes_with_a_reproducer(folder, name, message):
    (folder / "kept.mlir").write_text("kept")
    error = refusal(f"m.onnx --load my.py -p cse,{name} -o kept.mlir")
    assert message in error and (folder / "kept.mlir").read_text() == "kept"
    (folder / "m.onnx").unlink()
    assert message in refusal(error.partition("run: lowerdeck-opt")[2])


def test_unmet_expectations_fail():
    text = "// expected-error {{anything}}\nbuiltin.module {}"
    assert "but has none" in command("lowerdeck-opt", "--verify-diagnostics", stdin=text).err


@pytest.mark.parametrize("flags", ["--load neg.mlir -p drop-double-neg", """-p 'apply-pdl{pdl_file="neg.mlir"},dce'"""])
def test_pdl_patterns(folder, flags):
    (folder / "neg.mlir").write_text(PDL)
    models.saved("m (float[n] x) => (float[n] y) { a = Neg(x) b = Neg(a) y = Exp(b) }", folder / "neg.onnx")
    assert opt("neg.onnx").count("nn.neg") == 2 and "nn.neg" not in opt(f"neg.onnx {flags}")


def test_an_installed_package_registers_its_patterns(folder):
    (folder / "my-1.dist-info").mkdir()
    (folder / "my-1.dist-info/METADATA").write_text("Name: my\nVersion: 1\n")
    (folder / "my-1.dist-info/entry_points.txt").write_text("[lowerdeck.plugins]\nmine = my\n")
    assert "nn.mul" in elsewhere("lowerdeck.tools.opt", "tanh.onnx", "-p", "scale-tanh").stdout


def test_plain_xdsl_opt_sees_our_dialects_passes_and_importers(folder):
    models.saved(
        'm (float[1, 1, 5] x) => (float y) { y = MaxPool<kernel_shape = [3], auto_pad = "SAME_UPPER">(x) }',
        folder / "p.onnx",
    )
    (folder / "p.mlir").write_text(opt("p.onnx"))
    for name in ("p.mlir", "p.onnx"):
        result = elsewhere("xdsl.tools.xdsl_opt", name, "-p", "legalize-autopad")
        assert "pads=[[1, 1]]" in result.stdout, result.stderr
    (folder / "g.mlir").write_text(opt("p.onnx -p set-target{kind=opencl},legalize,loops,choose-schedules"))
    result = elsewhere("xdsl.tools.xdsl_opt", "g.mlir")
    assert "#gpu.points<" in result.stdout, result.stderr
