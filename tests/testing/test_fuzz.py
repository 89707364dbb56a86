"""The fuzzer runs, repeats itself from a seed, and survives what it finds."""

import sys

import lowerdeck
import pytest
from lowerdeck.testing import fuzz as fuzzing
from lowerdeck.testing import fuzz_worker
from lowerdeck.testing.counterexamples import NothingCompared
from lowerdeck.testing.fuzz import fuzz


def test_one_graph_is_tried_even_in_no_time():
    report = fuzz("interp", seconds=0, seed=3)
    assert (report.graphs + report.skipped, report.failures) == (1, [])


def test_a_seed_gives_the_same_graph():
    texts = [str(fuzz_worker.generate(seed, "interp")) for seed in (5, 6, 5)]
    assert texts[0] == texts[2] != texts[1]


def test_onnxruntime_the_importer_and_the_interpreter_agree():
    pytest.importorskip("onnxruntime")
    compared = 0
    for seed in range(60):
        try:
            assert fuzz_worker.against_onnxruntime(fuzz_worker.generate(seed, "onnxruntime"), "interp", seed) is None
            compared += 1
        except NothingCompared:
            continue
    assert compared >= 20


def test_a_crash_is_a_finding_and_the_run_goes_on(monkeypatch):
    started, seen = fuzzing._started, []
    script = 'import os; print(\'["started", "the graph"]\', flush=True); os._exit(9)'
    monkeypatch.setattr(fuzzing, "_started", lambda command, errors: started([sys.executable, "-c", script], errors))
    report = fuzz("interp", seconds=1000, seed=7, on_failure=seen.append)
    assert seen == report.failures and [failure.seed for failure in seen] == list(range(7, 17))
    assert "status 9" in seen[0].description and "the graph" in seen[0].description


@pytest.mark.parametrize("options", [{"target": "tpu"}, {"against": "tvm"}, {"seed": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(lowerdeck.InputError):
        fuzz(**{"target": "interp", **options})
