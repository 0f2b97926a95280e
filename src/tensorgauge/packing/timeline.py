"""Buffers as parallel lists over a compressed clock: the form that the solvers work on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from tensorgauge.packing.problem import Buffer


@dataclass
class Timeline:
    """Buffer i is live in sections `first[i]` to `end[i] - 1`. Sorted by `first`.

    A section is a largest set of buffers that are live together, so two buffers overlap exactly
    when they share a section.
    """

    source: list[int]  # each buffer's position in the caller's list
    first: list[int]
    end: list[int]
    size: list[int]
    alignment: list[int]
    duration: list[int]  # on the caller's clock
    sections: int

    @classmethod
    def of(cls, buffers: Sequence[Buffer], chosen: Iterable[int]) -> Timeline:
        """The timeline of `chosen`, which must have bytes and be live at some time."""
        source = sorted(chosen, key=lambda i: buffers[i].lower)
        members = [buffers[i] for i in source]
        uppers = [b.upper for b in members]
        deaths = sorted(range(len(members)), key=uppers.__getitem__, reverse=True)
        first, end = [], [0] * len(members)
        section = 0
        for buffer in members:
            if uppers[deaths[-1]] <= buffer.lower:
                section += 1
                while uppers[deaths[-1]] <= buffer.lower:
                    end[deaths.pop()] = section
            first.append(section)
        for index in deaths:
            end[index] = section + 1
        return cls(
            source,
            first,
            end,
            [b.size for b in members],
            [b.alignment for b in members],
            [b.upper - b.lower for b in members],
            section + 1,
        )

    def __len__(self) -> int:
        return len(self.source)

    def totals(self, weights: Iterable[int]) -> list[int]:
        """For each section, the sum of the weights of its buffers."""
        steps = [0] * (self.sections + 1)
        for first, end, weight in zip(self.first, self.end, weights, strict=True):
            steps[first] += weight
            steps[end] -= weight
        return list(accumulate(steps[:-1]))

    @cached_property
    def overlapping_pairs(self) -> int:
        deaths = [0] * (self.sections + 1)
        for end in self.end:
            deaths[end] += 1
        dead = list(accumulate(deaths))
        return sum(index - dead[first] for index, first in enumerate(self.first))

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """For each buffer, those it overlaps. Check `overlapping_pairs` before asking."""
        result: list[list[int]] = []
        live: list[int] = []
        end = self.end
        for index, first in enumerate(self.first):
            live = [other for other in live if end[other] > first]
            for other in live:
                result[other].append(index)
            result.append(live.copy())
            live.append(index)
        return result

    def height(self, offsets: Iterable[int]) -> int:
        return max(map(int.__add__, offsets, self.size))


def occupying(buffers: Sequence[Buffer]) -> list[int]:
    """The positions of the buffers that can get in another's way."""
    return [i for i, b in enumerate(buffers) if b.size and b.lower < b.upper]


def independent_groups(buffers: Sequence[Buffer], chosen: Iterable[int]) -> Iterator[list[int]]:
    """Split `chosen` at every time that no buffer crosses."""
    group: list[int] = []
    reach = 0
    for index in sorted(chosen, key=lambda i: buffers[i].lower):
        buffer = buffers[index]
        if group and buffer.lower >= reach:
            yield group
            group = []
        reach = max(reach, buffer.upper) if group else buffer.upper
        group.append(index)
    if group:
        yield group
