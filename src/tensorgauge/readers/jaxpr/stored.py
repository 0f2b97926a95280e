"""The values that exist before anything runs: arguments, closed-over arrays and literals."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from tensorgauge.ir import Builder, TensorType, Value
from tensorgauge.ir.graph import Role
from tensorgauge.readers.jaxpr.closures import HeldArrays
from tensorgauge.readers.jaxpr.roles import SMALL_TABLE, Slot, held_role, storage_of
from tensorgauge.readers.jaxpr.tracing import Traced

_NO_PARAMETERS = (
    "No array is counted as a parameter. Name that argument params, or bind it with "
    "functools.partial."
)


class Stored:
    def __init__(self, builder: Builder, traced: Traced) -> None:
        self._builder, self._traced = builder, traced
        self._by_storage: dict[Hashable, Value] = {}
        self._arrays: dict[int, tuple[Any, Value]] = {}
        self.owners: dict[Value, str] = {}  # the module path of each weight, and of its views

    def argument(self, slot: Slot, tensor: TensorType) -> Value:
        tied = self._by_storage.get(slot.storage)
        if tied is not None and tied.type == tensor:
            return tied
        value = self._builder.value(
            slot.name or f"array_{len(self._builder.stored)}",
            tensor.dtype,
            tensor.shape,
            tied.role if tied else slot.role,
            base=tied,
            term=slot.term,
        )
        if slot.storage is not None:
            self._by_storage.setdefault(slot.storage, value)
        if slot.owner and slot.role == "weight":
            self.owners[value] = slot.owner
        return value

    def closed_over(self, array: Any, aval: Any, tensor: TensorType) -> Value:
        if id(array) not in self._arrays:
            slot = self._held.find(array)
            slot = slot or Slot(
                "", self._unnamed_role(array, aval, tensor), storage=storage_of(array)
            )
            self._arrays[id(array)] = array, self.argument(slot, tensor)
        return self._arrays[id(array)][1]

    def advise(self) -> None:
        """A pytree of inputs and no weights is most likely parameters under another name."""
        nested = any("/" in value.name for value in self._builder.inputs)
        if nested and not any(value.role == "weight" for value in self._builder.stored):
            self._builder.notes.append(_NO_PARAMETERS)

    def _unnamed_role(self, array: Any, aval: Any, tensor: TensorType) -> Role:
        if not tensor.shape:
            return "constant"
        # With no numpy array in the model's reach, this one was written in its code, or in JAX's.
        written = isinstance(array, np.ndarray) and not self._held.any_numpy
        if written and array.size <= SMALL_TABLE:
            return "constant"
        role = held_role(aval)
        # Flax names its parameters, so this is a table that the model made for itself.
        return "state" if role == "weight" and self._declared else role

    @cached_property
    def _held(self) -> HeldArrays:
        return HeldArrays(self._traced.model)

    @cached_property
    def _declared(self) -> bool:
        return self._held.any_declared or any(slot.declared for slot in self._traced.slots)
