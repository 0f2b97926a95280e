"""Copying a graph's nodes while values are swapped for others and new nodes go between."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from tensorgauge import sym
from tensorgauge._util.records import fields, replace
from tensorgauge.errors import UsageError
from tensorgauge.ir import DType, Graph, Node, Shape, TensorType, Value, ops
from tensorgauge.ir.graph import Phase
from tensorgauge.ir.training import storage_of
from tensorgauge.sym import Dim

# Equal types are one object, because analyses cache on them.
tensor_type = lru_cache(maxsize=4096)(TensorType)


class Rewriter:
    """Builds a new list of nodes. The nodes and values that it is given are never changed."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.swaps: dict[Value, Value] = {}  # applied to each node that is copied from now on
        self.released: set[Value] = set()  # values that no copied node holds any longer
        self.scope = ""  # these two are given to added nodes
        self.phase: Phase = "forward"

    def values(self, values: Iterable[Value]) -> tuple[Value, ...]:
        swaps = self.swaps
        return tuple([swaps.get(value, value) for value in values])

    def copy(self, node: Node, inputs: Sequence[Value] | None = None) -> Node:
        """Append `node`, with these inputs if given. Views follow a swapped value."""
        for value in node.outputs:
            if value.base in self.swaps and value not in self.swaps:
                base = storage_of(self.swaps[value.base])
                self.swaps[value] = Value(
                    value.name, value.type, value.role, base, value.term, value.placements
                )
        read = self.values(node.inputs) if inputs is None else tuple(inputs)
        outputs, holds = self.values(node.outputs), node.holds
        if holds:
            holds = self.values(value for value in holds if value not in self.released)
        if (read, outputs, holds) != (node.inputs, node.outputs, node.holds):
            node = rewired(node, read, outputs, holds)
        self.nodes.append(node)
        self.scope, self.phase = node.scope, node.phase
        return node

    def add(
        self,
        name: str,
        op: ops.Op,
        inputs: Iterable[Value],
        outputs: Iterable[Value],
        native: str,
        holds: Iterable[Value] = (),
    ) -> Node:
        node = Node(name, op, (*inputs,), (*outputs,), native, self.scope, holds=(*holds,))
        node.phase = self.phase
        self.nodes.append(node)
        return node

    def exchange(
        self,
        name: str,
        function: Any,
        axis: str,
        devices: int,
        sent: Sequence[Value],
        received: Sequence[Value],
    ) -> None:
        """Add a collective to which this device gives all of `sent`."""
        elements, bits = sym.total(map(elements_of, sent)), sent[0].type.dtype.bits or 0
        op = ops.Collective(function, devices, elements, bits, axis=axis)
        self.add(name, op, sent, received, f"c10d.{function}")

    def hold(self, values: Iterable[Value]) -> None:
        """Keep `values` alive until the latest node has run."""
        last = self.nodes[-1]
        self.nodes[-1] = rewired(last, last.inputs, last.outputs, (*last.holds, *values))


def rebuilt(
    graph: Graph, visit: Callable[[Rewriter, Node], object], swaps: dict[Value, Value] | None = None
) -> Graph:
    """Return `graph` and its bodies with the nodes that `visit` adds in place of each of theirs."""
    swaps, copies = {} if swaps is None else swaps, {}

    def copied(item: object) -> object:
        if isinstance(item, tuple) and item and isinstance(item[0], Graph):
            return tuple(map(copied, item))
        return rebuild(item) if isinstance(item, Graph) else item

    def rebuild(part: Graph) -> Graph:
        if part not in copies:
            rewriter = Rewriter()
            rewriter.swaps = swaps
            for node in part.nodes:
                if node.op.bodies:
                    op: Any = node.op
                    held = {field.name: copied(getattr(op, field.name)) for field in fields(op)}
                    node = replace(node, op=replace(op, **held))
                visit(rewriter, node)
            inputs, outputs = rewriter.values(part.inputs), rewriter.values(part.outputs)
            copies[part] = replace(part, inputs=inputs, outputs=outputs, nodes=rewriter.nodes)
        return copies[part]

    return rebuild(graph)


def rewired(
    node: Node, inputs: tuple[Value, ...], outputs: tuple[Value, ...], holds: tuple[Value, ...]
) -> Node:
    """Return `replace(node, ...)`, several times faster."""
    return Node(
        node.name,
        node.op,
        inputs,
        outputs,
        node.native,
        node.scope,
        node.time_ms,
        node.details,
        holds,
        node.phase,
    )


def view_of(value: Value, name: str, tensor: TensorType | None = None) -> Value:
    """Return a value in the memory of `value`, such as the result of writing to it in place."""
    return Value(name, tensor or value.type, base=storage_of(value))


def shape_of(value: Value) -> Shape:
    if value.type.shape is None:
        raise UsageError(f"{value.name} has no known shape, so it cannot be split over devices")
    return value.type.shape


def elements_of(value: Value) -> Dim:
    elements = value.type.elements
    return sym.product(shape_of(value)) if elements is None else elements


def flat(dtype: DType, elements: Dim) -> TensorType:
    return tensor_type(dtype, (elements,))
