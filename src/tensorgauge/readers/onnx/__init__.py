"""ONNX files, read without the onnx package and without touching their weights."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from tensorgauge import sym
from tensorgauge.errors import InputError
from tensorgauge.ir import Builder, Graph, Shape
from tensorgauge.readers.onnx import rules
from tensorgauge.readers.onnx.decode import decode_model
from tensorgauge.readers.onnx.dimensions import Dimensions
from tensorgauge.readers.onnx.ordering import check_function_expansion, sort_nodes
from tensorgauge.readers.onnx.proto import ModelProto, TypeProto
from tensorgauge.readers.onnx.scope import Reading, Scope
from tensorgauge.readers.onnx.tensor import Tensor
from tensorgauge.readers.onnx.wire import Buffer, DamagedError
from tensorgauge.readers.options import ReadOptions


def read(path: Path, options: ReadOptions) -> Graph:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
        model = parse(buffer)
    return translate(model, path.name, options, path.parent)[0]


def parse(buffer: Buffer) -> ModelProto:
    try:
        model = decode_model(buffer)
    except DamagedError as error:
        raise InputError(f"is not an ONNX model, or is truncated: {error}") from None
    check_function_expansion(model)
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        sort_nodes(graph)
    return model


def translate(
    model: ModelProto, name: str, options: ReadOptions, folder: Path | None = None
) -> tuple[Graph, list[Tensor]]:
    """The graph, and what is known of each of its outputs."""
    graph, outputs, least = _translate(model, name, options, folder, {})
    if least:  # with the sizes that its windows need, far more comparisons are decided
        graph, outputs, _ = _translate(model, name, options, folder, least)
    return graph, outputs


def _translate(
    model: ModelProto,
    name: str,
    options: ReadOptions,
    folder: Path | None,
    least: Mapping[str, int],
) -> tuple[Graph, list[Tensor], dict[str, int]]:
    builder = Builder(name, "onnx")
    dims = Dimensions(builder, options.dims, least)
    weights = {proto.name for proto in model.graph.initializers}  # old models list them as inputs
    declared = {n: model.graph.declared[n] for n in model.graph.inputs if n not in weights}
    inputs = {
        input_name: _input(builder, dims, input_name, declared[input_name], shape)
        for input_name, shape in dims.input_shapes(declared, options.inputs).items()
    }
    overridden = any(
        isinstance(fixed, int) and fixed not in (size, -1)
        for input_name in declared.keys() & options.inputs.keys()
        for fixed, size in zip(
            declared[input_name].dims or (), options.inputs[input_name], strict=False
        )
    )
    if overridden:
        builder.notes.append("A fixed input size is overridden; running it so needs a new export.")
    if model.opsets.get("", 0) > rules.NEWEST_OPSET:
        builder.notes.append(
            f"Opset {model.opsets['']} is read as {rules.NEWEST_OPSET}, the newest known here."
        )
    scope = Scope(Reading(model, dims, folder, not overridden), model.graph, builder)
    outputs = scope.run([inputs.get(input_name) for input_name in model.graph.inputs])
    graph = builder.finish(tensor.value for tensor in outputs)
    graph.bound = dims.bound
    return graph, outputs, dims.least


def _input(
    builder: Builder, dims: Dimensions, name: str, declared: TypeProto, shape: Shape | None
) -> Tensor:
    element = declared.dims
    # A sequence's elements are known to be alike only if their sizes are fixed.
    if (
        declared.container != "sequence"
        or element is None
        or not all(isinstance(d, int) for d in element)
    ):
        return Tensor(builder.value(name, declared.dtype, shape, "input"))
    length, sizes = dims.named(f"{name}_len", lo=0), cast("Shape", element)
    sequence = Tensor(builder.value(name, declared.dtype, (length * sym.product(sizes),), "input"))
    sequence.runs = ((length, sizes),)
    return sequence
