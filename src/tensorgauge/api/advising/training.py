"""What to try for a training step, of a config or of a live model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

from tensorgauge.analysis.advice.result import Way
from tensorgauge.analysis.advice.space import Change, Changes, Family, Outcome, Tier, Trial, merged
from tensorgauge.analysis.fit.assumptions import assume_dimensions
from tensorgauge.api.advising import words
from tensorgauge.api.advising.graphs import outcome_of
from tensorgauge.api.advising.job import Job, applied, setting
from tensorgauge.api.fitting import judged
from tensorgauge.api.setup import Call, Setup

if TYPE_CHECKING:
    from tensorgauge.analysis.summary import Summary
    from tensorgauge.api.scenario import Scenario

_SHARDINGS = ("none", "zero1", "zero2", "fsdp")  # each shares out one term more
_SHARDING_WORDS = {"zero1": "ZeRO-1", "zero2": "ZeRO-2", "fsdp": "FSDP"}
_SPLITS = ("tensor_parallel", "pipeline_parallel")
_MICRO_BATCHES_A_STAGE = 8  # which leave a pipeline idle for under an eighth of a step
_LAYER_TRIALS = 640  # a trial's cost grows with the layers, so this bounds a search's time
_DEEP = 48  # layers, past which an alteration is shown at its leanest and not at its fastest
_MOST_QUICK_NODES = 8000  # in a trace. Each trial transforms them, and each method traces them
_CHECKPOINTING = Change("checkpointing", {"checkpointing": True})
_METHODS = {"lora": "LoRA", "qlora": "QLoRA"}


class TrainingJob(Job):
    """What a config and a live model share: methods, optimizers, batches and layouts."""

    layers = 0  # if they can be split over devices
    is_float32 = False

    def tiers(self) -> list[Tier]:
        counts = sorted({self._devices(*layout) for layout in self._layouts})
        patience = max(_LAYER_TRIALS // self.layers, 8) if self.layers else 24
        is_costly = self.layers > _DEEP and not self.stated.fits
        return [
            tier._replace(patience=max(patience // 3, 4), takes_any=is_costly)
            if any(tier.levels)
            else tier._replace(patience=patience)
            for tier in self.tiers_of(self._alterations(), counts, self._families)
            if not all(tier.levels[-2:])  # adapters have too little state for another optimizer
        ]

    def _alterations(self) -> list[list[Change]]:
        scenario = self.scenario
        method = scenario.train or "full"
        is_open = self.is_float32 and self.is_free("precision", "weight_dtype", "autocast")
        types = [Change("mixed precision", {"precision": "mixed"}, True)]
        if self.call.is_language_model:
            types.append(Change("bf16 throughout", {"precision": "bf16"}, True))
        optimizers = [
            Change("8-bit AdamW", {"optimizer": "adamw-8bit"}, True),
            Change("Adafactor", {"optimizer": "adafactor"}, True),
        ]
        # --train says that the job is training, so only --fixed holds its method.
        later = ("full", *_METHODS)[("full", *_METHODS).index(method.lower()) + 1 :]
        methods = [Change(_METHODS[name], {"train": name}, True) for name in later]
        can_adapt = scenario.train and not self.stated.fits and not self.is_fixed("train")
        return [
            types if is_open and self.is_gpu else [],
            self.allowed(*optimizers) if method == "full" and scenario.train else [],
            methods if can_adapt else [],
        ]

    @property
    def is_gpu(self) -> bool:
        return self.device is None or self.device.backend in ("cuda", "rocm")

    @cached_property
    def _layouts(self) -> list[tuple[int, int, int]]:
        """The data, tensor and pipeline degrees. Those that exchange the least come first."""
        machine = (self.device and self.device.devices_per_machine) or 8
        tensors = [n for n in (1, 2, 4, 8) if n == 1 or (self.layers and n <= machine)]
        stages = [n for n in (1, 2, 4, 8, 16) if n == 1 or (self.layers and self.layers % n == 0)]
        degrees = product(
            self.degrees("pipeline_parallel", stages),
            self.degrees("tensor_parallel", tensors),
            self.degrees("data_parallel", (2**n for n in range(self.device_limit.bit_length()))),
        )
        layouts = [(d, t, p) for p, t, d in degrees if self._devices(d, t, p) <= self.device_limit]
        if self.layers > _DEEP and self.is_free("pipeline_parallel", "tensor_parallel"):
            # Trials are slow, so keep to the usual use of stages: after a whole machine, or alone.
            return [(d, t, p) for d, t, p in layouts if p == 1 or t == tensors[-1] or d * t == 1]
        return layouts

    def _devices(self, data: int, tensor: int, stages: int) -> int:
        return data * tensor * stages * self.scenario.context_parallel

    def _families(self, altered: Changes, count: int) -> list[Family]:
        options, families = merged(altered), []
        is_full = options.get("train", self.scenario.train) == "full"
        fused = self.allowed(Change("fused AdamW", {"optimizer": "adamw-fused"}))
        fused *= is_full and self.is_gpu and "optimizer" not in options
        for data, tensor, stages in self._layouts:
            if self._devices(data, tensor, stages) != count:
                continue
            layout = [
                *(self.split("data_parallel", data), self.split("tensor_parallel", tensor)),
                self.split("pipeline_parallel", stages),
                *self.allowed(Change("sequence parallel", {"sequence_parallel": True}))
                * (tensor > 1),
            ]
            batches, ranks = self._batches(stages), data * self.scenario.context_parallel
            for sharding in self._shardings(ranks, is_full):
                least = self._least_bytes(altered, ranks, tensor * stages, sharding)
                held = self._activations.get(_kind(options, tensor, stages), 0)
                least = max(least, least / 2 + held)  # gradients may not be there at that peak
                shared = [Change(_SHARDING_WORDS.get(sharding, ""), {"sharding": sharding})]
                shared *= sharding != self.scenario.sharding
                for variant in self.variants():
                    changes = (*layout, *shared, *fused, *variant.changes, *self._allocator())
                    families.append(Family(changes, [*variant.ladders, *batches], least))
        return families

    def outcome(self, changes: Changes) -> Outcome | None:
        outcome, options = super().outcome(changes), merged(changes)
        if outcome and outcome.forecast:
            degrees = (options.get(name, getattr(self.scenario, name)) for name in _SPLITS)
            kind, terms = _kind(options, *degrees), outcome.forecast.memory_terms
            held = sum(term.low for name, term in terms.items() if name.endswith("activations"))
            self._activations[kind] = min(held, self._activations.get(kind, held))
        return outcome

    @cached_property
    def _activations(self) -> dict[tuple[object, ...], float]:
        """The least that each kind of job has held. More replicas would not lower it."""
        return {}

    @abstractmethod
    def variants(self) -> list[Family]:
        """Return what to try on any one layout."""

    def speed_ups(self) -> list[Changes]:
        compiled = self.allowed(setting("compile", True, "torch.compile"))
        is_timed = self.stated.fits and self.stated.forecast and self.stated.cost
        return [(), *((change,) for change in compiled if is_timed)]

    def _allocator(self) -> list[Change]:
        expandable = setting("expandable_segments", True, "expandable segments", is_spare=True)
        return self.allowed(expandable) if self.is_gpu and self.stated.forecast else []

    def _shardings(self, data: int, is_full: bool) -> Sequence[str]:
        if not self.is_free("sharding"):
            return [self.scenario.sharding]
        return ["none"] if data == 1 else _SHARDINGS[::-1] if is_full else ["fsdp", "none"]

    def _batches(self, stages: int) -> list[list[Change]]:
        """Return a ladder of micro-batches, each giving a replica as many sequences a step."""
        batch, steps = self.batch_of(self.scenario), self.scenario.grad_accumulation
        if not self.is_free("grad_accumulation"):
            return []
        if "batch" not in (self.scenario.dims or {}):
            steps = _MICRO_BATCHES_A_STAGE * stages
            filled = Change(f"{steps} micro-batches", {"grad_accumulation": steps})
            return [[filled]] if stages > 1 else []
        if self.is_fixed("batch"):
            return []
        sizes = [n for n in range(min(batch // 2, 4096), 0, -1) if batch % n == 0]
        rungs = [
            Change(
                f"batch {size} accumulated {batch // size} times",
                {"dims.batch": size, "grad_accumulation": batch // size},
                effort=1 + n / 100,
            )
            for n, size in enumerate(sizes)
        ]
        # In a pipeline the smallest micro-batch is the leanest, and leaves the least idle time.
        return [] if not rungs else [rungs[-1:] if stages > 1 else [Change("", {}), *rungs]]

    def _least_bytes(self, altered: Changes, data: int, parts: int, sharding: str) -> float:
        """Return a floor from the stated job's weights and optimizer state."""
        forecast, scenario, options = self.stated.forecast, self.scenario, merged(altered)
        terms = forecast.memory_terms if forecast else {}
        if "weights" not in terms or (scenario.settings or {}).get("shard_size"):
            return 0
        ranks = scenario.data_parallel * scenario.context_parallel
        stated = [ranks if _shares(scenario.sharding, n) else 1 for n in (1, 3)]
        split: float = scenario.tensor_parallel * scenario.pipeline_parallel
        if split * max(stated) > 1:  # the fullest device has more than its share
            split *= 0.75
        weights = terms["weights"].low * split * stated[1]
        state = (
            terms["optimizer_state"].low * split * stated[0] if "optimizer_state" in terms else 0
        )
        gradients = weights if scenario.train == "full" and self.layers else 0
        if "train" in options:
            state = gradients = 0
            weights *= 0.12 if options["train"] == "qlora" else 0.5 if self._has_wide else 1
        state *= {"adamw-8bit": 0.25, "adafactor": 0}.get(options.get("optimizer", ""), 1)
        whole = enumerate((state, gradients, weights), 1)
        least = sum(size / (data if _shares(sharding, n) else 1) for n, size in whole) / parts
        return float(least / 2 if options.get("precision") == "bf16" else least)

    @property
    def _has_wide(self) -> bool:
        return self.is_float32 or self.scenario.precision in ("mixed", "master", "fp32")

    def batch_of(self, scenario: Scenario) -> int:
        return (scenario.dims or {}).get("batch", 1)

    def sequences_of(self, scenario: Scenario) -> int:
        return self.batch_of(scenario) * scenario.grad_accumulation * scenario.data_parallel

    def with_cost(self, outcome: Outcome, scenario: Scenario) -> Outcome:
        """Steps differ in size, so the cost is the time that one sequence takes."""
        return outcome._replace(cost=tuple(ms / self.sequences_of(scenario) for ms in outcome.cost))

    def way(self, trial: Trial) -> Way:
        scenario, way = applied(self.scenario, trial.changes), super().way(trial)
        remarks = list(way.remarks)
        if (times := self.sequences_of(scenario) / self.sequences_of(self.scenario)) != 1:
            remarks.append(f"A step then takes in {times:g} times the data, over all devices.")
        code, more = words.for_training(scenario, is_config=self.call.is_language_model)
        return way._replace(code=code, remarks=[*remarks, *more])

    def outline(self, trial: Trial) -> Way:
        way = super().outline(trial)
        rate = way.tokens_per_second
        return way._replace(tokens_per_second=rate and rate * trial.outcome.devices)


