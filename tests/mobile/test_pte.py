from dataclasses import replace

import pytest

import tensorgauge
from tensorgauge import readers
from tensorgauge.devices.vulkan import EXECUTORCH
from tensorgauge.layout import analyze_layout
from tensorgauge.report.layout import layout_document

pytest.importorskip("executorch")

import torch
from executorch.exir import to_edge
from executorch.exir._serialize import _deserialize_pte_binary
from support import executorch_models as models
from torch.utils.flop_counter import FlopCounterMode


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "m.pte").write_bytes(content)
        return tmp_path / "m.pte"

    return save


def torch_macs(name):
    model, inputs = models.example(name)
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("name", models.SMALL)
def test_portable_programs(name, saved):
    path = saved(models.program_bytes(name))
    report, model = tensorgauge.analyze(path), models.example(name)[0]
    assert not report.gaps
    assert report.macs.value == torch_macs(name)
    assert report.parameters.value == sum(p.numel() for p in model.parameters())
    plan = _deserialize_pte_binary(path.read_bytes()).program.execution_plan[0]
    stated = readers.load(path).stated
    assert stated["arena_bytes"] == plan.non_const_buffer_sizes[1]
    assert report.peak_activation_bytes.value <= stated["replanned_arena_bytes"]


def test_the_graph_inside_a_vulkan_delegate(saved):
    report = tensorgauge.analyze(saved(models.program_bytes("resnet", "vulkan")))
    assert not report.gaps
    assert report.macs.value == torch_macs("resnet")
    assert "et_vk.conv_with_clamp" in {node["op"] for node in report.to_dict()["by_op"]}


def test_a_compiled_texture_past_the_limit_is_named(saved, cli, check_schema):
    """The classifier's [1, 1000] result is 250 texels wide, and the image 30."""
    path = saved(models.program_bytes("resnet", "vulkan"))
    outcome = cli("layout", path, "--device", "vulkan-minimum", "--format", "json")
    assert (outcome.code, outcome.json["broken_in_file"]) == (0, [])

    layout = analyze_layout(readers.load(path), replace(EXECUTORCH, texture_limits=(249, 99, 99)))
    data = layout_document(layout).to_dict()
    check_schema(data)
    assert (data["verdict"], data["unplaceable"]) == ("unplaceable", [])
    assert [(f["shape"], f["breaches"][0]["over"]) for f in data["broken_in_file"]] == [
        ([1, 1000], 1)
    ]


def test_another_delegate_is_a_named_gap(saved, cli):
    path = saved(models.program_bytes("transformer", "xnnpack"))
    report = tensorgauge.analyze(path)
    assert ("delegate", "XnnpackBackend") in {(gap.kind, gap.name) for gap in report.gaps}
    assert report.macs.max is None
    assert report.parameters.max is None
    plan = _deserialize_pte_binary(path.read_bytes()).program.execution_plan[0]
    graph = readers.load(path)
    assert graph.stated["replanned_arena_bytes"] <= plan.non_const_buffer_sizes[1]
    assert not [value for value in graph.stored if value.role == "state"]
    used = {value for node in graph.nodes for value in node.inputs} | set(graph.outputs)
    delegates = [node for node in graph.nodes if node.native == "XnnpackBackend"]
    assert len(delegates) > 1
    assert all(used.issuperset(node.outputs) for node in delegates)
    assert cli("layout", path).code == 3


def test_a_branch_is_a_range_and_a_map_a_loop(saved):
    macs = tensorgauge.analyze(saved(models.program_bytes("cond"))).macs
    assert (macs.min, macs.max) == (0, 4 * 4 * 4)
    assert tensorgauge.analyze(saved(models.program_bytes("map"))).macs.value == 5 * 3 * 4 * 4


def test_a_mutable_buffer_is_state(saved):
    totals = tensorgauge.analyze(saved(models.program_bytes("state"))).to_dict()["totals"]
    assert (totals["state_bytes"]["value"], totals["parameters"]["value"]) == (4 * 8 * 4, 72)


def test_dynamic_sizes_and_other_methods(saved):
    rows = ({0: torch.export.Dim("rows", max=10)},)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 6), torch.nn.Unflatten(1, (2, 3)), torch.nn.ReLU()
    )
    methods = {
        "forward": torch.export.export(model, (torch.randn(3, 8),), dynamic_shapes=rows),
        "other": torch.export.export(torch.nn.ReLU(), (torch.randn(3),)),
    }
    program = to_edge(methods, constant_methods={"length": 7}).to_executorch()
    other = tensorgauge.analyze(saved(program.buffer), function="other")
    assert (other.flops.value, len(other.gaps)) == (3, 0)
    report = tensorgauge.analyze(saved(program.buffer))
    assert report.macs.value == 10 * 8 * 6
    assert [(gap.kind, gap.name) for gap in report.gaps] == [("other-entry-point", "other")]
    assert any("upper bounds" in note for note in report.to_dict()["notes"])
