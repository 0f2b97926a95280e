"""Relax's element types and integer expressions."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence

from tensorgauge import sym
from tensorgauge.ir import DType, Shape, dtype
from tensorgauge.ir.dtypes import UNKNOWN
from tensorgauge.readers.relax.objects import VARIABLES, Object
from tensorgauge.sym import Dim

_OPERATORS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": sym.minimum,
    "Max": sym.maximum,
}
_TRUNCATING = {"Div": "FloorDiv", "Mod": "FloorMod"}
_AT_LEAST = {"GE": (1, 0), "GT": (1, 1), "LE": (-1, 0), "LT": (-1, 1)}  # sign*(a - b) >= margin


def element_type(primitive: Object | None) -> DType:
    """TVM gives each element whole bytes, so int4 takes one. A vector is one wide element."""
    name = "" if primitive is None else str(primitive.dtype)
    if name in ("", "void"):
        return UNKNOWN
    vector = re.fullmatch(r"(.+)x(\d{1,5})", name)
    scalar, lanes = (dtype(vector[1]), int(vector[2])) if vector else (dtype(name), 1)
    bits = None if scalar.bits is None else -(-scalar.bits // 8) * 8 * lanes
    return DType(name, scalar.kind, bits)


class Symbols:
    """The values of one function's shape variables. `declare` names those that have none."""

    def __init__(
        self,
        declare: Callable[[str], Dim | None] = lambda name: None,
        known: Mapping[Object, Dim | None] | None = None,
    ) -> None:
        self.declare = declare
        self.known = dict(known or {})

    def match(self, declared: Sequence[Object] | None, actual: Shape | None) -> None:
        """Give the bare variables among `declared` the sizes that they meet."""
        for expression, size in zip(declared or (), actual or (), strict=False):
            if expression.type_name in VARIABLES:
                self.known.setdefault(expression, size)

    def shape(self, expressions: Sequence[Object] | None) -> Shape | None:
        if expressions is None:
            return None
        sizes = [self.size(expression) for expression in expressions]
        return None if None in sizes else tuple(size for size in sizes if size is not None)

    def size(self, expression: Object) -> Dim | None:
        if expression.type_name == "IntImm":
            return int(expression.value)
        if expression not in self.known:
            self.known[expression] = self._evaluate(expression)
        return self.known[expression]

    def _evaluate(self, expression: Object) -> Dim | None:
        kind = expression.type_name
        if kind in VARIABLES:
            return self.declare(expression.name)
        if kind == "Cast":
            return self.size(expression.value)
        if kind == "Select":
            return self._choose(expression.condition, expression.true_value, expression.false_value)
        if kind == "Call" and expression.op.type_name == "Op":
            is_choice = expression.op.name.endswith(".if_then_else")
            return self._choose(*expression.args) if is_choice else None
        if kind not in _OPERATORS and kind not in _TRUNCATING:
            return None
        a, b = self.size(expression.a), self.size(expression.b)
        if a is None or b is None or (b == 0 and kind.endswith(("Div", "Mod"))):
            return None
        if kind in _TRUNCATING and not (sym.at_least(a, 0) and sym.at_least(b, 0)):
            return None
        return _OPERATORS[_TRUNCATING.get(kind, kind)](a, b)

    def _choose(self, condition: Object, if_true: Object, if_false: Object) -> Dim | None:
        """A choice by an ordering, as slices make: exact, through a 0-or-1 factor."""
        if condition.type_name not in _AT_LEAST:
            return None
        sizes = self.shape((condition.a, condition.b, if_true, if_false))
        if sizes is None:
            return None
        sign, margin = _AT_LEAST[condition.type_name]
        a, b, chosen, other = sizes
        holds = sym.minimum(sym.maximum(sign * (a - b) - margin + 1, 0), 1)
        return other + holds * (chosen - other)
