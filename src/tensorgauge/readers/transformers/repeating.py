"""The graph of a deep model's training step, from a trace that ran one layer of each kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from tensorgauge._util.records import replace
from tensorgauge.ir import Graph, Node, Value, bind
from tensorgauge.ir.graph import Phase
from tensorgauge.ir.training import block_of, blocks_of, storage_of

_PHASES: tuple[Phase, ...] = ("forward", "backward")


class NotAChainError(Exception):
    """A layer reads more than its neighbour's result, so it cannot stand for another."""


class Repeater:
    """`trace` has the first layer of each of `kinds`, in the list whose scope is `stack`."""

    def __init__(self, trace: Graph, stack: str, kinds: tuple[int, ...]) -> None:
        self._trace, self._stack, self._kinds = trace, stack, kinds
        self._at = lru_cache(maxsize=64)(self._parts_at)
        self._at(()).check()

    def build(self, dims: Mapping[str, int], layers: Sequence[int]) -> Graph:
        """Return the step at these sizes with only these layers, of which the first is layer 0."""
        templates = {layer: self._kinds.index(self._kinds[layer]) for layer in layers}
        return _Copier(self._at(tuple(sorted(dims.items()))), templates).graph()

    def _parts_at(self, dims: tuple[tuple[str, int], ...]) -> _Parts:
        return _Parts(bind(self._trace, dict(dims)), self._stack)


class _Parts:
    """A trace, cut where its layers begin and end."""

    def __init__(self, graph: Graph, stack: str) -> None:
        self.graph, self.stack = graph, stack
        layers = [self._layer(block) for block in blocks_of(graph.nodes)]
        pairs = zip(graph.nodes, layers, strict=True)
        self.runs = [
            (layer, phase, [node for node, _ in members])
            for (layer, phase), members in groupby(pairs, lambda pair: (pair[1], pair[0].phase))
        ]
        self.nodes = {(layer, phase): nodes for layer, phase, nodes in self.runs}
        self.traced = sorted({layer for layer in layers if layer is not None})
        self.owner = {value: self._layer(block_of(value.name)) for value in graph.stored}
        self.made_in: dict[Value, Phase] = {}
        # The values that each part hands on in each pass, and who reads it. None is the rest.
        self.results: dict[tuple[int | None, Phase], list[Value]] = {}
        self.readers: dict[Value, set[int | None]] = {}
        for layer, phase, nodes in self.runs:
            for node in nodes:
                for value in node.inputs:
                    if value in self.made_in and self.owner[value] != layer:
                        self.readers.setdefault(value, set()).add(layer)
                for value in node.outputs:
                    self.owner[value], self.made_in[value] = layer, phase
        self.selections = self._selections()
        for value, phase in self.made_in.items():
            layer = self.owner[value]
            is_result = value in self.readers and value is not self.selections.get(layer)
            if is_result and (layer is not None or phase == "backward"):
                self.results.setdefault((layer, phase), []).append(value)

    def _selections(self) -> dict[int | None, Value]:
        """Return the indices that a layer leaves for those after it, until one makes new ones."""
        made = {
            (layer, node.scope.removeprefix(f"{self.stack}/{layer}"), node.native, it.type): it
            for layer in self.traced
            for node in self.nodes.get((layer, "forward"), ())
            for it in node.outputs
            if it.type.dtype.kind == "int"
        }
        # A layer that has no reader in the trace makes its own in the same place.
        shared = next((key[1:] for key, value in made.items() if value in self.readers), None)
        return {key[0]: value for key, value in made.items() if key[1:] == shared}

    def _layer(self, block: str) -> int | None:
        stack, _, number = block.rpartition("/")
        return int(number) if block and stack == self.stack else None

    def check(self) -> None:
        forward = [(layer, "forward") for layer in self.traced]
        backward = [(layer, "backward") for layer in reversed(self.traced)]
        order = [(layer, phase) for layer, phase, _ in self.runs if layer is not None]
        if not self.traced or order != forward + backward:
            raise NotAChainError
        chains: list[list[int | None]] = [[*self.traced], [None, *self.traced[::-1]]]
        for phase, chain in zip(_PHASES, chains, strict=True):
            sizes = set()
            for layer, following in zip(chain, [*chain[1:], None], strict=True):
                results = self.results.get((layer, phase), [])
                if any(self.readers[value] != {following} for value in results):
                    raise NotAChainError
                if (layer, phase) != (0, "backward"):  # the embedding may need no gradient
                    sizes.add(tuple(value.type.nbytes for value in results))
            if len(sizes) > 1:
                raise NotAChainError


