"""Checks a plan against the definition of the problem. Shares no logic with the solvers."""

from __future__ import annotations

from bisect import bisect_left, insort
from itertools import pairwise

from tensorgauge.packing.problem import Buffer, OffsetPlan, SharedObjectPlan


class InvalidPlanError(Exception):
    """A plan breaks the rules. From one of our own planners, that is a fault in tensorgauge."""


def validate(plan: OffsetPlan | SharedObjectPlan) -> None:
    """Raise `InvalidPlanError` unless `plan` is sound and its total is the true one."""
    total = _check_offsets(plan) if isinstance(plan, OffsetPlan) else _check_objects(plan)
    if total != plan.total_bytes:
        raise InvalidPlanError(f"the plan takes {total} bytes but states {plan.total_bytes}")
    if total < plan.lower_bound_bytes:
        raise InvalidPlanError(f"the plan is smaller than its bound of {plan.lower_bound_bytes}")


def _check_offsets(plan: OffsetPlan) -> int:
    buffers, offsets = plan.buffers, plan.offsets
    if len(offsets) != len(buffers):
        raise InvalidPlanError(f"{len(offsets)} offsets for {len(buffers)} buffers")
    for buffer, offset in zip(buffers, offsets, strict=True):
        if offset < 0 or offset % buffer.alignment:
            raise InvalidPlanError(f"buffer {buffer.id!r} has the illegal offset {offset}")

    occupying = [i for i, b in enumerate(buffers) if b.size and b.lower < b.upper]
    deaths = sorted(occupying, key=lambda i: buffers[i].upper, reverse=True)
    starts = _SortedSet()
    owner: dict[int, Buffer] = {}
    for index in sorted(occupying, key=lambda i: buffers[i].lower):
        buffer, offset = buffers[index], offsets[index]
        while buffers[deaths[-1]].upper <= buffer.lower:
            starts.remove(offsets[deaths.pop()])
        # Live buffers are disjoint, so only the last one that starts before our end can reach us.
        other = starts.last_below(offset + buffer.size)
        if other is not None and other + owner[other].size > offset:
            raise InvalidPlanError(
                f"buffers {owner[other].id!r} and {buffer.id!r} overlap at time {buffer.lower}"
            )
        starts.add(offset)
        owner[offset] = buffer
    return max((offset + b.size for b, offset in zip(buffers, offsets, strict=True)), default=0)


def _check_objects(plan: SharedObjectPlan) -> int:
    if len(plan.objects) != len(plan.buffers):
        raise InvalidPlanError(f"{len(plan.objects)} objects for {len(plan.buffers)} buffers")
    tenants: list[list[Buffer]] = [[] for _ in plan.object_sizes]
    for buffer, index in zip(plan.buffers, plan.objects, strict=True):
        if not 0 <= index < len(tenants) or buffer.size > plan.object_sizes[index]:
            raise InvalidPlanError(f"buffer {buffer.id!r} does not fit in object {index}")
        if buffer.size and buffer.lower < buffer.upper:
            tenants[index].append(buffer)
    for index, group in enumerate(tenants):
        for first, second in pairwise(sorted(group, key=lambda b: b.lower)):
            if second.lower < first.upper:
                raise InvalidPlanError(
                    f"buffers {first.id!r} and {second.id!r} share object {index} "
                    f"at time {second.lower}"
                )
    return sum(plan.object_sizes)


class _SortedSet:
    """Integers in short sorted runs, so that an update does not move every element."""

    _LONGEST_RUN = 1024

    def __init__(self) -> None:
        self._runs: list[list[int]] = [[]]
        self._fences: list[int] = []  # run i holds the values above fence i - 1, up to fence i

    def add(self, value: int) -> None:
        at = bisect_left(self._fences, value)
        run = self._runs[at]
        insort(run, value)
        if len(run) > self._LONGEST_RUN:
            half = len(run) // 2
            self._runs[at : at + 1] = run[:half], run[half:]
            self._fences.insert(at, run[half - 1])

    def remove(self, value: int) -> None:
        at = bisect_left(self._fences, value)
        run = self._runs[at]
        del run[bisect_left(run, value)]
        if not run and self._fences:
            del self._runs[at]
            del self._fences[min(at, len(self._fences) - 1)]

    def last_below(self, value: int) -> int | None:
        at = bisect_left(self._fences, value)
        position = bisect_left(self._runs[at], value)
        if position:
            return self._runs[at][position - 1]
        return self._runs[at - 1][-1] if at else None
