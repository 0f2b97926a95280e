"""An IRModule or a Relax function in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi

from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.relax.module import read_module
from tensorgauge.readers.relax.objects import Object


def read(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: ReadOptions) -> Graph:
    if args or kwargs:
        raise UsageError("a Relax module takes no example inputs; give sizes with dims= or inputs=")
    if isinstance(model, tvm.relax.Function):
        model = tvm.IRModule({"main": model})
    if not isinstance(model, tvm.IRModule):
        raise UsageError(f"expected an IRModule or a Relax function, not a {type(model).__name__}")
    return read_module(wrap(model), "", options)


def wrap(module: Any) -> Object:
    known: dict[int, Object] = {}

    def convert(item: Any) -> Any:
        if isinstance(item, str):  # a dtype is one too
            return str(item)
        if isinstance(item, tvm_ffi.Array):
            return [convert(part) for part in item]
        if isinstance(item, tvm_ffi.Map | tvm.ir.DictAttrs):
            return {convert(key): convert(part) for key, part in item.items()}
        if not isinstance(item, tvm_ffi.Object):
            return item
        # The closure keeps `item` alive, so its address is not used again.
        address = item.__chandle__()
        if address not in known:
            type_key = type(item).__tvm_ffi_type_info__.type_key
            known[address] = Object(type_key, lambda name: convert(getattr(item, name)))
        return known[address]

    wrapped: Object = convert(module)
    return wrapped
