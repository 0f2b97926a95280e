"""Loops of transformers whose trip counts follow the sizes, run so that one trace holds for all.

A scan over the length runs on short stretches side by side. That saves the same tensors for the
backward pass, in a few operators. The experts' weighted sum runs whole, and then has its
temporaries cut to the size of the chunks in which it is really made.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import torch

from tensorgauge import sym
from tensorgauge.ir import Graph, TensorType
from tensorgauge.ir.training import storage_of
from tensorgauge.quantity import Gap
from tensorgauge.readers.torch.trace.overrides import replaced

_TRIPS = 4  # in a stretch. With fewer, one trip's temporaries would be a large part of the whole
_CHUNK_BYTES = "chunk_bytes"


class _Scan(NamedTuple):
    sequences: tuple[int | str, ...]  # the positions and keywords of what has the length
    axis: int  # of the length, in them and in the result
    tokens_in_a_trip: int
    package: str  # that has a kernel for it


_DELTA_RULE = _Scan((0, 1, 2, 3, 4, "g", "beta"), 1, 64, "flash-linear-attention")
_SCANS = {
    "torch_chunk_gated_delta_rule": _DELTA_RULE,
    "chunk_kimi_delta_attention": _DELTA_RULE,
    "mamba_selective_scan": _Scan((0, 1, 3, 4, "z"), 2, 1, "mamba-ssm"),
}


@dataclass
class Loops:
    """The loops that the traces have met."""

    scans: dict[str, _Scan] = field(default_factory=dict)
    # The most tokens in a chunk of the weighted sum, by the other sizes of its operand.
    chunks: dict[tuple[int, ...], int] = field(default_factory=dict)

    @property
    def least_context(self) -> int:
        """Under two stretches, padding to whole ones would add too much."""
        return max((2 * _TRIPS * scan.tokens_in_a_trip for scan in self.scans.values()), default=1)

    def mark(self, graph: Graph) -> None:
        """Name the scans and size the chunks of a graph with symbolic sizes, in place."""
        graph.gaps += tuple(Gap("folded-scan", name) for name in self.scans)
        if packages := " and ".join(dict.fromkeys(it.package for it in self.scans.values())):
            graph.notes += (
                f"Memory is that of transformers' own scan; the kernels of {packages} need less. "
                "Install them: the time leaves out the scan's loop, which is very slow without.",
            )
        made_by = {value: node for node in graph.nodes for value in node.outputs}
        for node in graph.nodes if self.chunks else ():
            if node.native not in ("aten.sum", "aten._to_copy") or not node.inputs:
                continue
            product = storage_of(node.inputs[0])
            tokens, *rest = product.type.shape or (0,)
            most = self.chunks.get(tuple(rest))  # type: ignore[arg-type]
            if most and product in made_by and made_by[product].native == "aten.mul":
                product.type = TensorType(product.type.dtype, (sym.minimum(tokens, most), *rest))


@contextmanager
def without_loops(model: Any) -> Iterator[Loops]:
    """Replace the loops for a while. Yields what is filled in as `model` runs them."""
    loops = Loops()
    with ExitStack() as stack:
        for name in {type(part).__module__ for part in model.modules()}:
            for function in _SCANS.keys() & vars(sys.modules[name]).keys():
                folded = partial(_fold, loops, function)
                stack.enter_context(replaced(sys.modules[name], function, folded))
        experts = sys.modules.get("transformers.integrations.moe")
        summing = getattr(experts, "_weighted_sum", None)
        if summing and _CHUNK_BYTES in inspect.signature(summing).parameters:
            stack.enter_context(replaced(experts, "_weighted_sum", partial(_sum_whole, loops)))
        yield loops


def _sum_whole(loops: Loops, original: Callable[..., Any], rows: Any, weights: Any) -> Any:
    most = inspect.signature(original).parameters[_CHUNK_BYTES].default
    width = torch.promote_types(rows.dtype, weights.dtype).itemsize * rows.shape[1:].numel()
    loops.chunks[tuple(rows.shape[1:])] = max(most // width, 1)
    return original(rows, weights, **{_CHUNK_BYTES: sys.maxsize})


def _fold(loops: Loops, name: str, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    scan = loops.scans[name] = _SCANS[name]
    batch, length = args[0].shape[0], args[0].shape[scan.axis]
    stretch = _TRIPS * scan.tokens_in_a_trip

    def folded(key: int | str, tensor: Any) -> Any:
        if key not in scan.sequences or tensor is None:
            return tensor
        return _Regrouped.apply(tensor, scan.axis, batch * -(-length // stretch), stretch)

    named = {key: folded(key, value) for key, value in kwargs.items()}
    result = original(*starmap(folded, enumerate(args)), **named)
    if isinstance(result, tuple):
        return _Regrouped.apply(result[0], scan.axis, batch, length), *result[1:]
    return _Regrouped.apply(result, scan.axis, batch, length)


class _Regrouped(torch.autograd.Function):  # type: ignore[misc]
    """A view with another batch and length. A fake tensor has no values for it to misplace."""

    @staticmethod
    def forward(context: Any, tensor: Any, axis: int, batch: int, length: int) -> Any:
        context.shape = tensor.shape
        return _viewed_as(tensor, [batch, *tensor.shape[1:axis], length, *tensor.shape[axis + 1 :]])

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _viewed_as(gradient, context.shape), None, None, None


def _viewed_as(tensor: Any, shape: Any) -> Any:
    """Padding makes a view larger than its storage, which only strides of 0 allow."""
    if math.prod(shape) * tensor.itemsize > tensor.untyped_storage().nbytes():
        return tensor.as_strided(shape, [0] * len(shape))
    return tensor.as_strided(shape, [math.prod(shape[n + 1 :]) for n in range(len(shape))], 0)
