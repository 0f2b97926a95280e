"""Small TensorRT logs, written for these tests in each release's wording."""

TRTEXEC = "[01/02/2025-03:04:05] [V] [TRT] "

# TensorRT 7 behind the Python logger. Both reformats are missing from the listing.
RELEASE_7 = "".join(
    f"[TensorRT] VERBOSE: {line}\n"
    for line in (
        "--------------- Timing Runner: conv (1) (CaskConvolution)",
        "conv (1) (scudnn) Set Tactic Name: loser",
        "pool (tiled) Set Tactic Name: only_a_candidate",
        "Adding reformat layer: conv (1) reformatted input 0 ((in) put) "
        "from Float(1,8,64,192) to Half(1,8,64:2,128)",
        "Adding reformat layer: pool output to be reformatted 0 (out) "
        "from Float(1,4,16,64) to Half(1,4,16:2,32)",
        "After reformat layers: 4 layers",
        "Total Activation Memory: 4096",
        "conv (1) (scudnn) Set Tactic Name: winner",
        "Engine generation completed in 1.5 seconds.",
        "Engine Layer Information:",
        "Layer(scudnn): conv (1), Tactic: -42, "
        "conv (1) reformatted input 0[Half(3,8,8)] -> c[Half(4,8,8)]",
        "Layer(Pooling): pool, Tactic: -1, c[Half(4,8,8)] -> "
        "pool output to be reformatted 0[Half(4,4,4)]",
        "Deserialize required 10 microseconds.",
    )
)

COPY = "Reformatting CopyNode for Input Tensor 0 to stem + relu"
COPIED = "Reformatted Input Tensor 0 to stem + relu"

# TensorRT 10 behind trtexec, with a dynamic batch.
RELEASE_10 = f"""\
{TRTEXEC}Searching for input: x
{TRTEXEC}stem [Conv] inputs: [x -> (-1, 4, 8, 8)[FLOAT]], [w -> (16, 2, 3, 3)[FLOAT]],
{TRTEXEC}--------------- Timing Runner: stem + relu (CaskConvolution[0x80000009])
{TRTEXEC}Tactic Name: fast_kernel Tactic: 0xaaaa0000bbbb1111 Time: 0.01
{TRTEXEC}Tactic Name: slow_kernel Tactic: 0xcccc0000dddd2222 Time: 0.02
{TRTEXEC}Adding reformat layer: {COPIED} (x) from Float(256,64,8,1) to Half(64,1:8,8,1)
{TRTEXEC}After reformat layers: 4 layers
{TRTEXEC}Total Activation Memory: 2048 bytes
{TRTEXEC}Total Weights Memory: 640 bytes
{TRTEXEC}Engine generation completed in 2 seconds.
{TRTEXEC}Engine Layer Information:
Layer(Reformat): {COPY}, Tactic: 0x00000000000003e8, x (Float[-1,4,8,8]) -> {COPIED} (Half[-1,4:8,8,8])
Layer(CaskConvolution): stem + relu, Tactic: 0xaaaa0000bbbb1111, {COPIED} (Half[-1,4:8,8,8]) -> a (Half[-1,16:8,8,8])
Layer(Myelin): {{ForeignNode[a...b]}}, Tactic: 0x0000000000000000, a (Half[-1,16:8,8,8]) -> b (Float[-1,10]), i (Int64[-1])
Layer(CudaSoftMax): soft: max, Tactic: 0x00000000000003ea, b (Float[-1,10]) -> y (Float[-1,10])
{TRTEXEC}Adding 1 engine(s) to plan file.
"""  # noqa: E501

TIMES_10 = {COPY: 0.25, "stem + relu": 1.0, "{ForeignNode[a...b]}": 0.5, "soft: max": 0.125}


def profile_table(times, name_first):
    """trtexec's --dumpProfile, for ten runs."""
    prefix = "[01/02/2025-03:04:06] [I] "
    rows = [*times.items(), ("Total", sum(times.values()))]
    if name_first:
        lines = ["      Layer   Time (ms)   Avg. Time (ms)   Time %"]
        lines += [f"{name:>70} {10 * ms:11.2f} {ms:16.4f}      1.0" for name, ms in rows]
    else:
        lines = ["   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"]
        lines += [
            f"{10 * ms:11.2f} {ms:12.4f}       9.0000       1.0   {name}" for name, ms in rows
        ]
    return "".join(f"{prefix}{line}\n" for line in ["=== Profile (10 iterations ) ===", *lines])
