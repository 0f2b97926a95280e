"""Whether a question is about a planned training run. Every command asks, so it imports little."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from tensorgauge.errors import UsageError

if TYPE_CHECKING:
    from tensorgauge.api.scenario import Scenario
    from tensorgauge.api.setup import Call

# The options that only a planned run takes, with the values that leave it out.
_DEFAULTS = {
    "precision": None,
    "checkpointing": False,
    "lora_rank": None,
    "lora_targets": None,
    "grad_accumulation": 1,
    "tokens": None,
    "data_parallel": 1,
    "sharding": "none",
    "sequence_parallel": False,
    "context_parallel": 1,
    "expert_parallel": 1,
}
# Words in the names of optimizers that no trace can run: their kernels or values are out of reach.
_UNTRACEABLE = ("8", "fused", "adafactor", "muon", "torch", "foreach")


def is_planned(scenario: Scenario, call: Call) -> bool:
    """Raise UsageError if an option needs training, and there is none."""
    if isinstance(call.model, tuple) and hasattr(call.model, "run"):  # a Source
        return call.model.run is not None
    given, wrapper = _given(scenario), _wrapper(call.model)
    if scenario.train or (wrapper and scenario.training):
        return True
    if not scenario.training:
        if scenario.optimizer and call.path:
            raise UsageError("optimizer applies only to training: add --train, or training=True")
        if given:
            raise UsageError(f"--{given[0].replace('_', '-')} needs --train, or training=True")
        return wrapper == "fsdp"  # its weights are gathered in inference too
    is_split = (scenario.tensor_parallel, scenario.pipeline_parallel) != (1, 1)
    name = (table_name(scenario.optimizer) or "").lower()
    is_run = bool(scenario.runtime and call.path)
    return bool(given) or is_split or is_run or any(word in name for word in _UNTRACEABLE)


def refuse_training(scenario: Scenario, runtime: str) -> None:
    """Raise UsageError if any option of a training run is given."""
    for name in ["train"] * bool(scenario.train) + _given(scenario):
        raise UsageError(f"{runtime} does not train, so it takes no --{name.replace('_', '-')}")


def _given(scenario: Scenario) -> list[str]:
    given = [name for name, off in _DEFAULTS.items() if getattr(scenario, name) not in (off, None)]
    return given + ["loss"] * isinstance(scenario.loss, str)


def table_name(optimizer: object) -> str | None:
    """Return the name given, or that of an optimizer object or class that no trace can run."""
    if optimizer is None or isinstance(optimizer, str):
        return optimizer
    kind = getattr(optimizer, "func", optimizer)  # of a partial
    kind = kind if isinstance(kind, type) else type(kind)
    name = kind.__name__.lower()
    if "adam" in name and name.endswith("8bit"):
        return "adamw-8bit"
    if name == "adafactor":
        return "adafactor-torch" if kind.__module__.startswith("torch.") else "adafactor"
    return None


def _wrapper(model: object) -> str | None:
    """Return "ddp" or "fsdp" for a module that is wrapped in one, without importing PyTorch."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        return None
    classes = {type(module) for module in model.modules()}
    names = {base.__name__ for kind in classes for base in kind.__mro__}
    if names & {"FSDPModule", "FullyShardedDataParallel"}:
        return "fsdp"
    return "ddp" if "DistributedDataParallel" in names else None
