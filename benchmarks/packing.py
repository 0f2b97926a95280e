"""The planner beside plain greedy-by-size and ExecuTorch's greedy, and its scaling.

Every size is a multiple of the capacity that the problem is known to fit in. `--cp-sat` adds
OR-Tools on one core, and `--no-numba` keeps the search in plain Python.
"""

import argparse
import importlib.util
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import packing_problems  # noqa: E402
from support.packing_peers import cp_sat_fits, executorch_greedy, greedy_by_size  # noqa: E402

from tensorgauge.packing import plan_offsets, plan_shared_objects  # noqa: E402
from tensorgauge.packing.buffer_csv import read_buffer_csv  # noqa: E402

MINIMALLOC = ROOT.parent / "shared" / "data" / "minimalloc"
WORST_RATIO, WORST_SCALING = 1.08, 15


def timed(function, *args, **kwargs):
    started = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - started


def compare(problems, seconds, with_cp_sat):
    """Prints a row for each problem, and returns the ratios that the search reached."""
    print(f"{'':16}buffers  greedy  ExecuTorch  default  --capacity  seconds")
    ratios = []
    for name, buffers, capacity in problems:
        plan, taken = timed(plan_offsets, buffers, capacity=capacity, time_limit=seconds)
        ratios.append(plan.arena_bytes / capacity)
        row = (
            f"{name:16}{len(buffers):7}{greedy_by_size(buffers) / capacity:8.3f}"
            f"{executorch_greedy(buffers) / capacity:12.3f}"
            f"{plan_offsets(buffers).arena_bytes / capacity:9.3f}{ratios[-1]:12.3f}{taken:9.2f}"
        )
        if with_cp_sat:
            fits, taken = timed(cp_sat_fits, buffers, capacity, seconds)
            row += f"   CP-SAT {'fits' if fits else 'open'} after {taken:.1f} s"
        print(row, flush=True)
    print(f"{sum(ratio <= 1 for ratio in ratios)} of {len(ratios)} at capacity\n")
    return ratios


def scaling():
    print(f"{'':32}10,000  100,000  ratio  above the bound")
    ratios = []
    for make in (packing_problems.inference, packing_problems.training, packing_problems.scattered):
        for planner in (plan_offsets, plan_shared_objects):
            # Ten small problems take as long as one large one, so both meet the same noise.
            small = sum(timed(planner, make(seed, 10_000))[1] for seed in range(10)) / 10
            plan, large = timed(planner, make(0, 100_000))
            ratios.append(large / small)
            print(
                f"{make.__name__:10}{planner.__name__:20}{small:6.2f} s{large:7.2f} s"
                f"{ratios[-1]:7.1f}{plan.total_bytes / plan.lower_bound_bytes - 1:9.2%}",
                flush=True,
            )
    return ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cp-sat", action="store_true")
    parser.add_argument("--no-numba", action="store_true")
    args = parser.parse_args()
    if args.cp_sat and not importlib.util.find_spec("ortools"):
        parser.error("--cp-sat needs ortools")
    if args.no_numba:
        sys.modules["numba"] = None

    missed = []
    if paths := sorted(MINIMALLOC.glob("*.csv")):
        problems = [(p.name, read_buffer_csv(p)[0], int(p.name.split(".")[1])) for p in paths]
        if max(compare(problems, 30, args.cp_sat)) > WORST_RATIO:
            missed.append(f"{WORST_RATIO} x capacity")
    else:
        print(f"MiniMalloc's problems are not in {MINIMALLOC}; skipped\n")
    squares = [
        (f"cut square {seed}", packing_problems.tiling(seed, count, dropped=0.05), 1024)
        for seed, count in enumerate([150, 200, 250, 300, 350, 400, 450, 1000], 100)
    ]
    compare(squares, 10, args.cp_sat)
    if max(scaling()) > WORST_SCALING:
        missed.append(f"{WORST_SCALING} x scaling")
    return f"missed: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
