"""Fill the arena from the bottom up, always in the lowest stretch of the skyline.

The idea is the best-fit heuristic of Sekiyama et al. (arXiv 1804.10001). Its time does not
depend on how many buffers overlap, so it serves where first fit would be quadratic.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Sequence

from tensorgauge.packing.timeline import Timeline

# After this many steps a look-up settles for the best buffer seen, which keeps it logarithmic.
_LOOKUP_STEPS = 64


def skyline_fit(timeline: Timeline, order: Sequence[int]) -> list[int]:
    """Offsets from giving each stretch the earliest buffer of `order` that lies within it."""
    waiting = _Waiting(timeline, order)
    skyline = _Skyline(timeline.sections)
    offsets = [0] * len(timeline)
    for _ in order:
        start, end, height = skyline.lowest()
        while (index := waiting.take_within(start, end)) is None:
            skyline.level_with_neighbour(start)
            start, end, height = skyline.lowest()
        offsets[index] = offset = height + -height % timeline.alignment[index]
        top = offset + timeline.size[index]
        skyline.lift(start, timeline.first[index], timeline.end[index], top)
    return offsets


class _Skyline:
    """Level stretches of sections, each known by its first section."""

    def __init__(self, sections: int) -> None:
        self._end = {0: sections}
        self._start = {sections: 0}  # by end
        self._height = {0: 0}
        self._heap = [(0, 0)]

    def lowest(self) -> tuple[int, int, int]:
        while True:
            height, start = self._heap[0]
            if self._height.get(start) == height:
                return start, self._end[start], height
            heapq.heappop(self._heap)

    def level_with_neighbour(self, start: int) -> None:
        end = self._end[start]
        sides = (self._start.get(start, -1), end)
        self.lift(start, start, end, min(self._height[s] for s in sides if s in self._height))

    def lift(self, stretch: int, start: int, end: int, height: int) -> None:
        """Raise sections `start` to `end - 1` of `stretch` to `height`."""
        old_end, old_height = self._end[stretch], self._height[stretch]
        if start > stretch:
            self._end[stretch], self._start[start] = start, stretch
        elif self._height.get(self._start.get(start, -1)) == height:
            del self._height[start]
            start = self._start[start]
        if end < old_end:
            self._set(end, old_end, old_height)
        elif self._height.get(end) == height:
            del self._height[end]
            end = self._end[end]
        self._set(start, end, height)

    def _set(self, start: int, end: int, height: int) -> None:
        self._end[start], self._start[end], self._height[start] = end, start, height
        heapq.heappush(self._heap, (height, start))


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
