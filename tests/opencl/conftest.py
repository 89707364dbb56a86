from dataclasses import replace

import pytest
from lowerdeck.runtime import opencl_devices


@pytest.fixture
def pretend(monkeypatch):
    """Makes the real device report other things, once for each dict."""

    def change(*changes):
        real = opencl_devices.choose_device()
        devices = tuple(replace(real, number=number, **change) for number, change in enumerate(changes))
        monkeypatch.setattr(opencl_devices, "_found", lambda: devices)

    return change
