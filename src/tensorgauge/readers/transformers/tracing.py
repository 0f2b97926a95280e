"""One forward and backward pass of a config's model, with its batch and length as symbols."""

from __future__ import annotations

import json
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch

from tensorgauge._util.records import replace
from tensorgauge.errors import InputError, TensorGaugeError, UsageError
from tensorgauge.ir import Dimension, Graph, ops
from tensorgauge.ir.layered import TRAINING_CONTEXT, LayeredModel, TracedModel, traced_whole
from tensorgauge.ir.training import storage_of
from tensorgauge.quantity import Gap
from tensorgauge.readers.options import Kernels, ReadOptions
from tensorgauge.readers.torch.naming import HELD, scope_of
from tensorgauge.readers.torch.trace import live
from tensorgauge.readers.torch.trace.isolation import isolated
from tensorgauge.readers.transformers import adapters, attention, models
from tensorgauge.readers.transformers.checkpointing import checkpoint_arguments
from tensorgauge.readers.transformers.generalizing import NoFormulaError, generalize
from tensorgauge.readers.transformers.loops import without_loops
from tensorgauge.readers.transformers.recipe import Recipe
from tensorgauge.readers.transformers.repeating import NotAChainError, Repeater

SOURCE = "transformers"
# Primes, so that each formula gives another ratio, and far apart, so that a limit between shows.
# With these lengths no two formulas of `generalizing` have the same ratio.
_EXAMPLE_BATCHES, _EXAMPLE_LENGTHS = (3, 31), (137, 4931)
_LENGTH_UNDER_512 = 503  # for a model with a table of positions
_MOST_NODES = 3000  # more in a few layers may come from a loop over the length
_FLASH_NOTE = (
    "Sliding layers are counted with FlashAttention, which takes their window. With "
    "attn_implementation=sdpa, transformers builds a square mask for them instead."
)


_Run = Callable[[int, int], Graph]  # traces a batch of a length
_Tracer = Callable[[Any, _Run], tuple[Graph, int]]  # gives a graph, and the least length it is for


class _Request(NamedTuple):
    config: str  # as JSON, so that it can be a key
    title: str
    recipe: Recipe
    kernels: Kernels | None


class _Step(torch.nn.Module):  # type: ignore[misc]
    """A training loop's call: the logits stay alive until the backward pass has ended."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        setattr(self, HELD, model)

    def forward(self, input_ids: Any, labels: Any) -> Any:
        outputs = getattr(self, HELD)(input_ids=input_ids, labels=labels)
        return outputs.loss, outputs.logits


class _Sized(Exception):
    """The model's operators depend on its sizes. `loops` says that they grow with the length."""

    def __init__(self, loops: bool = False) -> None:
        self.loops = loops


def traced_model(
    config: Mapping[str, Any],
    title: str,
    recipe: Recipe,
    kernels: Kernels | None,
    dims: Mapping[str, int],
) -> TracedModel:
    """Return a training step that holds for `dims`. Traces are kept, and most hold for any size."""
    request = _Request(json.dumps(config, sort_keys=True), title, recipe, kernels)
    context = dims.get("context")
    found = _for_any_size(request, _example_lengths(request, context))
    if isinstance(found, TracedModel) and (context is None or context >= found.least_context):
        return found
    if isinstance(found, _Sized) and found.loops and context is None:
        raise UsageError(
            "this model's code loops over the length, so each length needs a trace of its own; "
            "give --dim context=N"
        )
    longest = config.get("max_position_embeddings")
    usual = min(TRAINING_CONTEXT, longest) if isinstance(longest, int) and longest > 0 else None
    return _for_one_size(request, dims.get("batch", 1), context or usual or TRAINING_CONTEXT)