def _kind(options: Mapping[str, object], *degrees: int) -> tuple[object, ...]:
    altered = ("train", "precision")
    return *degrees, "dims.context" in options, *(options.get(name) for name in altered)


def _shares(sharding: str, level: int) -> bool:
    return _SHARDINGS.index(sharding.lower()) >= level


class ConfigTrainingJob(TrainingJob):
    most_devices = 512

    def judge(self, setup: Setup) -> Outcome:
        run, scenario = setup.training_run(self.call), setup.scenario
        assert run is not None
        if scenario is self.scenario:
            layered = run.model.at(run.outline.bound).layers
            self.name, self.assumed = run.outline.name, assume_dimensions(run.outline)
            self.layers = len(layered.kinds)
            trace = layered.build({}, layered.one_of_each_kind())
            self.is_slow = len(trace.nodes) > _MOST_QUICK_NODES
            weights = [v.type for v in trace.stored if v.role == "weight"]
            self.is_float32 = all(weight.dtype.name == "float32" for weight in weights)
        if setup.runtime is None:
            return self.with_cost(
                outcome_of(judged(setup, self.call, self.capacity), setup), scenario
            )
        forecast = run.forecast({**self.assumed, **run.outline.bound})
        time = forecast.expected.get("time_ms")
        outcome = Outcome(
            forecast.verdict(self.capacity),
            self.capacity,
            devices=run.plan.layout.devices,
            cost=(time.estimate,) if time else (),
            forecast=forecast,
            gaps=(*run.outline.gaps, *forecast.gaps),
        )
        return self.with_cost(outcome, scenario)

    def variants(self) -> list[Family]:
        fused_loss = Change("fused loss", {"loss": "fused"})
        ladders = self.ladders([_CHECKPOINTING], [fused_loss])
        return [Family(faster, ladders) for faster in self.speed_ups()]


