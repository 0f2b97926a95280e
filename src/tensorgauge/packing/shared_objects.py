"""Shared objects: whole allocations, such as textures, that hold one buffer at a time."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence

from tensorgauge.packing.problem import Buffer, Proof, SharedObjectPlan, check_buffers
from tensorgauge.packing.timeline import Timeline, occupying
from tensorgauge.packing.validator import validate


def plan_shared_objects(
    buffers: Iterable[Buffer], *, capacity: int | None = None
) -> SharedObjectPlan:
    """A validated assignment of buffers to objects, each as large as its largest buffer."""
    problem = tuple(buffers)
    check_buffers(problem)
    objects, setters = [0] * len(problem), []
    if chosen := occupying(problem):
        timeline = Timeline.of(problem, chosen)
        setters = [problem[timeline.source[i]] for i in rank_maxima(timeline)]
        for i, o in zip(timeline.source, _sweep(timeline, [b.size for b in setters]), strict=True):
            objects[i] = o
    sizes = [0] * (max(objects, default=-1) + 1)
    for buffer, index in zip(problem, objects, strict=True):
        sizes[index] = max(sizes[index], buffer.size)
    proof = Proof("ranks", sum(b.size for b in setters), tuple(b.id for b in setters))
    plan = SharedObjectPlan(
        problem, sum(sizes), proof, "sweep", capacity, "finished", tuple(objects), tuple(sizes)
    )
    validate(plan)
    return plan


def rank_maxima(timeline: Timeline) -> list[int]:
    """For k = 1, 2, ...: the largest buffer that is ever the k-th largest of those live.

    Their sizes sum to the bound of Pisarchyk and Lee (arXiv 2001.03288). Buffers are added from
    the largest down, and one is taken whenever it deepens the deepest overlap.
    """
    leaves = 1 << timeline.sections.bit_length()
    # A tree over the steps in depth between sections: each node's sum and highest prefix sum.
    total, peak = [0] * (2 * leaves), [0] * (2 * leaves)
    result: list[int] = []
    for index in sorted(range(len(timeline)), key=timeline.size.__getitem__, reverse=True):
        left, right = leaves + timeline.first[index], leaves + timeline.end[index]
        peak[left] = total[left] = total[left] + 1
        peak[right] = total[right] = total[right] - 1
        while left > 1:
            left, right = left >> 1, right >> 1
            changed = left != right
            for node in (left, right) if changed else (left,):
                child = 2 * node
                highest = max(peak[child], total[child] + peak[child + 1])
                changed = changed or highest != peak[node]
                total[node], peak[node] = total[child] + total[child + 1], highest
            if not changed:
                break
        if peak[1] > len(result):
            result.append(index)
    return result


def _sweep(timeline: Timeline, start_sizes: Sequence[int]) -> list[int]:
    """In time order, give each buffer the tightest free object, or else grow the largest."""
    free = sorted((size, number) for number, size in enumerate(start_sizes))
    busy: list[tuple[int, int, int]] = []
    objects = [0] * len(timeline)
    first, sizes = timeline.first, timeline.size
    for index in sorted(range(len(timeline)), key=lambda i: (first[i], -sizes[i])):
        while busy and busy[0][0] <= first[index]:
            insort(free, heapq.heappop(busy)[1:])
        size, number = free.pop(min(bisect_left(free, (sizes[index], 0)), len(free) - 1))
        heapq.heappush(busy, (timeline.end[index], max(size, sizes[index]), number))
        objects[index] = number
    return objects
