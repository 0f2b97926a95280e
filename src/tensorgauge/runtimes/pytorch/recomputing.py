"""What a compiled forward pass saves: a backward kernel redoes cheap work that spares a tensor.

PyTorch finds a minimum cut through the forward pass. Here each connected stretch of cheap work
has two choices, which is never less: it saves what eager code does, or else its own inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tensorgauge._util.records import replace
from tensorgauge.ir import Graph, Node, Value, ops
from tensorgauge.ir.training import block_of, storage_of
from tensorgauge.transforms.rewriting import Rewriter

_SOFTMAXES = ("softmax", "log_softmax")  # pointwise, given two numbers for each row
_LONGEST = 32  # nodes that are redone for one tensor
_TYPICAL = 1024  # for an open dimension, when sizes are compared


def save_less(graph: Graph, is_fusible: Callable[[Node], bool]) -> Graph:
    """Return `graph` with the cheap nodes copied before the backward nodes that need them."""
    backward = [node for node in graph.nodes if node.phase == "backward"]
    if not backward:
        return graph
    kernels = [node for node in backward if node.op.traits.kernel]
    kept = {storage_of(v) for node in kernels if not is_fusible(node) for v in node.inputs}
    kept.update(map(storage_of, graph.outputs))
    redo = _Redoer(graph, kept)
    redo.choose(storage_of(value) for node in kernels for value in node.inputs)
    return redo.graph()


def regions_of(graph: Graph) -> dict[Node, str]:
    """Return the block of each node of a training step, which is compiled on its own.

    Sharding, pipelines and checkpointing run code between blocks. A lone layer is not one.
    """
    blocks = {node: block_of(node.scope) for node in graph.nodes}
    nested = {block for node, block in blocks.items() if node.scope != block}
    trains = any(node.phase == "backward" for node in graph.nodes)
    return {node: block if trains and block in nested else "" for node, block in blocks.items()}


def _is_cheap(node: Node) -> bool:
    def is_cheap(part: ops.Op) -> bool:
        if isinstance(part, ops.Normalize):
            return part.function in _SOFTMAXES
        is_copy = part == ops.Move() and len(node.inputs) == 1
        return is_copy or (part.traits.pointwise and not part.traits.ordered)

    return len(node.outputs) == 1 and all(map(is_cheap, ops.parts_of(node.op)))


class _Redoer:
    def __init__(self, graph: Graph, kept: set[Value]) -> None:
        self._graph, self._kept, self._rewriter = graph, kept, Rewriter()
        self._makers = {value: node for node in graph.nodes for value in node.outputs}
        written = (v for node in graph.nodes if node.op.traits.kernel for v in node.outputs)
        self._overwritten = {storage_of(value) for value in written if value.base}
        self._dropped: set[Value] = set()
        regions = regions_of(graph)
        self._between_blocks = {
            source
            for node in graph.nodes
            if node.phase == "forward"
            for source in map(storage_of, node.inputs)
            if source in self._makers
            if regions[self._makers[source]] != regions[node]
        }

    def choose(self, needed: Iterable[Value]) -> None:
        """Drop each stretch's needed values if its inputs are smaller."""
        wanted = dict.fromkeys(needed)
        stretches: list[tuple[set[Value], set[Value]]] = []  # what is redone, and from what
        for value in wanted:
            if not self._can_redo(value) or not (found := self._stretch(value)):
                continue
            inner, sources = found
            # One that is saved in any case joins nothing, and costs nothing.
            sources = {v for v in sources if v not in wanted and v not in self._kept}
            for other in [it for it in stretches if it[0] & inner or it[1] & sources]:
                stretches.remove(other)
                inner, sources = inner | other[0], sources | other[1]
            stretches.append((inner, sources))
        for inner, sources in stretches:
            if self._bytes(sources) < self._bytes(inner & wanted.keys()):
                self._dropped |= inner

    def graph(self) -> Graph:
        rewriter = self._rewriter
        for node in self._graph.nodes:
            inputs = node.inputs
            if node.phase == "backward" and self._dropped.intersection(map(storage_of, inputs)):
                if not node.op.traits.kernel:  # a view, which each reader makes anew
                    continue
                copies: dict[Value, Value] = {}
                inputs = tuple(self._again(value, node, copies) for value in inputs)
            rewriter.copy(node, inputs)
        return replace(self._graph, nodes=rewriter.nodes)

    def _can_redo(self, value: Value) -> bool:
        maker = self._makers.get(value)
        if not maker or maker.phase != "forward" or value in self._kept or not _is_cheap(maker):
            return False
        return value not in self._between_blocks and self._overwritten.isdisjoint(
            map(storage_of, (value, *maker.inputs))
        )

    def _stretch(self, value: Value) -> tuple[set[Value], set[Value]] | None:
        """Return the values on the way to `value`, and those that they start from."""
        inner, sources, pending = {value}, set(), [value]
        while pending:
            for source in map(storage_of, self._makers[pending.pop()].inputs):
                if not self._can_redo(source):
                    sources.add(source)
                elif source not in inner:
                    inner.add(source)
                    pending.append(source)
        return (inner, sources) if len(inner) <= _LONGEST else None

    def _bytes(self, values: Iterable[Value]) -> int:
        sizes = dict.fromkeys(self._graph.dimensions, _TYPICAL)
        return sum(value.type.nbytes.min_at(sizes) for value in values if value in self._makers)

    def _again(self, value: Value, reader: Node, copies: dict[Value, Value]) -> Value:
        """Return `value`, made anew for `reader` if it was dropped."""
        storage = storage_of(value)
        if storage not in self._dropped:
            return value
        if value not in copies:
            maker = self._makers[value]
            inputs = [self._again(source, reader, copies) for source in maker.inputs]
            name = f"{value.name} for {reader.name}"
            copies[value] = Value(name, value.type, base=value.base and copies[storage])
            self._rewriter.scope, self._rewriter.phase = reader.scope, reader.phase
            self._rewriter.add(name, maker.op, inputs, [copies[value]], maker.native)
        return copies[value]
