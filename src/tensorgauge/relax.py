"""A drop-in for the memory pass in MLC LLM's compilation pipeline. Needs the `tvm` extra."""

from __future__ import annotations

import json
import logging
import warnings
from typing import Any

from tensorgauge.errors import GapWarning, require_extra
from tensorgauge.readers.relax.allocations import Requested
from tensorgauge.readers.relax.module import requested_by_function

require_extra("tvm", "tvm")

import tvm  # noqa: E402

from tensorgauge.readers.relax.live import wrap  # noqa: E402

__all__ = ["AttachMetadataWithMemoryUsage"]

logger = logging.getLogger(__name__)

_FUNCTION = "_metadata"
_SYMBOLIC_KEY = "memory_usage_symbolic"


@tvm.transform.module_pass(opt_level=0, name="AttachMetadata")
class AttachMetadataWithMemoryUsage:
    """Record what each Relax function allocates, and make `metadata` readable from the VM.

    Run it after `StaticPlanBlockMemory`. It sets `metadata["memory_usage"]` to integers, and
    `metadata["memory_usage_symbolic"]` for the functions whose size is no plain number.
    """

    def __init__(self, metadata: dict[str, Any]) -> None:
        self.metadata = metadata

    def transform_module(self, mod: Any, _ctx: Any) -> Any:
        found = requested_by_function(wrap(mod))
        found.pop(_FUNCTION, None)
        usage = {name: _integer_bytes(request) for name, request in found.items()}
        symbolic = {
            name: request.bytes.to_dict()
            | {"upper_bounds": request.upper_bounds, "unknown": list(request.unknown)}
            for name, request in found.items()
            if request.bytes.value is None
        }
        for name, request in found.items():
            logger.info("[Memory usage] Function `%s`: %.2f MB", name, usage[name] / 2**20)
            if request.bytes.max is None:
                _warn_unbounded(name, request)
        self.metadata["memory_usage"] = usage
        self.metadata.pop(_SYMBOLIC_KEY, None)
        if symbolic:
            self.metadata[_SYMBOLIC_KEY] = symbolic
        result = mod.clone()
        result[_FUNCTION] = _returning(json.dumps(self.metadata))
        return result


def _integer_bytes(request: Requested) -> int:
    return request.bounded_bytes if request.bytes.max is None else request.bytes.max


def _warn_unbounded(name: str, request: Requested) -> None:
    cause = "; ".join(request.unknown[:3]) or (
        f"it allocates {request.bytes.formula} bytes, which tir_var_upper_bound does not bound"
    )
    warnings.warn(
        f"memory_usage[{name!r}] holds only the allocations that have a bound: {cause}. "
        f"See metadata[{_SYMBOLIC_KEY!r}].",
        GapWarning,
        stacklevel=2,
    )


def _returning(text: str) -> Any:
    builder = tvm.relax.BlockBuilder()
    with builder.function(_FUNCTION, params=[]):
        builder.emit_func_output(tvm.ir.StringImm(text))
    return builder.finalize()[_FUNCTION]
