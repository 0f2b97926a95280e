"""ExecuTorch's tagging pass beside ours, judged with ExecuTorch's own functions alone."""

import copy
import math
import operator
from unittest import mock

import torch
from executorch.backends.vulkan import op_registry, utils, vulkan_preprocess
from executorch.backends.vulkan._passes.tag_memory_meta_pass import TagMemoryMetaPass
from executorch.exir.pass_base import ExportPass
from support.executorch_models import edge

LIMITS = utils.DEFAULT_TEXTURE_LIMITS


class _Reached(BaseException):
    pass


def untagged(model, inputs, *, fuse_patterns=True):
    """The whole model as the backend's passes hand it to the tagging pass.

    Fusing patterns takes seconds, and only matters for quantized and rotary models.
    """

    class Stop(ExportPass):
        def __init__(self, *args, **kwargs):
            super().__init__()

        def call(self, graph_module):
            raise _Reached(graph_module)

    swaps = {"TagMemoryMetaPass": Stop}
    if not fuse_patterns:
        swaps["FusePatternsPass"] = lambda: lambda program: program
    program = edge(model, inputs).exported_program()
    with mock.patch.multiple(vulkan_preprocess, **swaps):
        try:
            vulkan_preprocess.VulkanBackend.preprocess(program, [])
        except _Reached as reached:
            return reached.args[0]
    raise AssertionError("the backend never came to its tagging pass")


def fresh_copy(module):
    """The same graph, with specs of its own."""
    graph, specs = torch.fx.Graph(), {}
    graph.output(graph.graph_copy(module.graph, {}))

    def own(spec):
        return specs.setdefault(id(spec), copy.copy(spec))

    for node in graph.nodes:
        spec = node.meta.get("spec")
        if spec is not None:
            node.meta["spec"] = [*map(own, spec)] if isinstance(spec, list | tuple) else own(spec)
    return torch.fx.GraphModule(module, graph)


def tag_as_executorch(module, limits=LIMITS):
    TagMemoryMetaPass(limits).call(module)


def _listed(item):
    return list(item) if isinstance(item, list | tuple) else [item]


def _padded(value, tag):
    width = 4 if value.element_size() == 8 else value.element_size()
    if tag.storage_type.name == "BUFFER":
        return -(-value.numel() * width // 16) * 16
    return math.prod(utils.required_image_extents(value.shape, tag.memory_layout)) * 4 * width


def score(module):
    """The padded bytes of every tensor on the GPU, the inserted copies among them."""
    return sum(
        _padded(value, tag)
        for node in module.graph.nodes
        if node.op != "output" and node.target is not operator.getitem
        if utils.is_tensor_node(node) and not node.meta.get("etvk_tensorref")
        for value, tag in zip(
            _listed(node.meta["val"]), _listed(utils.get_node_repr(node)), strict=True
        )
        if tag is not None
    )


def violations(module, limits=LIMITS):
    """Names of the nodes whose tags the backend's registry does not allow."""
    return [
        node.name
        for node in module.graph.nodes
        if node.op == "call_function" and node.target is not operator.getitem
        if utils.is_tensor_node(node) and op_registry.has_impl(node.target)
        if not _allowed(node, limits)
    ]


def _allowed(node, limits):
    sets = op_registry.get_op_features(node.target).make_op_repsets(node, limits)
    results = _listed(utils.get_node_repr(node))
    operands = [
        (position, utils.get_node_repr(source))
        for position, argument in enumerate(node.args)
        for source in _listed(argument)
        if utils.is_tensor_node(source) and not source.meta.get("etvk_tensorref")
    ]
    is_change = node.target.__name__ == "aten.clone.default"
    if is_change:
        (tag,), shape = results, node.meta["val"]
        return utils.filter_invalid_reprs(shape, utils.ANY_STORAGE, limits).is_compatible(tag)
    primary = [tag for position, tag in operands if position == sets.primary_arg_idx]
    return (
        all(sets.get_arg_repset(position).is_compatible(tag) for position, tag in operands)
        and all(sets.get_out_repset(i).is_compatible(tag) for i, tag in enumerate(results))
        and (not sets.sync_args_repr or all(tag == operands[0][1] for _, tag in operands))
        and (not sets.sync_outs_repr or all(tag == results[0] for tag in results))
        and (not sets.sync_primary_io_repr or all(tag == results[0] for tag in primary))
    )
