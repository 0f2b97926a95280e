"""A Scenario's training options, checked, as a recipe to trace and a plan to apply to the trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensorgauge._util.units import MIB, divisors, parse_amount
from tensorgauge.errors import UsageError, did_you_mean
from tensorgauge.ir.dtypes import FLOAT32
from tensorgauge.readers.common.dtype_names import find_dtype
from tensorgauge.readers.transformers.recipe import Recipe
from tensorgauge.runtimes.pytorch.training_settings import SETTINGS
from tensorgauge.transforms.chunked_loss import LOSSES
from tensorgauge.transforms.data_parallel import Buckets
from tensorgauge.transforms.fully_sharded import Sharding
from tensorgauge.transforms.optimizers import Optimizer
from tensorgauge.transforms.retained_inputs import FIRST_FREED_IN
from tensorgauge.transforms.training_step import SHARDINGS, Layout, Plan

if TYPE_CHECKING:
    from tensorgauge.api.setup import Setup

METHODS = ("full", "lora", "qlora")
PRECISIONS = ("bf16", "fp16", "fp32", "mixed", "master")
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
_MOST = 1 << 24


class TrainingOptions:
    """Raises UsageError for options that make no sense, alone or together."""

    def __init__(self, setup: Setup, *, is_config: bool) -> None:
        self._is_config = is_config
        self._scenario = scenario = setup.scenario
        defaults = {name: setting.default for name, setting in SETTINGS.items()}
        self._settings: Mapping[str, Any] = defaults | dict(getattr(setup.runtime, "settings", {}))
        self.method = _one_of("--train", scenario.train or "full", METHODS)
        self.precision = scenario.precision and _one_of(
            "--precision", scenario.precision, PRECISIONS
        )
        self.layout = Layout(
            data=_count("--data-parallel", scenario.data_parallel),
            sharding=_one_of("--sharding", scenario.sharding or "none", SHARDINGS),
            tensor=_count("--tensor-parallel", scenario.tensor_parallel),
            sequence_parallel=scenario.sequence_parallel,
            pipeline=_count("--pipeline-parallel", scenario.pipeline_parallel),
            micro_batches=_count("--grad-accumulation", scenario.grad_accumulation),
            context=_count("--context-parallel", scenario.context_parallel),
            expert=_count("--expert-parallel", scenario.expert_parallel),
        )
        is_named = isinstance(scenario.loss, str)
        self.loss = _one_of("--loss", scenario.loss, LOSSES) if is_named else "standard"
        self.total_tokens = None if scenario.tokens is None else _tokens(scenario.tokens)
        if self.method == "full" and (scenario.lora_rank is not None or scenario.lora_targets):
            raise UsageError("--lora-rank and --lora-targets need --train lora or --train qlora")
        if self.layout.sequence_parallel and self.layout.tensor == 1:
            raise UsageError("--sequence-parallel needs --tensor-parallel")
        if self.layout.context > 1 and not is_config:
            raise UsageError("--context-parallel needs a language model's config")
        if self._settings["selective_checkpointing"] and not scenario.checkpointing:
            raise UsageError("selective_checkpointing needs --checkpointing")
        if self._settings["float8"] and setup.device and "float8" not in setup.device.matrix:
            raise UsageError(f"{setup.device.name} states no rate for float8 products")
        if self.total_tokens and not (setup.runtime and setup.device):
            raise UsageError("--tokens gives a time, so it needs --device and a runtime or --train")
        if scenario.precision and (scenario.weight_dtype or scenario.autocast):
            raise UsageError("--precision sets the weights' type and autocast; give one or those")
        if scenario.kv_dtype:
            raise UsageError("training keeps no KV cache, so it takes no --kv-dtype")

    @property
    def _casts_in_fsdp(self) -> bool:
        """FSDP gathers 16-bit copies of float32 shards, so nothing is left for autocast to do."""
        is_mixed = self.precision == "mixed" and self.method == "full"
        return is_mixed and self.layout.shards_weights and self._is_config

    @property
    def retains_inputs(self) -> bool | None:
        """Whether FSDP keeps frozen layers' inputs. None if that rests on a release not given."""
        is_frozen = self.method != "full" and self._scenario.checkpointing
        if not (is_frozen and self.layout.shards_weights):
            return False
        if release := self._settings["transformers_version"]:
            return tuple(map(int, release.split("."))) < FIRST_FREED_IN
        return None if self._is_config else False

    def recipe(self, narrow: str) -> Recipe:
        """Return what to trace. `narrow` is the 16-bit type that the device computes in."""
        scenario, precision = self._scenario, self.precision
        dtype = _DTYPES.get(precision or "") or _float_name("weight_dtype", scenario.weight_dtype)
        autocast = narrow if scenario.autocast is True else scenario.autocast
        if precision == "master" or self._casts_in_fsdp:
            dtype = narrow
        elif precision == "mixed":
            dtype, autocast = "float32" if self.method == "full" else narrow, narrow
        if self.method == "qlora" and precision != "fp32":
            dtype = dtype or narrow
            autocast = autocast or (dtype if dtype != "float32" else None)
        targets, rank = scenario.lora_targets or (), scenario.lora_rank
        names = targets.replace(",", " ").split() if isinstance(targets, str) else targets
        return Recipe(
            method=self.method,
            checkpointing=_modules(scenario.checkpointing),
            selective=self._settings["selective_checkpointing"],
            dtype=dtype,
            autocast=_float_name("autocast", autocast),
            lora_rank=Recipe().lora_rank if rank is None else _count("--lora-rank", rank),
            lora_targets=tuple(dict.fromkeys(names)),
            lora_dropout=self._settings["lora_dropout"],
            float32_norms=self.method == "qlora" and not self.layout.shards_weights,
            attention=self._settings["attn_implementation"],
        )

    def plan(self, optimizer: Optimizer | None, *, is_trainer: bool) -> Plan:
        """Return what to do to the trace. The Trainer clips gradients, and keeps only the loss."""
        settings, data = self._settings, self.layout.data_ranks
        buckets = Buckets(are_gradients=settings["gradient_as_bucket_view"])
        if size := settings["bucket_cap_mb"]:
            buckets = buckets._replace(capacity=size * MIB, first_capacity=size * MIB)
        shards = settings["shard_size"] or data
        if settings["shard_size"] and self.layout.sharding != "fsdp":
            raise UsageError("shard_size needs --sharding fsdp")
        if data % shards:
            raise UsageError(
                f"shard_size={shards} does not divide {data} devices; try {_divisors(data)}"
            )
        if shards % self.layout.expert:
            among = "shard_size" if settings["shard_size"] else "--data-parallel"
            raise UsageError(
                f"--expert-parallel {self.layout.expert} takes its devices from those of {among}, "
                f"and does not divide {shards}; try {_divisors(shards)}, or raise {among}"
            )
        norm = settings["max_grad_norm"]
        return Plan(
            layout=self.layout,
            optimizer=optimizer,
            clips=is_trainer if norm is None else norm > 0,
            loss=self.loss,
            master_dtype=FLOAT32 if self.precision == "master" and self.method == "full" else None,
            buckets=buckets,
            fsdp=Sharding(
                reshard_after_forward=settings["reshard_after_forward"],
                stored_dtype=FLOAT32 if self._casts_in_fsdp else None,
                replicas=data // shards,
            ),
            drops_outputs=is_trainer or bool(self._scenario.train),
            float8=settings["float8"],
            compiles=settings.get("compile", False),
            retains_inputs=bool(self.retains_inputs),
        )


