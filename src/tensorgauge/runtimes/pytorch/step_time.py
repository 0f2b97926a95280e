"""The time of a training step: micro-batches, collectives beside them, and a pipeline's bubble."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tensorgauge.analysis.cost import analyze_cost
from tensorgauge.analysis.forecast import Forecast
from tensorgauge.analysis.time.expected import ExpectedTime
from tensorgauge.analysis.time.kernels import KernelTime
from tensorgauge.analysis.time.overlap import Exchange, elapsed, waits
from tensorgauge.analysis.time.rates import matrix_peak
from tensorgauge.analysis.time.roofline import analyze_roofline
from tensorgauge.estimate import Estimate
from tensorgauge.ir import Node, ops
from tensorgauge.ir.graph import TENSOR_AXIS
from tensorgauge.ir.training import (
    CONTEXT_AXIS,
    DATA_AXIS,
    EXPERT_AXIS,
    EXPERT_DATA_AXIS,
    PIPELINE_AXIS,
)
from tensorgauge.quantity import Gap, merge_gaps
from tensorgauge.runtimes.pytorch import timing
from tensorgauge.transforms.fully_sharded import REPLICA_AXIS

if TYPE_CHECKING:
    from tensorgauge.hardware import Device
    from tensorgauge.runtimes.pytorch import PyTorch
    from tensorgauge.runtimes.pytorch.distributed import StageRun, Workload
    from tensorgauge.transforms.training_step import Layout

_DAY_MS = 86_400_000
_DATA_AXES = (DATA_AXIS, EXPERT_DATA_AXIS)  # whose collectives share a stream
_ROUNDING = 1 + 1e-12  # a report adds the same bounds in another order
# NCCL's kernels take multiprocessors and memory bandwidth from those that run beside them.
_CONTENTION = 0.15
# Kernels are timed in bursts. Minutes of 16-bit products hold a GPU at its power limit, and run
# this much slower, before Hopper and from it on. Fitted to llm-foundry's rows of short sequences.
# Its float8 row shows no slowdown: the rate of those products already allows for a cast.
_SUSTAINED, _SUSTAINED_FROM_HOPPER = 1.2, 1.45


class _StageTime(NamedTuple):
    micro_batch: float  # one that is not the step's last
    ending: float  # what the last one adds: the gradients' exchange, and the optimizer
    communication: float  # of the whole step, hidden or not
    exposed: float


class StepTimer:
    def __init__(self, runtime: PyTorch, device: Device, layout: Layout) -> None:
        self._device, self._layout = device, layout
        self._model = timing.kernel_model(device, runtime.settings)
        self._timer = timing.node_timer(self._model, runtime.settings)
        self._host = timing.host_cost(runtime.settings, device)
        self._gaps: list[Gap] = []
        self._sustained = 1.0
        if runtime.target.caches:
            is_hopper = runtime.target.capability[0] in (9, 10)
            self._sustained = _SUSTAINED_FROM_HOPPER if is_hopper else _SUSTAINED

    def add_time(
        self, forecast: Forecast, stages: Sequence[tuple[StageRun, int]], work: Workload
    ) -> Forecast:
        """Return `forecast` with the step's time. Each stage comes with how many are like it."""
        layout, times = self._layout, [self._stage(stage) for stage, _ in stages]
        slowest = max(times, key=lambda time: time.micro_batch)
        # The first micro-batch passes through every stage, and the slowest paces the others.
        through = sum(t.micro_batch * count for t, (_, count) in zip(times, stages, strict=True))
        bubble = through - slowest.micro_batch
        busy = layout.micro_batches * slowest.micro_batch + max(time.ending for time in times)
        floor = max(self._floor(stage) for stage, _ in stages)
        step = self._model.estimate(max(busy + bubble, floor))
        step = replace(step, low=max(step.low, floor))
        expected = {"time_ms": step}
        share = layout.micro_batches * layout.data / layout.devices  # micro-batches for a device
        if work.tokens:
            expected["tokens_per_second"] = _over(1000 * work.tokens * share, step)
        if ideal_ms := self._at_peak_rate(work):
            expected["mfu"] = _over(ideal_ms * share, step)
        if layout.devices > 1:
            expected["communication_ms"] = _scaled(step, slowest.communication)
            expected["exposed_communication_ms"] = _scaled(
                step, min(slowest.exposed, slowest.communication)
            )
        if layout.pipeline > 1:
            expected["bubble_ms"] = _scaled(step, bubble)
        if work.tokens and work.total_tokens:
            steps = -(-work.total_tokens // (work.tokens * layout.micro_batches * layout.data))
            expected["training_days"] = _scaled(step, steps * step.estimate / _DAY_MS)
        return replace(
            forecast,
            expected={**forecast.expected, **expected},
            gaps=merge_gaps((*forecast.gaps, *self._gaps)),
        )

    def _floor(self, stage: StageRun) -> float:
        """Return the bound that a report gives the stage, and that of its other micro-batches."""
        count = stage.folding.count
        cost = analyze_cost(stage.graph)
        bound = analyze_roofline(cost, self._device, copies=lambda node: count(node.scope))
        repeated = sum(
            least.ms * count(node.scope)
            for node, least in bound.layers
            if node.phase != "optimizer" and not isinstance(node.op, ops.Collective)
        )
        # The whole graph's buckets may be larger than these, and so gain less from the cache.
        per_ms = self._device.bandwidth.value / 1000 if self._device.bandwidth else math.inf
        uncached = sum(
            max(least.traffic_bytes / per_ms - least.ms, 0.0) * count(node.scope)
            for node, least in bound.layers
            if self._layout.sharding in ("none", "zero1") and _is_gradient_exchange(node)
        )
        return (bound.ms + uncached + (self._layout.micro_batches - 1) * repeated) * _ROUNDING

    def _at_peak_rate(self, work: Workload) -> float | None:
        """Return the model's FLOPs over the peak rate of the type that does most of them."""
        if not work.flops:
            return None
        peak = matrix_peak(self._device, *max(work.flops, key=work.flops.__getitem__)).per_second
        return 1000 * sum(work.flops.values()) / peak if peak else None

    def _stage(self, stage: StageRun) -> _StageTime:
        steps, positions = stage.folded.steps, stage.unrolling.positions
        nodes = [step.node for step in steps]
        kernels = [
            self._kernels(step.node).times(self._timer.least(step.frame.passes)) for step in steps
        ]
        launches = [self._host(node, time) for node, time in zip(nodes, kernels, strict=True)]
        exchanges = [
            Exchange(first, last, kernels[start].ms, *self._stream(nodes[start]))
            for start, wait in waits(nodes).items()
            for first, last in stage.unrolling.spans(start, wait)
        ]
        own = [
            0.0 if isinstance(n.op, ops.Collective) else t.ms
            for n, t in zip(nodes, kernels, strict=True)
        ]
        if self._device.backend == "cpu":  # the host is the device, so it cannot run ahead
            own = [kernel + launch for kernel, launch in zip(own, launches, strict=True)]
            launches = [0.0] * len(own)
        device_ms, host_ms = ([part[at] for at in positions] for part in (own, launches))

        def run(end: int, chosen: Iterable[Exchange]) -> float:
            return elapsed(device_ms[:end], host_ms[:end], chosen, _CONTENTION)

        whole, layout = run(len(positions), exchanges), self._layout
        alone = run(len(positions), ()) if exchanges else whole
        total = sum(exchange.ms for exchange in exchanges)
        if layout.micro_batches == layout.pipeline == 1:
            return _StageTime(whole, 0.0, total, whole - alone)
        end = sum(nodes[at].phase != "optimizer" for at in positions)
        each_time = layout.sharding in ("zero2", "fsdp")  # DDP waits for the last micro-batch
        repeated = [e for e in exchanges if e.start < end and (each_time or e.stream != DATA_AXIS)]
        plain, others = run(end, repeated), layout.micro_batches - 1
        total += others * sum(exchange.ms for exchange in repeated)
        exposed = whole - alone + others * (plain - run(end, ()))
        return _StageTime(plain, max(whole - plain, 0.0), total, exposed)

    def _stream(self, node: Node) -> tuple[str, bool]:
        assert isinstance(node.op, ops.Collective)
        gathers_weights = node.phase == "forward" and node.native == "c10d.all_gather"
        is_data = node.op.axis in _DATA_AXES
        return DATA_AXIS if is_data else node.op.axis, gathers_weights and is_data

    def _kernels(self, node: Node) -> KernelTime:
        op = node.op
        if isinstance(op, ops.Collective):
            size = self._timer.least(op.elements) * op.bits / 8
            size *= op.devices if op.function == "all_gather" else 1
            time = self._model.collective(op.function, size, op.devices, self._machines(op))
        else:
            time = self._timer.time(node)
            if time.limit == "compute" and _is_16_bit_product(op):
                time = time._replace(ms=time.ms * self._sustained)
        self._gaps += (Gap("no-kernel", key, (node.name,)) for key in time.missing)
        return time

    def _machines(self, op: ops.Collective) -> int:
        """Return how many machines a group spans, whose ranks are a stride apart."""
        layout, together = self._layout, self._device.devices_per_machine or self._layout.devices
        if op.axis == PIPELINE_AXIS:
            return 1 if layout.devices <= together else 2
        strides = {
            TENSOR_AXIS: 1,
            **dict.fromkeys((CONTEXT_AXIS, EXPERT_AXIS, DATA_AXIS), layout.tensor),
            EXPERT_DATA_AXIS: layout.tensor * layout.expert,
            REPLICA_AXIS: layout.tensor * layout.data_ranks // op.devices,
        }
        return min(-(-op.devices * strides.get(op.axis, 1) // together), op.devices)


def divide_among_layers(forecast: Forecast, once: ExpectedTime, layout: Layout) -> Forecast:
    """Return `forecast` with its time by layer, from that of one micro-batch without overlap.

    Collectives share the time that is exposed, and the bubble is spread over all layers.
    """
    step = forecast.expected["time_ms"]
    exposed = forecast.expected.get("exposed_communication_ms")
    is_exchange = [isinstance(layer.node.op, ops.Collective) for layer in once.layers]
    runs = [1 if it.node.phase == "optimizer" else layout.micro_batches for it in once.layers]
    sums = {False: 0.0, True: 0.0}
    for layer, exchanges, count in zip(once.layers, is_exchange, runs, strict=True):
        sums[exchanges] += layer.ms * count
    waiting = exposed.estimate if exposed and sums[True] else 0.0
    shares = {
        True: waiting / (sums[True] or 1),
        False: (step.estimate - waiting) / (sums[False] or 1),
    }
    layers = [
        layer._replace(ms=layer.ms * count * shares[exchanges])
        for layer, exchanges, count in zip(once.layers, is_exchange, runs, strict=True)
    ]
    return replace(forecast, time=ExpectedTime(layers, step, once.gaps))


def _is_gradient_exchange(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Collective) and op.axis in _DATA_AXES and node.phase == "backward"


def _is_16_bit_product(op: ops.Op) -> bool:
    main = ops.main_part(op)
    is_product = isinstance(main, ops.Contraction | ops.Attention)
    return is_product and all(dtype.bits == 16 for dtype in getattr(main, "operands", ()))


def _over(amount: float, time: Estimate) -> Estimate:
    return Estimate(amount / time.estimate, amount / time.high, amount / time.low, time.basis)


def _scaled(time: Estimate, amount: float) -> Estimate:
    """Return `amount` with the relative range of `time`."""
    amount = max(amount, 0.0)
    low, high = (amount * (end / time.estimate) for end in (time.low, time.high))
    return Estimate(amount, low, high, time.basis)
