"""Pickles of version 1 name their classes by the modules `lowerdeck.support.*`. This points those at today's."""

import sys

from . import errors
from .symbolic import sizes
from .system import threads
from .tensors import interface

for _module in (errors, interface, sizes, threads):
    sys.modules[f"{__name__}.{_module.__name__.rpartition('.')[2]}"] = _module
