"""Sizes and counts as people write them, and as hardware rounds them."""

from __future__ import annotations

import math
import re

from tensorgauge.errors import UsageError

MIB, GIB = 1 << 20, 1 << 30
_PREFIXES = "kmgtpe"
_AMOUNT = r"(\d{1,30}(?:\.\d{0,30})?(?:e\+?\d{1,2})?|\.\d{1,30})\s*(?:([kmgtpe])(i?))?b?"


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def divisors(*counts: int) -> list[int]:
    """Return the numbers that divide all of `counts`, in rising order."""
    common = math.gcd(*counts) or 1
    small = [n for n in range(1, math.isqrt(common) + 1) if common % n == 0]
    return sorted({*small, *(common // n for n in small)})


def parse_amount(text: str) -> int:
    """Bytes or a count. "24GiB" is binary; "24GB" and "5G" are decimal."""
    match = re.fullmatch(_AMOUNT, text.strip().lower().replace("_", ""))
    if not match:
        raise UsageError(f"{text!r} is not an amount such as 1048576, 512MiB, 24GB or 5G")
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    mantissa, _, exponent = number.partition("e")
    whole, _, decimals = mantissa.partition(".")
    scale = 10 ** int(exponent or 0) * (1024 if binary else 1000) ** power
    return int(int(whole + decimals) * scale // 10 ** len(decimals))


def parse_share(text: str, whole: int) -> int:
    """Return a percentage such as "12.5%" of `whole`, rounded up."""
    match = re.fullmatch(r"(?=\.?\d)(\d{0,3})(?:\.(\d{0,30}))?\s*%", text.strip())
    if match:
        decimals = match[2] or ""
        parts, of = int(match[1] + decimals), 100 * 10 ** len(decimals)
        if parts <= of:
            return int(-(-whole * parts // of))
    raise UsageError(f"{text!r} is not a share from 0% to 100%")


def format_bytes(count: int) -> str:
    """In binary units: "12.34 GiB", "512 B"."""
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"), 2)


def format_count(count: int) -> str:
    """In decimal units: "4.09 G", "512"."""
    return _scaled(count, 1000, ("", "k", "M", "G", "T", "P", "E"), 2).rstrip()


def format_ms(milliseconds: float) -> str:
    if abs(milliseconds) >= 1000:
        return f"{milliseconds / 1000:,.2f} s"
    return f"{milliseconds:.3f} ms" if abs(milliseconds) >= 0.1 else f"{milliseconds * 1000:.2f} us"


def _scaled(count: int, step: int, units: tuple[str, ...], decimals: int) -> str:
    if abs(count) < step:
        return f"{count} {units[0]}"
    for power, unit in enumerate(units):
        if abs(count) < step ** (power + 1):
            return f"{count / step**power:.{decimals}f} {unit}"
    return f"{count} {units[0]}"
