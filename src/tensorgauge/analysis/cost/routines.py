"""Textbook operation counts of numerical routines.

Eliminations are counted to the last operation. Householder methods have only their leading terms,
since the rest differs between implementations. Iterative ones get a lower bound and a gap.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorgauge import sym
from tensorgauge._util.records import replace
from tensorgauge.analysis.cost.work import NO_WORK, Work
from tensorgauge.ir.ops import Routine
from tensorgauge.quantity import UNBOUNDED, Quantity
from tensorgauge.sym import Dim

# A complex multiply-add is eight real operations, where a real one is two.
_COMPLEX_FACTOR = 4
# A formula has no logarithm, and this bounds that of any real length.
_LARGEST_LOG2 = 64


def routine_work(op: Routine) -> Work:
    """Count a routine. One that is not listed is an "algorithm" gap."""
    if op.function in ROUTINES and op.kind in ("int", "bool") and op.function != "fft":
        return NO_WORK
    return ROUTINES.get(op.function, depends_on_algorithm)(op) * op.batch


def depends_on_algorithm(op: Routine) -> Work:
    return Work(other_flops=UNBOUNDED, gaps=(("algorithm", op.function),))


def _times_log2(op: Routine, count: Dim, length: Dim, divisor: int = 1) -> Work:
    if isinstance(length, int):
        return Work.exact(flops=count * max(length - 1, 0).bit_length() // divisor)
    bound = Quantity(0, count * _LARGEST_LOG2 // divisor)
    return Work(other_flops=bound, gaps=(("algorithm", op.function),))


def _fft(op: Routine) -> Work:
    """Count 5 m ceil(log2 m) for complex input, and half of that for real input."""
    return _times_log2(op, 5 * op.m, op.m, 1 if op.kind == "complex" else 2)


def _lu(m: Dim, n: Dim) -> Dim:
    """Count LU: step j does m - j divisions and (m - j)(n - j) multiply-subtracts."""
    steps = sym.minimum(m, n)
    firsts, squares = steps * (steps + 1), steps * (steps + 1) * (2 * steps + 1)
    return (6 * steps * m * (2 * n + 1) - 3 * firsts * (2 * (m + n) + 1) + 2 * squares) // 6


def _qr(m: Dim, n: Dim) -> Dim:
    """Count Householder QR: 2mn^2 - 2n^3/3 for a tall matrix. Forming Q costs the same again."""
    k = sym.minimum(m, n)
    return (12 * m * n * k - 6 * (m + n) * k * k + 4 * k * k * k) // 3


def _bidiagonal(m: Dim, n: Dim) -> Dim:
    """Count bidiagonalisation, directly or after a QR factorisation, whichever is cheaper."""
    long, short = sym.maximum(m, n), sym.minimum(m, n)
    return sym.minimum(2 * _qr(long, short), 2 * (long + short) * short * short)


def _direct(
    flops: Callable[[Dim, Dim], Dim], roots: Callable[[Dim, Dim], Dim] = lambda m, n: 0
) -> Callable[[Routine], Work]:
    def work(op: Routine) -> Work:
        if op.m == 0:
            return NO_WORK
        factor = _COMPLEX_FACTOR if op.kind == "complex" else 1
        return Work.exact(0, factor * flops(op.m, op.n), roots(op.m, op.n))

    return work


def _iterative(reduction: Callable[[Dim, Dim], Dim]) -> Callable[[Routine], Work]:
    """Bound an iterative routine from below by the direct reduction that precedes it."""

    def work(op: Routine) -> Work:
        at_least = Quantity(_direct(reduction)(op).other_flops.lo, None)
        return replace(depends_on_algorithm(op), other_flops=at_least, transcendentals=UNBOUNDED)

    return work


def _hessenberg(m: Dim, n: Dim) -> Dim:
    return 10 * m * m * m // 3


def _tridiagonal(m: Dim, n: Dim) -> Dim:
    return 4 * m * m * m // 3


def _rows(m: Dim, n: Dim) -> Dim:
    return m


# The work of one run, on an m x n matrix or on an m x m one with n right-hand sides.
ROUTINES: dict[str, Callable[[Routine], Work]] = {
    "fft": _fft,
    "sort": lambda op: _times_log2(op, op.m, op.m),  # the comparisons of a merge sort
    "top_k": lambda op: _times_log2(op, sym.maximum(op.m - 1, 0), op.n + 1),  # a heap of n
    "search": lambda op: _times_log2(op, 1, op.m + 1),  # a bisection
    "lu": _direct(_lu),
    "det": _direct(lambda m, n: _lu(m, m) + m - 1),
    "solve": _direct(lambda m, n: _lu(m, m) + (2 * m - 1) * m * n),
    "inverse": _direct(lambda m, n: 2 * m * m * (m - 1) + m),  # Gauss-Jordan
    "triangular_solve": _direct(lambda m, n: m * m * n),
    "unit_triangular_solve": _direct(lambda m, n: m * (m - 1) * n),
    "tridiagonal_solve": _direct(lambda m, n: 3 * (m - 1) + (5 * m - 4) * n),  # Thomas
    "cholesky": _direct(lambda m, n: m * (m - 1) * (2 * m + 5) // 6, _rows),
    # For each row: five operations and a root make a rotation, and six apply it to a pair.
    "cholesky_update": _direct(lambda m, n: 5 * m + 3 * m * (m - 1), _rows),
    "qr": _direct(_qr, sym.minimum),
    "reflect": _direct(lambda m, n: 4 * m * n - 2 * n * n),  # n reflectors on one column
    "hessenberg": _direct(_hessenberg, _rows),
    "tridiagonal": _direct(_tridiagonal, _rows),
    "eig": _iterative(_hessenberg),
    "schur": _iterative(_hessenberg),
    "eigh": _iterative(_tridiagonal),
    "svd": _iterative(_bidiagonal),
}
