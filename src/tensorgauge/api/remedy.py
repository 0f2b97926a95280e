"""The line with which `fit` ends a "does not fit". The search runs only when that is shown."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from tensorgauge._util.records import replace
from tensorgauge.errors import TensorGaugeError
from tensorgauge.report.document import Block, Text

if TYPE_CHECKING:
    from tensorgauge.api.results import FitReport
    from tensorgauge.api.setup import Call, Setup

_POINTER = "`tensorgauge advise` searches for what to change."


def add_remedy(report: FitReport, setup: Setup, call: Call) -> None:
    document = report._document()

    @cache
    def remedy() -> str:
        try:
            return _from_figures(report, setup) or _searched(setup, call) or _POINTER
        except TensorGaugeError:  # the verdict stands, though the model can no longer be read
            return _POINTER

    def blocks() -> Iterator[Block]:
        yield from document.blocks()
        yield Text(remedy(), "warning")

    report._document = lambda: replace(document, blocks=blocks)


def _from_figures(report: FitReport, setup: Setup) -> str | None:
    """With no runtime, a language model's fit has found the fewest devices already."""
    serving, activations = report.serving, report.terms.get("activations")
    if serving is None:
        return _POINTER if setup.maximize else None
    if activations and report.total_bytes.min - activations.min < report.capacity_bytes:
        return _POINTER if setup.maximize else None  # a prompt in chunks may be enough
    if serving.fewest_devices is None:
        return _POINTER
    stated = dict(zip(serving.fewest_layout, setup.layout, strict=True))
    flags = " ".join(
        f"--{name.replace('_', '-')} {degree}"
        for name, degree in serving.fewest_layout.items()
        if degree != stated[name]
    )
    return (
        f"It fits on {serving.fewest_devices} devices with {flags}, which keeps the results. "
        "`tensorgauge advise` has more."
    )


def _searched(setup: Setup, call: Call) -> str | None:
    from tensorgauge.api.advising import best_remedy

    return best_remedy(setup, call)
