"""Scan and SequenceMap: loops whose trips are the length of an input."""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge.ir import ops
from tensorgauge.readers.onnx.rules.carried import Form
from tensorgauge.readers.onnx.rules.loops import give_stacked, read_body
from tensorgauge.readers.onnx.rules.sequences import any_element, length_of, runs_of
from tensorgauge.readers.onnx.shapes import axis_in, same, without_axis
from tensorgauge.readers.onnx.site import Site, rule


@rule("Scan")
def scan(site: Site) -> ops.Loop:
    scanned = site.required("num_scan_inputs")
    # In opset 8 everything has a leading batch axis, and the first input is the lengths.
    batched = site.opset < 9
    inputs = site.present()[batched and site.has(0) :]
    states, sequences = inputs[:-scanned], inputs[-scanned:]
    batch = sequences[0].shape[:batched]
    forms = [Form(state.dtype, state.shape[batched:]) for state in states]
    axes = site.attribute("scan_input_axes") or [0] * scanned
    length = sequences[0].shape[batched:][axes[0]]
    for tensor, given in zip(sequences, axes, strict=True):
        shape = tensor.shape[batched:]
        axis = axis_in(given, len(shape))
        length = same(site, length, shape[axis], "the scanned lengths")
        forms.append(Form(tensor.dtype, without_axis(shape, axis)))
    body = read_body(site, forms)
    for state in states:
        site.give_like(state)
    parts = body.outputs[len(states) :]
    for part, axis in zip(
        parts, site.attribute("scan_output_axes") or [0] * len(parts), strict=True
    ):
        if batched:
            site.give(part.dtype, (*batch, length, *part.shape))
        else:
            give_stacked(site, part, length, axis)
    site.inputs += body.captured
    return ops.Loop(body.graph, sym.product(batch) * length)


@rule("SequenceMap")
def sequence_map(site: Site) -> ops.Loop:
    count = length_of(runs_of(site[0]))
    forms = [
        Form.of(t) if t.runs is None else Form(t.dtype, any_element(site, t.runs))
        for t in site.present()
    ]
    body = read_body(site, forms)
    for part in body.outputs:
        site.give_sequence(part.dtype, ((count, part.shape),))
    site.inputs += body.captured
    return ops.Loop(body.graph, count)
