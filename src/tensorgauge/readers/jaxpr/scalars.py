"""The values of scalars, as far as they follow from literals, sizes and grid positions.

They decide branches and trip counts. A value is a number, an expression over dimensions, a numpy
array with one entry for each grid position, a `Claim`, or None where it is not known.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tensorgauge import sym
from tensorgauge.readers.jaxpr.primitives import CALLS, IDENTITIES
from tensorgauge.readers.jaxpr.site import is_literal, open_jaxpr
from tensorgauge.sym import Dim


class Claim(NamedTuple):
    """A truth value that needs every margin to be positive; if `complete`, nothing more."""

    margins: tuple[Dim, ...]
    complete: bool = True


def _divide(left: Any, right: Any) -> Any:
    if np.asarray(left).dtype.kind == "f":
        return np.divide(left, right)
    return (left - np.fmod(left, right)) // right  # lax.div rounds toward zero


_NUMERIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "div": _divide,
    "rem": np.fmod,
    "abs": np.abs,
    "sign": np.sign,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "clamp": lambda low, value, high: np.minimum(np.maximum(value, low), high),
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases, mode="clip"),
    "convert_element_type": lambda value: value,
}

_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "max": sym.maximum,
    "min": sym.minimum,
    "div": lambda a, b: a // b if sym.at_least(a, 0) and sym.at_least(b, 1) else None,
    "lt": lambda a, b: Claim((b - a,)),
    "le": lambda a, b: Claim((b - a + 1,)),
    "gt": lambda a, b: Claim((a - b,)),
    "ge": lambda a, b: Claim((a - b + 1,)),
    "convert_element_type": lambda value: value,
}

FOLDED = frozenset((*_NUMERIC, "dim_as_value"))


def constant_value(constant: Any, aval: Any) -> Any:
    """Of a literal, or of a closed-over scalar."""
    if getattr(aval, "shape", None) != () or not _is_folded(aval.dtype):
        return None
    if isinstance(constant, jax.core.Tracer | jax.Ref):
        return None
    return np.asarray(constant).astype(aval.dtype)[()]


@functools.cache
def _is_folded(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def as_dim(value: Any) -> Dim | None:
    if isinstance(value, np.integer | np.bool_):
        return int(value)
    return value if isinstance(value, int | sym.Expr) else None


def fold(eqn: Any, operands: Sequence[Any], dim: Callable[[Any], Dim]) -> Any:
    """The value of an equation in `FOLDED`."""
    name, aval = eqn.primitive.name, eqn.outvars[0].aval
    if aval.shape:
        return None
    if name == "dim_as_value":
        return dim(eqn.params["dim"])
    if any(isinstance(operand, Claim) for operand in operands):
        unchanged = name == "convert_element_type" and aval.dtype == bool
        return operands[0] if unchanged else _combine(name, operands)
    if any(operand is None for operand in operands):
        return None
    if any(isinstance(operand, sym.Expr) for operand in operands):
        dims = [as_dim(operand) for operand in operands]
        whole = name != "convert_element_type" or str(aval.dtype).startswith(("int", "uint"))
        return _SYMBOLIC[name](*dims) if name in _SYMBOLIC and whole and None not in dims else None
    if not _is_folded(aval.dtype):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_NUMERIC[name](*operands)).astype(aval.dtype)[()]


def _combine(name: str, operands: Sequence[Any]) -> Claim | None:
    claims = [operand for operand in operands if isinstance(operand, Claim)]
    complete = len(claims) == len(operands) and all(claim.complete for claim in claims)
    if name == "and":
        return Claim(tuple(margin for claim in claims for margin in claim.margins), complete)
    if name == "not" and complete and len(claims[0].margins) == 1:
        return Claim((1 - claims[0].margins[0],))
    return None


class Evaluator:
    """Runs a jaxpr on the scalars that are known. `grid` holds each axis's program ids."""

    def __init__(self, dim: Callable[[Any], Dim], grid: Mapping[int, Any] | None = None) -> None:
        self._dim, self._grid = dim, grid or {}

    def results(self, jaxpr: Any, inputs: Sequence[Any]) -> list[Any]:
        values = self.values(jaxpr, inputs)
        return [_read(atom, values) for atom in open_jaxpr(jaxpr).outvars]

    def values(self, jaxpr: Any, inputs: Sequence[Any]) -> dict[Any, Any]:
        """By variable."""
        constants, jaxpr = getattr(jaxpr, "consts", ()), open_jaxpr(jaxpr)
        values = dict(zip(jaxpr.invars, inputs, strict=False))
        for var, constant in zip(jaxpr.constvars, constants, strict=False):
            values[var] = constant_value(constant, var.aval)
        for eqn in jaxpr.eqns:
            name = eqn.primitive.name
            if name == "program_id":
                values[eqn.outvars[0]] = self._grid.get(eqn.params["axis"])
            elif any(getattr(var.aval, "shape", None) == () for var in eqn.outvars):
                operands = [_read(atom, values) for atom in eqn.invars]
                if name in FOLDED:
                    values[eqn.outvars[0]] = fold(eqn, operands, self._dim)
                elif name in IDENTITIES:
                    values.update(zip(eqn.outvars, operands, strict=False))
                elif name in CALLS:
                    results = self.results(eqn.params[CALLS[name]], operands)
                    values.update(zip(eqn.outvars, results, strict=True))
        return values


def _read(atom: Any, values: Mapping[Any, Any]) -> Any:
    return constant_value(atom.val, atom.aval) if is_literal(atom) else values.get(atom)
