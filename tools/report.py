"""Write a run's curves and episodes as one HTML file. A run does so itself when it ends."""

import argparse
from pathlib import Path

from verl_arena.results.report import write_report
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.progress import doing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=RunFolder, metavar="RUN")
    parser.add_argument("--output", type=Path, metavar="FILE", help="default: RUN/report.html")


def run(args: argparse.Namespace) -> None:
    with doing("writing the report"):
        path = write_report(args.run_folder, args.output)
    print(path)
