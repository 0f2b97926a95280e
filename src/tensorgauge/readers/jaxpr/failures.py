"""Errors for models that cannot be traced."""

from __future__ import annotations

import sysconfig
import traceback
from pathlib import Path

from tensorgauge.errors import InputError

_PYTHON_VALUE = (
    "Tracing knows shapes but no values. Use lax.cond, lax.while_loop or jnp.where, "
    "or pass this value as a Python number, which stays fixed"
)
# By the name of the exception's class or of one of its ancestors.
_ADVICE = {
    "ConcretizationTypeError": _PYTHON_VALUE,
    "TracerIntegerConversionError": _PYTHON_VALUE,
    "TracerArrayConversionError": "Use jax.numpy instead of numpy on traced arrays",
    "NonConcreteBooleanIndexError": "Use jnp.where, or jnp.nonzero with size=",
    "InconclusiveDimensionOperation": (
        "Give this dimension a number, or add constraints= to jax.export.symbolic_shape"
    ),
    "TraceContextError": "Pass the module itself or as an argument, so that a copy is traced",
    "InvalidRngError": "Pass rngs=, or pass the module itself instead of its apply method",
}
_OTHERWISE = (
    "Check that jax.eval_shape accepts the same call. Abstract arrays must be arguments, "
    "or be bound with functools.partial"
)
_FRAMEWORKS = {"jax", "jaxlib", "flax", "numpy"}
_OWN_PACKAGE = Path(__file__).parents[2]


def cannot_trace(name: str, error: Exception) -> InputError:
    cause = next(iter(str(error).strip().splitlines()), "")[:400]
    classes = [ancestor.__name__ for ancestor in type(error).__mro__]
    advice = next((_ADVICE[name] for name in classes if name in _ADVICE), _OTHERWISE)
    lines = [f"cannot trace {name}: {classes[0]}: {cause}"]
    if frame := _users_frame(error):
        lines.append(f"  at {frame.filename}:{frame.lineno}, in {frame.name}")
        lines += [f"    {frame.line}"] if frame.line else []
    return InputError("\n".join([*lines, f"{advice}."]))


def _users_frame(error: Exception) -> traceback.FrameSummary | None:
    """The innermost frame of the user's own code, or else of a library of models."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frames = [
        frame
        for frame in reversed(traceback.extract_tb(error.__traceback__))
        if not Path(frame.filename).is_relative_to(_OWN_PACKAGE)
    ]
    own = [frame for frame in frames if not frame.filename.startswith(installed)]
    libraries = [
        frame
        for frame in frames
        if frame.filename.startswith(installed[1:])
        and _FRAMEWORKS.isdisjoint(Path(frame.filename).parts)
    ]
    return next(iter(own + libraries), None)
