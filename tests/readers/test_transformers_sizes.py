"""Configs whose operators depend on the batch or the length, against real steps on the CPU."""

import json

import pytest
import torch
import transformers
from support.torch_runs import profiled_peak, training_peak
from torch.utils.flop_counter import FlopCounterMode
from transformers.integrations import moe

import tensorgauge
from tensorgauge.api import advising
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import UsageError
from tensorgauge.ir.verify import verify
from tensorgauge.readers.torch.trace import live
from tensorgauge.readers.transformers import tracing

SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "vocab_size": 256, "dtype": "float32"}
ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 128}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 16}
MAMBA = SMALL | {"model_type": "mamba", "state_size": 8}
MAMBA2 = SMALL | {"model_type": "mamba2", "num_heads": 8, "head_dim": 16, "n_groups": 1}
MAMBA2 |= {"state_size": 8, "chunk_size": 16}
DELTA = SMALL | ATTENTION | {"model_type": "qwen3_5_text", "head_dim": 16}
DELTA |= {"layer_types": ["linear_attention"] * 2}
DELTA |= {f"linear_{part}_head_dim": 32 for part in ("key", "value")}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
MOE = SMALL | ATTENTION | EXPERTS | {"model_type": "qwen3_moe"}
SPARSE = SMALL | ATTENTION | {"model_type": "glm_moe_dsa", "num_key_value_heads": 4}
SPARSE |= {"kv_lora_rank": 16, "q_lora_rank": 16, "v_head_dim": 32}
SPARSE |= {"qk_rope_head_dim": 16, "qk_nope_head_dim": 16}
SPARSE |= {"index_topk": 256, "index_head_dim": 32, "index_n_heads": 2}
SPARSE |= {"num_hidden_layers": 12, "first_k_dense_replace": 12}
SPARSE |= {"indexer_types": ["full"] * 3 + ["shared", "shared", "full"] * 3}


def real_model(stated):
    config = transformers.AutoConfig.for_model(**stated, use_cache=False)
    return transformers.AutoModelForCausalLM.from_config(config)


def real_peak(stated, batch, context):
    model, tokens = real_model(stated), torch.zeros(batch, context, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters())
    return training_peak(
        model, optimizer, drops_outputs=True, input_ids=tokens, labels=tokens.clone()
    )


def saved(stated, folder):
    (folder / "config.json").write_text(json.dumps(stated))
    return folder


def scenario(batch, context, **options):
    dims = {"batch": batch} | ({"context": context} if context else {})
    return tensorgauge.Scenario(**{"device": "cpu", "train": "full", "dims": dims, **options})


def our_peak(path, batch, context):
    setup = Setup(scenario(batch, context))
    return setup.training_run(Call(path)).peak_bytes(setup.scenario.dims)


