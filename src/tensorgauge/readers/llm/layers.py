"""The pieces that every block is made of: weights, projections, norms and sums."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensorgauge import sym
from tensorgauge.ir import Builder, Shape, Value, ops
from tensorgauge.ir.dtypes import UINT8
from tensorgauge.ir.graph import SCALES_TERM, Role
from tensorgauge.readers.llm.decoder import Decoder
from tensorgauge.readers.llm.model import LanguageModel
from tensorgauge.readers.llm.quantization import Use
from tensorgauge.readers.llm.tensors import Encoding
from tensorgauge.sym import Dim


def store(
    builder: Builder, name: str, shape: Shape, encoding: Encoding, role: Role = "weight"
) -> list[Value]:
    values = [builder.value(name, encoding.dtype, shape, role)]
    if encoding.scale_bytes:
        scales = (encoding.scale_bytes,)
        values.append(builder.value(f"{name}.scales", UINT8, scales, role, term=SCALES_TERM))
    return values


def shape_of(value: Value) -> Shape:
    assert value.type.shape is not None
    return value.type.shape


def rows_of(value: Value) -> Dim:
    return sym.product(shape_of(value)[:-1])


def elements_of(value: Value) -> Dim:
    return sym.product(shape_of(value))


class Layers:
    """Adds nodes for one device of `shards`. A size comes as a pair: whole, and on this device."""

    def __init__(self, builder: Builder, model: LanguageModel, decoder: Decoder, shards: int):
        self.builder, self.model, self.decoder, self.shards = builder, model, decoder, shards

    def split(self, size: int) -> tuple[int, int]:
        return size, -(-size // self.shards)

    def weight(self, name: str, sizes: Sequence[tuple[int, int] | int], use: Use) -> list[Value]:
        """The weight and then its scales; nothing if the checkpoint lacks it."""
        whole, local = zip(*((s, s) if isinstance(s, int) else s for s in sizes), strict=True)
        encoding = self.model.storage.encoding(name, whole, use)
        if encoding is None:
            return []
        scale_bytes = -(-encoding.scale_bytes * math.prod(local) // math.prod(whole))
        role: Role = "state" if use == "buffer" else "weight"
        return store(self.builder, name, local, encoding._replace(scale_bytes=scale_bytes), role)

    def emit(
        self, name: str, op: ops.Op, native: str, inputs: Sequence[Value], *shapes: Shape
    ) -> list[Value]:
        element = self.model.activation_type
        names = [name] if len(shapes) == 1 else [f"{name}.{i}" for i in range(len(shapes))]
        outputs = [self.builder.value(n, element, s) for n, s in zip(names, shapes, strict=True)]
        self.node(name, op, native, inputs, outputs)
        return outputs

    def node(
        self, name: str, op: ops.Op, native: str, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        scope = "/".join(name.split(".")[:-1])
        self.builder.node(name, op, inputs, outputs, native, scope)

    def linear(
        self,
        name: str,
        x: Value,
        outputs: tuple[int, int] | int,
        *,
        bias: bool = False,
        whole_inputs: int | None = None,
        use: Use = "linear",
    ) -> Value:
        """With `whole_inputs`, `x` is this device's part of that many features."""
        *leading, inputs = shape_of(x)
        assert isinstance(inputs, int)
        weights = self.weight(f"{name}.weight", (outputs, (whole_inputs or inputs, inputs)), use)
        if bias:
            weights += self.weight(f"{name}.bias", (outputs,), "vector")
        features = outputs if isinstance(outputs, int) else outputs[1]
        op = ops.Contraction(1, rows_of(x), features, inputs, bias)
        return self.emit(name, op, "Linear", [x, *weights], (*leading, features))[0]

    def norm(self, name: str, x: Value, width: tuple[int, int] | int | None = None) -> Value:
        width = width or self.decoder.hidden
        function = self.decoder.style.norm
        has_bias = function == "standardize"
        weights = self.weight(f"{name}.weight", (width,), "vector")
        if has_bias:
            weights += self.weight(f"{name}.bias", (width,), "vector")
        local = width if isinstance(width, int) else width[1]
        op = ops.Normalize(function, elements_of(x) // local, local, True, has_bias)
        native = "LayerNorm" if has_bias else "RMSNorm"
        return self.emit(name, op, native, [x, *weights], shape_of(x))[0]

    def elementwise(self, name: str, function: str, *inputs: Value) -> Value:
        op = ops.Elementwise(function, elements_of(inputs[0]))
        return self.emit(name, op, function, inputs, shape_of(inputs[0]))[0]

    def slices(self, name: str, x: Value, *widths: int) -> list[Value]:
        """Views that divide the last axis."""
        parts = [
            self.builder.value(f"{name}.{i}", x.type.dtype, (*shape_of(x)[:-1], width), base=x)
            for i, width in enumerate(widths)
        ]
        self.node(name, ops.View(), "Split", [x], parts)
        return parts

    def sum_shards(self, name: str, x: Value) -> Value:
        if self.shards == 1:
            return x
        op = ops.Collective("all_reduce", self.shards, elements_of(x), x.type.dtype.bits or 0)
        total = replace(x, name=name, base=x)
        self.node(name, op, "AllReduce", [x], [total])
        return total
