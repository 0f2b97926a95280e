"""Offsets in one arena."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tensorgauge.packing.bounds import live_bound
from tensorgauge.packing.heuristics import candidate_plans
from tensorgauge.packing.problem import Buffer, OffsetPlan, Progress, check_buffers
from tensorgauge.packing.timeline import Timeline, occupying
from tensorgauge.packing.validator import validate


def plan_offsets(
    buffers: Iterable[Buffer],
    *,
    capacity: int | None = None,
    time_limit: float | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> OffsetPlan:
    """A validated plan from the fast heuristics."""
    problem = tuple(buffers)
    check_buffers(problem)
    proof = live_bound(problem)
    offsets, method = [0] * len(problem), "nothing to place"
    if chosen := occupying(problem):
        timeline = Timeline.of(problem, chosen)
        method, best = min(candidate_plans(timeline), key=lambda plan: timeline.height(plan[1]))
        for index, offset in zip(timeline.source, best, strict=True):
            offsets[index] = offset
    total = max((o + b.size for o, b in zip(offsets, problem, strict=True)), default=0)
    plan = OffsetPlan(problem, total, proof, method, capacity, "finished", tuple(offsets))
    validate(plan)
    return plan
