"""Group runs into arms, and give each difference between arms, paired by seed, with a 95% interval.

verl-arena compare runs/grpo-* runs/agon-*    runs whose configs differ only in their seeds are one arm
verl-arena compare runs/mine                  a study's folder stands for its runs
"""

import argparse
from pathlib import Path

from verl_arena.hydra_config.arms import arms_of
from verl_arena.results.comparison import Comparison
from verl_arena.results.comparison_page import comparison_files, comparison_text, write_comparison
from verl_arena.results.headline_metric import headline_metric
from verl_arena.storage.run_folder import RunFolder
from verl_arena.storage.study_folder import StudyFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="RUN", help="a baseline's runs come first")
    parser.add_argument(
        "--metric",
        help="whose last value is a run's score (default: the study's, or the one that the runs' reports lead with)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("comparison.json"),
        metavar="FILE",
        help="the page gets the same name, with .html (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    comparison_files(args.output)
    claim, metric = "", None
    runs: list[RunFolder] = []
    for path in args.paths:
        study = StudyFolder(path)
        if not study.manifest.is_file():
            runs.append(RunFolder(path))
            continue
        own_claim, metric, own_runs = study.read_manifest()
        runs += own_runs
        if len(args.paths) == 1:
            claim = own_claim
    arms, notes = arms_of(runs)
    comparison = Comparison(arms, args.metric or metric or headline_metric(runs), claim, notes)
    data, page = write_comparison(comparison, args.output)
    print(f"{comparison_text(comparison)}\n\nresults in {page} and {data}")
