"""Operators that pick or replace parts of a tensor."""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge.ir import ops
from tensorgauge.ir.dtypes import INT64
from tensorgauge.readers.onnx.cells import Cell, Unknown
from tensorgauge.readers.onnx.shapes import axis_in, pick, static, strides_of, with_dim
from tensorgauge.readers.onnx.site import MICROSOFT, MismatchError, Site, is_small, rule
from tensorgauge.readers.onnx.tensor import Tensor
from tensorgauge.sym import Dim

_GATHER = ops.Move("gather")
# Exporters write the largest int32 or int64, or something near it, for "to the end".
_OPEN_END = 10**9


@rule("Gather")
def gather(site: Site) -> ops.Move:
    table, indices = site[0], site[1]
    axis = axis_in(site.attribute("axis", 0), len(table.shape))
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    cells = table.worth_following()
    picks = [index for index in indices.cells or () if isinstance(index, int)]
    if cells and picks and is_small(shape) and len(picks) == indices.size:
        ranges: list[list[int]] = [list(range(size)) for size in static(table.shape)]
        ranges[axis] = [ranges[axis][index] for index in picks]
        site.give(table.dtype, shape, pick(cells, strides_of(table.shape), ranges))
    else:
        site.give(table.dtype, shape)
    return _GATHER


@rule("GatherElements")
def gather_elements(site: Site) -> ops.Move:
    site.give(site[0].dtype, site[1].shape, _picked_from_vector(site))
    return _GATHER


def _vector_places(site: Site) -> list[int] | None:
    """The indices in input 1, if they are known and input 0 is a vector that may hold sizes."""
    places = [index for index in site[1].cells or () if isinstance(index, int)]
    is_followed = len(site[0].shape) == 1 and site[0].cells is not None
    return places if is_followed and places and len(places) == site[1].size else None


def _picked_from_vector(site: Site) -> list[Cell] | None:
    vector, places = site[0].cells or [], _vector_places(site)
    return None if places is None else [vector[place] for place in places]


@rule("GatherND")
@rule("GatherND", MICROSOFT)
def gather_nd(site: Site) -> ops.Move:
    *leading, depth = site[1].shape
    if not isinstance(depth, int):
        raise site.unknown()
    shape = (*leading, *site[0].shape[site.attribute("batch_dims", 0) + depth :])
    site.give(site[0].dtype, shape, _picked_from_vector(site))
    return _GATHER


@rule("Slice")
def slice_(site: Site) -> ops.Move:
    source = site[0]
    shape = list(source.shape)
    starts, ends = site.cells(1, "starts") or [], site.cells(2, "ends") or []
    steps = site.cells(4) or [1] * len(starts)
    if site.is_open(3):
        site.give(source.dtype, site.fresh_shape(len(shape), shape))
        return _GATHER
    axes = site.integers(3, "axes") or range(len(starts))
    cells = source.cells
    ranges = [range(size) for size in static(source.shape)] if cells else []
    for given, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(given, len(shape))
        first, shape[axis] = _slice_axis(site, axis, shape[axis], start, end, step)
        length = shape[axis]
        if cells and isinstance(first, int) and isinstance(length, int) and isinstance(step, int):
            ranges[axis] = range(first, first + length * step, step)
        else:
            cells = None
    site.give(source.dtype, shape, pick(cells, strides_of(source.shape), ranges) if cells else None)
    return _GATHER


def _slice_axis(
    site: Site, axis: int, size: Dim, start: Cell, end: Cell, step: Cell
) -> tuple[Dim | None, Dim]:
    """The first index and the number of elements."""
    if not (
        isinstance(start, int | sym.Expr)
        and isinstance(end, int | sym.Expr)
        and isinstance(step, int)
    ):
        return None, site.fresh(f"dim{axis}", size)
    if step == 0:
        raise MismatchError("its step is 0")
    if size == 0:
        return 0, 0
    if step > 0:
        first, span = _index(site, start, size, 0, size), _forward_span(site, start, end, size)
    else:
        first = _index(site, start, size, 0, size - 1)
        span = first - _index(site, end, size, -1, size - 1)
    if isinstance(size, sym.Expr) and abs(step) >= _OPEN_END:
        return first, sym.maximum(sym.minimum(span, 1), 0)
    return first, sym.ceildiv(span if site.dims.is_size(span) else sym.maximum(span, 0), abs(step))


