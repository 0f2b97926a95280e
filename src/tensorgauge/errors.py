"""Errors and warnings meant for the user. Any other exception is a fault in tensorgauge."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable

_OLDEST_VERSIONS = {"jax": (0, 10), "transformers": (4, 56)}  # older ones fail obscurely


class TensorGaugeError(Exception):
    """Something the user can fix. The command line prints it without a traceback."""


class InputError(TensorGaugeError, ValueError):
    """A model or file that cannot be read."""


class LimitError(InputError):
    """An input past one of the limits in `tensorgauge.limits`."""


class UsageError(TensorGaugeError, ValueError):
    """An argument that makes no sense, alone or for this model."""


class MissingExtraError(TensorGaugeError, ImportError):
    """An optional dependency is not installed."""


class GapWarning(UserWarning):
    """A result that cannot carry a range is not exact."""


def require_extra(module: str, extra: str) -> None:
    """Raise an error that names `extra` unless `module` is installed, in a version that works."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f"this needs {module}, which comes with tensorgauge's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a checkout of tensorgauge'
        )
    if oldest := _OLDEST_VERSIONS.get(module):
        version = str(getattr(importlib.import_module(module), "__version__", ""))
        numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
        if numbers and numbers < oldest:
            needed = ".".join(map(str, oldest))
            raise MissingExtraError(
                f"this needs {module} {needed} or later, and {version} is installed: "
                f'run pip install "{module}>={needed}"'
            )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known names, or an empty string."""
    import difflib

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = [key for key in by_lower if name and name.lower() in key]
    near = near or difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.4)
    return f" Did you mean {' or '.join(by_lower[key] for key in near[:4])}?" if near else ""
