"""Training from a config: against real CPU steps, closed forms and the whole model's own trace."""

import json
from functools import partial

import peft
import pytest
import torch
import transformers
from support.torch_runs import training_peak

import tensorgauge
from tensorgauge.analysis.memory.ledger import ledger_of
from tensorgauge.analysis.time.roofline import roofline_of
from tensorgauge.api.setup import Call, Setup
from tensorgauge.errors import InputError, UsageError
from tensorgauge.ir import ops
from tensorgauge.ir.verify import verify
from tensorgauge.readers.torch.trace import live
from tensorgauge.runtimes.pytorch import step_time

HIDDEN, WIDTH, LAYERS, VOCABULARY, KV = 128, 384, 8, 1024, 64
LLAMA = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": VOCABULARY,
    "dtype": "bfloat16",
}
LINEAR = 2 * HIDDEN * (HIDDEN + KV) + 3 * HIDDEN * WIDTH  # in one layer
NORMS = (2 * LAYERS + 1) * HIDDEN
PARAMETERS = LAYERS * LINEAR + 2 * VOCABULARY * HIDDEN + NORMS
DIMS = {"batch": 2, "context": 96}
TOKENS = 2 * 96


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        folder = tmp_path / "model"  # under one name, equal configs share a trace
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(LLAMA | changes))
        return folder

    return write


def scenario(**options):
    return tensorgauge.Scenario(**{"device": "h100-sxm", "train": "full", "dims": DIMS, **options})


def step_of(path, **options):
    setup = Setup(scenario(**options))
    run = setup.training_run(Call(path))
    return run, setup.summarize(run.graph(setup.scenario.dims))


def total(summary, name):
    return summary.totals[name].value


def term(summary, name):
    return summary.terms[name].value


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {}),
        ({"tie_word_embeddings": True}, {"checkpointing": True}),
        ({"hidden_size": 512, "num_hidden_layers": 2, "vocab_size": 4096}, {"checkpointing": True}),
        ({}, {"train": "lora", "lora_rank": 16, "lora_targets": "q_proj,down_proj"}),
        ({"model_type": "qwen3", "head_dim": 16}, {"precision": "mixed"}),
    ],
)
def test_peak_is_that_of_a_real_step(config, changes, options):
    mixed = options.get("precision") == "mixed"
    real = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**LLAMA | changes, use_cache=False),
        dtype=torch.float32 if mixed else torch.bfloat16,
    )
    if "lora_rank" in options:
        real = peft.get_peft_model(
            real, peft.LoraConfig(r=16, target_modules=["q_proj", "down_proj"])
        )
    if "checkpointing" in options:
        real.activation_checkpointing_enable()
    tokens = torch.zeros(2, 96, dtype=torch.long)
    optimizer = torch.optim.AdamW(weight for weight in real.parameters() if weight.requires_grad)
    inputs = {"input_ids": tokens, "labels": tokens.clone()}
    peak = training_peak(real, optimizer, mixed, drops_outputs=True, **inputs)

    run, summary = step_of(config(**changes), device="cpu", **options)
    assert run.peak_bytes(DIMS) == pytest.approx(peak, rel=0.01)
    assert total(summary, "parameters") == sum(weight.numel() for weight in real.parameters())


LAYOUTS = [
    {"optimizer": "adafactor", "loss": "chunked"},
    {"data_parallel": 4, "grad_accumulation": 2},
    {"data_parallel": 4, "sharding": "zero2", "optimizer": "muon"},
    {"data_parallel": 3, "sharding": "fsdp", "loss": "fused"},
    {"data_parallel": 4, "sharding": "fsdp", "settings": {"shard_size": 2}, "grad_accumulation": 2},
    {"tensor_parallel": 2, "sequence_parallel": True, "data_parallel": 2, "sharding": "fsdp"},
    {"tensor_parallel": 2, "pipeline_parallel": 2, "grad_accumulation": 4, "data_parallel": 2},
    {"pipeline_parallel": 2, "data_parallel": 2, "sharding": "zero1", "precision": "master"},
    {"context_parallel": 2, "tensor_parallel": 2, "sharding": "fsdp", "checkpointing": True},
    {"pipeline_parallel": 2, "grad_accumulation": 2, "settings": {"compile": 1}, "loss": "fused"},
    {"data_parallel": 2, "sharding": "fsdp", "settings": {"compile": 1, "float8": 1}},
]


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_few_layers_give_the_peak_of_all(config, options):
    run, summary = step_of(config(num_hidden_layers=16), **options)
    verify(summary.graph)
    assert not summary.gaps
    assert run.peak_bytes(DIMS) == ledger_of(summary).total.value


