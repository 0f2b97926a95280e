"""`tensorgauge table --keep --reject` on a million rows, beside a bare `csv` read and write.

Whole processes, best of several runs. Nearly every row has shapes of its own, and about a quarter
are rejected. Needs 1 GB of temporary space.
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

from processes import TENSORGAUGE, compare, run_once, verdict

ROWS = 1_000_000
LIMIT_GIB = 8
BARE_COPY = """
import csv, sys
with open(sys.argv[1], newline="") as source, open(sys.argv[2], "w", newline="") as target:
    csv.writer(target).writerows(csv.reader(source))
"""
HEADER = [
    *(
        f"{side} {part}"
        for side in ("Input", "Output")
        for part in ("Shapes", "Data Types", "Formats")
    ),
    "Average Duration(us)",
]


def write_grid(path, rows, counters):
    """Returns how many rows fit. `counters` are further columns, as a profiler writes."""
    rng = random.Random(0)
    fitting = 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*HEADER, *(f"counter {i}" for i in range(counters))])
        for _ in range(rows):
            m, k, n = (rng.randrange(1, 65536) for _ in range(3))
            fitting += 2 * (m * k + k * n + m * n) <= LIMIT_GIB * 2**30
            tensors = f"{m},{k};{k},{n}", "DT_BF16;DT_BF16", "ND;ND", f"{m},{n}", "DT_BF16", "ND"
            writer.writerow([*tensors, f"{m * k * n / 1e8:.2f}", *["0.125"] * counters])
    return fitting


def main():
    met = []
    with tempfile.TemporaryDirectory() as folder:
        grid, keep, reject, copy = (Path(folder, f"{n}.csv") for n in ("MatMul", "k", "r", "c"))
        command = [TENSORGAUGE, "table", grid, "--max-hbm-gb", LIMIT_GIB]
        command += ["--keep", keep, "--reject", reject]
        for counters, rounds in ((0, 3), (30, 1)):
            write_grid(grid, ROWS // 10, counters)
            small = run_once(command)
            fitting = write_grid(grid, ROWS, counters)
            ours, bare = compare(
                command, [sys.executable, "-c", BARE_COPY, grid, copy], rounds=rounds
            )
            with keep.open() as file:
                kept = sum(1 for _ in file) - 1
            print(
                f"{ROWS:,} rows of {len(HEADER) + counters} columns: {ours.seconds:.2f} s and "
                f"{ours.mebibytes:.0f} MiB, bare copy {bare.seconds:.2f} s"
            )
            met += [
                verdict("time ratio", ours.seconds / bare.seconds, 4),
                verdict("memory, to a tenth of the rows", ours.mebibytes / small.mebibytes, 1.2),
                verdict("rows kept or lost wrongly", abs(kept - fitting), 0),
            ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
