"""What the first FSDP fails to free when a reentrant checkpoint is wrapped around a frozen layer.

To learn when it may reshard frozen weights, FSDP hooks the layer's input. The hook refers to that
input, which is a leaf in the recomputation and so keeps its gradient too. FSDP removes its hooks
only when the backward pass ends. transformers checkpointed its layers in this way until 4.53.
"""

from __future__ import annotations

from tensorgauge._util.records import replace
from tensorgauge.ir import Graph, Value, ops
from tensorgauge.ir.training import blocks_of
from tensorgauge.transforms.rewriting import Rewriter

RETAINED = "retained_inputs"
FIRST_FREED_IN = (4, 53)  # of transformers; Llama and Mistral from 4.52


def retain_inputs(graph: Graph) -> Graph:
    """Keep each block's input and gradient from its backward pass until the last block's ends."""
    blocks = blocks_of(graph.nodes)
    streams = _streams(graph, blocks)
    last = {b: at for at, b in enumerate(blocks) if graph.nodes[at].phase == "backward"}
    rewriter, kept = Rewriter(), []
    for position, (node, block) in enumerate(zip(graph.nodes, blocks, strict=True)):
        rewriter.copy(node)
        if block in streams and last.get(block) == position:
            # The originals die here, and these stand for them under a term of their own.
            names = (f"{block}/{RETAINED}", f"{block}/{RETAINED}.gradient")
            pair = [Value(name, streams[block].type, term=RETAINED) for name in names]
            rewriter.scope = block
            rewriter.add(names[0], ops.Alloc(), (), pair, "aten.empty")
            kept += pair
    rewriter.scope = ""
    rewriter.add(f"free {RETAINED}", ops.Alloc(), (), (), "aten.empty", kept)
    return replace(graph, nodes=rewriter.nodes)


def _streams(graph: Graph, blocks: list[str]) -> dict[str, Value]:
    """Return the hidden state that each block takes or hands on. The two are of one size."""
    made_in: dict[Value, str] = {}
    crossing: dict[str, list[Value]] = {}
    for node, block in zip(graph.nodes, blocks, strict=True):
        if node.phase != "forward":
            break
        for value in node.inputs:
            if (maker := made_in.get(value)) and maker != block:
                crossing.setdefault(maker, []).append(value)
        made_in.update(dict.fromkeys(node.outputs, block))
    return {b: max(values, key=lambda v: v.type.nbytes.min) for b, values in crossing.items()}
