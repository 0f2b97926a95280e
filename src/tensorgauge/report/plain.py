"""Keeping names from a model as mere text."""

from __future__ import annotations

import re

# Control codes, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """`text` with anything that a terminal or a parser would act on spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text)


def shorten(text: str, width: int) -> str:
    """Without its middle, since a layer's name differs from its neighbours' at both ends."""
    if len(text) <= width:
        return text
    head = (width - 1) // 3
    return f"{text[:head]}…{text[head + 1 - width :]}"
