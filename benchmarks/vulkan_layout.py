"""Layout assignment against ExecuTorch's tagging pass: bytes, CPU time and growth.

Run from a checkout with the `executorch` extra. Nothing here runs on a GPU.
"""

import gc
import logging
import sys
import time
import warnings
from pathlib import Path

warnings.simplefilter("ignore")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import torch  # noqa: E402
from executorch.exir import ExecutorchBackendConfig  # noqa: E402
from executorch.exir.passes import MemoryPlanningPass  # noqa: E402
from support import executorch_models as models  # noqa: E402
from support import vulkan_scoring as scoring  # noqa: E402

from tensorgauge import vulkan  # noqa: E402

MODELS = {
    "ResNet-18": models.resnet,
    "MobileNetV2": models.mobilenet,
    "ViT-B/16 block": models.transformer,
    "block, width 150, 50 tokens": lambda: models.transformer(150, 5, 50),
}


def timed(tag, module, runs=5):
    """The least CPU time of a few runs, and the tagged graph."""
    times = []
    for _ in range(runs):
        copy = scoring.fresh_copy(module)
        gc.collect()
        gc.disable()
        start = time.process_time()
        result = tag(copy)
        times.append(time.process_time() - start)
        gc.enable()
    return min(times), copy, result


def repeated(module, times):
    """A graph of one input and one output, chained to itself."""
    graph, carried = torch.fx.Graph(), None
    for _ in range(times):
        known = {}
        for node in scoring.fresh_copy(module).graph.nodes:
            is_input = node.op == "placeholder" and not node.meta.get("etvk_tensorref")
            if node.op == "output":
                carried = known[node.all_input_nodes[0]]
            elif is_input and carried is not None:
                known[node] = carried
            else:
                known[node] = graph.node_copy(node, known.__getitem__)
                if node.op == "placeholder":
                    known[node].target = known[node].name
    graph.output([carried])
    return torch.fx.GraphModule(module, graph)


def arena(model, inputs, algorithm):
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(algorithm))
    program = models.edge(model, inputs).to_executorch(config).executorch_program
    return sum(program.execution_plan[0].non_const_buffer_sizes)


def main():
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    print("| Model | Nodes | ExecuTorch, bytes | Ours, bytes | Ratio | Optimal | Time ratio |")
    print("|---|--:|--:|--:|--:|---|--:|")
    for name, make in MODELS.items():
        module = scoring.untagged(*make(), fuse_patterns=False)
        their_time, theirs, _ = timed(scoring.tag_as_executorch, module)
        our_time, ours, tagging = timed(vulkan.tag_layouts, module)
        assert not scoring.violations(ours)
        before, after = scoring.score(theirs), scoring.score(ours)
        print(
            f"| {name} | {len(module.graph.nodes)} | {before:,} | {after:,} | {after / before:.4f} "
            f"| {'proved' if tagging.optimal else 'no'} | {our_time / their_time:.2f} |"
        )

    print(
        "\n| Blocks | Nodes | ExecuTorch, ms | Ours, ms | Ours, µs a node |\n|--:|--:|--:|--:|--:|"
    )
    for blocks in (4, 40, 400):
        chain = repeated(module, blocks)
        nodes, runs = len(chain.graph.nodes), 3 if blocks < 400 else 1
        their_time = timed(scoring.tag_as_executorch, chain, runs)[0]
        our_time = timed(vulkan.tag_layouts, chain, runs)[0]
        print(
            f"| {blocks} | {nodes:,} | {their_time * 1e3:,.0f} | {our_time * 1e3:,.0f} "
            f"| {our_time / nodes * 1e6:.0f} |"
        )

    print("\n| Model | CPU arena, `greedy` | CPU arena, ours | Ratio |\n|---|--:|--:|--:|")
    for name, make in list(MODELS.items())[:3]:
        before, after = (arena(*make(), algorithm) for algorithm in (None, vulkan.plan_memory))
        print(f"| {name} | {before:,} | {after:,} | {after / before:.3f} |")


if __name__ == "__main__":
    main()
