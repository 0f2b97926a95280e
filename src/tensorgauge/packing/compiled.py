"""The search kernel compiled by numba. Importing this needs the `plan` extra."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import nullcontext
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


class _NotCachedError(Exception):
    pass


class _RefuseToCompile(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] in (run, restart):
            raise _NotCachedError

    def on_end(self, ended: Any) -> None:
        pass


def load(*, may_compile: bool) -> bool:
    """Make `run` and `restart` ready. False if that needs a compilation that is not allowed."""
    state = numba.typeof(kernel.State(0, *(array([0]) for _ in kernel.State._fields[1:])))
    refusal = event.install_listener("numba:compile", _RefuseToCompile())
    try:
        with nullcontext() if may_compile else refusal:
            run.compile((state, numba.int64, numba.int64, numba.boolean))
            restart.compile((state, numba.int64))
    except _NotCachedError:
        return False
    return True


def array(values: Any) -> Any:
    return numpy.asarray(values, dtype=numpy.int64)


def doubled(values: Any) -> Any:
    return numpy.concatenate((values, values))
