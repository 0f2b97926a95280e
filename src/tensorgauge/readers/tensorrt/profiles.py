"""Layer times, in each form that TensorRT's tools write them."""

from __future__ import annotations

import math
import re
import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tensorgauge.readers.tensorrt.records import Profile, Timing
from tensorgauge.readers.tensorrt.spelling import message_of

_LONGEST_MS = 1e15
_MS_PER_UNIT = {"ms": 1.0, "us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ns": 1e-6, "s": 1e3}
_TIME = re.compile(r"([0-9][0-9.,e+-]{0,30}) {0,4}(ms|[uµμn]?s)", re.IGNORECASE)
_TOTAL = re.compile(r"total(?: time)?(?: cost)?", re.IGNORECASE)
_OTHER_OUTPUT = re.compile(r"\[(?:[VWE]|TRT)\]")
_ONE_EVENT_EACH = (
    "The trace has one event per layer. Torch-TensorRT adds up all runs in it, so these are the "
    "times of one run only if one run was profiled."
)


def milliseconds(value: Any, scale: float = 1.0) -> float | None:
    """None unless `value` is a usable time."""
    try:
        ms = float(value.replace(",", ".") if isinstance(value, str) else value) * scale
    except (TypeError, ValueError, OverflowError):
        return None
    return ms if 0 <= ms < _LONGEST_MS else None


def from_json(document: Any, source: str) -> Profile | None:
    """trtexec's --exportProfile, or a Chrome trace. None if it is neither."""
    entries = document.get("traceEvents") if isinstance(document, dict) else document
    records = [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []
    if any("ph" in record for record in records):
        profile = averaged(_usable(_trace_events(records), source))
        profile.notes = profile.notes or [_ONE_EVENT_EACH]
    elif any("averageMs" in record or "timeMs" in record for record in records):
        runs = next((milliseconds(record["count"]) for record in records if "count" in record), 1)
        rows = ((r.get("name"), _average_ms(r, runs)) for r in records if _is_row(r))
        profile = Profile(_usable(rows, source))
    else:
        return None
    return profile if profile.timings else None


def _is_row(record: dict[str, Any]) -> bool:
    return "name" in record or "averageMs" in record or "timeMs" in record


def _average_ms(record: dict[str, Any], runs: float | None) -> float | None:
    if "averageMs" in record:
        return milliseconds(record["averageMs"])
    return milliseconds(record.get("timeMs"), 1 / runs) if runs else None


def _trace_events(events: list[dict[str, Any]]) -> Iterable[tuple[Any, float | None]]:
    begun: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        stack = begun[f"{event.get('pid')}/{event.get('tid')}"]
        if event.get("ph") == "X":
            yield event.get("name"), milliseconds(event.get("dur"), 1e-3)
        elif event.get("ph") == "B":
            stack.append(event)
        elif event.get("ph") == "E" and stack:
            start = stack.pop()
            first, last = milliseconds(start.get("ts"), 1e-3), milliseconds(event.get("ts"), 1e-3)
            lasted = None if first is None or last is None else milliseconds(last - first)
            yield start.get("name"), lasted


def _usable(rows: Iterable[tuple[Any, float | None]], source: str) -> list[Timing]:
    timings = []
    for name, ms in rows:
        if not isinstance(name, str):
            warnings.warn(f"{source}: an entry has no name, and is left out", stacklevel=1)
        elif ms is None:
            warnings.warn(f"{source}: the entry for {name!r} has no usable time", stacklevel=1)
        else:
            timings.append(Timing(name, ms))
    return timings


def timed_line(line: str) -> Timing | None:
    """From "layer name: 0.12ms"."""
    name, _, time = line.rpartition(":")
    match = _TIME.fullmatch(time.strip())
    ms = milliseconds(match[1], _MS_PER_UNIT.get(match[2].lower(), -1)) if match else None
    return Timing(message_of(name), ms) if ms is not None and name.strip() else None


def averaged(samples: list[Timing]) -> Profile:
    """One run's times, from samples that may cover several runs."""
    by_name: dict[str, list[float]] = defaultdict(list)
    for name, ms in samples:
        by_name[name].append(ms)
    runs = min(statistics.multimode(map(len, by_name.values())), default=1)
    timings = []
    for name, times in by_name.items():
        per_run = max(round(len(times) / runs), 1)  # layers can share a name
        timings += [Timing(name, statistics.fmean(times[i::per_run])) for i in range(per_run)]
    notes = [f"Each time is the mean of {runs:,} runs."] if runs > 1 else []
    return Profile(_without_total(timings), notes=notes)


def _without_total(timings: list[Timing]) -> list[Timing]:
    """A closing line that is named as a total, and is about the sum of the rest, is no layer."""
    if len(timings) > 1 and _TOTAL.fullmatch(timings[-1].name):
        rest = math.fsum(timing.ms for timing in timings[:-1])
        if math.isclose(timings[-1].ms, rest, rel_tol=0.05):
            return timings[:-1]
    return timings


class TableReader:
    """trtexec's --dumpProfile table. The name is its first column until 8.5, and last since."""

    def __init__(self) -> None:
        self.profile = Profile(cut_off=True)
        self.done = False
        self._numbers = 0  # columns of them; 0 until the header is seen
        self._name_first = True

    def take(self, line: str) -> bool:
        """False if the line is a broken row."""
        text = message_of(line)
        if not text or _OTHER_OUTPUT.search(line, 0, len(line.rstrip()) - len(text)):
            return True
        if not self._numbers:
            self.done = not is_table_header(text)
            self._numbers = 4 if "median" in text.lower() else 3
            self._name_first = text.lower().startswith("layer")
            return True
        if self._name_first:
            name, *numbers = text.rsplit(None, self._numbers)
        else:
            *numbers, name = text.split(None, self._numbers)
        times = [milliseconds(number) for number in numbers[:2]]
        if len(numbers) != self._numbers or None in times:
            self.done = text.startswith(("&&&&", "==="))
            return self.done
        if name.lower() == "total":
            self.done, self.profile.cut_off = True, False
        else:
            self.profile.timings.append(Timing(name, times[1] or 0.0))
        return True


def is_table_header(text: str) -> bool:
    words = text.lower()
    return "avg" in words and "time" in words and "layer" in words and "%" in words
