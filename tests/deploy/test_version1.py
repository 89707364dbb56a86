"""What the first release wrote still opens, and gives the right results."""

import json
import pickle
import platform

import lowerdeck
import numpy as np
import pytest
import small_models
import version1
from commands import succeeding
from onnx_models import assert_close
from processes import on_a_thread, run_script

for_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these files hold code for x86-64")


def assert_runs_layers(model):
    for batch in (1, 5):
        feeds = version1.layers_inputs(batch)
        assert_close(model.run(feeds), small_models.onnxruntime_outputs(version1.layers(), feeds))


@for_x86
def test_a_saved_model():
    path = version1.FOLDER / "lookup.ldk"
    model, x = lowerdeck.load(path, threads=2), np.float32([[1, 1, 0], [0, 0, 1]])
    assert [y.tolist() for y in model(x, [1])] == [[[4, 0], [5, 6]], [[5, 6]], [[0, 1, 1], [0, 0, 1]]]
    assert model(np.tile(x, (50000, 1)), [0])[0].sum() == 15 * 50000  # enough for both threads
    with pytest.raises(lowerdeck.RunError, match="node 'pick'"):
        model(x, [2])
    report = json.loads(succeeding("lowerdeck", "profile", path, "--json", "--seconds=0", "--shape=x=4x3"))
    assert any("pick" in kernel["nodes"] and kernel["launches"] == 1 for kernel in report["kernels"])


@for_x86
def test_a_saved_loop_whose_bound_passes_64_bits():
    last, every = lowerdeck.load(version1.FOLDER / "doubling.ldk")(np.float32([1, 3]))
    assert (last.tolist(), every.tolist()) == ([8, 24], [[2, 6], [4, 12], [8, 24]])


@for_x86
def test_tensors_on_the_stack_are_an_error_where_they_do_not_fit():
    model, x = lowerdeck.load(version1.FOLDER / "banded.ldk"), np.ones((1, 4, 64, 64), "f")
    with pytest.raises(lowerdeck.RunError, match="this thread has 128 KB"):
        on_a_thread(lambda: model(x), stack_bytes=128 << 10)
    got = on_a_thread(lambda: model(x), stack_bytes=2 << 20)
    assert_close([got], small_models.onnxruntime_outputs(version1.banded(), {"x": x}))


@for_x86
def test_code_finds_its_constants_however_memory_is_laid_out():
    script = """
        import sys, lowerdeck, numpy as np
        models, gaps = [], []
        for count in range(60):
            gaps += [np.empty(3 << 30, np.uint8)] if count % 20 == 0 else []
            models.append(lowerdeck.load(sys.argv[1], threads=1))
        print({model(np.ones((1, 4, 64, 64), "f")).shape for model in models})
    """
    assert run_script(script, version1.FOLDER / "banded.ldk") == "{(1, 4, 64, 64)}"


def test_a_saved_model_for_opencl():
    assert_runs_layers(lowerdeck.load(version1.FOLDER / "opencl.ldk"))


@for_x86
@pytest.mark.parametrize("phase", version1.PHASES)
def test_ir_for_the_cpu(phase):
    assert_runs_layers(lowerdeck.compile(version1.FOLDER / f"cpu_{phase}.mlir"))


@pytest.mark.parametrize("phase", version1.PHASES[-2:])
def test_ir_for_opencl(phase):
    assert_runs_layers(lowerdeck.compile(version1.FOLDER / f"opencl_{phase}.mlir", "opencl"))


@for_x86
def test_pickles():
    compiled, late, info, quantization, error = pickle.loads((version1.FOLDER / "things.pickle").read_bytes())
    assert compiled(np.float32([[1, 1, 0]]), [0])[0].tolist() == [[4, 0]]
    assert late(np.float32([[1], [-2]])).tolist() == [[-1], [2]]
    assert info == lowerdeck.TensorInfo("x", np.dtype("f"), ("n", 3))
    assert quantization == lowerdeck.Quantization((0.5,), (3,))
    assert type(error) is lowerdeck.RunError and (error.message, error.way_out) == ("bad", "mend")


def test_sums_of_products_become_contractions():
    assert "loop.contract" not in (path := version1.FOLDER / "cpu_loops.mlir").read_text(encoding="utf-8")
    assert succeeding("lowerdeck-opt", path).count("loop.contract") == 3  # the Conv, the Gemm and the MatMulInteger
