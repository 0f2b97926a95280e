"""Protobuf's wire format, read in place.

The protobuf library copies every tensor that it parses, and weights can sit at any depth, in a
Constant node of a subgraph for one. Stepping over them here keeps memory flat.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import TypeAlias

from tensorgauge.errors import InputError

Buffer: TypeAlias = bytes | mmap.mmap

# A field's number, and its start and end in the buffer. A varint has its value and VARINT instead.
Field: TypeAlias = tuple[int, int, int]
VARINT = -1
# A long list of floats that is not packed is stepped over: it stands as this number and a count.
FLOAT_RUN = -1

_FIXED_BYTES = {1: 8, 5: 4}
_RUN_FLOATS = 4096
_RELEASE_AFTER_BYTES = 4 << 20


class DamagedError(InputError):
    """The bytes are not a well-formed ONNX model."""


def fields(buffer: Buffer, position: int, end: int) -> list[Field]:
    if end < position:
        raise DamagedError("a number stands where a message belongs")
    found = []
    released = position
    try:
        while position < end:
            key = buffer[position]
            position += 1
            if key > 127:
                key, position = _varint(buffer, position - 1)
            wire_type = key & 7
            if wire_type == 2 or wire_type == 0:
                number = buffer[position]
                position += 1
                if number > 127:
                    number, position = _varint(buffer, position - 1)
                if wire_type == 0:
                    found.append((key >> 3, number, VARINT))
                    continue
            elif wire_type == 5 and key < 128 and _starts_run(buffer, position - 1, end):
                found.append((FLOAT_RUN, _RUN_FLOATS, VARINT))
                position += 5 * _RUN_FLOATS - 1
                release(buffer)
                continue
            elif wire_type in _FIXED_BYTES:
                number = _FIXED_BYTES[wire_type]
            else:
                raise DamagedError(f"byte {position - 1:,} starts no protobuf field")
            if key < 8:
                raise DamagedError(f"byte {position - 1:,} lies in no protobuf field")
            found.append((key >> 3, position, position + number))
            position += number
            if position - released > _RELEASE_AFTER_BYTES:
                release(buffer)
                released = position
    except IndexError:
        position = end + 1
    if position != end:
        raise DamagedError("it ends in the middle of a field")
    return found


def _starts_run(buffer: Buffer, start: int, end: int) -> bool:
    """Whether the next fields are all floats under one key, which take five bytes each."""
    stop = start + 5 * _RUN_FLOATS
    if stop > end or buffer[stop - 5] != buffer[start]:
        return False
    return buffer[start:stop:5].count(buffer[start]) == _RUN_FLOATS


def releasing(buffer: Buffer, parts: list[Field]) -> Iterator[Field]:
    """The same fields, with the pages behind them unmapped every few megabytes."""
    passed = 0
    for part in parts:
        yield part
        passed += max(part[2] - part[1], 0)
        if passed > _RELEASE_AFTER_BYTES:
            release(buffer)
            passed = 0


def release(buffer: Buffer) -> None:
    """Unmap the pages touched so far. The kernel maps megabytes around each byte that is read."""
    if isinstance(buffer, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        buffer.madvise(mmap.MADV_DONTNEED)


def text(buffer: Buffer, start: int, end: int) -> str:
    if end == VARINT:
        raise DamagedError("a number stands where text belongs")
    return buffer[start:end].decode("utf-8", "backslashreplace")


def signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def integers(buffer: Buffer, start: int, end: int) -> list[int]:
    """One occurrence of a repeated int64 field, packed or not."""
    if end == VARINT:
        return [signed(start)]
    numbers = []
    try:
        while start < end:
            number, start = _varint(buffer, start)
            numbers.append(signed(number))
    except IndexError:
        raise DamagedError("it ends in the middle of a number") from None
    return numbers


def unpack(code: str, data: bytes) -> list[float]:
    """Little-endian values of the struct type `code`."""
    count, rest = divmod(len(data), struct.calcsize(f"<{code}"))
    if rest:
        raise DamagedError("a list of numbers is cut short")
    return list(struct.unpack(f"<{count}{code}", data))


def _varint(buffer: Buffer, position: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = buffer[position]
        position += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number & 0xFFFF_FFFF_FFFF_FFFF, position
    raise DamagedError(f"the number at byte {position - 10:,} does not end")
