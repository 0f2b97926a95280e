"""How long eager PyTorch takes: the kernel model, behind Python's cost for each operator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tensorgauge.analysis.time.expected import HostCost, cuda_graph, expect_time
from tensorgauge.analysis.time.kernels import KernelModel, KernelTime, NodeTimer
from tensorgauge.analysis.time.roofline import roofline_of
from tensorgauge.ir import ops
from tensorgauge.runtimes.pytorch.unfused import EagerTimer, is_unfused
from tensorgauge.runtimes.settings import Setting, switch

if TYPE_CHECKING:
    from tensorgauge.analysis.forecast import Forecast
    from tensorgauge.analysis.summary import Summary
    from tensorgauge.hardware import Device
    from tensorgauge.ir import Graph, Node

SETTINGS = {
    "allow_tf32": Setting(switch, False, "float32 products use TF32 (torch.backends.cuda.matmul)"),
    "cudnn_allow_tf32": Setting(switch, True, "float32 convolutions use TF32"),
    "channels_last": Setting(switch, False, "convolutions are NHWC, whatever the graph says"),
    "compile": Setting(switch, False, "torch.compile fuses pointwise work, copies and norms"),
    "cuda_graph": Setting(switch, False, "the call is captured and replayed, without Python"),
}
# The host's microseconds. They are assumed for a server's core, and not fitted; see docs/time.md.
_VIEW_US = 2.5  # Python and the dispatcher, for an operator that runs no kernel
_OPERATOR_US = 6.0  # the same with an allocation, and a share of the modules' own calls
_LAUNCH_US = 4.0  # the driver, for each kernel
_CUBLAS_US = 10.0  # choosing a product's kernel
_PLAN_US = 18.0  # building descriptors and finding a plan, in cuDNN or an attention library
_COMPILED = (
    "Pointwise work, copies and norms are fused as torch.compile would. Compiling is not timed."
)


def kernel_model(device: Device, settings: Mapping[str, Any]) -> KernelModel:
    return KernelModel(
        device, tf32_products=settings["allow_tf32"], tf32_convolutions=settings["cudnn_allow_tf32"]
    )


def node_timer(
    model: KernelModel,
    settings: Mapping[str, Any],
    weight_bytes: float = float("inf"),
    dims: Mapping[str, int] | None = None,
) -> NodeTimer:
    generated = settings["compile"]  # Inductor turns convolutions to channels-last
    return (NodeTimer if generated else EagerTimer)(
        model,
        dims,
        resident_bytes=weight_bytes,
        channels_last=settings["channels_last"] or generated,
        generated=generated,
    )


def transform(graph: Graph, settings: Mapping[str, Any]) -> Graph:
    return compiled(graph) if settings["compile"] else graph


def compiled(graph: Graph) -> Graph:
    """Return `graph` under torch.compile. A planned step is compiled before it is sharded."""
    if _COMPILED in graph.notes:
        return graph
    from tensorgauge.runtimes.pytorch.compiler import compile_graph

    return replace(compile_graph(graph), notes=(*graph.notes, _COMPILED))


def host_cost(settings: Mapping[str, Any], device: Device | None = None) -> HostCost:
    if device and device.backend == "cpu":
        return _on_cpu
    if settings["cuda_graph"]:
        return cuda_graph
    return _compiled if settings["compile"] else _eager


def _eager(node: Node, kernels: KernelTime) -> float:
    if not node.op.traits.kernel:
        return _VIEW_US / 1000
    calls = kernels.launches if is_unfused(node) else 1
    return (calls * _OPERATOR_US + _library_us(node) + kernels.launches * _LAUNCH_US) / 1000


def _compiled(node: Node, kernels: KernelTime) -> float:
    """Views are gone, and generated code calls each kernel with no module or dispatcher between."""
    if node.phase == "optimizer":
        return _eager(node, kernels)
    return (_library_us(node) + kernels.launches * (_LAUNCH_US + _VIEW_US)) / 1000


def _library_us(node: Node) -> float:
    main = ops.main_part(node.op)
    if isinstance(main, ops.Conv | ops.Attention | ops.Recurrent) or "cudnn" in node.native:
        return _PLAN_US
    return _CUBLAS_US if isinstance(main, ops.Contraction) else 0.0


def _on_cpu(node: Node, kernels: KernelTime) -> float:
    return (_OPERATOR_US if node.op.traits.kernel else _VIEW_US) / 1000


def with_time(
    forecast: Forecast, summary: Summary, device: Device | None, settings: Mapping[str, Any]
) -> Forecast:
    """Return the forecast with the time of one call, or with a note on why there is none."""
    if device is None:
        return forecast
    if device.bandwidth is None and not device.matrix:
        note = f"{device.name} states no bandwidth or rates, so there is no expected time."
        return replace(forecast, notes=(*forecast.notes, note))
    model, is_cpu = kernel_model(device, settings), device.backend == "cpu"
    time = expect_time(
        summary,
        model,
        host_cost(settings, device),
        timer=node_timer(model, settings, summary.weight_bytes.min),
        bound=roofline_of(summary, device),
        asynchronous=not is_cpu,
    )
    return replace(
        forecast,
        expected={**forecast.expected, "time_ms": time.total},
        time=time,
        gaps=(*forecast.gaps, *time.gaps),
    )
