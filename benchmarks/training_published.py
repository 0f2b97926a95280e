"""Training forecasts against runs that others have published.

    python benchmarks/training_published.py [fms] [megatron] [llm-foundry] [torchtitan] [--rows]
    python benchmarks/training_published.py santacoder    # with transformers 4.48.1 installed

It reads the tables under ../shared/data/measured. A config is built by transformers 5, whose
SantaCoder has another loss than the one that was measured, so `santacoder` traces the live model.
"""

import csv
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import tensorgauge
from tensorgauge.api.setup import Call, Setup

ROOT = Path(__file__).resolve().parents[1]
MEASURED = ROOT.parent / "shared/data/measured"
GIB = 2**30
FOLDER = tempfile.TemporaryDirectory()


def llama(hidden, width, layers, heads, kv_heads, vocabulary, **others):
    return {
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 1 << 18,
        **others,
    }


def mpt(hidden, heads, layers):
    """llm-foundry's MPT of 2023 has GPT-2's layers, with FlashAttention and no dropout."""
    return {
        "model_type": "gpt2",
        "dtype": "bfloat16",
        "n_embd": hidden,
        "n_head": heads,
        "n_layer": layers,
        "vocab_size": 50368,
        "n_positions": 2048,
        "activation_function": "gelu",
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    }


def deepseek(sizes):
    """What DeepSeek has beyond Llama, from SimuMax's description. One of its layers is dense."""
    return {
        "model_type": "deepseek_v3",
        "first_k_dense_replace": 1,
        "n_routed_experts": sizes["expert_num"],
        "num_experts_per_tok": sizes["topk"],
        "moe_intermediate_size": sizes["moe_ffn_hidden_size"],
        "n_shared_experts": sizes["moe_shared_expert_intermediate_size"]
        // sizes["moe_ffn_hidden_size"],
        "qk_nope_head_dim": sizes["qk_head_dim"],
        "qk_rope_head_dim": sizes["qk_pos_emb_head_dim"],
        **{key: sizes[key] for key in ("v_head_dim", "q_lora_rank", "kv_lora_rank")},
    }


FMS_MODELS = {
    "mistralai/Mistral-7B-v0.1": llama(4096, 14336, 32, 32, 8, 32000, model_type="mistral"),
    "NousResearch/Llama-2-70b-hf": llama(8192, 28672, 80, 64, 8, 32000),
    "bigcode/gpt_bigcode-santacoder": {
        "model_type": "gpt_bigcode",
        "dtype": "bfloat16",
        "n_embd": 2048,
        "n_head": 16,
        "n_layer": 24,
        "vocab_size": 49280,
        "n_positions": 2048,
    },
}
MPT = {
    "125m": mpt(768, 12, 12),
    "350m": mpt(1024, 16, 24),
    "760m": mpt(1536, 12, 24),
    "3b": mpt(2560, 20, 32),
    "7b": mpt(4096, 32, 32),
    "30b": mpt(7168, 56, 48),
    "70b": mpt(8192, 64, 80),
}


class Row(NamedTuple):
    group: str
    case: str
    error: float  # of the estimate, as a share of the real figure
    in_range: bool


def forecast(config, batch, context, memory=True, **options):
    path = Path(FOLDER.name, "config.json")
    path.write_text(json.dumps(config))
    dims = {"batch": batch, "context": context}
    setup = Setup(tensorgauge.Scenario(dims=dims, **options))
    result = setup.training_run(Call(path)).forecast(dims, memory=memory)
    return result.expected, result.verdict(setup.capacity)


def compared(group, case, estimate, real):
    return Row(group, case, estimate.estimate / real - 1, estimate.low <= real <= estimate.high)


def table(name):
    with open(MEASURED / name, newline="") as file:
        return list(csv.DictReader(file))


