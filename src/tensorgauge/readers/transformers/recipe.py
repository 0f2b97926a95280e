"""The choices that change which operators a training step runs."""

from __future__ import annotations

from typing import NamedTuple

ALL_LINEAR = "all-linear"


class Recipe(NamedTuple):
    """Two steps with equal recipes share a trace, whatever their sizes, optimizer and layout."""

    method: str = "full"  # or "lora" or "qlora"
    checkpointing: bool | tuple[str, ...] = False  # every layer, or a live model's named modules
    selective: bool = False  # checkpointing saves the costliest results
    dtype: str | None = None  # of the weights; None for the model's own
    autocast: str | None = None
    lora_rank: int = 8
    lora_targets: tuple[str, ...] = ()  # empty for the query and value projections
    lora_dropout: float = 0.0
    float32_norms: bool = False  # as TRL leaves a 4-bit model that is not sharded
    attention: str | None = None  # transformers' attn_implementation
