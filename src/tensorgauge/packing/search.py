"""Improves a plan, and its lower bound, by asking the exact search about one size after another."""

from __future__ import annotations

import heapq
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd

from tensorgauge.packing.budget import Budget
from tensorgauge.packing.exact import ExactSearch
from tensorgauge.packing.first_fit import first_fit
from tensorgauge.packing.problem import Buffer, Proof
from tensorgauge.packing.timeline import Timeline

# Work is counted in kernel steps, so results do not depend on the speed of the machine.
# Plain Python takes about ten million a second.
DEFAULT_WORK = 6_000_000
_SLICE = 200_000
_WORK_BEFORE_COMPILING = 25_000_000
_WORK_TO_SHORTEN_A_PROOF = 5_000_000

_SECONDS_WORTH_LOADING = 2.0
_SECONDS_WORTH_COMPILING = 20.0
_MOST_CELLS = 20_000_000  # of the buffers' sections and neighbours, which the search lists


@dataclass
class Group:
    """Buffers that overlap no others, with their best plan so far."""

    timeline: Timeline
    offsets: list[int]
    height: int
    method: str


class Improver:
    """Lowers the tallest of `groups`, in place. `proof` is the best lower bound so far."""

    def __init__(
        self,
        buffers: Sequence[Buffer],
        groups: Sequence[Group],
        proof: Proof,
        capacity: int | None,
        budget: Budget,
    ) -> None:
        self.proof = proof
        self.notes: list[str] = []
        self._buffers, self._groups = buffers, groups
        self._capacity, self._budget = capacity, budget
        # Nothing can be gained from a search for a capacity below the bound.
        self._timed = budget.time_limit > 0 and (capacity is None or capacity >= proof.bytes)
        self._unreachable = proof.bytes - 1
        self._culprits: list[int] = []
        self._work = 0
        self._compiled: bool | None = None

    def run(self) -> None:
        tallest = [(-group.height, number) for number, group in enumerate(self._groups)]
        heapq.heapify(tallest)
        steps = {number: self._steps(group) for number, group in enumerate(self._groups)}
        while tallest and not self._is_settled(-tallest[0][0]) and not self._is_spent():
            number = tallest[0][1]
            group = self._groups[number]
            self._budget.report(group.height, self.proof.bytes, "searching")
            if self._compiled is None and self._timed and self._work > _WORK_BEFORE_COMPILING:
                self._compiled = self._load_compiled_kernel(group)
            if not next(steps[number], False):
                break
            heapq.heapreplace(tallest, (-group.height, number))
        if self._culprits:
            self._shorten_proof()

    @property
    def _goal(self) -> int:
        return max(self._unreachable + 1, self._capacity or 0)

    def _is_settled(self, height: int) -> bool:
        cannot_fit = self._capacity is not None and self._capacity <= self._unreachable
        return height <= self._goal or (cannot_fit and self._timed)

    def _is_spent(self) -> bool:
        return self._budget.is_spent() if self._timed else self._work >= DEFAULT_WORK

    def _steps(self, group: Group) -> Iterator[bool]:
        """Share the work between a try for the goal and tries for sizes part of the way there."""
        timeline = group.timeline
        cells = sum(timeline.end) - sum(timeline.first) + timeline.overlapping_pairs
        descent = 8 * cells + 1000 * len(timeline)  # the work of placing each buffer once
        if not self._timed and descent > DEFAULT_WORK:
            return
        if cells > _MOST_CELLS:
            self.notes.append("Too many buffers overlap for the search; heuristics only.")
            return
        unit = _offset_unit(timeline)
        patience, divisor = 10 * descent, 2
        bold, bold_size = None, -1
        while True:
            step = max(unit, (group.height - self._goal) // divisor)
            modest, modest_size, height = None, (group.height - step) // unit * unit, group.height
            spent, answer = 0, None
            while spent < patience and answer is None and group.height == height:
                if bold is None or bold_size != self._goal // unit * unit:
                    bold_size = self._goal // unit * unit
                    bold, self._work = ExactSearch(timeline, bold_size), self._work + cells
                self._advance(group, bold, bold_size, unit)
                yield True
                if modest_size > self._goal and group.height == height:
                    if modest is None:
                        modest, self._work = ExactSearch(timeline, modest_size), self._work + cells
                    answer = self._advance(group, modest, modest_size, unit)
                    yield True
                spent += self._slice
            if answer is None:
                # Ask for less and wait longer, and when no less can be asked, start over.
                divisor = 2 if step == unit else 2 * divisor
                patience += patience // 2
            elif divisor > 2:
                divisor //= 2

    @property
    def _slice(self) -> int:
        return 20 * _SLICE if self._compiled else _SLICE

    def _advance(self, group: Group, search: ExactSearch, size: int, unit: int) -> bool | None:
        timeline, before = group.timeline, search.work
        if self._compiled:
            search.use_compiled_kernel()
        fits = search.advance(self._slice)
        self._work += search.work - before
        if fits:
            # The search may leave buffers floating; dropping them can only help.
            order = sorted(range(len(timeline)), key=search.offsets.__getitem__)
            offsets = first_fit(timeline, order)
            group.offsets, group.height, group.method = offsets, timeline.height(offsets), "search"
        elif fits is not None:
            self._unreachable = size + unit - 1
            if self._timed or self._capacity is not None:
                self._set_proof([timeline.source[index] for index in search.blamed])
        return fits

    def _set_proof(self, culprits: list[int]) -> None:
        names = tuple(self._buffers[index].id for index in sorted(culprits))
        self._culprits, self.proof = culprits, Proof("search", self._unreachable + 1, names)

    def _shorten_proof(self) -> None:
        """Leave out the buffers that a short search shows to be needless."""
        limit = self._work + _WORK_TO_SHORTEN_A_PROOF
        for suspect in sorted(self._culprits, key=lambda index: self._buffers[index].size):
            if self._work > limit or self._budget.stop != "finished":
                return
            if suspect in self._culprits:
                rest = Timeline.of(self._buffers, (i for i in self._culprits if i != suspect))
                search = ExactSearch(rest, self._unreachable)
                if search.advance(_SLICE) is False:
                    self._set_proof([rest.source[index] for index in search.blamed])
                self._work += search.work + 100 * len(rest)

    def _load_compiled_kernel(self, group: Group) -> bool:
        seconds_left = self._budget.time_limit - self._budget.seconds
        if importlib.util.find_spec("numba") is None:
            self.notes.append("The search ran in plain Python; the 'plan' extra makes it faster.")
            return False
        if seconds_left < _SECONDS_WORTH_LOADING:
            return False
        self._budget.report(group.height, self.proof.bytes, "preparing the compiled search")
        try:
            from tensorgauge.packing import compiled
        except ImportError as error:
            self.notes.append(f"The search ran in plain Python, as numba did not load: {error}")
            return False
        worth_compiling = seconds_left >= _SECONDS_WORTH_COMPILING
        if compiled.load(lambda: worth_compiling and not self._budget.is_spent()):
            return True
        self.notes.append(
            "The search ran in plain Python. The first one that runs for 30 s compiles a faster "
            "kernel, which later ones reuse."
        )
        return False


def _offset_unit(timeline: Timeline) -> int:
    """A number that divides the height of every plan whose buffers cannot be dropped lower."""
    unit = gcd(*timeline.size)
    if any(unit % alignment for alignment in timeline.alignment):
        return gcd(unit, *timeline.alignment)
    return unit
