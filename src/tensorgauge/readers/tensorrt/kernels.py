"""Kernel names for the tactics that were chosen, out of the many that were tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from tensorgauge.readers.tensorrt.records import Layer
from tensorgauge.readers.tensorrt.spelling import message_of, tactic_number

_SET_NAME = "Set Tactic Name: "
_SUMMARY_STARTS = "Total Activation Memory"
# Plain character sets match three times faster than \S and \w.
_TRIED = re.compile(r"Tactic Name: ([^ ]{1,1000}) Tactic: ([-0-9a-fA-Fx]{1,34})")
_RUNNER = re.compile(r" \(\w{1,60}\)$")
# Up to this many, looking for each tactic is faster than matching every line.
_FEW_TACTICS = 3


def name_from_summary(layers: Iterable[Layer], summary: str) -> None:
    """Use the "Set Tactic Name" lines that end a build."""
    numbered: dict[int | None, list[tuple[str, str]]] = defaultdict(list)
    chosen: list[tuple[str, str]] = []
    # A line before this point is only a candidate, unless its number is the layer's.
    first, last = summary.find(_SUMMARY_STARTS), summary.rfind(_SUMMARY_STARTS)
    end = 0
    while (found := summary.find(_SET_NAME, end)) >= 0:
        head = summary[summary.rfind("\n", 0, found) + 1 : found].rstrip()
        end = (summary.find("\n", found) + 1) or len(summary)
        kernel, _, tactic = summary[found + len(_SET_NAME) : end].partition(" Tactic: ")
        entry = head, kernel.strip()
        if tactic:
            numbered[tactic_number(tactic.partition(" ")[0])].append(entry)
        if 0 <= last < found or (not tactic and first < found):
            chosen.append(entry)
    unnamed = []
    for layer in layers:
        if not layer.kernel:
            lines = reversed(numbered.get(tactic_number(layer.tactic), ()))
            layer.kernel = next((k for head, k in lines if _is_about(head, layer.name)), "")
            unnamed += [] if layer.kernel else [layer]
    by_name = {}
    for head, kernel in chosen if unnamed else ():
        name = message_of(head)
        by_name[name] = by_name[_RUNNER.sub("", name) if name.endswith(")") else name] = kernel
    for layer in unnamed:
        layer.kernel = by_name.get(layer.name, "")


def _is_about(head: str, name: str) -> bool:
    if head.endswith(")") and not head.endswith(name):
        head = _RUNNER.sub("", head)
    return head.endswith(name) and head[: len(head) - len(name)][-1:] in ("", " ", ":", "]")


def name_from_trials(layers: Iterable[Layer], blocks: Iterable[str]) -> None:
    """Search the autotuner's lines, as far as needed. TensorRT 10 names kernels only there."""
    wanted: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        if not layer.kernel and _identifies_kernel(layer):
            wanted[layer.tactic].append(layer)
    unread = iter(blocks)
    while wanted and (block := next(unread, None)):
        if len(wanted) > _FEW_TACTICS or any(tactic in block for tactic in wanted):
            for kernel, tactic in _TRIED.findall(block):
                if tactic in wanted:
                    for layer in wanted.pop(tactic):
                        layer.kernel = kernel


def _identifies_kernel(layer: Layer) -> bool:
    """A large tactic is a hash of its kernel. A small one is an index that layer types reuse."""
    smallest = 2**16 if layer.type.startswith("Cask") else 2**32
    return smallest <= (tactic_number(layer.tactic) or 0) < 2**64 - smallest
