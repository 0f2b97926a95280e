"""The sizes at which a language model is judged when the user gives none. Each one is reported."""

from __future__ import annotations

from tensorgauge.ir import Graph
from tensorgauge.ir.layered import TRAINING_CONTEXT

_LANGUAGE_MODELS = ("llm", "mlc", "transformers")


def stated_limit(graph: Graph, name: str) -> int | None:
    """Return the largest size that the model is made for. Unlike a range, it may be exceeded."""
    return graph.stated.get("max_context") if name == "context" else None


def assume_dimensions(graph: Graph, but: str | None = None) -> dict[str, int]:
    """Return default sizes for a language model: one sequence of its longest context."""
    if graph.source not in _LANGUAGE_MODELS:
        return {}
    context = stated_limit(graph, "context") or graph.stated.get("default_context")
    if graph.source == "transformers":
        context = min(context or TRAINING_CONTEXT, TRAINING_CONTEXT)
    usual = {"batch": 1, "context": context}
    return {n: size for n, size in usual.items() if size and n in graph.dimensions and n != but}


def past_limits(graph: Graph) -> list[str]:
    """Return a warning for each dimension that is bound above its stated limit."""
    return [
        f"{name}={size} is more than the {limit:,} that the model is made for."
        for name, size in graph.bound.items()
        if (limit := stated_limit(graph, name)) is not None and size > limit
    ]
