"""`lowerdeck run`, `bench`, `check`, `inspect` and `demo`, and the manners that they share."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command
from lowerdeck.driver import Compilation
from lowerdeck.frontends.options import ImportOptions
from lowerdeck.frontends.outline import Node
from lowerdeck.frontends.sources import open_source
from lowerdeck.testing.fuzz import Failure, Report
from lowerdeck.tools import cli
from lowerdeck.tools.comparison import peers, references
from lowerdeck.tools.comparison.differences import Difference, compare
from lowerdeck.tools.comparison.divergence import first_divergence
from tflite_models import Net, T, out

import targets

FAULTS = """
from lowerdeck.dialects import loop
from lowerdeck.rewriting import *

class DropTanh(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.TanhOp, rewriter):
        rewriter.replace(op, [], op.operands)

class SkipLastTerm(ModulePass):
    def apply(self, ctx, module):
        for kernel in module.walk():
            if isinstance(kernel, loop.MapOp) and {"conv2", "skip", "squash"} <= set(kernel.nodes):
                for op in kernel.walk():
                    if isinstance(op, loop.ReductionOp):
                        *outer, (variable, extent) = op.axes
                        op.axes = [*outer, (variable, extent - 1)]
"""
FOREVER = """m (float x) => (float y) {
    y = Loop("", always, x) <body = b (int64 i, bool go, float a) => (bool again, float next) {
        again = Identity(go)
        next = Sin(a)
    }>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(models.classifier(), tmp_path / "m.onnx")
    np.save("x.npy", models.image(2))
    (tmp_path / "faults.py").write_text(FAULTS)
    return tmp_path


def run(line, status=0):
    result = command("lowerdeck", *shlex.split(line))
    assert result.status == status and "a bug in" not in result.err, result.out + result.err
    assert "\x1b" not in result.out + result.err and "\r" not in result.err
    return result


def report(line, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run(f"{line} --json", status).out, parse_constant=refuse)


def reference(*names):
    return models.onnxruntime_outputs(models.classifier(), {"image": models.image(2)}, list(names))


@pytest.mark.parametrize("target", targets.TARGETS)
def test_run_saves_and_summarises(target):
    (summary, _) = report(f"run m.onnx --target {target} -i x.npy --expose c1 --expose scores -o out.npz")["outputs"]
    saved, wanted = np.load("out.npz"), reference("c1", "scores")
    assert list(saved) == ["c1", "scores"]
    for got, want in zip(saved.values(), wanted):
        np.testing.assert_allclose(got, want, atol=1e-5)
    statistics = [wanted[0].min(), wanted[0].mean(), wanted[0].max()]
    np.testing.assert_allclose([summary[key] for key in ("min", "mean", "max")], statistics, atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        b"a\nb\nc\nd\ne\n",
        "a\r\nb\r\nc\r\nd\r\ne\r\n".encode("utf-16"),
        "a\nb\u2028\nc\nd\ne\n".encode(),
        b'["a", "b", "c", "d", "e"]',
        json.dumps({"id2label": dict(zip("43210", "edcba"))}).encode(),
    ],
    ids=range(5),
)
def test_top_classes(folder, labels):
    (folder / "labels").write_bytes(labels)
    line = "run m.onnx --target interp -i x.npy --labels labels --top 2"
    want = [["abcde"[i] for i in np.argsort(-row)[:2]] for row in reference("scores")[0]]
    assert [[item["label"] for item in row] for row in report(line)["outputs"][0]["top"]] == want
    assert re.findall(r"(?m)  ([a-e])$", run(line).out) == want[0] + want[1]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("a\nb\nc\nd\n", "background"),
        ('[\n"a",\n"b",\n"c",\n]', "not valid JSON"),
        ("<!doctype html>\n\n\n\n</html>", "HTML page"),
        ("PNG\0", "not text"),
        ("\n", "no labels"),
    ],
    ids=range(5),
)
def test_labels_that_do_not_fit(folder, labels, cause):
    (folder / "labels").write_text(labels)
    assert cause in run("run m.onnx --target interp --labels labels", 1).err


def test_random_inputs_are_announced_and_seeded():
    first, again, other = (run(f"run m.onnx --target interp --shape image=2x3x8x8 --seed {n}") for n in (1, 1, 2))
    assert "random (image: float32[2, 3, 8, 8])" in first.err and first.out == again.out != other.out


def test_a_constant_from_a_file():
    np.save("w.npy", np.zeros((8, 5), np.float32))
    (scores,) = report("run m.onnx --target interp --constant w3=w.npy")["outputs"]
    np.testing.assert_allclose(scores["values"], [[0.2] * 5], rtol=1e-6)


