"""The cache of compilations."""

import json
import os
import subprocess
import sys

import lowerdeck
import numpy as np
import onnx
import pytest
import small_models
from commands import succeeding
from lowerdeck import cache
from lowerdeck.driver import Compilation
from lowerdeck.frontends.onnx import registry
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.rewriting import ModulePass

import targets

SCALE = "m (float[n] x) => (float[n] y) { scaled = Mul(x, k) y = Neg(scaled) }"


def scaling(factor):
    return small_models.from_text(SCALE, k=np.float32([factor]))


@pytest.fixture(autouse=True)
def builds(monkeypatch, no_extensions):
    """Each compilation that really happens."""
    seen, build = [], Compilation._build
    monkeypatch.setattr(Compilation, "_build", lambda self: seen.append(self) or build(self))
    return seen


@pytest.mark.parametrize("target", targets.COMPILED)
def test_run_uses_it_unless_told_not_to(target, tmp_path, user_cache):
    source = small_models.saved(scaling(2), tmp_path / "m.onnx")
    run = lambda *flags: json.loads(succeeding("lowerdeck", "run", source, "--json", "--target", target, *flags))
    assert run("--no-cache")["code"] == "compiled" and not user_cache.exists()
    first, second = run(), run()
    assert (first["code"], second["code"], run("--no-cache")["code"]) == ("compiled", "cached", "compiled")
    assert first["outputs"] == second["outputs"]
    np.save(tmp_path / "k.npy", np.float32([3]))
    for flags in ("--shape=x=4", "--expose=scaled", f"--constant=k={tmp_path}/k.npy", "--threads=7"):
        assert [run(flags)["code"] for _ in range(2)] == ["compiled", "cached"]
    assert [run(flags)["code"] for flags in ("-pcse", "--conv-strategy=direct")] == ["compiled"] * 2


def test_python_opts_in(builds, user_cache):
    lowerdeck.compile(scaling(2))
    assert not user_cache.exists()
    assert [lowerdeck.compile(scaling(k), cache=True)([1]).item() for k in (2, 3, 2, 3)] == [-2, -3, -2, -3]
    assert len(builds) == 3 and len(list(user_cache.iterdir())) == 2


def test_what_changes_the_code_changes_the_key(builds, tmp_path, monkeypatch):
    compile = lambda **options: lowerdeck.compile(scaling(2), cache=tmp_path, **options)
    assert [compile(constants={"k": np.float32([k])})([1]).item() for k in (4, 5, 4)] == [-4, -5, -4]
    compile(), compile(), compile(cpu="x86-64" if host_cpu().is_x86 else "cortex-a53")
    assert len(builds) == 4
    files = cache._compiler()
    assert any(path.endswith("runtime.ll") for path, _, _ in files) and any("llvmlite" in path for path, _, _ in files)
    monkeypatch.setattr(cache, "_compiler", lambda: files[1:])
    compile()
    assert len(builds) == 5


def test_external_data_is_part_of_the_model(builds, tmp_path):
    onnx.save(scaling(2), tmp_path / "m.onnx", save_as_external_data=True, location="k.bin", size_threshold=0)
    results = []
    for factor in (2, 2, 7):
        (tmp_path / "k.bin").write_bytes(np.float32(factor).tobytes())
        results.append(lowerdeck.compile(tmp_path / "m.onnx", cache=True)([1]).item())
    assert results == [-2, -2, -7] and len(builds) == 2


def test_a_file_that_changes_while_it_compiles_is_not_kept(tmp_path, user_cache, monkeypatch):
    source, model = small_models.saved(scaling(2), tmp_path / "m.onnx"), Compilation.model
    monkeypatch.setattr(Compilation, "model", lambda self: small_models.saved(scaling(3), source) and model(self))
    assert lowerdeck.compile(source, cache=True)([1]) == -3 and list(user_cache.iterdir()) == []


def test_users_code_is_never_cached(user_cache):
    class Nothing(ModulePass):
        name = "nothing"

        def apply(self, ctx, op):
            pass

    lowerdeck.compile(scaling(2), cache=True, passes=[Nothing()])
    registry.converter("Neg")(lambda graph, node: node.input(0))
    assert lowerdeck.compile(scaling(2), cache=True)([1]) == 2 and not user_cache.exists()


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-70] + b"?" * 70])
def test_a_damaged_entry_is_replaced(damage, builds, user_cache):
    lowerdeck.compile(scaling(2), cache=True)
    (entry,) = user_cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [lowerdeck.compile(scaling(2), cache=True)([1]) for _ in range(2)] == [-2, -2] and len(builds) == 2


def test_a_folder_that_is_unusable_or_open_to_all_is_left_alone(tmp_path):
    (tmp_path / "file").touch()
    (public := tmp_path / "public").mkdir()
    public.chmod(0o777)
    for folder in (tmp_path / "file", tmp_path / "file/inside", public):
        assert lowerdeck.compile(scaling(2), cache=folder)([1]) == -2
    assert list(public.iterdir()) == []


def test_a_tilde_is_the_home_and_never_a_folder_here(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setenv("HOME", str(tmp_path))
    lowerdeck.compile(scaling(2), cache="~/kept")
    monkeypatch.delenv("HOME"), monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as for a container's numbered user
    assert lowerdeck.compile(scaling(2), cache=True)([1]) == -2
    assert len(list(tmp_path.glob("kept/*.ldk"))) == 1 and list(here.iterdir()) == []


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ENTRIES"])
def test_the_entry_used_longest_ago_goes(limit, builds, user_cache, monkeypatch):
    use = lambda factor: lowerdeck.compile(scaling(factor), cache=True)
    use(2), use(3)
    entries = list(user_cache.iterdir())
    monkeypatch.setattr(cache, limit, 2 if limit == "MAX_ENTRIES" else entries[0].stat().st_size * 5 // 2)
    for path in (*entries, notes := user_cache / "notes.ldk", abandoned := user_cache / ".0123456789ab.part"):
        path.touch()
        os.utime(path, (1, 1))
    use(2), use(4), use(2), use(4)
    assert len(builds) == 3 and len(list(user_cache.iterdir())) == 3 and notes.exists() and not abandoned.exists()


def test_processes_share_it_and_a_hit_loads_no_compiler(tmp_path, user_cache):
    source = small_models.saved(scaling(2), tmp_path / "m.onnx")
    script = "import sys, lowerdeck.tools.cli as cli; assert not cli.main(sys.argv[1:]); print('xdsl' in sys.modules)"
    arguments = [sys.executable, "-c", script, "run", source]
    racing = [subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (process.communicate()[0].splitlines() for process in racing)
    assert subprocess.check_output(arguments, text=True).splitlines() == [first[0], "False"] and first[0] == second[0]
    assert len(list(user_cache.iterdir())) == 1
