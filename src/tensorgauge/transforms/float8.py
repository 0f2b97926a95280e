"""Float8 training: the three products of each linear layer in a block run on 8-bit copies.

Weights, gradients and saved activations keep their types, as in torchao. A copy takes one kernel,
as under Transformer Engine or torch.compile, which find its scale in the kernel before.
"""

from __future__ import annotations

from tensorgauge._util.records import replace
from tensorgauge.ir import Graph, Node, Value, dtype, ops
from tensorgauge.ir.products import factors
from tensorgauge.ir.training import block_of
from tensorgauge.transforms.rewriting import Rewriter, elements_of, rebuilt, tensor_type

FLOAT8 = dtype("float8_e4m3fn")
_MULTIPLE = 16  # of the sizes that the kernels take
_NOTE = "The blocks' linear layers multiply in float8; attention, experts and the head do not."


def multiply_in_float8(graph: Graph) -> Graph:
    """Return `graph` with a cast before each operand of those products."""
    return replace(rebuilt(graph, _visit), notes=(*graph.notes, _NOTE))


def _visit(rewriter: Rewriter, node: Node) -> None:
    op, operands = node.op, factors(node.inputs)
    if not (isinstance(op, ops.Contraction) and _is_converted(node, op)):
        rewriter.copy(node)
        return
    rewriter.scope, rewriter.phase, copies = node.scope, node.phase, {}
    for number, value in enumerate(operands):
        name, scale = f"{node.name}.float8_{number}", ops.Elementwise("mul", elements_of(value))
        copies[value] = Value(name, tensor_type(FLOAT8, value.type.shape))
        rewriter.add(name, scale, [value], [copies[value]], "aten.mul")
    inputs = [copies.get(value, value) for value in node.inputs]
    rewriter.copy(replace(node, op=replace(op, operands=(FLOAT8, FLOAT8))), inputs)


def _is_converted(node: Node, op: ops.Contraction) -> bool:
    if node.native not in ("aten.mm", "aten.addmm") or not block_of(node.scope):
        return False
    fits = not isinstance(op.n, int) or op.n % _MULTIPLE == 0  # which is never the tokens
    return fits and all(value.type.dtype.bits == 16 for value in factors(node.inputs))
