"""Helpers for tests of the PyTorch readers."""

import torch

import tensorgauge
from tensorgauge.ir import verify


def analyze(*args, **kwargs):
    """tensorgauge.analyze, with the graph verified."""
    report = tensorgauge.analyze(*args, **kwargs)
    verify(graph_of(report))
    return report


def graph_of(report):
    return report._summary.graph


def macs_by_operator(report):
    groups = report._summary.by_op()
    return {group.name: group.work.macs.value for group in groups if group.work.macs.value}


def macs_by_scope(report):
    return {group.name: group.work.macs.value for group in report._summary.by_scope()}


def was_exported(report):
    return not any("could not trace" in note for note in report.notes)


def meta(*shape, dtype=torch.float32, **options):
    return torch.empty(shape, dtype=dtype, device="meta", **options)


class Function(torch.nn.Module):
    """torch.export takes only modules."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def saved(path, model, *inputs, core=False, **options):
    """The path of a .pt2 file of `model`; with `core`, lowered to Core ATen."""
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    program = torch.export.export(module, inputs, **options)
    torch.export.save(program.run_decompositions() if core else program, path)
    return path
