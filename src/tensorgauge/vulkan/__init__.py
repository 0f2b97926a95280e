"""The helpers of ExecuTorch's Vulkan backend, with tensorgauge's layout choice and planner."""

from tensorgauge.errors import require_extra as _require_extra

_require_extra("executorch", "executorch")

from tensorgauge.vulkan.extents import (  # noqa: E402
    DEFAULT_BUFFER_LIMIT,
    DEFAULT_TEXTURE_LIMITS,
    ImageExtents,
    PackedDim,
    all_memory_layouts,
    all_packed_dims,
    all_storage_types,
    extents_are_valid,
    possible_node_memory_layouts,
    required_image_extents,
    valid_texture_memory_layouts,
    within_buffer_limit,
)
from tensorgauge.vulkan.lowering import planned_lowering  # noqa: E402
from tensorgauge.vulkan.memory import plan_memory  # noqa: E402
from tensorgauge.vulkan.nodes import (  # noqa: E402
    get_node_memory_layout,
    get_node_spec_attr,
    get_node_storage_type,
    is_constant,
    is_get_attr_node,
    is_param_node,
    is_symint_node,
    is_tensor_node,
    set_node_spec_attr,
)
from tensorgauge.vulkan.tagging import Tagging, tag_layouts  # noqa: E402

__all__ = [
    "DEFAULT_BUFFER_LIMIT",
    "DEFAULT_TEXTURE_LIMITS",
    "ImageExtents",
    "PackedDim",
    "Tagging",
    "all_memory_layouts",
    "all_packed_dims",
    "all_storage_types",
    "extents_are_valid",
    "get_node_memory_layout",
    "get_node_spec_attr",
    "get_node_storage_type",
    "is_constant",
    "is_get_attr_node",
    "is_param_node",
    "is_symint_node",
    "is_tensor_node",
    "plan_memory",
    "planned_lowering",
    "possible_node_memory_layouts",
    "required_image_extents",
    "set_node_spec_attr",
    "tag_layouts",
    "valid_texture_memory_layouts",
    "within_buffer_limit",
]
