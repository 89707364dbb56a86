"""Code is generated on all cores, and is the same whatever their number."""

from itertools import pairwise

import lowerdeck
import numpy as np
import small_models
from onnx_models import assert_close
from processes import run_script
from saved_files import bytes_of

# Each layer has its own width, so that no two kernels are equal and they fill several objects.
WIDTHS = [8 + 3 * layer for layer in range(24)]


def layers():
    rng = np.random.default_rng(0)
    weights = {f"w{n}": rng.normal(0, 0.2, shape).astype("f") for n, shape in enumerate(pairwise(WIDTHS))}
    body = " ".join(f"p{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(p{n})" for n in range(len(weights)))
    text = f"m (float[12, 8] x0) => (float[12, {WIDTHS[-1]}] x{len(weights)}) {{ {body} }}"
    return small_models.from_text(text, **weights)


def test_the_saved_file_is_the_same_on_any_number_of_cores(monkeypatch):
    files, feeds = set(), {"x0": np.ones((12, 8), "f")}
    for cores in (1, 2, 7):
        monkeypatch.setattr("lowerdeck.backends.llvm.codegen.thread_count", lambda _, cores=cores: cores)
        files.add(bytes_of(lowerdeck.compile(layers(), threads=2)))
    (content,) = files
    model = lowerdeck.load(content)
    assert len(model.executable.program.kernels) > 1
    assert_close([model(feeds["x0"])], small_models.onnxruntime_outputs(layers(), feeds))


def test_code_is_generated_where_no_thread_can_be_started():
    script = """
        import threading, lowerdeck, numpy as np, small_models
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        source = small_models.from_text("m (float[2] x) => (float[2] y) { y = Neg(x) }")
        print(lowerdeck.compile(source)(np.ones(2, "f")))
    """
    assert run_script(script).strip() == "[-1. -1.]"


def test_what_the_first_compilation_leaves_the_second_frees():
    script = """
        import gc, lowerdeck, small_models
        from lowerdeck.dialects.host import KernelOp
        for _ in range(2):
            lowerdeck.compile(small_models.from_text(small_models.ADD))
        print(sum(isinstance(item, KernelOp) for item in gc.get_objects()), gc.get_freeze_count() < 1000)
    """
    assert run_script(script).split() == ["0", "True"]
