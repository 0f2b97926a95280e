"""Expert parallelism, against real steps under a fake process group and against closed forms."""

import json

import pytest
import torch
import torch.distributed as dist
from support.two_ranks import Meter, figures
from torch import nn
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, ShardPlacementResult
from torch.distributed.tensor import Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensorgauge
from tensorgauge.analysis.memory.ledger import ledger_of
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import UsageError
from tensorgauge.ir import ops
from tensorgauge.ir.verify import verify

DEVICES, EXPERTS, HIDDEN, WIDTH, LAYERS, CHOSEN, TOKENS = 4, 8, 64, 64, 8, 2, 96
MIXTRAL = {
    "model_type": "mixtral",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": CHOSEN,
    "vocab_size": 256,
}
IN_EXPERTS = LAYERS * EXPERTS * 3 * HIDDEN * WIDTH


class Experts(nn.Module):
    def __init__(self, count, group):
        super().__init__()
        self.group = group
        self.up = nn.Parameter(torch.zeros(count, 4 * WIDTH, HIDDEN))
        self.down = nn.Parameter(torch.zeros(count, HIDDEN, 4 * WIDTH))

    def exchange(self, rows):
        return all_to_all_single_autograd(rows, None, None, self.group) if self.group else rows

    def forward(self, rows):
        count = len(self.up)
        ends = torch.arange(1, count + 1, dtype=torch.int32) * (len(rows) // count)
        rows = torch._grouped_mm(self.exchange(rows * 2), self.up.mT, ends).tanh()
        return self.exchange(torch._grouped_mm(rows, self.down.mT, ends)) * 2


class Model(nn.Module):
    def __init__(self, count=EXPERTS, group=None):
        super().__init__()
        self.stem = nn.Linear(HIDDEN, HIDDEN)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(HIDDEN, HIDDEN), Experts(count, group)) for _ in range(4)
        )

    def forward(self, rows):
        rows = self.stem(rows)
        for block in self.blocks:
            rows = block(rows)
        return rows.square().mean()


@pytest.fixture(scope="module")
def group():
    dist.init_process_group("fake", rank=0, world_size=DEVICES, store=FakeStore())
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("degree", [2, 4])
@pytest.mark.parametrize("tokens", [64, 2048])
def test_the_peak_is_that_of_a_real_step(group, degree, tokens):
    mesh = init_device_mesh("cpu", (DEVICES // degree, degree), mesh_dim_names=("same", "other"))
    everyone = init_device_mesh("cpu", (DEVICES,))
    among_peers = ShardPlacementResult(Shard(0), FSDPMeshInfo(mesh["same"], shard_mesh_dim=0))

    def placement(weight):
        return among_peers if weight.ndim == 3 else None

    with Meter() as meter:
        model, rows = Model(EXPERTS // degree, mesh["other"]), torch.zeros(tokens, HIDDEN)
        for block in model.blocks:
            fully_shard(block, mesh=everyone, shard_placement_fn=placement)
        optimizer = torch.optim.AdamW(fully_shard(model, mesh=everyone).parameters())
        for _ in range(2):
            meter.peak = 0
            model(rows).backward()
            optimizer.step()
            optimizer.zero_grad()
    layout = {"data_parallel": DEVICES, "sharding": "fsdp", "expert_parallel": degree}
    scenario = tensorgauge.Scenario(training=True, optimizer="adamw", keep_inputs=True, **layout)
    assert figures(scenario.analyze(Model(), rows))["peak"] == pytest.approx(meter.peak, rel=0.03)


def step_of(folder, changes=(), **options):
    (folder / "config.json").write_text(json.dumps(MIXTRAL | dict(changes)))
    dims = {"batch": 1, "context": TOKENS}
    setup = Setup(tensorgauge.Scenario(device="h100-sxm", train="full", dims=dims, **options))
    run = setup.training_run(Call(folder))
    summary = setup.summarize(run.graph(dims))
    verify(summary.graph)
    assert run.peak_bytes(dims) == ledger_of(summary).total.value
    return summary


def sent_along(summary, axis):
    found = (node.op for node in summary.graph.nodes if isinstance(node.op, ops.Collective))
    return sum(op.elements for op in found if op.axis == axis)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_each_chosen_row_goes_and_returns_in_each_pass(tmp_path, checkpointing):
    options = {"data_parallel": 8, "checkpointing": checkpointing}
    whole, split = (step_of(tmp_path, expert_parallel=n, **options) for n in (1, 4))
    passes = 2 + checkpointing
    assert sent_along(split, "expert") == 2 * passes * LAYERS * TOKENS * CHOSEN * HIDDEN
    assert sent_along(split, "expert_data") == IN_EXPERTS // 4
    assert sent_along(split, "data") == whole.totals["parameters"].value - IN_EXPERTS
    assert split.totals["macs"] == whole.totals["macs"]


@pytest.mark.parametrize("sharding", ["zero1", "zero2", "fsdp"])
@pytest.mark.parametrize("degree", [2, 8])
def test_every_device_has_an_equal_share_of_the_state(tmp_path, sharding, degree):
    parameters = step_of(tmp_path).totals["parameters"].value
    summary = step_of(tmp_path, data_parallel=8, sharding=sharding, expert_parallel=degree)
    assert summary.terms["optimizer_state"].value == 4 * parameters // 8


def test_only_fully_shard_pads_a_few_experts(tmp_path):
    parameters = step_of(tmp_path).totals["parameters"].value
    layouts = [{"sharding": "zero1"}, {"sharding": "zero2"}]
    for layout in *layouts, {"sharding": "fsdp", "expert_parallel": 4}:
        summary = step_of(tmp_path, data_parallel=32, **layout)
        assert 32 * summary.terms["optimizer_state"].value == pytest.approx(
            4 * parameters, rel=0.02
        )
        assert not any("pads" in note for note in summary.graph.notes)
    padded = step_of(tmp_path, data_parallel=32, sharding="fsdp")
    assert padded.terms["optimizer_state"].value > 4 * IN_EXPERTS / EXPERTS
    assert any("from 8 to a multiple of 32" in note for note in padded.graph.notes)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"tensor_parallel": 2, "sequence_parallel": True, "sharding": "zero1"}),
        ({}, {"pipeline_parallel": 2, "grad_accumulation": 4, "precision": "master"}),
        ({}, {"context_parallel": 2, "sharding": "fsdp", "settings": {"compile": True}}),
        ({"model_type": "gpt_oss", "head_dim": 16}, {"optimizer": "muon"}),
    ],
)
def test_it_combines_with_other_splits(tmp_path, changes, options):
    summary = step_of(tmp_path, changes, data_parallel=4, expert_parallel=4, **options)
    stacks = [value for value in summary.graph.stored if ".experts." in value.name]
    assert stacks
    assert all(value.type.shape[0] <= EXPERTS // 4 for value in stacks)


@pytest.mark.parametrize(
    ("changes", "layout", "message"),
    [
        ({}, (3, 3), "8 experts cannot be split 3 ways; try 1, 2, 4, 8$"),
        ({}, (6, 4), "does not divide 6; try 1, 2, 3, 6, or raise --data-parallel$"),
        ({"model_type": "llama"}, (2, 2), "has none$"),
    ],
)
def test_refusals(tmp_path, changes, layout, message):
    with pytest.raises(UsageError, match=message):
        step_of(tmp_path, changes, data_parallel=layout[0], expert_parallel=layout[1])
