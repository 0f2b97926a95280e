"""`tensorgauge completion`."""

from __future__ import annotations

import argparse
from pathlib import Path

import shtab

from tensorgauge.cli import DONE, build_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(args: argparse.Namespace) -> int:
    parser = build_parser()
    _mark_files(parser)
    print(shtab.complete(parser, shell=args.shell))
    return DONE


def _mark_files(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _mark_files(command)
        elif action.type is Path:
            action.complete = shtab.FILE  # type: ignore[attr-defined]
