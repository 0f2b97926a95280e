"""Textbook operation counts of numerical routines."""

from __future__ import annotations

from collections.abc import Callable

from tensorgauge.cost.work import Work
from tensorgauge.ir.ops import Routine
from tensorgauge.quantity import UNBOUNDED, Quantity


def depends_on_algorithm(op: Routine) -> Work:
    return Work(other_flops=UNBOUNDED, gaps=(("algorithm", op.function),))


def _fft(op: Routine) -> Work:
    """5 m ceil(log2 m) for complex input, and half of that for real input."""
    share = 1 if op.kind == "complex" else 2
    if isinstance(op.m, int):
        return Work.exact(flops=5 * op.m * max(op.m - 1, 0).bit_length() // share)
    # A formula has no logarithm, and 64 bounds that of any real length.
    return Work(other_flops=Quantity(0, 5 * op.m * 64 // share), gaps=(("algorithm", "fft"),))


def _lu(op: Routine) -> Work:
    """Of a square matrix: m(m - 1)/2 divisions and (m - 1)m(2m - 1)/6 multiply-subtracts."""
    if op.kind == "complex" or op.m != op.n:
        return depends_on_algorithm(op)
    return Work.exact(flops=op.m * (op.m - 1) * (4 * op.m + 1) // 6)


# The work of one run. A routine that is not listed is an "algorithm" gap.
ROUTINES: dict[str, Callable[[Routine], Work]] = {"fft": _fft, "lu": _lu}
