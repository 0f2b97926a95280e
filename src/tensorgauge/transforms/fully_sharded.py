"""FSDP and ZeRO-2: each device keeps a share of the gradients, and under FSDP of the weights.

The order of allocations is that of PyTorch's `fully_shard`. A group's weights are gathered into a
flat buffer and copied out, so for a time they exist twice; its gradients go through another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tensorgauge import sym
from tensorgauge._util.records import replace
from tensorgauge.ir import DType, Graph, Node, TensorType, Value, ops
from tensorgauge.ir.dtypes import UINT8
from tensorgauge.ir.graph import SCALES_TERM, Phase
from tensorgauge.ir.training import BUFFERS, DATA_AXIS, GRADIENTS, Peers, block_of, blocks_of
from tensorgauge.transforms.accumulation import make_transient, outputs_without
from tensorgauge.transforms.rewriting import (
    Rewriter,
    elements_of,
    flat,
    shape_of,
    tensor_type,
    view_of,
)

GATHERED = "gathered_weights"
_NOTABLE_PADDING = 0.1  # as a share of the weights
ROOT = ""  # the group of the weights that are in no other


class Sharding(NamedTuple):
    """The options of `fully_shard`."""

    shards_weights: bool = True  # False for ZeRO-2
    reshard_after_forward: bool = True  # of the groups but the root, unless `groups` says
    stored_dtype: DType | None = None  # of trained weights' shards, if wider than the computation
    reduce_dtype: DType | None = None
    accumulates: bool = False  # an earlier micro-batch has left its gradients
    # The scopes that are groups, each with whether it is freed after its forward pass. By default
    # every block is one.
    groups: Mapping[str, bool] | None = None
    replicas: int = 1  # of the whole sharded model, under hybrid sharding


def fully_shard(graph: Graph, peers: Peers, options: Sharding) -> Graph:
    """Return one device's step. `graph` must end with its backward pass."""
    return _Sharder(graph, peers, options).graph()


def shard_type(
    weight: Value, devices: int, dtype: DType | None = None, *, by_rows: bool = False
) -> TensorType:
    """Return the type of one device's share: of the rows, or along the axis that pads least."""
    shape = list(shape_of(weight) or (1,))
    padding = [-size % devices / size if isinstance(size, int) and size else 0 for size in shape]
    axis = 0 if by_rows else padding.index(min(padding))
    shape[axis] = sym.ceildiv(shape[axis], devices)
    return tensor_type(dtype or weight.type.dtype, tuple(shape))


