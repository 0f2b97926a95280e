"""A live model with a recipe's adapters and checkpointing, made on a copy of its modules."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from tensorgauge.errors import UsageError, did_you_mean
from tensorgauge.readers.torch.trace.copying import copy_modules
from tensorgauge.readers.torch.trace.private import registries, uncompiled
from tensorgauge.readers.transformers import adapters
from tensorgauge.readers.transformers.checkpointing import checkpoint_arguments
from tensorgauge.readers.transformers.recipe import Recipe


def prepared(model: Any, recipe: Recipe) -> tuple[Any, list[str]]:
    """Return the model to trace, and notes for the report."""
    if recipe.method == "full" and not recipe.checkpointing:
        return model, []
    model = uncompiled(model)
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise UsageError("LoRA and checkpointing need a torch.nn.Module, whose layers they change")
    copy, notes = copy_modules(model)[model], []
    if recipe.method != "full":
        _detach_weights(copy)
        notes = adapters.adapt(copy, recipe)
    if isinstance(recipe.checkpointing, tuple):
        _recompute(_named(copy, recipe.checkpointing), recipe)
    elif recipe.checkpointing:
        _checkpoint(copy, recipe)
    return copy, notes


def _detach_weights(model: Any) -> None:
    """Give the copy weights of its own, so that freezing them leaves the caller's as they are."""
    own: dict[int, Any] = {}
    for module in model.modules():
        weights = registries(module)[0]
        for name, weight in weights.items():
            if weight is not None:
                weights[name] = own.setdefault(id(weight), torch.nn.Parameter(weight.data, False))


def _checkpoint(model: Any, recipe: Recipe) -> None:
    """Recompute transformers' layers, or else each block of the outermost lists of blocks."""
    layers = [module for module in model.modules() if hasattr(module, "gradient_checkpointing")]
    if layers and getattr(model, "supports_gradient_checkpointing", False):
        model.gradient_checkpointing_enable(checkpoint_arguments(recipe))
        return
    blocks: list[Any] = []
    inside: set[Any] = set()
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList | torch.nn.Sequential) and module not in inside:
            found = [block for block in module if next(block.children(), None) is not None]
            found = [block for block in found if not isinstance(block, torch.nn.ModuleList)]
            blocks += found
            inside.update(part for block in found for part in block.modules())
    if not blocks:
        raise UsageError(
            f"{type(model).__name__} has no list of blocks to recompute. Call "
            "torch.utils.checkpoint in its code, which the trace follows"
        )
    _recompute(blocks, recipe)


def _named(model: Any, names: tuple[str, ...]) -> list[Any]:
    known = dict(model.named_modules(remove_duplicate=False))
    for name in names:
        if name not in known:
            raise UsageError(
                f"checkpointing: {type(model).__name__} has no module {name!r}."
                f"{did_you_mean(name, known)}"
            )
    return list(dict.fromkeys(known[name] for name in names))


def _recompute(modules: list[Any], recipe: Recipe) -> None:
    for module in modules:
        module.forward = partial(checkpoint, module.forward, **checkpoint_arguments(recipe))
