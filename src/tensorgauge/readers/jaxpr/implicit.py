"""Broadcasts and transposes that a jaxpr spells out and other frameworks leave implicit."""

from __future__ import annotations

from tensorgauge.ir import Graph, Node, Value, ops
from tensorgauge.readers.jaxpr.primitives import VIEW

# The readers that take such a result straight from its operand.
_ABSORBED_BY: dict[str, type[ops.Op]] = {
    "broadcast_in_dim": ops.Elementwise,
    "transpose": ops.Contraction,
}


def make_views(graph: Graph) -> None:
    """So that `x @ w.T` copies no weight, and `jnp.where(mask, x, 0)` fills no array with 0."""
    for part in graph.walk():
        absorbed: dict[Value, Node] = {}
        for node in part.nodes:
            for value in node.inputs if absorbed else ():
                if value in absorbed and type(node.op) is not _ABSORBED_BY[absorbed[value].native]:
                    del absorbed[value]
            if node.native in _ABSORBED_BY and type(node.op) is ops.Move:
                absorbed[node.outputs[0]] = node
        returned = set(part.outputs)
        for value, node in absorbed.items():
            if value not in returned and value.base is None:
                node.op = VIEW
