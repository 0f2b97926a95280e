"""A training run: one trace, and from it any device's step at any size, layout and optimizer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace as changed
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tensorgauge._util.gc_pause import collector_paused
from tensorgauge._util.records import replace
from tensorgauge._util.units import divisors
from tensorgauge.analysis.fit.assumptions import assume_dimensions, stated_limit
from tensorgauge.analysis.fit.interpolation import largest_within
from tensorgauge.analysis.fit.runs import check_run
from tensorgauge.analysis.schedule.unrolling import Folding, fold
from tensorgauge.analysis.summary import Summary, policy_for
from tensorgauge.api.setup import Source
from tensorgauge.api.trainable import Trainable, read_trainable
from tensorgauge.api.training_options import TrainingOptions
from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph, bind
from tensorgauge.ir.graph import TENSOR_AXIS
from tensorgauge.ir.layered import TracedModel
from tensorgauge.runtimes.pytorch import PyTorch, timing
from tensorgauge.runtimes.pytorch.distributed import (
    StageRun,
    Workload,
    allowing_retained_inputs,
    memory_forecast,
)
from tensorgauge.transforms.expert_parallel import check_experts
from tensorgauge.transforms.float8 import multiply_in_float8
from tensorgauge.transforms.pipeline_training import layer_blocks
from tensorgauge.transforms.training_step import Layout, Plan, StagePlace, device_step, split_layers

if TYPE_CHECKING:
    from tensorgauge.analysis.fit import Fit
    from tensorgauge.analysis.forecast import Forecast
    from tensorgauge.api.setup import Call, Setup
    from tensorgauge.readers.options import ReadOptions

_FIRST_TRIALS, _LARGEST_SIZE = {"context": 4096, "batch": 4}, 1 << 30
Sizes = tuple[tuple[str, int], ...]
Split = Callable[[TracedModel, Sizes, tuple[int, ...], Plan], Graph]


class _Stage(NamedTuple):
    number: int
    layers: range
    alike: int  # how many stages are like this one, which is the earliest and so the fullest


def open_run(setup: Setup, call: Call, options: ReadOptions | None = None) -> TrainingRun:
    """Check the options and read the model. A process traces a config once for each recipe."""
    if setup.runtime and not isinstance(setup.runtime, PyTorch):
        raise UsageError(f"{setup.runtime.name} does not train; training is modelled on pytorch")
    earlier = call.model.run if isinstance(call.model, Source) else None
    is_config = earlier.model.is_config if earlier else call.is_language_model
    choices = TrainingOptions(setup, is_config=is_config)
    model, dims = read_trainable(setup, call, options or setup.read_options, choices)
    return TrainingRun(setup, model, choices, dims)


class TrainingRun:
    """`forecast` takes milliseconds, since it works on a few layers. `graph` builds them all."""

    def __init__(
        self, setup: Setup, model: Trainable, choices: TrainingOptions, dims: Mapping[str, int]
    ) -> None:
        self.model, self._setup, self._total_tokens = model, setup, choices.total_tokens
        self.plan = model.adjust(choices.plan(model.optimizer, is_trainer=model.is_config))
        self._may_retain_inputs = choices.retains_inputs is None
        traced = model.at(dims)
        small = _unsharded(traced, (), tuple(traced.layers.one_of_each_kind()))
        # It has the model's dimensions, limits and constraints, for searches and checks.
        self.outline = bind(replace(small, nodes=[], stored=(), outputs=()), dims)
        if self.plan.layout.expert > 1:
            check_experts(small, self.plan.layout.expert)
        self._stages = _distinct_stages(traced, small, self.plan.layout)
        # A model with DTensors was split before it was traced.
        tensor = self.plan.layout.tensor * small.mesh.get(TENSOR_AXIS, 1)
        self.layout = self.plan.layout._replace(tensor=tensor)

    @collector_paused()
    def graph(self, dims: Mapping[str, int]) -> Graph:
        """Return the whole step of the fullest device.

        A dimension that `dims` lacks stays open, unless the model's operators depend on it or
        the context is split.
        """
        if self.model.at(dims).is_sized or self.layout.context > 1:
            dims = self._typical(dims)
        stage = self._stages[0]
        if self._stages[1:]:
            runs = self._runs(self._typical(dims))
            stage = self._stages[runs.index(max(runs, key=lambda run: run.peak_bytes))]
        traced = self.model.at(dims)
        return _step(traced, _sizes(dims), self.plan, stage, stage.layers, _split.__wrapped__)

    @collector_paused()
    def forecast(
        self, dims: Mapping[str, int], *, timed: bool = True, memory: bool = True
    ) -> Forecast:
        """Return the runtime's estimates. A language model's open dimensions get usual sizes.

        Replaying the allocator takes most of the time, and `memory=False` leaves it out.
        """
        setup, layout, sizes = self._setup, self.layout, self._typical(dims)
        assert isinstance(setup.runtime, PyTorch)
        runs = self._runs(sizes)
        if not all(run.is_sized for run in runs):  # the runtime names what is open
            return setup.run(self.graph(sizes))[1]
        fullest = max(runs, key=lambda run: run.peak_bytes) if runs[1:] else runs[0]
        forecast = memory_forecast(setup.runtime, fullest if memory else None, layout)
        forecast = forecast.reserving(setup.reserve)
        if self._may_retain_inputs and memory:
            older = self._runs(sizes, self.plan._replace(retains_inputs=True))
            more = max(run.peak_bytes for run in older) - fullest.peak_bytes
            forecast = allowing_retained_inputs(forecast, more)
        notes = list(forecast.notes)
        if assumed := ", ".join(f"{name}={n}" for name, n in sizes.items() if name not in dims):
            notes.append(f"The estimates are for {assumed}; --dim gives other sizes.")
        if layout.pipeline > layout.micro_batches:
            notes.append("Stages idle without more micro-batches; --grad-accumulation sets them.")
        forecast = changed(forecast, notes=tuple(notes))
        if not (timed and setup.device):
            return forecast
        from tensorgauge.runtimes.pytorch.step_time import StepTimer

        stages = [(run, stage.alike) for run, stage in zip(runs, self._stages, strict=True)]
        timer = StepTimer(setup.runtime, setup.device, layout)
        return timer.add_time(forecast, stages, self._workload(sizes))

    @collector_paused()
    def check(self, capacity: int) -> tuple[Fit, Forecast]:
        """Judge the run, at the largest size if one is sought. Only that size is built whole."""
        setup, name = self._setup, self._setup.maximize or ""

        @cache
        def memory_at(size: int) -> Forecast:
            return self.forecast({**self.outline.bound, name: size}, timed=False)

        def need(size: int) -> float:
            memory = memory_at(size).expected.get("memory_bytes")
            return memory.high if memory else capacity + 1

        largest = None
        if self.model.is_config and name in self.outline.dimensions:
            end = stated_limit(self.outline, name) or _LARGEST_SIZE
            largest = largest_within(need, capacity, _FIRST_TRIALS.get(name, 2), end)

        def judge(sized: Graph) -> str:
            size = sized.bound[name]
            if largest is None or size == largest + 1:
                return memory_at(size).verdict(capacity)
            return "fits" if size <= largest else "does-not-fit"

        def run(sized: Graph) -> tuple[Summary, Forecast]:
            return setup.summarize(self.graph(sized.bound)), self.forecast(sized.bound)

        return check_run(
            self.outline, run, capacity, maximize=setup.maximize, reserve=setup.reserve, judge=judge
        )

    @collector_paused()
    def peak_bytes(self, dims: Mapping[str, int]) -> int:
        """Return the fullest device's tensors alone, which no run can do with less than."""
        return max(run.peak_bytes for run in self._runs(self._typical(dims)))

    def forecast_by_layer(self, summary: Summary) -> Forecast:
        """Return the forecast for a summary of `graph`, with its time divided among the layers."""
        from tensorgauge.runtimes.pytorch import step_time

        setup, forecast = self._setup, self.forecast(summary.graph.bound)
        is_open = any(it.origin == "input" for it in summary.graph.dimensions.values())
        if is_open or not (setup.runtime and "time_ms" in forecast.expected):
            return forecast
        once = timing.with_time(forecast, summary, setup.device, setup.runtime.settings).time
        assert once is not None
        return step_time.divide_among_layers(forecast, once, self.plan.layout)

    def _typical(self, dims: Mapping[str, int]) -> dict[str, int]:
        return {**assume_dimensions(self.outline), **self.outline.bound, **dims}

    def _runs(self, dims: Mapping[str, int], plan: Plan | None = None) -> list[StageRun]:
        traced, runs, plan = self.model.at(dims), [], plan or self.plan
        plan = plan._replace(buckets=plan.buckets._replace(by_block=bool(traced.stack)))
        for stage in self._stages:
            folding = _folding(traced, stage.layers)
            layers = tuple(folding.copies) or stage.layers
            graph = self._setup.transform(_step(traced, _sizes(dims), plan, stage, layers, _split))
            runs.append(StageRun(graph, folding, policy_for(graph, self._setup.policy)))
        return runs

    def _workload(self, dims: Mapping[str, int]) -> Workload:
        work = _workload(self.model.at(dims), _sizes(dims))
        return work._replace(total_tokens=self._total_tokens)


