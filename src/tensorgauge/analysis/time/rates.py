"""Picks the peak rate of a device that applies to work of a given dtype.

Where several could apply the fastest is taken, because a slower one would break the bound.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorgauge.hardware import Device, Figure
from tensorgauge.ir.dtypes import UNKNOWN, DType


class Peak(NamedTuple):
    name: str  # the device file's key, such as "matrix.tf32"
    per_second: int | None  # None when the device does not state it


def matrix_peak(device: Device, *operands: DType, written_as: Sequence[DType] = ()) -> Peak:
    """Return the peak rate of a matrix product of `operands`.

    The device must state a rate for the widest operand. A narrower integer operand allows integer
    arithmetic too: some kernels for quantised weights quantise the activations as they go.
    `written_as` are the types that Q/DQ operands have in the graph, which a runtime may keep.
    """
    widest = _widest(operands)
    needed = [key for dtype in widest for key in _matrix_keys(dtype)]
    allowed = [key for dtype in (*operands, *written_as) for key in _matrix_keys(dtype)]
    if any(dtype.kind == "int" and (dtype.bits or 0) < 8 for dtype in operands):
        allowed.append("int8")
    if not any(key in device.matrix for key in needed):
        return Peak(f"matrix.{needed[0]}", None)
    return _fastest("matrix", device.matrix, allowed)


def vector_peak(device: Device, *operands: DType) -> Peak:
    """Return the peak rate of vector arithmetic, which may run in any operand's type."""
    if device.backend == "cuda":  # which has float8 only in its matrix units
        operands = tuple(dtype for dtype in operands if dtype.bits != 8) or operands
    keys = [_key(dtype) for dtype in operands or (UNKNOWN,)]
    # A narrow type whose rate is not stated may be the faster one.
    narrowest = _key(min(operands, key=lambda dtype: dtype.bits or 0, default=UNKNOWN))
    if narrowest not in device.vector:
        return Peak(f"vector.{narrowest}", None)
    return _fastest("vector", device.vector, keys)


def _widest(operands: Sequence[DType]) -> list[DType]:
    if not operands or any(dtype.bits is None for dtype in operands):
        return [next((dtype for dtype in operands if dtype.bits is None), UNKNOWN)]
    bits = max(dtype.bits or 0 for dtype in operands)
    return [dtype for dtype in operands if dtype.bits == bits]


def _key(dtype: DType) -> str:
    """Return the device file's name for a dtype. Signed and unsigned integers share one."""
    return dtype.name.removeprefix("u") if dtype.kind == "int" else dtype.name


def rate_key(dtype: DType) -> str:
    """Return the key of the matrix rate that all formats like `dtype` share."""
    return "float8" if dtype.name.startswith("float8") else _key(dtype)


def _matrix_keys(dtype: DType) -> tuple[str, ...]:
    if dtype.name == "float32":
        return ("float32", "tf32")  # runtimes use TF32 without a change to the graph
    if dtype.name.startswith("float8"):
        return ("float8", dtype.name)
    return (_key(dtype), dtype.name)


def _fastest(table: str, rates: Mapping[str, Figure], keys: Iterable[str]) -> Peak:
    key = max((key for key in keys if key in rates), key=lambda key: rates[key].value)
    return Peak(f"{table}.{key}", rates[key].value)
