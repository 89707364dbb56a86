"""A model neither ends its process nor takes more than its share of it."""

import pickle

import lowerdeck
import numpy as np
import pytest
import small_models
import version1
from lowerdeck.backends.llvm.codegen import object_code
from lowerdeck.machines.cpus import host_cpu
from lowerdeck.runtime.linking import Library
from lowerdeck.system.threads import cpu_quotas
from onnx_models import assert_close
from processes import on_a_thread, run_script


@pytest.mark.parametrize("threads", [1, 2])
def test_bands_run_on_a_small_stack(threads):
    model, x = lowerdeck.compile(version1.banded(), threads=threads), np.ones((1, 4, 64, 64), "f")
    got = on_a_thread(lambda: model(x), stack_bytes=128 << 10)
    assert_close([got], small_models.onnxruntime_outputs(version1.banded(), {"x": x}))


def test_a_loop_with_no_useful_bound_can_be_saved():
    model = pickle.loads(pickle.dumps(lowerdeck.compile(version1.doubling())))
    assert model(np.float32([1, 3]))[1].tolist() == [[2, 6], [4, 12], [8, 24]]


def test_a_missing_symbol_is_an_error_when_linking():
    text = "declare void @nowhere()\ndefine void @f() {\n call void @nowhere()\n ret void\n}"
    code = object_code(f'target triple = "{host_cpu().triple}"\n{text}', host_cpu())
    with pytest.raises(lowerdeck.UnsupportedError, match="calls nowhere, which no library"):
        Library([code], ["f"])


def test_one_large_call_does_not_keep_its_memory(tmp_path):
    text = "m (float[n] x) => (float y) { a = CumSum(x, axis) b = CumSum<reverse = 1>(a, axis) y = ReduceMax(b) }"
    lowerdeck.compile(small_models.from_text(text, axis=np.int64(0))).save(tmp_path / "m.ldk")
    script = """
        import sys, lowerdeck, numpy as np
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20
        model, small, large = lowerdeck.load(sys.argv[1]), np.ones(3, "f"), np.ones(25_000_000, "f")
        model(small)
        before = resident()
        model(large)
        print(resident() - before, model(small)[0])
    """
    megabytes, result = run_script(script, tmp_path / "m.ldk").split()
    assert int(megabytes) < 40 and float(result) == 6


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/box", {"pod/box/cpu.max": "400000 100000", "pod/cpu.max": "50000 100000"}, [4, 1]),
        (
            "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_the_quota_of_a_container(groups, files, cores, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quotas(tmp_path) == cores


def test_the_default_number_of_threads_obeys_the_quota(monkeypatch):
    monkeypatch.setattr("lowerdeck.system.threads.cpu_quotas", lambda: [4, 1])
    assert lowerdeck.compile(small_models.from_text(small_models.ADD)).planned_threads == 1
