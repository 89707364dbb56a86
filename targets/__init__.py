"""lowerdeck's own targets, and what a package needs to add another. CONTRIBUTING.md explains how."""

from ..machines import Machine, Rates, Target, register_target

__all__ = ["Machine", "Rates", "Target", "register_target"]
