"""The flags that make a Scenario. Each has the name of the option that it sets."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from tensorgauge._util.records import fields
from tensorgauge.api.scenario import Scenario
from tensorgauge.errors import UsageError

_MULTIPLES = {"": 1, "k": 2**10, "m": 2**20}


def scenario_from(args: argparse.Namespace) -> Scenario:
    """Return the Scenario that a command's flags describe."""
    given = vars(args)
    options = {field.name: given[field.name] for field in fields(Scenario) if field.name in given}
    options["dims"] = parse_dims(args.dim)
    options["inputs"] = parse_shapes(args.input)
    options["values"] = _parse_values(given.get("value", []))
    options["settings"] = _parse_runtime_settings(given.get("set", []))
    return Scenario(**options)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say what to read. The command adds the MODEL positional itself."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--dim",
        action="append",
        default=[],
        metavar="NAME=N",
        help="bind named dimensions, as in batch=1,context=8k",
    )
    group.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="set an input's shape, such as image=1x3x224x224; a lone input needs no name",
    )
    group.add_argument(
        "--value",
        action="append",
        default=[],
        metavar="NAME=V",
        help="ONNX: the value of a small input, such as use_cache_branch=1 or sizes=1,3,64",
    )
    group.add_argument(
        "--function", metavar="NAME", help="the function to read, in a module that has several"
    )
    group.add_argument(
        "--weight-dtype", metavar="DTYPE", help="what if weights were stored as this type"
    )
    group.add_argument(
        "--kv-dtype",
        metavar="DTYPE",
        help="language-model configs: the KV cache's type, such as q8_0",
    )
    group.add_argument(
        "--run-script", action="store_true", help="allow reading TVMScript, which executes Python"
    )


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("memory policy")
    for flag, meaning in (
        ("--keep-inputs", "the caller holds the inputs until the end"),
        ("--copy-views", "a reshape gets storage of its own"),
        ("--in-place", "elementwise ops and norms overwrite an input that dies there"),
        ("--fuse", "fuse norms and activations into the node that produces their input"),
    ):
        group.add_argument(flag, action="store_true", help=meaning)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say what runs the model, and on how many devices."""
    from tensorgauge.runtimes import RUNTIMES

    if RUNTIMES:
        run = parser.add_argument_group("a real run")
        run.add_argument(
            "--runtime",
            metavar="NAME[@VERSION]",
            help=f"estimate a run under {', '.join(RUNTIMES)}",
        )
        run.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="the runtime's own option",
        )
    _add_training_arguments(parser)
    split = parser.add_argument_group("the fullest of several devices")
    split.add_argument(
        "--tensor-parallel", type=int, default=1, metavar="N", help="split each matrix N ways"
    )
    split.add_argument(
        "--pipeline-parallel", type=int, default=1, metavar="N", help="split the layers N ways"
    )
    split.add_argument(
        "--data-parallel", type=int, default=1, metavar="N", help="train N replicas of that"
    )
    split.add_argument(
        "--sharding",
        default="none",
        metavar="none|zero1|zero2|fsdp",
        help="replicas share out the optimizer's state; gradients too; weights too",
    )
    split.add_argument(
        "--sequence-parallel",
        action="store_true",
        help="with --tensor-parallel, split the tokens between the matrices",
    )
    for flag, meaning in (
        ("--context-parallel", "in training, split each sequence N ways"),
        ("--expert-parallel", "in training, divide the experts among N of the replicas"),
    ):
        split.add_argument(flag, type=int, default=1, metavar="N", help=meaning)


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training")
    for flag, metavar, meaning in (
        ("--train", "full|lora|qlora", "one training step; implies --runtime pytorch"),
        (
            "--optimizer",
            "NAME",
            "adamw (the default), adamw-fused, adamw-8bit, adafactor, sgd, muon",
        ),
        ("--precision", "NAME", "bf16, fp16, fp32, mixed or master; by default the config's type"),
        ("--loss", "NAME", "standard, or a chunked or fused cross-entropy"),
        ("--lora-targets", "A,B", "the linear layers to adapt, or all-linear; by default q and v"),
        ("--tokens", "N", "give the days that so many take, such as 300B"),
    ):
        group.add_argument(flag, metavar=metavar, help=meaning)
    group.add_argument("--lora-rank", type=int, metavar="N", help="8 by default")
    group.add_argument(
        "--checkpointing", action="store_true", help="recompute each layer in the backward pass"
    )
    group.add_argument(
        "--grad-accumulation", type=int, default=1, metavar="N", help="micro-batches in a step"
    )


def add_budget_argument(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="NAME=LIMIT",
        help=f"exit with 1 if a total is over its limit, such as {examples}",
    )


def parse_dims(entries: list[str]) -> dict[str, int]:
    """Parse `batch=1,context=8k`. As in context lengths, k is 1,024 and M is 1,048,576."""
    dims: dict[str, int] = {}
    for entry in _split_at_commas(entries):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        match = re.fullmatch(r"(\d{1,19}|\d{1,3}(?:[,_]\d{3}){1,5})([km]?)", text.lower())
        if not name or not match:
            raise UsageError(f"--dim {entry}: expected sizes that are not negative, as in batch=8")
        size = int(match[1].replace(",", "")) * _MULTIPLES[match[2]]
        if dims.setdefault(name, size) != size:
            raise UsageError(f"--dim gives {name} two different values")
    return dims


def _parse_values(entries: list[str]) -> dict[str, tuple[float, ...]]:
    """Parse `use_cache=true,sizes=1,3,64`."""
    values: dict[str, tuple[float, ...]] = {}
    for entry in (part for text in entries for part in re.split(r",(?=[^=,]+=)", text)):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        words = text.lower().replace("true", "1").replace("false", "0").strip("[]()").split(",")
        try:
            numbers = tuple(int(w) if w.strip(" +-").isdecimal() else float(w) for w in words)
        except ValueError:
            numbers = ()
        if not name or not numbers:
            raise UsageError(f"--value {entry}: expected numbers, as in use_cache_branch=1")
        if values.setdefault(name, numbers) != numbers:
            raise UsageError(f"--value gives {name} two different values")
    return values


def _parse_runtime_settings(entries: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for entry in entries:
        key, equals, value = (part.strip() for part in entry.partition("="))
        if not key or not equals:
            raise UsageError(f"--set {entry}: expected KEY=VALUE")
        if settings.setdefault(key, value) != value:
            raise UsageError(f"--set gives {key} two different values")
    return settings


def parse_shapes(entries: list[str]) -> dict[str, tuple[int, ...]]:
    """Parse `image=1x3x224x224` or `[1, 3, 224, 224]`. A shape with no name is kept under ""."""
    shapes: dict[str, tuple[int, ...]] = {}
    for entry in _split_at_commas(entries):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        sizes = text.lower().strip("[]() ").removesuffix(",")
        if not re.fullmatch(r"(\d{1,19}( ?[x,] ?\d{1,19})*)?", sizes) or not (name or sizes):
            raise UsageError(
                f"--input {entry}: expected sizes that are not negative, as in image=1x3x224x224"
            )
        shape = tuple(map(int, re.findall(r"\d+", sizes)))
        if shapes.setdefault(name, shape) != shape:
            raise UsageError(f"--input gives {name or 'the input'} two different values")
    return shapes


def _split_at_commas(entries: list[str]) -> Iterator[str]:
    """Split `a=1,2,b=3` before `b`. Only a comma that follows a size can start a new name."""
    for entry in entries:
        while first := re.match(r"([^=]*=[\d\s,_xXkKmM()\[\]]*),(?=[^=,]+=)", entry):
            yield first[1]
            entry = entry[first.end() :]
        yield entry
