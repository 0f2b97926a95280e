import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorgauge.packing import (
    Buffer,
    InvalidPlanError,
    OffsetPlan,
    Proof,
    plan_shared_objects,
    validate,
)


def plan_of(buffers, offsets):
    total = max(b.size + offset for b, offset in zip(buffers, offsets, strict=True))
    return OffsetPlan(buffers, total, Proof("live", 0, ()), "test", None, "finished", (), offsets)


def is_accepted(plan):
    try:
        validate(plan)
    except InvalidPlanError:
        return False
    return True


@given(st.lists(st.tuples(*[st.integers(0, n) for n in (4, 3, 4, 8)]), min_size=1, max_size=6))
@settings(max_examples=300)
def test_agrees_with_marking_every_byte_at_every_time(rows):
    buffers = [Buffer(str(i), t, t + d, size) for i, (t, d, size, _) in enumerate(rows)]
    cells = [
        cell
        for t, d, size, offset in rows
        for cell in itertools.product(range(t, t + d), range(offset, offset + size))
    ]
    assert is_accepted(plan_of(buffers, [row[3] for row in rows])) == (len(cells) == len({*cells}))


@pytest.mark.parametrize("victim", [0, 511, 512, 513, 1024, 2999])
def test_finds_one_overlap_among_thousands_of_live_buffers(victim):
    crowd = [Buffer(str(i), 0, 9 if i == victim or i > 2000 else 1, 2) for i in range(3000)]
    offsets = [4 * i for i in range(3000)]
    for time in (0, 5):
        buffers = [*crowd, Buffer("late", time, 9, 2)]
        assert is_accepted(plan_of(buffers, [*offsets, 4 * victim + 2]))
        with pytest.raises(InvalidPlanError, match=f"'{victim}' and 'late' overlap"):
            validate(plan_of(buffers, [*offsets, 4 * victim + 1]))


def test_refuses_illegal_offsets_and_false_totals():
    buffers = [Buffer("a", 0, 1, 20, 8)]
    assert not is_accepted(plan_of(buffers, [4]))
    assert not is_accepted(plan_of(buffers, [-8]))
    assert not is_accepted(replace(plan_of(buffers, [8]), total_bytes=20))
    assert not is_accepted(replace(plan_of(buffers, [0]), proof=Proof("live", 21, ())))


def test_refuses_objects_that_are_shared_too_early_or_too_small():
    plan = plan_shared_objects([Buffer("a", 0, 2, 8), Buffer("b", 1, 3, 4)])
    with pytest.raises(InvalidPlanError, match="share object 0"):
        validate(replace(plan, objects=(0, 0)))
    with pytest.raises(InvalidPlanError, match="does not fit"):
        validate(replace(plan, objects=(1, 0)))
