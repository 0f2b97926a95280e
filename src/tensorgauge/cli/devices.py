"""`tensorgauge devices`."""

from __future__ import annotations

import argparse

from tensorgauge.cli import DONE
from tensorgauge.cli.output import add_output_arguments, emit
from tensorgauge.devices import builtin_devices, find_device
from tensorgauge.report.devices import devices_document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", nargs="?", metavar="NAME|FILE", help="show one device in full")
    add_output_arguments(parser, strict=False)


def run(args: argparse.Namespace) -> int:
    devices = [find_device(args.device)] if args.device else builtin_devices()
    emit(devices_document(devices), args)
    return DONE
