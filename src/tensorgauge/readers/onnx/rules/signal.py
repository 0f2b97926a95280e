"""Fourier transforms and their windows."""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge.ir import ops
from tensorgauge.ir.dtypes import FLOAT32
from tensorgauge.readers.onnx.shapes import axis_in, with_dim
from tensorgauge.readers.onnx.site import Site, rule


@rule("DFT")
def dft(site: Site) -> ops.Routine:
    *shape, parts = site[0].shape
    (given,) = site.integers(2, "axis") or [1 if site.opset < 20 else -2]
    axis = axis_in(given, len(shape) + 1)
    onesided = site.attribute("onesided")
    to_real = onesided and site.attribute("inverse")
    (length,) = (
        site.sizes(1) if site.has(1) else [2 * (shape[axis] - 1) if to_real else shape[axis]]
    )
    bins = length // 2 + 1 if onesided and not to_real else length
    site.give(site[0].dtype, (*with_dim(tuple(shape), axis, bins), 1 if to_real else 2))
    rows = sym.product(with_dim(tuple(shape), axis, 1))
    return ops.Routine(
        "fft", rows, length, kind="complex" if parts == 2 and not to_real else "float"
    )


@rule("STFT")
def stft(site: Site) -> ops.Op:
    batch, samples, *parts = site[0].shape
    (step,) = site.sizes(1)
    frame = site[2].shape[0] if site.has(2) else site.sizes(3)[0] if site.has(3) else samples
    frames = (samples - frame) // step + 1
    site.give(
        site[0].dtype,
        (batch, frames, frame // 2 + 1 if site.attribute("onesided", 1) else frame, 2),
    )
    transform = ops.Routine(
        "fft", batch * frames, frame, kind="complex" if parts == [2] else "float"
    )
    windowed = batch * frames * frame * sym.product(parts) * site.has(2)
    return ops.fuse(transform, ops.Elementwise("mul", windowed))


@rule("HannWindow HammingWindow BlackmanWindow")
def window(site: Site) -> ops.Op:
    size = site.give(site.dtype_attribute("output_datatype", FLOAT32), site.sizes(0)).size
    terms = size * (2 if site.op_type == "BlackmanWindow" else 1)  # each is a - b*cos(c*n)
    return ops.fuse(
        *(ops.Elementwise(function, terms) for function in ("cos", "mul", "mul", "sub"))
    )


@rule("MelWeightMatrix")
def mel_weight_matrix(site: Site) -> ops.Routine:
    (bands,), (length,) = site.sizes(0), site.sizes(1)
    site.give(site.dtype_attribute("output_datatype", FLOAT32), (length // 2 + 1, bands))
    return ops.Routine("mel_weights", 1, length // 2 + 1, bands)
