"""Other planners, to measure ours against."""

import importlib.util
import math


def greedy_by_size(buffers):
    """The arena from placing the largest buffer first, each in the lowest gap that holds it."""
    placed = []
    for buffer in sorted(buffers, key=lambda b: -b.size):
        offset = 0
        for start, end in sorted(
            (start, start + other.size)
            for other, start in placed
            if other.lower < buffer.upper and buffer.lower < other.upper
        ):
            if offset + buffer.size <= start:
                break
            offset = max(offset, end)
        placed.append((buffer, offset))
    return max(offset + buffer.size for buffer, offset in placed)


def executorch_greedy(buffers):
    """The arena from ExecuTorch's own `greedy`, or NaN if that is not installed."""
    if not importlib.util.find_spec("executorch"):
        return math.nan
    import torch
    from executorch.exir.memory_planning import greedy
    from executorch.exir.tensor import TensorSpec

    specs = []
    for buffer in buffers:
        specs.append(TensorSpec(torch.uint8, torch.Size([buffer.size])))
        specs[-1].lifetime = [buffer.lower, buffer.upper - 1]  # it includes both ends
        specs[-1].realign(1)
    return sum(greedy(1, specs, None, None).bufsizes)


def cp_sat_fits(buffers, capacity, seconds):
    """Whether OR-Tools, on one core, finds a plan. Sizes and times are first made small."""
    from ortools.sat.python import cp_model

    unit = math.gcd(*(buffer.size for buffer in buffers))
    times = sorted({time for buffer in buffers for time in (buffer.lower, buffer.upper)})
    model = cp_model.CpModel()
    lifetimes, addresses = [], []
    for buffer in buffers:
        lower, upper, size = (
            times.index(buffer.lower),
            times.index(buffer.upper),
            buffer.size // unit,
        )
        lifetimes.append(model.new_fixed_size_interval_var(lower, upper - lower, ""))
        offset = model.new_int_var(0, capacity // unit - size, "")
        addresses.append(model.new_fixed_size_interval_var(offset, size, ""))
    model.add_no_overlap_2d(lifetimes, addresses)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, 1
    return solver.solve(model) == cp_model.OPTIMAL