def test_a_compiled_step_whose_last_sum_is_never_read(config):
    options = {"train": "qlora", "checkpointing": True, "settings": {"compile": True}}
    _, summary = step_of(config(model_type="gpt_neox", num_hidden_layers=2), **options)
    verify(summary.graph)
    assert not summary.gaps


def test_layers_of_two_kinds_match_a_trace_of_the_whole_model(config):
    changes = {"model_type": "qwen3_moe", "head_dim": 16, "decoder_sparse_step": 3}
    changes |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    changes |= {"num_hidden_layers": 9}
    with torch.device("meta"):
        whole = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**LLAMA | changes, use_cache=False)
        )
    tokens = torch.zeros(2, 96, dtype=torch.long)
    expected = scenario(dims=None).analyze(whole, input_ids=tokens, labels=tokens.clone())
    run, summary = step_of(config(**changes))
    assert total(summary, "macs") == expected.macs.value
    assert run.peak_bytes(DIMS) == pytest.approx(expected.fit().total_bytes.value, rel=0.001)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_terms_are_those_of_a_trace_of_the_whole_model(config, checkpointing):
    changes, options = {"vocab_size": 8192}, {"checkpointing": checkpointing, "optimizer": "sgd"}
    with torch.device("meta"):
        whole = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**LLAMA | changes, use_cache=False)
        )
    tokens = torch.zeros(2, 96, dtype=torch.long)
    fits = (
        scenario(dims=None, **options).fit(whole, input_ids=tokens, labels=tokens.clone()),
        scenario(**options).fit(config(**changes)),
    )
    expected, ours = (fit._forecast.memory_terms["saved_activations"].estimate for fit in fits)
    assert ours == pytest.approx(expected, rel=0.001)


def test_no_new_trace_for_another_size_layout_or_optimizer(config, monkeypatch):
    step_of(config())
    monkeypatch.setattr(live, "read", None)
    report = scenario(dims={"batch": 5, "context": 700}, tensor_parallel=2, optimizer="sgd")
    assert report.fit(config()).verdict == "fits"


def test_work_is_six_flops_a_weight_and_token_and_attention(config):
    report = scenario(dims=None).analyze(config()).bind(batch=3, context=50)
    products = 3 * 150 * (LAYERS * LINEAR + VOCABULARY * HIDDEN)
    attention = 7 * LAYERS * 150 * 50 * HIDDEN  # two products forward, and five backward
    assert report.macs.value == products + attention


@pytest.mark.parametrize(
    ("optimizer", "state"),
    [("adamw", 4), ("adamw_torch_fused", 4), ("sgd", 0), ("sgd-momentum", 2)],
)
def test_optimizer_state_in_bytes_for_each_parameter(config, optimizer, state):
    terms = step_of(config(), optimizer=optimizer)[1].terms
    assert (
        sum(size.value for name, size in terms.items() if name == "optimizer_state")
        == state * PARAMETERS
    )
    assert ("optimizer_temporaries" in terms) == (optimizer == "adamw")


def test_muon_has_one_moment_for_the_layers_matrices(config):
    state = term(step_of(config(), optimizer="muon")[1], "optimizer_state")
    assert state == 2 * LAYERS * LINEAR + 4 * (PARAMETERS - LAYERS * LINEAR)


