"""`--set compile=1`, and what a live model's strides and masks do to its time."""

import pytest
import torch
from pytest import approx
from torch import nn

from tensorgauge import Scenario
from tensorgauge.ir.verify import verify


def analyze(model, *inputs, training=False, **settings):
    scenario = Scenario(runtime="pytorch", device="a100-sxm-80gb", settings=settings)
    return scenario.replace(training=training).analyze(model, *inputs)


def kernels(report):
    return [layer for layer in report.layers if layer.traffic_bytes.value]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(1024, 1024, bias=False) for _ in range(3))

    def forward(self, x):
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        hidden = nn.functional.silu(self.gate(normed)) * self.up(normed)
        return self.down(hidden).add_(x).relu_()


def test_connected_pointwise_work_is_one_kernel():
    x = torch.empty(4, 512, 1024)
    eager, compiled = analyze(Block(), x), analyze(Block(), x, compile=True)
    fused = [layer for layer in kernels(compiled) if not layer.macs.value]
    # The norm reads and writes one tensor; the gate and the residual read two and write one.
    assert [layer.traffic_bytes.value / x.nbytes for layer in fused] == [2, 3, 3]
    assert (compiled.macs, compiled.flops) == (eager.macs, eager.flops)
    assert compiled.expected["time_ms"].estimate < eager.expected["time_ms"].estimate


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["convolutions", "encoder"])
def test_every_value_is_still_made_before_it_is_read(name, training):
    if name == "encoder":
        model, x = nn.TransformerEncoderLayer(64, 4, 128), torch.empty(16, 2, 64)
    else:
        parts = (nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2))
        model, x = nn.Sequential(*parts, nn.Flatten(), nn.Linear(72, 5)), torch.empty(2, 8, 8, 8)
    eager, compiled = (analyze(model, x, training=training, compile=on) for on in (False, True))
    verify(compiled._summary.graph)
    assert compiled.macs == eager.macs
    redone = compiled.flops.value - eager.flops.value  # by the backward pass, to save less
    assert redone >= 0 if training else redone == 0
    assert len(kernels(compiled)) < len(kernels(eager))


class Gelu(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3)))


@pytest.mark.parametrize("name", ["gated", "written-out gelu"])
def test_the_forward_pass_saves_what_pytorchs_partitioner_does(name):
    parts = [Block()] if name == "gated" else [nn.Linear(1024, 1024), Gelu()]
    model = nn.Sequential(nn.Linear(1024, 1024), *parts, nn.Linear(1024, 1))
    x, saved = torch.zeros(64, 1024), {}
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: saved.setdefault(tensor.untyped_storage().data_ptr(), tensor), lambda it: it
    ):
        torch.compile(model, backend="aot_eager_decomp_partition")(x)
    given = {tensor.data_ptr() for tensor in (x, *model.parameters())}
    real = sum(it.untyped_storage().nbytes() for at, it in saved.items() if at not in given)

    def kept(compiled):
        nodes = analyze(model, x, training=True, compile=compiled)._summary.graph.nodes
        made = {v for node in nodes if node.phase == "forward" for v in node.outputs}
        read = {v.base or v for node in nodes if node.phase == "backward" for v in node.inputs}
        return sum(value.type.nbytes.value for value in made & read)

    assert kept(True) == approx(real, rel=0.01)
    assert kept(False) > 1.1 * real


def test_a_channels_last_model_is_seen_to_be_one():
    model, x = nn.Conv2d(64, 64, 3, bias=False).half(), torch.empty(64, 64, 56, 56).half()
    forced = analyze(model, x, channels_last=True).expected["time_ms"].estimate
    assert analyze(model, x).expected["time_ms"].estimate > 1.2 * forced
    model = model.to(memory_format=torch.channels_last)
    assert analyze(model, x).expected["time_ms"].estimate == approx(forced)


def test_a_transposed_operand_slows_a_pointwise_kernel():
    class Add(nn.Module):
        def forward(self, a, b):
            return a + b

    a = torch.empty(8192, 8192, dtype=torch.float16, device="meta")
    plain, transposed = (
        analyze(Add(), a, b).expected["time_ms"].estimate for b in (a.clone(), a.clone().t())
    )
    assert transposed > 1.3 * plain


def test_the_bound_allows_for_pytorchs_top_left_mask():
    class Attend(nn.Module):
        def forward(self, q, k, v):
            return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    q, k, v = (torch.empty(1, 8, n, 64) for n in (128, 4096, 4096))
    report = Scenario(device="a100-sxm-80gb").analyze(Attend(), q, k, v).to_dict()
    (layer,) = (it for it in report["roofline"]["layers"] if it["flops"])
    visible = int(torch.ones(128, 4096).tril().sum())
    assert layer["flops"] == approx(2 * 8 * visible * (64 + 64), rel=0.03)
    assert layer["traffic_bytes"] == 4 * q.nbytes  # no key past the last query is read