def fms():
    wrong = unsure = 0
    rows = table("fms-acceleration/a100_80gb.csv")
    for row in rows:
        config, devices = FMS_MODELS[row["model_name_or_path"]], int(row["num_gpus"])
        method = "qlora" if "bnb" in row["framework_config"] else row["peft_method"] or "full"
        lora = {"lora_rank": 16, "lora_targets": row["target_modules"]} if row["r"] else {}
        batch = int(row["per_device_train_batch_size"])
        expected, verdict = forecast(
            config,
            batch,
            min(4096, config.get("n_positions", 4096)),
            device="a100-sxm-80gb",
            train=method,
            checkpointing=True,
            data_parallel=devices,
            sharding="fsdp",
            settings={"lora_dropout": row["lora_dropout"] or 0, "transformers_version": "4.48"},
            **lora,
        )
        case = f"{row['model_name_or_path'].split('/')[1]}, {method}, {devices} x {batch}"
        peak = row["mem_peak_torch_mem_alloc_in_bytes"]
        unsure += verdict == "cannot-tell"
        if verdict == ("does-not-fit" if peak else "fits"):
            wrong += 1
            needed = expected["memory_bytes"].estimate / GIB
            print(f"wrong verdict: {case}: {verdict}, at {needed:.1f} GiB")
        if peak:
            where = "one GPU" if devices == 1 else "FSDP"
            speed = float(row["train_tokens_per_second"])
            yield compared(f"fms, allocated, {where}", case, expected["allocated_bytes"], int(peak))
            yield compared("fms, tokens a second", case, expected["tokens_per_second"], speed)
    print(f"fms verdicts: {wrong} wrong and {unsure} cannot-tell, of {len(rows)}")


def santacoder():
    import torch
    import transformers

    name = "bigcode/gpt_bigcode-santacoder"
    stated = {key: value for key, value in FMS_MODELS[name].items() if key != "dtype"}
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**stated, use_cache=False)
        model = transformers.AutoModelForCausalLM.from_config(config).bfloat16().train()
    model.gradient_checkpointing_enable()
    for row in table("fms-acceleration/a100_80gb.csv"):
        if row["model_name_or_path"] != name:
            continue
        devices, batch = int(row["num_gpus"]), int(row["per_device_train_batch_size"])
        scenario = tensorgauge.Scenario(
            device="a100-sxm-80gb", train="full", data_parallel=devices, sharding="fsdp"
        )
        tokens = torch.zeros(batch, config.n_positions, dtype=torch.long)
        fit = scenario.fit(model, input_ids=tokens, labels=tokens.clone())
        group = f"fms, SantaCoder of transformers {transformers.__version__}, allocated"
        real = int(row["mem_peak_torch_mem_alloc_in_bytes"])
        yield compared(group, f"{devices} x {batch}", fit.expected["allocated_bytes"], real)


def megatron():
    for row in table("simumax/megatron_b200.csv"):
        sizes = json.loads(next(MEASURED.glob(f"simumax/configs/{row['model']}*")).read_text())
        degrees = {name: int(n) for name, n in re.findall(r"([tecp]p)(\d+)", row["parallel"])}
        degrees = {"cp": 1, "ep": 1} | degrees
        shape = [sizes[key] for key in ("hidden_size", "intermediate_size")]
        heads = [sizes[key] for key in ("head_num", "kv_head_num", "vocab_size")]
        config = llama(*shape, int(row["layer_num"]), *heads)
        length = re.search(r"seq(\d+)", row["case"])
        expected, _ = forecast(
            config | (deepseek(sizes) if "expert_num" in sizes else {}),
            1,
            int(length[1]) if length else 4096,
            device="b200",
            train="full",
            precision="master",
            optimizer="adamw-fused",
            loss="fused",
            settings={"compile": True},  # which stands for Transformer Engine's fused kernels
            tensor_parallel=degrees["tp"],
            sequence_parallel=degrees["tp"] > 1,
            pipeline_parallel=degrees["pp"],
            context_parallel=degrees["cp"],
            expert_parallel=degrees["ep"],
            data_parallel=8 // (degrees["tp"] * degrees["pp"] * degrees["cp"]),
            sharding="zero1",
            grad_accumulation=int(row["mbc"]),
        )
        real = float(row["real_alloc_gib"]) * GIB
        split = "expert" if degrees["ep"] > 1 else "context" if length else "tensor and pipeline"
        group, case = f"Megatron, {split} parallel", row["case"]
        if row["mbc"] == "4":  # with more micro-batches the memory is the same
            yield compared(f"{group}, allocated", case, expected["allocated_bytes"], real)
        yield compared(f"{group}, time", case, expected["time_ms"], float(row["real_ms"]))


