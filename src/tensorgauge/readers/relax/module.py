"""Choosing a module's entry function, and saying what its graph stands for."""

from __future__ import annotations

from dataclasses import replace

from tensorgauge.errors import InputError, UsageError
from tensorgauge.ir import Builder, Graph, ops
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.relax.allocations import Requested, requested
from tensorgauge.readers.relax.functions import Translation
from tensorgauge.readers.relax.objects import Object, attribute

_USUAL_ENTRIES = ("main", "forward", "prefill")


def read_module(module: Object, title: str, options: ReadOptions) -> Graph:
    functions = _functions(module)
    relax = {name: f for name, f in functions.items() if f.type_name == "Function"}
    builder = Builder("", "relax")
    name = _choose_entry(relax, options.function, builder.notes)
    builder.name = f"{title}:{name}" if title else name
    graph = builder.finish(Translation(functions, builder).entry(relax[name]))
    if attribute(relax[name], "num_input") is None and len(graph.inputs) > 1:
        graph.notes += (f"{name} has no num_input attribute, so all its parameters are inputs.",)
    if any(isinstance(node.op, ops.Alloc) for part in graph.walk() for node in part.nodes):
        _state_allocations(graph)
    return graph


def requested_by_function(module: Object) -> dict[str, Requested]:
    """For every Relax function, by name."""
    functions = _functions(module)
    found = {}
    for name, function in functions.items():
        if function.type_name == "Function":
            builder = Builder(name, "relax")
            outputs = Translation(functions, builder, read_kernels=False).entry(function)
            bounds = {n: d.hi for n, d in builder.dimensions.items() if d.hi is not None}
            found[name] = replace(requested(builder.finish(outputs)), upper_bounds=bounds)
    return found


def _functions(module: Object) -> dict[str, Object]:
    return dict(sorted((name.name_hint, f) for name, f in module.functions.items()))


def _choose_entry(functions: dict[str, Object], wanted: str | None, notes: list[str]) -> str:
    if not functions:
        raise InputError("the module has no Relax function")
    if wanted is not None:
        if wanted not in functions:
            raise UsageError(
                f"the module has no function {wanted!r}; it has {', '.join(functions)}"
            )
        return wanted
    candidates = [name for name in functions if name != "_metadata"] or list(functions)
    public = [n for n in candidates if attribute(functions[n], "global_symbol")] or candidates
    usual = (name for name in _USUAL_ENTRIES if name in functions)
    chosen = next(usual, None) or max(public, key=lambda name: _bindings(functions[name]))
    if others := [name for name in public if name != chosen]:
        notes.append(f"This is function {chosen}; --function picks another: {', '.join(others)}.")
    return chosen


def _bindings(function: Object) -> int:
    return sum(len(block.bindings) for block in function.body.blocks)


def _state_allocations(graph: Graph) -> None:
    graph.facts = ("dataflow", "allocations")
    total = requested(graph).bytes
    if total.value is not None:
        graph.stated["allocated_bytes"] = total.value
    amount = f"{total.lo:,}" if isinstance(total.lo, int) else str(total.lo)
    graph.notes += (
        f"The buffers are the module's own allocations. One call asks for "
        f"{'at least ' if total.is_range else ''}{amount} bytes in all, without its inputs.",
    )
