"""The docs are true: their commands run, their links lead somewhere, and they list the whole public interface."""

import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
import small_models as models
from commands import command, succeeding
from lowerdeck.tools import cli, opt
from requirements import require_program

import targets

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert page(name) == text, f"docs/{name} is stale: run `make docs`"


def test_make_docs_restores_a_table_of_operators(tmp_path):
    docs, name = shutil.copytree(ROOT / "docs", tmp_path / "docs"), "tflite-operators.md"
    (docs / name).write_text(page(name).replace("| `ABS` |", "| `GONE` |"), encoding="utf-8")
    runpy.run_path(str(docs / "generate.py"), run_name="__main__")
    assert (docs / name).read_text(encoding="utf-8") == page(name)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_and_quoted_examples(path):
    text = path.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text)):
        linked = path.parent / file if file else path
        assert linked.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for name, code in re.findall(r"(?s)```(?:python\n#|mlir\n//) (\w+\.(?:py|mlir))\n(.*?)```", text):
        assert code.strip() == (ROOT / "examples" / name).read_text(encoding="utf-8").strip()


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [path.name for path in PAGES if path.name != "README.md" and str(path.relative_to(ROOT)) not in readme] == []


@pytest.mark.parametrize(
    "names", ["pipeline pattern property-test", "kernel", "schedule", "pdl", "../onnx-export", "../upstream"]
)
def test_the_tutorials_run_as_written(names, tmp_path, monkeypatch):
    """Each line that a page shows of an output must be in it, in order, with … for any text."""
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "work"))
    text = "".join(page(f"tutorials/{name}.md") for name in names.split())
    steps = re.split(r"(?m)^\$ ", "".join(re.findall(r"(?s)```console\n(.*?)```", text)))[1:]
    assert len(steps) >= 3 * len(names.split())
    for line, *shown in map(str.splitlines, steps):
        name, *arguments = shlex.split(line)
        if name == "sh":  # the one script runs MLIR's tools
            require_program("mlir-runner-22")
        if name in ("python", "sed", "sh"):
            program = sys.executable if name == "python" else name
            done = subprocess.run([program, *arguments], capture_output=True, text=True)
            status, output = done.returncode, done.stdout + done.stderr
        else:
            result = command(name, *arguments, *["--seconds=0"] * (arguments[0] == "bench"), merge=True)
            status, output = result.status, result.out
        assert status == any(item.startswith(("AssertionError", "error:")) for item in shown), f"{line}\n{output}"
        patterns = [".*".join(map(re.escape, item.split("…"))) for item in shown]
        assert re.search(r"(?s:.*?)".join(patterns), output), f"{line}\n{output}"


@pytest.mark.parametrize("target", targets.TARGETS)
def test_the_custom_op(target, tmp_path):
    source = models.saved("m (float[n] x) => (float[n] y) { y = my.ops.Snake<alpha = 0.5>(x) }", tmp_path / "m.onnx")
    load = ["--load", ROOT / "examples/custom_op.py"]
    succeeding("lowerdeck-opt", source, *load, "-o", tmp_path / "m.mlir")
    assert "audio.snake" in (tmp_path / "m.mlir").read_text()
    x = np.float32([0, np.pi, 2 * np.pi])
    np.testing.assert_allclose(lowerdeck.compile(tmp_path / "m.mlir", target)(x), x + [0, 2, 0], rtol=1e-6)
    lowerdeck.testing.assert_equivalent("expand-custom-ops", source)


def test_the_python_interface_is_as_listed():
    text = page("api.md")
    listed = re.findall(r"(?m)^\| `(lowerdeck[\w.]*)(\(.*?\))?` \|", text)
    for name, written in listed:
        item = pkgutil.resolve_name(name)
        if written:
            parameters = [p.replace(annotation=p.empty) for p in inspect.signature(item).parameters.values()]
            assert written == str(inspect.Signature(parameters))
    assert {name.split(".")[1] for name, _ in listed} - {"frontends", "onnxruntime"} == set(lowerdeck.__all__)
    methods = {name for name in vars(lowerdeck.Model) if not name.startswith("_") or name == "__call__"}
    assert {name.split(".")[2] for name, _ in listed if ".Model." in name} == methods
    modules = re.findall(r"(?m)^\| `(lowerdeck\.[a-z.]+)` \| (`.*`) \|", text)
    assert len(modules) == 6
    for name, members in modules:
        assert set(re.findall(r"\w+", members)) == {
            x for x in importlib.import_module(name).__all__ if "import_" not in x
        }


def test_the_flags_are_as_listed():
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))

    commands = flags("".join(succeeding("lowerdeck", name, "--help") for name in cli.COMMANDS)) | {"--version"}
    assert flags(page("command-line.md")) == commands
    shared = flags(page("command-line.md").partition("## Inputs")[0]) - {"--json"}
    assert flags(page("lowerdeck-opt.md")) | shared == flags(opt.make_parser().format_help())
    assert set(re.findall(r"(?m)^\| `lowerdeck (\w+)", page("command-line.md"))) == set(cli.COMMANDS)
