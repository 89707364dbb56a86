"""A package outside lowerdeck can add a target, which then works wherever one is named."""

import shutil
from pathlib import Path

import lowerdeck
import numpy as np
import pytest
import small_models
from lowerdeck.targets import Target, register_target
from processes import run_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "toy_target.py"
MODEL = "m (float[n, 2] x) => (float[n, 2] y) { p = MatMul(x, w) y = Relu(p) }"
USES = """
    x = np.float32([[1, 1], [-1, 0]])
    model = lowerdeck.compile("m.onnx", "toy")
    print(model(x).tolist(), pickle.loads(pickle.dumps(model))(x).tolist())
    cli.main(["compile", "m.onnx", "--target", "toy", "-o", "m.ldk"])
    print(lowerdeck.load("m.ldk")(x).tolist())
    opt.main(["m.onnx", "-t", "kernel-names"])
    opt.main(["--print-pipeline", "--target", "toy"])
    lowerdeck.testing.check_pipeline("m.onnx", "toy")
"""


@pytest.mark.parametrize("by_entry_point", [True, False])
def test_a_target_from_outside(by_entry_point, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, tmp_path)
    small_models.saved(small_models.from_text(MODEL, w=np.float32([[1, -2], [3, 4]])), tmp_path / "m.onnx")
    if by_entry_point:
        (record := tmp_path / "toy-1.dist-info").mkdir()
        (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
        (record / "entry_points.txt").write_text("[lowerdeck.targets]\ntoy = toy_target:Toy\n")
    script = f"""
    import pickle, lowerdeck, lowerdeck.targets, numpy as np, toy_target
    from lowerdeck.tools import cli, opt
    {"" if by_entry_point else "lowerdeck.targets.register_target(toy_target.Toy)"}{USES}"""
    output = run_script(script)
    assert output.count("[[4.0, 2.0], [0.0, 2.0]]") == 3
    assert "matmul_0\n" in output and "assign-buffers,outline-kernels,toy-sign" in output


def test_our_own_targets_cannot_be_replaced():
    with pytest.raises(lowerdeck.InputError, match="is lowerdeck's own"):
        register_target(type("Mine", (Target,), {"kind": "cpu"}))
