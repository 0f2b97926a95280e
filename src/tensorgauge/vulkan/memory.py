"""tensorgauge's planner as an algorithm for ExecuTorch's MemoryPlanningPass."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from executorch.exir.memory_planning import SpecAllocResult, greedy
from executorch.exir.tensor import TensorSpec

from tensorgauge.errors import InputError
from tensorgauge.packing import Buffer, plan_offsets, plan_shared_objects


class ArenaSizes(list[int]):
    """The list that the pass expects of an algorithm, with the fields that a suite expects."""

    def __init__(self, sizes: Iterable[int], places: dict[TensorSpec, SpecAllocResult]) -> None:
        super().__init__(sizes)
        self.bufsizes, self.spec_dict = list(self), places


class _Pool(NamedTuple):
    size: int
    offsets: list[int]
    objects: list[Any]
    optimal: bool


def plan_memory(
    alignment: int,
    specs: Iterable[TensorSpec],
    graph_module: Any,
    graph_signature: Any = None,
    extra_padding: int = 0,
    *,
    allow_overlapping_allocations: bool = True,
) -> ArenaSizes:
    """Use as `MemoryPlanningPass(memory_planning_algo=plan_memory)`, or as one of a suite.

    The arenas are never larger in total than `greedy`'s. Without `allow_overlapping_allocations`
    it plans shared objects, as the Vulkan delegate needs.
    """
    specs = list(specs)
    pools: dict[int, list[TensorSpec]] = {}
    for spec in specs:
        spec.realign(alignment)
        if getattr(spec, "storage_base", None) is None:
            pools.setdefault(1 if spec.mem_id is None else spec.mem_id, []).append(spec)
    reserved = getattr(graph_module, "input_mem_buffer_sizes", None) or []  # by its subgraphs
    sizes = [*reserved, *[0] * (max(pools, default=1) + 1 - len(reserved))]
    places, optimal = {}, True
    for number, members in pools.items():
        pool = _plan(members, allow_overlapping_allocations)
        for spec, offset, holder in zip(members, pool.offsets, pool.objects, strict=True):
            places[spec] = SpecAllocResult(number, holder, sizes[number] + offset)
        sizes[number] += pool.size + extra_padding
        optimal &= pool.optimal
    for spec in specs:
        if spec not in places:
            places[spec] = _inside_base(spec, places)
    if not optimal:
        arguments = alignment, specs, graph_module, graph_signature, extra_padding
        theirs = greedy(*arguments, allow_overlapping_allocations=allow_overlapping_allocations)
        if sum(theirs.bufsizes) < sum(sizes):
            sizes, places = theirs.bufsizes, theirs.spec_dict
    for spec, place in places.items():
        spec.mem_id, spec.mem_offset = place.mem_id, place.mem_offset
        spec.mem_obj_id = place.mem_obj_id
    return ArenaSizes(sizes, places)


def _plan(specs: list[TensorSpec], stack: bool) -> _Pool:
    buffers = [
        Buffer(str(index), spec.lifetime[0], spec.lifetime[1] + 1, spec.allocated_memory)
        for index, spec in enumerate(specs)
    ]
    if stack:
        plan = plan_offsets(buffers)
        return _Pool(plan.arena_bytes, list(plan.offsets), [None] * len(specs), plan.optimal)
    shared = plan_shared_objects(buffers)
    starts = [0, *accumulate(shared.object_sizes)]
    offsets = [starts[holder] for holder in shared.objects]
    return _Pool(shared.total_bytes, offsets, list(shared.objects), shared.optimal)


def _inside_base(spec: TensorSpec, places: dict[TensorSpec, SpecAllocResult]) -> SpecAllocResult:
    """The pass has already stretched each base's lifetime over the tensors inside it."""
    offset, seen = 0, set()
    while spec not in places:
        if spec.storage_base is None or spec in seen:
            raise InputError("a tensor lies inside another that is not planned")
        seen.add(spec)
        offset, spec = offset + spec.storage_base_offset, spec.storage_base
    base = places[spec]
    return SpecAllocResult(base.mem_id, base.mem_obj_id, base.mem_offset + offset)
