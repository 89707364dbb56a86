"""Opens saved models."""

import os

from ..machines.gpus import device_named
from ..system.threads import thread_count
from .model import CompiledModel, Model, unpickled  # noqa: F401  pickles of version 1 look for `unpickled` here
from .saved import open_saved


def load(
    source: "str | os.PathLike[str] | bytes", *, threads: int | None = None, device: int | str | None = None
) -> Model:
    """Opens a model that `save` or `lowerdeck compile` wrote. The file holds native code: trust it like a program.

    `threads=None` uses as many as it was compiled for, or the cores that the process may run on if those are fewer.
    `device` chooses among the devices of its target, as for `compile`.
    """
    count = None if threads is None else thread_count(threads)
    saved, label = open_saved(source)
    return CompiledModel.from_saved(saved, label, count, device_named(device))
