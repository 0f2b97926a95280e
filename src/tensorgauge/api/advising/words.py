"""A job in its runtime's own Python. Every name from a model goes through `repr`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorgauge.api.scenario import Scenario

_OPTIMIZERS = {
    "adamw": "adamw_torch",
    "adamw-fused": "adamw_torch_fused",
    "adamw-8bit": "adamw_bnb_8bit",
    "adafactor": "adafactor",
    "sgd": "sgd",
}
_TYPES = {"bf16": "bfloat16", "fp16": "float16"}
_BITS_AND_BYTES = {
    "int8": "load_in_8bit=True",
    "nf4": "load_in_4bit=True, bnb_4bit_quant_type='nf4'",
}
_LEVELS = {"disable": "ORT_DISABLE_ALL"}
_MOST_LISTED = 3


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def for_inference(scenario: Scenario) -> list[str]:
    runtime, settings = _settings(scenario)
    if runtime == "onnxruntime":
        return list(_session_options(settings))
    if runtime == "litert" and "threads" in settings:
        return [f"interpreter = Interpreter(model_path=path, num_threads={settings['threads']})"]
    if runtime != "pytorch":
        return []
    lines = list(_pytorch(settings))
    if quantised := _BITS_AND_BYTES.get(scenario.weight_dtype or ""):
        lines.append(f"quantization_config = BitsAndBytesConfig({quantised})")
    if settings.get("compile") or settings.get("cuda_graph"):
        arguments = ', mode="reduce-overhead"' if settings.get("cuda_graph") else ""
        arguments = arguments if settings.get("compile") else ', backend="cudagraphs"'
        lines.append(f"model = torch.compile(model{arguments})")
    if scenario.autocast == "bfloat16":
        lines.append('model = torch.autocast("cuda", torch.bfloat16)(model)')
    return lines


def for_training(scenario: Scenario, *, is_config: bool) -> tuple[list[str], list[str]]:
    """Return lines of Python, and remarks on what they cannot say."""
    settings = _settings(scenario)[1]
    lines = [*_pytorch(settings), *_adapters(scenario, settings)]
    if not is_config:
        return [*lines, *_live_step(scenario, settings)], list(_beyond_the_loop(scenario))
    if scenario.precision in _TYPES:
        lines.append(f"model = model.to(torch.{_TYPES[scenario.precision]})")
    arguments = ", ".join(f"{k}={v!r}" for k, v in _trainer_arguments(scenario, settings).items())
    return [*lines, f"args = TrainingArguments({arguments})"], list(_beyond_the_trainer(scenario))


def _settings(scenario: Scenario) -> tuple[str | None, dict[str, Any]]:
    """Return the runtime, and the settings that are not its defaults, as it parsed them."""
    from tensorgauge.api.setup import Setup

    runtime = Setup(scenario).runtime
    if runtime is None:
        return None, {}
    usual = Setup(scenario.replace(settings=None)).runtime
    assert usual is not None
    return runtime.name, {k: v for k, v in runtime.settings.items() if v != usual.settings[k]}


def _session_options(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings:
        yield "options = onnxruntime.SessionOptions()"
    for name, value in settings.items():
        if name == "graph_optimization_level":
            level = _LEVELS.get(value, f"ORT_ENABLE_{value.upper()}")
            yield f"options.{name} = onnxruntime.GraphOptimizationLevel.{level}"
        elif "." in name:
            yield f"options.add_session_config_entry({name!r}, {str(int(value))!r})"
        else:
            yield f"options.{name} = {value!r}"


def _pytorch(settings: Mapping[str, Any]) -> Iterator[str]:
    if settings.get("expandable_segments"):
        yield 'os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"  # before CUDA starts'
    if settings.get("allow_tf32"):
        yield "torch.backends.cuda.matmul.allow_tf32 = True"
    if settings.get("channels_last"):
        yield "model = model.to(memory_format=torch.channels_last)"


def _adapters(scenario: Scenario, settings: Mapping[str, Any]) -> Iterator[str]:
    if scenario.train == "qlora":
        yield (
            "quantization_config = BitsAndBytesConfig(load_in_4bit=True, "
            "bnb_4bit_quant_type='nf4', bnb_4bit_use_double_quant=True, "
            "bnb_4bit_compute_dtype=torch.bfloat16)"
        )
    if scenario.train in ("lora", "qlora"):
        given = scenario.lora_targets or ()
        names = given.replace(",", " ").split() if isinstance(given, str) else list(given)
        arguments = {
            "r": scenario.lora_rank or 8,
            "target_modules": names[0] if names == ["all-linear"] else names,
            "lora_dropout": settings.get("lora_dropout"),
        }
        written = ", ".join(f"{key}={value!r}" for key, value in arguments.items() if value)
        yield f"model = get_peft_model(model, LoraConfig({written}))"


def _trainer_arguments(scenario: Scenario, settings: Mapping[str, Any]) -> dict[str, Any]:
    from tensorgauge.transforms.optimizers import optimizer_name

    arguments: dict[str, Any] = {
        "per_device_train_batch_size": (scenario.dims or {}).get("batch", 1),
        "gradient_accumulation_steps": scenario.grad_accumulation,
        "gradient_checkpointing": bool(scenario.checkpointing),
        "optim": _OPTIMIZERS.get(optimizer_name(scenario.optimizer or "adamw")),
        "bf16": scenario.precision in ("mixed", "master"),
        "use_liger_kernel": scenario.loss == "fused",
        "torch_compile": settings.get("compile"),
    }
    is_spread = scenario.data_parallel * scenario.context_parallel > 1
    if is_spread and scenario.sharding == "fsdp":
        arguments |= {"fsdp": True, "fsdp_config": {"version": 2}}
    elif is_spread and scenario.sharding in ("zero1", "zero2"):
        automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        stage = {"zero_optimization": {"stage": int(scenario.sharding[-1])}}
        arguments["deepspeed"] = stage | dict.fromkeys(automatic, "auto")
    return {key: value for key, value in arguments.items() if value}


def _beyond_the_trainer(scenario: Scenario) -> Iterator[str]:
    splits = ("tensor_parallel", "pipeline_parallel", "context_parallel", "expert_parallel")
    if any(getattr(scenario, name) > 1 for name in splits):
        yield "These arguments do not split the model; that takes torchtitan, Megatron or the like."


def _live_step(scenario: Scenario, settings: Mapping[str, Any]) -> Iterator[str]:
    names = scenario.checkpointing
    if names and not isinstance(names, bool):
        yield f"for name in {[names] if isinstance(names, str) else list(names)!r}:"
        yield "    module = model.get_submodule(name)"
        yield (
            "    module.forward = functools.partial("
            "torch.utils.checkpoint.checkpoint, module.forward, use_reentrant=False)"
        )
    if scenario.optimizer == "adamw-fused":
        yield "optimizer = torch.optim.AdamW(model.parameters(), fused=True)"
    elif scenario.optimizer == "adamw-8bit":
        yield "optimizer = bitsandbytes.optim.AdamW8bit(model.parameters())"
    elif scenario.optimizer == "adafactor":
        yield "optimizer = transformers.Adafactor(model.parameters())"
    if settings.get("compile"):
        yield "model = torch.compile(model)"


def _beyond_the_loop(scenario: Scenario) -> Iterator[str]:
    if scenario.checkpointing is True:
        yield "Run each block of the model's lists of blocks through torch.utils.checkpoint."
    if scenario.precision == "mixed":
        yield "Run the forward pass under torch.autocast."
