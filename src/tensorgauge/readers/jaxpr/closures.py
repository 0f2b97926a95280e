"""Names and roles for closed-over arrays, which a jaxpr holds without either."""

from __future__ import annotations

import functools
import inspect
import types
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np

from tensorgauge.readers.jaxpr.roles import Slot, is_array, labelled_leaves, storage_of

_MAX_OBJECTS = 2_000
_SAMPLES = 256
_FRAMEWORKS = ("jax", "jaxlib", "flax", "optax", "numpy", "builtins", "tensorgauge")


class HeldArrays:
    """The arrays that a model's code can reach by name."""

    def __init__(self, model: object) -> None:
        self._slots: dict[Hashable, Slot] = {}
        # JAX copies a 64-bit numpy array into 32 bits, so only its contents can identify it.
        self._narrowed: dict[Hashable, list[Slot]] = defaultdict(list)
        self.any_numpy = model is None  # or nothing to look at
        for array, slot in _reachable(model):
            self.any_numpy |= isinstance(array, np.ndarray)
            if self._slots.setdefault(slot.storage, slot) is slot and _is_numeric(array):
                narrow = jax.dtypes.canonicalize_dtype(array.dtype)
                if narrow != array.dtype:
                    self._narrowed[_sample(array, narrow)].append(slot)
        self.any_declared = any(slot.declared for slot in self._slots.values())

    def find(self, array: Any) -> Slot | None:
        slot = self._slots.get(storage_of(array))
        if slot is not None or not self._narrowed or not isinstance(array, np.ndarray):
            return slot
        # Arrays that look alike are each claimed once before any is taken to be used twice.
        alike = self._narrowed.get(_sample(array, array.dtype), [None])
        return alike.pop(0) if len(alike) > 1 else alike[0]


def _is_numeric(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "iufc"


def _sample(array: Any, dtype: Any) -> Hashable:
    """The same for an array and its transpose."""
    flat = np.asarray(array).ravel(order="K")
    return array.size, flat[:: max(array.size // _SAMPLES, 1)].astype(dtype).tobytes()


def _reachable(model: object) -> Iterator[tuple[Any, Slot]]:
    """Nearest first."""
    pending: deque[object] = deque([model])
    seen: dict[int, object] = {}
    while pending and len(seen) < _MAX_OBJECTS:
        for name, tree in _references(pending.popleft()):
            if id(tree) in seen:
                continue
            seen[id(tree)] = tree
            try:
                leaves = list(labelled_leaves(name, tree, None))
            except Exception:  # whatever else is in reach need not be a valid pytree
                continue
            for leaf, slot in leaves:
                if slot.storage is not None:
                    yield leaf, slot
                elif not is_array(leaf):
                    pending.append(leaf)


def _references(item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, functools.partial):
        yield from (("", part) for part in (item.func, *item.args))
        yield from item.keywords.items()
    elif isinstance(item, types.MethodType):
        yield from (("", item.__self__), ("", item.__func__))
    elif isinstance(item, types.ModuleType | type):
        return
    elif (wrapped := inspect.getattr_static(item, "__wrapped__", None)) is not None:
        yield "", wrapped
    elif isinstance(item, types.FunctionType):
        if not _in_framework(item):
            yield from _function_references(item)
    elif not _in_framework(type(item)):
        yield from list(getattr(item, "__dict__", {}).items())
        yield "", inspect.getattr_static(type(item), "__call__", None)


def _function_references(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    yield from (("", default) for default in function.__defaults__ or ())
    codes = [function.__code__]
    for code in codes:
        codes += (inner for inner in code.co_consts if isinstance(inner, types.CodeType))
        yield from (
            (n, function.__globals__[n]) for n in code.co_names if n in function.__globals__
        )


def _in_framework(item: Any) -> bool:
    return str(item.__module__).partition(".")[0] in _FRAMEWORKS
