"""Descriptions of machines, which are plain data, and the `Target` that ties one to its passes and its back end."""

from .description import Machine, Rates
from .target import DEFAULT_TARGET, Target, register_target, stored_target, target_named, target_names

__all__ = [
    "DEFAULT_TARGET",
    "Machine",
    "Rates",
    "Target",
    "register_target",
    "stored_target",
    "target_named",
    "target_names",
]
