"""Kernel names for the tactics that were chosen, out of the many that were tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from tensorgauge.readers.tensorrt.records import Layer
from tensorgauge.readers.tensorrt.spelling import message_of, tactic_number

# Plain character sets match three times faster than \S and \w.
_SET_NAME = re.compile(r"Set Tactic Name: ([^ \n]+)(?: Tactic: ([-0-9a-fA-Fx]{1,34}))?")
_TRIED = re.compile(r"Tactic Name: ([^ ]{1,1000}) Tactic: ([-0-9a-fA-Fx]{1,34})")
_RUNNER = re.compile(r" \(\w{1,60}\)$")
# Up to this many, looking for each tactic is faster than matching every line.
_FEW_TACTICS = 3


def name_from_summary(layers: Iterable[Layer], summary: str) -> None:
    """Use the "Set Tactic Name" lines that end a build."""
    numbered: dict[int | None, list[tuple[str, str]]] = defaultdict(list)
    unnumbered: dict[str, str] = {}
    # Without a number, as in TensorRT 7, a line before this point is only a candidate.
    chosen_from = summary.find("Total Activation Memory")
    end = 0
    for match in _SET_NAME.finditer(summary):
        head = summary[end : match.start()].rpartition("\n")[2].rstrip()
        end = match.end()
        if match[2]:
            numbered[tactic_number(match[2])].append((head, match[1]))
        elif match.start() > chosen_from:
            name = message_of(head)
            unnumbered[name] = unnumbered[_RUNNER.sub("", name)] = match[1]
    for layer in layers:
        if not layer.kernel:
            lines = reversed(numbered.get(tactic_number(layer.tactic), ()))
            found = (kernel for head, kernel in lines if _is_about(head, layer.name))
            layer.kernel = next(found, unnumbered.get(layer.name, ""))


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
