"""An exhaustive search for shared objects, by branch and bound."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from tensorgauge.packing.timeline import Timeline


class ObjectSearch:
    """Tries each buffer, largest first, in every object with room and in a new one.

    In that order only a new object costs anything, and it costs its first buffer's size.
    """

    def __init__(self, timeline: Timeline, least_sizes: Sequence[int]) -> None:
        self._order = sorted(range(len(timeline)), key=timeline.size.__getitem__, reverse=True)
        self._sizes = [timeline.size[index] for index in self._order]
        # Bit s stands for section s.
        self._spans = [(1 << timeline.end[i]) - (1 << timeline.first[i]) for i in self._order]
        self._still_needed = list(accumulate(reversed(least_sizes), initial=0))[::-1]
        self._busy: list[int] = []  # by object
        self._totals = [0]  # the cost of the first k objects
        self._choices: list[int] = []  # by depth
        self._next_object = 0
        self.exhausted = False

    def advance(self, work: int, limit: int) -> list[int] | None:
        """An assignment that takes at most `limit` bytes, if about `work` steps find one.

        `limit` must never rise between calls.
        """
        busy, totals, choices, spans = self._busy, self._totals, self._choices, self._spans
        while work > 0 and not self.exhausted:
            depth, number = len(choices), self._next_object
            work -= 1 + len(busy) // 8
            least = totals[-1] + self._still_needed[min(len(busy), len(self._still_needed) - 1)]
            if least > limit or number > len(busy):
                self._backtrack()
                continue
            if depth == len(spans):
                return [number for _, number in sorted(zip(self._order, choices, strict=True))]
            while number < len(busy) and busy[number] & spans[depth]:
                number += 1
            if number == len(busy):
                busy.append(0)
                totals.append(totals[-1] + self._sizes[depth])
            busy[number] |= spans[depth]
            choices.append(number)
            self._next_object = 0
        return None

    def _backtrack(self) -> None:
        if not self._choices:
            self.exhausted = True
            return
        number = self._choices.pop()
        self._busy[number] ^= self._spans[len(self._choices)]
        if not self._busy[number]:
            self._busy.pop()
            self._totals.pop()
        self._next_object = number + 1
