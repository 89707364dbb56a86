# pyright: reportMissingImports=false
"""What a captured graph takes and gives, and the graphs that are refused."""

from collections.abc import Sequence
from typing import Any

import torch

from ..errors import UnsupportedError

RUN_EAGERLY = "keep that part out of the graph with torch.compiler.disable"


class Graph:
    """Arguments and results are known by their positions.

    Each argument is a `weight`; a `setting`, which is a Python float that TorchDynamo has wrapped in a tensor; one of
    the `sizes` of another argument; or else an input.
    """

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self.module, nodes = module, list(module.graph.find_nodes(op="placeholder"))
        self.arguments = [node.meta["example_value"] for node in nodes]
        returned = module.graph.output_node().args[0]
        self.results = [
            node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node for node in returned
        ]
        _check(module, self.arguments, self.results)

        tensors = {at: x for at, x in enumerate(self.arguments) if isinstance(x, torch.Tensor)}
        self.weights = [at for at, x in tensors.items() if _is_held(examples[at]) and not open_axes(x)]
        self.settings = [at for at in tensors if _is_setting(nodes[at])]
        places = {x.shape[axis].node.expr: (at, axis) for at, x in tensors.items() for axis in open_axes(x)}
        symbols = {at: x.node.expr for at, x in enumerate(self.arguments) if isinstance(x, torch.SymInt)}
        self.sizes = {at: places[symbol] for at, symbol in symbols.items() if symbol in places}
        self.operands = [at for at in range(len(nodes)) if at not in self.settings and at not in self.sizes]

        # A view of an argument must share its memory, so PyTorch makes it.
        storages = {x.untyped_storage()._cdata for x in tensors.values()}
        is_view = [isinstance(x, torch.Tensor) and x.untyped_storage()._cdata in storages for x in self.results]
        self.viewed = [at for at, view in enumerate(is_view) if view]
        self.computed = [at for at, view in enumerate(is_view) if not view]
        self.views = _part(module, [returned[at] for at in self.viewed]) if self.viewed else None
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self.final_grad_mode: bool | None = switches[-1].args[0] if switches else None


def open_axes(tensor: Any) -> list[int]:
    return [
        axis for axis, size in enumerate(tensor.shape) if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    ]


def _is_held(example: Any) -> bool:
    """Whether it is a module's parameter or buffer."""
    return isinstance(example, torch.nn.Parameter) or bool(getattr(example, "_dynamo_static_input_type", None))


def _is_setting(node: Any) -> bool:
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and all(user.target == "item" for user in node.users)


def _part(module: Any, results: Sequence[Any]) -> Any:
    """A module with the same arguments, which computes only these nodes."""
    needed = set(results)
    for node in reversed(module.graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    graph, copies = torch.fx.Graph(), {}
    for node in module.graph.nodes:
        if node in needed or node.op == "placeholder":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return torch.fx.GraphModule(module, graph)


def _check(module: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    if any(getattr(result, "requires_grad", False) and result.grad_fn for result in results):
        raise UnsupportedError(
            "lowerdeck is for inference, and this graph needs gradients",
            "call the module under torch.no_grad() or torch.inference_mode()",
        )
    for tensor in (x for x in (*arguments, *results) if isinstance(x, torch.Tensor)):
        if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_complex():
            raise UnsupportedError(
                f"the graph has a tensor of {tensor.dtype} on {tensor.device}, with the layout {tensor.layout}",
                "the back end takes dense, real tensors on the CPU",
            )
    called = {getattr(node.target, "__name__", node.target) for node in module.graph.nodes if node.op != "placeholder"}
    if torch.is_autocast_enabled("cpu") or "_enter_autocast" in called:
        raise UnsupportedError("the graph runs under torch.autocast", "convert the module with .to(dtype) instead")
    if "as_strided" in called:
        raise UnsupportedError("as_strided depends on a layout in memory, which ONNX does not have", RUN_EAGERLY)
