"""The search kernel compiled by numba. Importing this needs the `plan` extra."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy
from numba.core import event
from numba.extending import register_jitable

from tensorgauge.packing import kernel

# The kernel allocates nothing, and counting references to its arrays would dominate its time.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

for _, _function in inspect.getmembers(kernel, inspect.isfunction):
    if _function.__module__ == kernel.__name__:
        register_jitable(no_cpython_wrapper=True, **_OPTIONS)(_function)


def _jit(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no directory that it can write to
        return numba.njit(**_OPTIONS)(function)


run = _jit(kernel.run)
restart = _jit(kernel.restart)


class _Abandoned(BaseException):
    """Not an Exception, which numba would take for a typing error and carry on."""


class _Supervisor(event.Listener):  # type: ignore[misc]
    def __init__(self, may_compile: Callable[[], bool]) -> None:
        self._may_compile = may_compile

    def on_start(self, _: Any) -> None:
        if not self._may_compile():
            raise _Abandoned

    def on_end(self, _: Any) -> None:
        pass


def load(may_compile: Callable[[], bool]) -> bool:
    """Make `run` and `restart` ready, from numba's cache if they are there.

    `may_compile` is asked before each step of a compilation. False if it ever says no.
    """
    state = numba.typeof(kernel.State(0, *(array([0]) for _ in kernel.State._fields[1:])))
    try:
        with event.install_listener("numba:run_pass", _Supervisor(may_compile)):
            run.compile((state, numba.int64, numba.int64, numba.boolean, numba.boolean))
            restart.compile((state, numba.int64, numba.int64))
    except _Abandoned:
        return False
    return True


def array(values: Any) -> Any:
    return numpy.asarray(values, dtype=numpy.int64)


def doubled(values: Any) -> Any:
    return numpy.concatenate((values, values))