def test_the_peer_gets_a_replaced_initializer():
    np.save("w.npy", np.zeros((8, 5), np.float32))
    assert report("check m.onnx --target interp --against onnxruntime --constant w3=w.npy")["ok"]


@pytest.mark.parametrize(
    "line",
    [
        "lowerdeck run m -o",
        "lowerdeck compile m -o",
        "lowerdeck inspect m --html",
        "lowerdeck profile m --trace",
        "lowerdeck-opt m -o",
    ],
)
def test_no_output_replaces_the_model(folder, line):
    before = (folder / "m.onnx").rename("m").read_bytes()
    result = command(*line.split(), folder / "m")
    assert (result.status, (folder / "m").read_bytes()) == (1, before) and "the model itself" in result.err


def test_inspect_refuses_flags_that_cannot_apply():
    assert "'gpu' is not a target" in run("inspect m.onnx --target gpu", 1).err
    run("compile m.onnx -o m.ldk")
    assert "--expose cannot apply" in run("inspect m.ldk --expose c1", 1).err


def test_check_says_when_it_compared_nothing(folder):
    models.saved("m (float[2] x) => (int64[1, n] y) { y = NonZero(x) }", folder / "found.onnx")
    for values, is_noted in (("0,0", True), ("0,1", False)):
        (folder / "x.csv").write_text(values)
        assert ("every output is empty" in run("check found.onnx --target interp -i x.csv").err) == is_noted


def test_a_model_that_compiles_at_the_call(folder):
    models.saved("m (float[2] x, int64[1] axes) => (float[] y) { y = Unsqueeze(x, axes) }", folder / "late.onnx")
    assert re.search(r"(?s)compiles at the call.*float32\[2, 1\]", run("demo late.onnx").out)
    facts = report("inspect late.onnx")
    assert facts["cannot_compile"] is None and "--constant" in facts["compiles_at_the_call"]


