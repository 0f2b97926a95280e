"""A lower bound on time for each layer of a graph, and for the whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorgauge.cost import Cost, Work
from tensorgauge.cost.traffic import traffic
from tensorgauge.devices import Device
from tensorgauge.ir import Graph, Node, TensorType, Value, ops
from tensorgauge.quantity import Gap, Quantity, merge_gaps
from tensorgauge.sym import Dim
from tensorgauge.timing.bound import Bound, Limit, time_bound
from tensorgauge.timing.operands import Operands
from tensorgauge.timing.rates import matrix_peak, vector_peak


class LayerBound(NamedTuple):
    node: Node
    bound: Bound  # over all its runs; equal layers share one object


@dataclass(frozen=True, slots=True)
class Roofline:
    device: Device
    layers: list[LayerBound]  # parallel to Summary.layers
    ms: float  # the sum over layers: holds when each is a kernel of its own
    fused_ms: float  # holds however layers are fused: all matrix work, or each operand read once
    ms_by_limit: dict[Limit, float]
    smallest_dims: dict[str, int]  # unbound input dimensions, and the sizes they are taken at
    gaps: tuple[Gap, ...]


def analyze_roofline(cost: Cost, device: Device, dims: Mapping[str, int] | None = None) -> Roofline:
    """`dims` binds symbols for this call. Any other symbol or range counts at its least."""
    walker = _Walker(cost, device, dims or {})
    layers = list(walker.layers(cost.graph))
    counts = Counter(layer.bound for layer in layers)
    by_limit: dict[Limit, float] = {}
    for bound, count in counts.items():
        by_limit[bound.limit] = by_limit.get(bound.limit, 0.0) + bound.ms * count
    total_ms = sum(by_limit.values())
    fused_ms = max(
        sum(bound.matrix_ms * count for bound, count in counts.items()),
        time_bound(device, traffic_bytes=sum(walker.read_once.values())).ms,
    )
    used = cost.total.flops.symbols | cost.total.traffic_bytes.symbols
    smallest = {
        name: dimension.lo
        for name, dimension in cost.graph.dimensions.items()
        if dimension.origin == "input" and name in used and name not in (dims or {})
    }
    gaps = merge_gaps(
        Gap("missing-rate", key, (node.name,)) for node, bound in layers for key in bound.missing
    )
    gaps += tuple(Gap("unbound-dimension", name) for name in smallest)
    return Roofline(device, layers, total_ms, min(fused_ms, total_ms), by_limit, smallest, gaps)


class _Place(NamedTuple):
    """Where a graph runs."""

    runs: Dim = 1
    on_chip: bool = False  # inside a kernel, whose operands need not cross memory
    certain: bool = True  # not under a branch


_OUTERMOST = _Place()


class _Walker:
    def __init__(self, cost: Cost, device: Device, dims: Mapping[str, int]) -> None:
        self.read_once: dict[Value, int] = {}  # bytes of each stored value or input that are read
        self._per_node = cost.per_node
        self._device = device
        self._dims = dims
        self._operands = Operands(cost)
        self._external = {*cost.graph.stored, *cost.graph.inputs}
        self._idle = time_bound(device)
        self._bounds: dict[tuple[object, ...], Bound] = {}
        self._branches: dict[tuple[Node, _Place], Bound] = {}
        self._counts: dict[Dim, int] = {}

    def layers(self, graph: Graph, place: _Place = _OUTERMOST) -> Iterator[LayerBound]:
        for node, work in zip(graph.nodes, self._per_node[graph], strict=True):
            op = node.op
            if isinstance(op, ops.Call):
                yield from self.layers(op.body, place)
            elif isinstance(op, ops.Loop):
                yield from self._loop(op, place)
            elif isinstance(op, ops.Branch):
                yield LayerBound(node, self._branch(node, op, place))
            elif node in self._operands.free:
                yield LayerBound(node, self._idle)
            else:
                yield LayerBound(node, self._layer(node, work, place))

    def _loop(self, op: ops.Loop, place: _Place) -> Iterator[LayerBound]:
        trips = 1 if op.over == "devices" else op.trips  # devices work side by side
        inside = place._replace(on_chip=place.on_chip or op.over == "grid")
        yield from self.layers(op.body, inside._replace(runs=place.runs * trips))
        if op.condition:
            yield from self.layers(op.condition, inside._replace(runs=place.runs * (trips + 1)))

    def _branch(self, node: Node, op: ops.Branch, place: _Place) -> Bound:
        """Its quickest option, taken as one fused kernel."""
        if (node, place) not in self._branches:
            inside = place._replace(certain=False)
            options = (_sum([b for _, b in self.layers(body, inside)]) for body in op.options)
            self._branches[node, place] = min(options, key=lambda b: b.ms, default=self._idle)
        return self._branches[node, place]

    def _layer(self, node: Node, work: Work, place: _Place) -> Bound:
        values = list(dict.fromkeys(node.inputs))
        inputs = [self._operands.moved_as(value) for value in values]
        outputs = [self._operands.moved_as(value) for value in node.outputs]
        runs = self._least(place.runs)
        if place.certain and runs and not place.on_chip:
            self._note_reads(node.op, values, inputs)
        key = (work, runs, place.on_chip, *map(id, inputs), *map(id, outputs))
        if key not in self._bounds:
            moved = 0 if place.on_chip else self._least(traffic(node.op, inputs, outputs).lo)
            factors = _factors(values)
            floats = [t.dtype for t in (v.type for v in (*values, *node.outputs)) if _is_float(t)]
            self._bounds[key] = time_bound(
                self._device,
                macs=runs * self._unmasked(node.op, self._least(work.macs.lo)),
                matrix=matrix_peak(
                    self._device,
                    *(self._operands.moved_as(value).dtype for value in factors),
                    written_as=[value.type.dtype for value in factors],
                ),
                vector_flops=runs * self._unmasked(node.op, self._least(work.other_flops.lo)),
                vector=vector_peak(self._device, *floats),
                traffic_bytes=runs * moved,
                partial=work.flops.hi is None or work.traffic_bytes.hi is None,
            )
        return self._bounds[key]

    def _note_reads(self, op: ops.Op, values: list[Value], types: list[TensorType]) -> None:
        main = ops.main_part(op)
        if isinstance(main, ops.Alloc | ops.Opaque | ops.View):
            return
        if isinstance(main, ops.Move) and main.pattern != "copy":
            return
        for value, tensor in zip(values, types, strict=True):
            source = self._operands.source(value)
            if source in self._external:
                size = min(self._least(tensor.nbytes.lo), self._least(source.type.nbytes.lo))
                self.read_once[source] = max(self.read_once.get(source, 0), size)

    def _unmasked(self, op: ops.Op, count: int) -> int:
        """An attention kernel may skip the scores that a causal mask hides."""
        if not isinstance(op, ops.Attention):
            return count
        queries, keys = self._least(op.queries), self._least(op.keys)
        if not 0 < queries <= keys:
            return count
        return count * (2 * keys - queries + 1) // (2 * keys)

    def _least(self, count: Dim) -> int:
        if isinstance(count, int):
            return count
        if count not in self._counts:
            self._counts[count] = Quantity.exact(count).min_at(self._dims)
        return self._counts[count]


def _factors(inputs: Sequence[Value]) -> list[Value]:
    """The operands of a matrix product, as opposed to its scales, zero points and masks."""
    matrices = [v for v in inputs if v.type.shape is None or len(v.type.shape) >= 2]
    if len(matrices) < 2:
        others = (v for v in inputs if v not in matrices and v.type.shape != ())
        matrices += sorted(others, key=lambda value: -value.type.nbytes.min)
    return matrices[:2]


def _is_float(tensor: TensorType) -> bool:
    return tensor.dtype.kind in ("float", "complex")


def _sum(bounds: Iterable[Bound]) -> Bound:
    parts = list(bounds)
    slowest = max(parts, key=lambda bound: bound.compute_ms, default=None)
    return Bound(
        sum(bound.matrix_flops for bound in parts),
        sum(bound.vector_flops for bound in parts),
        sum(bound.traffic_bytes for bound in parts),
        sum(bound.matrix_ms for bound in parts),
        sum(bound.vector_ms for bound in parts),
        sum(bound.memory_ms for bound in parts),
        slowest.peak if slowest else None,
        tuple(dict.fromkeys(key for bound in parts for key in bound.missing)),
        any(bound.partial for bound in parts),
    )