def _forward_span(site: Site, start: Dim, end: Dim, size: Dim) -> Dim:
    """End minus start, negative if they cross. Clamped only once, so chains stay short."""

    def is_near(index: Dim) -> bool:
        return not isinstance(index, int) or abs(index) < _OPEN_END

    firsts, lasts = [_index(site, start, size, 0, size)], [_index(site, end, size, 0, size)]
    if is_near(start) and site.dims.is_size(start):
        firsts = [start]
    elif is_near(start) and sym.at_least(-1, start):
        firsts = [size + start, 0]
    if is_near(end) and site.dims.is_size(end):
        lasts = [end, size]
    elif is_near(end) and sym.at_least(-1, end):
        lasts = [size + end]
    return sym.minimum(*(last - first for last in lasts for first in firsts))


def _index(site: Site, index: Dim, size: Dim, lowest: int, highest: Dim) -> Dim:
    """Counted from the front, and clamped."""
    if isinstance(index, int) and isinstance(size, sym.Expr) and abs(index) >= _OPEN_END:
        return highest if index > 0 else lowest
    if index == 0 and highest == size:
        return 0
    if site.dims.is_size(index):
        return sym.minimum(index, highest)
    if sym.at_least(-1, index):
        return sym.maximum(index + size, lowest)
    is_negative = sym.minimum(sym.maximum(-index, 0), 1)
    return sym.minimum(sym.maximum(index + is_negative * size, lowest), highest)


@rule("Scatter ScatterElements ScatterND")
def scatter(site: Site) -> ops.Move | ops.Op:
    result = site.give_like(site[0])
    reduction = site.attribute("reduction", "none")
    if reduction == "none":
        if (places := _vector_places(site)) and (updates := site[2].followed()):
            result.cells = list(site[0].cells or ())
            for place, update in zip(places, updates, strict=True):
                result.cells[place] = update
        return ops.Move()
    return ops.fuse(ops.Move(), ops.Elementwise(reduction, site[2].size, site[0].dtype.kind))


@rule("TensorScatter")
def tensor_scatter(site: Site) -> ops.Move:
    site.give_like(site[0])
    return ops.Move()


def _count_nonzero(site: Site, mask: Tensor, most: Dim) -> Dim:
    if isinstance(mask.fill, int | float):
        return mask.size if mask.fill else 0
    if mask.cells is not None and all(isinstance(cell, int | float) for cell in mask.cells):
        return sum(cell != 0 for cell in mask.cells)
    return site.size(mask.nonzero_count(), most=most)


@rule("NonZero")
def nonzero(site: Site) -> ops.Elementwise:
    mask = site[0]
    count = _count_nonzero(site, mask, mask.size)
    cells: list[Cell] | None = None
    if mask.cells and len(mask.shape) == 1 and all(isinstance(c, int | float) for c in mask.cells):
        cells = [index for index, cell in enumerate(mask.cells) if cell]
    site.give(INT64, (len(mask.shape), count), cells)
    return ops.Elementwise("compare", mask.size, mask.dtype.kind)


@rule("Compress")
def compress(site: Site) -> ops.Move:
    axis = site.attribute("axis")
    shape = (site[0].size,) if axis is None else site[0].shape
    axis = axis_in(axis or 0, len(shape))
    count = _count_nonzero(site, site[1], site[1].size)
    site.give(site[0].dtype, with_dim(shape, axis, sym.minimum(count, shape[axis])))
    return _GATHER


@rule("TopK")
def top_k(site: Site) -> ops.Routine:
    shape = site[0].shape
    axis = axis_in(site.attribute("axis", -1), len(shape))
    (k,) = site.sizes(1, "k", most=shape[axis])
    site.give(site[0].dtype, with_dim(shape, axis, k))
    site.give(INT64, with_dim(shape, axis, k))
    rows = sym.product(with_dim(shape, axis, 1))
    return ops.Routine("top_k", rows, shape[axis], k, site[0].dtype.kind)


@rule("Unique")
def unique(site: Site) -> ops.Routine:
    axis = site.attribute("axis")
    shape = (site[0].size,) if axis is None else site[0].shape
    axis = axis_in(axis or 0, len(shape))
    count = site.fresh(most=shape[axis])
    site.give(site[0].dtype, with_dim(shape, axis, count))
    for length in (count, shape[axis], count):
        site.give(INT64, (length,))
    return ops.Routine(
        "sort", sym.product(with_dim(shape, axis, 1)), shape[axis], 1, site[0].dtype.kind
    )


@rule("NonMaxSuppression")
def non_max_suppression(site: Site) -> ops.Routine:
    batch, classes, boxes = site[1].shape
    (limit,) = site.cells(2) or [0]
    kept = (
        boxes
        if isinstance(limit, Unknown)
        else sym.minimum(sym.maximum(site.size(limit), 0), boxes)
    )
    site.give(INT64, (site.fresh(most=batch * classes * kept), 3))
    return ops.Routine("non_max_suppression", batch * classes, boxes)