def test_qlora_stores_four_bits_and_two_levels_of_scales(config):
    _, summary = step_of(config(), train="qlora", data_parallel=1)
    adapters = LAYERS * 8 * (2 * HIDDEN + HIDDEN + KV)
    assert total(summary, "parameters") == PARAMETERS + adapters
    expected = LAYERS * LINEAR * (1 / 2 + 1 / 64 + 4 / 64 / 256)
    expected += 2 * 2 * VOCABULARY * HIDDEN + 4 * NORMS + 4 * adapters
    assert total(summary, "weight_bytes") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("sharding", "weights", "state", "sent"),
    [("none", 1, 1, 2), ("zero1", 1, 1 / 4, 2), ("zero2", 1, 1 / 4, 2), ("fsdp", 1 / 4, 1 / 4, 3)],
)
def test_shares_and_traffic_are_those_of_the_zero_paper(config, sharding, weights, state, sent):
    _, summary = step_of(config(), data_parallel=4, sharding=sharding)
    assert total(summary, "weight_bytes") == 2 * PARAMETERS * weights
    assert term(summary, "optimizer_state") == 4 * PARAMETERS * state
    root = 2 * VOCABULARY * HIDDEN + HIDDEN if sharding == "fsdp" else 0  # it is gathered once
    assert total(summary, "collective_bytes") == 2 * (sent * PARAMETERS - root) * 3 // 4


def test_tensor_parallelism_divides_the_work_and_the_matrices(config):
    whole = step_of(config())[1]
    plain, by_tokens = (
        step_of(config(), tensor_parallel=4, sequence_parallel=on)[1] for on in (False, True)
    )
    for split in plain, by_tokens:
        assert total(split, "macs") * 4 == total(whole, "macs")
        assert total(split, "parameters") == (PARAMETERS - NORMS) // 4 + NORMS
    assert term(by_tokens, "saved_activations") < term(plain, "saved_activations")
    # Korthikanti et al.: four gathers and four scatters a layer, and half as many at the two ends.
    one = 2 * TOKENS * HIDDEN * 3 // 4
    norms = 2 * 2 * NORMS * 3 // 4
    sent = total(by_tokens, "collective_bytes")
    assert sent == pytest.approx((8 * LAYERS + 4) * one + norms, abs=100)


@pytest.mark.parametrize("options", [{"precision": "mixed"}, {"train": "qlora"}])
@pytest.mark.parametrize("by_tokens", [False, True])
def test_tensor_parallelism_follows_a_weight_through_its_cast(config, options, by_tokens):
    whole = step_of(config(), **options)[1]
    split = step_of(config(), tensor_parallel=4, sequence_parallel=by_tokens, **options)[1]
    verify(split.graph)
    for name in "macs", "parameters":  # an adapter's narrow side stays whole
        assert total(split, name) * 4 == pytest.approx(total(whole, name), rel=0.05)


def test_utilisation_counts_two_products_for_a_quantised_weight(config):
    lora, qlora = (scenario(train=name).fit(config()).expected for name in ("lora", "qlora"))
    work = [it["mfu"].estimate * it["time_ms"].estimate for it in (lora, qlora)]
    assert work[0] == pytest.approx(work[1])


def test_the_bubble_is_that_of_1f1b(config):
    options = {"pipeline_parallel": 4, "grad_accumulation": 12, "optimizer": "sgd"}
    expected = scenario(**options).fit(config(num_hidden_layers=64)).expected
    share = expected["bubble_ms"].estimate / expected["time_ms"].estimate
    assert share == pytest.approx(3 / (12 + 3), rel=0.1)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_first_stage_holds_a_micro_batch_for_each_stage(config, compiled):
    layout = {"pipeline_parallel": 4, "grad_accumulation": 8}
    _, summary = step_of(config(), settings={"compile": compiled}, **layout)
    ratio = term(summary, "other_micro_batches") / term(summary, "saved_activations")
    assert ratio == pytest.approx(3, rel=0.2 if compiled else 0.05)  # some are freed by its peak


