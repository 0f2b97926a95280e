"""The bytes that a row's inputs and outputs take together."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from tensorgauge.errors import InputError
from tensorgauge.ir.graph import bytes_of
from tensorgauge.quantity import UNBOUNDED, Quantity, add_up
from tensorgauge.readers.ascend.cells import BLOCKED_RANKS, read_side, slot_kinds

_LONGEST_PLAIN_CELL = 1_000
_LARGEST_PLAIN_BYTES = 2**59


class RowSize(NamedTuple):
    bytes: Quantity
    gaps: tuple[tuple[str, str], ...] = ()  # kind and name
    recorded: bool = True  # False where the profiler wrote no shapes
    error: str = ""


def bad_row(error: str) -> RowSize:
    return RowSize(UNBOUNDED, (("bad-row", "unreadable"),), error=error)


@lru_cache(maxsize=1024)
def row_size(cells: tuple[str, ...]) -> RowSize:
    """`cells` are the inputs' shapes, dtypes and formats, and then the outputs'."""
    try:
        sides = read_side(*cells[:3]), read_side(*cells[3:6])
    except InputError as error:
        return bad_row(str(error))
    recorded = all(side.recorded for side in sides)
    sizes = [] if recorded else [UNBOUNDED]
    gaps = [] if recorded else [("unknown-shape", "not recorded")]
    for tensor in (tensor for side in sides for tensor in side.slots if tensor):
        elements = None if tensor.shape is None else math.prod(tensor.shape)
        sizes.append(bytes_of(tensor.dtype, elements))
        if tensor.dtype.bits is None:
            gaps.append(("unknown-dtype", tensor.dtype.name))
        if elements is None:
            gaps.append(("unknown-shape", "dynamic"))
    return RowSize(add_up(sizes), tuple(dict.fromkeys(gaps)), recorded)


def exact_bytes(shapes: str, dtypes: str, formats: str) -> int | None:
    """The bytes of one plainly written side of a row, several times faster than `row_size`.

    None means that the side needs `row_size`.
    """
    slots = shapes.strip('"').split(";")
    plan = _plan(dtypes, formats)
    if len(slots) > len(plan) or len(shapes) > _LONGEST_PLAIN_CELL or "-" in shapes:
        return None
    total = 0
    try:
        for slot, (bits, least_rank, scalar_bytes) in zip(slots, plan):  # noqa: B905 (speed)
            if not slot:
                total += scalar_bytes
                continue
            sizes = slot.split(",")
            if len(sizes) < least_rank:
                return None
            for size in sizes:
                bits *= int(size)
            total += (bits + 7) >> 3
    except ValueError:
        return None
    return total if total < _LARGEST_PLAIN_BYTES else None


@lru_cache(maxsize=1024)
def _plan(dtypes: str, formats: str) -> tuple[tuple[int, int, int], ...]:
    """For each slot: bits per element, the least rank of a plain shape, and bytes if empty."""
    plan = []
    for dtype, layout in slot_kinds(dtypes, formats):
        if dtype is None:
            plan.append((0, _LONGEST_PLAIN_CELL, 0))  # no shape is plain without a dtype
        elif dtype.bits is None:
            return ()
        else:
            scalar_bytes = 0 if layout == "NULL" else (dtype.bits + 7) // 8
            plan.append((dtype.bits, BLOCKED_RANKS.get(layout, 0), scalar_bytes))
    return tuple(plan)
