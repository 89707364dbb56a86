"""`lowerdeck tune`, with a clock that says which schedule is faster, and the files that it writes."""

import json
from types import SimpleNamespace

import lowerdeck
import numpy as np
import pytest
from commands import command, succeeding
from lowerdeck.tools.performance import tuning
from lowering import random_array
from small_models import from_text, saved

WEIGHTS, X = random_array("float32", 24, 64), random_array("float32", 30, 24)


@pytest.fixture
def model(tmp_path):
    return saved(
        from_text("m (float[30, 24] x) => (float[30, 64] y) { y = MatMul(x, w) }", w=WEIGHTS), tmp_path / "m.onnx"
    )


@pytest.fixture
def clock(monkeypatch):
    """Each newer model takes `share` of the time of the one before, as a kernel and as a whole. Ctrl-C ends round 3."""
    ages, step, shares = {}, tuning.Search.step, SimpleNamespace(kernel=0.5, whole=0.5)
    age = lambda model: ages.setdefault(model, len(ages))
    by_kernel = lambda self, models: [dict.fromkeys(self.kernels, shares.kernel ** age(x)) for x in models]
    monkeypatch.setattr(tuning.Search, "_by_kernel", by_kernel)
    monkeypatch.setattr(tuning.Search, "_seconds", lambda self, model: shares.whole ** age(model))

    def interrupted(self):
        if self.candidates == 3:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(tuning.Search, "step", interrupted)
    return shares


def tuned(model, *flags):
    report = json.loads(
        succeeding("lowerdeck", "tune", model, "-o", path := model.with_name("t.json"), "--json", *flags)
    )
    return report, path, json.loads(path.read_bytes())["machines"]


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_faster_schedule_is_kept_and_used(model, clock, target):
    report, path, machines = tuned(model, "--target", target)
    ((entry,),) = [kernels.values() for kernels in machines.values()]
    assert (report["tried"], report["kept"], entry["nodes"]) == (3, 1, ["y"])
    planned = lambda *flags: succeeding(
        "lowerdeck-opt", model, "--target", target, "-p", "loops,choose-schedules", *flags
    )
    assert entry["schedule"] in planned("--schedules", path) and entry["schedule"] not in planned()
    np.testing.assert_allclose(lowerdeck.compile(model, target, schedules=path)(X), X @ WEIGHTS, atol=1e-4)


def test_a_faster_kernel_in_a_model_that_is_no_faster_is_not_kept(model, clock):
    clock.whole = 1
    assert tuned(model)[2] == {}


def test_a_schedule_that_changes_the_result_is_not_kept(model, clock, monkeypatch):
    start = tuning.Search.start
    monkeypatch.setattr(
        tuning.Search, "start", lambda self, inputs: (start(self, inputs), self.wanted[0].__imul__(1.01))
    )
    assert tuned(model)[2] == {}


def test_with_the_real_clock(model):
    assert tuned(model, "--seconds", "0.7")[0]["tried"] > 0


def test_other_machines_stay_and_what_does_not_apply_is_passed_over(model, clock, user_cache, no_extensions):
    tuned(model, "--threads", "1")
    _, path, machines = tuned(model, "--threads", "2")
    (other, _), (_, kernels) = machines.items()
    (entry,) = kernels.values()
    succeeding("lowerdeck", "run", model, "--threads", "2", "--schedules", path)
    entry["schedule"], kernels["0123"] = "#cpu.tiles<lanes=4>", entry
    path.write_text(json.dumps({"lowerdeck schedules": 1, "machines": machines}), encoding="utf-8-sig")
    succeeding("lowerdeck", "run", model, "--threads", "2", "--schedules", path)
    assert len(list(user_cache.rglob("*.ldk"))) == 2
    result = command("lowerdeck", "run", model, "--threads", "2", "--schedules", path, "--remarks", "apply-schedules")
    assert result.status == 0 and all(x in result.err for x in (other, "0123, since", "need a lane_axis"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not JSON"), ("[1]", "not a file of schedules"), ('{"lowerdeck schedules": 2}', "has version 2")],
)
def test_a_bad_file_is_refused_and_left_alone(model, text, cause):
    (path := model.with_name("t.json")).write_text(text)
    for arguments in (["run", model, "--schedules", path], ["tune", model, "-o", path]):
        assert cause in command("lowerdeck", *arguments).err and path.read_text() == text
