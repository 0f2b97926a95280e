"""A layer's feed-forward block: dense, or a mixture of experts."""

from __future__ import annotations

from tensorgauge.ir import Dimension, Value, ops
from tensorgauge.readers.llm.decoder import Experts
from tensorgauge.readers.llm.layers import Layers, elements_of, rows_of, shape_of
from tensorgauge.sym import Dim


def dense(layers: Layers, name: str, x: Value, width: int) -> Value:
    decoder, (whole, local) = layers.decoder, layers.split(width)
    bias, form = decoder.feed_forward_bias, decoder.style.feed_forward
    if form == "fused":
        inner = [layers.linear(f"{name}.gate_up_proj", x, (2 * whole, 2 * local), bias=bias)]
    else:
        parts = ("gate", "up") if form == "gated" else ("up",)
        inner = [
            layers.linear(f"{name}.{part}_proj", x, (whole, local), bias=bias) for part in parts
        ]
    y = _activate(layers, name, inner, local)
    return layers.linear(f"{name}.down_proj", y, decoder.hidden, bias=bias, whole_inputs=whole)


def _activate(layers: Layers, name: str, inputs: list[Value], width: int) -> Value:
    function, elements = layers.decoder.activation, rows_of(inputs[0]) * width
    is_gated = layers.decoder.style.feed_forward != "plain"
    functions = (function, "mul") if is_gated else (function,)
    op = ops.fuse(*(ops.Elementwise(each, elements) for each in functions))
    return layers.emit(f"{name}.act", op, function, inputs, (*shape_of(inputs[0])[:-1], width))[0]


def mixture(layers: Layers, name: str, x: Value, experts: Experts) -> Value:
    hidden, tokens, (whole, local) = layers.decoder.hidden, rows_of(x), layers.split(experts.width)
    chosen = experts.chosen or layers.builder.dimension(
        Dimension("experts_per_token", hi=experts.count)
    )
    gates = _route(layers, f"{name}.router", x, experts, chosen)
    (y,) = layers.emit(
        f"{name}.dispatch", ops.Move(), "Dispatch", [x, gates], (tokens, chosen, hidden)
    )
    inner = f"{name}.experts"
    y = _project(layers, f"{inner}.gate_up_proj", y, experts, (2 * whole, 2 * local), (hidden,) * 2)
    y = _activate(layers, inner, [y], local)
    y = _project(layers, f"{inner}.down_proj", y, experts, (hidden,) * 2, (whole, local))
    op = ops.Reduce("weighted", elements_of(x), chosen)
    (y,) = layers.emit(f"{name}.combine", op, "Combine", [y, gates], shape_of(x))
    if not experts.shared_width:
        return y
    shared = dense(layers, f"{name}.shared_experts", x, experts.shared_width)
    if experts.shared_gate:
        gate = layers.linear(f"{name}.shared_expert_gate", x, 1, use="router")
        gate = layers.elementwise(f"{name}.shared_expert_sigmoid", "sigmoid", gate)
        shared = layers.elementwise(f"{name}.shared_expert_scale", "mul", shared, gate)
    return layers.elementwise(f"{name}.add_shared", "add", y, shared)


def _route(layers: Layers, name: str, x: Value, experts: Experts, chosen: Dim) -> Value:
    inputs = [layers.linear(name, x, experts.count, bias=experts.bias, use="router")]
    tokens = rows_of(x)
    score: ops.Op = ops.Normalize("softmax", tokens, experts.count)
    if experts.sigmoid_router:
        score = ops.Elementwise("sigmoid", tokens * experts.count)
        inputs += layers.weight(f"{name}.correction.weight", (experts.count,), "buffer")
    op = ops.fuse(score, ops.Routine("top_k", tokens, experts.count, chosen))
    return layers.emit(f"{name}_top_k", op, "TopK", inputs, (tokens, chosen))[0]


def _project(
    layers: Layers,
    name: str,
    x: Value,
    experts: Experts,
    outputs: tuple[int, int],
    inputs: tuple[int, int],
) -> Value:
    tokens, chosen, _ = shape_of(x)
    weights = layers.weight(f"{name}.weight", (experts.count, outputs, inputs), "expert")
    if experts.bias:
        weights += layers.weight(f"{name}.bias", (experts.count, outputs), "vector")
    read = [_chosen_part(layers, weight, experts.count, chosen) for weight in weights]
    op = ops.Contraction(chosen, tokens, outputs[1], inputs[1], experts.bias)
    return layers.emit(name, op, "Experts", [x, *read], (tokens, chosen, outputs[1]))[0]


def _chosen_part(layers: Layers, weight: Value, count: int, chosen: Dim) -> Value:
    """As many experts as one token needs, which is the fewest that any step reads."""
    first, *rest = shape_of(weight)
    name, shape = f"{weight.name}_chosen", (first // count * chosen, *rest)
    part = layers.builder.value(name, weight.type.dtype, shape, base=weight)
    owner = weight.name.partition("_proj.")
    layers.node(f"{owner[0]}_{owner[2].replace('.', '_')}", ops.View(), "Select", [weight], [part])
    return part