def _example_lengths(request: _Request, context: int | None) -> tuple[int, int]:
    """Return two lengths on the same side as `context` of each of the model's thresholds."""
    thresholds = _thresholds(request)
    start = max((n for n in thresholds if context is None or n <= context), default=0)
    room = min((n - start for n in thresholds if n > start), default=sys.maxsize)
    short, long = _EXAMPLE_LENGTHS
    if room <= long:
        short, long = min(short, max(room // 2 + 1, 2)), max(room - 1, 2)
    return start + short, start + long


@lru_cache(maxsize=32)
def _thresholds(request: _Request) -> tuple[int, ...]:
    """Return the lengths from which attention runs other operators."""
    with isolated():
        config = models.build_config(json.loads(request.config))
        window = attention.window_of(config)
        is_masked = window and (request.recipe.attention or _prepared(request)[1]) == "sdpa"
        return tuple(filter(None, (is_masked and window, attention.selection_of(config))))


@lru_cache(maxsize=32)
def _for_any_size(request: _Request, lengths: tuple[int, int]) -> TracedModel | _Sized:
    try:
        return _trace(request, partial(_over_sizes, lengths))
    except _Sized as reason:
        return _Sized(reason.loops)  # without the traceback, which holds the model


@lru_cache(maxsize=32)
def _for_one_size(request: _Request, batch: int, context: int) -> TracedModel:
    traced = _trace(request, lambda _model, run: (run(batch, context), 1))
    return traced._replace(is_sized=True)


def _trace(request: _Request, tracer: _Tracer) -> TracedModel:
    """Trace one layer of each kind or, if they cannot stand for the others, the whole model."""
    with isolated():
        model, implementation, notes = _prepared(request)
        if stack := models.find_stack(model):
            kinds, scope = models.layer_kinds(model, stack), scope_of(stack.path)
            models.keep_layers(stack, [kinds.index(kind) for kind in set(kinds)])
            with suppress(NotAChainError, TensorGaugeError):
                trace, least = _record(model, request, implementation, notes, tracer)
                layers = LayeredModel(kinds, Repeater(trace, scope, kinds).build)
                return TracedModel(layers, scope, least)
            model, implementation, notes = _prepared(request)
        trace, least = _record(model, request, implementation, notes, tracer)
        return traced_whole(trace)._replace(least_context=least)


def _prepared(request: _Request) -> tuple[Any, str, list[str]]:
    """Return the model as the Trainer gets it, its attention implementation, and notes."""
    config, recipe = json.loads(request.config), request.recipe
    model = models.build_model(config, recipe.dtype)
    is_16_bit = bool(recipe.autocast) or model.dtype.itemsize == 2
    implementation = attention.choose(model, recipe.attention, request.kernels, is_16_bit)
    notes = [] if recipe.method == "full" else adapters.adapt(model, recipe)
    if implementation == attention.FLASH and recipe.attention is None:
        notes.append(_FLASH_NOTE)
    if "quantization_config" in config and recipe.method != "qlora":
        notes.append("The checkpoint is quantised. It is counted as if expanded for training.")
    if recipe.checkpointing:
        if not model.supports_gradient_checkpointing:
            raise UsageError(f"{type(model).__name__} does not support checkpointing")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the name changes in transformers 6
            model.gradient_checkpointing_enable(checkpoint_arguments(recipe))
    return model.train(), implementation, notes


def _record(
    model: Any, request: _Request, implementation: str, notes: list[str], tracer: _Tracer
) -> tuple[Graph, int]:
    step = _Step(model)
    step.__name__ = type(model).__name__
    options = ReadOptions(
        training=True, autocast=request.recipe.autocast or False, kernels=request.kernels
    )

    def run(batch: int, context: int) -> Graph:
        inputs = [torch.zeros((batch, context), dtype=torch.int64) for _ in range(2)]
        return live.read(step, inputs, {}, options)

    with attention.implemented_as(model, implementation) as windows:
        graph, least_context = tracer(model, run)
    attention.mark_windows(graph, windows)
    adapters.mark_quantized(graph)
    _drop_whole_slices(graph)
    stated = json.loads(request.config)
    if request.recipe.dtype is None and not models.states_dtype(stated):
        graph.gaps += (Gap("default-dtype", models.default_dtype(stated)),)
    config = model.config.get_text_config()
    longest = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 0)
    graph = replace(
        graph,
        name=request.title,
        source=SOURCE,
        notes=(*notes, *(note for note in graph.notes if not note.startswith("No optimizer"))),
        stated={"max_context": longest} if isinstance(longest, int) and longest > 0 else {},
        dimensions={name: Dimension(name) for name in ("batch", "context")} | graph.dimensions,
    )
    return graph, least_context


def _over_sizes(lengths: tuple[int, int], model: Any, run: _Run) -> tuple[Graph, int]:
    """Return the graph for any batch and length, and the least length for which it is right."""
    few, many = _EXAMPLE_BATCHES
    with without_loops(model) as loops:
        short, long = lengths
        first = run(few, short)
        if _may_loop(first) and not loops.scans:  # then the long example could take minutes
            _check_alike(first, _or_sized(run, few, short + 74))
        try:
            second = run(many, long)
        except InputError:
            long = min(long, _LENGTH_UNDER_512)
            second = _or_sized(run, many, long)
    _check_alike(first, second)
    sizes = ({"batch": few, "context": short}, {"batch": many, "context": long})
    try:
        graph = generalize(first, second, sizes)
    except NoFormulaError:
        raise _Sized from None
    loops.mark(graph)
    return graph, loops.least_context


def _may_loop(graph: Graph) -> bool:
    """Whether a module runs one operator about as often as the short example has tokens."""
    runs = Counter((node.scope, node.native) for node in graph.nodes if node.phase == "forward")
    return max(runs.values()) > _EXAMPLE_LENGTHS[0] // 2


def _check_alike(short: Graph, long: Graph) -> None:
    if len(short.nodes) != len(long.nodes):
        raise _Sized(loops=len(long.nodes) > max(_MOST_NODES, len(short.nodes) * 5 // 4))


def _or_sized(run: _Run, batch: int, context: int) -> Graph:
    """A model that cannot take an example's sizes may still take the user's."""
    try:
        return run(batch, context)
    except InputError:
        raise _Sized from None


def _drop_whole_slices(graph: Graph) -> None:
    """Make a view of the gradient of `x[:, :]`, a slice that PyTorch skips at fixed sizes."""
    for node in graph.nodes:
        result = node.outputs[0] if node.outputs else None
        if result and node.native == "aten.slice_backward" and result.type == node.inputs[0].type:
            node.op, node.native, result.base = ops.View(), "aten.alias", node.inputs[0]
        for value in node.outputs:
            value.base = value.base and storage_of(value.base)
        node.holds = tuple(map(storage_of, node.holds))
