"""What torch.compile does to a graph: connected pointwise work, copies and norms become one kernel.

A node that can be fused is held back until a product or another library call needs its result.
All that is held back and joined by data then runs as one node, and its temporaries never exist.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tensorgauge._util.records import replace
from tensorgauge.ir import Graph, Node, Value, ops
from tensorgauge.ir.details import NO_DETAILS
from tensorgauge.runtimes.pytorch.recomputing import regions_of, save_less
from tensorgauge.transforms.fusion import with_nodes
from tensorgauge.transforms.rewriting import Rewriter

NATIVE = "inductor.fused"
_LARGEST_KERNEL = 64  # nodes; Inductor's max_fusion_size
_DECOMPOSED = ("aten.nll_loss_forward", "aten.nll_loss_backward")  # into pointwise work and sums
_Group = list[tuple[int, Node]]  # nodes, each with its place in the graph


def compile_graph(graph: Graph) -> Graph:
    """Return `graph` as Inductor would run it. An optimizer's step is not compiled."""
    graph = with_nodes(save_less(graph, _is_fusible), lambda part: _Scheduler(part).nodes())
    return _with_unused_gradients(graph) if graph.source == "transformers" else graph


def _with_unused_gradients(graph: Graph) -> Graph:
    """A compiled backward pass is given zeros as the gradient of the logits that it returned."""
    made = {value for node in graph.nodes if node.phase == "forward" for value in node.outputs}
    unused = [value for value in graph.outputs if value in made and value.type.shape]
    rewriter = Rewriter()
    for node in graph.nodes:
        if unused and node.phase == "backward" and node.op.traits.product:
            zeros = [Value(f"{value.name}.zeros", value.type) for value in unused]
            rewriter.add("zero gradients", ops.Move("fill"), (), zeros, "aten.zeros")
            node, unused = replace(node, holds=tuple(zeros)), []
        rewriter.copy(node)
    return replace(graph, nodes=rewriter.nodes)


def _storage(value: Value) -> Value:
    return value.base or value


def _is_fusible(node: Node) -> bool:
    def fuses(part: ops.Op) -> bool:
        is_copy = isinstance(part, ops.Move) and part.pattern == "copy"
        return is_copy or isinstance(part, ops.Elementwise | ops.Normalize | ops.Reduce)

    is_simple = node.native in _DECOMPOSED or all(map(fuses, ops.parts_of(node.op)))
    return node.phase != "optimizer" and bool(node.outputs) and is_simple


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._uses = Counter(value for node in graph.nodes for value in node.inputs)
        self._uses.update(graph.outputs)
        self._bases = Counter(v.base for node in graph.nodes for v in node.outputs if v.base)
        self._held: dict[int, _Group] = {}  # by the place of its last node
        # For each storage, the groups that write or name it, and those that only read it.
        self._writers: dict[Value, set[int]] = {}
        self._readers: dict[Value, set[int]] = {}

    def nodes(self) -> Iterator[Node]:
        region, blocks = ("forward", ""), regions_of(self._graph)
        for place, node in enumerate(self._graph.nodes):
            before, region = region, (node.phase, blocks[node])
            if region != before or node.op.bodies:
                yield from self._release(self._held)
            if node.holds and node.phase != "optimizer":  # compiled code frees after the last use
                node = replace(node, holds=())
            needed = self._needed_by(node)
            is_view = isinstance(node.op, ops.View)
            size = sum(len(self._held[key]) for key in needed)
            if (is_view and needed) or (_is_fusible(node) and size < _LARGEST_KERNEL):
                self._hold(place, node, needed)
            else:
                yield from self._release(needed)
                yield node
        yield from self._release(self._held)

    def _needed_by(self, node: Node) -> set[int]:
        """Return the groups that must not run after `node`."""
        keys = {key for value in node.inputs for key in self._writers.get(_storage(value), ())}
        keys.update(key for value in node.inputs for key in self._writers.get(value, ()))
        if node.op.traits.kernel:  # it may overwrite what others have yet to read
            for value in node.outputs:
                if value.base:
                    keys.update(
                        self._readers.get(value.base, ()), self._writers.get(value.base, ())
                    )
        return keys & self._held.keys()

    def _hold(self, place: int, node: Node, joined: set[int]) -> None:
        members = [member for key in joined for member in self._held.pop(key)]
        self._held[place] = group = sorted([*members, (place, node)], key=lambda it: it[0])
        for _, member in group:
            for value in member.inputs:
                self._readers.setdefault(_storage(value), set()).add(place)
            for value in member.outputs:
                self._writers.setdefault(_storage(value), set()).add(place)

    def _release(self, keys: Iterable[int]) -> Iterator[Node]:
        for key in sorted(keys):
            nodes = [node for _, node in self._held.pop(key)]
            inside, after, read = [], [], set[Value]()
            for node in reversed(nodes):  # a view that only later kernels read stays a view
                if isinstance(node.op, ops.View) and read.isdisjoint(node.outputs):
                    after.append(node)
                else:
                    inside.append(node)
                    read.update(node.inputs)
            yield self._merged(inside[::-1]) if inside[1:] else inside[0]
            yield from reversed(after)

    def _merged(self, nodes: list[Node]) -> Node:
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        uses = Counter(value for node in nodes for value in node.inputs)
        updates = (v for n in nodes if n.op.traits.kernel for v in n.outputs if v.base)
        # The last write to a tensor from outside stays, though nothing may read it under that name.
        kept = set({v.base: v for v in updates if v.base not in made}.values())
        kept.update(value for value in made if self._uses[value] > uses[value])
        kept = kept or set(nodes[-1].outputs[:1])  # nothing reads it, but a kernel has a result
        kept.update([value.base for value in kept if value.base in made])
        named_inside = Counter(value.base for value in made)
        kept.update(value for value in made if self._bases[value] > named_inside[value])
        kernels = [node for node in nodes if node.op.traits.kernel]
        main = min(kernels, key=_rank)
        parts = (
            p
            for node in (main, *(n for n in kernels if n is not main))
            for p in ops.parts_of(node.op)
        )
        return replace(
            main,
            op=ops.Fused(tuple(parts)),
            inputs=tuple(value for value in uses if value not in made),
            outputs=tuple(value for value in made if value in kept),
            native=NATIVE,
            details=NO_DETAILS,
        )


def _rank(node: Node) -> int:
    """The node that a kernel is named after comes first: a norm, a reduction, or arithmetic."""
    order = (ops.Normalize, ops.Reduce, ops.Elementwise, ops.Move)
    kind = type(ops.main_part(node.op))
    return order.index(kind) if kind in order else len(order)
