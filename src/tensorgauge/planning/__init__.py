"""From a graph to a memory plan."""

from tensorgauge.planning.planner import (
    MemoryPlan,
    PlanOptions,
    Reordering,
    plan_buffers,
    plan_model,
)

__all__ = ["MemoryPlan", "PlanOptions", "Reordering", "plan_buffers", "plan_model"]
