"""`Scenario.advise`: what to change so that a model fits or runs faster, and on which devices."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tensorgauge._util.gc_pause import collector_paused
from tensorgauge._util.records import fields
from tensorgauge._util.units import format_bytes
from tensorgauge.analysis.advice.result import Advice, Way, device_rank
from tensorgauge.analysis.advice.search import MOST_OPTIONS, Found, Search
from tensorgauge.analysis.advice.space import Changes, Outcome
from tensorgauge.api.advising.job import Job, fixed_names
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import UsageError, did_you_mean
from tensorgauge.report.documents.advice import remedy_sentence

if TYPE_CHECKING:
    from tensorgauge.api.advising.report import AdviceReport
    from tensorgauge.api.scenario import PathLike, Scenario

Progress = Callable[[str], None]

_ON_A_CPU = ("onnxruntime", "litert", "executorch")
# One of each generation and size. Every compute capability costs traces of its own.
_FOR_TRAINING = ("b200", "h200", "h100-sxm", "a100-sxm-80gb", "a100-sxm-40gb", "l40s", "rtx-4090")
_CUT_SHORT = "Not everything was tried. State a layout or a method to search it further."


def advise(scenario: Scenario, call: Call, progress: Progress = lambda _: None) -> AdviceReport:
    from tensorgauge.api.advising.report import AdviceReport

    _check(scenario)
    scenarios = [scenario.replace(device=device) for device in _devices(scenario)]
    with collector_paused():
        if len(scenarios) == 1:
            job = open_job(Setup(scenarios[0]), call)
            advice, jobs = _for_one_device(job, progress), [job]
        else:
            advice, jobs = _compared(scenarios, call, progress, bool(scenario.device))
    paths = [call.path] if call.path else []
    guarded = [path for job in jobs for path in Setup(job.scenario).guarded(*paths)]
    return AdviceReport(advice, jobs, guarded)


def open_job(setup: Setup, call: Call) -> Job:
    """Return the job, having judged it as it was stated."""
    scenario = setup.scenario
    if setup.runtime and setup.runtime.is_server:
        from tensorgauge.api.advising.servers import LlamaCppJob, VllmJob

        return (VllmJob if setup.runtime.name == "vllm" else LlamaCppJob)(setup, call)
    is_config = call.is_language_model
    if scenario.train or scenario.training:
        from tensorgauge.api.advising.training import ConfigTrainingJob, LiveTrainingJob
        from tensorgauge.api.training_choice import is_planned

        if not is_config:
            return LiveTrainingJob(setup, call)
        if is_planned(scenario, call):
            return ConfigTrainingJob(setup, call)
    if is_config and setup.runtime is None:
        from tensorgauge.api.advising.language_graph import LanguageGraphJob

        setup.training_run(call)  # refuses options that need training
        return LanguageGraphJob(setup, call)
    from tensorgauge.api.advising.graphs import GraphJob

    return GraphJob(setup, call)


def search(job: Job, most: int, progress: Progress = lambda _: None) -> Found:
    where = f" on {job.device.name}" if job.device else ""

    def judge(changes: Changes) -> Outcome | None:
        progress(f"Trying{where}: {', '.join(change.words for change in changes)}")
        return job.outcome(changes)

    found = Search(judge, job.stated).run(job.tiers(), most, wider=job.spends_devices)
    if job.stated.fits and not found.options:
        return found._replace(options=[found.stated], nearest=None)
    return found


def best_remedy(setup: Setup, call: Call) -> str | None:
    """Return the best way to make a job fit, as a sentence, unless that would take minutes."""
    with collector_paused():
        job = open_job(setup, call)
        if job.is_slow:
            return None
        found = search(job, 1)
    best = next(iter(found.options), found.nearest)
    sentence = remedy_sentence(job.outline(found.stated), job.outline(best) if best else None)
    if not found.options and (peak := job.peak()):
        sentence += f" Activations peak at {peak.layer}, with {format_bytes(peak.nbytes)}."
    is_kept = found.options and not found.options[0].alters
    return " ".join([*([] if is_kept else job.smaller_sizes()), sentence])


def _for_one_device(job: Job, progress: Progress) -> Advice:
    found = search(job, MOST_OPTIONS, progress)
    return Advice(
        name=job.name,
        model=_model_argument(job.call),
        stated=job.way(found.stated),
        options=[job.way(trial) for trial in found.options],
        nearest=[] if found.options else [job.way(found.nearest or found.stated)],
        others=[job.outline(trial) for trial in found.others()],
        assumed=job.assumed,
        notes=[*job.notes(), *[_CUT_SHORT] * (not found.is_complete)],
        peak=job.peak(),
    )


def _compared(
    scenarios: Sequence[Scenario], call: Call, progress: Progress, are_named: bool
) -> tuple[Advice, list[Job]]:
    """Return each device's best option. A built-in one that the runtime refuses is passed over."""
    jobs, refusals = [], []
    for scenario in scenarios:
        progress(f"Trying {scenario.device}")
        try:
            jobs.append(open_job(Setup(scenario), call))
        except UsageError as error:
            if are_named:
                raise
            refusals.append(error)
    if not jobs:
        raise refusals[-1]
    options: list[Way] = []
    nearest: list[Way] = []
    is_complete = True
    for job in jobs:
        found = search(job, 1, progress)
        options += map(job.way, found.options)
        nearest += [] if found.options else [job.way(found.nearest or found.stated)]
        is_complete &= found.is_complete
    by_price = all(way.price for way in options)
    options.sort(key=lambda way: device_rank(way, by_price))
    notes = [_CUT_SHORT] * (not is_complete)
    if not by_price and any(way.price for way in options):
        notes.append("Not every device states a price, so they are in order of how many it takes.")
    if not (scenarios[0].runtime or scenarios[0].train):
        notes.append("That is for the graph alone; for a real run add --runtime.")
    first = jobs[0]
    advice = Advice(
        first.name, _model_argument(call), None, options, nearest, (), first.assumed, notes
    )
    return advice, jobs


