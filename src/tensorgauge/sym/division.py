"""Floor division and remainder, simplified so that equal sizes tend to get equal forms."""

from __future__ import annotations

from collections import Counter
from math import gcd
from typing import TYPE_CHECKING

from tensorgauge.sym import bounds, expr

if TYPE_CHECKING:
    from tensorgauge.sym.expr import Dim, Expr, Monomial, Terms


def floordiv(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int):
        if isinstance(numerator, int):
            return numerator // divisor
        if divisor < 0:
            return floordiv(-numerator, -divisor)
        return _by_constant(numerator, divisor)
    if (quotient := _exact_quotient(numerator, divisor)) is not None:
        return quotient
    numerator, divisor = _cancel(numerator, divisor)
    if isinstance(divisor, int):
        return floordiv(numerator, divisor)
    lo, hi = bounds.interval(numerator)
    least = bounds.interval(divisor)[0]
    if lo is not None and lo >= 0 and least is not None and least >= 0:
        return _atom("//", numerator, divisor, 0, None if hi is None else hi // max(least, 1))
    return _atom("//", numerator, divisor, None, None)


def mod(numerator: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int):
        if divisor < 0:
            return -mod(-numerator, -divisor)
        rest = expr.from_terms({m: c % divisor for m, c in expr.terms_of(numerator).items()})
        lo, hi = bounds.interval(rest)
        if lo is not None and hi is not None and lo // divisor == hi // divisor:
            return rest - lo // divisor * divisor
        return _atom("%", rest, divisor, 0, divisor - 1)
    if _exact_quotient(numerator, divisor) is not None:
        return 0
    lo, hi = bounds.interval(divisor)
    if lo is not None and lo >= 0:
        return _atom("%", numerator, divisor, 0, None if hi is None else hi - 1)
    return _atom("%", numerator, divisor, None, None)


def _by_constant(numerator: Expr, divisor: int) -> Dim:
    whole = expr.from_terms({m: c // divisor for m, c in numerator.terms.items()})
    rest = expr.from_terms({m: c % divisor for m, c in numerator.terms.items()})
    if isinstance(rest, int):
        return whole
    common = gcd(divisor, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + floordiv(_by_constant(rest, common), divisor // common)
    for monomial, coefficient in rest.terms.items():
        if coefficient == 1 and len(monomial) == 1 and monomial[0].function == "//":
            inner, inner_divisor = monomial[0].args
            if isinstance(inner_divisor, int):  # (x//a + r)//b is (x + a*r)//(a*b)
                others = rest - expr.Expr({monomial: 1})
                return whole + floordiv(inner + others * inner_divisor, inner_divisor * divisor)
    lo, hi = (None if end is None else end // divisor for end in bounds.interval(rest))
    if lo is not None and lo == hi:
        return whole + lo
    return whole + _atom("//", rest, divisor, lo, hi)


def _exact_quotient(numerator: Dim, divisor: Expr) -> Dim | None:
    """Polynomial long division, or None if it leaves a remainder."""
    lead = max(divisor.terms, key=_graded)
    quotient: Dim = 0
    for _ in range(64):
        terms = expr.terms_of(numerator)
        if not terms:
            return quotient
        top = max(terms, key=_graded)
        factor = bounds.divide_monomial(top, lead)
        if factor is None or terms[top] % divisor.terms[lead]:
            break
        step = expr.from_terms({factor: terms[top] // divisor.terms[lead]})
        quotient += step
        numerator -= step * divisor
    return None


def _graded(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial


def _cancel(numerator: Dim, divisor: Expr) -> tuple[Dim, Dim]:
    """Remove the factors that every term of both has."""
    both = [*expr.terms_of(numerator).items(), *divisor.terms.items()]
    shared = Counter(both[0][0])
    for monomial, _ in both[1:]:
        shared &= Counter(monomial)
    atoms, number = tuple(shared.elements()), gcd(*(c for _, c in both))

    def reduced(terms: Terms) -> Dim:
        return expr.from_terms(
            {bounds.divide_monomial(m, atoms) or (): c // number for m, c in terms.items()}
        )

    return reduced(expr.terms_of(numerator)), reduced(divisor.terms)


def _atom(function: str, left: Dim, right: Dim, lo: int | None, hi: int | None) -> Expr:
    def operand(dim: Dim) -> str:
        bare = dim >= 0 if isinstance(dim, int) else dim.atom is not None
        return str(dim) if bare else f"({dim})"

    text = f"({operand(left)}{function}{operand(right)})"
    return expr.from_atom(text, function, (left, right), lo, hi)
