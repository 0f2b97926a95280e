"""Closed forms against the operations that plain versions of the algorithms really do."""

from bisect import bisect_left
from collections import Counter

import pytest

from tensorgauge import sym
from tensorgauge.analysis.cost import arithmetic
from tensorgauge.analysis.cost.routines import ROUTINES
from tensorgauge.ir.ops import Routine


class Counted:
    """Stands for every number of a computation, and counts what is done to them."""

    def __init__(self):
        self.done = Counter()

    def _flop(self, other=None):
        self.done["flops"] += 1
        return self

    __add__ = __sub__ = __mul__ = __truediv__ = __rtruediv__ = _flop

    def root(self):
        self.done["roots"] += 1
        return self


def lu(x, m, n):
    for step in range(min(m, n)):
        for _row in range(step + 1, m):
            factor = x / x
            for _column in range(step + 1, n):
                x = x - factor * x


def substitution(x, m, n, unit=False):
    for _side in range(n):
        for row in range(m):
            for _known in range(row):
                x = x - x * x
            x = x if unit else x / x


def solve(x, m, n):
    lu(x, m, m)
    substitution(x, m, n, unit=True)
    substitution(x, m, n)


def det(x, m, n):
    lu(x, m, m)
    for _ in range(m - 1):
        x = x * x


def cholesky(x, m, n):
    for row in range(m):
        for column in range(row + 1):
            for _ in range(column):
                x = x - x * x
            x = x.root() if row == column else x / x


def cholesky_update(x, m, n):
    for row in range(m):
        norm = (x * x + x * x).root()
        cos, sin = x / norm, x / norm
        for _column in range(row + 1, m):
            x, _ = cos * x + sin * x, cos * x - sin * x


def thomas(x, m, n):
    for _row in range(1, m):
        x = x - x / x * x
    for _side in range(n):
        x = x / x
        for _row in range(1, m):
            x = (x - x * x - x * x) / x


def gauss_jordan(x, m, n):
    for _pivot in range(m):
        reciprocal = 1 / x
        for _column in range(m - 1):
            x = x * reciprocal
        for _row in range(m - 1):
            x = x * reciprocal
            for _column in range(m - 1):
                x = x - x * x


def householder_qr(x, m, n):
    for step in range(min(m, n)):
        for _column in range(step, n):
            for _row in range(step, m):
                x = x - (x + x * x) * x  # a dot product, then an update


def counted(algorithm, m, n):
    x = Counted()
    algorithm(x, m, n)
    return x.done["flops"], x.done["roots"]


ALGORITHMS = {
    "lu": lu,
    "det": det,
    "solve": solve,
    "inverse": gauss_jordan,
    "triangular_solve": substitution,
    "unit_triangular_solve": lambda x, m, n: substitution(x, m, n, unit=True),
    "tridiagonal_solve": thomas,
    "cholesky": cholesky,
    "cholesky_update": cholesky_update,
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_eliminations_are_counted_to_the_last_operation(name):
    for m in range(1, 9):
        for n in range(1, 9):
            work = arithmetic(Routine(name, 3, m, n))
            flops, roots = counted(ALGORITHMS[name], m, n)
            assert (work.flops.value, work.transcendentals.value) == (3 * flops, 3 * roots)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 100])
def test_a_search_takes_the_comparisons_of_the_longest_bisection(length):
    def comparisons(value):
        seen = []
        bisect_left(range(length), value, key=lambda item: seen.append(item) or item)
        return len(seen)

    most = max(map(comparisons, range(length + 1)))
    assert arithmetic(Routine("search", 3, length)).flops.value == 3 * most


@pytest.mark.parametrize(("m", "n"), [(90, 90), (150, 60), (60, 150)])
def test_qr_has_the_leading_terms(m, n):
    flops = arithmetic(Routine("qr", 1, m, n)).flops.value
    assert flops == pytest.approx(counted(householder_qr, m, n)[0], rel=0.04)


@pytest.mark.parametrize(
    ("routine", "flops"),
    [
        (Routine("fft", 2, 1024, kind="complex"), 2 * 5 * 1024 * 10),
        (Routine("fft", 2, 1024), 5 * 1024 * 10),
        (Routine("sort", 2, 1000), 2 * 1000 * 10),
        (Routine("sort", 2, 1000, kind="int"), 0),
        (Routine("top_k", 2, 1000, 1), 2 * 999),  # a maximum
        (Routine("triangular_solve", 1, 6, 2, "complex"), 4 * 72),
        (Routine("hessenberg", 1, 30), 90_000),
        (Routine("tridiagonal", 1, 30), 36_000),
    ],
)
def test_conventions(routine, flops):
    work = arithmetic(routine)
    assert (work.flops.value, work.gaps) == (flops, ())


@pytest.mark.parametrize(
    ("routine", "least"),
    [
        (Routine("eigh", 2, 30), 2 * 36_000),
        (Routine("eig", 1, 30), 90_000),
        (Routine("svd", 1, 30, 30), 72_000),
        (Routine("svd", 1, 30, 300), 2 * 300 * 900 + 2 * 27_000),
        (Routine("not_listed", 1, 30), 0),
    ],
)
def test_an_iteration_has_no_upper_bound(routine, least):
    work = arithmetic(routine)
    assert (work.flops.min, work.flops.max) == (least, None)
    assert work.gaps == (("algorithm", routine.function),)


@pytest.mark.parametrize("name", ROUTINES)
def test_a_formula_holds_the_count_at_any_size(name):
    formula = arithmetic(Routine(name, 2, sym.symbol("m"), sym.symbol("n"))).flops
    for m, n in ((7, 3), (4, 4), (2, 3)):
        bound, count = formula.bind({"m": m, "n": n}), arithmetic(Routine(name, 2, m, n)).flops
        assert bound.min <= count.min
        assert bound.max is None or bound.max >= count.max
