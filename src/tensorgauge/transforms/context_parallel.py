"""Context parallelism: each device has a share of every sequence's tokens.

Only attention looks beyond that share. As in Llama 3 and torchtitan, it gathers the keys and
values, and the shares are interleaved so that a causal mask leaves each device the same work.
"""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge._util.records import replace
from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph, Node, Value, ops
from tensorgauge.ir.training import BUFFERS, CONTEXT_AXIS
from tensorgauge.transforms.rewriting import Rewriter, shape_of, tensor_type


def gather_keys(graph: Graph, degree: int) -> Graph:
    """Return one device's step, from a step that was built for its share of the tokens."""
    if degree == 1:
        return graph
    _check(graph)
    rewriter = Rewriter()
    for node in graph.nodes:
        if isinstance(op := ops.main_part(node.op), ops.Attention):
            rewriter.scope, rewriter.phase = node.scope, node.phase
            _attend(rewriter, node, op, degree)
        else:
            rewriter.copy(node)
    return replace(graph, nodes=rewriter.nodes, mesh=graph.mesh | {CONTEXT_AXIS: degree})


def _check(graph: Graph) -> None:
    parts = [part for node in graph.nodes for part in ops.parts_of(node.op)]
    attention = [part for part in parts if isinstance(part, ops.Attention)]
    if any(isinstance(part, ops.Conv | ops.Recurrent) for part in parts):
        reason = "has convolutions or scans along the sequence"
    elif not attention:
        reason = "runs no fused attention kernel"
    elif any(part.masked for part in attention):
        reason = "gives its attention a square mask"
    else:
        return
    raise UsageError(f"--context-parallel splits only attention, and {graph.name} {reason}")


def _attend(rewriter: Rewriter, node: Node, op: ops.Attention, degree: int) -> None:
    """The kernel runs on one device's keys at a time, with that share of any window."""
    at = 2 if op.backward else 1  # of the keys, which the values follow
    own = node.inputs[at : at + 2]
    gathered = [_of_all_devices(value, f"{node.name}.{n}", degree) for n, value in enumerate(own)]
    rewriter.exchange(f"{node.name}.all_gather", "all_gather", CONTEXT_AXIS, degree, own, gathered)
    block = replace(op, window=sym.ceildiv(op.window, degree))
    others = [part for part in ops.parts_of(node.op) if part is not op]
    inputs = (*node.inputs[:at], *gathered, *node.inputs[at + 2 :])
    node = replace(node, op=ops.Fused((*[block] * degree, *others)), inputs=inputs)
    if not op.backward:
        rewriter.nodes.append(node)
        return
    queries, gradients, rest = node.outputs[0], node.outputs[1:3], node.outputs[3:]
    partial = [_of_all_devices(value, value.name, degree) for value in gradients]
    rewriter.nodes.append(replace(node, outputs=(queries, *partial, *rest)))
    name = f"{node.name}.reduce_scatter"
    rewriter.exchange(name, "reduce_scatter", CONTEXT_AXIS, degree, partial, gradients)


def _of_all_devices(value: Value, name: str, degree: int) -> Value:
    tensor = tensor_type(value.type.dtype, (degree, *shape_of(value)))
    return Value(f"{name}.whole", tensor, term=BUFFERS)
