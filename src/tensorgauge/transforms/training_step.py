"""From one device's forward and backward pass to a device's whole step under a layout."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tensorgauge._util.records import replace
from tensorgauge.ir import DType, Graph
from tensorgauge.ir.training import DATA_AXIS, EXPERT_DATA_AXIS, Peers
from tensorgauge.transforms.accumulation import accumulate_gradients, keep_in_flight
from tensorgauge.transforms.chunked_loss import chunk_loss
from tensorgauge.transforms.context_parallel import gather_keys
from tensorgauge.transforms.data_parallel import Buckets, replicate
from tensorgauge.transforms.expert_parallel import expert_weights, spread_experts
from tensorgauge.transforms.fully_sharded import Sharding, fully_shard
from tensorgauge.transforms.optimizers import Optimizer, Update, add_optimizer
from tensorgauge.transforms.pipeline_training import training_stage
from tensorgauge.transforms.placing import shard_step
from tensorgauge.transforms.retained_inputs import retain_inputs

SHARDINGS = ("none", "zero1", "zero2", "fsdp")


class Layout(NamedTuple):
    """The devices of a run. Ranks count through tensor first, then context, data and pipeline."""

    data: int = 1
    sharding: str = "none"
    tensor: int = 1
    sequence_parallel: bool = False
    pipeline: int = 1
    micro_batches: int = 1  # in one step
    context: int = 1
    expert: int = 1  # so many neighbours among the `data_ranks` divide the experts

    @property
    def data_ranks(self) -> int:
        """How many devices run the same layers on other tokens."""
        return self.data * self.context

    @property
    def devices(self) -> int:
        return self.data_ranks * self.tensor * self.pipeline

    @property
    def shards_weights(self) -> bool:
        return self.sharding == "fsdp" and self.data_ranks > 1

    @property
    def within_layers(self) -> Layout:
        """The part that `split_layers` depends on."""
        return self._replace(data=1, sharding="none", pipeline=1, micro_batches=1)


class Plan(NamedTuple):
    """Everything that is done to a trace."""

    layout: Layout = Layout()
    optimizer: Optimizer | None = None
    clips: bool = False
    loss: str = "standard"
    master_dtype: DType | None = None  # of a wider copy of the weights, which the optimizer updates
    buckets: Buckets = Buckets()
    fsdp: Sharding = Sharding()
    drops_outputs: bool = False  # the loop lets go of the logits before the optimizer runs
    retains_inputs: bool = False  # as frozen layers did under the first FSDP
    # These two come between `split_layers` and `device_step`.
    compiles: bool = False
    float8: bool = False


class StagePlace(NamedTuple):
    number: int
    blocks: Collection[str]


def split_layers(graph: Graph, plan: Plan) -> Graph:
    """Apply what every stage shares. `graph` is for one device's share of the context."""
    layout = plan.layout
    graph = shard_step(graph, layout.tensor, sequence_parallel=layout.sequence_parallel)
    graph = spread_experts(gather_keys(graph, layout.context), layout.expert)
    return chunk_loss(graph, plan.loss)


def device_step(graph: Graph, plan: Plan, stage: StagePlace | None = None) -> Graph:
    """Return a device's last micro-batch and its optimizer step, from `split_layers`' result."""
    layout = plan.layout
    if stage is not None:
        ends = {"is_first": stage.number == 0, "is_last": stage.number == layout.pipeline - 1}
        graph = training_stage(graph, stage.blocks, layout.pipeline, **ends)
        # Under 1F1B a stage starts one micro-batch for each stage from itself to the last.
        graph = keep_in_flight(graph, min(layout.pipeline - stage.number, layout.micro_batches) - 1)
    if plan.retains_inputs:
        graph = retain_inputs(graph)
    unsharded = {value.name: value.type for value in graph.stored}
    sharding, groups = layout.sharding if layout.data_ranks > 1 else "none", _peers(graph, layout)
    update = Update(plan.clips, plan.master_dtype, groups if "zero" in sharding else ())
    accumulates = layout.micro_batches > 1
    if sharding in ("zero2", "fsdp"):
        options = plan.fsdp._replace(shards_weights=sharding == "fsdp", accumulates=accumulates)
        if plan.master_dtype:
            options = options._replace(
                stored_dtype=plan.master_dtype, reduce_dtype=plan.master_dtype
            )
        if sharding == "fsdp":  # its shards are the master copy
            update = update._replace(master_dtype=None)
        for peers in groups:
            graph = fully_shard(graph, peers, options)
    else:
        if accumulates or plan.master_dtype:
            graph = accumulate_gradients(graph, plan.master_dtype)
        buckets = plan.buckets._replace(
            are_gradients=plan.buckets.are_gradients or plan.master_dtype is not None,
            reduction="reduce_scatter" if sharding == "zero1" else "all_reduce",
        )
        for peers in groups:
            graph = replicate(graph, peers, buckets)
    if plan.drops_outputs:
        graph = _drop_outputs(graph)
    if plan.optimizer is not None:
        graph = add_optimizer(graph, plan.optimizer, update, unsharded)
    return replace(graph, notes=(*graph.notes, *_notes(layout, stage)))


def _peers(graph: Graph, layout: Layout) -> tuple[Peers, ...]:
    experts = frozenset(v.name for v in expert_weights(graph)) if layout.expert > 1 else frozenset()
    others = frozenset(value.name for value in graph.stored) - experts
    same_experts = Peers(layout.data_ranks // layout.expert, EXPERT_DATA_AXIS, experts)
    return *[same_experts] * bool(experts), Peers(layout.data_ranks, DATA_AXIS, others)


def _drop_outputs(graph: Graph) -> Graph:
    """Free the forward pass's results when the backward pass has ended."""
    made = {value for node in graph.nodes if node.phase == "forward" for value in node.outputs}
    dropped = [value for value in graph.outputs if value in made and value.type.shape]
    if not dropped:
        return graph
    *nodes, last = graph.nodes
    nodes.append(replace(last, holds=(*last.holds, *dropped)))
    return replace(graph, nodes=nodes, outputs=tuple(v for v in graph.outputs if v not in dropped))


def _notes(layout: Layout, stage: StagePlace | None) -> list[str]:
    notes = []
    if layout.devices > 1:
        where = f", in stage {stage.number + 1} of {layout.pipeline}" if stage else ""
        notes.append(f"The figures are those of the fullest of {layout.devices} devices{where}.")
    if layout.micro_batches > 1:
        notes.append(
            f"Work is counted for one of the step's {layout.micro_batches} micro-batches, with the "
            "gradients' exchange and the optimizer. The expected time is the whole step's."
        )
    return notes
