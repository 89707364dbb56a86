"""No test reads or fills the user's cache of compilations."""

import itertools
import os
from pathlib import Path

import pytest

# The OpenCL driver's own cache only saves time, so it stays where it is.
os.environ.setdefault("POCL_CACHE_DIR", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pocl")))
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def user_cache(tmp_path_factory, monkeypatch):
    base = tmp_path_factory.getbasetemp() / "caches" / str(next(_numbers))
    monkeypatch.setenv("XDG_CACHE_HOME", str(base))
    return base / "lowerdeck"
