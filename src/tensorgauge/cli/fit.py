"""`tensorgauge fit`."""

from __future__ import annotations

import argparse
from pathlib import Path

from tensorgauge import sym
from tensorgauge.cli import CANNOT_TELL, DONE, FAILED
from tensorgauge.cli.model_options import (
    add_model_arguments,
    add_policy_arguments,
    load_model,
    policy_from,
)
from tensorgauge.cli.output import add_output_arguments, emit, exit_code
from tensorgauge.devices import find_device
from tensorgauge.fit import check_fit
from tensorgauge.report.fit import fit_document
from tensorgauge.summary import summarize
from tensorgauge.units import parse_amount

EXIT_CODES = {"fits": DONE, "does-not-fit": FAILED, "cannot-tell": CANNOT_TELL}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    capacity = parser.add_mutually_exclusive_group(required=True)
    capacity.add_argument("--device", metavar="NAME|FILE", help="see `tensorgauge devices`")
    capacity.add_argument("--memory", metavar="SIZE", help="a capacity, such as 24GiB")
    parser.add_argument("--max", metavar="DIM", help="find the largest DIM that fits")
    parser.add_argument(
        "--reserve", default="0", metavar="SIZE", help="add a term for the driver and workspace"
    )
    add_model_arguments(parser)
    add_policy_arguments(parser)
    add_output_arguments(parser)


def run(args: argparse.Namespace) -> int:
    device = find_device(args.device) if args.device is not None else None
    capacity = device.capacity() if device else parse_amount(args.memory)
    summary = summarize(load_model(args.model, args), policy_from(args))
    maximize = sym.identifier(args.max) if args.max else None
    fit = check_fit(summary, capacity, maximize=maximize, reserve=parse_amount(args.reserve))
    emit(fit_document(fit, device), args, [args.model])
    return exit_code(args, fit.summary.gaps, EXIT_CODES[fit.verdict])
