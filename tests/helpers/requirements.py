"""What tests need of the machine. Where it is missing they are skipped with the reason, but under CI=true they fail."""

import os
import platform
import shutil
import subprocess
import sys
from functools import cache

import pytest

_ENVIRONMENT = dict(os.environ)  # before any test changes it


def _missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require_program(name):
    if not shutil.which(name):
        _missing(f"{name} is not installed; CONTRIBUTING.md lists the packages")


@cache
def _opencl_obstacle():
    """Asks another process, which a broken driver may end."""
    command = [sys.executable, "-m", "lowerdeck", "devices", "--check"]
    done = subprocess.run(command, capture_output=True, text=True, env=_ENVIRONMENT, check=False)
    reason = " ".join(done.stderr.removeprefix("error: ").split())
    return done.returncode and (reason or f"`lowerdeck devices --check` ended with {done.returncode}")


def require_opencl():
    if reason := _opencl_obstacle():
        _missing(reason)


def require_simulated_cuda():
    """Gives the driver."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        _missing("CUDA's driver is simulated only on x86-64 Linux")
    require_program("cc")
    import simulated_cuda

    return simulated_cuda.install()
