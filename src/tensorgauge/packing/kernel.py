"""The inner loop of the exact search. It runs as plain Python on lists, or compiled by numba.

Every buffer has a `floor`, the lowest offset still open to it. A decision places a buffer at
its floor, beneath all its unplaced neighbours, whose floors rise to its top. A conflict is a
section whose buffers no longer fit above their floors, and it is explained as a set of `needs`:
"no plan has each of these buffers at or above its need".

The trail is then unwound to the last placement that lifted some of those buffers to their needs.
Wherever the placed buffer goes, it causes the same conflict unless one of them fits beneath it.
That gives a rule: "if these buffers are at least this high, that one is at least that high".
Rules speak only of floors, so they hold everywhere in the search and survive restarts. A
conflict that no placement caused proves that the buffers cannot fit.

Sections and bottom-up placement follow MiniMalloc (Moffitt, ASPLOS 2023).
"""

from __future__ import annotations

from typing import NamedTuple

PAUSED, SOLVED, IMPOSSIBLE = 0, 1, 2

# Why a trail entry was made, when not by a rule.
PLACED, COVERED = -2, -1

# Positions in `State.counters`.
TRAIL, PROPAGATED, RULES, CONFLICTS, WORK, UNPLACED, NEEDY, FOCUS = range(8)

# A premise with this height stands for "too high to fit beneath the rule's conclusion".
NOT_BENEATH = 0
NONE = -1

# Decisions stay within this many sections of the last one, so they cost the same at any scale.
WINDOW = 256


class State(NamedTuple):
    capacity: int
    counters: list[int]
    # By buffer.
    first: list[int]
    end: list[int]
    size: list[int]
    alignment: list[int]
    highest: list[int]  # the highest offset that keeps it within the arena
    rank: list[int]  # of two candidates, the lower rank is tried first
    floor: list[int]
    placed: list[int]
    need: list[int]
    needy: list[int]  # the buffers that have a need, in no order
    blamed: list[int]  # 1 once it has been part of a conflict
    watchers: list[int]  # the first rule that waits for this floor to rise
    # By section.
    members_start: list[int]
    members: list[int]
    unplaced_bytes: list[int]
    lowest: list[int]  # no unplaced member has a floor below this
    at_lowest: list[int]  # how many are exactly there; 0 means that `lowest` is out of date
    trouble: list[int]  # recent conflicts
    suspect: list[int]  # 1 while it waits to be checked for overload
    # By trail entry.
    trail_buffer: list[int]
    trail_floor: list[int]  # before the change
    trail_cause: list[int]
    # By rule, and by premise.
    rule_buffer: list[int]
    rule_floor: list[int]
    rule_start: list[int]
    rule_used: list[int]  # the conflict count when it last mattered
    rule_watched: list[int]  # the height of the premise that it waits for
    rule_next: list[int]  # in the same list of watchers
    premise_buffer: list[int]
    premise_floor: list[int]


def run(s: State, conflict_limit: int, work_limit: int, by_trouble: bool, by_fit: bool) -> int:
    """Search until there is an answer, a limit is reached or an array is nearly full."""
    counters = s.counters
    while counters[CONFLICTS] < conflict_limit and counters[WORK] < work_limit and has_room(s):
        if not propagate(s):
            if not learn(s):
                return IMPOSSIBLE
        elif counters[UNPLACED] == 0:
            return SOLVED
        else:
            place(s, choose(s, by_trouble, by_fit))
    return PAUSED


def has_room(s: State) -> bool:
    count, rules = len(s.size), s.counters[RULES]
    return (
        s.counters[TRAIL] + 3 * count < len(s.trail_buffer)
        and rules + 2 < len(s.rule_start)
        and s.rule_start[rules] + count < len(s.premise_buffer)
    )


def choose(s: State, by_trouble: bool, by_fit: bool) -> int:
    """The best-ranked buffer that can go on the floor of the most constrained valley."""
    sections, focus = len(s.lowest), s.counters[FOCUS]
    section, reach = NONE, WINDOW
    while section == NONE:
        section = tightest_valley(
            s, max(0, focus - reach), min(sections, focus + reach), by_trouble
        )
        reach *= 4
    s.counters[FOCUS] = section
    best, best_score = NONE, 0
    for at in range(s.members_start[section], s.members_start[section + 1]):
        buffer = s.members[at]
        if s.floor[buffer] == s.lowest[section] and not s.placed[buffer]:
            score = s.rank[buffer] - (len(s.rank) * snugness(s, buffer) if by_fit else 0)
            if best == NONE or score < best_score:
                best, best_score = buffer, score
    return best