@pytest.mark.parametrize(("stated", "contexts"), [(MAMBA, (64, 150)), (DELTA, (1024, 1536))])
def test_a_scan_is_traced_once_and_keeps_what_a_real_one_does(
    stated, contexts, tmp_path, monkeypatch
):
    path = saved(stated, tmp_path)
    report = scenario(2, contexts[0]).analyze(path)
    assert [gap.kind for gap in report.gaps] == ["folded-scan"]
    tokens = torch.zeros(2, contexts[0], dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        real_model(stated)(input_ids=tokens, labels=tokens).loss.backward()
    flops, aten = counter.get_flop_counts()["Global"], torch.ops.aten
    flops[aten.convolution_backward] = 2 * flops[aten.convolution]  # the counter ignores groups
    assert 2 * report.macs.min == pytest.approx(sum(flops.values()), rel=0.02)

    monkeypatch.setattr(live, "read", None)
    for context in contexts:
        assert our_peak(path, 2, context) == pytest.approx(real_peak(stated, 2, context), rel=0.05)


def test_a_scan_over_a_few_tokens_is_traced_as_it_is(tmp_path):
    path = saved(MAMBA, tmp_path)
    assert not scenario(64, 5).analyze(path).gaps
    tokens = torch.zeros(64, 5, dtype=torch.long)
    real = profiled_peak(real_model(MAMBA).train(), {"input_ids": tokens, "labels": tokens})
    assert our_peak(path, 64, 5) == pytest.approx(real, rel=0.01)


def test_the_experts_sum_in_chunks_from_any_size_on(tmp_path, monkeypatch):
    monkeypatch.setattr(moe._weighted_sum, "__defaults__", (100 * 2 * 256 * 4,))
    stated = MOE | {"hidden_size": 256, "num_hidden_layers": 1}
    path = saved(stated, tmp_path)
    our_peak(path, 1, 8)
    monkeypatch.setattr(live, "read", None)
    for context in 64, 1000:
        assert our_peak(path, 1, context) == pytest.approx(real_peak(stated, 1, context), rel=0.02)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_layers_that_share_a_selection_of_keys_are_traced_once(
    checkpointing, tmp_path, monkeypatch
):
    path, options = saved(SPARSE, tmp_path), {"checkpointing": checkpointing, "optimizer": "sgd"}
    options["settings"] = {"max_grad_norm": 1}  # the default for a config alone
    with torch.device("meta"):
        whole = real_model(SPARSE)
    tokens = torch.zeros(2, 320, dtype=torch.long)
    live_model = scenario(2, None, dims=None, **options)
    expected = live_model.analyze(whole, input_ids=tokens, labels=tokens.clone())
    run = Setup(scenario(2, 256, **options)).training_run(Call(path))
    assert run.model.at({}).stack

    monkeypatch.setattr(live, "read", None)
    report = scenario(2, 320, **options).analyze(path)
    assert (report.macs, report.flops) == (expected.macs, expected.flops)
    assert report.fit().total_bytes.value == expected.fit().total_bytes.value
    folded = run.peak_bytes({"batch": 2, "context": 320})
    assert folded == pytest.approx(expected.fit().total_bytes.value, rel=0.02)
    for stage_count in 2, 3, 4:
        piped = scenario(2, 320, pipeline_parallel=stage_count, **options)
        verify(Setup(piped).training_run(Call(path)).graph(piped.dims))


def test_sparse_attention_on_either_side_of_the_keys_that_it_selects(tmp_path):
    stated = SPARSE | {"num_hidden_layers": 2, "indexer_types": ["full", "shared"]}
    path = saved(stated, tmp_path)
    for context in 100, 400:
        assert our_peak(path, 2, context) == pytest.approx(real_peak(stated, 2, context), rel=0.02)


def test_a_model_that_only_seems_to_loop_is_still_traced_once(tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "_may_loop", lambda _graph: True)
    path = saved(MOE | {"vocab_size": 264}, tmp_path)
    our_peak(path, 1, 8)
    monkeypatch.setattr(live, "read", None)
    assert our_peak(path, 2, 300) > our_peak(path, 1, 300)


def test_a_loop_over_the_tokens_is_never_traced_at_the_long_example(tmp_path, monkeypatch):
    stated = SMALL | ATTENTION | {"model_type": "recurrent_gemma", "lru_width": 64}
    stated |= {"num_hidden_layers": 1, "head_dim": 16}
    lengths, read = [], live.read

    def noted(model, inputs, *rest):
        lengths.append(inputs[0].shape[1])
        return read(model, inputs, *rest)

    monkeypatch.setattr(live, "read", noted)
    with pytest.raises(UsageError, match="loops over the length"):
        scenario(1, None).analyze(saved(stated, tmp_path))
    assert max(lengths) < 256


def test_fit_leaves_a_slow_search_to_advise(tmp_path, monkeypatch):
    path, too_small = saved(MOE, tmp_path), scenario(64, 512, memory="200MiB")
    assert "It fits" in str(too_small.fit(path))
    monkeypatch.setattr(advising.training, "_MOST_QUICK_NODES", 100)
    monkeypatch.setattr(advising, "search", None)
    assert str(too_small.fit(path)).rstrip().endswith("searches for what to change.")


def test_a_config_that_transformers_saved_with_an_infinity(tmp_path):
    transformers.AutoConfig.for_model(**MAMBA2).save_pretrained(tmp_path)
    assert "__float__" in (tmp_path / "config.json").read_text()
    for context in 48, 100:
        real = real_peak(MAMBA2, 2, context)
        assert our_peak(tmp_path, 2, context) == pytest.approx(real, rel=0.02)


def test_the_largest_length_of_a_model_that_is_traced_for_each(tmp_path):
    path, options = saved(MAMBA2 | {"num_hidden_layers": 1}, tmp_path), {"memory": "2GiB"}
    largest = scenario(64, None, max="context", **options).fit(path).largest["context"]
    verdicts = [scenario(64, largest + n, **options).fit(path).verdict for n in (0, 1)]
    assert [verdict == "fits" for verdict in verdicts] == [True, False]


def test_a_table_of_positions_that_is_shorter_than_the_long_example(tmp_path):
    stated = SMALL | ATTENTION | {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
    report = scenario(2, 100).analyze(saved(stated, tmp_path))
    model = transformers.BertForMaskedLM(transformers.BertConfig(**stated))
    tokens = torch.zeros(2, 100, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        model(input_ids=tokens, labels=tokens).loss.backward()
    assert 2 * report.macs.value == counter.get_total_flops()
