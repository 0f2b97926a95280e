"""A Scenario as the arguments of `tensorgauge fit`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensorgauge._util.records import fields

if TYPE_CHECKING:
    from tensorgauge.api.scenario import Scenario

# In the order of a command line. Options that only a live model takes have no flag.
_FLAGS = (
    *("device", "memory", "reserve", "runtime", "function", "run_script", "train", "precision"),
    *("optimizer", "loss", "lora_rank", "lora_targets", "checkpointing", "grad_accumulation"),
    *("tokens", "weight_dtype", "kv_dtype", "tensor_parallel", "pipeline_parallel"),
    *("data_parallel", "sharding", "sequence_parallel", "context_parallel", "expert_parallel"),
    *("fuse", "keep_inputs", "copy_views", "in_place"),
)
_TABLES = {"dims": "--dim", "inputs": "--input", "values": "--value", "settings": "--set"}


def flags_of(scenario: Scenario) -> list[str]:
    return list(_words(scenario))


def _words(scenario: Scenario) -> Iterator[str]:
    defaults = {field.name: field.default for field in fields(scenario)}
    for name in _FLAGS:
        value, flag = getattr(scenario, name), f"--{name.replace('_', '-')}"
        if name == "device" and scenario.memory is not None:  # the command takes one of the two
            continue
        if not isinstance(value, int | str | os.PathLike | list | tuple):
            continue
        if str(value) != str(defaults[name]):
            yield from [flag] if value is True else _with_value(flag, _text(value, ","))
    for table, flag in _TABLES.items():
        for key, value in (getattr(scenario, table) or {}).items():
            text = _text(value, "x" if table == "inputs" else ",")
            yield from _with_value(flag, f"{key}={text}" if key else text)


def _with_value(flag: str, text: str) -> list[str]:
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _text(value: object, separator: str) -> str:
    if isinstance(value, list | tuple):
        return separator.join(_text(item, separator) for item in value)
    return str(int(value) if isinstance(value, bool) else value)
