"""`lowerdeck profile`."""

import json

import lowerdeck
import numpy as np
import pytest
import shipped_models as shipped
import small_models as models
from commands import command, succeeding
from lowerdeck.tools.performance.profiling import profile

import targets


def profiled(source, *flags):
    return json.loads(succeeding("lowerdeck", "profile", source, "--seconds=0", "--json", *flags))


@pytest.mark.parametrize("target", targets.COMPILED)
def test_kernels_have_their_nodes_work_and_speed(target, tmp_path):
    text = "m (float[n, 64] x) => (float[n, 32] y) { [dense] t = MatMul(x, w) [act] r = Relu(t) [soft] y = Softmax(r) }"
    source = models.saved(models.from_text(text, w=np.ones((64, 32), "f")), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.ones((100, 64), "f"))
    report = profiled(source, "--target", target, "-i", tmp_path / "x.npy", "--trace", tmp_path / "trace.json")
    kernels = report["kernels"]
    (dense,) = [kernel for kernel in kernels if "dense" in kernel["nodes"]]
    assert "matmul" in dense["strategy"] and "act" in dense["nodes"] and dense["launches"] == 1
    assert 1 <= dense["operations"] / (2 * 100 * 64 * 32) < 1.1
    assert 1 <= dense["bytes"] / (4 * (100 * 64 + 64 * 32 + 100 * 32)) < 1.5
    assert dense["operations_per_second"] == pytest.approx(dense["operations"] / dense["seconds"])
    rate = dense[{"compute": "operations_per_second", "memory": "bytes_per_second"}[dense["bound"]]]
    assert dense["share_of_peak"] == pytest.approx(rate / dense["peak"])
    assert dense["peak"] in (report["peak_operations_per_second"]["f32"], *report["peak_bytes_per_second"].values())
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)
    assert sum(kernel["seconds"] for kernel in kernels) == pytest.approx(report["kernel_seconds"])

    slices = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["args"]["nodes"] for event in slices] == [kernel["nodes"] for kernel in kernels]
    ends = np.cumsum([kernel["seconds"] * 1e6 for kernel in kernels])
    np.testing.assert_allclose([event["ts"] + event["dur"] for event in slices], ends, atol=0.01)


def test_a_lookup_counts_only_the_rows_that_it_reads(tmp_path):
    text = "m (int64[n] ids) => (float[n, 16] y) { y = Gather(table, ids) }"
    table = np.arange(160000, dtype="f").reshape(-1, 16)
    report = profiled(models.saved(models.from_text(text, table=table), tmp_path / "m.onnx"), "--shape=ids=8")
    assert max(kernel["bytes"] for kernel in report["kernels"]) == 2 * 8 * 16 * 4 + 8 * 8


def test_a_model_beyond_the_caches_is_set_against_reading_all_its_bytes(tmp_path):
    source = models.saved(models.from_text("m (float[5242880] x) => (float[?] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    *_, touched, _, reading = succeeding("lowerdeck", "profile", source, "--seconds=0").splitlines()
    assert touched.startswith("all kernels touch: 40 MB, at") and reading.endswith("over 40 MB")


def test_loops_are_counted_and_data_dependent_work_is_unknown(tmp_path):
    report = profiled(shipped.written(shipped.recurrence, tmp_path)[0])
    assert {kernel["launches"] for kernel in report["kernels"]} == {1, 7}
    report = profiled(shipped.written(shipped.suppression, tmp_path)[0])
    assert {kernel["bytes"] is None for kernel in report["kernels"]} == {True, False}


@pytest.mark.parametrize(("nanoseconds", "operations"), [(10**9, 256 * 256), (1, None)])
def test_operations_that_cannot_have_been_done_are_left_out(nanoseconds, operations, monkeypatch):
    model = lowerdeck.compile(models.from_text("m (float[256, 256] x) => (float[256, 256] y) { y = Mul(x, x) }"))
    monkeypatch.setattr(model.executable, "timed", lambda _: np.array([[nanoseconds, 1]]))
    (kernel,) = profile(model, {"x": np.ones((256, 256), np.float32)}, "cpu", 0).kernels
    assert kernel.operations == operations


@pytest.mark.parametrize("make", [shipped.int8_network, shipped.streaming, shipped.sequences])
def test_the_table(make, tmp_path):
    _, heading, *rows = succeeding(
        "lowerdeck", "profile", shipped.written(make, tmp_path)[0], "--seconds=0", "--top=1"
    ).splitlines()
    assert heading.split()[-6:] == ["time", "share", "speed", "of", "peak", "nodes"]
    assert "%" in rows[0] and rows[1].startswith("a call takes")


def test_models_that_compile_at_the_call_or_have_no_kernel(tmp_path):
    text = "m (float[2] x, int64[1] axes) => (float y) { e = Exp(x) y = Unsqueeze(e, axes) }"
    assert len(profiled(models.saved(text, tmp_path / "m.onnx"))["kernels"]) == 1
    source = models.saved("m (float[2] x) => (float[2] y) { y = Identity(x) }", tmp_path / "m.onnx")
    assert "its 0 kernels" in succeeding("lowerdeck", "profile", source, "--seconds=0")
    assert "no kernels to profile" in command("lowerdeck", "profile", source, "--target=interp").err
