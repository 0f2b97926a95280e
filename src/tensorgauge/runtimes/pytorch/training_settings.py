"""The options of the Trainer, peft, DDP and FSDP that `--set` takes, under their own names."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from tensorgauge.runtimes.settings import Setting, choice, count, switch


def _between(least: float, below: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not least <= number < below:
            raise ValueError(f"a number from {least:g} up" + f", below {below:g}" * (below < 1e9))
        return number

    return parse


def _release(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){0,2}", text):
        raise ValueError("a release such as 4.48 or 5")
    return text


SETTINGS = {
    "attn_implementation": Setting(
        choice("sdpa", "eager", "flash_attention_2"), None, "for training from a config"
    ),
    "transformers_version": Setting(_release, None, "the Trainer's, for LoRA under FSDP"),
    "selective_checkpointing": Setting(switch, False, "save attention and every other product"),
    "float8": Setting(switch, False, "linear layers are trained with float8 products"),
    "lora_dropout": Setting(_between(0, 1), 0.0, "as in peft's LoraConfig"),
    "max_grad_norm": Setting(_between(0, math.inf), None, "0 turns clipping off; 1 for a config"),
    "bucket_cap_mb": Setting(count(), None, "DDP's bucket size in MiB; 25, and 1 for the first"),
    "gradient_as_bucket_view": Setting(switch, False, "DDP's gradients live in its buckets"),
    "reshard_after_forward": Setting(switch, True, "FSDP frees a layer's weights until backward"),
    "shard_size": Setting(count(), None, "FSDP shards over so many devices, and replicates that"),
}
