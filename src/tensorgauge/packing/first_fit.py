"""Place buffers one at a time, each in the lowest gap among the buffers that it overlaps."""

from __future__ import annotations

from collections.abc import Iterable

from tensorgauge.packing.timeline import Timeline


def first_fit(timeline: Timeline, order: Iterable[int]) -> list[int]:
    """Offsets from placing in `order`. Time is linear in the number of overlapping pairs."""
    neighbours, sizes, alignments = timeline.neighbours, timeline.size, timeline.alignment
    offsets = [0] * len(timeline)
    tops = [0] * len(timeline)  # 0 until placed
    for index in order:
        size, alignment = sizes[index], alignments[index]
        placed = [other for other in neighbours[index] if tops[other]]
        placed.sort(key=offsets.__getitem__)
        offset = 0
        for other in placed:
            if offset + size <= offsets[other]:
                break
            if tops[other] > offset:
                offset = tops[other] + -tops[other] % alignment
        offsets[index], tops[index] = offset, offset + size
    return offsets
