"""The variables of one function or branch, and how their declared types become values."""

from __future__ import annotations

from collections.abc import Sequence

from tensorgauge import sym
from tensorgauge.errors import InputError
from tensorgauge.ir import Builder, Shape, Value
from tensorgauge.ir.graph import Role
from tensorgauge.readers.relax.items import Item, Sizes, map_tensors, sizes_of
from tensorgauge.readers.relax.objects import VARIABLES, Object
from tensorgauge.readers.relax.sizes import Symbols, element_type


class Scope:
    def __init__(self, builder: Builder, symbols: Symbols, parent: Scope | None = None) -> None:
        self.builder = builder
        self.symbols = symbols
        self.variables: dict[Object, Item] = {}
        self.captured: dict[Value, Value] = {}  # from the parent's value to this body's input
        self.overwritten: dict[Value, Value] = {}  # a destination, and what a kernel left there
        self._parent = parent

    def look_up(self, variable: Object) -> Item:
        if variable in self.variables:
            return map_tensors(self.variables[variable], self._latest)
        if self._parent is None:
            raise InputError(f"variable {variable.name!r} is used before it is defined")
        return map_tensors(self._parent.look_up(variable), lambda v: self._latest(self.capture(v)))

    def _latest(self, value: Value) -> Value:
        while value in self.overwritten:
            value = self.overwritten[value]
        return value

    def capture(self, outer: Value) -> Value:
        if outer not in self.captured:
            tensor = outer.type
            self.captured[outer] = self.builder.value(
                outer.name, tensor.dtype, tensor.shape, "input"
            )
        return self.captured[outer]

    def match(self, declared: Object, item: Item) -> None:
        """Give the shape variables of a declared type the sizes that `item` has."""
        sizes = sizes_of(item)
        if declared.type_name == "TupleType" and isinstance(item, tuple):
            for field, part in zip(declared.fields, item, strict=False):
                self.match(field, part)
        elif isinstance(sizes, tuple):
            self.symbols.match(_expressions(declared), sizes)

    def instantiate(self, name: str, declared: Object, role: Role = "temporary") -> Item:
        """New values for everything that a type holds."""
        if declared.type_name == "TupleType":
            fields = enumerate(declared.fields)
            return tuple(self.instantiate(f"{name}.{i}", field, role) for i, field in fields)
        if declared.type_name == "TensorType":
            shape = self._shape(declared)
            return self.builder.value(name, element_type(declared.dtype), shape, role)
        sizes = self.symbols.shape(_expressions(declared))
        return None if sizes is None else Sizes(sizes)

    def _shape(self, tensor: Object) -> Shape | None:
        if tensor.shape is not None and tensor.shape.type_name in VARIABLES:
            held = self.look_up(tensor.shape)
            return held.shape if isinstance(held, Sizes) else None
        return self.symbols.shape(_expressions(tensor))

    def bind(self, variable: Object, item: Item) -> None:
        self.variables[variable] = item
        if isinstance(item, int | sym.Expr):
            self.symbols.match([variable], (item,))


def _expressions(declared: Object) -> Sequence[Object] | None:
    """The sizes that a tensor type or a shape type spells out."""
    holder = declared.shape if declared.type_name == "TensorType" else declared
    if holder is None or holder.type_name not in ("ShapeExpr", "ShapeType"):
        return None
    values: Sequence[Object] | None = holder.values
    return values
