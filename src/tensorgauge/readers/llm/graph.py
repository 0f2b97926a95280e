"""The graph of one step of a language model, or of one device's share in it."""

from __future__ import annotations

from collections.abc import Mapping

from tensorgauge.errors import UsageError
from tensorgauge.ir import Builder, Dimension, Graph, Value, ops
from tensorgauge.ir.dtypes import INT64
from tensorgauge.readers.llm import feed_forward
from tensorgauge.readers.llm.attention import AttentionBlock, Step
from tensorgauge.readers.llm.decoder import Decoder
from tensorgauge.readers.llm.layers import Layers, elements_of, shape_of, store
from tensorgauge.readers.llm.model import WHOLE, LanguageModel, Share


def build_graph(model: LanguageModel, dims: Mapping[str, int], share: Share = WHOLE) -> Graph:
    """`batch` and `context` are symbols unless `dims` has them. `chunk` limits a step's tokens."""
    builder, decoder = Builder(model.title, "llm"), model.decoder
    builder.gaps += model.gaps
    builder.notes += model.notes
    bound = {name: dims[name] for name in ("batch", "context", "chunk") if name in dims}
    most = decoder.positions if decoder and decoder.style.learned_positions else None
    for name, size in bound.items():
        if size < 1:
            raise UsageError(f"{name}={size} is too small: {model.title} needs 1 or more")
    if most is not None and bound.get("context", 1) > most:
        raise UsageError(
            f"context={bound['context']} is too large: {model.title} allows up to {most}"
        )
    batch = bound.get("batch") or builder.dimension(Dimension("batch"))
    context = bound.get("context") or builder.dimension(Dimension("context", hi=most))
    step = Step(batch, context, bound.get("chunk"))
    if share.stage == 0:
        for tensor in model.other_weights:
            store(builder, tensor.name, tensor.shape, tensor.encoding)
        for name in model.unsized:
            builder.value(name, model.activation_type, None, "weight")
    if decoder is None:
        graph = builder.finish([_unknown(builder, model, step)])
    else:
        layers = Layers(builder, model, decoder, share.shards)
        output = _Stage(layers, decoder, step, share).build()
        builder.notes.append(_what_is_counted(decoder, bound.get("chunk")))
        graph = builder.finish([output])
        is_limit = model.states_length or most is not None
        graph.stated["max_context" if is_limit else "default_context"] = decoder.positions
    graph.bound = bound
    return graph


def _unknown(builder: Builder, model: LanguageModel, step: Step) -> Value:
    tokens = builder.value("input_ids", INT64, (step.batch, step.tokens), "input")
    builder.value("kv_cache", model.cache_type, None, "state", term="kv_cache")
    result = builder.value("activations", model.activation_type, None)
    op = ops.Opaque(model.gaps[0].name, model.gaps[0].kind)
    builder.node("model", op, [tokens, *builder.stored], [result], "Model")
    return result


def _what_is_counted(decoder: Decoder, chunk: int | None) -> str:
    if chunk is None:
        step = "reads the whole prompt in one step (--dim chunk=N reads N tokens at a time)"
    else:
        step = f"is the last step, of {chunk:,} token{'s' * (chunk > 1)} a sequence"
    logits = ", and logits are for the last token" if decoder.head else ""
    return f"The graph {step}. Attention stores no score matrix{logits}."


class _Stage:
    def __init__(self, layers: Layers, decoder: Decoder, step: Step, share: Share) -> None:
        self._layers, self._decoder, self._step, self._share = layers, decoder, step, share
        self._table: list[Value] | None = None

    def build(self) -> Value:
        layers, step, share = self._layers, self._step, self._share
        if share.stage == 0:
            x = self._embed()
        else:
            shape = (step.batch, step.tokens, self._decoder.hidden)
            x = layers.builder.value("hidden_states", layers.model.activation_type, shape, "input")
        for index in share.layers(self._decoder.layers):
            x = self._layer(index, x)
        return self._head(x) if share.stage == share.stages - 1 else x

    def _embedding_table(self) -> list[Value]:
        if self._table is None:
            sizes = (self._layers.split(self._decoder.vocabulary), self._decoder.hidden)
            self._table = self._layers.weight("embed_tokens.weight", sizes, "embedding")
        return self._table

    def _embed(self) -> Value:
        layers, decoder, step = self._layers, self._decoder, self._step
        tokens = layers.builder.value("input_ids", INT64, (step.batch, step.tokens), "input")
        # The scales of a quantised table are read as sparsely as its rows, so they are no input.
        inputs, gather = [*self._embedding_table()[:1], tokens], ops.Move("gather")
        shape = (step.batch, step.tokens, decoder.hidden)
        (x,) = layers.emit("embed_tokens", gather, "Embedding", inputs, shape)
        x = layers.sum_shards("embed_tokens_sum", x)
        if decoder.style.learned_positions:
            sizes = (decoder.positions, decoder.hidden)
            table = layers.weight("embed_positions.weight", sizes, "embedding")[:1]
            (positions,) = layers.emit("embed_positions", gather, "Embedding", table, shape[1:])
            x = layers.elementwise("add_positions", "add", x, positions)
        return x

    def _layer(self, index: int, x: Value) -> Value:
        layers, decoder = self._layers, self._decoder
        for block in ("self_attn", "mlp"):
            name = f"layers.{index}.{block}"
            y = layers.norm(f"{name}.pre_norm", x) if decoder.style.norm_before else x
            if block == "self_attn":
                y = AttentionBlock(layers, self._step, name, decoder.windows[index]).build(y)
            elif decoder.experts and index in decoder.experts.layers:
                y = feed_forward.mixture(layers, name, y, decoder.experts)
            else:
                y = feed_forward.dense(layers, name, y, decoder.width)
            y = layers.sum_shards(f"{name}.all_reduce", y)
            y = layers.norm(f"{name}.post_norm", y) if decoder.style.norm_after else y
            x = layers.elementwise(f"{name}.residual", "add", x, y)
        return x

    def _head(self, x: Value) -> Value:
        layers, decoder, batch = self._layers, self._decoder, self._step.batch
        x = layers.norm("norm", x)
        if not decoder.head:
            return x
        (x,) = layers.emit("last_token", ops.Move("gather"), "Slice", [x], (batch, decoder.hidden))
        if decoder.head == "score":
            return layers.linear("score", x, decoder.labels, use="router")
        vocabulary = layers.split(decoder.vocabulary)
        if decoder.tied:
            op = ops.Contraction(1, batch, vocabulary[1], decoder.hidden)
            inputs = [x, *self._embedding_table()]
            (x,) = layers.emit("lm_head", op, "Linear", inputs, (batch, vocabulary[1]))
        else:
            x = layers.linear("lm_head", x, vocabulary, use="head")
        if layers.shards > 1:
            bits = x.type.dtype.bits or 0
            gather = ops.Collective("all_gather", layers.shards, elements_of(x), bits)
            shape = (*shape_of(x)[:-1], vocabulary[1] * layers.shards)
            (x,) = layers.emit("gather_logits", gather, "AllGather", [x], shape)
        return layers.elementwise("cap_logits", "softcap", x) if decoder.logit_cap else x
