"""Softmax and the normalisations, with onnxruntime's fused forms."""

from __future__ import annotations

from tensorgauge import sym
from tensorgauge.ir import ops
from tensorgauge.ir.dtypes import FLOAT32, INT32
from tensorgauge.readers.onnx.rules.reduction import rows_and_width
from tensorgauge.readers.onnx.shapes import axis_in
from tensorgauge.readers.onnx.site import MICROSOFT, Site, rule


def _from_axis(site: Site, default: int) -> range:
    rank = len(site[0].shape)
    return range(axis_in(site.attribute("axis", default), rank), rank)


@rule("Softmax LogSoftmax Hardmax")
def softmax(site: Site) -> ops.Normalize | ops.Reduce:
    axes = [site.attribute("axis", -1)] if site.opset >= 13 else _from_axis(site, 1)
    rows, width = rows_and_width(site.give_like(site[0]).shape, axes)
    if site.op_type == "Hardmax":
        return ops.Reduce("argmax", rows, width)
    return ops.Normalize("softmax" if site.op_type == "Softmax" else "log_softmax", rows, width)


@rule("BiasSoftmax", MICROSOFT)
def bias_softmax(site: Site) -> ops.Normalize:
    rows, width = rows_and_width(site.give_like(site[0]).shape, _from_axis(site, 1))
    return ops.Normalize("softmax", rows, width, bias=True)


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(site: Site) -> ops.Normalize:
    source, axes = site[0], _from_axis(site, -1)
    centred = site.op_type == "LayerNormalization"
    site.give(source.dtype if centred else site[1].dtype, source.shape)
    for _ in site.node.outputs[1:]:
        statistics = (*source.shape[: axes.start], *[1] * len(axes))
        site.give(site.dtype_attribute("stash_type", FLOAT32), statistics)
    rows, width = rows_and_width(source.shape, axes)
    return ops.Normalize("standardize" if centred else "rms", rows, width, site.has(1), site.has(2))


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_layer_norm(site: Site) -> ops.Op:
    source, centred = site[0], site.op_type == "SkipLayerNormalization"
    site.give_like(source)
    site.give(FLOAT32, (*source.shape[:-1], 1))
    site.give(FLOAT32, (*source.shape[:-1], 1))
    site.give_like(source)
    rows, width = rows_and_width(source.shape, [-1])
    norm = ops.Normalize(
        "standardize" if centred else "rms", rows, width, True, centred and site.has(3)
    )
    return ops.fuse(norm, ops.Elementwise("add", source.size * (1 + site.has(4 if centred else 3))))


@rule("EmbedLayerNormalization QEmbedLayerNormalization", MICROSOFT)
def embed_layer_norm(site: Site) -> ops.Op:
    quantized = site.op_type.startswith("Q")
    dtype, (batch, length), width = (
        FLOAT32 if quantized else site[2].dtype,
        site[0].shape,
        site[2].shape[1],
    )
    size = site.give(dtype, (batch, length, width)).size
    site.give(INT32, (batch,))
    site.give(dtype, (batch, length, width))
    tables = 2 + site.has(4)
    return ops.fuse(
        ops.Move("lookup"),
        ops.Normalize("standardize", batch * length, width, True, True),
        ops.Elementwise("add", size * (tables - 1)),
        *([ops.Elementwise("dequantize", size * tables)] if quantized else []),
    )


@rule("BatchNormalization")
def batch_norm(site: Site) -> ops.Normalize:
    shape = site.give_like(site[0]).shape
    for _ in site.node.outputs[1:]:
        site.give_like(site[3])
    width, channels = rows_and_width(shape, [1] if len(shape) > 1 else [])
    training = site.attribute("training_mode") or site.wants(1)
    return ops.Normalize(
        "standardize" if training else "stored_statistics", channels, width, True, True
    )


@rule("InstanceNormalization GroupNormalization")
def group_norm(site: Site) -> ops.Normalize:
    batch, channels, *spatial = site.give_like(site[0]).shape
    groups = site.attribute("num_groups", channels)
    per_group = 1 if groups == channels else channels // groups
    return ops.Normalize(
        "standardize", batch * groups, per_group * sym.product(spatial), True, True
    )


@rule("GroupNorm SkipGroupNorm", MICROSOFT)
def fused_group_norm(site: Site) -> ops.Op:
    (batch, *rest), size, groups = site[0].shape, site[0].size, site.required("groups")
    site.give_like(site[0])
    site.give_like(site[0])
    return ops.fuse(
        ops.Normalize("standardize", batch * groups, sym.product(rest) // groups, True, True),
        ops.Elementwise("add", size * (site.has(3) + site.has(4))),
        ops.Elementwise("silu", size * bool(site.attribute("activation"))),
    )


@rule("MeanVarianceNormalization")
def mean_variance_norm(site: Site) -> ops.Normalize:
    shape = site.give_like(site[0]).shape
    axes = site.attribute("axes", [0, 2, 3]) or range(len(shape))
    return ops.Normalize("standardize", *rows_and_width(shape, axes))


@rule("LpNormalization")
def lp_norm(site: Site) -> ops.Normalize:
    rows, width = rows_and_width(site.give_like(site[0]).shape, [site.attribute("axis", -1)])
    return ops.Normalize("l1" if site.attribute("p") == 1 else "l2", rows, width)


@rule("LRN")
def local_response_norm(site: Site) -> ops.Op:
    size = site.give_like(site[0]).size
    steps = (ops.Elementwise(function, size) for function in ("square", "mul", "add", "pow", "div"))
    return ops.fuse(ops.Pool("sum", size, site.required("size")), *steps)