def _sizes(dims: Mapping[str, int]) -> Sizes:
    return tuple(sorted(dims.items()))


def _folding(traced: TracedModel, layers: range) -> Folding:
    return fold(traced.stack, traced.layers.kinds, layers) if traced.stack else Folding()


@lru_cache(maxsize=64)
def _unsharded(traced: TracedModel, sizes: Sizes, layers: tuple[int, ...]) -> Graph:
    return traced.layers.build(dict(sizes), layers)


@lru_cache(maxsize=128)
def _split(traced: TracedModel, sizes: Sizes, layers: tuple[int, ...], plan: Plan) -> Graph:
    build = _unsharded if len(layers) < len(traced.layers.kinds) else _unsharded.__wrapped__
    degree = plan.layout.context
    own = tuple((name, -(-n // degree) if name == "context" else n) for name, n in sizes)
    graph = build(traced, own, layers)
    if degree > 1 and traced.is_sized:
        raise UsageError(
            f"--context-parallel splits only attention, and {graph.name} has other operators "
            "that depend on the length"
        )
    graph = split_layers(replace(graph, bound={**graph.bound, **dict(sizes)}), plan)
    graph = timing.compiled(graph) if plan.compiles else graph
    return multiply_in_float8(graph) if plan.float8 else graph


def _step(
    traced: TracedModel,
    sizes: Sizes,
    plan: Plan,
    stage: _Stage,
    layers: Sequence[int],
    split: Split,
) -> Graph:
    """Return a stage's step, with only `layers` of its own."""
    layout, depth = plan.layout, len(traced.layers.kinds)
    built = tuple(sorted({0, *layers, depth - 1})) if traced.stack else ()
    shared = Plan(layout.within_layers, loss=plan.loss, compiles=plan.compiles, float8=plan.float8)
    graph = split(traced, sizes, built, shared)
    if layout.pipeline == 1:
        return device_step(graph, plan)
    names = [f"{traced.stack}/{n}" for n in range(depth)] if traced.stack else layer_blocks(graph)
    return device_step(graph, plan, StagePlace(stage.number, {names[n] for n in layers}))


def _distinct_stages(traced: TracedModel, small: Graph, layout: Layout) -> list[_Stage]:
    stages = layout.pipeline
    if traced.stack:
        kinds: Sequence[object] = traced.layers.kinds
    else:
        kinds = layer_blocks(small) if stages > 1 else ()
    if stages > 1 and (not kinds or len(kinds) % stages):
        valid = ", ".join(map(str, divisors(len(kinds))))
        raise UsageError(f"{len(kinds)} layers cannot be split into {stages} stages; try {valid}")
    size = len(kinds) // stages
    keys = [
        (n in (0, stages - 1) and n + 1, *kinds[n * size : (n + 1) * size]) for n in range(stages)
    ]
    firsts = ((keys.index(key), count) for key, count in Counter(keys).items())
    return [_Stage(n, range(n * size, (n + 1) * size), count) for n, count in firsts]


@lru_cache(maxsize=64)
def _workload(traced: TracedModel, sizes: Sizes) -> Workload:
    from tensorgauge.analysis.cost.model_flops import model_flops

    kinds = traced.layers.kinds
    graph = _unsharded(traced, sizes, tuple(traced.layers.one_of_each_kind()))
    copies = {kinds.index(kind): range(count) for kind, count in Counter(kinds).items()}
    folding = Folding(traced.stack, copies)
    tokens = None
    if any(node.native == "aten.embedding" for node in graph.nodes):
        integers = (value.type for value in graph.inputs if value.type.dtype.kind == "int")
        tokens = next((ids.elements for ids in integers if len(ids.shape or ()) == 2), None)
    flops = model_flops(graph, lambda node: folding.count(node.scope))
    return Workload(tokens if isinstance(tokens, int) else None, flops)
