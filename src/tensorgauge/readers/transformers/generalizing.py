"""A graph with symbolic sizes, from two traces at fixed ones.

PyTorch traces with symbols several times more slowly. Two traces that run the same operators tell
each size's formula from the ratio of its two values, or else show that it has no simple one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any

from tensorgauge import sym
from tensorgauge._util.records import fields, replace
from tensorgauge.ir import Graph, TensorType, ops
from tensorgauge.sym import Dim

# Attention kernels pad a mask or their statistics to whole blocks, and scans pad to whole chunks.
_BLOCKS = (4, 8, 16, 32, 64, 128, 256)
_OFFSETS = (1, -1, 2, 3)  # from shifted labels, and from the padding of causal convolutions


class NoFormulaError(Exception):
    """The two traces differ in more than sizes that are products of the batch and the length."""


def generalize(first: Graph, second: Graph, sizes: tuple[Mapping[str, int], ...]) -> Graph:
    """Return `first`, changed in place, over "batch" and "context". `sizes` are each trace's."""
    if [node.native for node in first.nodes] != [node.native for node in second.nodes]:
        raise NoFormulaError
    solver = _Solver(sizes)
    pairs = [(first.inputs, second.inputs), (first.stored, second.stored)]
    for node, other in zip(first.nodes, second.nodes, strict=True):
        node.op = solver.solve(node.op, other.op)
        pairs.append((node.outputs, other.outputs))
    for ours, theirs in pairs:
        if len(ours) != len(theirs):
            raise NoFormulaError
        for value, twin in zip(ours, theirs, strict=True):
            value.type = solver.solve(value.type, twin.type)
    return first


class _Solver:
    def __init__(self, sizes: tuple[Mapping[str, int], ...]) -> None:
        batch, context = (sym.symbol(name, 1, None) for name in ("batch", "context"))
        blocks = [sym.ceildiv(context, n) for n in _BLOCKS]
        lengths: list[Dim] = [1, context, *(context + n for n in _OFFSETS), *blocks]
        lengths += (count + 1 for count in blocks[-3:])  # a scan's states, with the first
        factors = (batch, *lengths)
        first, second = ({it: int(sym.substitute(it, at)) for it in factors} for at in sizes)  # type: ignore[arg-type]
        # The factors of each formula, with its value in the first trace.
        self._by_ratio: dict[Fraction, list[tuple[tuple[Dim, ...], int]]] = {}
        for pair in combinations_with_replacement(lengths, 2):
            for formula in (pair, (batch, *pair)):
                ours, theirs = (math.prod(at[it] for it in formula) for at in (first, second))
                self._by_ratio.setdefault(Fraction(ours, theirs), []).append((formula, ours))
        self._solved: dict[tuple[Any, Any], Any] = {}

    def solve(self, ours: Any, theirs: Any) -> Any:
        if ours == theirs:
            return ours
        if (ours, theirs) not in self._solved:
            self._solved[ours, theirs] = self._unequal(ours, theirs)
        return self._solved[ours, theirs]

    def _unequal(self, ours: Any, theirs: Any) -> Any:
        if type(ours) is not type(theirs):
            raise NoFormulaError
        if type(ours) is int and ours and theirs:
            found = self._by_ratio.get(Fraction(ours, theirs), ())
            formulas = {sym.product(fs) * (ours // n) for fs, n in found if ours % n == 0}
            if len(formulas) == 1:
                return formulas.pop()
        elif type(ours) is tuple and len(ours) == len(theirs):
            return tuple(map(self.solve, ours, theirs))
        elif isinstance(ours, TensorType) and ours.dtype == theirs.dtype:
            return TensorType(ours.dtype, self.solve(ours.shape, theirs.shape))
        elif isinstance(ours, ops.Op) and not ours.bodies:
            names = [field.name for field in fields(ours)]  # type: ignore[arg-type]
            solved = {n: self.solve(getattr(ours, n), getattr(theirs, n)) for n in names}
            return replace(ours, **solved)  # type: ignore[type-var]
        raise NoFormulaError
