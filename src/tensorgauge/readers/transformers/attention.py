"""Which of transformers' attention implementations a trace runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tensorgauge._util.records import replace
from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph, ops
from tensorgauge.ir.training import block_of
from tensorgauge.readers.options import Kernels
from tensorgauge.readers.torch.naming import scope_of

FLASH = "flash_attention_2"
_STAND_IN = "tensorgauge"  # transformers would look for the package under a name with "flash"
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_FLASH_CAPABILITY = (8, 0)


def window_of(config: Any) -> int | None:
    """Return the length from which transformers builds a square mask for local attention."""
    config = config.get_text_config()
    kinds = getattr(config, "layer_types", None)
    if kinds and not any("sliding" in kind or "chunked" in kind for kind in kinds):
        return None
    sizes = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
    return next((size for size in sizes if isinstance(size, int) and size > 1), None)


def selection_of(config: Any) -> int | None:
    """Return how many keys sparse attention selects for a query. Shorter sequences are padded."""
    config = config.get_text_config()
    blocks = (getattr(config, key, None) or 0 for key in ("index_topk_blocks", "index_block_size"))
    return getattr(config, "index_topk", None) or math.prod(blocks) or None


def choose(model: Any, wanted: str | None, kernels: Kernels | None, is_16_bit: bool) -> str:
    """Return the model's own default, or FlashAttention where that spares a window's mask."""
    has_kernel = bool(kernels and kernels.capability >= _FLASH_CAPABILITY and is_16_bit)
    abilities = ("_supports_attention_backend", "_supports_flash_attn")
    can_flash = has_kernel and all(getattr(model, name, False) for name in abilities)
    if wanted == FLASH and not can_flash:
        raise UsageError(
            f"{FLASH} needs 16-bit activations, compute capability 8.0 and a model that takes it"
        )
    if wanted == "sdpa" and not getattr(model, "_supports_sdpa", False):
        raise UsageError(f"{type(model).__name__} cannot use sdpa; set attn_implementation=eager")
    return wanted or (
        FLASH if can_flash and window_of(model.config) else model.config._attn_implementation
    )


@contextmanager
def implemented_as(model: Any, name: str) -> Iterator[dict[str, int]]:
    """Run `model` with this implementation. Yields each block's window, filled in by the run."""
    windows: dict[str, int] = {}
    blocks = {id(module): block_of(scope_of(path)) for path, module in model.named_modules()}

    def flash(
        module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any
    ) -> tuple[Any, None]:
        if window := options.get("sliding_window"):
            windows[blocks[id(module)]] = window
        with sdpa_kernel(_WITHOUT_CUDNN):
            result = torch.nn.functional.scaled_dot_product_attention(
                query,
                key,
                value,
                dropout_p=options.get("dropout", 0.0),
                is_causal=getattr(module, "is_causal", True),
                enable_gqa=key.shape[1] != query.shape[1],
            )
        return result.transpose(1, 2).contiguous(), None

    model.config._attn_implementation = _STAND_IN if name == FLASH else name
    registry: Any = ALL_ATTENTION_FUNCTIONS
    registry[_STAND_IN] = flash
    try:
        yield windows
    finally:
        del registry[_STAND_IN]


def mark_windows(graph: Graph, windows: dict[str, int]) -> None:
    """State each block's window on its attention, in place. The stand-in kernel takes none."""

    def windowed(op: ops.Op, window: int) -> ops.Op:
        if isinstance(op, ops.Fused):
            return ops.Fused(tuple(windowed(part, window) for part in op.parts))
        return replace(op, window=window) if isinstance(op, ops.Attention) else op

    for node in graph.nodes:
        if window := windows.get(block_of(node.scope)):
            node.op = windowed(node.op, window)
