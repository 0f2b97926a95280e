"""What a Relax variable can stand for while a function is being read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tensorgauge import sym
from tensorgauge.ir import Shape, Value
from tensorgauge.readers.relax.objects import Object


@dataclass(frozen=True, slots=True)
class Sizes:
    """The value of a shape expression."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class Callee:
    """A Relax function, a kernel or a packed function, and what a closure passes to it."""

    name: str
    function: Object | None
    captured: tuple[Item, ...] = ()


# None is anything that holds neither memory nor a size: a string, a dtype, an opaque object.
Item: TypeAlias = "Value | Sizes | Callee | sym.Dim | tuple[Item, ...] | None"


def tensors(item: Item) -> Iterator[Value]:
    if isinstance(item, Value):
        yield item
    elif isinstance(item, tuple | Callee):
        for part in item if isinstance(item, tuple) else item.captured:
            yield from tensors(part)


def map_tensors(item: Item, change: Callable[[Value], Value]) -> Item:
    if isinstance(item, tuple):
        return tuple(map_tensors(part, change) for part in item)
    if isinstance(item, Callee):
        captured = tuple(map_tensors(part, change) for part in item.captured)
        return Callee(item.name, item.function, captured)
    return change(item) if isinstance(item, Value) else item


def signature(item: Item) -> object:
    """Equal for arguments with which a function does the same."""
    if isinstance(item, tuple):
        return tuple(map(signature, item))
    return item.type if isinstance(item, Value) else item


def sizes_of(item: Item) -> Shape | sym.Dim | None:
    if isinstance(item, Value):
        return item.type.shape
    if isinstance(item, Sizes):
        return item.shape
    return item if isinstance(item, int | sym.Expr) else None
