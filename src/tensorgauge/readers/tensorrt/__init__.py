"""TensorRT build logs, layer JSON and profiles. `graph` says how an engine appears as a Graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from tensorgauge import files, sym, textio
from tensorgauge.errors import UsageError
from tensorgauge.ir import Graph, bind
from tensorgauge.readers import collector_paused
from tensorgauge.readers.options import ReadOptions
from tensorgauge.readers.tensorrt import matching, sources
from tensorgauge.readers.tensorrt.graph import build_graph
from tensorgauge.readers.tensorrt.sources import is_engine_file

__all__ = ["is_engine_file", "read_engines"]


def read_engines(
    path: Path,
    profiles: Sequence[Path] = (),
    options: ReadOptions | None = None,
    on_progress: textio.OnProgress | None = None,
) -> list[Graph]:
    """A graph for each engine in `path`, timed by `profiles` or else by any profile inside it."""
    options = options or ReadOptions()
    given = [(str(source), found) for source in profiles for found in sources.profiles_in(source)]
    with files.naming(path), collector_paused():
        engines = sources.engines_in(path, on_progress)
        matching.assign(given, engines)
        names = [f"{path.name}, engine {index}" for index in range(len(engines))]
        graphs = [
            build_graph(engine, name if len(engines) > 1 else path.name, options.inputs)
            for engine, name in zip(engines, names, strict=True)
        ]
    dims = {sym.identifier(name): size for name, size in options.dims.items()}
    _require("input", options.inputs, [value.name for graph in graphs for value in graph.inputs])
    _require("dimension", dims, [name for graph in graphs for name in graph.dimensions])
    return [bind(graph, {n: dims[n] for n in dims if n in graph.dimensions}) for graph in graphs]


def _require(kind: str, wanted: Iterable[str], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            listed = ", ".join(list(dict.fromkeys(known))[:8]) or "none"
            raise UsageError(f"no engine has the {kind} {name!r}; the {kind}s are: {listed}")