def test_odd_names_and_values_stay_harmless(folder):
    model = models.from_text("m (float[2] x) => (float[2] y) { y = Log(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "file\x1b[2J\n"
    models.saved(model, folder / "odd.onnx")
    (folder / "x.csv").write_text("0,-1")
    line = "run odd.onnx --target interp -i x.csv -o out.npz"
    assert run(line).out == "file\\x1b[2J\\n  float32[2]  [-inf, nan]\n"
    assert report(line)["outputs"][0]["values"] == ["-inf", "nan"]


@pytest.mark.parametrize(
    "line",
    [
        "",
        "walk",
        "run",
        "run m.onnx --shape 1x3",
        "run m.onnx --threads 0",
        "run m.onnx -o out.csv",
        "bench m.onnx --seconds nan",
    ],
)
def test_wrong_usage_exits_with_2(line):
    assert run(line, 2).err.startswith("usage: ")


@pytest.mark.parametrize("name", ["run", "bench", "check", "inspect", "demo"])
def test_an_error_is_one_paragraph(name):
    result = run(f"{name} absent.onnx --json", 1)
    assert (result.out, result.err) == ("", "error: cannot read absent.onnx: No such file or directory\n")


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_has_examples_that_parse(name):
    examples = run(f"{name} --help").out.partition("examples:")[2].strip().splitlines()
    assert {cli.make_parser().parse_args(shlex.split(line)[1:]).command for line in examples} == {name}


def test_version():
    assert run("--version").out == command("lowerdeck-opt", "--version").out == f"lowerdeck {lowerdeck.__version__}\n"


@pytest.mark.parametrize("target", targets.TARGETS)
def test_a_terminal_shows_progress_and_ctrl_c_stops_an_endless_loop(folder, target):
    models.saved(models.from_text(FOREVER, always=True), folder / "loop.onnx")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*targets.python_for(target), "-m", "lowerdeck", "run", "loop.onnx", "--target", target, "-o", "out.npz"],
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    try:
        shown = b""
        while b"running" not in shown:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert os.read(ours, 10000).rstrip().endswith(b"interrupted") and not list(folder.glob("*out.npz*"))
    finally:
        process.kill()
        os.close(ours)


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [sys.executable, "-m", "lowerdeck", "inspect", "m.onnx"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("target", targets.TARGETS)
def test_bench(target):
    line = f"bench m.onnx --target {target} --seconds 0.01 --threads 1"
    result = report(line)
    ours, theirs = result["runtimes"]["lowerdeck"], result["runtimes"]["onnxruntime"]
    assert ours["best"] <= ours["median"] <= ours["p90"] and ours["first_result"] > result["compile_seconds"]
    assert result["speedup"] == theirs["median"] / ours["median"] and result["outputs_agree"]
    assert "DIFFER" in run(f"{line} --load faults.py -p drop-tanh").out


def test_without_a_peer(monkeypatch):
    monkeypatch.setattr(peers, "find_spec", lambda name: None)
    result = run("bench m.onnx --target interp --seconds 0")
    assert "pip install onnxruntime" in result.err and "onnxruntime" not in result.out
    assert "pip install onnxruntime" in run("check m.onnx --against onnxruntime", 1).err
    assert "interpreter with itself" in run("check m.onnx --target interp", 1).err


@pytest.mark.parametrize("target", targets.TARGETS)
def test_check_passes(target):
    result = report(f"check m.onnx --target {target}")
    assert (result["ok"], result["against"], result["first_divergence"]) == (True, "onnxruntime", None)


@pytest.mark.parametrize("against", ["interp", "onnxruntime"])
def test_check_names_the_first_wrong_tensor(against):
    line = f"check m.onnx -i x.npy --target interp --against {against} --load faults.py -p drop-tanh"
    first = report(line, 1)["first_divergence"]
    assert (first["name"], first["node"], first["operator"]) == ("squashed", "squash", "Tanh")
    np.testing.assert_allclose(first["error"], np.abs(np.subtract(*reference("joined", "squashed"))).max(), rtol=1e-4)
    assert "the first tensor that diverges is 'squashed'" in run(line, 1).out


@pytest.mark.parametrize("against", ["interp", "onnxruntime"])
def test_check_finds_a_fault_that_exists_only_in_a_fused_kernel(against):
    line = f"check m.onnx --against {against} --load faults.py -p loops,skip-last-term"
    result = report(line, 1)
    first = result["first_divergence"]
    assert result["cause"] is None
    assert (first["name"], first["fused_with"]) == ("squashed", ["conv2", "skip"])
    assert report(f"{line} --expose joined")["ok"]  # with that kernel gone, so is the fault


@pytest.mark.parametrize("culprit", [0, 1, 57, 198, 199])
def test_the_search_bisects(culprit):
    nodes, probed = [Node(f"n{i}", "Op", (f"t{i - 1}", f"t{i - 3}"), (f"t{i}",)) for i in range(200)], []

    def probe(name):
        probed.append(name)
        if int(name[1:]) % 10 == 5:
            raise lowerdeck.UnsupportedError("it cannot be exposed")
        return Difference(int(name[1:]) < culprit, "")

    assert first_divergence(nodes, {"t199": Difference(False, "")}, probe)["name"] == f"t{culprit}"
    assert len(probed) < 16


@pytest.mark.parametrize(
    ("got", "want", "ok"),
    [
        (np.float32([1000.5, np.nan, np.inf]), np.float32([1000, np.nan, np.inf]), True),
        (np.float32([1002, 0]), np.float32([1000, 0]), False),
        (np.float32([1, np.nan]), np.float32([1, 0]), False),
        (np.float32([1, np.inf]), np.float32([1, -np.inf]), False),
        (np.float32([np.inf, 2]), np.float32([np.inf, 1]), False),
        (np.int8([127]), np.int8([126]), True),
        (np.int8([127]), np.int8([-128]), False),
        (np.int64([2**60 + 1]), np.int64([2**60]), False),
        (np.array([True]), np.array([False]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.float32([1]), np.float64([1]), False),
        ([np.float32([1])], [np.float32([2])], False),
        ([], [np.float32([1])], False),
        (None, None, True),
    ],
    ids=range(14),
)
def test_what_counts_as_a_mismatch(got, want, ok):
    assert compare(got, want).ok == ok


def test_inspect_counts():
    facts = report("inspect m.onnx")
    assert facts["inputs"][0]["shape"] == ["batch", 3, 8, 8] and facts["operators"]["Conv"] == 2
    assert facts["parameters"] == 216 + 8 + 576 + 40 and facts["parameter_bytes"] == 4 * facts["parameters"]
    flops = 2 * (64 * 216 + 64 * 576 + 40)
    assert facts["flops"] == {"count": flops, "exact": True, "assumed_sizes": {"batch": 1}}
    assert report("inspect m.onnx --shape image=3x3x8x8")["flops"]["count"] == 3 * flops
    assert "101.5 kFLOP with batch = 1" in run("inspect m.onnx").out


@pytest.mark.parametrize(("trips", "flops"), [("five", (5 * 16, True)), ("n", (0, False))])
def test_inspect_counts_the_trips_of_a_loop_if_it_can(folder, trips, flops):
    text = """m (float[2, 2] x, int64 n) => (float y) {
        y = Loop(TRIPS, "", x) <body = b (int64 i, bool go, float[2, 2] a) => (bool again, float[2, 2] next) {
            again = Identity(go)
            next = MatMul(a, a)
        }>
    }"""
    models.saved(models.from_text(text.replace("TRIPS", trips), five=5), folder / "loop.onnx")
    facts = report("inspect loop.onnx")
    assert (facts["flops"]["count"], facts["flops"]["exact"]) == flops and facts["operators"]["MatMul"] == 1


def test_inspect_lists_all_that_cannot_be_compiled(folder):
    text = "m (float[2] x) => (float[2] y) { [one] a = my.ops.First(x) [two] y = my.ops.Second(a) }"
    models.saved(text, folder / "odd.onnx")
    text = run("inspect odd.onnx --html odd.html").out
    assert re.search(r"(?s)x +float32\[2\].*cannot compile.*First.*'one'.*Second.*'two'", text)


@pytest.mark.parametrize("target", targets.TARGETS)
def test_demo(folder, target):
    text = run(f"demo --target {target}").out
    assert "found 8 of the 8 shapes drawn, and 0 that are not there" in text and "import" in text
    assert (folder / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert report(f"demo m.onnx --target {target}")["outputs"][0]["shape"] == [1, 5]


@pytest.mark.parametrize("target", targets.TARGETS)
def test_the_commands_take_tflite(folder, target):
    net = Net()
    x = T(np.int8([[1, 2, 3]]), 0.5, 1, name="x")
    real = net.op("DEQUANTIZE", [x], out(name="real", shape=[1, 3]))
    squashed = net.op("TANH", [real], out(name="squashed", shape=[1, 3]))
    (folder / "m.tflite").write_bytes(net.gives(net.op("MUL", [squashed, 2.0], out(name="y", shape=[1, 3]))).bytes())
    (folder / "x.csv").write_text("1,2,3")
    facts = report("inspect m.tflite")
    assert facts["operators"] == {"DEQUANTIZE": 1, "MUL": 1, "TANH": 1} and facts["parameters"] == 1
    assert facts["inputs"][0]["quantization"] == {"scales": [0.5], "zero_points": [1], "axis": None}
    line = f"m.tflite --target {target} -i x.csv"
    assert report(f"run {line} --expose real")["outputs"][0]["values"] == [[0, 0.5, 1]]
    assert "litert" in report(f"bench {line} --seconds 0")["runtimes"] and report(f"check {line}")["ok"]
    result = report(f"check {line} --load faults.py -p drop-tanh", 1)
    assert (result["against"], result["first_divergence"]["name"]) == ("litert", "squashed")


QDQ = "m (float[1] x) => (float[1] y) <float s = {0.1}> { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"


@pytest.mark.parametrize(("other_way", "error", "ok"), [(0.01, 0.015, True), (0.01, 0.03, False), (0.5, 0.03, False)])
@pytest.mark.parametrize("quantizes", [True, False])
def test_a_quantised_model_may_differ_as_its_reference_does(monkeypatch, other_way, error, ok, quantizes):
    compilation = Compilation(open_source(models.from_text(QDQ if quantizes else models.ADD)), ImportOptions())
    monkeypatch.setattr(references, "_outputs", lambda *_, plain: [np.float32([1 + other_way * (not plain)])])
    assert references.judge(compilation, "interp", {}, [np.float32([1 + error])])[0].ok == (ok and quantizes)


@pytest.mark.parametrize("against", ["onnxruntime", "interp"])
def test_a_match_with_the_optimised_peer_passes_however_far_its_plain_run_is(monkeypatch, against):
    compilation = Compilation(open_source(models.from_text(QDQ)), ImportOptions())
    monkeypatch.setattr(references, "_outputs", lambda *_, plain: [np.float32([1 if plain else 1.5])])
    assert references.judge(compilation, against, {}, [np.float32([1.5])])[0].ok == (against != "interp")


def test_fuzz_reports_what_it_compared():
    result = report("fuzz --target interp --seconds 0 --seed 3")
    assert (result["seed"], result["graphs"] + result["skipped"], result["failures"]) == (3, 1, [])


def test_fuzz_fails_with_the_command_that_repeats_it(monkeypatch):
    def finds_one(target, seconds, seed, against, on_failure, variations):
        on_failure(failure := Failure(seed + 2, "it went wrong"))
        return Report(3, 0, [failure])

    monkeypatch.setattr("lowerdeck.tools.cli.commands.fuzz.fuzz", finds_one)
    assert re.match(r"it went wrong\nto repeat it: lowerdeck fuzz .* --seed 7 ", run("fuzz --seed 5", 1).out)
