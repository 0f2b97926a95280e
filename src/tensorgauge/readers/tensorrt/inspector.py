"""The engine inspector's JSON, detailed or with names only."""

from __future__ import annotations

import re
import warnings
from typing import Any

from tensorgauge.readers.tensorrt.records import Engine, Layer, Tensor
from tensorgauge.readers.tensorrt.spelling import dtype_of, layout_of

_TENSOR_KEYS = ("Inputs", "Outputs")
_MOST_WARNINGS = 20
_WHOLE = re.compile(r"-?[0-9]{1,18}")


def engine_of(document: Any, source: str) -> Engine | None:
    """None if `document` is some other JSON."""
    entries = document.get("Layers") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        return None
    layers = [layer_of(entry) for entry in entries]
    if entries is document and not any(layers):
        return None
    nameless = [number for number, layer in enumerate(layers, 1) if layer is None]
    for number in nameless[:_MOST_WARNINGS]:
        warnings.warn(f"{source}: layer {number} has no name, and is left out", stacklevel=1)
    return Engine([layer for layer in layers if layer], cut_off=bool(nameless))


def layer_of(entry: Any) -> Layer | None:
    if isinstance(entry, str):
        return Layer(entry)
    if not isinstance(entry, dict) or not isinstance(entry.get("Name"), str):
        return None
    return Layer(
        entry["Name"],
        _text(entry.get("LayerType")),
        _text(entry.get("TacticValue")),
        _text(entry.get("TacticName")),
        _tensors(entry.get("Inputs")),
        _tensors(entry.get("Outputs")),
        {key: _with_integers(value) for key, value in entry.items() if key not in _TENSOR_KEYS},
    )


def _tensors(entries: Any) -> tuple[Tensor, ...]:
    return tuple(map(_tensor, entries)) if isinstance(entries, list) else ()


def _tensor(entry: Any) -> Tensor:
    fields = entry if isinstance(entry, dict) else {"Name": entry}
    described = _text(fields.get("Format/Datatype"))
    dims = _with_integers(fields.get("Dimensions"))
    return Tensor(
        _text(fields.get("Name")),
        dtype_of(described or _text(fields.get("Datatype") or fields.get("DataType"))),
        tuple(size if is_size(size) else -1 for size in dims) if isinstance(dims, list) else None,
        layout_of(described or _text(fields.get("Format"))),
    )


def _with_integers(value: Any) -> Any:
    """Tools that rewrite JSON turn 12 into 12.0 or "12"."""
    if isinstance(value, list):
        return [_integer(item) for item in value]
    if isinstance(value, dict):
        return {key: _integer(item) for key, item in value.items()}
    return _integer(value)


def _integer(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and _WHOLE.fullmatch(value) else value


def is_size(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""
