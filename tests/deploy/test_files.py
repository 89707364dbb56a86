"""`.ldk` files and pickles."""

import copy
import json
import os
import pickle
import re
import resource
import subprocess
import sys
from pathlib import Path

import ldk_mutations
import lowerdeck
import numpy as np
import pytest
import saved_files
import shipped_models as shipped
import small_models
from commands import command, succeeding
from lowerdeck.runtime.model import unpickled

import targets

# The output's name must not pass for the "location" of external data.
ANY_AXIS = "m (float[2] x, int64[1] axes) => (float locations) { locations = Unsqueeze(x, axes) }"
on_each_target = pytest.mark.parametrize("target", targets.COMPILED)


@pytest.fixture(scope="module")
def small():
    return saved_files.bytes_of(lowerdeck.compile(shipped.lookup()[0]))


@on_each_target
@pytest.mark.parametrize("make", shipped.ALL)
def test_a_file_and_a_pickle_give_identical_results(make, target, tmp_path):
    data, inputs = make()
    model = lowerdeck.compile(data, target)
    model.save(path := tmp_path / "modèle 1.ldk")
    copies = [lowerdeck.load(path), lowerdeck.load(path.read_bytes(), threads=3), pickle.loads(pickle.dumps(model))]
    for _ in range(2):
        want = shipped.run(model, inputs)
        for other in copies:
            assert (other.inputs, other.outputs) == (model.inputs, model.outputs)
            shipped.assert_identical(shipped.run(other, inputs), want)
    assert saved_files.bytes_of(copies[1]) == path.read_bytes()


@on_each_target
def test_a_new_process_runs_a_file_without_the_compiler(target, tmp_path):
    lowerdeck.compile(small_models.from_text(small_models.ADD), target).save(tmp_path / "m.ldk")
    script = """if 1:
        import sys
        for name in [name for name in sys.modules if name.startswith("xdsl")]:  # from a simulated driver
            del sys.modules[name]
        import lowerdeck, lowerdeck.tools.cli
        print(lowerdeck.load("m.ldk")([[1, 2, 3]], [[4, 5, 6]]).tolist())
        assert lowerdeck.tools.cli.main(["run", "m.ldk"]) == 0
        print(*sys.modules)"""
    lines = subprocess.check_output(
        [sys.executable, "-c", targets.prelude(target) + script], cwd=tmp_path, text=True
    ).splitlines()
    assert lines[0] == "[[5.0, 7.0, 9.0]]" and not {"xdsl", "onnx", "tflite"} & set(lines[-1].split())


def test_a_pickle_keeps_the_state_and_a_file_does_not():
    data, inputs = shipped.streaming()
    model = lowerdeck.compile(data)
    first = model(*inputs)
    others, fresh = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)], saved_files.bytes_of(model)
    second = model(*inputs)
    assert not np.array_equal(first, second)
    shipped.assert_identical([other(*inputs) for other in others], [second, second])
    shipped.assert_identical(lowerdeck.load(fresh)(*inputs), first)


@pytest.mark.parametrize(("chosen", "expected"), [(None, 4), (1, 1), (6, 6), (99, 8)])
def test_a_pickle_keeps_the_threads_that_load_was_given(chosen, expected, monkeypatch):
    content = saved_files.bytes_of(lowerdeck.compile(shipped.lookup()[0], threads=4))
    sent = pickle.dumps(lowerdeck.load(content, threads=chosen))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    arrived = pickle.loads(sent)
    assert arrived.executable.threads == expected and saved_files.bytes_of(arrived) == content


def test_a_pickle_that_names_no_threads_still_opens(small):
    class Older:
        def __reduce__(self):
            return unpickled, (small, [], "")

    assert saved_files.bytes_of(pickle.loads(pickle.dumps(Older()))) == small


def test_a_model_that_compiles_at_the_call_pickles_but_is_not_saved(tmp_path):
    source = small_models.saved(ANY_AXIS, tmp_path / "m.onnx")
    model = lowerdeck.compile(source)
    assert model([1, 2], [0]).shape == (1, 2)
    source.unlink()
    other = pickle.loads(pickle.dumps(model))
    assert [other([1, 2], [axis]).shape for axis in (0, 1)] == [(1, 2), (2, 1)]
    with pytest.raises(lowerdeck.UnsupportedError, match="pin the value of 'axes' with constants="):
        model.save(tmp_path / "m.ldk")
    assert list(tmp_path.iterdir()) == []