class LiveTrainingJob(TrainingJob):
    """A live model stays on its devices, unless `max_devices` allows more."""

    def judge(self, setup: Setup) -> Outcome:
        scenario = setup.scenario
        recipe = repr((scenario.train, scenario.checkpointing, scenario.precision))
        call = self._traces.get(recipe) or Call(setup.read(self.call))
        if call.model.run:  # type: ignore[attr-defined]
            self._traces[recipe] = call
        report = judged(setup, call, self.capacity)
        if scenario is self.scenario:
            self._summary: Summary = report._fit.summary
            self.name = self._summary.graph.name
            weights = [v.type for v in self._summary.graph.stored if v.role == "weight"]
            self.is_float32 = all(weight.dtype.name == "float32" for weight in weights)
        return self.with_cost(outcome_of(report, setup), scenario)

    @cached_property
    def _traces(self) -> dict[str, Call]:
        return {}

    def variants(self) -> list[Family]:
        families = [Family(faster) for faster in self.speed_ups()]
        families += [Family((), [ladder[1:]]) for ladder in self.ladders(self._module_sets)]
        # The sets were chosen on the stated trace, and may miss what an alteration needs.
        whole = [] if self.stated.fits else self.allowed(_CHECKPOINTING)
        return families + [Family((change,), is_last_resort=True) for change in whole]

    @cached_property
    def _module_sets(self) -> Sequence[Change]:
        sets = dict.fromkeys(tuple(names) for names in self._cheapest_sets() if names)
        return [
            Change(f"checkpointing modules {words.listed(names)}", {"checkpointing": names})
            for names in sets
        ]

    def _cheapest_sets(self) -> Iterator[list[str]]:
        """Yield sets for savings about the one that is needed; a trace of each is the judge."""
        from tensorgauge.analysis.advice.checkpoints import Checkpoints
        from tensorgauge.analysis.schedule.buffers import schedule_of

        memory, excess, summary = self.stated.memory, self.stated.excess, self._summary
        if self.stated.fits or not (memory and excess) or self.call.path:
            return
        schedule = schedule_of(summary.graph, summary.memory.policy)
        time = self.stated.forecast and self.stated.forecast.time
        costs = [layer.ms for layer in time.layers] if time else []
        if len(costs) != len(schedule.steps):
            work = summary.cost.per_node
            costs = [work[s.frame.graph][s.position].flops.min for s in schedule.steps]
        modules = Checkpoints(schedule, costs)
        needed, deepest = excess * memory.estimate / memory.high, modules.deepest_saving()
        savings = [needed * 1.07**step for step in range(-20, 14)]  # from a quarter of it
        known = dict(getattr(self.call.model, "named_modules", tuple)())
        for saving in (*(it for it in savings if it < deepest), deepest):
            names = [scope.replace("/", ".") for scope in modules.cheapest(saving) or ()]
            yield [name for name in names if name in known]
