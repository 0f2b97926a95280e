"""The arguments of `torch.utils.checkpoint` for a recipe."""

from __future__ import annotations

from collections import Counter
from typing import Any

from torch.utils.checkpoint import create_selective_checkpoint_contexts

from tensorgauge.readers.transformers.recipe import Recipe

_PRODUCTS = ("aten::mm", "aten::addmm")


def checkpoint_arguments(recipe: Recipe) -> dict[str, Any]:
    return {"use_reentrant": False} | ({"context_fn": _selective} if recipe.selective else {})


def _selective() -> Any:
    """Save attention and every other product, as torchtitan does, and recompute the rest."""
    products: Counter[bool] = Counter()

    def is_saved(context: Any, operator: Any, *_args: Any, **_kwargs: Any) -> bool:
        name = operator.name()
        if name not in _PRODUCTS:
            return "_scaled_dot_product_" in name
        products[context.is_recompute] += 1
        return products[context.is_recompute] % 2 == 1

    return create_selective_checkpoint_contexts(is_saved)
