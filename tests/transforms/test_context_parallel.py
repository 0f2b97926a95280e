"""Context parallelism, against closed forms."""

import json

import pytest
import torch

import tensorgauge
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import UsageError
from tensorgauge.ir import ops
from tensorgauge.ir.verify import verify

LAYERS, KV, CONTEXT = 6, 256, 65536
LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 2048,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "max_position_embeddings": 1 << 24,
}


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))
        return tmp_path

    return write


def scenario(context=CONTEXT, **options):
    dims = {"batch": 1} | ({"context": context} if context else {})
    return tensorgauge.Scenario(**{"device": "h100-sxm", "train": "full", "dims": dims, **options})


def step_of(path, **options):
    setup = Setup(scenario(**options))
    summary = setup.summarize(setup.training_run(Call(path)).graph(setup.scenario.dims))
    verify(summary.graph)
    return summary


@pytest.mark.parametrize("checkpointing", [False, True])
def test_work_is_divided_and_keys_and_values_travel(config, checkpointing):
    whole, split = (
        step_of(config(), context_parallel=n, checkpointing=checkpointing) for n in (1, 4)
    )
    assert split.graph.bound["context"] == CONTEXT
    assert 4 * split.totals["macs"].value == whole.totals["macs"].value
    sent = dict.fromkeys(("all_gather", "reduce_scatter", "all_reduce"), 0)
    for node in split.graph.nodes:
        if isinstance(node.op, ops.Collective):
            sent[node.op.function] += node.op.elements
    assert sent == {
        "all_gather": (2 + checkpointing) * LAYERS * 2 * KV * CONTEXT // 4,
        "reduce_scatter": LAYERS * 2 * KV * CONTEXT,
        "all_reduce": whole.totals["parameters"].value,
    }


def test_fsdp_shards_over_the_context_s_devices_too(config):
    whole = step_of(config())
    split = step_of(config(), context_parallel=4, data_parallel=2, sharding="fsdp")
    assert 8 * split.totals["weight_bytes"].value == whole.totals["weight_bytes"].value


@pytest.mark.parametrize("changes", [{}, {"model_type": "mistral", "sliding_window": 16384}])
def test_a_device_s_speed_falls_only_by_the_exchanges(config, changes):
    whole, split = (scenario(context_parallel=n).fit(config(**changes)).expected for n in (1, 4))
    assert 0.8 < split["mfu"].estimate / whole["mfu"].estimate < 1
    computing = split["time_ms"].estimate - split["exposed_communication_ms"].estimate
    assert 4 * computing == pytest.approx(whole["time_ms"].estimate, rel=0.15)


def test_the_longest_context_grows_with_the_devices(config):
    one, four = (
        scenario(None, max="context", context_parallel=n).fit(config()).largest["context"]
        for n in (1, 4)
    )
    assert 3.5 * one < four < 4 * one


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"attn_implementation": "eager"}, "runs no fused attention kernel"),
        ({"model_type": "mistral"}, {"attn_implementation": "sdpa"}, "a square mask"),
        ({"model_type": "mamba", "num_hidden_layers": 1}, {}, "convolutions or scans"),
    ],
)
def test_what_mixes_tokens_in_another_way_is_refused(config, changes, settings, message):
    with pytest.raises(UsageError, match=message):
        scenario(context_parallel=2, settings=settings).fit(config(**changes))


def test_a_live_model_is_refused():
    with pytest.raises(UsageError, match="needs a language model's config"):
        scenario(context_parallel=2, dims=None).fit(torch.nn.Linear(4, 4), torch.zeros(2, 4))
