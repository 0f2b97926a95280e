import itertools
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.packing_problems import inference, scattered, tiling, training

from tensorgauge.errors import InputError, UsageError
from tensorgauge.packing import Buffer, plan_offsets, search
from tensorgauge.packing.exact import ExactSearch
from tensorgauge.packing.heuristics import candidate_plans
from tensorgauge.packing.timeline import Timeline

# At most 9 bytes are ever live, yet no plan is that small.
AWKWARD = [
    Buffer("a", 0, 1, 5),
    Buffer("b", 0, 3, 4),
    Buffer("c", 2, 4, 2),
    Buffer("d", 3, 5, 2),
    Buffer("e", 2, 5, 3),
    Buffer("f", 4, 7, 4),
    Buffer("g", 5, 10, 5),
]


def overlap(a, b):
    return max(a.lower, b.lower) < min(a.upper, b.upper)


def smallest_arena(buffers):
    """Brute force. Every plan can be had by dropping the buffers in some order."""
    heights = []
    for order in itertools.permutations(buffers):
        tops = []
        for buffer in order:
            beneath = [top for other, top in tops if buffer.size and overlap(buffer, other)]
            floor = max(beneath, default=0)
            tops.append((buffer, floor + -floor % buffer.alignment + buffer.size))
        heights.append(max((top for _, top in tops), default=0))
    return min(heights)


def assert_disjoint(buffers, offsets):
    for (a, x), (b, y) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
        assert not overlap(a, b) or max(x, y) >= min(x + a.size, y + b.size)


small_problems = st.lists(
    st.tuples(
        st.integers(-2, 4), st.integers(0, 4), st.integers(0, 9), st.sampled_from([1, 1, 3, 4, 8])
    ),
    max_size=6,
).map(lambda rows: [Buffer(str(i), t, t + d, *rest) for i, (t, d, *rest) in enumerate(rows)])


@given(small_problems)
@settings(max_examples=200)
def test_search_finds_and_proves_the_optimum(buffers):
    plan = plan_offsets(buffers, time_limit=30)
    assert_disjoint(buffers, plan.offsets)
    assert plan.optimal
    assert plan.arena_bytes == smallest_arena(buffers)
    named = [b for b in buffers if b.id in plan.proof.buffers]
    assert smallest_arena(named) == plan.arena_bytes


@given(small_problems, st.integers(0, 30))
def test_capacity_verdict_matches_brute_force(buffers, capacity):
    assert plan_offsets(buffers, capacity=capacity).fits == (smallest_arena(buffers) <= capacity)


def test_proof_of_not_fitting_names_only_the_buffers_at_fault():
    bystanders = [Buffer(f"x{i}", 7 + i, 9 + i, 1) for i in range(20)]
    plan = plan_offsets(AWKWARD + bystanders, capacity=9)
    assert smallest_arena(AWKWARD) == 11
    assert (plan.fits, plan.proof.kind, plan.lower_bound_bytes) == (False, "search", 10)
    assert plan.proof.buffers == tuple("abcdefg")


def test_default_plan_claims_only_the_live_bound():
    plan = plan_offsets(AWKWARD)
    assert (plan.arena_bytes, plan.lower_bound_bytes, plan.optimal) == (11, 9, False)


def test_capacity_below_the_live_bytes_is_refused_at_once():
    plan = plan_offsets(AWKWARD[:3], capacity=8)
    assert (plan.fits, plan.proof.buffers, plan.proof.time) == (False, ("a", "b"), 0)


def test_bound_counts_the_padding_of_all_but_the_topmost_buffer():
    plan = plan_offsets([Buffer(str(size), 0, 1, size, 64) for size in (1, 70, 100)])
    assert plan.lower_bound_bytes == plan.arena_bytes == 128 + 128 + 1


def test_sizes_past_64_bits():
    plan = plan_offsets([b._replace(size=b.size << 70) for b in AWKWARD], time_limit=30)
    assert plan.optimal and plan.arena_bytes == 11 << 70


@pytest.mark.parametrize("make", [inference, training, scattered, tiling])
def test_every_heuristic_gives_a_sound_plan(make):
    buffers = [b._replace(alignment=1 + i % 5) for i, b in enumerate(make(1, 150))]
    timeline = Timeline.of(buffers, range(len(buffers)))
    ordered = [buffers[index] for index in timeline.source]
    for _, offsets in candidate_plans(timeline):
        assert_disjoint(ordered, offsets)
        assert not any(o % b.alignment for b, o in zip(ordered, offsets, strict=True))


@pytest.mark.parametrize("seed", range(6))
def test_cut_square_is_put_together_again(seed):
    assert plan_offsets(tiling(seed, 150), capacity=1024).arena_bytes == 1024


def test_long_chain_of_tight_parts():
    parts = [
        Buffer(f"{part}.{b.id}", b.lower + 1024 * part, b.upper + 1024 * part, b.size)
        for part in range(12)
        for b in tiling(part, 80)
    ]
    links = [Buffer(f"link{part}", 1024 * part + 9, 1024 * part + 1033, 1) for part in range(11)]
    assert plan_offsets(parts + links, capacity=1025).arena_bytes == 1025


def test_compiled_kernel_takes_the_same_steps_as_plain_python():
    pytest.importorskip("numba")
    buffers = tiling(3, 250, dropped=0.03)
    timeline = Timeline.of(buffers, range(len(buffers)))
    plain, compiled = ExactSearch(timeline, 1024), ExactSearch(timeline, 1024)
    for each in (plain, compiled):
        assert each.advance(50_000) is None
    compiled.use_compiled_kernel()
    assert plain.advance(10**8) and compiled.advance(10**8)
    assert (plain.offsets, plain.work) == (compiled.offsets, compiled.work)


def hard_problem():
    buffers = scattered(0, 400)
    return [b._replace(alignment=(1, 4096, 3000)[i % 3]) for i, b in enumerate(buffers)]


def test_time_limit_leaves_the_verdict_open_and_says_that_numba_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(search, "_WORK_BEFORE_COMPILING", 0)
    buffers = hard_problem()
    bound = plan_offsets(buffers, capacity=10**9).lower_bound_bytes
    plan = plan_offsets(buffers, capacity=bound + 50_000, time_limit=1)
    assert (plan.stop, plan.fits, plan.optimal) == ("time-limit", None, False)
    assert "'plan' extra" in plan.notes[0]


def test_ctrl_c_keeps_the_best_plan():
    seen = []

    def press_ctrl_c(progress):
        seen.append(progress)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        plan = plan_offsets(hard_problem(), time_limit=600, on_progress=press_ctrl_c)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert plan.stop == "interrupted"
    assert plan.arena_bytes <= seen[0].best_bytes
    assert_disjoint(plan.buffers, plan.offsets)


def test_default_plan_imports_no_numpy():
    code = (
        "import sys; from tensorgauge.packing import *;"
        f"plan_offsets({AWKWARD}); assert not {{'numpy', 'numba'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        (Buffer("a", 0, 1, 1), "listed twice"),
        (Buffer("b", 0, 1, -1), "negative size"),
        (Buffer("b", 2, 1, 1), "inverted lifetime"),
        (Buffer("b", 0, 1, 1, 0), "alignment"),
    ],
)
def test_impossible_buffers_are_refused(buffer, message):
    with pytest.raises(InputError, match=message):
        plan_offsets([Buffer("a", 0, 1, 1), buffer])


@pytest.mark.parametrize("limit", [-1, float("nan")])
def test_senseless_time_limit_is_refused(limit):
    with pytest.raises(UsageError, match="time limit"):
        plan_offsets([], time_limit=limit)
