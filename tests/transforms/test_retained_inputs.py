"""Frozen layers under the first FSDP, against a real step under a fake process group."""

import json
from functools import partial

import peft
import pytest
import torch
import torch.distributed as dist
import transformers
from peft.utils.other import fsdp_auto_wrap_policy
from support.two_ranks import RANKS, Meter
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint

import tensorgauge

BATCH, CONTEXT, HIDDEN = 8, 64, 32
LLAMA = {
    "model_type": "llama",
    "dtype": "float32",
    "hidden_size": HIDDEN,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "vocab_size": 64,
}


@pytest.fixture(scope="module")
def group():
    dist.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    yield
    dist.destroy_process_group()


class AsIn448(torch.nn.Module):
    """transformers 4.48 checkpointed the call of a layer, and with it FSDP's hooks."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, hidden, **others):
        return checkpoint(partial(self.layer, **others), hidden, use_reentrant=True)


def real_peak(layers, is_old):
    with Meter() as meter:
        config = transformers.AutoConfig.for_model(**LLAMA, num_hidden_layers=layers)
        model = transformers.AutoModelForCausalLM.from_config(config).train()
        model.enable_input_require_grads()
        if is_old:
            model.model.layers = torch.nn.ModuleList(map(AsIn448, model.model.layers))
        else:
            model.activation_checkpointing_enable()
        model = peft.get_peft_model(model, peft.LoraConfig(r=1))
        policy = fsdp_auto_wrap_policy(model)
        model = FullyShardedDataParallel(
            model, auto_wrap_policy=policy, device_id=torch.device("cpu")
        )
        tokens = torch.zeros(BATCH, CONTEXT, dtype=torch.long)
        meter.peak = 0
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    return meter.peak


def fit(folder, layers, release=None, **changes):
    (folder / "config.json").write_text(json.dumps(LLAMA | {"num_hidden_layers": layers}))
    options = {"device": "cpu", "train": "lora", "lora_rank": 1, "optimizer": "sgd"}
    options |= {"checkpointing": True, "data_parallel": RANKS, "sharding": "fsdp"}
    settings = {"transformers_version": release} if release else {}
    dims = {"batch": BATCH, "context": CONTEXT}
    return tensorgauge.Scenario(dims=dims, settings=settings, **options | changes).fit(folder)


@pytest.mark.parametrize("release", ["4.48.1", "5"])
def test_each_layer_adds_what_it_does_to_a_real_step(group, tmp_path, release):
    real = [real_peak(layers, release != "5") for layers in (8, 16)]
    ours = [fit(tmp_path, n, release).expected["allocated_bytes"].estimate for n in (8, 16)]
    assert ours[1] - ours[0] == pytest.approx(real[1] - real[0], rel=0.01)


def test_with_no_release_the_estimate_is_today_s_and_the_range_has_both(tmp_path):
    old, new, unsaid = (fit(tmp_path, 64, release) for release in ("4.48", "4.53", None))
    for name in "allocated_bytes", "memory_bytes":
        assert unsaid.expected[name].estimate == new.expected[name].estimate
        assert new.expected[name].high < unsaid.expected[name].high
        assert unsaid.expected[name].high == pytest.approx(old.expected[name].high, rel=0.05)
    assert "transformers_version" in str(unsaid)
    assert "Before transformers" not in str(new)


@pytest.mark.parametrize(
    "changes",
    [{"train": "full", "lora_rank": None}, {"checkpointing": False}, {"sharding": "none"}],
)
def test_other_runs_do_not_depend_on_the_release(tmp_path, changes):
    old, unsaid = (fit(tmp_path, 8, release, **changes) for release in ("4.48", None))
    assert old.expected["allocated_bytes"] == unsaid.expected["allocated_bytes"]
