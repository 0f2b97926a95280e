"""When a search must stop, and what it tells the caller meanwhile."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorgauge.errors import UsageError
from tensorgauge.packing.problem import Progress, Stop

SECONDS_FOR_A_CAPACITY = 60.0
_SECONDS_BETWEEN_REPORTS = 0.1
MANY_BUFFERS = 20_000


class Budget:
    """Seconds for a search that the caller asked for; none for the default plan."""

    def __init__(
        self,
        capacity: int | None,
        time_limit: float | None,
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        if time_limit is not None and not time_limit >= 0:
            raise UsageError(f"the time limit must be 0 or more seconds, not {time_limit}")
        if capacity is not None and capacity < 0:
            raise UsageError(f"the capacity must be 0 or more bytes, not {capacity}")
        if time_limit is None:
            time_limit = 0.0 if capacity is None else SECONDS_FOR_A_CAPACITY
        self.time_limit = time_limit
        self.stop: Stop = "finished"
        self._on_progress = on_progress
        self._started = time.monotonic()
        self._reported = (-math.inf, "")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def is_spent(self) -> bool:
        if self.stop == "finished" and 0 < self.time_limit <= self.seconds:
            self.stop = "time-limit"
        return self.stop != "finished"

    def is_enough(self, count: int, passes: int, best_bytes: int, goal: int) -> bool:
        """Whether to skip the other heuristics. By default, very large problems get fewer."""
        if count > MANY_BUFFERS and not self.time_limit:
            return passes >= 2 or 100 * best_bytes <= 102 * goal
        return best_bytes <= goal or self.is_spent()

    def report(self, best_bytes: int, lower_bound_bytes: int, activity: str) -> None:
        seconds, (last_time, last_activity) = self.seconds, self._reported
        due = activity != last_activity or seconds >= last_time + _SECONDS_BETWEEN_REPORTS
        if due and self.time_limit and self._on_progress:
            self._reported = (seconds, activity)
            self._on_progress(Progress(seconds, best_bytes, lower_bound_bytes, activity))

    @contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Within this, Ctrl-C ends a search that was asked for, and the best plan is kept."""

        def interrupt(*_: object) -> None:
            # Raised inside LLVM's callbacks, a KeyboardInterrupt would be printed and then lost.
            if self.stop == "interrupted":
                raise KeyboardInterrupt
            self.stop = "interrupted"

        if not self.time_limit:
            yield
            return
        ours = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if ours:
            signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        except KeyboardInterrupt:
            self.stop = "interrupted"
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)
