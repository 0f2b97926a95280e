"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Literal

from tensorgauge.ir import Shape, ops
from tensorgauge.readers.onnx.site import MICROSOFT, Site, rule

_CELLS: dict[str, Literal["rnn", "gru", "lstm"]] = {"RNN": "rnn", "GRU": "gru"}


@rule("RNN GRU LSTM")
@rule("DynamicQuantizeLSTM", MICROSOFT)
def recurrent(site: Site) -> ops.Recurrent | ops.Op:
    """Every step counts, whatever `sequence_lens` says, as padded taps do elsewhere."""
    dtype, (steps, batch, features) = site[0].dtype, site[0].shape
    directions = 2 if site.attribute("direction") == "bidirectional" else 1
    hidden = site.attribute("hidden_size") or site[2].shape[-1]
    output: Shape
    state: Shape
    if site.attribute("layout"):
        steps, batch = batch, steps
        output, state = (batch, steps, directions, hidden), (batch, directions, hidden)
    else:
        output, state = (steps, directions, batch, hidden), (directions, batch, hidden)
    units = site.give(dtype, output).size
    site.give(dtype, state)
    site.give(dtype, state)
    cell = _CELLS.get(site.op_type, "lstm")
    op = ops.Recurrent(cell, steps, batch, features, hidden, directions, site.has(3))
    peepholes = [ops.Elementwise(function, 3 * units) for function in ("mul", "add") if site.has(7)]
    return ops.fuse(op, *peepholes)
