"""The compiled model. Nothing here imports xDSL."""

from .model import CompiledModel, Executable, Model
from .signature import Signature, Slot
