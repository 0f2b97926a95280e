"""Real ONNX models: downloaded ones, and exports of standard architectures with random weights.

Exports are cached in TENSORGAUGE_TEST_CACHE, or else in a folder under the temporary directory.
"""

import os
import tempfile
import warnings
from pathlib import Path

CACHE = Path(
    os.environ.get("TENSORGAUGE_TEST_CACHE") or Path(tempfile.gettempdir()) / "tensorgauge-models"
)


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def minilm(variant="model"):
    return download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx")


def piper():
    return download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def kokoro():
    return download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def resnet50():
    """Input `image` is [batch, 3, 224, 224]."""
    return _cached("resnet50.onnx", _export_resnet50)


def gpt2_with_cache():
    """GPT-2 small. Its dimensions are `batch`, `seq` and `past`."""
    return _cached("gpt2_with_cache.onnx", _export_gpt2)


def _cached(name, export):
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            export(partial)
        partial.replace(path)
    return path


def _export_resnet50(path):
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    model = ResNetForImageClassification(ResNetConfig(num_labels=1000)).eval()
    for parameter in model.parameters():  # the exporter merges equal tensors, such as zero biases
        torch.nn.init.normal_(parameter, std=0.02)
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


def _export_gpt2(path, layers=12):
    import torch
    from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

    class WithCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gpt2 = GPT2LMHeadModel(GPT2Config(n_layer=layers, attn_implementation="eager"))

        def forward(self, input_ids, attention_mask, *past):
            cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
            result = self.gpt2(input_ids, attention_mask=attention_mask, past_key_values=cache)
            present = (t for layer in cache.layers for t in (layer.keys, layer.values))
            return result.logits, *present

    model = WithCache().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    slots = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    tokens = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    torch.onnx.export(
        model,
        (*tokens, *(torch.zeros(2, 12, 5, 64) for _ in slots)),
        path,
        input_names=["input_ids", "attention_mask", *(f"past.{slot}" for slot in slots)],
        output_names=["logits", *(f"present.{slot}" for slot in slots)],
        dynamic_axes={
            "input_ids": {0: "batch", 1: "seq"},
            "attention_mask": {0: "batch", 1: "past + seq"},
            **{f"past.{slot}": {0: "batch", 2: "past"} for slot in slots},
        },
        opset_version=17,
        dynamo=False,
    )
