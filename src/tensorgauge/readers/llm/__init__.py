"""Language models, from a config and the headers of a checkpoint. No weight is read."""

from __future__ import annotations

from pathlib import Path

from tensorgauge.ir import Graph
from tensorgauge.readers.llm.description import describe
from tensorgauge.readers.llm.graph import build_graph
from tensorgauge.readers.llm.model import LanguageModel, Share
from tensorgauge.readers.options import ReadOptions

__all__ = ["LanguageModel", "Share", "build_graph", "describe", "read"]


def read(path: Path, options: ReadOptions) -> Graph:
    return build_graph(describe(path, options), options.dims)
