"""`tensorgauge engine` on 500 MB logs, beside a bare Python loop over their lines.

Whole processes, best of several runs. Needs 500 MB of temporary space.
"""

import random
import sys
import tempfile
from pathlib import Path

from processes import TENSORGAUGE, compare, verdict

LOG_BYTES = 500_000_000
# Release, engines, and layers in each.
CASES = ((8, 1, 200), (10, 1, 200), (10, 10, 200), (8, 250, 80))
BARE_LOOP = "import sys\nfor line in open(sys.argv[1], encoding='utf-8'): pass"
PREFIX = "[01/02/2025-03:04:05] [V] [TRT] "
KERNEL = "sm80_xmma_fprop_implicit_gemm_f16f16_f16f16_f16_nhwckrsc_nhwc_tilesize128x64x64_variant"
TENSOR = "(Half[1,64:8,56,56])"


def trials(release, layer, tactics):
    """The autotuner's lines for one layer, as that release words them."""
    lines = [f"--------------- Timing Runner: {layer} (CaskConvolution)"]
    for tactic in tactics:
        named = f"Tactic Name: {KERNEL}{tactic % 1000} Tactic: {tactic:#018x}"
        timed = f"Tactic: {tactic:#018x} Time: 0.0123456"
        lines += [f"{layer} Set {named}", timed] if release == 8 else [f"{named} Time: 0.0123456"]
        lines += ["*************** Autotuning Reformat: Float(200704,3136,56,1) -> Half(1,1:8) ***"]
    return "".join(f"{PREFIX}{line}\n" for line in lines)


def write_log(path, release, engines, layers):
    """No chosen tactic is tried before its layer, so finding the kernels takes the whole log."""
    rng = random.Random(0)
    losers = [rng.getrandbits(64) for _ in range(10)]
    names = [f"/model/block{i}/conv/Conv + /model/block{i}/act/Relu" for i in range(layers)]
    with path.open("w", encoding="utf-8") as file:
        for _ in range(engines):
            chosen = [rng.getrandbits(64) for _ in names]
            for name, tactic in zip(names, chosen, strict=True):
                text = trials(release, name, losers)
                file.write(text * (LOG_BYTES // (engines * layers * len(text))))
                file.write(trials(release, name, [tactic]))
            file.write(f"{PREFIX}After reformat layers: {layers} layers\n")
            file.write(f"{PREFIX}Total Activation Memory: 802816\n")
            for name, tactic in zip(names, chosen, strict=True) if release == 8 else ():
                kernel = f"{KERNEL}{tactic % 1000}"
                file.write(f"{PREFIX}{name} Set Tactic Name: {kernel} Tactic: {tactic:#018x}\n")
            file.write(f"{PREFIX}Engine generation completed in 1 seconds.\n")
            file.write(f"{PREFIX}Engine Layer Information:\n")
            for i, (name, tactic) in enumerate(zip(names, chosen, strict=True)):
                tensors = f"t{i} {TENSOR} -> t{i + 1} {TENSOR}"
                file.write(f"Layer(CaskConvolution): {name}, Tactic: {tactic:#018x}, {tensors}\n")
            file.write(f"{PREFIX}Adding 1 engine(s) to plan file.\n")


def main():
    met = []
    with tempfile.TemporaryDirectory() as folder:
        path, result = Path(folder, "build.log"), Path(folder, "engines.json")
        for release, engines, layers in CASES:
            write_log(path, release, engines, layers)
            megabytes = path.stat().st_size / 1e6
            command = [TENSORGAUGE, "engine", path]
            loop = [sys.executable, "-c", BARE_LOOP, path]
            ours, as_json, bare = compare(command, [*command, "-o", result], loop, rounds=3)
            named = sum(line.count('"kernel": "') for line in result.open(encoding="utf-8"))
            print(
                f"TensorRT {release}, {engines} x {layers} layers, {megabytes:.0f} MB: "
                f"{ours.seconds:.2f} s, as JSON {as_json.seconds:.2f} s, "
                f"bare loop {bare.seconds:.2f} s"
            )
            met += [
                verdict("time ratio", ours.seconds / bare.seconds, 5),
                verdict("MiB", ours.mebibytes, 200),
                verdict("time ratio as JSON", as_json.seconds / bare.seconds, 5),
                verdict("MiB as JSON", as_json.mebibytes, 200),
                verdict("kernels named", named, engines * layers, at_least=True),
            ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
