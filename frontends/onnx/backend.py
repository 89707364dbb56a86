"""ONNX's standard backend interface. Use this module, or its `Backend`, wherever an `onnx.backend` is expected.

outputs = lowerdeck.frontends.onnx.backend.prepare(model).run([x])
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend import base

from ...errors import InputError, LowerdeckError, NeedsInputs
from ..options import ImportOptions
from .importer import import_onnx

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(base.BackendRep):
    def __init__(self, model: Any) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order, or one array. The result can be indexed by name too."""
        if not isinstance(inputs, Mapping):
            given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            names = [info.name for info in self.model.inputs]
            if len(given) > len(names):
                raise InputError(f"the model takes {len(names)} inputs, not {len(given)}")
            inputs = dict(zip(names, given))
        return base.namedtupledict("Outputs", [info.name for info in self.model.outputs])(*self.model.run(inputs))


class Backend(base.Backend):
    """Keyword arguments are those of `lowerdeck.compile`, such as `target` and `threads`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            import_onnx(model, ImportOptions())
        except LowerdeckError as error:
            return isinstance(error, NeedsInputs) and cls.supports_device(device)
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise InputError(f"there is no device '{device}'", "use 'CPU', and choose a target with target=")
        # ONNX's test runner passes its tolerances too.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        # Imported late: this module uses the whole compiler, which the importer must not depend on.
        return Prepared(importlib.import_module("lowerdeck").compile(model, **options))

    @classmethod
    def run_model(cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Sequence[Any] | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        feeds = {name: np.asarray(value) for name, value in zip(filter(None, node.input), inputs)}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph([node], "node", declared, [ValueInfoProto(name=name) for name in node.output if name])
        opset = helper.make_opsetid("", kwargs.pop("opset_version", defs.onnx_opset_version()))
        return cls.run_model(helper.make_model(graph, opset_imports=[opset]), feeds, device, **kwargs)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