class _Copier:
    def __init__(self, parts: _Parts, templates: dict[int, int]) -> None:
        self._parts, self._templates = parts, templates
        self._copies: dict[int, dict[Value, Value]] = {layer: {} for layer in templates}
        self._layers = sorted(templates)
        self._nodes: list[Node] = []
        self._shared: dict[Value, Value] = {}  # for values outside the layers that view theirs

    def graph(self) -> Graph:
        parts = self._parts
        stored = [value for value in parts.graph.stored if parts.owner[value] is None]
        for layer in self._layers:
            own = (v for v in parts.graph.stored if parts.owner[v] == self._templates[layer])
            stored += [self._define(value, layer) for value in own]
        done: set[Phase] = set()
        for owner, phase, nodes in parts.runs:
            if owner is None:
                if phase in done:
                    self._connect(None, phase)
                self._copy(nodes, None)
            elif phase not in done:
                done.add(phase)
                for layer in self._layers if phase == "forward" else reversed(self._layers):
                    self._connect(layer, phase)
                    self._copy(parts.nodes[self._templates[layer], phase], layer)
        outputs = tuple(copy for value in parts.graph.outputs for copy in self._every(value))
        return replace(parts.graph, nodes=self._nodes, stored=tuple(stored), outputs=outputs)

    def _copy(self, nodes: list[Node], layer: int | None) -> None:
        for node in nodes:
            inputs = tuple([self._find(value, layer) for value in node.inputs])
            outputs = tuple([self._define(value, layer) for value in node.outputs])
            holds = tuple([copy for value in node.holds for copy in self._held(value, layer)])
            name, scope = node.name, node.scope
            if layer is not None:
                name = self._renamed(name, layer)
                is_inside = block_of(scope).startswith(self._parts.stack)
                scope = self._renamed(scope, layer) if is_inside else f"{self._parts.stack}/{layer}"
            self._nodes.append(
                Node(name, node.op, inputs, outputs, node.native, scope, None, node.details, holds)
            )
            self._nodes[-1].phase = node.phase

    def _define(self, value: Value, layer: int | None) -> Value:
        base = value.base and storage_of(self._find(value.base, layer))
        name = value.name if layer is None else self._renamed(value.name, layer)
        copy = Value(name, value.type, value.role, base, value.term, value.placements)
        self._map_of(layer)[value] = copy
        return copy

    def _map_of(self, layer: int | None) -> dict[Value, Value]:
        return self._shared if layer is None else self._copies[layer]

    def _connect(self, layer: int | None, phase: Phase) -> None:
        """Let `layer` read its neighbour's results, where the trace read another layer's."""
        results, step = self._parts.results, 1 if phase == "forward" else -1
        chain, traced = ([None, *layers[::step]] for layers in (self._layers, self._parts.traced))
        giver = chain[chain.index(layer) - 1]
        template, its_template = (n if n is None else self._templates[n] for n in (layer, giver))
        wanted = results.get((traced[traced.index(template) - 1], phase), ())
        own, theirs = self._map_of(layer), self._map_of(giver)
        for value, result in zip(wanted, results.get((its_template, phase), ()), strict=True):
            own[value] = theirs[result]
            own[storage_of(value)] = storage_of(theirs[result])  # gradients are summed in place
            if phase == "forward" and storage_of(value).term:  # it is the reader that saves it
                own[storage_of(value)].term = storage_of(value).term
        if phase == "forward":
            self._share_selection(layer)

    def _share_selection(self, layer: int | None) -> None:
        """Let `layer` read the latest selection, in place of any other layer's in the trace."""
        selections, own = self._parts.selections, self._map_of(layer)
        earlier = (n for n in reversed(self._layers) if layer is None or n < layer)
        giver = next((n for n in earlier if self._templates[n] in selections), None)
        if giver is not None:
            latest = self._copies[giver][selections[self._templates[giver]]]
            for value in selections.values():
                own[storage_of(value)], own[value] = storage_of(latest), latest

    def _find(self, value: Value, layer: int | None) -> Value:
        return self._map_of(layer).get(value) or self._shared.get(value, value)

    def _held(self, value: Value, layer: int | None) -> list[Value]:
        if value in self._map_of(layer) or self._parts.owner.get(value) is None:
            return [self._find(value, layer)]
        return self._every(value) if layer is None else []

    def _every(self, value: Value) -> list[Value]:
        if self._parts.owner.get(value) is None:
            return [self._shared.get(value, value)]
        return [copies[value] for copies in self._copies.values() if value in copies]

    def _renamed(self, name: str, layer: int) -> str:
        template = self._templates[layer]
        if template == layer:
            return name
        for separator in "/.":
            stack = self._parts.stack.replace("/", separator) + separator
            if name.startswith(f"{stack}{template}"):
                return f"{stack}{layer}{name.removeprefix(f'{stack}{template}')}"
        return f"{name}@{layer}"
