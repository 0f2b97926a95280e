"""A layer's attention block and its KV cache."""

from __future__ import annotations

from dataclasses import dataclass

from tensorgauge import sym
from tensorgauge.ir import Value, ops
from tensorgauge.readers.llm.decoder import Latent
from tensorgauge.readers.llm.layers import Layers, elements_of, shape_of
from tensorgauge.sym import Dim


@dataclass(frozen=True, slots=True)
class Step:
    """Each of `batch` sequences gains `tokens`, and is then `context` long."""

    batch: Dim
    context: Dim
    chunk: int | None  # None when the whole prompt is read at once

    @property
    def tokens(self) -> Dim:
        return self.context if self.chunk is None else sym.minimum(self.context, self.chunk)


class AttentionBlock:
    def __init__(self, layers: Layers, step: Step, name: str, window: int) -> None:
        self._layers, self._step, self._name, self._window = layers, step, name, window
        self._decoder = layers.decoder
        self._heads = self._decoder.heads // layers.shards

    def build(self, x: Value) -> Value:
        decoder = self._decoder
        mixed = self._latent(x, decoder.latent) if decoder.latent else self._grouped(x)
        value_dim = decoder.latent.value_dim if decoder.latent else decoder.head_dim
        return self._layers.linear(
            f"{self._name}.o_proj",
            mixed,
            decoder.hidden,
            bias=decoder.output_bias,
            whole_inputs=decoder.heads * value_dim,
        )

    def _grouped(self, x: Value) -> Value:
        layers, decoder, name = self._layers, self._decoder, self._name
        width, style = decoder.head_dim, decoder.style
        kv_heads = layers.split(decoder.kv_heads)[1]
        queries = (decoder.heads * width, self._heads * width)
        keys = (decoder.kv_heads * width, kv_heads * width)
        if style.fused_qkv:
            both = (queries[0] + 2 * keys[0], queries[1] + 2 * keys[1])
            fused = layers.linear(f"{name}.qkv_proj", x, both, bias=decoder.qkv_bias)
            q, k, v = layers.slices(f"{name}.split", fused, queries[1], keys[1], keys[1])
        else:
            q, k, v = (
                layers.linear(f"{name}.{letter}_proj", x, features, bias=decoder.qkv_bias)
                for letter, features in zip("qkv", (queries, keys, keys), strict=True)
            )
        if style.query_key_norm:
            by_head = style.query_key_norm == "head"
            q = layers.norm(f"{name}.q_norm", q, width if by_head else queries)
            k = layers.norm(f"{name}.k_norm", k, width if by_head else keys)
        if not style.learned_positions:
            q = layers.elementwise(f"{name}.q_rotary", "rotary", q)
            k = layers.elementwise(f"{name}.k_rotary", "rotary", k)
        cached = [
            self._cache("keys", k, kv_heads, width),
            self._cache("values", v, kv_heads, width),
        ]
        if self._step.chunk is None:
            cached = [k, v]
        elif self._window and self._step.chunk > 1:  # a chunk may be longer than the window
            cached += [k, v]
        return self._attend([q, *cached], width, width)

    def _latent(self, x: Value, latent: Latent) -> Value:
        layers, decoder, name = self._layers, self._decoder, self._name
        key_dim = latent.plain_dim + latent.rotary_dim
        if latent.query_rank:
            q = layers.linear(f"{name}.q_a_proj", x, latent.query_rank, bias=decoder.qkv_bias)
            q = layers.norm(f"{name}.q_a_layernorm", q, latent.query_rank)
            q = layers.linear(f"{name}.q_b_proj", q, layers.split(decoder.heads * key_dim))
        else:
            q = layers.linear(f"{name}.q_proj", x, layers.split(decoder.heads * key_dim))
        rotated = elements_of(q) // key_dim * latent.rotary_dim
        op = ops.Elementwise("rotary", rotated)
        (q,) = layers.emit(f"{name}.q_rotary", op, "rotary", [q], shape_of(q))
        widths = (latent.rank, latent.rotary_dim)
        both = layers.linear(f"{name}.kv_a_proj_with_mqa", x, sum(widths), bias=decoder.qkv_bias)
        short, position = layers.slices(f"{name}.split", both, *widths)
        short = layers.norm(f"{name}.kv_a_layernorm", short, latent.rank)
        position = layers.elementwise(f"{name}.k_rotary", "rotary", position)
        cached = [
            self._cache("latents", short, 1, latent.rank),
            self._cache("positions", position, 1, latent.rotary_dim),
        ]
        expanded = layers.split(decoder.heads * (latent.plain_dim + latent.value_dim))
        if self._step.chunk is None:
            cached = [short, position]
        elif self._step.chunk == 1:
            # Decoding applies the expansion to the one query and result, not to the whole cache.
            folded = layers.linear(f"{name}.kv_b_proj", short, expanded)
            return self._attend([q, *cached, folded], sum(widths), latent.rank, latent.value_dim)
        keys_and_values = layers.linear(f"{name}.kv_b_proj", cached[0], expanded)
        return self._attend([q, keys_and_values, cached[1]], key_dim, latent.value_dim)

    def _cache(self, part: str, new: Value, heads: int, width: int) -> Value:
        builder, step, name = self._layers.builder, self._step, f"{self._name}.{part}"
        kept = sym.minimum(step.context, self._window) if self._window else step.context
        element, shape = self._layers.model.cache_type, (step.batch, heads, kept, width)
        cache = builder.value(f"{name}.cache", element, shape, "state", term="kv_cache")
        updated = builder.value(name, element, shape, base=cache)
        self._layers.node(name, ops.Move("update"), "CacheUpdate", [cache, new], [updated])
        return updated

    def _attend(self, inputs: list[Value], key_dim: int, value_dim: int, result: int = 0) -> Value:
        layers, step, name = self._layers, self._step, self._name
        keys = step.context
        if self._window:
            keys = sym.minimum(keys, self._window + step.tokens - 1)
        op: ops.Op = ops.Attention(
            step.batch, self._heads, step.tokens, keys, key_dim, value_dim, window=self._window
        )
        if self._decoder.score_cap:
            scores = step.batch * self._heads * step.tokens * keys
            op = ops.fuse(op, ops.Elementwise("softcap", scores))
        if self._decoder.style.sinks:
            heads = layers.split(self._decoder.heads)
            inputs = [*inputs, *layers.weight(f"{name}.sinks.weight", (heads,), "vector")]
        shape = (step.batch, step.tokens, self._heads * (result or value_dim))
        return layers.emit(f"{name}.attention", op, "Attention", inputs, shape)[0]
