"""`tensorgauge report`."""

from __future__ import annotations

import argparse
from pathlib import Path

from tensorgauge.api import save_graph
from tensorgauge.cli.model_options import (
    add_model_arguments,
    add_policy_arguments,
    load_model,
    policy_from,
)
from tensorgauge.cli.output import add_output_arguments, emit, exit_code
from tensorgauge.report.model import model_document
from tensorgauge.summary import summarize


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument(
        "--by", choices=("layer", "op", "scope"), default="layer", help="how to group the table"
    )
    parser.add_argument("--top", type=int, default=8, metavar="N", help="rows to show (default: 8)")
    parser.add_argument(
        "--save-graph",
        type=Path,
        metavar="FILE",
        help="also save the graph, which any command reads",
    )
    add_model_arguments(parser)
    add_policy_arguments(parser)
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    summary = summarize(load_model(args.model, args), policy_from(args))
    if args.save_graph:
        save_graph(summary.graph, args.save_graph, [args.model])
    emit(model_document(summary, top=max(args.top, 0), by=args.by), args, [args.model])
    return exit_code(args, summary.gaps)
