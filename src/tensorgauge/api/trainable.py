"""The traces behind a training run: of a config, a live model or a graph. None holds a tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorgauge import readers, sym
from tensorgauge._util import files
from tensorgauge._util.gc_pause import collector_paused
from tensorgauge._util.records import replace
from tensorgauge.api.setup import Call, Setup, Source
from tensorgauge.api.training_choice import table_name
from tensorgauge.errors import InputError, UsageError, require_extra
from tensorgauge.ir import Graph
from tensorgauge.ir.graph import TENSOR_AXIS
from tensorgauge.ir.layered import TracedModel, traced_whole
from tensorgauge.ir.training import gradients_of
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.transformers.recipe import Recipe
from tensorgauge.transforms.optimizers import Optimizer, find_optimizer
from tensorgauge.transforms.traced_optimizer import without_optimizer
from tensorgauge.transforms.training_step import Plan

if TYPE_CHECKING:
    from tensorgauge.api.training_options import TrainingOptions
    from tensorgauge.readers.torch.trace.distributed import Wrapping

_BFLOAT16_CAPABILITY = (8, 0)


class Trainable(NamedTuple):
    at: Callable[[Mapping[str, int]], TracedModel]  # the trace that holds for these sizes
    optimizer: Optimizer | None
    paths: tuple[Path, ...] = ()
    is_config: bool = False
    adjust: Callable[[Plan], Plan] = lambda plan: plan  # for a model that is sharded already


def read_trainable(
    setup: Setup, call: Call, options: ReadOptions, choices: TrainingOptions
) -> tuple[Trainable, dict[str, int]]:
    """Return the model, and the sizes that the user has given it."""
    dims = {sym.identifier(name): size for name, size in options.dims.items()}
    kernels, scenario = options.kernels, setup.scenario
    is_old = kernels and kernels.backend == "cuda" and kernels.capability < _BFLOAT16_CAPABILITY
    recipe = choices.recipe("float16" if is_old else "bfloat16")
    wanted = scenario.optimizer or (scenario.train and "adamw")
    optimizer = None
    if name := table_name(wanted):
        optimizer = find_optimizer(name, foreach=bool(kernels and kernels.backend == "cuda"))
    if isinstance(call.model, Source) and call.model.run:
        model = call.model.run.model
        if model.is_config:
            model = _from_config(model.paths[0], options, recipe)
        dims = {**call.model.graph.bound, **dims}
        is_chosen = scenario.optimizer or not model.optimizer
        return model._replace(
            optimizer=optimizer if is_chosen and optimizer else model.optimizer
        ), dims
    if call.is_language_model:
        if wanted and optimizer is None:
            raise UsageError("for a config, optimizer must be a name, such as adamw")
        assert call.path is not None
        model = _from_config(readers.locate(call.path), options, recipe)
        return model._replace(optimizer=optimizer), dims
    if optimizer:  # it is the Trainer that keeps an embedding's state in 32 bits
        optimizer = optimizer._replace(for_embeddings=None)
    if isinstance(call.model, Source | Graph) or call.path:
        return _from_graph(setup, call, options, recipe, optimizer), dims
    return _from_live_model(setup, call, options, recipe, optimizer), dims


def _from_config(path: Path, options: ReadOptions, recipe: Recipe) -> Trainable:
    if options.inputs or callable(options.loss) or options.dynamic_shapes:
        raise UsageError("a config is trained on its own loss, at --dim batch=N,context=N")
    if isinstance(recipe.checkpointing, tuple):
        raise UsageError("a config's layers are all checkpointed or none; names need a live model")
    with files.naming(path):
        config, title, paths = _config(path)
    require_extra("torch", "train")
    require_extra("transformers", "train")
    from tensorgauge.readers.torch.trace.isolation import isolated

    with collector_paused(), isolated():  # transformers imports optional packages that print
        from tensorgauge.readers.transformers.tracing import traced_model

    def at(dims: Mapping[str, int]) -> TracedModel:
        with files.naming(path), collector_paused():
            return traced_model(config, title, recipe, options.kernels, dims)

    return Trainable(at, None, (path.absolute(), *paths), is_config=True)


def _config(path: Path) -> tuple[Mapping[str, Any], str, tuple[Path, ...]]:
    from tensorgauge.readers.llm.sources import read_sources

    sources = read_sources(path)
    if sources.config is None:
        raise InputError("has no config.json, which training builds the model from")
    return sources.config, sources.title, tuple(found.absolute() for found in sources.paths)


def _from_graph(
    setup: Setup, call: Call, options: ReadOptions, recipe: Recipe, optimizer: Optimizer | None
) -> Trainable:
    """Read a step that was saved or read before."""
    if recipe != Recipe():
        raise UsageError(
            "LoRA, precision and checkpointing need a language model's config or a live PyTorch "
            "model: a graph has its operators already"
        )
    source = call.model.graph if isinstance(call.model, Source) else call.model
    model = _trainable(
        setup, readers.load(source, options=ReadOptions({}, options.inputs)), optimizer
    )
    return model._replace(paths=(call.path.absolute(),) if call.path else ())


def _from_live_model(
    setup: Setup, call: Call, options: ReadOptions, recipe: Recipe, optimizer: Optimizer | None
) -> Trainable:
    scenario = setup.scenario
    given = (call.model, *call.args, *call.kwargs.values())
    if not any(kind.__module__.startswith("torch") for it in given for kind in type(it).__mro__):
        raise UsageError(
            "these training options need a language model's config or a live PyTorch model"
        )
    from tensorgauge.readers.torch.trace.distributed import cast_inputs, unwrap
    from tensorgauge.readers.torch.trace.isolation import isolated
    from tensorgauge.readers.torch.trace.training import for_a_copy
    from tensorgauge.readers.transformers.adapters import mark_quantized
    from tensorgauge.readers.transformers.live import prepared

    if scenario.precision not in (None, "mixed", "master"):
        raise UsageError(
            f"a live model has its own types, so convert it for precision={scenario.precision}"
        )
    with isolated():
        model, wrapping = unwrap(call.model)
        model, notes = prepared(model, recipe)
        inputs = call.args, {**call.kwargs, **(scenario.kwargs or {})}
        args, kwargs = cast_inputs(inputs, wrapping and wrapping.input_dtype)
    traced = None if optimizer else options.optimizer
    if model is not call.model and model is not getattr(call.model, "module", None):
        traced = for_a_copy(traced)
    trains = bool(scenario.train or scenario.training)
    options = replace(
        options,
        dims={},
        training=trains,
        eager=options.eager or not trains,
        optimizer=traced,
        loss=None if isinstance(options.loss, str) else options.loss,
        autocast=options.autocast or recipe.autocast,
    )
    graph = readers.load(model, args, kwargs, options)
    mark_quantized(graph)
    graph.notes = (*notes, *(note for note in graph.notes if not (optimizer and "No opt" in note)))
    trainable = _trainable(setup, graph, optimizer) if trains else _whole(graph, None)
    if wrapping is None:
        return trainable
    if scenario.data_parallel not in (1, wrapping.devices) or scenario.sharding != "none":
        raise UsageError(
            f"the model is spread over {wrapping.devices} devices already; leave out data_parallel "
            "and sharding, or pass the model as it was before"
        )
    return trainable._replace(adjust=partial(_as_wrapped, wrapping))


def _as_wrapped(wrapping: Wrapping, plan: Plan) -> Plan:
    plan = plan._replace(
        layout=plan.layout._replace(data=wrapping.devices, sharding=wrapping.sharding)
    )
    if wrapping.sharding == "fsdp":
        return plan._replace(fsdp=plan.fsdp._replace(**wrapping.options))
    return plan._replace(buckets=plan.buckets._replace(**wrapping.options))


def _trainable(setup: Setup, graph: Graph, optimizer: Optimizer | None) -> Trainable:
    if not gradients_of(graph):
        raise UsageError(
            f"{graph.name} has no backward pass to work from. Train a language model's config, or "
            "a live PyTorch model"
        )
    if graph.mesh and (set(graph.mesh) != {TENSOR_AXIS} or setup.layout != (1, 1)):
        raise UsageError(f"{graph.name} is one device's graph already, and cannot be split again")
    graph, traced = without_optimizer(graph)
    return _whole(graph, optimizer or traced)


def _whole(graph: Graph, optimizer: Optimizer | None) -> Trainable:
    whole = traced_whole(graph)
    return Trainable(lambda _: whole, optimizer)