def snugness(s: State, buffer: int) -> int:
    """A point for each wall of the valley that it touches, and another if its top is as high."""
    floor, points = s.floor[buffer], 0
    for beside in (s.first[buffer] - 1, s.end[buffer]):
        wall = s.lowest[beside] if 0 <= beside < len(s.lowest) else s.capacity
        points += (wall > floor) + (wall == floor + s.size[buffer])
    return points


def tightest_valley(s: State, start: int, end: int, by_trouble: bool) -> int:
    """Of the sections in a level run with higher ground on both sides, the one to fill next."""
    lowest, at_lowest, unplaced_bytes = s.lowest, s.at_lowest, s.unplaced_bytes
    sections = len(lowest)
    for section in range(max(0, start - 1), min(sections, end + 1)):
        if at_lowest[section] == 0:
            find_lowest(s, section)
    s.counters[WORK] += 2 * (end - start)

    best, best_score = NONE, 0.0
    while start < end:
        height, stop = lowest[start], start + 1
        while stop < end and lowest[stop] == height:
            stop += 1
        walled = (start == 0 or lowest[start - 1] > height) and (
            stop == sections or lowest[stop] > height
        )
        if walled and unplaced_bytes[start]:
            for section in range(start, stop):
                slack = s.capacity - height - unplaced_bytes[section]
                options = at_lowest[section] + (1 if slack else 0)
                if by_trouble:
                    score = options / (s.trouble[section] + 1.0)
                else:
                    score = options + slack / (s.capacity + 1.0)
                if best == NONE or score < best_score:
                    best, best_score = section, score
        start = stop
    return best


def find_lowest(s: State, section: int) -> None:
    lowest, count = s.capacity + 1, 1
    if s.unplaced_bytes[section]:
        floor, placed, members = s.floor, s.placed, s.members
        start, end = s.members_start[section], s.members_start[section + 1]
        s.counters[WORK] += end - start
        for at in range(start, end):
            buffer = members[at]
            if floor[buffer] <= lowest and not placed[buffer]:
                count = count + 1 if floor[buffer] == lowest else 1
                lowest = floor[buffer]
    s.lowest[section], s.at_lowest[section] = lowest, count


def place(s: State, buffer: int) -> None:
    first, end, size = s.first[buffer], s.end[buffer], s.size[buffer]
    record(s, buffer, PLACED)
    s.placed[buffer] = 1
    s.counters[UNPLACED] -= 1
    for section in range(first, end):
        s.unplaced_bytes[section] -= size

    top = s.floor[buffer] + size
    last = buffer
    for at in range(s.members_start[first], s.members_start[first + 1]):
        last = s.members[at]
        if not s.placed[last] and s.floor[last] < top:
            lift(s, last, top, COVERED)
    # Buffers are sorted by first section, so the neighbours that start later come next.
    for other in range(last + 1, len(s.first)):
        if s.first[other] >= end:
            break
        if not s.placed[other] and s.floor[other] < top:
            lift(s, other, top, COVERED)


def lift(s: State, buffer: int, height: int, cause: int) -> None:
    record(s, buffer, cause)
    s.floor[buffer] = height + -height % s.alignment[buffer]


def record(s: State, buffer: int, cause: int) -> None:
    """Put on the trail that `buffer` is about to leave its floor, upwards or by being placed."""
    at, floor, lowest = s.counters[TRAIL], s.floor[buffer], s.lowest
    s.trail_buffer[at], s.trail_floor[at], s.trail_cause[at] = buffer, floor, cause
    s.counters[TRAIL] = at + 1
    s.counters[WORK] += 3 * (s.end[buffer] - s.first[buffer]) + 30  # with its check and its undoing
    for section in range(s.first[buffer], s.end[buffer]):
        if lowest[section] == floor:
            s.at_lowest[section] -= 1


def undo(s: State) -> None:
    at = s.counters[TRAIL] - 1
    s.counters[TRAIL] = at
    buffer, floor, lowest = s.trail_buffer[at], s.trail_floor[at], s.lowest
    s.floor[buffer] = floor
    if s.trail_cause[at] == PLACED:
        s.placed[buffer] = 0
        s.counters[UNPLACED] += 1
        for section in range(s.first[buffer], s.end[buffer]):
            s.unplaced_bytes[section] += s.size[buffer]
    for section in range(s.first[buffer], s.end[buffer]):
        if floor <= lowest[section]:
            s.at_lowest[section] = s.at_lowest[section] + 1 if floor == lowest[section] else 1
            lowest[section] = floor


