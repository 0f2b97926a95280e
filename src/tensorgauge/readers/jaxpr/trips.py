"""How often a while loop runs, where its jaxprs prove it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorgauge import sym
from tensorgauge.readers.jaxpr.scalars import Claim, Evaluator, as_dim
from tensorgauge.readers.jaxpr.site import open_jaxpr
from tensorgauge.sym import Dim

# A counter that does not move in equal whole steps is followed for this many equations.
_SIMULATED_EQUATIONS = 30_000
_TRIP = "trip_number_"


class Trips(NamedTuple):
    number: Dim | None
    exact: bool  # otherwise `number` is an upper bound, if there is one


def count_trips(eqn: Any, operands: Sequence[Any], evaluator: Evaluator) -> Trips:
    """`operands` are the known values of the equation's inputs."""
    loop = _Loop(eqn, operands, evaluator)
    solved = loop.solve()
    if solved.exact:
        return solved
    simulated = loop.simulate()
    return solved if simulated is None else Trips(simulated, True)


class _Loop:
    def __init__(self, eqn: Any, operands: Sequence[Any], evaluator: Evaluator) -> None:
        self._params, self._evaluator = eqn.params, evaluator
        middle = eqn.params["cond_nconsts"]
        end = middle + eqn.params["body_nconsts"]
        self._condition_consts, self._body_consts = operands[:middle], operands[middle:end]
        self._start = list(operands[end:])

    def _holds(self, carry: Sequence[Any]) -> Any:
        inputs = [*self._condition_consts, *carry]
        return self._evaluator.results(self._params["cond_jaxpr"], inputs)[0]

    def _next(self, carry: Sequence[Any]) -> list[Any]:
        return self._evaluator.results(self._params["body_jaxpr"], [*self._body_consts, *carry])

    def solve(self) -> Trips:
        """For counters that move in equal steps toward a bound that stays put."""
        claim = self._holds(self._carry_at(sym.symbol(_TRIP, 0)))
        if not isinstance(claim, Claim):
            return Trips(None, False)
        limits, exact = [], claim.complete
        for margin in claim.margins:
            first = sym.substitute(margin, {_TRIP: 0})
            step = first - sym.substitute(margin, {_TRIP: 1})
            linear = margin == first - step * sym.symbol(_TRIP, 0)
            if linear and sym.at_least(step, 1):
                limits.append(sym.maximum(sym.ceildiv(first, step), 0))
            else:
                exact = False
        return Trips(sym.minimum(*limits), exact) if limits else Trips(None, False)

    def _carry_at(self, trip: Dim) -> list[Dim | None]:
        # Narrow counters wrap around, so they are left to the simulation.
        starts = [
            as_dim(value) if getattr(value, "itemsize", 4) >= 4 else None for value in self._start
        ]
        marks = [
            None if start is None else sym.symbol(f"{_TRIP}{index}", None)
            for index, start in enumerate(starts)
        ]
        carry: list[Dim | None] = []
        for start, mark, after in zip(starts, marks, map(as_dim, self._next(marks)), strict=True):
            if start is None or mark is None or after is None:
                carry.append(None)
            else:
                steady = sym.symbols_of(after - mark).isdisjoint(sym.symbols_of(*marks))
                carry.append(start + (after - mark) * trip if steady else None)
        return carry

    def simulate(self) -> int | None:
        carry = self._start
        size = len(open_jaxpr(self._params["body_jaxpr"]).eqns) + 1
        for trips in range(max(_SIMULATED_EQUATIONS // size, 64)):
            holds = self._holds(carry)
            if not isinstance(holds, np.bool_):
                return None
            if not holds:
                return trips
            carry = self._next(carry)
        return None
