"""The primitives that the JAX reader knows, and how it describes them."""

from __future__ import annotations

from collections.abc import Iterable

from tensorgauge.readers.jaxpr.primitives import CALLS, FAMILIES, IDENTITIES

_INLINED = "inlined"
_WITH_BODIES = {
    **dict.fromkeys((*CALLS, "custom_linear_solve", "run_state", "run_scoped"), _INLINED),
    **dict.fromkeys(("scan", "while", "shard_map", "pallas_call", "core_map", "mpmd_map"), "Loop"),
    "cond": "Branch",
}


def rows() -> Iterable[tuple[str, str]]:
    described = {name: family for family, rules in FAMILIES.items() for name in rules}
    described |= dict.fromkeys(IDENTITIES, "no node") | _WITH_BODIES
    return sorted(described.items())