def propagate(s: State) -> bool:
    """Apply the rules and check what has changed. False, with needs set, on a conflict."""
    counters, suspect, unplaced_bytes = s.counters, s.suspect, s.unplaced_bytes
    start, end = len(suspect), 0
    while counters[PROPAGATED] < counters[TRAIL]:
        at = counters[PROPAGATED]
        counters[PROPAGATED] = at + 1
        if s.trail_cause[at] == PLACED:
            continue
        buffer = s.trail_buffer[at]
        if s.floor[buffer] > s.highest[buffer]:
            require(s, buffer, s.highest[buffer] + 1)
            return False
        wake_rules(s, buffer, s.trail_floor[at])
        room = s.capacity - s.floor[buffer]
        for section in range(s.first[buffer], s.end[buffer]):
            if unplaced_bytes[section] > room:
                suspect[section] = 1
        start, end = min(start, s.first[buffer]), max(end, s.end[buffer])
    for section in range(start, end):
        if suspect[section]:
            suspect[section] = 0
            if overloaded(s, section):
                return False
    return True


def overloaded(s: State, section: int) -> bool:
    """Whether, for some height, the buffers that cannot start below it do not fit above it."""
    floor, placed, members, size = s.floor, s.placed, s.members, s.size
    start, end = s.members_start[section], s.members_start[section + 1]
    total = s.unplaced_bytes[section]
    while total:
        too_high, above = s.capacity - total + 1, 0
        s.counters[WORK] += end - start
        for at in range(start, end):
            buffer = members[at]
            if floor[buffer] >= too_high and not placed[buffer]:
                above += size[buffer]
        if above == total:
            for at in range(start, end):
                if floor[members[at]] >= too_high and not placed[members[at]]:
                    require(s, members[at], too_high)
            s.trouble[section] += 100
            return True
        total = above
    return False


def premise_height(s: State, premise: int, conclusion: int) -> int:
    height = s.premise_floor[premise]
    return conclusion - s.size[s.premise_buffer[premise]] if height == NOT_BENEATH else height


def wake_rules(s: State, buffer: int, old_floor: int) -> None:
    """Each rule that waited for this rise either finds another false premise or fires."""
    rule = s.watchers[buffer]
    s.watchers[buffer] = NONE
    while rule != NONE:
        following, target, height = s.rule_next[rule], s.rule_buffer[rule], s.rule_floor[rule]
        watched = buffer
        s.counters[WORK] += 3
        woken = old_floor < s.rule_watched[rule] <= s.floor[buffer]
        if woken and s.floor[target] < height and not s.placed[target]:
            for premise in range(s.rule_start[rule], s.rule_start[rule + 1]):
                s.counters[WORK] += 2
                wanted = premise_height(s, premise, height)
                if s.floor[s.premise_buffer[premise]] < wanted:
                    watched, s.rule_watched[rule] = s.premise_buffer[premise], wanted
                    break
            # The rest of the trail is kept for a placement. An unfired rule costs only time.
            if watched == buffer and s.counters[TRAIL] + len(s.size) + 1 < len(s.trail_buffer):
                s.rule_used[rule] = s.counters[CONFLICTS]
                lift(s, target, height, rule)
        s.rule_next[rule], s.watchers[watched] = s.watchers[watched], rule
        rule = following


def require(s: State, buffer: int, height: int) -> None:
    """Add to the conflict's explanation that `buffer` is at `height` or above."""
    s.blamed[buffer] = 1
    if height > s.need[buffer]:
        if s.need[buffer] == 0:
            s.needy[s.counters[NEEDY]] = buffer
            s.counters[NEEDY] += 1
        s.need[buffer] = height


def learn(s: State) -> bool:
    """Unwind to the placement behind the conflict, and apply its rule. False if there is none."""
    counters, need = s.counters, s.need
    counters[CONFLICTS] += 1
    covered = False
    while counters[TRAIL]:
        undo(s)
        at = counters[TRAIL]
        buffer, cause = s.trail_buffer[at], s.trail_cause[at]
        if cause == PLACED:
            if covered:
                counters[PROPAGATED] = at
                add_rule(s, buffer)
                return True
        elif need[buffer] > s.floor[buffer]:
            if cause == COVERED:
                covered = True
            else:
                replace_by_premises(s, buffer, cause)
    return False


