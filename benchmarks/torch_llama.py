"""Memory needed to analyse Llama-70B at 4,096 tokens. The target is 1 GiB beyond the imports."""

import resource
import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

TARGET = 2**30
TOKENS, LAYERS, WIDTH, INNER, KEYS, WORDS = 4096, 80, 8192, 28672, 1024, 32000


def peak_resident_bytes():
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


def main():
    baseline = peak_resident_bytes()
    import tensorgauge

    config = LlamaConfig(
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_hidden_layers=LAYERS,
        num_attention_heads=64,
        num_key_value_heads=8,
        vocab_size=WORDS,
        max_position_embeddings=TOKENS,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    tokens = torch.zeros(1, TOKENS, dtype=torch.long)
    per_token = LAYERS * WIDTH * (2 * WIDTH + 2 * KEYS + 3 * INNER + 2 * TOKENS) + WIDTH * WORDS

    print("| Run | Parameters | MACs | CPU time | Peak memory beyond the imports |")
    print("|---|--:|--:|--:|--:|")
    step = {"training": True, "optimizer": "adamw", "labels": tokens}
    for run, options in (("inference", {}), ("AdamW step", step)):
        start = time.process_time()
        report = tensorgauge.analyze(model, tokens, **options)
        seconds, extra = time.process_time() - start, peak_resident_bytes() - baseline
        assert not report.gaps
        assert options or report.macs.value == TOKENS * per_token
        counts = f"{report.parameters.value:,} | {report.macs.value:,}"
        print(f"| {run} | {counts} | {seconds:.0f} s | {extra / 2**20:.0f} MiB |", flush=True)
    return int(extra >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
