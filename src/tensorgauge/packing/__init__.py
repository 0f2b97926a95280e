"""Lifetimes and sizes in, offsets or shared objects out. Nothing here knows about models."""

from tensorgauge.packing.bounds import live_bound
from tensorgauge.packing.offsets import plan_offsets
from tensorgauge.packing.problem import Buffer, OffsetPlan, Progress, Proof, SharedObjectPlan
from tensorgauge.packing.shared_objects import plan_shared_objects
from tensorgauge.packing.validator import InvalidPlanError, validate

__all__ = [
    "Buffer",
    "InvalidPlanError",
    "OffsetPlan",
    "Progress",
    "Proof",
    "SharedObjectPlan",
    "live_bound",
    "plan_offsets",
    "plan_shared_objects",
    "validate",
]
