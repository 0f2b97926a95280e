"""The fast heuristics, and how much work they get."""

from __future__ import annotations

from collections.abc import Iterator

from tensorgauge.packing.first_fit import first_fit
from tensorgauge.packing.skyline import skyline_fit
from tensorgauge.packing.timeline import Timeline


def candidate_plans(timeline: Timeline) -> Iterator[tuple[str, list[int]]]:
    """Plans with the name of their heuristic, the most promising first."""
    indices = range(len(timeline))
    size, duration = timeline.size, timeline.duration
    if timeline.overlapping_pairs <= max(2_000_000, 48 * len(timeline)):
        by_size = sorted(indices, key=lambda i: -size[i])
        yield "greedy by size", first_fit(timeline, by_size)
    by_duration = sorted(indices, key=lambda i: (-duration[i], -size[i]))
    yield "skyline by lifetime", skyline_fit(timeline, by_duration)
