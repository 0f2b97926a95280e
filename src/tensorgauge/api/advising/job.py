"""What every kind of job shares: applying changes, and leaving alone what the user stated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from tensorgauge._util.records import fields
from tensorgauge.analysis.advice.result import Way
from tensorgauge.analysis.advice.space import (
    UNCHANGED,
    Change,
    Changes,
    Family,
    Outcome,
    Tier,
    Trial,
    merged,
)
from tensorgauge.api.advising.flags import flags_of
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import UsageError

if TYPE_CHECKING:
    from tensorgauge.analysis.advice.peak import Peak
    from tensorgauge.api.scenario import Scenario

_SHORTEST_CONTEXT = 512


class Job(ABC):
    """A model on one kind of device. A subclass says what to try, and judges it as `fit` does."""

    most_devices = 1  # unless the user says
    spends_devices = False  # on speed, in an option of its own
    is_slow = False  # its search takes minutes, so only `advise` runs it
    name: str  # of the model; these are set by `judge`
    assumed: Mapping[str, int] = {}

    def __init__(self, setup: Setup, call: Call) -> None:
        self.scenario, self.device, self.call = setup.scenario, setup.device, call
        capacity = setup.capacity
        if capacity is None:
            assert setup.device is not None
            capacity = setup.device.capacity()  # raises, and names the device
        self.capacity = capacity
        self._held = held_names(self.scenario)
        self.stated = self.judge(setup)

    @abstractmethod
    def judge(self, setup: Setup) -> Outcome:
        """Return what `fit` says. The first call is for the job as it was stated."""

    @abstractmethod
    def tiers(self) -> list[Tier]:
        """Return what to try, beginning with what keeps the results."""

    def outcome(self, changes: Changes) -> Outcome | None:
        try:
            return self.judge(Setup(applied(self.scenario, changes)))
        except UsageError:  # such as a split that the model's heads do not allow
            return None

    def way(self, trial: Trial) -> Way:
        """Return the trial with all that it takes to repeat it."""
        return self.outline(trial)

    def outline(self, trial: Trial) -> Way:
        """Return the trial with no more than its flags and its command."""
        forecast = trial.outcome.forecast
        rate = trial.outcome.expected.get("tokens_per_second")
        return Way(
            trial,
            self.device,
            flags_of(applied(self.scenario, trial.changes)),
            command=forecast.command if forecast else (),
            remarks=[change.remark for change in trial.changes if change.remark],
            tokens_per_second=rate.estimate if rate else None,
        )

    def notes(self) -> list[str]:
        return self.smaller_sizes()

    def smaller_sizes(self) -> list[str]:
        """Say which size would fit in place of a stated one. That is no option, but it helps."""
        return []

    def peak(self) -> Peak | None:
        return None

    def is_free(self, *names: str) -> bool:
        return not any(name.rpartition(".")[2] in self._held for name in names)

    def is_fixed(self, name: str) -> bool:
        return name in fixed_names(self.scenario)

    def allowed(self, *changes: Change) -> list[Change]:
        """Return the changes that touch nothing that the user stated."""
        return [change for change in changes if self.is_free(*change.options)]

    def ladders(self, *ladders: Sequence[Change]) -> list[list[Change]]:
        """Return each with a first rung that changes nothing, and without the forbidden ones."""
        return [
            [UNCHANGED, *(rung._replace(effort=1 + n / 100) for n, rung in enumerate(rungs))]
            for ladder in ladders
            if (rungs := self.allowed(*ladder))
        ]

    def degrees(self, name: str, usual: Iterable[int]) -> list[int]:
        return list(usual) if self.is_free(name) else [getattr(self.scenario, name)]

    @property
    def device_limit(self) -> int:
        is_alone = self.device is not None and self.device.backend in ("cpu", "mps")
        usual = 1 if is_alone or self.device is None else self.most_devices
        return max(self.scenario.max_devices or usual, self.stated.devices)

    def split(self, name: str, degree: int) -> Change:
        if degree == getattr(self.scenario, name):
            return UNCHANGED
        return Change(f"{name.replace('_', ' ')} {degree}", {name: degree})

    def layout(self, tensor: int, stages: int) -> Changes:
        return self.split("tensor_parallel", tensor), self.split("pipeline_parallel", stages)

    def shorter_contexts(self) -> list[Change]:
        """Return halvings of a context that was only assumed, if the job does not fit."""
        longest = self.assumed.get("context", 0)
        if self.stated.fits or not self.is_free("context"):
            return []
        lengths = [2**n for n in range(40, 0, -1) if _SHORTEST_CONTEXT <= 2**n < longest]
        return [
            Change(f"context {length:,}", {"dims.context": length}, True, sacrifice=n + 1)
            for n, length in enumerate(lengths)
        ]

    def tiers_of(
        self,
        kinds: Sequence[Sequence[Change]],
        counts: Sequence[int],
        families: Callable[[Changes, int], Sequence[Family]],
    ) -> list[Tier]:
        """Return a tier for each mix of alterations. Each kind lists its own from the mildest."""
        contexts = self.shorter_contexts()

        def tier(levels: tuple[int, ...]) -> Tier:
            changes = tuple(kind[n - 1] for kind, n in zip(kinds, levels[1:], strict=True) if n)
            shorter = [contexts] * levels[0]

            def on(count: int) -> list[Family]:
                return [
                    family._replace(
                        changes=(*changes, *family.changes), ladders=[*shorter, *family.ladders]
                    )
                    for family in families((*changes, *contexts[-1:] * levels[0]), count)
                ]

            return Tier(levels, counts, on, for_speed=self.stated.fits)

        mixes = product(range(1 + bool(contexts)), *(range(len(kind) + 1) for kind in kinds))
        order = sorted(
            mixes, key=lambda levels: (sum(map(bool, levels)), sum(levels), levels[::-1])
        )
        return [tier(levels) for levels in order]


def setting(name: str, value: object, words: str = "", **more: Any) -> Change:
    shown = int(value) if isinstance(value, bool) else value
    return Change(words or f"{name}={shown}", {f"settings.{name}": value}, **more)


def applied(scenario: Scenario, changes: Changes) -> Scenario:
    options: dict[str, Any] = {}
    for key, value in merged(changes).items():
        table, _, name = key.partition(".")
        if name:
            options.setdefault(table, dict(getattr(scenario, table) or {}))[name] = value
        else:
            options[key] = value
    return scenario.replace(**options)


def held_names(scenario: Scenario) -> set[str]:
    """Return the options, sizes and settings that the user stated, each without its table."""
    held = {*(scenario.dims or ()), *(scenario.settings or ()), *fixed_names(scenario)}
    held |= {f.name for f in fields(scenario) if _differs(getattr(scenario, f.name), f.default)}
    return {name.lstrip("-").replace("-", "_").rpartition(".")[2] for name in held}


def fixed_names(scenario: Scenario) -> list[str]:
    given = [scenario.fixed] if isinstance(scenario.fixed, str) else scenario.fixed
    names = (name.strip() for entry in given for name in entry.split(","))
    return [name.lstrip("-").replace("-", "_") for name in names if name]


def _differs(value: object, default: object) -> bool:
    return value is not default and not (isinstance(value, int | str | tuple) and value == default)
