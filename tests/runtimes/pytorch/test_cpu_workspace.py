"""oneDNN's own memory, against the allocations that torch.profiler recorded on an AVX2 CPU."""

import pytest
import torch

from tensorgauge import readers
from tensorgauge.hardware import find_device
from tensorgauge.readers.options import ReadOptions
from tensorgauge.runtimes.pytorch.target import target_of
from tensorgauge.runtimes.pytorch.workspace import kernel_workspace


@pytest.mark.parametrize(
    ("channels", "kernel", "side", "padded"),
    [(64, 7, 16, 802_816), (32, 5, 5, 204_800), (64, 7, 6, 0), (256, 3, 14, 0)],
)
def test_a_depthwise_gradient_is_padded_to_the_devices_lanes(
    channels, kernel, side, padded, tmp_path
):
    (path := tmp_path / "avx2.toml").write_text('name = "AVX2"\nbackend = "cpu"\nsimd = "avx2"\n')
    model = torch.nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
    image = torch.zeros(2, channels, side, side).to(memory_format=torch.channels_last)
    graph = readers.load(model, (image.requires_grad_(),), {}, ReadOptions(training=True))
    (gradient,) = (node for node in graph.nodes if node.native == "aten.convolution_backward")
    assert kernel_workspace(gradient, target_of(find_device(path))) == model.weight.nbytes + padded