def test_speed_utilisation_and_days_follow_from_the_time(config):
    run = scenario(data_parallel=4, tensor_parallel=2, grad_accumulation=3, tokens="2.304B")
    report = run.analyze(config())
    expected = {name: it.estimate for name, it in report.expected.items()}
    seconds = expected["time_ms"] / 1000
    assert expected["tokens_per_second"] == pytest.approx(3 * TOKENS / 2 / seconds)
    assert expected["training_days"] == pytest.approx(1e6 * seconds / 86400)
    flops = 6 * (LAYERS * LINEAR + VOCABULARY * HIDDEN) + 12 * LAYERS * HIDDEN * 96
    assert expected["mfu"] == pytest.approx(expected["tokens_per_second"] * flops / 989.4e12)
    assert sum(layer.expected_ms for layer in report.layers) == pytest.approx(seconds * 1000)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"data_parallel": 2},
        {"data_parallel": 8, "sharding": "fsdp"},
        {"data_parallel": 2, "sharding": "zero1", "tensor_parallel": 2},
        {"pipeline_parallel": 2, "grad_accumulation": 3},
    ],
)
@pytest.mark.parametrize("quickened", [False, True])
def test_the_time_is_never_under_the_report_s_bound(config, monkeypatch, options, quickened):
    if quickened:  # as if every kernel were thought to take almost no time
        monkeypatch.setattr(step_time, "elapsed", lambda *_: 1e-6)
    path = config(hidden_size=4096, intermediate_size=14336)
    run, summary = step_of(path, dims={"batch": 4, "context": 2048}, **options)
    time = run.forecast(summary.graph.bound, memory=False).expected["time_ms"]
    bound = roofline_of(summary, Setup(scenario()).device).ms
    assert bound <= time.low <= time.estimate <= time.high
    if quickened and "grad_accumulation" not in options:
        assert time.estimate == pytest.approx(bound, rel=0.01)


def test_collectives_overlap_and_are_slower_between_machines(config):
    path = config(hidden_size=4096, intermediate_size=14336)
    options = {"sharding": "fsdp", "dims": {"batch": 4, "context": 2048}}
    near, far = (scenario(data_parallel=n, **options).fit(path).expected for n in (8, 16))
    assert near["exposed_communication_ms"].estimate < near["communication_ms"].estimate / 2
    assert far["communication_ms"].estimate > near["communication_ms"].estimate


def test_a_fused_loss_keeps_no_whole_logits(config):
    path, dims = config(vocab_size=65536), {"batch": 1, "context": 8192}
    steps = [step_of(path, dims=dims, loss=loss) for loss in ("standard", "chunked", "fused")]
    standard, chunked, fused = (run.peak_bytes(dims) for run, _ in steps)
    logits = 8192 * 65536
    assert standard - fused == pytest.approx((2 + 3 * 4) * logits, rel=0.02)
    assert fused < chunked < fused + 14 * logits / 8
    assert len({total(summary, "macs") for _, summary in steps}) == 1


def test_selective_checkpointing_saves_attention_and_every_other_product(config):
    path, options = config(vocab_size=8192), {"checkpointing": True, "optimizer": "sgd"}
    full, selective = (
        step_of(path, settings={"selective_checkpointing": on}, **options)[1] for on in (0, 1)
    )
    # They are q, v, gate and down. The last is never needed again, so it spares no work.
    spared = HIDDEN * (HIDDEN + KV + WIDTH) + 2 * 96 * HIDDEN
    assert total(full, "macs") - total(selective, "macs") == LAYERS * TOKENS * spared
    saved = 2 * (3 * HIDDEN + KV + WIDTH) + 4 * 8  # with attention's result and its statistics
    more = total(selective, "peak_activation_bytes") - total(full, "peak_activation_bytes")
    assert more == pytest.approx(LAYERS * TOKENS * saved, rel=0.01)


def test_float8_takes_the_three_products_of_the_blocks_linear_layers(config):
    plain, narrow = (step_of(config(), settings={"float8": on})[1] for on in (0, 1))
    products = [node.op for node in narrow.graph.nodes if isinstance(node.op, ops.Contraction)]
    in_float8 = [op for op in products if {dtype.bits for dtype in op.operands} == {8}]
    assert sum(op.m * op.n * op.k for op in in_float8) == 3 * TOKENS * LAYERS * LINEAR
    assert not scenario(settings={"float8": True}).analyze(config(attention_bias=True)).gaps
    for name in "macs", "weight_bytes":
        assert total(narrow, name) == total(plain, name)


def test_the_largest_context_is_the_last_that_fits(config):
    path, run = config(max_position_embeddings=1 << 20), scenario(memory="3GiB", device=None)
    largest = run.replace(dims={"batch": 1}, max="context").fit(path).largest["context"]
    verdicts = [run.replace(dims={"batch": 1, "context": largest + n}).fit(path) for n in (0, 1)]
    assert [it.verdict == "fits" for it in verdicts] == [True, False]


