"""A transformers model on the meta device. No weight is made, and no repository's code is run."""

from __future__ import annotations

import json
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import transformers
from transformers.models.auto import modeling_auto

from tensorgauge.errors import InputError, UsageError
from tensorgauge.readers.torch.trace import failures

# In order of preference, with the ending of the classes that a config may name for each.
_TASKS = (
    ("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", "ForCausalLM"),
    ("MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES", "ForConditionalGeneration"),
    ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", "ForConditionalGeneration"),
    ("MODEL_FOR_MASKED_LM_MAPPING_NAMES", "ForMaskedLM"),
)
# They would choose code to fetch, or storage that cannot be trained.
_IGNORED_KEYS = ("auto_map", "quantization_config", "attn_implementation", "_attn_implementation")
_SETTING_TYPES = (bool, int, float, str, type(None))


class Stack(NamedTuple):
    """The list of layers that makes up most of a model."""

    path: str
    layers: Any  # a ModuleList


def build_model(stated: Mapping[str, Any], dtype: str | None = None) -> Any:
    """Return the language model that `stated`, the content of a config.json, describes."""
    config = build_config(stated)
    kind = _model_class(stated["model_type"], stated.get("architectures"))
    with _refusing(stated["model_type"]):
        text = config.get_text_config()
        own_dtype = config.dtype or text.dtype or getattr(torch, default_dtype(stated))
        if not isinstance(config, kind.config_class):
            config = text
        config.use_cache = text.use_cache = False  # as the Trainer sets it
        with torch.device("meta"):
            return kind._from_config(config, dtype=getattr(torch, dtype) if dtype else own_dtype)


def build_config(stated: Mapping[str, Any]) -> Any:
    """Return transformers' config, which has its defaults for what `stated` leaves out."""
    family = stated.get("model_type")
    if not isinstance(family, str) or family not in transformers.CONFIG_MAPPING:
        own = " Its code is in its repository, and is never run." if "auto_map" in stated else ""
        raise InputError(
            f"transformers {transformers.__version__} has no model of type {family!r}.{own} Build "
            "the model on the meta device, and pass it to Scenario(train=...).fit in Python"
        )
    kept = {key: value for key, value in stated.items() if key not in _IGNORED_KEYS}
    settings = json.loads(json.dumps(kept), object_hook=_special_float)
    with _refusing(family):
        return transformers.CONFIG_MAPPING[family].from_dict(settings)


@contextmanager
def _refusing(family: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"transformers cannot build a {family} from it ({failures.summary(error)})"
        ) from None


def _special_float(item: dict[str, Any]) -> Any:
    """transformers writes an infinity, which JSON lacks, as {"__float__": "Infinity"}."""
    is_special = len(item) == 1 and item.get("__float__") in ("Infinity", "-Infinity", "NaN")
    return float(item["__float__"]) if is_special else item


def default_dtype(stated: Mapping[str, Any]) -> str:
    """Return the type to use if the config states none. Quantised weights expand to bfloat16."""
    return "bfloat16" if "quantization_config" in stated else "float32"


def states_dtype(stated: Mapping[str, Any]) -> bool:
    parts = (part for part in (stated, stated.get("text_config")) if isinstance(part, Mapping))
    return any(part.get("dtype") or part.get("torch_dtype") for part in parts)


def _model_class(family: str, architectures: Any) -> Any:
    names = [getattr(modeling_auto, table).get(family) for table, _ in _TASKS]
    stated = architectures if isinstance(architectures, list) else []
    # BERT has a causal class as well, which its checkpoints are not meant for.
    preferred = [name for name in names if name in stated]
    for name in (*preferred, *names):
        if isinstance(name, str) and hasattr(transformers, name):
            return getattr(transformers, name)
    raise UsageError(
        f"a {family} is not a language model, so its inputs and loss are not known. Pass the "
        "model and a batch to Scenario(train=...).fit in Python"
    )


def find_stack(model: Any) -> Stack | None:
    """Return the model's list of layers, or None if it runs two, or if layers share weights."""
    if getattr(model.config, "is_encoder_decoder", False):
        return None
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    lists = [
        Stack(path, module)
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList)
        and len(module) == depth
        and not any(part.isdecimal() for part in path.split("."))
    ]
    if not lists:
        return None
    stack = max(lists, key=lambda found: sum(p.numel() for p in found.layers.parameters()))
    weights = [id(weight) for layer in stack.layers for weight in layer.parameters()]
    return stack if len(weights) == len(set(weights)) else None


def layer_kinds(model: Any, stack: Stack) -> tuple[int, ...]:
    """Number the layers so that those with equal numbers run the same operators.

    The first is a kind of its own: its input may have another dtype, or need no gradient.
    """
    settings = vars(model.config.get_text_config()).values()
    per_layer = [it for it in settings if isinstance(it, list) and len(it) == len(stack.layers)]
    every = list(range(len(stack.layers)))  # names the layers that have something: all of them
    per_layer = [entries for entries in per_layer if entries != every]
    numbers: dict[Hashable, int] = {}
    keys = (
        (index == 0, _structure(layer), *(str(entries[index]) for entries in per_layer))
        for index, layer in enumerate(stack.layers)
    )
    return tuple(numbers.setdefault(key, len(numbers)) for key in keys)


def _structure(layer: Any) -> tuple[Any, ...]:
    """A layer's classes, tensors and switches. Its own index, and scales by it, are left out."""
    tensors = (*layer.named_parameters(), *layer.named_buffers())
    switches = [
        (path, type(module), name, value)
        for path, module in layer.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, _SETTING_TYPES) and not isinstance(value, float)
        if not name.endswith(("_idx", "_id", "_index", "layer_number", "layer_num"))
    ]
    return (*((name, it.shape, it.dtype, it.requires_grad) for name, it in tensors), *switches)


def keep_layers(stack: Stack, kept: list[int]) -> None:
    """Make every other layer pass its input on, and hold no weights. Indices stay as they are."""
    extras: list[Callable[[], Any]] | None = None  # what follows the hidden state in a tuple

    def note_result(_module: Any, _args: Any, result: Any) -> None:
        nonlocal extras
        extras = list(map(_if_indices, result[1:])) if isinstance(result, tuple) else None

    def pass_on(*args: Any, **kwargs: Any) -> Any:
        hidden = args[0] if args else kwargs["hidden_states"]
        return hidden if extras is None else (hidden, *(extra() for extra in extras))

    for index, layer in enumerate(stack.layers):
        if index in kept:
            layer.register_forward_hook(note_result)
            continue
        parts = (
            *layer.named_children(),
            *layer.named_parameters(recurse=False),
            *layer.named_buffers(recurse=False),
        )
        for name, _ in parts:
            setattr(layer, name, None)
        layer.forward, layer.gradient_checkpointing = pass_on, False


def _if_indices(result: Any) -> Callable[[], Any]:
    """Later layers may reuse a selection of keys. A strong reference would lengthen its life."""
    is_indices = isinstance(result, torch.Tensor) and not result.is_floating_point()
    return weakref.ref(result) if is_indices else lambda: None
