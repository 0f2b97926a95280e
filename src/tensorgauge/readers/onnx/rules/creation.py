"""Operators that make tensors out of attributes or shapes."""

from __future__ import annotations

import math

from tensorgauge import sym
from tensorgauge.ir import ops
from tensorgauge.ir.dtypes import FLOAT32, INT32, INT64
from tensorgauge.readers.onnx.cells import Cell, Unknown, as_ratio, evaluate
from tensorgauge.readers.onnx.proto import TensorProto, literal_tensor
from tensorgauge.readers.onnx.shapes import axis_in, static
from tensorgauge.readers.onnx.site import MICROSOFT, MismatchError, Site, is_small, rule
from tensorgauge.sym import Dim

_FILL = ops.Move("fill")


@rule("Constant")
def constant(site: Site) -> None:
    ((key, given),) = site.attributes.items()
    proto = literal_tensor(key, given)  # a literal is left only where a function's caller gave it
    site.outputs.append(site.scope.store(site.node.outputs[0], proto, inline=True))


@rule("Shape")
def shape(site: Site) -> ops.Move:
    dims = site[0].shape[site.attribute("start", 0) : site.attribute("end")]
    site.dims.note_sizes(dims)
    site.give(INT64, (len(dims),), list(dims))
    return _FILL


@rule("Size")
def size(site: Site) -> ops.Move:
    site.give(INT64, (), [site[0].size])
    return _FILL


@rule("ConstantOfShape")
def constant_of_shape(site: Site) -> ops.Move:
    value = site.attribute("value", TensorProto("", FLOAT32, (), [0.0]))
    fill: Cell = value.values[0] if value.values else Unknown()
    dims = site.sizes(0)
    cells = [fill] * math.prod(static(dims)) if is_small(dims) else None
    site.give(value.dtype, dims, cells).fill = fill
    return _FILL


@rule("Range")
@rule("Range", MICROSOFT)
def arange(site: Site) -> ops.Move:
    start, limit, delta = ((site.cells(index) or [1])[0] for index in range(3))
    element = site[0].dtype
    length = _range_length(site, start, limit, delta)
    cells = None
    if isinstance(length, int) and is_small((length,)) and element.kind == "int":
        steps = (evaluate("Mul", (i, delta), element, site.dims.is_size) for i in range(length))
        cells = [evaluate("Add", (start, step), element, site.dims.is_size) for step in steps]
    site.give(element, (length,), cells)
    return _FILL


def _range_length(site: Site, start: Cell, limit: Cell, delta: Cell) -> Dim:
    if isinstance(limit, Unknown) and start == 0 and delta == 1 and site[1].dtype.kind == "int":
        return site.size(limit)
    first, last, step = as_ratio(start), as_ratio(limit), as_ratio(delta)
    if first is None or last is None or step is None or not isinstance(step.numerator, int):
        return site.fresh()
    if step.numerator == 0:
        raise MismatchError("its step is 0")
    if isinstance(start, float) and isinstance(limit, float) and isinstance(delta, float):
        return max(math.ceil((limit - start) / delta), 0)
    span = last.numerator * first.denominator - first.numerator * last.denominator
    divisor = first.denominator * last.denominator * step.numerator
    length = -(-span * step.denominator // divisor) if divisor != 1 else span * step.denominator
    return length if site.dims.is_size(length) else sym.maximum(length, 0)


@rule("EyeLike")
def eye_like(site: Site) -> ops.Move:
    site.give(site.dtype_attribute("dtype", site[0].dtype), site[0].shape)
    return _FILL


@rule("OneHot")
def one_hot(site: Site) -> ops.Move:
    dims = site[0].shape
    axis = axis_in(site.attribute("axis", -1), len(dims) + 1)
    site.give(site[2].dtype, (*dims[:axis], site.sizes(1)[0], *dims[axis:]))
    return ops.Move()


@rule("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli")
def random(site: Site) -> ops.Elementwise:
    like = site.get(0)
    element = site.dtype_attribute("dtype", like.dtype if like else FLOAT32)
    return ops.Elementwise(
        "random", site.give(element, like.shape if like else site.required("shape")).size
    )


@rule("Multinomial")
def multinomial(site: Site) -> ops.Routine:
    batch, classes = site[0].shape
    site.give(site.dtype_attribute("dtype", INT32), (batch, site.attribute("sample_size", 1)))
    return ops.Routine("multinomial", batch, classes)


@rule("TfIdfVectorizer")
def tf_idf(site: Site) -> ops.Elementwise:
    size = site.give(FLOAT32, (*site[0].shape[:-1], max(site.required("ngram_indexes")) + 1)).size
    return ops.Elementwise("mul" if "weights" in site.attributes else "cast", size)
