"""Code for other processors: it uses what they have, nothing that they lack, and gives the peers' results."""

import re

import c_programs
import emulated_graphs
import lowerdeck
import numpy as np
import onnx
import pytest
import shipped_models as shipped
import small_models
import tflite_models
from c_programs import Program, emit, output_of, tool
from commands import command, succeeding
from lowerdeck.machines.cpus import NAMED_CPUS, Cpu


def expected(data, inputs):
    if data[4:8] == b"TFL3":
        interpreter = tflite_models.Interpreter(
            model_content=data, experimental_op_resolver_type=tflite_models.OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], inputs[0])
        interpreter.invoke()
        return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]
    model = onnx.load_from_string(data)
    return small_models.onnxruntime_outputs(model, {value.name: x for value, x in zip(model.graph.input, inputs)})


@pytest.mark.parametrize("cpu", c_programs.EMULATED)
@pytest.mark.parametrize("make", [shipped.classifier, shipped.int8_network, shipped.suppression, shipped.recurrence])
def test_results_on_the_least_processor(make, cpu, tmp_path):
    source, inputs = shipped.written(make, tmp_path)
    (got,) = Program(emit(source, tmp_path / "m", "--cpu", cpu, "--threads", 2), cpu).run(inputs)
    for ours, theirs in zip(got, expected(source.read_bytes(), inputs), strict=True):
        assert len(np.unique(theirs)) > 1
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76"])
def test_generated_graphs_on_arm(cpu):
    assert sum(emulated_graphs.is_compared(seed, cpu) for seed in range(6)) > 3


def assert_halves(got, inputs):
    with np.errstate(over="ignore", invalid="ignore"):
        want = inputs[0].astype("f4"), inputs[1].astype("f2")
    for ours, theirs in zip(got, want, strict=True):
        assert (np.isnan(ours) == np.isnan(theirs)).all()
        shipped.assert_identical(ours[~np.isnan(theirs)], theirs[~np.isnan(theirs)])


@pytest.mark.parametrize("cpu", c_programs.EMULATED)
def test_every_float16_converts_with_no_helper_library(cpu, tmp_path):
    source, inputs = shipped.written(shipped.halves, tmp_path)
    assert_halves(*Program(emit(source, tmp_path / "m", "--cpu", cpu), cpu).run(inputs), inputs)
    assert b"__" not in output_of(tool("nm", cpu), "--undefined-only", tmp_path / "m.o")
    if not NAMED_CPUS[cpu].lacking_here():
        assert_halves(lowerdeck.compile(source, cpu=cpu)(*inputs), inputs)


@pytest.mark.parametrize(
    ("cpu", "make", "used", "unused"),
    [
        ("x86-64", shipped.classifier, r"mulps.*%xmm", r"%ymm|\tv"),
        ("x86-64", shipped.int8_network, r"pmaddwd.*%xmm", r"%ymm|\tv|pmulld|pshufb"),
        ("x86-64-v3", shipped.classifier, r"vfmadd\w+ps.*%ymm", "%zmm"),
        ("x86-64-v4", shipped.int8_network, r"vpmaddwd.*%zmm", "vpdp"),
        ("alderlake", shipped.int8_network, r"\{vex\} vpdpbusd.*%ymm", "%zmm"),
        ("cascadelake", shipped.int8_network, r"vpdpbusd.*%zmm", "vpermb"),
        ("cortex-a53", shipped.classifier, r"fmla\tv\d+\.4s", "sdot"),
        ("cortex-a53", shipped.int8_network, r"smlal2?\tv\d+\.4s", "sdot"),
        ("cortex-a76", shipped.int8_network, r"sdot\tv\d+\.4s", "usdot"),
    ],
)
def test_instructions(cpu, make, used, unused, tmp_path):
    emit(shipped.written(make, tmp_path)[0], tmp_path / "m", "--cpu", cpu)
    text = output_of(tool("objdump", cpu), "-d", "--no-show-raw-insn", tmp_path / "m.o").decode()
    assert re.search(used, text) and not re.search(unused, text)


def test_avx512_tiles_use_the_upper_registers(tmp_path):
    text = "m (float[48, 64] x) => (float[48, 128] y) { y = MatMul(x, w) }"
    source = small_models.saved(small_models.from_text(text, w=np.ones((64, 128), "f")), tmp_path / "m.onnx")
    assembly = succeeding("lowerdeck-opt", source, "--cpu", "x86-64-v4", "-t", "asm")
    assert len(set(re.findall(r"vfmadd\w+ps\s.*(%zmm\d+)\s", assembly))) > 16


@pytest.mark.parametrize(("cpu", "permutes"), [("znver5", True), ("cascadelake", False)])
def test_a_table_of_bytes_is_permuted_where_the_processor_can(cpu, permutes, tmp_path):
    text = "m (uint8[640] x) => (uint8[640] y) { q = DequantizeLinear(x, s) t = Tanh(q) y = QuantizeLinear(t, s) }"
    source = small_models.saved(small_models.from_text(text, s=np.array(0.01, "f")), tmp_path / "m.onnx")
    assert bool(re.search("vperm[it]2b", succeeding("lowerdeck-opt", source, "--cpu", cpu, "-t", "asm"))) == permutes


@pytest.mark.parametrize("cpu", NAMED_CPUS)
def test_a_file_for_any_processor_runs_or_is_refused(cpu, tmp_path, capfd):
    source, inputs = shipped.written(shipped.int8_network, tmp_path)
    succeeding("lowerdeck", "compile", source, "--cpu", cpu, "-o", tmp_path / "m.ldk")
    assert capfd.readouterr().err == ""  # where LLVM would say that it does not know the name
    if NAMED_CPUS[cpu].lacking_here():
        with pytest.raises(lowerdeck.UnsupportedError, match=rf"m\.ldk cannot run here: .*'{cpu}'"):
            lowerdeck.load(tmp_path / "m.ldk")
    else:
        shipped.assert_identical(lowerdeck.load(tmp_path / "m.ldk")(*inputs), expected(source.read_bytes(), inputs))


def test_code_for_another_operating_system_cannot_run(monkeypatch):
    on = lambda system: Cpu(f"x86_64-{system}", "x86-64", "+sse2")
    monkeypatch.setattr("lowerdeck.machines.cpus.host_cpu", lambda: on("apple-darwin23.1.0"))
    assert on("apple-darwin24.0.0").lacking_here() == []
    assert on("pc-windows-msvc").lacking_here() == ["x86_64-pc-windows-msvc"]


def test_a_triple_alone_means_its_least_processor(tmp_path):
    emit(shipped.written(shipped.lookup, tmp_path)[0], tmp_path / "m", "--triple", "aarch64-linux-gnu")
    assert "cortex-a53" in (tmp_path / "m.h").read_text()
    assert (tmp_path / "m.o").read_bytes()[18] == 183  # ELF's number for AArch64


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cpu z80", "not a known CPU"),
        ("--triple riscv64-linux-gnu", "cannot compile for"),
        ("--triple aarch64-apple-darwin", "cannot compile for"),
        ("--triple aarch64-linux-gnu --cpu haswell", "does not go with"),
        ("--target interp --cpu haswell", "for the target 'cpu'"),
    ],
)
def test_wrong_choices(flags, cause, tmp_path):
    source = shipped.written(shipped.lookup, tmp_path)[0]
    result = command("lowerdeck", "compile", source, "--emit=c", "-o", tmp_path / "out/m", *flags.split())
    assert result.status == 1 and cause in result.err and list(tmp_path.iterdir()) == [source]
