"""Tracing any callable with torch.export."""

from __future__ import annotations

from typing import Any

import torch

from tensorgauge.readers.aten.exported import Input
from tensorgauge.readers.aten.naming import HELD
from tensorgauge.readers.aten.subject import StandIn, Subject
from tensorgauge.readers.aten.swapping import Swap, tensors_in


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tensors, so that export meets none of the caller's own classes."""

    def __init__(self, subject: Subject, loose: list[StandIn]) -> None:
        super().__init__()
        for path, root in subject.swap.roots.items():
            self.add_module(path.replace(".", "/") or HELD, root)

        def run(tensors: tuple[Any, ...]) -> list[Any]:
            traced = {id(item.fake): tensor for item, tensor in zip(loose, tensors, strict=True)}
            with Swap(lambda old, *_: traced.get(id(old), old), enter_modules=False) as swap:
                call = swap.visit((subject.function, subject.args, subject.kwargs), "")
                return tensors_in(call[0](*call[1], **call[2]))

        self._run = run

    def forward(self, *tensors: Any) -> list[Any]:
        return self._run(tensors)


def export(subject: Subject) -> tuple[Any, list[Input]]:
    """The ExportedProgram, and what each of its inputs stands for."""
    loose = [item for item in subject.listed() if not item.in_module]
    # AUTO never fails; a size that the model fixes is reported by name afterwards.
    shapes = tuple(dict.fromkeys(item.axes, torch.export.Dim.AUTO) or None for item in loose)
    program = torch.export.export(
        _Flat(subject, loose),
        tuple(item.fake for item in loose),
        dynamic_shapes=(shapes,) if any(shapes) else None,
        strict=False,
    )
    return program, [Input(item.name, item.role, item.axes) for item in loose]
