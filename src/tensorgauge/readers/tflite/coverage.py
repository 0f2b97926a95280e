"""The operators that this reader knows, for the documentation."""

from __future__ import annotations

from collections.abc import Iterable

from tensorgauge.readers.tflite.names import OPERATORS
from tensorgauge.readers.tflite.rules import CONTROL_FLOW, RULES


def rows() -> Iterable[tuple[str, str]]:
    known = {name: rule[0] for name, rule in (*RULES.items(), *CONTROL_FLOW.items())}
    names = set(OPERATORS) - {"PLACEHOLDER_FOR_GREATER_OP_CODES"}
    return [(name, known.get(name, "gap")) for name in sorted(names)]
