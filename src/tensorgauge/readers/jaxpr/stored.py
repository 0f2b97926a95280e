"""The values that exist before anything runs: arguments, closed-over arrays and literals."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from tensorgauge.ir import Builder, TensorType, Value
from tensorgauge.readers.jaxpr.closures import HeldArrays
from tensorgauge.readers.jaxpr.roles import Slot, held_role, storage_of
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
            if slot is None:
                role = held_role(aval) if tensor.shape else "constant"
                # Flax names its parameters, so this is a table that the model made for itself.
                role = "state" if role == "weight" and self._declared else role
                slot = Slot("", role, storage=storage_of(array))
            self._arrays[id(array)] = array, self.argument(slot, tensor)
        return self._arrays[id(array)][1]

    def advise(self) -> None:
        """A pytree of inputs and no weights is most likely parameters under another name."""
        nested = any("/" in value.name for value in self._builder.inputs)
        if nested and not any(value.role == "weight" for value in self._builder.stored):
            self._builder.notes.append(_NO_PARAMETERS)

    @cached_property
    def _held(self) -> HeldArrays:
        return HeldArrays(self._traced.model)

    @cached_property
    def _declared(self) -> bool:
        return self._held.any_declared or any(slot.declared for slot in self._traced.slots)
