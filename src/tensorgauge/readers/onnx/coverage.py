"""The operators that this reader translates."""

from __future__ import annotations

from collections.abc import Iterator

from tensorgauge.readers.onnx import rules
from tensorgauge.readers.onnx.site import RULES


def rows() -> Iterator[tuple[str, str]]:
    rules.find_rule("", "")  # a miss imports every rule
    for (domain, name), function in sorted(RULES.items()):
        result = function.__annotations__["return"].replace("ops.Op", "ops.Fused")
        result = result.replace("ops.", "").replace(" | None", "").replace(" | ", ", ")
        yield f"{domain}.{name}".lstrip("."), "stored tensor" if result == "None" else result
    for name in rules.GAPS:
        yield name, "gap"
