"""The `verl-arena` command."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.errors import config_errors
from verl_arena.utils.notices import listening
from verl_arena.utils.secrets import masked

VERBS = (
    "doctor",
    "new",
    "data",
    "fetch",
    "check",
    "try",
    "sft",
    "study",
    "compare",
    "eval",
    "rate",
    "credit",
    "report",
    "view",
    "export",
    "serve",
    "index",
    "search",
)
_MODULES = {"try": "trying"}
"""For a verb that Python keeps for itself."""
_LISTS: dict[str, type] = {"overrides": str, "paths": Path, "words": str, "files": str}
"""The positional arguments that take any number of values, with their types."""


class _StoreOnce(argparse.Action):
    """Store an option's one value. argparse's own action would let a second replace the first without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        given = vars(namespace).setdefault("_given", set())
        if self.dest in given and getattr(namespace, self.dest) != values:
            raise argparse.ArgumentError(self, "was given twice, and takes one value")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="verl-arena", description="To train, run: python -m verl.trainer.main_ppo +recipe=agon"
    )
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in VERBS:
        module = importlib.import_module(f"verl_arena.tools.{_MODULES.get(name, name)}")
        text = module.__doc__ or ""
        # argparse reads a help text as a format string.
        summary = text.splitlines()[0].replace("%", "%%")
        verb = verbs.add_parser(
            name, help=summary, description=text, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        verb.register("action", None, _StoreOnce)
        module.add_arguments(verb)
        verb.set_defaults(run=module.run)
    # argparse stops collecting a list of positional arguments at the first flag, and more may follow one.
    args, rest = parser.parse_known_args(argv)
    if rest:
        name = next((name for name in _LISTS if name in args), "")
        if not name or any(item.startswith("-") for item in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        setattr(args, name, [*getattr(args, name), *map(_LISTS[name], rest)])
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    said = set[str]()

    def say_once(line: str) -> None:
        if line not in said:
            said.add(line)
            tqdm.write(masked(line), file=sys.stderr)

    try:
        with listening(say_once), config_errors():
            args.run(args)
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ArenaError, OSError) as error:
        sys.exit(f"verl-arena: {masked(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
