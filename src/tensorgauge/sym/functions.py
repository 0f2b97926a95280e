"""Functions of several dimensions, and substitution."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tensorgauge.errors import LimitError
from tensorgauge.sym.bounds import at_least, lower_bound, upper_bound
from tensorgauge.sym.expr import Atom, Dim, Expr, Sum, checked, from_atom, symbols_of

_FEW_ALTERNATIVES, _MAX_ALTERNATIVES = 32, 400


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim = 1
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim * symbolic
    return symbolic * checked(number)


def total(dims: Iterable[Dim]) -> Dim:
    running = Sum()
    for dim in dims:
        running.add(dim)
    return running.result()


def ceildiv(numerator: Dim, divisor: Dim) -> Dim:
    """For a positive divisor."""
    return (numerator + divisor - 1) // divisor


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims)


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims)


def _extreme(function: str, dims: tuple[Dim, ...]) -> Dim:
    pick = max if function == "max" else min
    numbers = [dim for dim in dims if isinstance(dim, int)]
    if len(numbers) == len(dims):
        return pick(numbers)

    names: dict[Dim, set[str]] = {}

    def beats(a: Dim, b: Dim) -> bool:
        larger, smaller = (a, b) if function == "max" else (b, a)
        # Among many alternatives, skip the proofs that seldom succeed.
        hopeless = len(names) > _FEW_ALTERNATIVES and not names[smaller] <= names[larger]
        return not hopeless and at_least(larger, smaller)

    kept: list[Dim] = []
    for dim in dict.fromkeys(dims):
        atom = dim.atom if isinstance(dim, Expr) else None
        for option in atom.args if atom and atom.function == function else (dim,):
            names[option] = symbols_of(option)
            if not any(beats(other, option) for other in kept):
                kept = [other for other in kept if not beats(option, other)] + [option]
        if len(kept) > _MAX_ALTERNATIVES:
            raise LimitError(f"a {function} passes the limit of {_MAX_ALTERNATIVES} alternatives")
    if len(kept) == 1:
        return kept[0]
    flattened = [part for dim in kept for part in _alternatives(function, dim)]
    if len(flattened) > len(kept):  # max(max(n, 4) - 1, 0) is max(n - 1, 3)
        return _extreme(function, tuple(flattened))
    kept.sort(key=str)
    los, his = [lower_bound(dim) for dim in kept], [upper_bound(dim) for dim in kept]
    known_los, known_his = [b for b in los if b is not None], [b for b in his if b is not None]
    # One bounded argument bounds a max from below; bounding it from above takes all of them.
    lo = pick(known_los) if known_los and (function == "max" or None not in los) else None
    hi = pick(known_his) if known_his and (function == "min" or None not in his) else None
    return from_atom(f"{function}({', '.join(map(str, kept))})", function, tuple(kept), lo, hi)


def _alternatives(function: str, dim: Dim) -> list[Dim]:
    """The arguments of a min or max that has a number added to it, each with that number."""
    if isinstance(dim, Expr) and len(dim.terms) == 2 and () in dim.terms:
        offset = dim.terms[()]
        rest = dim - offset
        if isinstance(rest, Expr) and rest.atom and rest.atom.function == function:
            return [arg + offset for arg in rest.atom.args]
    return [dim]


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with the named symbols replaced, simplified again."""
    if isinstance(dim, int):
        return dim
    replaced = {atom: _substitute_atom(atom, values) for atom in {a for m in dim.terms for a in m}}
    return total(product((c, *(replaced[a] for a in m))) for m, c in dim.terms.items())


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if atom.names.isdisjoint(values):
        return Expr({(atom,): 1})
    if not atom.function:
        return values[atom]
    args = tuple(substitute(arg, values) for arg in atom.args)
    if atom.function == "//":
        return args[0] // args[1]
    if atom.function == "%":
        return args[0] % args[1]
    return _extreme(atom.function, args)
