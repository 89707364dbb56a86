"""Rules of the repository that no single feature's tests would notice."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tflite_models

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# Each part may import those of earlier layers. "" is the package itself.
LAYERS = [
    {"errors"},
    {"symbolic", "system", "tensors"},
    {"support"},
    {"machines"},
    {"dialects", "runtime"},
    {"frontends", "passes", "backends"},
    {"extensions", "targets"},
    {"loops", "rewriting"},
    {"driver", "cache", "exporting"},
    {"api", "session"},
    {"testing", "onnxruntime", "pytorch"},
    {""},
    {"tools"},
    {"__main__"},
]
# The same, within `tools`.
TOOL_LAYERS = [
    {"", "console", "comparison", "demo", "universe"},
    {"data"},
    {"flags", "performance"},
    {"inspector"},
    {"cli", "opt"},
]
FOLDERS = sorted(path.parent for path in ROOT.glob("*/__init__.py"))
SOURCES = sorted([*ROOT.glob("*.py"), *(path for folder in FOLDERS for path in folder.rglob("*.py"))])
WITHOUT_XDSL = ("errors", "symbolic", "system", "tensors", "machines", "runtime")
PEERS = ("onnxruntime", "ai_edge_litert", "openvino", "torch", "tensorflow", "onnx.reference")


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py").replace("__init__", "")


def imports_of(path, with_annotations=True):
    package = ["lowerdeck", *path.relative_to(ROOT).parts[:-1]]
    tree = ast.parse(path.read_text(encoding="utf-8"))
    is_for_annotations = lambda node: isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    tree.body = [node for node in tree.body if with_annotations or not is_for_annotations(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(package[: len(package) + 1 - node.level] if node.level else []), *filter(None, [node.module])]
            yield from (".".join([*base, alias.name]) for alias in node.names)


def test_imports_point_one_way():
    layer = {part: position for position, parts in enumerate(LAYERS) for part in parts}
    wrong = []
    for path in SOURCES:
        for name in imports_of(path):
            own, other = part_of(path), name.split(".")[1] if name.startswith("lowerdeck.") else None
            if other not in (None, own) and layer.get(other, layer[""]) >= layer[own]:
                wrong.append(f"{path.relative_to(ROOT)} imports {name}")
    assert wrong == []


def test_imports_among_the_tools_point_one_way():
    layer = {part: position for position, parts in enumerate(TOOL_LAYERS) for part in parts}
    edges = {
        (path.relative_to(ROOT).parts[1].removesuffix(".py").replace("__init__", ""), name.split(".")[2])
        for path in SOURCES
        if part_of(path) == "tools"
        for name in imports_of(path)
        if name.startswith("lowerdeck.tools.")
    }
    assert edges and [(own, other) for own, other in edges if own != other and layer[other] >= layer[own]] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    dotted = lambda path: ".".join(["lowerdeck", *path.relative_to(ROOT).with_suffix("").parts])
    paths = {dotted(path).removesuffix(".__init__"): path for path in SOURCES}
    owners = lambda path: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path, False)}
    graph = {name: owners(path) & paths.keys() - {name} for name, path in paths.items()}
    assert sum(map(len, graph.values())) > len(graph)
    graphlib.TopologicalSorter(graph).prepare()  # raises CycleError, with the circle


@pytest.mark.parametrize(
    ("parts", "forbidden"),
    [
        (WITHOUT_XDSL, ("xdsl",)),
        ((*WITHOUT_XDSL, "dialects", "frontends", "passes", "backends"), PEERS),
    ],
    ids=["the runtime needs no xDSL", "the compiler leans on no other runtime"],
)
def test_forbidden_imports(parts, forbidden):
    used = [(path, name) for path in SOURCES if part_of(path) in parts for name in imports_of(path)]
    assert used and [(str(path), name) for path, name in used if name.startswith(forbidden)] == []


def test_importing_lowerdeck_loads_no_compiler_and_starts_no_thread():
    script = "import lowerdeck.tools.cli, sys, threading; print(threading.active_count(), *sys.modules)"
    count, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert count == "1" and not {"xdsl", "onnx", "llvmlite", "pyopencl", "hypothesis"} & set(modules)


def test_the_wheel_has_every_package():
    found = {".".join(["lowerdeck", *path.relative_to(ROOT).parts[:-1]]) for path in SOURCES}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == found


def test_the_wheel_has_every_data_file():
    patterns = PROJECT["tool"]["setuptools"]["package-data"]["*"]
    files = [path for folder in FOLDERS for path in folder.rglob("*") if path.is_file()]
    assert [path for path in files if not any(map(path.match, ["*.py", "*.pyc", *patterns]))] == []


def test_the_version_is_the_same_everywhere():
    import lowerdeck

    assert lowerdeck.__version__ == PROJECT["project"]["version"]


def test_source_files_are_short():
    assert [path.name for path in SOURCES if path.read_bytes().count(b"\n") > 500] == []


def test_compiling_loads_neither_rich_nor_the_whole_tflite_package(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(tflite_models.single("NEG", [tflite_models.T(np.ones(2, "f"))]).bytes())
    script = f"import lowerdeck, sys; lowerdeck.compile({str(path)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "lowerdeck.frontends.tflite" in loaded and not {"rich", "tflite"} & set(loaded)
