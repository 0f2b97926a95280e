"""TVM's objects, seen the same way whether they are live or come from a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Object:
    """Fields are read on first use, as Objects, lists, dicts and plain values.

    There is one Object for each of TVM's, so identity means what it means there.
    """

    def __init__(self, type_key: str, read_field: Callable[[str], Any]) -> None:
        self.type_name = type_key.rpartition(".")[2]  # the namespaces move between releases
        self._read_field = read_field

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = self._read_field(name)
        return value


VARIABLES = ("Var", "DataflowVar")


def integer(item: Any) -> int:
    """An attribute, which TVM holds as a plain integer or as an IntImm."""
    return int(item.value if isinstance(item, Object) else item)


def attribute(function: Object, name: str) -> Any:
    return (function.attrs or {}).get(name)
