"""Train every arm of a study on every seed, with one start of verl, and compare the arms.

  verl-arena study mine.yaml                 the same command goes on where a study stopped
  verl-arena study mine.yaml hardware=cpu    KEY=VALUE arguments override every arm's config

The file has a `claim`, `seeds`, a budget in `tokens`, and `arms`, each with a `recipe` and `overrides`.
"""

import argparse
import sys
import warnings
from pathlib import Path

from verl_arena.hydra_config.study_file import read_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--folder", type=Path, metavar="DIR", help="for the runs (default: runs/ and the file's name)")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is (default: by FILE)")


def run(args: argparse.Namespace) -> None:
    study = read_study(args.file)
    study.check(args.overrides)
    # verl warns of each of its engines that is not installed.
    warnings.filterwarnings("ignore", module="verl")
    from verl_arena.plugins.launch.study.driver import run_study

    folder = args.folder or Path("runs", args.file.stem)
    sys.exit(run_study(study, folder, args.config_dir or args.file.parent, args.overrides))
