"""Questions about `torch.fx` nodes and their specs."""

from __future__ import annotations

from typing import Any

import torch
from executorch.exir.tensor import TensorSpec
from torch.export import ExportedProgram
from torch.fx import Node

from tensorgauge.errors import UsageError


class HelperError(UsageError, AssertionError, RuntimeError):
    """The backend's own helpers raise one of the last two, so their callers catch those."""


def is_get_attr_node(node: Node) -> bool:
    return isinstance(node, Node) and node.op == "get_attr"


def is_constant(program: ExportedProgram, node: Node) -> bool:
    """Whether the node is a tensor constant that export lifted to an input."""
    return node.name in program.graph_signature.inputs_to_lifted_tensor_constants


def is_param_node(program: ExportedProgram, node: Node) -> bool:
    """Whether the node is an attribute, a parameter, a buffer or a lifted constant."""
    signature = program.graph_signature
    return (
        is_get_attr_node(node)
        or node.name in signature.inputs_to_parameters
        or node.name in signature.inputs_to_buffers
        or is_constant(program, node)
    )


def is_symint_node(node: Node) -> bool:
    return isinstance(node, Node) and isinstance(node.meta.get("val"), torch.SymInt)


def is_tensor_node(node: Node) -> bool:
    """Whether the node gives a tensor or a list of them. Without a `val`, its spec decides."""
    return tensors_of(node) is not None


def tensors_of(node: Node) -> list[Any] | None:
    """The node's tensors or their specs, either of which has a shape and a dtype."""
    if not isinstance(node, Node):
        return None
    held = node.meta.get("spec") if node.meta.get("val") is None else node.meta["val"]
    listed = list(held) if isinstance(held, list | tuple) else [held]
    return listed if all(isinstance(item, torch.Tensor | TensorSpec) for item in listed) else None


def set_node_spec_attr(node: Node, attr: str, value: Any) -> None:
    """For a list of specs, a list of as many values gives one to each; any other goes to all."""
    spec = _spec(node)
    if isinstance(spec, TensorSpec):
        setattr(spec, attr, value)
        return
    one_each = isinstance(value, list | tuple) and len(value) == len(spec)
    for item, given in zip(spec, value if one_each else [value] * len(spec), strict=True):
        if item is not None:
            setattr(item, attr, given)


def get_node_spec_attr(node: Node, attr: str, return_first: bool = True) -> Any:
    """None where it is not set. For a list of specs, the first one's, or else a list."""
    spec = _spec(node)
    if isinstance(spec, TensorSpec):
        return getattr(spec, attr, None)
    values = [getattr(item, attr, None) for item in spec]
    return next(iter(values), None) if return_first else values


def get_node_storage_type(node: Node) -> Any:
    return get_node_spec_attr(node, "vk_storage_type")


def get_node_memory_layout(node: Node) -> Any:
    return get_node_spec_attr(node, "vk_memory_layout")


def _spec(node: Node) -> Any:
    spec = node.meta.get("spec")
    if not isinstance(spec, TensorSpec | list | tuple):
        cause = (
            "it gives no tensor" if "spec" in node.meta else "run ExecuTorch's SpecPropPass first"
        )
        raise HelperError(f"node {node.name!r} has no TensorSpec: {cause}")
    return spec
