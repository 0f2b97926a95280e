"""Predicted peak bytes against the peak of live tensor bytes in real CPU runs.

Both include weights, buffers, inputs and optimizer state. The target is within 5%.
"""

import sys
from pathlib import Path

import torch
import transformers

import tensorgauge

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.torch_runs import inference_peak, predicted_peak, training_peak

TARGET = 0.05


def resnet_inputs(batch):
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}, torch.zeros(batch, dtype=torch.long)


def gpt2_inputs(batch):
    tokens = torch.zeros(batch, 256, dtype=torch.long)
    return {"input_ids": tokens}, tokens


def cases():
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    yield from (("ResNet-50", resnet, batch, *resnet_inputs(batch)) for batch in (1, 8))
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    yield from (("GPT-2, 256 tokens", gpt2, batch, *gpt2_inputs(batch)) for batch in (1, 2))


def exported_peak(model, inputs):
    """An exported program frees each tensor after its last use, as the default policy does."""
    with torch.no_grad():
        program = torch.export.export(Tensors(model).eval(), (), inputs).module()
    program.eval = lambda: program
    return inference_peak(program, **inputs)


class Tensors(torch.nn.Module):
    """Export cannot return a KV cache object."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        outputs = self.model(**inputs)
        layers = getattr(outputs.get("past_key_values"), "layers", ())
        return outputs.logits, [(layer.keys, layer.values) for layer in layers]


def main():
    torch.set_num_threads(1)
    print("| Model | Batch | Run | Options | Measured MiB | Predicted MiB | Error |")
    print("|---|--:|---|---|--:|--:|--:|")
    missed = False
    for name, model, batch, inputs, labels in cases():
        eager = inference_peak(model, **inputs)
        exported = exported_peak(model, inputs)
        step = training_peak(model, torch.optim.AdamW(model.parameters()), **inputs, labels=labels)
        adamw = {"training": True, "optimizer": "adamw", "labels": labels}
        for run, shown, measured, options, has_target in (
            ("eager inference", "`eager=True`", eager, {"eager": True}, True),
            ("eager inference", "none", eager, {}, False),
            ("exported inference", "none", exported, {}, True),
            ("AdamW step", "`training=True`", step, adamw, True),
        ):
            predicted = predicted_peak(tensorgauge.analyze(model, **inputs, **options))
            error = predicted / measured - 1
            missed |= has_target and abs(error) > TARGET
            sizes = f"{measured / 2**20:,.1f} | {predicted / 2**20:,.1f}"
            print(
                f"| {name} | {batch} | {run} | {shown} | {sizes} | {round(error, 4) + 0:.2%} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
