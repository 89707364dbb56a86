"""Generated code stays inside its buffers."""

import signal
import subprocess
import sys
from pathlib import Path

import guard_pages
import pytest

# One kernel feeds another, and the pass moves one access by one element.
STRAY = """
import guard_pages, lowerdeck, numpy as np, small_models
from lowerdeck.dialects import loop
from lowerdeck.rewriting import ModulePass
from lowerdeck.symbolic.indices import Ranges

class Stray(ModulePass):
    name = "stray"

    def apply(self, ctx, module):
        kernel = [op for op in module.walk() if isinstance(op, loop.MapOp)][{kernel}]
        access = [op for op in kernel.walk() if op.name == "loop.{access}"][0]
        access.index = (access.offset + {shift},)

Ranges.reached_outside = lambda *arguments: None  # or the verifier would stop it first
guard_pages.install()
text = "m (float[8, 8] x) => (float y) {{ t = MatMul(x, x) y = MatMul(t, t) }}"
model = lowerdeck.compile(small_models.from_text(text), threads=1, passes={{"loops": [Stray()]}})
assert (model(np.ones((8, 8), "f")) == 512).all() or {shift}
"""


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=Path(guard_pages.__file__).parent, capture_output=True, text=True
    )


def test_generated_graphs():
    result = python(guard_pages.__file__, "--count", "60")
    assert result.returncode == 0, result.stdout[-30:] + result.stderr
    assert int(result.stdout.splitlines()[-1].split()[0]) > 40


@pytest.mark.parametrize(
    ("kernel", "access", "shift"),
    [(0, "read", 0), (0, "read", 1), (0, "write", -1), (1, "read", 1), (1, "write", 1)],
    ids=["no fault", "past an input", "before an intermediate", "past an intermediate", "past an output"],
)
def test_a_stray_access_faults(kernel, access, shift):
    result = python("-c", STRAY.format(kernel=kernel, access=access, shift=shift))
    assert result.returncode in ((-signal.SIGSEGV, -signal.SIGBUS) if shift else (0,)), result.stderr
