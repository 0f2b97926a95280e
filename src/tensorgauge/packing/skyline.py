"""Fill the arena from the bottom up, one valley of the skyline at a time.

The idea is the best-fit heuristic of Sekiyama et al. (arXiv 1804.10001). Its time does not
depend on how many buffers overlap, so it serves where first fit would be quadratic.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from tensorgauge.packing.timeline import Timeline

# After this many steps a look-up settles for the best buffer seen, which keeps it logarithmic.
_LOOKUP_STEPS = 64


def skyline_fit(timeline: Timeline, order: Sequence[int]) -> list[int]:
    """Offsets from giving each valley the earliest buffer of `order` that lies within it."""
    waiting = _Waiting(timeline, order)
    offsets = [0] * len(timeline)
    # The skyline as level stretches (start, end, height), in two stacks whose tops meet at the
    # stretch in hand. Heights fall along `left`, so the first rise on the right marks a valley.
    left: list[tuple[int, int, int]] = []
    right = [(0, timeline.sections, 0)]
    unplaced = len(timeline)
    while unplaced:
        start, end, height = right.pop()
        if left and left[-1][2] <= height:
            right.append((start, end, height))
            start, end, height = left.pop()
        while right and right[-1][2] == height:
            end = right.pop()[1]
        if right and right[-1][2] < height:
            left.append((start, end, height))
        elif (index := waiting.take_within(start, end)) is None:
            right.append((start, end, min(side[-1][2] for side in (left, right) if side)))
        else:
            offsets[index] = offset = height + -height % timeline.alignment[index]
            unplaced -= 1
            born, dies = timeline.first[index], timeline.end[index]
            if dies < end:
                right.append((dies, end, height))
            right.append((born, dies, offset + timeline.size[index]))
            if start < born:
                right.append((start, born, height))
    return offsets


class _Waiting:
    """Unplaced buffers in a tree by first section. A node holds its best rank and earliest end."""

    def __init__(self, timeline: Timeline, order: Sequence[int]) -> None:
        self._timeline, self._order = timeline, order
        count = len(order)
        self._rank = rank = [count] * (2 * count)
        self._end = end = [0] * count + timeline.end
        for position, index in enumerate(order):
            rank[count + index] = position
        for node in range(count - 1, 0, -1):
            rank[node] = min(rank[2 * node], rank[2 * node + 1])
            end[node] = min(end[2 * node], end[2 * node + 1])

    def take_within(self, start: int, end: int) -> int | None:
        order, ranks, ends = self._order, self._rank, self._end
        count = len(order)
        left = count + bisect_left(self._timeline.first, start)
        right = count + bisect_left(self._timeline.first, end)
        nodes = []
        while left < right:
            if left & 1:
                nodes.append(left)
            if right & 1:
                nodes.append(right - 1)
            left, right = (left + 1) >> 1, right >> 1

        best, steps = count, 0
        while nodes and (steps < _LOOKUP_STEPS or best == count):
            node = nodes.pop()
            if ranks[node] >= best or ends[node] > end:
                continue
            steps += 1
            if ends[count + order[ranks[node]]] <= end:
                best = ranks[node]
            else:
                nodes += (2 * node + 1, 2 * node)
        if best == count:
            return None
        self._remove(order[best])
        return order[best]

    def _remove(self, index: int) -> None:
        ranks, ends = self._rank, self._end
        node = len(self._order) + index
        rank, end = len(self._order), self._timeline.sections + 1
        while node and (ranks[node] != rank or ends[node] != end):
            ranks[node], ends[node] = rank, end
            if ranks[node ^ 1] < rank:
                rank = ranks[node ^ 1]
            if ends[node ^ 1] < end:
                end = ends[node ^ 1]
            node >>= 1
