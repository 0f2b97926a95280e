"""Heuristics for shared objects. Each gives an object number for every buffer of a timeline."""

from __future__ import annotations

import heapq
import random
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence

from tensorgauge.packing.timeline import Timeline


def candidate_assignments(
    timeline: Timeline, least_sizes: Sequence[int]
) -> Iterator[tuple[str, list[int]]]:
    """`least_sizes` are the sizes of the objects that any plan needs."""
    if len(timeline) * len(least_sizes) <= max(2_000_000, 48 * len(timeline)):
        yield "greedy by size", _greedy_by_size(timeline)
    first, end = timeline.first, timeline.end
    yield "forward sweep", _sweep(first, end, timeline.size, least_sizes)
    backwards = [-section for section in end], [-section for section in first]
    yield "backward sweep", _sweep(*backwards, timeline.size, least_sizes)


def _greedy_by_size(timeline: Timeline) -> list[int]:
    """From the largest buffer down, take the object with the shortest idle time next to it."""
    never = 2 * timeline.sections
    tenancies: list[tuple[list[int], list[int]]] = []  # the sorted firsts and ends of each object
    objects = [0] * len(timeline)
    for index in sorted(range(len(timeline)), key=timeline.size.__getitem__, reverse=True):
        first, end = timeline.first[index], timeline.end[index]
        chosen, least_idle = len(tenancies), never
        for number, (firsts, ends) in enumerate(tenancies):
            at = bisect_right(firsts, first)
            idle = min(first - ends[at - 1], firsts[at] - end)
            if 0 <= idle < least_idle:
                chosen, least_idle = number, idle
        if chosen == len(tenancies):
            tenancies.append(([-never, never], [-never, never]))
        insort(tenancies[chosen][0], first)
        insort(tenancies[chosen][1], end)
        objects[index] = chosen
    return objects


def _sweep(
    first: Sequence[int], end: Sequence[int], sizes: Sequence[int], least_sizes: Sequence[int]
) -> list[int]:
    """In time order, give each buffer the tightest free object, or else grow the largest."""
    free = sorted((size, number) for number, size in enumerate(least_sizes))
    busy: list[tuple[int, int, int]] = []
    objects = [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda i: (first[i], -sizes[i])):
        while busy and busy[0][0] <= first[index]:
            insort(free, heapq.heappop(busy)[1:])
        size, number = free.pop(min(bisect_left(free, (sizes[index], 0)), len(free) - 1))
        heapq.heappush(busy, (end[index], max(size, sizes[index]), number))
        objects[index] = number
    return objects


def exchange(timeline: Timeline, tenants: list[list[int]], rng: random.Random) -> int:
    """Deal the buffers of two random objects again, never for the worse. Returns the work done.

    A run of their buffers that overlap in a chain can swap objects as a whole. Each run sends
    its largest buffer to one object where that shrinks the other, and otherwise goes either way.
    """
    first, end, size = timeline.first, timeline.end, timeline.size
    one, other = rng.sample(range(len(tenants)), 2)
    in_one = set(tenants[one])
    runs: list[tuple[list[int], list[int]]] = []
    reach = 0
    for index in sorted(tenants[one] + tenants[other]):
        if first[index] >= reach:
            runs.append(([], []))
        reach = max(reach, end[index])
        runs[-1][index in in_one].append(index)

    largest = [[max(map(size.__getitem__, side), default=0) for side in run] for run in runs]
    smaller_object = max(map(min, largest), default=0)
    tenants[one], tenants[other] = [], []
    for run, (left, right) in zip(runs, largest, strict=True):
        swap = rng.random() < 0.5 if max(left, right) <= smaller_object else right > left
        tenants[one] += run[swap]
        tenants[other] += run[not swap]
    return 10 + len(tenants[one]) + len(tenants[other])


def loosened(tenants: Sequence[Sequence[int]], rng: random.Random) -> list[list[int]]:
    """A worse plan, with a few objects split in two, from which exchanges can find new ones."""
    result = [list(group) for group in tenants if group]
    for group in rng.sample(result, min(len(result), rng.randint(1, 4))):
        rng.shuffle(group)
        result.append(group[len(group) // 2 :])
        del group[len(group) // 2 :]
    return result