class _Sharder:
    def __init__(self, graph: Graph, peers: Peers, options: Sharding) -> None:
        self._graph, self._peers, self._options = graph, peers, options
        self._devices = peers.devices // options.replicas
        # ZeRO cuts a flat buffer, and torchtitan cuts a few experts along their second axis.
        self._by_rows = options.shards_weights and peers.axis == DATA_AXIS
        self._gradients, self._rewriter = peers.gradients_of(graph), Rewriter()
        self._members, self._spans = self._find_groups()
        self._shards: dict[Value, Value] = {}
        self._whole: dict[Value, Value] = {}  # each weight's latest gathered copy
        self._flat: dict[str, list[Value]] = {}  # gathered, and not yet copied out
        self._is_gathered: set[str] = set()
        self._pending: list[Value] = []  # the buffer that the next exchange of its kind frees
        self._sums: list[Value] = []
        self._results: list[Value] = []

    def graph(self) -> Graph:
        graph, rewriter, options = self._graph, self._rewriter, self._options
        for gradient in self._gradients.values():
            make_transient(rewriter, gradient)
        for weight in (w for weights in self._members.values() for w in weights):
            if options.shards_weights:
                dtype = options.stored_dtype if weight in self._gradients else None
                tensor = self._share(weight, dtype)
                self._shards[weight] = Value(weight.name, tensor, "weight", term=weight.term)
        before, after = self._hooks()
        for position, node in enumerate(graph.nodes):
            for hook, group in before.get(position, ()):
                rewriter.scope, rewriter.phase = group, node.phase
                hook(group)
            rewriter.copy(node, self._inputs(node))
            for hook, group in after.get(position, ()):
                rewriter.scope = group
                hook(group)
        rewriter.scope = ROOT
        rewriter.add(
            self._name(ROOT, "reduced"), ops.Alloc(), self._results, (), "c10d.wait", self._pending
        )
        stored = (*(self._shards.get(value, value) for value in graph.stored), *self._sums)
        kept = () if options.accumulates else self._results
        return replace(
            graph,
            nodes=rewriter.nodes,
            stored=stored,
            outputs=(*rewriter.values(outputs_without(graph, self._gradients)), *kept),
            mesh=graph.mesh | {self._peers.axis: self._peers.devices},
            notes=(*graph.notes, *self._padding_notes()),
        )

    def _share(self, weight: Value, dtype: DType | None = None) -> TensorType:
        return shard_type(weight, self._devices, dtype, by_rows=self._by_rows)

    def _name(self, group: str, action: str) -> str:
        axis = "" if self._peers.axis == DATA_AXIS else f"{self._peers.axis} "
        return f"{group or 'model'}/{axis}{action}"

    def _padding_notes(self) -> list[str]:
        sizes = {w: (w.type.nbytes.min, self._share(w).nbytes.min) for w in self._shards}
        padding = {w: share * self._devices - whole for w, (whole, share) in sizes.items()}
        if sum(padding.values()) <= _NOTABLE_PADDING * sum(whole for whole, _ in sizes.values()):
            return []
        worst = max(padding, key=padding.__getitem__)
        rows, *rest = shape_of(worst) or (1,)
        cure = "--expert-parallel or --set shard_size" if len(rest) == 2 else "--set shard_size"
        return [
            f"fully_shard pads the first axis of {worst.name.rpartition('.')[2]} from {rows} to a "
            f"multiple of {self._devices} devices, which wastes memory and time; {cure} can help."
        ]

    def _find_groups(self) -> tuple[dict[str, list[Value]], dict[tuple[str, Phase], range]]:
        """Return each group's weights, and the positions of its nodes in each pass."""
        nodes, named = self._graph.nodes, self._options.groups
        weights = [v for v in self._graph.stored if v.role == "weight" and v.base is None]
        weights = [v for v in weights if v.name in self._peers.weights]
        weights = [v for v in weights if v.term != SCALES_TERM]  # not parameters, so not sharded
        around: list[tuple[str, ...]]
        if named is None:
            around = [(ROOT, block) if block else (ROOT,) for block in blocks_of(nodes)]
            owner = {weight: block_of(weight.name) for weight in weights}
        else:
            around = [_enclosing(node.scope, named) for node in nodes]
            owner = {w: _enclosing(w.name.replace(".", "/"), named)[-1] for w in weights}
        spans: dict[tuple[str, Phase], range] = {}
        for position, (node, groups) in enumerate(zip(nodes, around, strict=True)):
            for group in groups:
                first = spans.get((group, node.phase), (position,))[0]
                spans[group, node.phase] = range(first, position + 1)
        for position, node in enumerate(nodes):
            for value in node.inputs:
                group = owner.get(value.base or value, ROOT)
                if group and position not in spans.get((group, node.phase), ()):
                    owner[value.base or value] = ROOT  # it is tied to a weight outside its group
        members: dict[str, list[Value]] = {}
        for weight, group in owner.items():
            runs = (group, "forward") in spans
            needs_backward = weight in self._gradients and (group, "backward") not in spans
            members.setdefault(group if runs and not needs_backward else ROOT, []).append(weight)
        return members, spans

    def _hooks(self) -> tuple[_Hooks, _Hooks]:
        """Return what runs before and after each node. An outer group begins first, ends last."""
        before: _Hooks = {}
        after: _Hooks = {}
        for (group, phase), span in sorted(self._spans.items(), key=lambda item: len(item[0][0])):
            if group != ROOT and group not in self._members:
                continue
            is_forward = phase == "forward"
            begin = self._before_forward if is_forward else self._before_backward
            end = self._after_forward if is_forward else self._after_backward
            before.setdefault(span[0], []).append((begin, group))
            after.setdefault(span[-1], []).insert(0, (end, group))
        ends = {g: self._spans[g, "forward"][-1] for g in (*self._members, ROOT)}
        order = sorted(ends, key=lambda group: (ends[group], -len(group)))
        self._following = dict(zip(order[1:], order, strict=False))  # in the backward pass
        return before, after

    def _inputs(self, node: Node) -> list[Value]:
        """A view that the forward pass saved sees the copy that the backward pass has gathered."""
        inputs = []
        for value in node.inputs:
            current = self._rewriter.swaps.get(value, value)
            whole = value.base and self._whole.get(value.base)
            inputs.append(whole if whole is not None and current.base is not whole else current)
        return inputs

    def _before_forward(self, group: str) -> None:
        if self._gather(group):
            previous, self._pending = self._pending, self._flat[group]
            self._copy_out(group)
            self._rewriter.hold(previous)  # `wait_for_unshard` refers to it until it returns

    def _after_forward(self, group: str) -> None:
        named = self._options.groups or {}
        if named.get(group, group != ROOT and self._options.reshard_after_forward):
            self._free(group)
        if group == ROOT:
            self._rewriter.hold(self._pending)
            self._pending = []

    def _before_backward(self, group: str) -> None:
        self._gather(group)
        self._copy_out(group)
        following = self._following.get(group)
        if following is not None and (following, "backward") in self._spans:
            self._gather(following)

    def _after_backward(self, group: str) -> None:
        self._free(group)
        trained = [weight for weight in self._members.get(group, ()) if weight in self._gradients]
        if trained:
            self._rewriter.add(
                self._name(group, "wait"), ops.Alloc(), self._pending, (), "c10d.wait"
            )
            self._reduce(group, trained)

    def _gather(self, group: str) -> bool:
        weights = self._members.get(group)
        if not (weights and self._shards) or group in self._is_gathered or group in self._flat:
            return False
        if self._devices == 1:  # the weights are copied out of the shards themselves
            self._flat[group] = []
            return True
        rewriter, axis = self._rewriter, self._peers.axis
        tensors = [self._share(weight) for weight in weights]
        dtype, elements = tensors[0].dtype, sym.total(t.elements or 0 for t in tensors)
        if any(tensor.dtype != dtype for tensor in tensors):
            dtype, elements = UINT8, sym.total(tensor.nbytes.lo for tensor in tensors)
        name = self._name(group, f"all_gather ({rewriter.phase})")
        self._flat[group] = [Value(name, flat(dtype, elements * self._devices), term=BUFFERS)]
        op = ops.Collective("all_gather", self._devices, elements, dtype.bits or 0, axis=axis)
        shards = [self._shards[weight] for weight in weights]
        rewriter.add(name, op, shards, self._flat[group], "c10d.all_gather")
        return True

    def _copy_out(self, group: str) -> None:
        buffer, rewriter = self._flat.pop(group, None), self._rewriter
        if buffer is None:
            return
        for weight in self._members[group]:
            rows, *rest = self._share(weight).shape or ()
            padded = tensor_type(weight.type.dtype, (rows * self._devices, *rest))
            tensor = padded if self._by_rows else weight.type
            whole = Value(f"{weight.name} ({rewriter.phase})", tensor, term=GATHERED)
            self._whole[weight] = rewriter.swaps[weight] = whole
        wholes = [self._whole[weight] for weight in self._members[group]]
        name = self._name(group, f"copy_out ({rewriter.phase})")
        sources = buffer or [self._shards[weight] for weight in self._members[group]]
        rewriter.add(name, ops.Move(), sources, wholes, "fsdp.split_with_sizes_copy")
        self._is_gathered.add(group)

    def _free(self, group: str) -> None:
        if group in self._is_gathered:
            self._is_gathered.remove(group)
            self._rewriter.hold(self._whole[weight] for weight in self._members[group])

    def _reduce(self, group: str, weights: list[Value]) -> None:
        rewriter, options, name = self._rewriter, self._options, self._name(group, "")
        gradients = rewriter.values(self._gradients[weight] for weight in weights)
        dtype = options.reduce_dtype or gradients[0].type.dtype
        kept = [self._share(weight, options.stored_dtype) for weight in weights]
        share = sym.total(tensor.elements or 0 for tensor in kept)
        whole = Value(name + "gradients", flat(dtype, share * self._devices), term=BUFFERS)
        rewriter.add(name + "chunk_cat", ops.Move(), gradients, [whole], "fsdp.chunk_cat")
        self._pending = [whole]
        pairs = zip(weights, kept, strict=True)
        results = [Value(self._gradients[w].name, tensor, term=GRADIENTS) for w, tensor in pairs]
        bits = dtype.bits or 0
        op = ops.Collective("reduce_scatter", self._devices, elements_of(whole), bits)
        if options.accumulates:  # the new share is added on the collective's own stream
            sums = [replace(result, role="state") for result in results]
            self._sums += sums
            results = [view_of(total, f"{total.name}.sum") for total in sums]
            outputs = [*results, Value(name + "reduced", flat(dtype, share), term=BUFFERS)]
        else:
            outputs = results
        op = replace(op, axis=self._peers.axis)
        rewriter.add(name + op.function, op, [whole], outputs, "c10d.reduce_scatter")
        if options.replicas > 1:
            op = ops.Collective("all_reduce", options.replicas, share, bits, axis=REPLICA_AXIS)
            shares, results = results, [view_of(v, f"{v.name}.mean") for v in results]
            rewriter.add(name + op.function, op, shares, results, "c10d.all_reduce")
        self._results += results


REPLICA_AXIS = "replica"
_Hooks = dict[int, list[tuple[Callable[[str], None], str]]]


def _enclosing(scope: str, groups: Mapping[str, bool]) -> tuple[str, ...]:
    """Return the groups that `scope` lies in, the outermost first."""
    parts = scope.split("/")
    prefixes = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
    return (ROOT, *(prefix for prefix in prefixes if prefix and prefix in groups))
