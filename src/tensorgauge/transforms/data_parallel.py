"""DistributedDataParallel: every device has all the weights, and gradients meet in buckets."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tensorgauge._util.records import replace
from tensorgauge._util.units import MIB
from tensorgauge.ir import DType, Graph, Value, ops
from tensorgauge.ir.training import GRADIENTS, Peers, block_of
from tensorgauge.transforms.accumulation import finished_at, make_transient, outputs_without
from tensorgauge.transforms.rewriting import Rewriter, elements_of, flat, view_of

BUCKETS = "gradient_buckets"


class Buckets(NamedTuple):
    """DDP's options. It fills buckets in the order in which the first step's gradients came."""

    capacity: int = 25 * MIB
    first_capacity: int = MIB
    are_gradients: bool = False  # gradient_as_bucket_view
    reduction: Literal["all_reduce", "reduce_scatter"] = "all_reduce"
    by_block: bool = False  # no bucket spans two blocks, so that one block can stand for others


def replicate(graph: Graph, peers: Peers, buckets: Buckets) -> Graph:
    """Return one device's step under DDP. `graph` must end with its backward pass."""
    return _Reducer(graph, peers, buckets).graph() if peers.devices > 1 else graph


class _Reducer:
    def __init__(self, graph: Graph, peers: Peers, options: Buckets) -> None:
        self._graph, self._options = graph, options
        self._devices, self._axis = peers.devices, peers.axis
        self._gradients = peers.gradients_of(graph)
        self._rewriter = Rewriter()
        self._stored: list[Value] = []
        self._open: dict[DType, list[Value]] = {}  # the weights in each unfinished bucket
        self._filled: dict[DType, int] = {}
        self._started: set[DType] = set()
        self._slots: dict[Value, Value] = {}
        self._reduced: dict[Value, Value] = {}

    def graph(self) -> Graph:
        graph, rewriter, options = self._graph, self._rewriter, self._options
        moved = {
            weight: gradient
            for weight, gradient in self._gradients.items()
            if options.are_gradients and gradient.role == "temporary"
        }
        for gradient in moved.values():
            make_transient(rewriter, gradient)
        finished = finished_at(graph, self._gradients)
        for position, node in enumerate(graph.nodes):
            if options.by_block and block_of(node.scope) != block_of(rewriter.scope):
                self._reduce_all()
            rewriter.copy(node)
            for weight in finished.get(position, ()):
                self._fill(weight)
        self._reduce_all()
        self._copy_back()
        return replace(
            graph,
            nodes=rewriter.nodes,
            stored=(*graph.stored, *self._stored),
            outputs=rewriter.values(outputs_without(graph, moved)),
            mesh=graph.mesh | {self._axis: self._devices},
        )

    def _fill(self, weight: Value) -> None:
        gradient, options = self._gradients[weight], self._options
        dtype, elements = gradient.type.dtype, elements_of(weight)
        if options.are_gradients and gradient.role == "state":
            slot = gradient
        else:
            name, term = f"{weight.name}.bucket", BUCKETS
            if options.are_gradients:
                name, term = gradient.name, GRADIENTS
            slot = Value(name, flat(dtype, elements), "state", term=term)
            self._stored.append(slot)
            name = f"{weight.name}.to_bucket"
            source, scale = self._rewriter.values([gradient]), ops.Elementwise("mul", elements)
            self._rewriter.add(name, scale, source, [view_of(slot, name)], "aten.mul")
        self._slots[weight] = slot
        self._open.setdefault(dtype, []).append(weight)
        self._filled[dtype] = self._filled.get(dtype, 0) + slot.type.nbytes.min
        capacity = options.capacity if dtype in self._started else options.first_capacity
        if self._filled[dtype] >= capacity:
            self._reduce(dtype)

    def _reduce_all(self) -> None:
        for dtype in list(self._open):
            self._reduce(dtype)

    def _reduce(self, dtype: DType) -> None:
        weights, function = self._open.pop(dtype), self._options.reduction
        self._started.add(dtype)
        del self._filled[dtype]
        slots = [self._slots[weight] for weight in weights]
        results = [view_of(slot, f"{slot.name}.reduced") for slot in slots]
        self._reduced.update(zip(weights, results, strict=True))
        name = f"{weights[-1].name}.{function}"
        self._rewriter.exchange(name, function, self._axis, self._devices, slots, results)

    def _copy_back(self) -> None:
        """DDP waits for every bucket when the backward pass has ended."""
        rewriter = self._rewriter
        by_block: dict[str, list[Value]] = {}
        for weight in self._reduced:
            by_block.setdefault(block_of(weight.name), []).append(weight)
        for block, weights in by_block.items():
            rewriter.scope, name = block, f"{weights[0].name}.from_buckets"
            reduced = [self._reduced[weight] for weight in weights]
            if self._options.are_gradients:
                rewriter.add(name, ops.Alloc(), reduced, (), "c10d.wait")
                continue
            targets = rewriter.values(self._gradients[weight] for weight in weights)
            written = [view_of(target, f"{target.name}.mean") for target in targets]
            rewriter.add(name, ops.Move(), reduced, written, "aten.copy_", targets)
