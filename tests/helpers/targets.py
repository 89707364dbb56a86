"""The targets that end-to-end tests run on.

`cuda` has a simulated driver. LOWERDECK_TEST_GPU, as in `cuda:0`, names a real device to test in place of them all.
"""

import os
import sys

REAL_GPU, _, REAL_GPU_NUMBER = os.environ.get("LOWERDECK_TEST_GPU", "").partition(":")
DEVICES = (REAL_GPU,) if REAL_GPU else ("opencl", "cuda")
COMPILED = ("cpu", *DEVICES)
TARGETS = ("interp", *COMPILED)


def affordable(target, count):
    """How many models of a sample to compile. A device's driver takes about a second for each."""
    return -(-count // 5) if target in DEVICES else count


def prelude(target):
    """What a new process must run before it uses the target."""
    install = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import simulated_cuda as s; s.install()\n"
    return install if target == "cuda" and not REAL_GPU else ""


def python_for(target):
    """The same, as the start of a command."""
    return [sys.executable, *[os.path.join(os.path.dirname(__file__), "simulated_cuda.py")] * bool(prelude(target))]
