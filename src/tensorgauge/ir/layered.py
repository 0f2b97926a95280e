"""Models that are a chain of layers, many of which are alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorgauge.ir.binding import bind
from tensorgauge.ir.graph import Graph, Node

TRAINING_CONTEXT = 2048  # a model is seldom trained at the longest that it can take


class LayeredModel(NamedTuple):
    """A model whose graph can be built with any selection of its layers.

    An analysis builds one layer of each kind, so its time does not grow with the model's depth.
    Each layer reads the result of the one before, and gives a result of the same type.
    """

    # A number for each layer. Layers with equal numbers differ only in their names.
    kinds: tuple[int, ...]
    # From the sizes to bind and the indices of the layers to include, to the unsharded graph. It
    # always has what precedes and follows the layers, such as the embedding and the head.
    build: Callable[[Mapping[str, int], Sequence[int]], Graph]
    # Some layers read the cache of an earlier one. That one is then the only layer of its kind,
    # and must be built with them.
    shares_caches: bool = False

    def one_of_each_kind(self) -> list[int]:
        """Return the index of the first layer of each kind."""
        return [self.kinds.index(kind) for kind in dict.fromkeys(self.kinds)]


class TracedModel(NamedTuple):
    """A training step that was traced once, and can as a rule be built at any size."""

    layers: LayeredModel
    stack: str  # the scope of the list of layers; empty if every graph has them all
    least_context: int = 1  # for which it holds
    is_sized: bool = False  # it holds only for the sizes that were asked for, or else usual ones


def traced_whole(graph: Graph) -> TracedModel:
    return TracedModel(LayeredModel((), lambda dims, _layers: bind(graph, dims)), "")


def layer_of(node: Node) -> int | None:
    """Return the first number in the node's scope, as in "layers/3/mlp", or None."""
    return _first_number(node.scope)


@lru_cache(maxsize=1024)
def _first_number(scope: str) -> int | None:
    return next((int(part) for part in scope.split("/") if part.isdecimal()), None)
