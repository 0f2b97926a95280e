import itertools

from hypothesis import given, settings
from hypothesis import strategies as st
from support.packing_problems import scattered

from tensorgauge.packing import Buffer, plan_shared_objects

small_problems = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 3), st.integers(0, 20)), max_size=8
).map(lambda rows: [Buffer(str(i), t, t + d, size) for i, (t, d, size) in enumerate(rows)])


def clash(a, b):
    return a.size and b.size and max(a.lower, b.lower) < min(a.upper, b.upper)


def smallest_total(buffers, objects=()):
    """Brute force over every partition."""
    if not buffers:
        return sum(max(b.size for b in tenants) for tenants in objects)
    buffer, objects = buffers[0], [*objects, []]
    return min(
        smallest_total(buffers[1:], [*objects[:at], [*tenants, buffer], *objects[at + 1 : -1]])
        for at, tenants in enumerate(objects)
        if not any(clash(buffer, other) for other in tenants)
    )


@given(small_problems)
@settings(max_examples=150)
def test_search_finds_and_proves_the_optimum(buffers):
    plan = plan_shared_objects(buffers, time_limit=30)
    assert plan.optimal
    assert plan.total_bytes == smallest_total(buffers)
    assert list(plan.object_sizes) == sorted(plan.object_sizes, reverse=True)


def test_chain_that_cannot_reach_the_bound():
    # The large ends cannot share unless the small middle pair takes two more objects.
    chain = [Buffer(str(i), i, i + 2, size) for i, size in enumerate([10, 1, 1, 10])]
    default = plan_shared_objects(chain)
    assert (default.total_bytes, default.lower_bound_bytes, default.optimal) == (12, 11, False)
    assert plan_shared_objects(chain, capacity=11).fits is False
    assert plan_shared_objects(chain, capacity=12).fits is True


def test_bound_is_the_sum_of_the_largest_sizes_by_rank():
    buffers = scattered(0, 120)
    ranked = [
        sorted((b.size for b in buffers if b.lower <= time < b.upper), reverse=True)
        for time in range(120)
    ]
    expected = sum(map(max, itertools.zip_longest(*ranked, fillvalue=0)))
    assert plan_shared_objects(buffers).lower_bound_bytes == expected
