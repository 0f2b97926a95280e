"""Stored tensors: which are parameters, and the values of the small ones."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tensorgauge.ir import Builder, Node, ops
from tensorgauge.ir.graph import Role
from tensorgauge.readers.onnx.decode import raw_values
from tensorgauge.readers.onnx.proto import TensorProto, may_decide_shapes
from tensorgauge.readers.onnx.tensor import Tensor

_SHAPE_DTYPES = ("int64", "int32", "bool")
_LONGEST_SHAPE_OPERAND = 64


def store(
    builder: Builder, name: str, proto: TensorProto, folder: Path | None, *, inline: bool
) -> Tensor:
    """`inline` is for a Constant node, where a single number is a literal of the model's code."""
    count = math.prod(proto.dims)
    is_operand = proto.dtype.name in _SHAPE_DTYPES and count <= _LONGEST_SHAPE_OPERAND
    role: Role = "constant" if is_operand or (inline and count <= 1) else "weight"
    value = builder.value(name, proto.dtype, proto.dims, role)
    if proto.sparse:
        builder.notes.append(
            "Sparse tensors are sized as the dense ones that a runtime makes of them."
        )
    if proto.values is None and proto.external and folder and may_decide_shapes(proto.dtype, count):
        return Tensor(value, _external_values(proto, proto.external, folder))
    return Tensor(value, proto.values)


def settle_roles(node: Node, inputs: list[Tensor]) -> None:
    """What a stored tensor is shows in how it is used."""
    op = ops.main_part(node.op)
    if node.native == "BatchNormalization":
        for statistic in inputs[3:]:
            if statistic.value.role == "weight" and statistic not in inputs[:3]:
                statistic.value.role = "state"
    elif isinstance(op, ops.Contraction | ops.Conv) or node.native == "DequantizeLinear":
        for tensor in inputs:  # small integer tensors start out as shape operands
            if tensor.value.role == "constant" and tensor.dtype.kind == "int":
                tensor.value.role = "weight"


def _external_values(
    proto: TensorProto, external: dict[str, str], folder: Path
) -> list[Any] | None:
    """Shape operands land in the data file when a model is saved with no size threshold."""
    location = Path(external.get("location", ""))
    if location.is_absolute() or ".." in location.parts or not proto.dtype.bits:
        return None
    length = math.prod(proto.dims) * proto.dtype.bits // 8
    try:
        if not (folder / location).is_file():
            return None
        with (folder / location).open("rb") as file:
            file.seek(int(external.get("offset", 0)))
            data = file.read(length)
    except (OSError, ValueError, OverflowError):
        return None
    return raw_values(proto.dtype, data) if len(data) == length else None
