"""Which weights of a traced model tensor parallelism splits, found from its structure.

Megatron splits the columns of one matrix and the rows of the next, so that what lies between them
needs no exchange. Such a stretch is a *region*: attention between its projections, or the inside
of an MLP. It must join no residual stream, and take no norm over all of its features.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tensorgauge._util.units import divisors
from tensorgauge.ir import Graph, Node, Value, ops
from tensorgauge.ir.graph import SCALES_TERM
from tensorgauge.ir.products import factors
from tensorgauge.ir.training import block_of, weights_behind

_SHARDABLE = (
    *(ops.Contraction, ops.Attention, ops.Elementwise, ops.Normalize, ops.Reduce),
    *(ops.Move, ops.View, ops.Alloc),
)


class TensorPlan(NamedTuple):
    axes: dict[Value, int]  # of each weight that is split
    counts: dict[tuple[int, str], None]  # what the degree must divide, such as (32, "heads")

    def degrees(self) -> list[int]:
        return divisors(*(count for count, _ in self.counts))


class _Product(NamedTuple):
    node: Node
    op: ops.Contraction
    weight: Value


@dataclass(eq=False)
class _Region:
    sources: list[_Product]
    sinks: list[_Product] = field(default_factory=list)
    attention: list[Node] = field(default_factory=list)
    ends_in_loss: bool = False
    is_spoiled: bool = False
    merged_into: _Region | None = None

    def root(self) -> _Region:
        region = self
        while region.merged_into:
            region = region.merged_into
        return region


def find_plan(graph: Graph) -> TensorPlan:
    """Return the weights to split. The largest regions come first: no weight is split twice."""
    weights = weights_behind(graph)
    regions = _regions(graph, weights)
    plan = TensorPlan({}, {})
    for region in sorted(regions, key=lambda region: -_width(region)):
        members = [product.weight for product in (*region.sources, *region.sinks)]
        is_chain = {p.weight for p in region.sources}.isdisjoint(p.weight for p in region.sinks)
        if is_chain and plan.axes.keys().isdisjoint(members):
            _split(region, weights, plan)
    if any(region.ends_in_loss for region in regions):  # the vocabulary, at both ends
        tables = [n.inputs[0] for n in graph.nodes if n.native == "aten.embedding"]
        if tables := [weights[table] for table in tables if table in weights]:
            plan.axes.setdefault(max(tables, key=lambda table: table.type.nbytes.min), 0)
    layers = {weight.name.rpartition(".")[0] for weight in plan.axes}
    for value in graph.stored:
        if value.term == SCALES_TERM and value.name.rpartition(".")[0] in layers:
            plan.axes[value] = 0
    return plan


def _width(region: _Region) -> int:
    return sum(product.op.n for product in region.sources if isinstance(product.op.n, int))


def _split(region: _Region, weights: dict[Value, Value], plan: TensorPlan) -> None:
    for node in region.attention:
        attention = ops.main_part(node.op)
        if isinstance(attention, ops.Attention):
            heads, size = attention.heads, attention.key_dim
            widths = [product.op.n for product in region.sources]
            others = [n // size for n in widths if n % size == 0 and n // size != heads]
        else:  # the softmax of eager attention
            heads, others = (node.outputs[0].type.shape or ())[1], []
        for count, name in ((heads, "heads"), *((n, "projected heads") for n in others)):
            if isinstance(count, int):
                plan.counts[count, "KV heads" if count < heads else name] = None
    for products, is_column in ((region.sources, True), (region.sinks, False)):
        for node, op, weight in products:
            size, shape = op.n if is_column else op.k, weight.type.shape or ()
            last_two = range(max(len(shape) - 2, 0), len(shape))
            axes = [axis for axis in last_two if shape[axis] == size] or [0]
            plan.axes[weight] = axes[0] if is_column else axes[-1]
            if isinstance(size, int) and not (region.attention or region.ends_in_loss):
                plan.counts[size, "features"] = None
            biases = (weights.get(v) for v in node.inputs if len(v.type.shape or ()) == 1)
            plan.axes.update({bias: 0 for bias in biases if bias and is_column})


def _regions(graph: Graph, weights: dict[Value, Value]) -> list[_Region]:
    region_of: dict[Value, _Region] = {}
    regions: list[_Region] = []
    lookups: set[Value] = set()  # a block's own table of biases, read by index
    for node in graph.nodes:
        if node.phase != "forward":
            break
        op, block = ops.main_part(node.op), block_of(node.scope)
        operands = factors(node.inputs) if isinstance(op, ops.Contraction) else []
        weight = next((weights[value] for value in operands if value in weights), None)
        read = list(dict.fromkeys(region_of[v].root() for v in node.inputs if v in region_of))
        if weight is not None and isinstance(op, ops.Contraction):
            product = _Product(node, op, weight)
            for region in read:
                region.sinks.append(product)
            regions.append(_Region([product]))
            region_of.update(dict.fromkeys(node.outputs, regions[-1]))
            continue
        if block and node.inputs and (node.inputs[0] in weights or node.inputs[0] in lookups):
            lookups.update(node.outputs if isinstance(op, ops.Move | ops.View) else ())
        whole = [region for region in read if not region.is_spoiled]
        if not whole:
            region_of.update(dict.fromkeys(node.outputs, read[0]) if read else {})
            continue
        region = _merge(whole)
        outside = (
            value
            for value in node.inputs
            if value not in weights and value not in lookups
            if value not in region_of or region_of[value].root() is not region
        )
        joins_stream = op.traits.pointwise and any(_same_size(v, node) for v in outside)
        _visit(region, node, joins_stream)
        region_of.update((v, region) for v in node.outputs if v.type.dtype.kind == "float")
    for value in graph.outputs:
        if value in region_of and not region_of[value].root().ends_in_loss:
            region_of[value].root().is_spoiled = True
    usable = (region for region in regions if not (region.merged_into or region.is_spoiled))
    return [region for region in usable if region.sinks or region.ends_in_loss]


def _same_size(value: Value, node: Node) -> bool:
    is_float = value.type.dtype.kind == "float"
    return is_float and value.type.elements == node.outputs[0].type.elements


def _merge(regions: list[_Region]) -> _Region:
    first, *others = regions
    for other in others:
        first.sources += other.sources
        first.sinks += other.sinks
        first.attention += other.attention
        other.merged_into = first
    return first


def _visit(region: _Region, node: Node, joins_stream: bool) -> None:
    op = ops.main_part(node.op)
    rank = len(node.inputs[0].type.shape or ())
    if region.ends_in_loss:
        return
    if isinstance(op, ops.Normalize) and op.function == "log_softmax":
        region.ends_in_loss = not region.sinks
    elif isinstance(op, ops.Attention) or (
        isinstance(op, ops.Normalize) and op.function == "softmax" and rank == 4
    ):
        region.attention.append(node)
    elif joins_stream or not all(isinstance(part, _SHARDABLE) for part in ops.parts_of(node.op)):
        region.is_spoiled = True
    elif isinstance(op, ops.Normalize | ops.Reduce):
        is_by_head = rank > 3 and all(op.width != product.op.n for product in region.sources)
        region.is_spoiled = not is_by_head
