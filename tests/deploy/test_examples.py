"""The C program and the Dask job of `examples/`."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import lowerdeck
import numpy as np
import small_models
from commands import succeeding
from dask.distributed import Client, LocalCluster
from requirements import require_program

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_c_program_runs_as_its_comment_says(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "work"))
    for name, *arguments in map(shlex.split, re.findall(r"(?m)^ \*     (.*)", Path("classify.c").read_text())):
        if name == "lowerdeck":
            succeeding(name, *arguments)
        else:
            if name != "python" and not name.startswith("./"):
                require_program(name)
            printed = subprocess.check_output([sys.executable if name == "python" else name, *arguments], text=True)
    best = f"{np.exp(6) / (np.exp(6) + 2 * np.exp(2)):.2f}"  # three pixels match the right filter, and one the others
    kinds = ("vertical", "diagonal", "horizontal")
    assert printed.splitlines() == [f"picture {at}: {kind} ({best})" for at, kind in enumerate(kinds)]


def fill(folder, count):
    folder.mkdir()
    for batch in range(1, count + 1):
        np.save(folder / f"{batch}.npy", small_models.image(batch))


def assert_scored(folder, count):
    for batch in range(1, count + 1):
        (want,) = small_models.onnxruntime_outputs(small_models.classifier(), {"image": small_models.image(batch)})
        np.testing.assert_allclose(np.load(folder / f"{batch}.npy.npz")["scores"], want, atol=1e-5)


def test_the_dask_job_from_the_command_line(tmp_path):
    fill(tmp_path / "in", 3)
    np.savez(tmp_path / "in/wrong.npz", image=np.zeros(3, "f"))
    source = small_models.saved(small_models.classifier(), tmp_path / "m.onnx")
    arguments = [sys.executable, EXAMPLES / "score_folder.py", source, "in", "out", "--workers", "2"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "wrong.npz: the input 'image' must have the shape" in done.stdout
    assert "scored 3 of 4 files" in done.stdout
    assert_scored(tmp_path / "out", 3)


def test_each_worker_gets_the_model_once_and_no_compiler(tmp_path):
    def count_arrivals():
        from lowerdeck.runtime import model

        model.arrivals, read = [], model.read_saved
        model.read_saved = lambda *arguments: model.arrivals.append(1) or read(*arguments)

    def report(dask_worker):
        arrivals = sys.modules["lowerdeck.runtime.model"].arrivals
        return len(arrivals), "xdsl" in sys.modules, dask_worker.state.executed_count

    fill(tmp_path / "in", 12)
    job = runpy.run_path(str(EXAMPLES / "score_folder.py"))["score_folder"]
    options = {"n_workers": 2, "threads_per_worker": 2, "processes": True, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster, Client(cluster) as client:
        client.amm.stop()  # as the example does
        client.run(count_arrivals)
        assert (
            job(client, lowerdeck.compile(small_models.classifier(), threads=1), tmp_path / "in", tmp_path / "out") == 0
        )
        reports = list(client.run(report).values())
    assert [row[:2] for row in reports] == [(1, False)] * 2 and sum(row[2] for row in reports) == 12
    assert_scored(tmp_path / "out", 12)