def test_a_window_needs_a_square_mask_only_under_sdpa(config):
    path = config(model_type="mistral", sliding_window=256, num_hidden_layers=2)

    def squares(context, **settings):
        graph = step_of(path, dims={"batch": 1, "context": context}, settings=settings)[1].graph
        shapes = (value.type.shape for node in graph.nodes for value in node.outputs)
        return any(shape[-2:] == (context, context) for shape in shapes)

    assert not squares(1000)
    assert squares(1000, attn_implementation="sdpa")
    assert not squares(200, attn_implementation="sdpa")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_parallel": 3}, "8 heads and 4 KV heads cannot be split 3 ways; try 1, 2, 4$"),
        ({"pipeline_parallel": 3}, "8 layers cannot be split into 3 stages; try 1, 2, 4, 8$"),
        ({"data_parallel": 0}, "--data-parallel must be a whole number"),
        ({"sharding": "zero3"}, "must be one of none, zero1, zero2, fsdp"),
        ({"optimizer": "lion"}, "optimizer must be one of"),
        ({"train": "lora", "lora_targets": "qproj"}, "Did you mean q_proj"),
        ({"lora_rank": 4}, "need --train lora"),
        ({"sequence_parallel": True}, "needs --tensor-parallel"),
        ({"train": None, "checkpointing": True}, "--checkpointing needs --train"),
        ({"runtime": "vllm"}, "vllm does not train"),
        ({"settings": {"selective_checkpointing": 1}}, "needs --checkpointing"),
        ({"settings": {"float8": 1}, "device": "a100-sxm-80gb"}, "no rate for float8"),
        ({"tokens": "many"}, "--tokens must be a count"),
        ({"weight_dtype": "int4"}, "--train qlora"),
        ({"dims": {"seq": 8}}, "has no dimension 'seq'"),
    ],
)
def test_refusals(config, options, message):
    with pytest.raises(UsageError, match=message):
        scenario(**options).fit(config())


def test_a_repositorys_code_is_never_run(config):
    path = config(model_type="homemade", auto_map={"AutoConfig": "trap.Config"})
    (path / "trap.py").write_text("raise SystemExit('run')")
    with pytest.raises(InputError, match=r"has no model of type 'homemade'.*never run"):
        scenario().fit(path)


def blocks():
    block = partial(torch.nn.TransformerEncoderLayer, 64, 4, 256, 0.0, batch_first=True)
    return torch.nn.Sequential(*(block() for _ in range(4)))


def test_lora_and_checkpointing_leave_a_live_model_as_it_was():
    model, data = blocks(), torch.zeros(8, 128, 64)
    before = repr(model), [(id(it), it.requires_grad) for it in model.parameters()]
    full, recomputed, lora = (
        scenario(dims=None, **options).analyze(model, data)
        for options in ({}, {"checkpointing": True}, {"train": "lora", "lora_targets": ["linear1"]})
    )
    assert recomputed.peak_activation_bytes.value < full.peak_activation_bytes.value / 2
    assert lora.terms["gradients"].value == 4 * 4 * 8 * (64 + 256)
    assert before == (repr(model), [(id(it), it.requires_grad) for it in model.parameters()])


@pytest.mark.parametrize("optimizer", [torch.optim.Adafactor, transformers.Adafactor])
def test_adafactor_has_the_state_of_a_real_one(optimizer):
    model, data = blocks(), torch.zeros(2, 8, 64)
    real = optimizer(model.parameters())
    report = tensorgauge.analyze(model, data, training=True, optimizer=real)
    model(data).sum().backward()
    real.step()
    tensors = (it for state in real.state.values() for it in state.values())
    state = sum(it.nbytes for it in tensors if isinstance(it, torch.Tensor) and it.ndim)
    assert report.terms["optimizer_state"].value == state


def test_8_bit_state_has_a_scale_for_each_256_values():
    class AdamW8bit(torch.optim.AdamW):
        def step(self):
            raise AssertionError("its kernels need a GPU")

    model = torch.nn.Linear(1024, 1024)
    optimizer = AdamW8bit(model.parameters())
    report = tensorgauge.analyze(model, torch.zeros(2, 1024), training=True, optimizer=optimizer)
    assert report.terms["optimizer_state"].value == 2 * (2**20 + 4 * 2**12) + 2 * 4 * 1024
