"""Which Relax operators have a description."""

from __future__ import annotations

from collections.abc import Iterable

from tensorgauge.readers.relax import calls
from tensorgauge.readers.relax.rules import RULES


def rows() -> Iterable[tuple[str, str]]:
    described = {
        **{name: rule.described_as for name, rule in RULES.items()},
        **dict.fromkeys((*calls.STORAGE, "builtin.alloc_tensor"), "Alloc"),
        **dict.fromkeys(calls.VIEWS, "View"),
        **{name: "Counted, Elementwise" if "tir" in name else "gap" for name in calls.WRAPPERS},
        **dict.fromkeys(("invoke_closure", "invoke_pure_closure"), "Call"),
    }
    return [(f"relax.{name}", described[name]) for name in sorted(described)]
