"""What the graph of a training step states: which value is whose gradient, and its blocks."""

from __future__ import annotations

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorgauge.ir import ops
from tensorgauge.ir.graph import Graph, Node, Value

GRADIENT_SUFFIX = ".grad"  # a gradient's storage is named after its weight
GRADIENTS, OPTIMIZER_STATE, SAVED = "gradients", "optimizer_state", "saved_activations"
BUFFERS = "communication_buffers"
# The axes of the device mesh. The devices along "expert_data" have the same experts.
DATA_AXIS, PIPELINE_AXIS, CONTEXT_AXIS = "data", "pipeline", "context"
EXPERT_AXIS, EXPERT_DATA_AXIS = "expert", "expert_data"


class Peers(NamedTuple):
    """Devices that have some weights in common, and so sum those weights' gradients."""

    devices: int
    axis: str
    weights: Container[str]  # by name

    def gradients_of(self, graph: Graph) -> dict[Value, Value]:
        return {
            w: gradient for w, gradient in gradients_of(graph).items() if w.name in self.weights
        }


def storage_of(value: Value) -> Value:
    """Return the value that owns the memory of `value`."""
    while value.base is not None:
        value = value.base
    return value


def gradients_of(graph: Graph) -> dict[Value, Value]:
    """Map each trained weight to the storage of its gradient, in the order of `graph.stored`."""
    named = {
        value.name: value
        for node in graph.nodes
        for value in node.outputs
        if value.term == GRADIENTS and value.base is None
    }
    named |= {value.name: value for value in graph.stored if value.term == GRADIENTS}
    pairs = ((weight, named.get(weight.name + GRADIENT_SUFFIX)) for weight in graph.stored)
    return {weight: gradient for weight, gradient in pairs if gradient is not None}


@lru_cache(maxsize=4096)
def block_of(path: str) -> str:
    """Return a scope or a weight's name up to its first number, as in "model/layers/3", or ""."""
    parts = path.replace(".", "/").split("/")
    end = next((at for at, part in enumerate(parts, 1) if part.isdecimal()), 0)
    return "/".join(parts[:end])


def blocks_of(nodes: Sequence[Node]) -> list[str]:
    """Return the block of each node. One that lies between two of a list goes with the earlier."""
    blocks = [block_of(node.scope) for node in nodes]
    previous = -1
    for position, block in enumerate(blocks):
        if not block:
            continue
        if 0 <= previous < position - 1 and nodes[previous].phase == nodes[position].phase:
            earlier = blocks[previous]
            if earlier.rpartition("/")[0] == block.rpartition("/")[0]:
                blocks[previous + 1 : position] = [earlier] * (position - previous - 1)
        previous = position
    return blocks


def weights_behind(graph: Graph) -> dict[Value, Value]:
    """Map each weight, and each view or cast of one, to that weight."""
    found = {value: value for value in graph.stored if value.role == "weight"}
    for node in graph.nodes:
        if len(node.inputs) != 1 or node.inputs[0] not in found:
            continue
        is_cast = isinstance(node.op, ops.Elementwise) and node.op.function == "cast"
        if is_cast or not node.op.traits.arithmetic:
            found.update(dict.fromkeys(node.outputs, found[node.inputs[0]]))
    return found
