"""A whole training step under PyTorch: the fullest device's memory, and the slowest one's time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgauge._util.units import MIB, format_bytes
from tensorgauge.analysis.forecast import Forecast
from tensorgauge.analysis.schedule.buffers import Schedule, schedule_of
from tensorgauge.analysis.schedule.lifetimes import Policy
from tensorgauge.analysis.schedule.unrolling import Folding, Unrolling
from tensorgauge.estimate import Estimate, total_of
from tensorgauge.ir import Graph, Value
from tensorgauge.runtimes.pytorch import memory

if TYPE_CHECKING:
    from tensorgauge.runtimes.pytorch import PyTorch
    from tensorgauge.transforms.training_step import Layout

# NCCL's buffers for one communicator are outside PyTorch's allocator. They grow with the number of
# channels, which NVLink has more of than PCIe.
_COMMUNICATOR = Estimate(400 * MIB, 100 * MIB, 1000 * MIB, "public logs of NCCL; not measured here")


class StageRun:
    """One pipeline stage's step, as a graph with some of its layers, and what they stand for."""

    def __init__(self, graph: Graph, folding: Folding, policy: Policy) -> None:
        self.graph, self.folding = graph, folding
        self.folded = schedule_of(graph, policy)
        self.unrolling = Unrolling(self.folded, folding)

    @property
    def is_sized(self) -> bool:
        """Whether every input's size is given, and every tensor's has a bound."""
        if any(dimension.origin == "input" for dimension in self.graph.dimensions.values()):
            return False
        sizes = {piece.nbytes for piece in self.folded.storage}
        sizes.update(value.type.nbytes for value in self.graph.stored)
        return all(size.max is not None for size in sizes)

    @cached_property
    def schedule(self) -> Schedule:
        return self.unrolling.schedule()

    @cached_property
    def stored(self) -> list[Value]:
        return self.unrolling.stored(self.graph.stored)

    @cached_property
    def peak_bytes(self) -> int:
        """The most bytes of tensors that exist at once, with each unknown size at its least."""
        changes = [0] * (len(self.unrolling.positions) + 2)
        for piece in self.folded.storage:
            size = piece.nbytes.min
            for first, last in self.unrolling.spans(piece.lower, piece.upper - 1):
                changes[first] += size
                changes[last + 1] -= size
        kept = (v for v in self.stored if v.role != "constant" and v.base is None)
        return max(accumulate(changes)) + sum(value.type.nbytes.min for value in kept)


class Workload(NamedTuple):
    """What one micro-batch gets done, over all the devices that share it."""

    tokens: int | None
    flops: Mapping[Any, int]  # by the types of the operands
    total_tokens: int | None = None  # that the whole run is to see


def memory_forecast(runtime: PyTorch, stage: StageRun | None, layout: Layout) -> Forecast:
    """Return the forecast of a stage's memory, with NCCL's own. With no stage it is empty."""
    axes = ("data_ranks", "tensor", "pipeline", "context", "expert")
    groups = [axis for axis in axes if getattr(layout, axis) > 1]
    groups += ["expert_data"] * (1 < layout.expert < layout.data_ranks)
    room = runtime.room(len(groups) * _COMMUNICATOR.high)
    needs = memory.Needs()
    if stage is not None:
        settings = runtime.settings
        needs = memory.estimate_run(
            stage.stored,
            stage.schedule,
            runtime.target,
            settings,
            room,
            recorded=not settings["compile"],
        )
    expected, terms = dict(needs.expected), dict(needs.terms)
    if groups and runtime.target.caches and "memory_bytes" in expected:
        own = total_of(dict.fromkeys(groups, _COMMUNICATOR), _COMMUNICATOR.basis)
        terms["nccl"], rest = own, expected["memory_bytes"]
        expected["memory_bytes"] = total_of({"rest": rest, "nccl": own}, rest.basis)
    return Forecast(
        runtime=runtime.name,
        version=runtime.version,
        settings=runtime.settings,
        expected=expected,
        memory_terms=terms,
        gaps=needs.gaps,
        notes=(*runtime.target.notes, *needs.notes),
    )


def allowing_retained_inputs(forecast: Forecast, more: int) -> Forecast:
    """Widen the memory's range by the `more` bytes that older Trainers would take."""
    if more <= 0 or "memory_bytes" not in forecast.expected:
        return forecast
    expected = dict(forecast.expected)
    for name in expected.keys() & {"memory_bytes", "allocated_bytes", "reserved_bytes"}:
        share = forecast.expected[name].high / forecast.expected[name].estimate
        expected[name] = replace(expected[name], high=expected[name].high + int(more * share))
    note = (
        "Before transformers 4.53, FSDP kept frozen layers' inputs and their gradients. The range "
        f"allows for those {format_bytes(more)}; --set transformers_version=5 rules them out."
    )
    return replace(forecast, expected=expected, notes=(*forecast.notes, note))
