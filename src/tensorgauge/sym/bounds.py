"""What the symbols' ranges prove about an expression. Every answer is sound; few are tight."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from tensorgauge.sym import expr

if TYPE_CHECKING:
    from tensorgauge.sym.expr import Atom, Dim, Monomial, Terms

Interval: TypeAlias = tuple[int | None, int | None]  # None is unbounded on that side

_CASE_SPLITS = 3
_MAX_SPLIT_TERMS = 12


class UndecidableError(ArithmeticError):
    """A comparison was used as a truth value, and its answer depends on a dimension."""


def interval(dim: Dim) -> Interval:
    if isinstance(dim, int):
        return dim, dim
    lo: int | None = 0
    hi: int | None = 0
    for monomial, coefficient in dim.terms.items():
        least, most = _monomial_interval(monomial)
        if coefficient < 0:
            least, most = most, least
        lo = None if lo is None or least is None else lo + coefficient * least
        hi = None if hi is None or most is None else hi + coefficient * most
    return lo, hi


def lower_bound(dim: Dim) -> int | None:
    if isinstance(dim, int):
        return dim
    # Intervals lose n*n - n, whose least value lies where every atom is smallest.
    if any(monomial and c < 0 for monomial, c in dim.terms.items()):
        corner = sum(c * (_monomial_interval(m)[0] or 0) for m, c in dim.terms.items())
        for candidate in (corner, 1, 0):
            if at_least(dim, candidate):
                return candidate
    return interval(dim)[0]


def upper_bound(dim: Dim) -> int | None:
    bound = lower_bound(-dim)
    return None if bound is None else -bound


def at_least(left: Dim, right: Dim) -> bool:
    """Whether left >= right is proved. False means only that it is not."""
    return _never_negative(left - right, _CASE_SPLITS)


def decide_at_least(left: Dim, right: Dim) -> bool:
    if at_least(left, right):
        return True
    if at_least(right, left + 1):
        return False
    raise UndecidableError(f"cannot tell whether {left} >= {right}")


def _monomial_interval(monomial: Monomial) -> Interval:
    lo = 1
    hi: int | None = 1
    for atom in monomial:
        if atom.lo is None or atom.lo < 0:
            return _signed_interval(monomial)
        lo *= atom.lo
        hi = None if hi is None or atom.hi is None else hi * atom.hi
    return lo, hi


def _signed_interval(monomial: Monomial) -> Interval:
    if len(monomial) == 1:
        return monomial[0].lo, monomial[0].hi
    lo = hi = 1
    for atom in monomial:
        if atom.lo is None or atom.hi is None:
            return None, None
        corners = (lo * atom.lo, lo * atom.hi, hi * atom.lo, hi * atom.hi)
        lo, hi = min(corners), max(corners)
    return lo, hi


def _never_negative(dim: Dim, splits: int) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    lo, hi = interval(dim)
    if lo is not None and lo >= 0:
        return True
    if hi is not None and hi < 0:
        return False
    if _positive_terms_cover(dim.terms):
        return True
    if splits and len(dim.terms) <= _MAX_SPLIT_TERMS:
        for monomial, coefficient in dim.terms.items():
            if len(monomial) == 1 and monomial[0].function:
                rest = dim - expr.Expr({monomial: coefficient})
                return _split(monomial[0], coefficient, rest, splits - 1)
    return False


def _split(atom: Atom, coefficient: int, rest: Dim, splits: int) -> bool:
    """Prove coefficient*atom + rest >= 0 from what the atom's function guarantees."""
    if atom.function in ("min", "max"):
        if len(atom.args) > 4:
            return False
        cases = (_never_negative(coefficient * arg + rest, splits) for arg in atom.args)
        return any(cases) if (atom.function == "max") == (coefficient > 0) else all(cases)
    numerator, divisor = atom.args
    if atom.function == "//" and isinstance(divisor, int):
        extreme = numerator - (divisor - 1) if coefficient > 0 else numerator
        # The sum is an integer, so exceeding -1 is enough.
        return _never_negative(coefficient * extreme + divisor * rest + divisor - 1, splits)
    return False


def _positive_terms_cover(terms: Terms) -> bool:
    """Pay for each negative term out of positive terms that are multiples of it."""
    if len(terms) > 100 or any(a.lo is None or a.lo < 0 for m in terms for a in m):
        return False
    credit = {monomial: c for monomial, c in terms.items() if c > 0}
    debts = sorted((m for m, c in terms.items() if c < 0), key=len, reverse=True)
    for monomial in debts:
        debt = -terms[monomial]
        for larger in sorted(credit, key=len):
            extra = divide_monomial(larger, monomial)
            worth = 0 if extra is None else _monomial_interval(extra)[0] or 0
            if worth:
                spent = min(credit[larger], -(-debt // worth))
                credit[larger] -= spent
                debt -= spent * worth
                if debt <= 0:
                    break
        if debt > 0:
            return False
    return True


def divide_monomial(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)
