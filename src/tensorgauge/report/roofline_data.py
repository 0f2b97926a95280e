"""A roofline as JSON."""

from __future__ import annotations

from functools import cache
from typing import Any

from tensorgauge.timing import Bound, Roofline


def roofline_data(roofline: Roofline) -> dict[str, Any]:
    device = roofline.device
    figures = cache(bound_data)
    peaks = dict.fromkeys(layer.bound.peak for layer in roofline.layers)
    return {
        "device": device.name,
        "title": device.title,
        "bandwidth": device.bandwidth.value if device.bandwidth else None,
        "peaks": {peak.name: peak.per_second for peak in peaks if peak},
        "bound_ms": roofline.ms,
        "fused_bound_ms": roofline.fused_ms,
        "bound_ms_by_limit": roofline.ms_by_limit,
        "smallest_dims": roofline.smallest_dims,
        "gaps": [gap.to_dict() for gap in roofline.gaps],
        "layers": [
            {"name": node.name, "op": node.native, **figures(bound)}
            for node, bound in roofline.layers
        ],
    }


def bound_data(bound: Bound) -> dict[str, Any]:
    return {
        "bound_ms": bound.ms,
        "limit": bound.limit,
        "compute_ms": bound.compute_ms,
        "memory_ms": bound.memory_ms,
        "flops": bound.flops,
        "traffic_bytes": bound.traffic_bytes,
        "peak": bound.peak.name if bound.peak else None,
        "missing": list(bound.missing),
    }
