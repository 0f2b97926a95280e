"""Checkpoints name one weight in many ways. The graph uses one, which is mostly Llama's."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorgauge.readers.llm.decoder import Style

_PREFIX = re.compile(r"(?:(?:model|transformer|language_model)\.)*")
_LAYER = re.compile(r"(?:layers|h|blk)\.(\d{1,9})\.")
_EXPERT = re.compile(r"(?<=experts\.)\d+\.")
_PAYLOADS = ("weight", "qweight", "weight_packed", "blocks", "")


def _table(**spellings: str) -> dict[str, str]:
    pairs = ((old, new) for new, olds in spellings.items() for old in olds.split())
    return {old: new.replace("__", ".") for old, new in pairs}


_MODULES = _table(
    embed_tokens="wte token_embd",
    embed_positions="wpe position_embd",
    norm="ln_f output_norm",
    lm_head="output",
    self_attn__pre_norm="input_layernorm ln_1 attn_norm",
    self_attn__qkv_proj="attn.c_attn attn_qkv",
    self_attn__q_proj="attn_q",
    self_attn__k_proj="attn_k",
    self_attn__v_proj="attn_v",
    self_attn__o_proj="attn.c_proj attn_output",
    self_attn__q_norm="attn_q_norm",
    self_attn__k_norm="attn_k_norm",
    self_attn__q_a_proj="attn_q_a",
    self_attn__q_a_layernorm="attn_q_a_norm",
    self_attn__q_b_proj="attn_q_b",
    self_attn__kv_a_proj_with_mqa="attn_kv_a_mqa",
    self_attn__kv_a_layernorm="attn_kv_a_norm",
    self_attn__kv_b_proj="attn_kv_b attn_k_b attn_v_b",
    self_attn__sinks="attn_sinks",
    mlp__pre_norm="pre_feedforward_layernorm ln_2 ffn_norm",
    mlp__post_norm="post_feedforward_layernorm post_ffw_norm",
    mlp__gate_proj="ffn_gate",
    mlp__up_proj="mlp.c_fc ffn_up",
    mlp__down_proj="mlp.c_proj ffn_down",
    mlp__router="mlp.gate ffn_gate_inp",
    mlp__router__correction="mlp.gate.e_score_correction_bias exp_probs_b.bias",
    mlp__experts__gate_up_proj="mlp.experts.w1 mlp.experts.w3 mlp.experts.gate_proj "
    "mlp.experts.up_proj mlp.switch_mlp.gate_proj mlp.switch_mlp.up_proj ffn_gate_exps ffn_up_exps",
    mlp__experts__down_proj="mlp.experts.w2 mlp.switch_mlp.down_proj ffn_down_exps",
    mlp__shared_experts__gate_proj="mlp.shared_expert.gate_proj ffn_gate_shexp",
    mlp__shared_experts__up_proj="mlp.shared_expert.up_proj ffn_up_shexp",
    mlp__shared_experts__down_proj="mlp.shared_expert.down_proj ffn_down_shexp",
    mlp__shared_expert_gate="ffn_gate_inp_shexp",
)
_SAME = ("mlp.gate_up_proj", "self_attn.post_norm", "score")
_MODULES |= {name: name for name in (*_MODULES.values(), *_SAME)}

# Masks and tables that old checkpoints hold, and that are computed at load time instead.
_RECOMPUTED = ("attn.bias", "attn.masked_bias", "rotary_emb.inv_freq")


class Name(NamedTuple):
    weight: str  # the graph's name for it; empty if it is none of the decoder's
    is_payload: bool  # as opposed to scales, zero points and the like
    layer: int | None


def is_recomputed(name: str) -> bool:
    return name.endswith(tuple(f".{ending}" for ending in _RECOMPUTED))


def translate(name: str, style: Style) -> Name:
    rest = _PREFIX.sub("", name, count=1)
    layer = _LAYER.match(rest)
    prefix, rest = (f"layers.{layer[1]}.", rest[layer.end() :]) if layer else ("", rest)
    rest = _EXPERT.sub("", rest).replace("block_sparse_moe.", "mlp.")
    rest = re.sub(r"(?<=_proj)_(?=bias|blocks|scale)", ".", rest)
    # This norm is named for where it stands, which does not say what it belongs to.
    between = "self_attn.post_norm" if style.norm_after else "mlp.pre_norm"
    rest = re.sub("^post_attention_(layer)?norm", between, rest)
    if style.feed_forward == "fused":
        rest = rest.replace("ffn_up.", "mlp.gate_up_proj.")
    parts = rest.split(".", 8)
    number = int(layer[1]) if layer else None
    for length in range(len(parts), 0, -1):
        if module := _MODULES.get(".".join(parts[:length])):
            ending = ".".join(parts[length:])
            kind = "bias" if ending == "bias" else "weight"
            return Name(f"{prefix}{module}.{kind}", ending in (*_PAYLOADS, "bias"), number)
    return Name("", True, number)