def _divisors(count: int) -> str:
    return ", ".join(map(str, divisors(count)))


def _modules(given: object) -> bool | tuple[str, ...]:
    if given and isinstance(given, str | list | tuple):
        return (given,) if isinstance(given, str) else tuple(map(str, given))
    return bool(given)


def _one_of(flag: str, given: object, known: tuple[str, ...]) -> str:
    name = str(given).lower()
    if name not in known:
        listed = ", ".join(known)
        raise UsageError(
            f"{flag} must be one of {listed}, not {given!r}.{did_you_mean(name, known)}"
        )
    return name


def _count(flag: str, given: object) -> int:
    if not isinstance(given, int) or isinstance(given, bool) or not 1 <= given <= _MOST:
        raise UsageError(f"{flag} must be a whole number from 1 to {_MOST:,}, not {given!r}")
    return given


def _tokens(given: object) -> int:
    text = str(given).strip()
    # Tokens are counted in billions, where bytes would take a B for their unit.
    is_billions = text[-1:] in "bB" and text[-2:-1].isdigit()
    try:
        count = parse_amount(f"{text[:-1]}G" if is_billions else text)
    except UsageError:
        count = 0
    if count < 1:
        raise UsageError(f"--tokens must be a count such as 300B, 15T or 1e9, not {given!r}")
    return count


def _float_name(option: str, given: object) -> str | None:
    if not given:
        return None
    found = find_dtype(str(given).removeprefix("torch."))
    if found is None or found.name not in _DTYPES.values():
        hint = "; --train qlora keeps them in 4 bits" if option == "weight_dtype" else ""
        raise UsageError(
            f"in training, {option} must be bfloat16, float16 or float32, not {given!r}{hint}"
        )
    return found.name