def test_an_optional_input_is_saved_as_present_or_as_absent():
    model = small_models.from_text("m (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    present, absent = lowerdeck.compile(model, shapes={"x": (2,)}), lowerdeck.compile(model, constants={"x": None})
    assert lowerdeck.load(saved_files.bytes_of(present))([1, 2]) and not lowerdeck.load(saved_files.bytes_of(absent))()
    with pytest.raises(lowerdeck.InputError, match="'x' is missing"):
        lowerdeck.load(saved_files.bytes_of(present))()


def test_the_interpreter_has_nothing_to_save(tmp_path):
    model = lowerdeck.compile(shipped.lookup()[0], "interp")
    for attempt in (lambda: model.save(tmp_path / "m.ldk"), lambda: pickle.dumps(model)):
        with pytest.raises(lowerdeck.UnsupportedError, match="compile it for cpu"):
            attempt()


def test_every_changed_byte_and_every_cut_is_noticed(small):
    for at in range(len(small)):
        for damaged in (small[:at] + bytes([small[at] ^ 1 << at % 8]) + small[at + 1 :], small[:at]):
            with pytest.raises(lowerdeck.LowerdeckError, match=r"damaged|not a compiled|upgrade"):
                lowerdeck.load(damaged)
    with pytest.raises(lowerdeck.ModelError, match="more bytes"):
        lowerdeck.load(small + b"\0")


def test_a_newer_version_is_told_from_damage(small):
    with pytest.raises(lowerdeck.UnsupportedError, match=r"version 3 .*\n.*upgrade lowerdeck"):
        lowerdeck.load(saved_files.sealed(*saved_files.parts(small), version=3))


def test_a_missing_instruction_is_a_refusal(small):
    description, sections = saved_files.parts(small)
    description["program"]["cpu"]["features"] += ",+avx1024"
    with pytest.raises(lowerdeck.UnsupportedError, match="this one lacks avx1024"):
        lowerdeck.load(saved_files.sealed(description, sections))


@on_each_target
def test_a_sample_of_mutations(target):
    count = 900 if target == "cpu" else 300
    arguments = [*targets.python_for(target), ldk_mutations.__file__, f"--count={count}", f"--target={target}"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert min(map(int, re.findall(r"(\d+) re", result.stdout))) > count / 20


def test_wrong_arguments(small, tmp_path):
    source = shipped.written(shipped.lookup, tmp_path)[0]
    attempts = {
        "not a compiled lowerdeck model": lambda: lowerdeck.load(source),
        "No such file": lambda: lowerdeck.load(tmp_path / "none.ldk"),
        "directory": lambda: lowerdeck.load(tmp_path),
        "path or bytes": lambda: lowerdeck.load(3),
        "threads must be": lambda: lowerdeck.load(small, threads=0),
        "takes no device": lambda: lowerdeck.load(small, device=0),
        "already compiled": lambda: lowerdeck.compile(small),
        "cannot write": lambda: lowerdeck.load(small).save(tmp_path / "none/m.ldk"),
        "takes a path": lambda: lowerdeck.load(small).save(None),
        "not a valid path": lambda: lowerdeck.load(small).save("a\0b"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(lowerdeck.LowerdeckError, match=message):
            attempt()


def test_a_save_that_fails_leaves_the_old_file(small, tmp_path):
    (path := tmp_path / "m.ldk").write_bytes(b"old")
    model, limits = lowerdeck.load(small), resource.getrlimit(resource.RLIMIT_FSIZE)
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(small) // 2, limits[1]))
            model.save(path)
        finally:
            os._exit(isinstance(sys.exception(), lowerdeck.InputError))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_saving_over_a_private_file_keeps_it_private(small, tmp_path):
    (path := tmp_path / "m.ldk").touch(0o600)
    lowerdeck.load(small).save(path)
    assert path.stat().st_mode & 0o777 == 0o600 and path.read_bytes() == small


@on_each_target
def test_the_page_of_the_format_names_every_key(target):
    page = (Path(__file__).parents[2] / "docs/ldk-format.md").read_text(encoding="utf-8")
    files = [saved_files.bytes_of(lowerdeck.compile(make()[0], target)) for make in shipped.ALL[1:5]]
    keys = {key for data in files for _, key in ldk_mutations.places(saved_files.parts(data)[0])}
    assert {key for key in keys if isinstance(key, str) and f"`{key}`" not in page} == set()


@on_each_target
def test_every_command_takes_a_file(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = small_models.saved(small_models.classifier(), tmp_path / "net.onnx")
    written = json.loads(succeeding("lowerdeck", "compile", source, "--target", target, "-o", "m.ldk", "--json"))
    assert written["files"] == [{"path": "m.ldk", "bytes": os.path.getsize("m.ldk")}]
    np.save("x.npy", small_models.image(2))
    succeeding("lowerdeck", "run", "m.ldk", "-i", "x.npy", "-o", "y.npy")
    (want,) = small_models.onnxruntime_outputs(small_models.classifier(), {"image": small_models.image(2)})
    np.testing.assert_allclose(np.load("y.npy"), want, atol=1e-5)
    report = lambda *arguments: json.loads(succeeding("lowerdeck", *arguments, "m.ldk", "--json"))
    assert report("run", "--shape", "image=7x3x8x8")["outputs"][0]["shape"] == [7, 5]
    assert report("bench", "--seconds=0")["outputs_agree"] and report("check")["ok"]
    assert report("profile", "--seconds=0")["target"] == report("inspect")["target"] == target
    assert report("demo")["stages"][0]["name"] == "load"
    source.rename("moved.onnx")
    assert list(report("bench", "--seconds=0")["runtimes"]) == ["lowerdeck"]
    assert "with --source" in command("lowerdeck", "check", "m.ldk").err
    assert report("check", "--source", "moved.onnx", "--against", "interp")["ok"]
    other = small_models.classifier()
    other.graph.node[4].op_type = "Sigmoid"
    assert command("lowerdeck", "check", "m.ldk", "--source", small_models.saved(other, source)).status == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run m.ldk --expose s", "--expose cannot apply"),
        ("run m.ldk --target interp", "compiled for the target 'cpu'"),
        ("run m.ldk --shape at=2", r"must have the shape \[1\]"),
        ("compile m.ldk -o again.ldk", "already compiled"),
        ("compile lookup.model -o lookup.model", "the model itself"),
        ("compile lookup.model -o .", "is a folder"),
        ("compile lookup.model -o m.o", "add --emit c"),
        ("compile lookup.model --emit c -o 模型", "no name for C"),
        ("compile lookup.model --target interp -o i.ldk", "no code to save"),
        ("check lookup.model --source lookup.model", "--source is for an .ldk"),
    ],
)
def test_wrong_commands(arguments, cause, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped.written(shipped.lookup, tmp_path)
    Path("m.ldk").write_bytes(small)
    result = command("lowerdeck", *arguments.split())
    assert result.status == 1 and re.search(cause, result.err) and len(os.listdir()) == 2
