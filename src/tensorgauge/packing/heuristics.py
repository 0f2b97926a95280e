"""The fast heuristics for offsets."""

from __future__ import annotations

from collections.abc import Iterator

from tensorgauge.packing.first_fit import first_fit
from tensorgauge.packing.skyline import skyline_fit
from tensorgauge.packing.timeline import Timeline


def candidate_plans(timeline: Timeline) -> Iterator[tuple[str, list[int]]]:
    """Plans with the name of their heuristic, the most promising first."""
    size, duration = timeline.size, timeline.duration
    indices = range(len(timeline))
    by_size = sorted(indices, key=size.__getitem__, reverse=True)
    sparse = timeline.overlapping_pairs <= max(2_000_000, 48 * len(timeline))
    if sparse:
        yield "greedy by size", first_fit(timeline, by_size)
    by_duration = sorted(by_size, key=duration.__getitem__, reverse=True)
    yield "skyline by lifetime", skyline_fit(timeline, by_duration)
    by_area = sorted(indices, key=lambda i: size[i] * duration[i], reverse=True)
    yield "skyline by area", skyline_fit(timeline, by_area)
    if sparse:
        yield "greedy by area", first_fit(timeline, by_area)
    else:
        yield "skyline by size", skyline_fit(timeline, by_size)
