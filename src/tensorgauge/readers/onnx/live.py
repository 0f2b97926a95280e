"""An `onnx.ModelProto` that is already in memory."""

from __future__ import annotations

from typing import Any

from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph
from tensorgauge.readers.onnx import parse, translate
from tensorgauge.readers.options import ReadOptions


def read(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: ReadOptions) -> Graph:
    if args or kwargs:
        raise UsageError("an ONNX model takes no example inputs; give sizes with dims= or inputs=")
    if type(model).__name__ != "ModelProto":
        raise UsageError(f"pass an onnx.ModelProto, not a {type(model).__name__}")
    return translate(parse(model.SerializeToString()), model.graph.name or "model", options)[0]
