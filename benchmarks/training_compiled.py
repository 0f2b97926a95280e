"""The peak of a training step under torch.compile, against real steps on the CPU.

python benchmarks/training_compiled.py    # Inductor needs a C++ compiler
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

import tensorgauge
from tensorgauge.api.setup import Call, Setup

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.torch_runs import one_thread, profiled_peak

DIMS = {"batch": 4, "context": 256}
LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 128,
    "intermediate_size": 448,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
}
GPT2 = {"model_type": "gpt2", "dtype": "bfloat16", "n_embd": 128, "n_head": 4, "n_layer": 3}
CASES = [
    (LLAMA, False),
    (LLAMA, True),
    (LLAMA | {"model_type": "qwen3", "head_dim": 32, "vocab_size": 8192}, False),
    (LLAMA | {"model_type": "gemma3_text", "head_dim": 32}, False),
    (GPT2 | {"vocab_size": 1024, "attn_pdrop": 0.0}, False),
]


def real_peak(stated, checkpointing, compiled):
    config = transformers.AutoConfig.for_model(**stated, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    if checkpointing:
        model.activation_checkpointing_enable()
    if compiled:
        torch.compiler.reset()
        model.compile()
    tokens = torch.zeros(*DIMS.values(), dtype=torch.long)
    with one_thread():
        return profiled_peak(model, {"input_ids": tokens, "labels": tokens.clone()})


def our_peak(stated, checkpointing, compiled):
    options = {"checkpointing": checkpointing, "settings": {"compile": compiled}}
    setup = Setup(tensorgauge.Scenario(device="cpu", train="full", dims=DIMS, **options))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(stated))
        return setup.training_run(Call(folder)).peak_bytes(DIMS)


if __name__ == "__main__":
    print("| Model | Eager, MiB | Error | Compiled, MiB | Error |\n|---|--:|--:|--:|--:|")
    for case in CASES:
        pairs = [(real_peak(*case, on), our_peak(*case, on)) for on in (False, True)]
        cells = " | ".join(f"{real / 2**20:.1f} | {ours / real - 1:+.1%}" for real, ours in pairs)
        print(f"| {case[0]['model_type']}{', checkpointing' * case[1]} | {cells} |")