def replace_by_premises(s: State, buffer: int, rule: int) -> None:
    conclusion = min(s.need[buffer], s.rule_floor[rule])
    s.need[buffer] = 0
    for at in range(s.counters[NEEDY]):
        if s.needy[at] == buffer:
            s.counters[NEEDY] -= 1
            s.needy[at] = s.needy[s.counters[NEEDY]]
            break
    s.rule_used[rule] = s.counters[CONFLICTS]
    s.counters[WORK] += 4 * (s.rule_start[rule + 1] - s.rule_start[rule])
    for premise in range(s.rule_start[rule], s.rule_start[rule + 1]):
        require(s, s.premise_buffer[premise], premise_height(s, premise, conclusion))


def add_rule(s: State, culprit: int) -> None:
    """`culprit` must leave room beneath it for one of the buffers that it lifted too high."""
    counters, need, floor = s.counters, s.need, s.floor
    conclusion, culprit_need = s.capacity + 1, 0
    for at in range(counters[NEEDY]):
        buffer = s.needy[at]
        if need[buffer] > floor[buffer]:
            conclusion = min(conclusion, floor[buffer] + s.size[buffer])
            culprit_need = max(culprit_need, need[buffer] - s.size[culprit])
    require(s, culprit, min(culprit_need, floor[culprit]))

    rule = counters[RULES]
    start = s.rule_start[rule]
    for at in range(counters[NEEDY]):
        buffer = s.needy[at]
        s.premise_buffer[start + at] = buffer
        if need[buffer] > floor[buffer]:
            s.premise_floor[start + at] = NOT_BENEATH
            need[buffer] = conclusion - s.size[buffer]
        else:
            s.premise_floor[start + at] = need[buffer]
    s.rule_start[rule + 1] = start + counters[NEEDY]
    s.rule_buffer[rule], s.rule_floor[rule] = culprit, conclusion
    s.rule_used[rule] = counters[CONFLICTS]
    counters[RULES] = rule + 1

    # Watch the premise that became true last, since it is the first to become false again.
    for at in range(counters[TRAIL] - 1, -1, -1):
        buffer = s.trail_buffer[at]
        if need[buffer] > s.trail_floor[at]:
            s.rule_watched[rule] = need[buffer]
            s.rule_next[rule], s.watchers[buffer] = s.watchers[buffer], rule
            break
    for at in range(counters[NEEDY]):
        need[s.needy[at]] = 0
    counters[WORK] += 6 * counters[NEEDY]
    counters[NEEDY] = 0
    lift(s, culprit, conclusion, rule)


def restart(s: State, placements: int, keep_since: int) -> None:
    """Take back this many placements. If that is all, forget rules unused since `keep_since`."""
    counters = s.counters
    for section in range(len(s.trouble)):
        s.trouble[section] //= 4
    unplaced = min(len(s.size), counters[UNPLACED] + placements)
    while counters[UNPLACED] < unplaced:
        undo(s)
    pending = counters[PROPAGATED] = min(counters[PROPAGATED], counters[TRAIL])
    if unplaced < len(s.size):
        return
    # What is left holds in every plan and is never explained, so it need only be checked.
    for at in range(pending, counters[TRAIL]):
        s.trail_buffer[at - pending] = s.trail_buffer[at]
        s.trail_floor[at - pending], s.trail_cause[at - pending] = s.trail_floor[at], COVERED
    counters[TRAIL], counters[PROPAGATED] = counters[TRAIL] - pending, 0
    forget_rules(s, keep_since)


def forget_rules(s: State, keep_since: int) -> None:
    """Pack the rules that are worth keeping, and have each watch a premise that is false."""
    for buffer in range(len(s.watchers)):
        s.watchers[buffer] = NONE
    kept = filled = end = 0
    for rule in range(s.counters[RULES]):
        start, end = end, s.rule_start[rule + 1]
        if s.rule_used[rule] < keep_since:
            continue
        watched, hardest = NONE, 0
        for premise in range(start, end):
            buffer = s.premise_buffer[premise]
            wanted = premise_height(s, premise, s.rule_floor[rule])
            if wanted > s.floor[buffer]:
                s.premise_buffer[filled], s.premise_floor[filled] = buffer, s.premise_floor[premise]
                filled += 1
                if wanted > hardest:
                    watched, hardest = buffer, wanted
        s.counters[WORK] += 3 * (end - start)
        if watched != NONE:
            s.rule_buffer[kept], s.rule_floor[kept] = s.rule_buffer[rule], s.rule_floor[rule]
            s.rule_used[kept], s.rule_watched[kept] = s.rule_used[rule], hardest
            s.rule_next[kept], s.watchers[watched] = s.watchers[watched], kept
            kept += 1
            s.rule_start[kept] = filled
    s.counters[RULES] = kept
