"""Every choice about how a model is run, in one object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorgauge._util import files
from tensorgauge._util.records import dataclass, fields, replace
from tensorgauge.api.setup import Call, Setup

if TYPE_CHECKING:
    from tensorgauge.api.advising.report import AdviceReport
    from tensorgauge.api.comparing import DiffReport
    from tensorgauge.api.planning import PlanReport
    from tensorgauge.api.results import FitReport, Report

PathLike: TypeAlias = "str | os.PathLike[str]"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scenario:
    """The sizes, precision, devices and runtime with which a model is run.

    Each option is the command line's flag of that name; docs/python.md lists them. The methods
    take a path, or a live model and its example inputs. Their keywords go to the model.

    >>> Scenario(device="l4", tensor_parallel=2, max="context").fit("Llama-3.1-8B/").largest
    """

    # What to read.
    dims: Mapping[str, int] | None = None
    inputs: Mapping[str, Sequence[int]] | None = None
    values: Mapping[str, float | Sequence[float]] | None = None
    function: str | None = None
    run_script: bool = False
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    eager: bool = False
    # Precision.
    weight_dtype: str | None = None
    kv_dtype: str | None = None
    autocast: Any = None
    # Training.
    training: bool = False
    optimizer: Any = None
    loss: Any = None
    train: str | None = None
    precision: str | None = None
    checkpointing: bool | Sequence[str] = False  # or the names of a live model's modules
    lora_rank: int | None = None
    lora_targets: str | Sequence[str] | None = None
    grad_accumulation: int = 1
    tokens: int | str | None = None
    # Where it runs.
    device: PathLike | Sequence[PathLike] | None = None  # only `advise` takes several
    memory: int | str | None = None
    reserve: int | str = 0
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    data_parallel: int = 1
    sharding: str = "none"
    sequence_parallel: bool = False
    context_parallel: int = 1
    expert_parallel: int = 1
    # How it runs.
    runtime: str | None = None
    settings: Mapping[str, Any] | None = None
    fuse: bool = False
    keep_inputs: bool = False
    copy_views: bool = False
    in_place: bool = False
    # For `analyze` and `diff`.
    profile: PathLike | Sequence[PathLike] | None = None
    budget: str | Sequence[str] = ()
    # For `fit`.
    max: str | None = None
    # For `advise`.
    max_devices: int | None = None
    fixed: str | Sequence[str] = ()
    # For `plan`.
    capacity: int | str | None = None
    alignment: int | str | None = None
    time_limit: float | None = None
    shared_objects: bool = False
    reorder: bool = False

    def analyze(self, model: object, /, *example_inputs: Any, **example_kwargs: Any) -> Report:
        """Return the model's cost and memory and, on a device, its time."""
        from tensorgauge.api.reporting import report

        with files.recording():
            return report(Setup(self), Call(model, example_inputs, example_kwargs))

    def fit(self, model: object, /, *example_inputs: Any, **example_kwargs: Any) -> FitReport:
        """Judge whether the model fits on `device` or in `memory`, term by term."""
        from tensorgauge.api.fitting import fit

        with files.recording():
            return fit(Setup(self, searching=True), Call(model, example_inputs, example_kwargs))

    def advise(self, model: object, /, *example_inputs: Any, **example_kwargs: Any) -> AdviceReport:
        """Find the best few ways to make the model fit or, if it does, to make it faster.

        With several devices, or with none and no `memory`, compare the best way on each.
        """
        from tensorgauge.api.advising import advise

        with files.recording():
            return advise(self, Call(model, example_inputs, example_kwargs))

    def plan(self, model: object, /, *example_inputs: Any, **example_kwargs: Any) -> PlanReport:
        """Give every buffer of a model, or of a CSV file of buffers, an offset in one arena."""
        from tensorgauge.api.planning import plan

        with files.recording():
            return plan(Setup(self), Call(model, example_inputs, example_kwargs))

    def diff(
        self, before: object, after: object, /, *example_inputs: Any, **example_kwargs: Any
    ) -> DiffReport:
        """Compare two models, reports or TensorRT engines. Both get the example inputs."""
        from tensorgauge.api.comparing import diff

        calls = [Call(model, example_inputs, example_kwargs) for model in (before, after)]
        with files.recording():
            return diff(Setup(self), calls)

    def replace(self, **changes: Any) -> Scenario:
        """Return a copy with these options changed."""
        return replace(self, **changes)

    def __repr__(self) -> str:
        given = ((field, getattr(self, field.name)) for field in fields(self))
        changed = (f"{f.name}={value!r}" for f, value in given if value is not f.default)
        return f"Scenario({', '.join(changed)})"