def _devices(scenario: Scenario) -> list[PathLike | None]:
    given = scenario.device
    if isinstance(given, str | os.PathLike):
        return [given]
    if given:
        return list(dict.fromkeys(given))
    if scenario.memory is not None:
        return [None]
    runtime = (scenario.runtime or "").partition("@")[0].lower()
    if runtime == "tflite-micro":
        raise UsageError("under tflite-micro, advise needs the size of the RAM, as --memory")
    if runtime in _ON_A_CPU:
        return ["cpu"]
    if scenario.train or scenario.training:
        return list(_FOR_TRAINING)
    from tensorgauge.hardware import builtin_devices

    return [device.name for device in builtin_devices() if device.memory]


def _check(scenario: Scenario) -> None:
    most = scenario.max_devices
    if most is not None and (type(most) is not int or not 1 <= most <= 1 << 20):
        raise UsageError(f"--max-devices must be a whole number from 1 to 1,048,576, not {most!r}")
    if scenario.max:
        raise UsageError("advise takes no max; `fit` finds the largest size")
    if not scenario.fixed:
        return
    known = {"batch", "context", "chunk", *(field.name for field in fields(scenario))}
    if name := scenario.runtime or (scenario.train and "pytorch"):
        from tensorgauge.runtimes import find_runtime

        known |= set(find_runtime(name.partition("@")[0]).known_settings)
    for name in fixed_names(scenario):
        if name not in known:
            raise UsageError(
                f"--fixed {name}: no option, size or setting has that name."
                f"{did_you_mean(name, sorted(known))}"
            )


def _model_argument(call: Call) -> str | None:
    if call.path is None:
        return None
    text = str(call.path)
    return f"./{text}" if text.startswith("-") else text