def llm_foundry():
    devices = {"h100_80gb": "h100-sxm", "a100_80gb": "a100-sxm-80gb", "a100_40gb": "a100-sxm-40gb"}
    for row in table("llm-foundry/mpt_training_throughput.csv"):
        # The slowdown under sustained load was fitted to rows of these two models.
        if row["Model"] in ("1b", "13b"):
            continue
        batch, context = int(row["MicroBatchSize"]), int(row["SeqLen (T)"])
        expected, _ = forecast(
            MPT[row["Model"]],
            batch,
            context,
            memory=False,
            device=devices[row["GPU"]],
            train="full",
            checkpointing=row["Activation Checkpointing"] == "True",
            data_parallel=int(row["# GPUs"]),
            sharding="fsdp",
            grad_accumulation=int(row["GradAccum"]),
            settings={
                "reshard_after_forward": row["Sharding Strategy"] == "FULL_SHARD",
                "attn_implementation": "flash_attention_2",
                "float8": row["Precision"] == "amp_fp8",
            },
        )
        case = f"{row['Model']}, {row['# GPUs']} GPUs, {batch} x {context} x {row['GradAccum']}"
        speed = float(row["Throughput (T/s/GPU)"])
        group = f"llm-foundry, tokens a second, {'to 4,096' if context <= 4096 else 'longer'}"
        case += f", {row['GPU']}, {row['Precision']}"
        yield compared(group, case, expected["tokens_per_second"], speed)


def torchtitan():
    """Their H100 has less bandwidth and power than the SXM's."""
    built_in = ROOT / "src/tensorgauge/hardware/builtin/h100-sxm.toml"
    text = built_in.read_text().replace('"3350GB/s"', '"2400GB/s"').replace("81079MiB", "96GiB")
    device = Path(FOLDER.name, "h100-96gb.toml")
    device.write_text(text.replace("value = 700", "value = 500"))
    models = {
        "8B": llama(4096, 14336, 32, 32, 8, 128256),
        "70B": llama(8192, 28672, 80, 64, 8, 128256),
    }
    for row in table("torchtitan/llama3_h100.csv"):
        named = re.findall(r"(fsdp|cp|tp)(\d+)", row["parallel"])
        degrees = {"fsdp": 1, "cp": 1, "tp": 1} | {name: int(n) for name, n in named}
        expected, _ = forecast(
            models[row["llama_3_1"]],
            int(row["local_batch"]),
            int(row["seq_len"]),
            device=device,
            train="full",
            precision="master",
            optimizer="adamw-fused",
            checkpointing=True,
            data_parallel=degrees["fsdp"],
            sharding="fsdp",
            context_parallel=degrees["cp"],
            tensor_parallel=degrees["tp"],
            sequence_parallel=degrees["tp"] > 1,
            settings={
                "attn_implementation": "flash_attention_2",
                "selective_checkpointing": row["checkpointing"] == "selective",
                **{name: row[name] for name in ("compile", "float8")},
            },
        )
        case = ", ".join([row["parallel"], *(n for n in ("compile", "float8") if row[n] == "1")])
        speed, reserved = float(row["tokens_per_s_per_gpu"]), float(row["memory_gib"]) * GIB
        yield compared("torchtitan, tokens a second", case, expected["tokens_per_second"], speed)
        yield compared("torchtitan, reserved", case, expected["reserved_bytes"], reserved)


def main(arguments):
    sources = {
        "fms": fms,
        "megatron": megatron,
        "llm-foundry": llm_foundry,
        "torchtitan": torchtitan,
    }
    groups = {}
    known = {**sources, "santacoder": santacoder}
    for name in [name for name in known if name in arguments] or sources:
        for row in known[name]():
            groups.setdefault(row.group, []).append(row)
    print("| Figure | Rows | Mean error | Bias | In range | Worst |\n|---|--:|--:|--:|--:|---|")
    for group, rows in groups.items():
        worst = max(rows, key=lambda row: abs(row.error))
        mean = statistics.mean(abs(row.error) for row in rows)
        bias = statistics.mean(row.error for row in rows)
        inside = sum(row.in_range for row in rows)
        print(
            f"| {group} | {len(rows)} | {mean:.1%} | {bias:+.1%} | {inside} | "
            f"{worst.error:+.1%}: {worst.case} |"
        )
    if "--rows" in arguments:
        for row in (row for rows in groups.values() for row in rows):
            print(f"{row.error:+7.1%}  {row.group}: {row.case}")


if __name__ == "__main__":
    main(sys.argv[1:])
